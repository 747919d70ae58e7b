"""What a record says about its batch: status, counts, spend, and how a run ends."""

from enum import StrEnum
from typing import NamedTuple

from .errors import BatchCancelled, BatchExpired, BatchFailed
from .failure import ErrorKind
from .record import Cause, Charge, Ending, Record, Tally


class Status(StrEnum):
    HELD = "held"
    """Waiting for the caller's transaction to commit."""
    PENDING = "pending"
    RUNNING = "running"
    CANCELLING = "cancelling"
    COMPLETED = "completed"
    EXPIRED = "expired"
    CANCELLED = "cancelled"
    FAILED = "failed"
    GIVEN_UP = "given_up"
    """Polling stopped on a part that may still be alive at the vendor. `resume()` takes it up again."""


class Counts(NamedTuple):
    total: int
    succeeded: int
    failed: int

    @property
    def done(self) -> int:
        return self.succeeded + self.failed

    @property
    def pending(self) -> int:
        return self.total - self.done


def status_of(record: Record) -> Status:
    if record.stage != "live":
        return Status.HELD
    if record.ending and record.is_finished:
        return Status(record.ending.status)
    if record.controls.cancel:
        return Status.CANCELLING
    return Status.PENDING if all(part.state == "unsent" for part in record.parts) else Status.RUNNING


def counts_of(record: Record) -> Counts:
    """Final outcomes of settled parts, and the vendor's live figures for those still running."""
    succeeded = failed = 0
    for part in record.parts:
        if part.tally:
            succeeded, failed = succeeded + part.tally.succeeded, failed + sum(part.tally.failed.values())
        elif part.active:
            succeeded, failed = succeeded + part.succeeded, failed + part.failed
    return Counts(record.total, succeeded, failed)


def tallies(record: Record) -> list[Tally]:
    return [part.tally for part in record.parts if part.tally]


def charges_of(record: Record) -> list[Charge]:
    return [charge for tally in tallies(record) for charge in tally.charges]


def has_results(record: Record) -> bool:
    return any(tally.answered for tally in tallies(record))


def ending_of(record: Record, now: float) -> Ending:
    """How the run ends, once no part is active."""
    if cause := next((part.given_up for part in record.parts if part.given_up), None):
        return Ending(at=now, status=Status.GIVEN_UP, cause=cause)
    if has_results(record):
        kinds = {kind for tally in tallies(record) for kind in tally.failed}
        stopped = [kind for kind in (ErrorKind.CANCELLED, ErrorKind.EXPIRED) if kind in kinds]
        return Ending(at=now, status=Status(stopped[0]) if stopped else Status.COMPLETED)
    causes = [tally.cause for tally in tallies(record) if tally.cause and (tally.failed or not tally.resent)]
    cause = causes[0] if causes else Cause.of(BatchFailed, "The vendor ended the batch with nothing to read.")
    statuses = {BatchCancelled.__name__: Status.CANCELLED, BatchExpired.__name__: Status.EXPIRED}
    return Ending(at=now, status=statuses.get(cause.type, Status.FAILED), cause=cause)


def summary_of(record: Record) -> str:
    """One line for people. It holds no prompt and no answer."""
    counts = counts_of(record)
    providers = ", ".join(dict.fromkeys(part.provider for part in record.parts))
    statuses = dict.fromkeys(part.status for part in record.parts if part.active and part.status)
    status = ", ".join(statuses) or status_of(record)
    failed = f", {counts.failed} failed" if counts.failed else ""
    return f"{providers}: {status}, {counts.done} of {counts.total} done{failed}"
