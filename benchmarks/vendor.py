"""The simulator in a process of its own, so that its CPU and memory are nobody else's."""

import gc
import random
import subprocess
import sys
from array import array
from collections import Counter
from contextlib import contextmanager

from aibatch_celery.testing.simulator import Answer, Simulator
from aibatch_celery.testing.simulator.formats import media
from aibatch_celery.testing.simulator.wire import json_reply

from . import workload
from .processes import running

USAGE = {"input_tokens": workload.INPUT_TOKENS, "output_tokens": workload.OUTPUT_TOKENS}


def respond(prompt):
    if not prompt.text.startswith("Ticket ") or prompt.kind == "image":
        return None
    if prompt.text.endswith(workload.REJECTED):
        return Answer(status=400, code="invalid_value")
    # Odd attempts, because every size of a case begins with the same prompts.
    if prompt.text.endswith(workload.FAILS_ONCE) and prompt.attempt % 2:
        return Answer(status=500, code="server_error")
    number = workload.number_in(prompt.text)
    if prompt.kind == "embedding":
        noise = array("h", random.Random(number).randbytes(2 * (workload.DIMENSIONS - 1)))
        return Answer(embedding=[float(number), *(round(value / 999_983, 9) for value in noise)])
    answer = workload.answer(number, workload.PROSE if prompt.text.isascii() else workload.non_latin_prose())
    if prompt.forced_tool:
        return Answer(tool_calls=[(prompt.tools[0]["name"], answer)], **USAGE)
    return Answer(json=answer, **USAGE)


class CountingSimulator(Simulator):
    """`GET /traffic` gives the polls so far, and the bytes of every request's and reply's body."""

    def __init__(self, duration):
        super().__init__(respond=respond, duration=duration)
        self.bedrock_minimum = 1
        self.traffic = Counter(bytes=0)

    def handle(self, call, sleep):
        if call.vendor == "traffic":
            polls = sum(logged.operation == "retrieve" for logged in self.calls)
            return json_reply({**self.traffic, "polls": polls})
        reply = super().handle(call, sleep)
        self._counted(call.body)
        is_whole = isinstance(reply.body, bytes)
        reply.body = self._counted(reply.body) if is_whole else map(self._counted, reply.body)
        return reply

    def _counted(self, data):
        self.traffic["bytes"] += len(data)
        return data


@contextmanager
def simulator(duration=0):
    """Yields its URL."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with running([sys.executable, "-m", "benchmarks.vendor", str(duration)], **pipes) as process:
        yield process.stdout.readline().strip()


if __name__ == "__main__":
    gc.disable()  # It keeps everything anyway, and looking it over would double the run's length.
    media.picture = lambda text: workload.picture(workload.number_in(text))  # Its own have one pixel.
    with CountingSimulator(float(sys.argv[1])) as served:
        print(served.url, flush=True)
        sys.stdin.read()
