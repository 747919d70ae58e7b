"""Runs tickets.py on a real, separate worker against the simulator, with no server and no key."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from aibatch_celery.testing.simulator import Simulator


def answer(prompt):
    category = "billing" if "charged" in prompt.text else "bug" if "button" in prompt.text else "idea"
    return {"category": category, "urgency": 3}


def configure(folder, simulator):
    """In the environment, where both this process and the worker read it."""
    os.environ.update(
        MODEL="openai:gpt-5-mini",
        CELERY_BROKER_URL=f"sqla+sqlite:///{folder}/broker.sqlite3",
        AIBATCH_STORE_BACKEND=f"sqlite:///{folder}/batches.sqlite3",
        AIBATCH_PROVIDERS=json.dumps(simulator.providers("openai")),
        AIBATCH_POLL_INTERVAL="0.5",
        AIBATCH_POLL_MAX_INTERVAL="1",
    )
    for inherited in ("CELERY_BROKER_READ_URL", "CELERY_BROKER_WRITE_URL", "CELERY_RESULT_BACKEND"):
        os.environ.pop(inherited, None)


@contextmanager
def worker(log):
    command = [sys.executable, "-m", "celery", "-A", "tickets", "worker", "--pool", "solo", "-l", "INFO"]
    with log.open("w") as output:
        process = subprocess.Popen(command, cwd=Path(__file__).parent, stdout=output, stderr=output)
    try:
        wait_for(log, " ready.")
        yield process
    finally:
        process.terminate()
        process.wait()


def wait_for(log, pattern):
    deadline = time.monotonic() + 40
    while not re.search(pattern, log.read_text()):
        if time.monotonic() > deadline:
            sys.exit(f"The worker never printed {pattern!r}. Its log:\n{log.read_text()}")
        time.sleep(0.1)


def show_callback(log, name, task):
    wait_for(log, rf"Task tickets.{task}\S+ succeeded")
    for line in log.read_text().splitlines():
        if f"] {name}: " in line:
            print("  " + line.partition("] ")[2])


def main():
    with tempfile.TemporaryDirectory() as folder, Simulator(duration=5, respond=answer) as simulator:
        configure(folder, simulator)
        import tickets

        log = Path(folder, "worker.log")
        print("Starting the simulator and a Celery worker.")
        with worker(log):
            print("\nSubmitting 300 tickets.", flush=True)
            tickets.triage(300).wait(timeout=40, progress=True)
            show_callback(log, "then", "save")

            print("\nSubmitting 5 more, in a batch that the vendor will fail.", flush=True)
            simulator.duration = 0
            simulator.end_next("failed", code="model_not_found", message="This model cannot be batched.")
            tickets.triage(5).wait(timeout=40)
            show_callback(log, "catch", "alert")
    print(
        "\nThe answers and their token counts were simulated, and nothing was bought. For real ones, set\n"
        "OPENAI_API_KEY and CELERY_BROKER_URL, and in examples/ run `celery -A tickets worker` and\n"
        "`python tickets.py`."
    )


if __name__ == "__main__":
    main()
