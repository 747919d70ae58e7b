"""The Celery app of the measurements. Run as a program, it is their worker."""

import json
import sys
from functools import cache
from pathlib import Path

from celery import Celery, signals

import aibatch_celery as aibatch

from . import workload  # noqa: F401  The worker finds the output type here, as it would beside a user's tasks.


@cache
def vendor_client():
    import httpx

    return httpx.Client(headers={"authorization": "Bearer sim-key"})


def make_app(config):
    app = Celery("benchmarks", set_as_current=False, fixups=[])
    app.conf.update(config)
    aibatch.setup(app)

    @app.task(name="nothing", shared=False)
    def nothing(*args):
        pass

    @app.task(name="note_end", shared=False)
    def note_end(batch_id, *error, path):
        Path(path).write_text(batch_id)

    @app.task(name="bare_poll", shared=False, bind=True, max_retries=None)
    def bare_poll(task, url, countdown):
        if vendor_client().get(url).raise_for_status().json()["status"] != "completed":
            raise task.retry(countdown=countdown)

    return app


if __name__ == "__main__":
    config, ready = json.loads(sys.argv[1]), Path(sys.argv[2])
    signals.worker_ready.connect(lambda **_: ready.touch(), weak=False)
    make_app(config).worker_main(["worker", "--concurrency=1", "--without-mingle"])
