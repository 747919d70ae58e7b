"""Removing what is no longer needed, at the vendor and in the store."""

from ..core import outbox
from ..core.errors import ProviderError, Refusal
from ..core.record import Record
from . import links
from .claim import Claim
from .context import Engine, logger

DAY = 86_400


def delete_uploads(claim: Claim) -> None:
    """One try each: a file that stays behind does the batch no harm."""
    for part in claim.record.parts:
        while part.litter:
            upload = part.litter.pop()
            try:
                # A vendor may name a second upload of a part as it did the first.
                if upload != part.upload:
                    claim.provider(part).delete_upload(upload)
            except ProviderError as error:
                logger.warning("Batch %s: %s was not deleted: %s", claim.record.id, upload, error)


def expiry(engine: Engine, record: Record) -> float | None:
    """When retention may remove a finished batch."""
    days = engine.settings.retention_days
    if days is None or record.ending is None or any(part.state != "settled" for part in record.parts):
        return None
    last_sent = max((entry.sent_at or 0 for entry in record.outbox.values()), default=0)
    return max(record.ending.at, last_sent) + days * DAY


def is_spared(record: Record) -> bool:
    return bool(outbox.never_ran(record) or outbox.unsent(record))


def erase(claim: Claim) -> bool:
    """Carry out `forget`. Returns `False` if a vendor could not be reached, and is worth another try."""
    record = claim.record
    claim.drop_pages("")
    links.remove_all(claim.engine, record)
    for part in record.parts:
        part.discard_upload()
    reached = True
    for part in record.parts:
        try:
            if part.provider_batch_id:
                provider = claim.provider(part)
                remote = provider.retrieve(part.provider_batch_id)
                if remote.state != "running":
                    provider.delete(remote)
            part.provider_batch_id = None
        except ProviderError as error:
            part.refusals += 1
            is_gone = isinstance(error, Refusal) and error.status in (404, 410)
            if is_gone or part.refusals > claim.engine.settings.max_poll_errors:
                part.provider_batch_id = None
            else:
                reached = False
    if reached:
        delete_uploads(claim)
        claim.delete()
    return reached
