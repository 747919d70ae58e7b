"""CPU time and peak memory. It imports only the standard library."""

import json
import sys
import time
from pathlib import Path


def peak_megabytes(pid="self"):
    """From /proc, because `ru_maxrss` starts at the size of the parent that forked the process."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def contend(run):
    """Call `run(vendor, url, count)`, which returns how many results were right, and print its figures."""
    vendor, url, count = sys.argv[1:4]
    started = time.process_time()
    right = run(vendor, url, int(count))
    print(json.dumps({"cpu": time.process_time() - started, "peak": peak_megabytes(), "right": right}))
