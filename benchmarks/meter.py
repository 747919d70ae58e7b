"""CPU time and peak memory, on Linux. It imports only the standard library."""

import json
import os
import sys
import time
from pathlib import Path

WARM_UP = 10


def cpu_seconds(pids):
    """By each process's own clock, as clock_getcpuclockid(3) names it: /proc rounds to 10 ms."""
    return sum(time.clock_gettime(~pid << 3 | 2) for pid in pids)


def peak_megabytes(pid="self"):
    """From /proc, because `ru_maxrss` starts at the size of the parent that forked the process."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def metered(run, count, others=()):
    """The figures of `run(count)`, which returns how many results were right, with these other processes."""
    pids = [os.getpid(), *others]
    started = cpu_seconds(pids)
    right = run(count)
    cpu = cpu_seconds(pids) - started
    peaks = [peak_megabytes(pid) for pid in pids]
    return {"count": count, "right": right, "cpu": cpu, "peak": max(peaks), "peaks": peaks}


def contend(run):
    """Print the figures of `run(vendor, count)`. A small job goes first, to pay for every lazy import."""
    vendor, url, count = sys.argv[1:4]
    os.environ.update(
        OPENAI_BASE_URL=f"{url}/openai/v1",
        OPENAI_API_KEY="sim-key",
        ANTHROPIC_BASE_URL=f"{url}/anthropic",
        ANTHROPIC_API_KEY="sim-key",
    )
    run(vendor, WARM_UP)
    print(json.dumps(metered(lambda count: run(vendor, count), int(count))))
