import aibatch_celery as aibatch

from .celery import app
from .models import Ticket


@app.task
def save(batch_id):
    for result in aibatch.find(batch_id).results():
        ticket = Ticket.objects.get(pk=result.id)
        ticket.answer = result.text
        ticket.save(update_fields=["answer"])


@aibatch.signals.request_completed.connect(sender=app)
def note(result, **_):
    Ticket.objects.filter(pk=result.id).update(signalled=result.text)
