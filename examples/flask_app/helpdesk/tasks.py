"""The task and the receiver both use `get_db`, which needs the app context."""

from celery import shared_task

import aibatch_celery as aibatch

from .db import get_db


@shared_task(acks_late=True)
def save(batch_id):
    titles = (
        (result.text if result.ok else "failed", result.id) for result in aibatch.find(batch_id).results()
    )
    with get_db() as db:
        db.executemany("UPDATE ticket SET title = ? WHERE id = ?", titles)


@aibatch.signals.request_completed.connect
def count_tokens(result, **kwargs):
    with get_db() as db:
        db.execute("UPDATE ticket SET tokens = ? WHERE id = ?", (result.usage.input_tokens, result.id))
