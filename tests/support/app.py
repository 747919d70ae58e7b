"""The Celery app of the worker tests. Its tasks and receivers write what they see to a file of events."""

import json
import os
import time

from celery import Celery
from kombu.utils.functional import retry_over_time

import aibatch_celery as aibatch
from aibatch_celery import signals
from aibatch_celery.core.errors import StoreError


def make_app(config, events_path):
    app = Celery("tests", set_as_current=False, fixups=[])
    app.conf.update(config)
    client = aibatch.setup(app)

    def note(event, **details):
        line = json.dumps({"event": event, "at": time.time(), "pid": os.getpid(), **details})
        with open(events_path, "a") as events:
            events.write(line + "\n")

    late = {"bind": True, "shared": False, "acks_late": True, "reject_on_worker_lost": True}

    def patiently(read):
        # Not by Celery's retry, which drops the task if the broker is down as well.
        return retry_over_time(read, (StoreError,), interval_start=1, interval_step=0, timeout=120)

    @app.task(name="save", **late)
    def save(task, batch_id, *args):
        rows = [
            [r.id, r.error and r.error.kind, r.text, type(r.output).__name__]
            for r in patiently(lambda: list(client.find(batch_id).results()))
        ]
        note("then", batch=batch_id, args=args, task_id=task.request.id, rows=rows)
        return batch_id

    @app.task(name="alert", **late)
    def alert(task, batch_id, error):
        note("catch", batch=batch_id, error=error, task_id=task.request.id)

    @app.task(name="handle", **late)
    def handle(task, batch_id, chunk):
        ids = patiently(lambda: [result.id for result in client.find(batch_id).chunk(chunk)])
        note("each", batch=batch_id, ids=ids, task_id=task.request.id)

    @app.task(name="echo", bind=True, shared=False)
    def echo(task, *args, returns=None, sleep=0):
        note("echo_started", args=args, task_id=task.request.id)
        time.sleep(sleep)
        note("echo", args=args, task_id=task.request.id)
        return returns

    def receiver(name):
        def receive(batch, result=None, **_):
            note(name, batch=batch.id, id=result and result.id)

        return receive

    for name in ("batch_submitted", "request_completed", "request_errored", "batch_finished"):
        getattr(signals, name).connect(receiver(name), sender=app, weak=False)
    return app


if "TEST_APP" in os.environ:
    app = make_app(*json.loads(os.environ["TEST_APP"]))
