from django.db import transaction
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST

import aibatch_celery as aibatch

from .models import Ticket
from .tasks import Triage, give_up, save


def index(request):
    return render(request, "tickets/index.html", {"tickets": Ticket.objects.order_by("-pk")[:100]})


@require_POST
@transaction.atomic
def triage(request):
    """The tickets and their batch are committed together, or not at all."""
    lines = request.POST.get("tickets", "").splitlines()
    if Ticket.objects.bulk_create(Ticket(text=line) for line in lines if line.strip()):
        new = Ticket.objects.filter(batch_id="")
        batch = aibatch.submit(
            new.values_list("pk", "text"),
            model="openai:gpt-5-mini",
            system="Triage this ticket.",
            output=Triage,
        )
        batch.then(save.s()).catch(give_up.s())
        new.update(batch_id=batch.id)
    return redirect("index")
