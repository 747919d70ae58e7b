"""How long a project's test takes under `testing.fake`. Run `python -m benchmarks.fake`."""

import json
import statistics
import subprocess
import sys
import time
from typing import Literal

PROCESSES, TESTS, REQUESTS = 3, 50, 10


def _project():
    """The imports and the app, which a test run pays for while collecting. Returns the test."""
    from celery import Celery
    from pydantic import BaseModel

    import aibatch_celery as aibatch
    from aibatch_celery.testing import fake

    app = Celery("tickets", broker="redis://127.0.0.1:1/0")
    aibatch.setup(app)
    saved = {}

    class Triage(BaseModel):
        category: Literal["billing", "bug"]
        summary: str

    @app.task
    def save(batch_id):
        saved.update({result.id: result.output for result in aibatch.find(batch_id).results()})

    def test():
        saved.clear()
        tickets = {number: f"Ticket {number}" for number in range(REQUESTS)}
        with fake({3: {"category": "bug", "summary": "It crashes"}}) as vendor:
            aibatch.submit(tickets, model="openai:gpt-5-mini", output=Triage).then(save.s())
            vendor.assert_submitted(id=3, prompt="Ticket 3")
            vendor.drain()
        assert (len(saved), saved["3"].category) == (REQUESTS, "bug")

    return test


def _timed(work):
    wall, cpu = time.perf_counter(), time.process_time()
    outcome = work()
    return outcome, {"wall": (time.perf_counter() - wall) * 1000, "cpu": (time.process_time() - cpu) * 1000}


def _medians(timings):
    return {clock: statistics.median(timing[clock] for timing in timings) for clock in ("wall", "cpu")}


def _in_this_process():
    test, imports = _timed(_project)
    first, *later = (_timed(test)[1] for _ in range(1 + TESTS))
    return {"imports": imports, "first test": first, "later tests": _medians(later)}


def measure():
    """Milliseconds of wall and CPU time for each stage: medians over fresh processes."""
    command = [sys.executable, "-m", "benchmarks.fake", "--one"]
    runs = [json.loads(subprocess.check_output(command)) for _ in range(PROCESSES)]
    return {stage: _medians([run[stage] for run in runs]) for stage in runs[0]}


if __name__ == "__main__":
    if "--one" in sys.argv:
        print(json.dumps(_in_this_process()))
    else:
        for stage, timing in measure().items():
            print(f"{stage:12} {timing['wall']:7.1f} ms  ({timing['cpu']:.1f} ms of CPU)")
