from typing import Literal

from celery import shared_task
from pydantic import BaseModel

import aibatch_celery as aibatch

from .models import Ticket


class Triage(BaseModel):
    category: Literal["billing", "bug", "other"]


@shared_task(acks_late=True)
def save(batch_id):
    for result in aibatch.find(batch_id).results():
        Ticket.objects.filter(pk=result.id).update(category=result.output.category if result.ok else "failed")


@shared_task(acks_late=True)
def give_up(batch_id, error):
    Ticket.objects.filter(batch_id=batch_id).update(category="failed")
