"""The simulator in a process of its own, so that its CPU and memory are nobody else's."""

import subprocess
import sys
from contextlib import contextmanager

from aibatch_celery.testing.simulator import Answer, Simulator

from . import workload


def respond(prompt):
    if not prompt.text.startswith("Ticket "):
        return None
    number = workload.number_in(prompt.text)
    return Answer(
        json=workload.answer(number), input_tokens=workload.INPUT_TOKENS, output_tokens=workload.OUTPUT_TOKENS
    )


@contextmanager
def simulator(duration=0):
    """Yields its URL."""
    command = [sys.executable, "-m", "benchmarks.vendor", str(duration)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.kill()


if __name__ == "__main__":
    with Simulator(respond=respond, duration=float(sys.argv[1])) as served:
        print(served.url, flush=True)
        sys.stdin.read()
