"""What becomes of a request that failed: sent again, passed to the fallback, or final."""

from typing import Literal, TypeAlias

from .failure import ErrorKind, Failure
from .record import Part, Record

Sequel: TypeAlias = Literal["retry", "fallback", "again"]
"""`again`: it never ran because the vendor failed its whole part over another request."""


def is_late(record: Record, part: Part, now: float) -> bool:
    """Fallback parts are what the deadline asks for, so it does not stop them."""
    deadline = record.policy.deadline
    return deadline is not None and now >= deadline and not part.fallback


def sequel_of(failure: Failure, record: Record, part: Part, now: float) -> Sequel | None:
    policy, late = record.policy, is_late(record, part, now)
    off_schema = policy.retry_schema and failure.kind == ErrorKind.SCHEMA
    if (failure.retryable or off_schema) and part.attempt < policy.retries and not late:
        return "retry"
    # Someone who cancels at the vendor does not want the rest bought elsewhere.
    out_of_time = failure.kind == ErrorKind.EXPIRED or (late and failure.kind == ErrorKind.CANCELLED)
    if policy.fallback and not part.fallback and failure.never_ran and out_of_time:
        return "fallback"
    return None


def is_worth_resending(failure: Failure, retry_schema: bool) -> bool:
    """For a finished batch. A request of an unsettled part may yet be billed, so `resume` is its only way."""
    was_stopped = failure.never_ran and failure.kind in (ErrorKind.CANCELLED, ErrorKind.EXPIRED)
    return failure.retryable or was_stopped or (retry_schema and failure.kind == ErrorKind.SCHEMA)
