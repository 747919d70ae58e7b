from django.contrib.auth.decorators import login_not_required
from django.db.transaction import non_atomic_requests
from django.http import HttpRequest, HttpResponse
from django.utils.log import log_response
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_POST

from ...api import current
from ..webhooks import MAX_BODY_BYTES, TRY_LATER, receive


@non_atomic_requests
@login_not_required
@csrf_exempt
@require_POST
def webhook(request: HttpRequest, provider: str) -> HttpResponse:
    """The vendor's signature stands in for a login and a CSRF token."""
    reply = receive(current(), provider, request.headers, request.read(MAX_BODY_BYTES + 1))
    response = HttpResponse(reply.text, status=reply.status, content_type="text/plain")
    if reply == TRY_LATER:
        # Django logs a 5xx as an error, with which any stranger could fill the mailboxes of ADMINS.
        log_response("%s: %s", reply.text, request.path, response=response, request=request, level="warning")
    return response
