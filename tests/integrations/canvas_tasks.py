"""More tasks for the workers of the canvas tests. Only workers import it."""

import json
import os

import aibatch_celery as aibatch
from tests.support.app import app


def note(event, task, **details):
    details |= {"event": event, "task_id": task.request.id}
    with open(json.loads(os.environ["TEST_APP"])[1], "a") as events:
        events.write(json.dumps(details, default=repr) + "\n")


@app.task(name="show", bind=True, shared=False)
def show(task, *args, label, **kwargs):
    note(label, task, args=args, kwargs=kwargs, queue=task.request.delivery_info["routing_key"])
    return label


@app.task(name="merge", bind=True, shared=False)
def merge(task, batch_ids):
    texts = [[result.text for result in aibatch.find(batch_id).results()] for batch_id in batch_ids]
    note("merge", task, texts=texts)
    return texts


@app.task(name="failed", shared=False)
def failed(request, error, traceback, *, label):
    note(label, failed, failed_id=request.id, error=type(error).__name__, message=str(error))


@app.task(name="follow_up", shared=False)
def follow_up(batch_id):
    return {result.id: f"Check: {result.text}" for result in aibatch.find(batch_id).results()}
