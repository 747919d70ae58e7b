"""Starts the simulator, a Celery worker and the site: `python demo.py [PORT]`. It needs no server or key."""

import json
import os
import secrets
import signal
import subprocess
import sys
from pathlib import Path

from helpdesk import create_app

from aibatch_celery.testing.simulator import Simulator


def summarise(prompt):
    return " ".join(prompt.text.split()[:4])


def main(port="5000"):
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with Simulator(duration=1, respond=summarise, seed=secrets.randbits(64)) as simulator:
        os.environ["AIBATCH_PROVIDERS"] = json.dumps(simulator.providers("openai"))
        app = create_app()
        # The broker's tables are made now, so that the site and the worker do not race to make them.
        app.extensions["celery"].connection().default_channel.queue_declare("celery")
        command = [sys.executable, "-m", "celery", "-A", "make_celery", "worker", "-P", "solo", "-l", "INFO"]
        with subprocess.Popen(command, cwd=Path(__file__).parent) as worker:
            try:
                app.run(port=int(port))
            finally:
                worker.terminate()


if __name__ == "__main__":
    main(*sys.argv[1:])
