"""Run batches on real workers while killing them, and count what went wrong."""

import argparse
import logging
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import tests.conftest  # noqa: F401 (takes real keys out of the environment)
from tests.chaos.audit import audit
from tests.chaos.run import SETUPS, Plan, chaos


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument("--setup", choices=SETUPS, help="default: one after the other")
    parser.add_argument("--keep", action="store_true", help="keep the logs of a run that passed")
    for name, default in Plan()._asdict().items():
        parser.add_argument(f"--{name}", type=int, default=default, help=f"default: {default}")
    options = vars(parser.parse_args())
    # Leaving by an exception ends the workers and servers too.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    logging.getLogger("aibatch_celery").setLevel(logging.ERROR)
    chosen, keep, passed = options.pop("setup"), options.pop("keep"), True
    for setup in [chosen] if chosen else SETUPS:
        folder = Path(tempfile.mkdtemp(prefix="aibatch-chaos-"))
        print(f"{SETUPS[setup]} (logs in {folder})", flush=True)
        with chaos(setup, Plan(**options), folder) as run:
            report = audit(run)
        print(report, end="\n\n", flush=True)
        if report.passed and not keep:
            shutil.rmtree(folder)
        passed &= report.passed
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
