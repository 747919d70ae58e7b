"""One look at a part that is at the vendor."""

from ..core.errors import Refusal, Rejection
from ..core.provider import Provider, ProviderBatch
from ..core.record import Part
from . import collecting, links, pacing, sending, waiting
from .claim import Claim
from .names import new_token

_TRANSIENT_ROUNDS = 3
# A webhook can come a few seconds before the status that it announces.
_SECOND_LOOK = 10


def poll(claim: Claim, part: Part) -> None:
    provider = claim.provider(part)
    hints = len(claim.record.controls.hurry.get(part.token, ()))
    was_hurried, part.hurried = part.hurried < hints, hints
    assert part.provider_batch_id is not None
    remote = provider.retrieve(part.provider_batch_id)
    claim.guard()
    part.origin = provider.origin
    if remote.state == "running":
        _cancel_if_asked(claim, part, provider, remote)
        wait = _observe(claim, part, remote)
        waiting.wait_or_time_out(claim, part, min(wait, _SECOND_LOOK) if was_hurried else wait)
    elif claim.record.adopted:
        collecting.collect(claim, part, provider, remote)
    elif remote.over_quota:
        pacing.refused(claim, part, provider, remote.error_message or remote.status, pause=0)
        _take_back(claim, part, provider, remote)
    elif remote.transient and part.rounds < _TRANSIENT_ROUNDS:
        pacing.vacate(claim, part, accepted=False)
        _take_back(claim, part, provider, remote)
        part.rounds += 1
        part.due, part.waiting_for = claim.now + waiting.next_wait(claim, part), remote.error_message
    else:
        pacing.vacate(claim, part, accepted=True)
        collecting.collect(claim, part, provider, remote)


def _observe(claim: Claim, part: Part, remote: ProviderBatch) -> float:
    """Note the vendor's progress, and choose the next wait by it."""
    pace, now = claim.engine.pace(claim.record), claim.now
    if remote.status != part.status:
        claim.log("status", f"now {remote.status}", part)
        if remote.nearly_done:
            part.waits = 0
    done_before, elapsed = part.succeeded + part.failed, now - (part.polled_at or now)
    part.status, part.expires_at, part.polled_at = remote.status, remote.expires_at, now
    part.succeeded, part.failed = remote.succeeded or 0, remote.failed or 0
    if claim.record.adopted:
        claim.record.total = part.count = remote.total or 0
    done = part.succeeded + part.failed
    wait = waiting.next_wait(claim, part)
    return pace.sooner(wait, total=part.count, done=done, gained=done - done_before, elapsed=elapsed)


def _cancel_if_asked(claim: Claim, part: Part, provider: Provider, remote: ProviderBatch) -> None:
    if part.cancel_sent or not sending.must_stop(claim, part):
        return
    if not remote.keeps_results_if_cancelled and claim.record.controls.cancel != "force":
        claim.record.warn(
            f"{part.provider} may keep no results of a cancelled batch, so what was sent there is left to "
            "finish. cancel(force=True) stops it."
        )
        return
    try:
        provider.cancel(remote.id)
        claim.log("cancel_sent", "cancelled at the vendor", part)
    except (Refusal, Rejection) as error:
        claim.record.warn(f"{remote.id} could not be cancelled, and is left to finish: {error}")
    part.cancel_sent, part.waits = True, 0


def _take_back(claim: Claim, part: Part, provider: Provider, remote: ProviderBatch) -> None:
    """The vendor failed the batch unbilled. A new token keeps that one from being taken for the next."""
    claim.log(
        "taken_back", f"{remote.id} failed unbilled ({remote.error_code}), and will be sent again", part
    )
    links.remove(claim.engine, links.vendor_name(provider.vendor, remote.id), claim.record.id)
    part.withdraw()
    part.discard_upload()
    part.token = new_token()
    part.provider_batch_id = part.status = part.since = part.webhook_secret = None
    part.succeeded = part.failed = part.hurried = 0
    part.cancel_sent = False
