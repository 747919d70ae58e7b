"""Putting a part off until later, and giving up on it."""

from ..core.errors import BatchError, CreateUnconfirmed, PollTimeout, ProviderError, ProviderRefused, Refusal
from ..core.record import Cause, Part
from .claim import Claim
from .logs import loggable

_HOUR = 3600
_DEFAULT_TIMEOUT = 48 * _HOUR
_PAST_THE_WINDOW = 24 * _HOUR
# Some vendors' expiry is that of the results, a month away, and says nothing of the work.
_LONGEST_WINDOW = 7 * 24 * _HOUR
# One failed call after a long absence of workers does not show that the batch is unfinished.
_LAST_TRIES = 3
# One wild header must not put a batch off until its results have expired.
_LONGEST_RETRY_AFTER = 24 * _HOUR


def next_wait(claim: Claim, part: Part) -> float:
    part.waits += 1
    return claim.engine.pace(claim.record).doubled(part.waits - 1, claim.engine.luck())


def asked_wait(error: ProviderError) -> float:
    return min(error.retry_after or 0, _LONGEST_RETRY_AFTER)


def timeout_at(claim: Claim, part: Part) -> float:
    if part.since is None:
        part.since = claim.now
    if hours := claim.engine.settings.poll_timeout_hours:
        return part.since + hours * _HOUR
    window = max(part.window_hours * _HOUR, min((part.expires_at or 0) - part.since, _LONGEST_WINDOW))
    return part.since + max(_DEFAULT_TIMEOUT, window + _PAST_THE_WINDOW)


def wait_or_time_out(claim: Claim, part: Part, wait: float, reason: str | None = None) -> None:
    """Call it only right after a poll, so that a last look always precedes a timeout."""
    timeout = timeout_at(claim, part)
    if claim.now >= timeout:
        _time_out(claim, part, reason or f"its status was still {part.status!r}")
    else:
        part.due, part.waiting_for = min(claim.now + wait, timeout), reason


def after_outage(claim: Claim, part: Part, error: ProviderError) -> None:
    timeout, now = timeout_at(claim, part), claim.now
    wait = min(next_wait(claim, part), max(timeout - now, claim.engine.pace(claim.record).interval))
    part.late_outages += now >= timeout
    if part.late_outages >= _LAST_TRIES:
        _time_out(claim, part, str(error))
    else:
        _put_off(claim, part, max(wait, asked_wait(error)), error)


def after_refusal(claim: Claim, part: Part, refusal: Refusal) -> None:
    part.refusals += 1
    # With nothing bought, a wrong key should be reported now, not after hours of backoff.
    untouched = part.nothing_sent and not claim.record.announced and refusal.code != "settings"
    if not untouched and part.refusals < claim.engine.settings.max_poll_errors:
        _put_off(claim, part, next_wait(claim, part), refusal)
        return
    message = str(refusal) if str(refusal).endswith((".", ".)")) else f"{refusal}."
    if refusal.status == 404 and part.provider_batch_id:
        message += (
            f" {part.provider} does not know batch {part.provider_batch_id}: it may have been deleted, "
            "or the key may now belong to another account or project."
        )
    give_up(claim, part, ProviderRefused, f"{message} Put that right, then call resume().", refusal.code)


def give_up(claim: Claim, part: Part, error: type[BatchError], message: str, code: str | None = None) -> None:
    part.given_up, part.waiting_for, part.held = Cause.of(error, message, code), None, False
    claim.log("given_up", f"given up with {error.__name__}", part)


def _put_off(claim: Claim, part: Part, wait: float, error: ProviderError) -> None:
    if part.waiting_for is None:
        claim.log("delayed", f"delayed: {loggable(error)}", part)
    part.due, part.waiting_for = claim.now + wait, str(error)


def _time_out(claim: Claim, part: Part, reason: str) -> None:
    hours = (claim.now - (part.since or 0)) / _HOUR
    give_up(
        claim,
        part,
        CreateUnconfirmed if part.state == "creating" else PollTimeout,
        f"Gave up on {part.count} requests at {part.provider} after {hours:.3g} hours: {reason.rstrip('.')}. "
        "Call resume() to go on waiting; nothing is bought again.",
    )
