"""The `aibatch` command: memory on a big file, start-up, and listing a full store.

Run it with `python -m benchmarks.command [ROWS]`.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).parents[1]
AIBATCH = [sys.executable, "-m", "aibatch_celery"]
CELERY = [sys.executable, "-m", "celery"]
REPEATS = 7
TICKET = "Ticket {0}: I was charged twice for order {0}, and the second invoice has no number. Please help."

# A child's peak counts what its parent held when it forked, so a small process starts the one to measure.
REPORT_PEAK = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def measure(rows: int = 500_000, few: int = 100, many: int = 100_000) -> dict[str, float]:
    return measure_run(rows) | measure_help() | measure_list(few, many)


def measure_run(rows: int) -> dict[str, float]:
    """A CSV to a CSV of answers, with the simulator in another process."""
    with tempfile.TemporaryDirectory() as folder, simulator() as url:
        tickets, answers = Path(folder, "tickets.csv"), Path(folder, "answers.csv")
        with tickets.open("w") as file:
            file.write("id,customer,prompt\n")
            file.writelines(f'{n:07},Customer {n % 997},"{TICKET.format(n)}"\n' for n in range(rows))
        command = [*AIBATCH, "run", str(tickets), "--model", "openai:gpt-5-mini", "--out", str(answers)]
        started = time.perf_counter()
        peak = run(
            [sys.executable, "-c", REPORT_PEAK, *command],
            environment(folder, OPENAI_BASE_URL=f"{url}/openai/v1", OPENAI_API_KEY="sim-key"),
        )
        seconds = time.perf_counter() - started
        with answers.open(encoding="utf-8-sig") as file:
            answered = sum(f"Answer to: {TICKET.format(n)}" in line for n, line in enumerate(file, -1))
        assert answered == rows, f"{answered} of {rows} rows have their own answer"
    unit = 1 if sys.platform == "darwin" else 1024
    return {"rows": rows, "run_peak_mb": int(peak) * unit / 1e6, "run_seconds": seconds}


def measure_help() -> dict[str, float]:
    ours, celerys = medians([([*program, "--help"], dict(os.environ)) for program in (AIBATCH, CELERY)])
    return {"aibatch_help_seconds": ours, "celery_help_seconds": celerys}


def measure_list(few: int, many: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        commands = []
        for size in (few, many):
            url = f"sqlite:///{folder}/{size}.sqlite3"
            fill_store(url, size)
            commands.append(([*AIBATCH, "list"], environment(folder, AIBATCH_STORE_BACKEND=url)))
            assert run(*commands[-1]).count("completed") == min(size, 20)
        short, long = medians(commands)
    return {"few": few, "many": many, "list_few_seconds": short, "list_many_seconds": long}


def fill_store(url: str, size: int) -> None:
    """Copies of one finished batch's record, under ids a minute apart."""
    import aibatch_celery as aibatch
    from aibatch_celery.engine import records
    from aibatch_celery.engine.names import new_batch_id
    from aibatch_celery.testing.simulator import Simulator

    client = aibatch.standalone(
        store_backend=url, providers=Simulator().providers("openai", in_process=True), poll_interval=0.01
    )
    record = records.find(client.engine, client.submit(["Hello"], model="openai:gpt-5-mini").wait().id)
    for _ in range(size - 1):
        record.created_at -= 60
        record.id = new_batch_id(record.created_at)
        assert records.write(client.engine, record, 0)


@contextmanager
def simulator() -> Iterator[str]:
    command = [sys.executable, "-m", "aibatch_celery.testing.simulator"]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            yield server.stdout.readline().strip()
        finally:
            server.kill()


def environment(folder: str, **variables: str) -> dict[str, str]:
    """Nothing of the user's own: no key, no setting and no store."""
    return {"PATH": os.environ["PATH"], "HOME": folder, "XDG_DATA_HOME": folder, **variables}


def run(command: list[str], variables: dict[str, str]) -> str:
    done = subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def medians(commands: list[tuple[list[str], dict[str, str]]]) -> list[float]:
    """Wall seconds. The commands take turns, so that the machine's load falls on them alike."""

    def seconds(command: list[str], variables: dict[str, str]) -> float:
        started = time.perf_counter()
        run(command, variables)
        return time.perf_counter() - started

    rounds = [[seconds(*command) for command in commands] for _ in range(REPEATS)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def table(figures: dict[str, float]) -> str:
    rows = {
        f"Peak memory of a run of {figures['rows']:,} CSV rows": f"{figures['run_peak_mb']:.0f} MB",
        "`aibatch --help`": f"{figures['aibatch_help_seconds']:.2f} s",
        "`celery --help`": f"{figures['celery_help_seconds']:.2f} s",
        f"`aibatch list` over {figures['few']:,} batches": f"{figures['list_few_seconds']:.2f} s",
        f"`aibatch list` over {figures['many']:,} batches": f"{figures['list_many_seconds']:.2f} s",
    }
    return "\n".join(["| Measure | Figure |", "| --- | --- |", *(f"| {a} | {b} |" for a, b in rows.items())])


if __name__ == "__main__":
    print(table(measure(*map(int, sys.argv[1:]))))
