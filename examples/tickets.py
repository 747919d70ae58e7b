"""Triage support tickets at half price: a whole Celery app, and the program that submits to it.

    celery -A tickets worker
    python tickets.py

The broker is CELERY_BROKER_URL, the model is MODEL, and the worker needs that vendor's key.
"""

import os
from collections import Counter
from itertools import cycle
from typing import Literal

from celery import Celery
from pydantic import BaseModel, Field

import aibatch_celery as aibatch
from aibatch_celery import Request

MODEL = os.environ.get("MODEL", "openai:gpt-5-mini")
COMPLAINTS = ["I was charged twice.", "The export button does nothing.", "Can you add a dark mode?"]

app = Celery("tickets")
aibatch.setup(app)


class Triage(BaseModel):
    category: Literal["billing", "bug", "idea"]
    urgency: int = Field(ge=1, le=5)


@app.task(name="tickets.save", acks_late=True)
def save(batch_id):
    batch = aibatch.find(batch_id)
    categories = Counter(result.output.category for result in batch.results().successful())
    print(f"then: {batch.counts.succeeded} of {batch.counts.total} tickets triaged: {dict(categories)}")
    if batch.cost is not None:
        print(f"then: they cost ${batch.cost:.4f}, against ${batch.list_cost:.4f} outside a batch")


@app.task(name="tickets.alert", acks_late=True)
def alert(batch_id, error):
    print(f"catch: {error}")


def triage(count):
    tickets = zip(range(1, count + 1), cycle(COMPLAINTS))
    return (
        aibatch.submit(
            (Request(id=str(number), prompt=f"Ticket {number}: {text}") for number, text in tickets),
            model=MODEL,
            system="Triage this ticket.",
            output=Triage,
        )
        .then(save.s())
        .catch(alert.s())
    )


if __name__ == "__main__":
    print(triage(300).wait(progress=True))
