"""Removing what is no longer needed, at the vendor and in the store."""

from ..core import outbox
from ..core.errors import Refusal
from ..core.record import Part, Record
from . import links
from .claim import Claim
from .context import Engine
from .logs import loggable

DAY = 86_400


def delete_uploads(claim: Claim) -> None:
    """One try each: a file that stays behind does the batch no harm."""
    if any(part.litter for part in claim.record.parts):
        # Until this is stored, a worker that takes over could still create a batch from one of them.
        claim.commit()
    for part in claim.record.parts:
        while part.litter:
            upload = part.litter.pop()
            try:
                # A vendor may name a second upload of a part as it did the first.
                if upload != part.upload:
                    claim.provider(part).delete_upload(upload)
            except Exception as error:
                claim.log("not_deleted", f"{upload} was not deleted: {loggable(error)}", part)


def next_visit(engine: Engine, record: Record, now: float) -> float | None:
    """When a sweeper should look at a batch with no work left: for a lost callback, or for retention."""
    if sent := [record.outbox[key].sent_at or now for key in outbox.never_ran(record)]:
        # Retention spares it, so only the callback matters, and less with every look.
        return now + min(max(engine.settings.lease_seconds, (now - max(sent)) / 4), DAY)
    return _expiry(engine, record)


def erase(claim: Claim) -> bool:
    """Carry out `forget`. Returns `False` if something is left at a vendor, and is worth another try."""
    record = claim.record
    claim.drop_pages("")
    links.remove_all(claim.engine, record)
    record.erasures += 1
    for part in record.parts:
        part.discard_upload()
        try:
            is_gone = _erase_at_vendor(claim, part)
        except Exception as error:
            is_gone = isinstance(error, Refusal) and error.status in (404, 410)
            claim.log("not_deleted", f"{part.provider_batch_id} was not deleted: {loggable(error)}", part)
        if is_gone:
            part.provider_batch_id = None
    is_left = any(part.provider_batch_id for part in record.parts)
    if is_left and record.erasures <= claim.engine.settings.max_poll_errors:
        return False
    delete_uploads(claim)
    claim.delete()
    claim.log("forgotten", "forgotten")
    return True


def _erase_at_vendor(claim: Claim, part: Part) -> bool:
    if part.provider_batch_id is None:
        return True
    provider = claim.provider(part)
    remote = provider.retrieve(part.provider_batch_id)
    if remote.state != "running":
        provider.delete(remote)
        return True
    if claim.record.adopted:
        # Whoever made it may still want it.
        return True
    if not part.cancel_sent:
        provider.cancel(remote.id)
        part.cancel_sent = True
    return False


def _expiry(engine: Engine, record: Record) -> float | None:
    """When retention may remove a finished batch."""
    days = engine.settings.retention_days
    if days is None or record.ending is None or any(part.state != "settled" for part in record.parts):
        return None
    last_sent = max((entry.sent_at or 0 for entry in record.outbox.values()), default=0)
    return max(record.ending.at, last_sent) + days * DAY
