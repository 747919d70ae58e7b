"""One turn of a batch: claim it, move on each part that is due, deliver, and say when to come back."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from ..core import outbox
from ..core.errors import BatchNotFound, ConfigurationError, Outage, ProviderError, Refusal, StoreError
from ..core.record import Part, Record
from . import cleanup, delivery, direct, pacing, polling, recovery, sending, waiting, wishes
from .claim import Claim, LeaseLost
from .context import Engine
from .logs import log_unexpected


class Turn(NamedTuple):
    record: Record
    ended_run: bool
    """This turn finished the run and delivered it."""
    countdown: float | None
    """Set when the caller should send the next message itself. Otherwise the sweeper will."""


def advance(engine: Engine, batch_id: str, generation: int | None = None) -> Turn | None:
    """`None` when the turn was not this caller's to take. `generation` is the message's, if one came."""
    turn = None
    with suppress(BatchNotFound, LeaseLost):
        if claim := Claim.take(engine, batch_id, generation):
            with claim:
                turn = _play(
                    claim, longest_countdown=-1 if generation is None else engine.settings.max_countdown
                )
    engine.bus.after_turn()
    return turn


def _play(claim: Claim, longest_countdown: float) -> Turn | None:
    ended_run = False
    if claim.record.stage == "forgotten":
        if cleanup.erase(claim):
            return None
    else:
        wishes.heed(claim)
        _move_parts(claim)
        cleanup.delete_uploads(claim)
        ended_run = delivery.deliver(claim)
    return Turn(claim.record, ended_run, _release(claim, longest_countdown))


def _move_parts(claim: Claim) -> None:
    parts = claim.record.parts
    # Those at the vendor first, since each that ends makes room in the quota for one that is held.
    for part in [part for part in parts if part.state != "unsent"]:
        _move(claim, part)
    blocked: dict[tuple[str, str], Part] = {}
    index = 0
    # Sending may cut, join and add parts.
    while index < len(parts):
        part = parts[index]
        index += 1
        if part.state != "unsent" or not part.active:
            continue
        ahead = blocked.get((part.provider, part.model))
        if ahead and not sending.must_stop(claim, part):
            part.due, part.held, part.waiting_for = ahead.due, ahead.held, ahead.waiting_for
            continue
        _move(claim, part)
        if part.active and part.due > claim.now and (part.state == "unsent" or part.direct):
            blocked[part.provider, part.model] = part


def _move(claim: Claim, part: Part) -> None:
    if part.held:
        # Another batch may have made room, and asking costs no call to the vendor.
        part.due = 0
    while part.active and part.due <= claim.now and not claim.out_of_time:
        state = part.state
        _attempt(claim, part, _next_step(part))
        # One look is enough for a part at the vendor, and one taken back waits for its place in the line.
        if state != "unsent" and part.state in (state, "unsent"):
            break


def _next_step(part: Part) -> Callable[[Claim, Part], None]:
    if part.state == "unsent":
        return sending.send
    if part.state == "creating":
        return recovery.recover
    return direct.make_calls if part.direct else polling.poll


def _attempt(claim: Claim, part: Part, step: Callable[[Claim, Part], None]) -> None:
    try:
        step(claim, part)
    except Refusal as refusal:
        waiting.after_refusal(claim, part, refusal)
    except ProviderError as error:
        waiting.after_outage(claim, part, error)
    except (LeaseLost, StoreError, BatchNotFound):
        raise
    except Exception as error:
        # A fault in a plug-in, or a reply that nobody foresaw, must not strand the other parts.
        log_unexpected(claim.record.id, error)
        reason = str(error) if isinstance(error, ConfigurationError) else type(error).__name__
        waiting.after_outage(claim, part, Outage(f"Unexpected error: {reason}. See the worker's log."))
    else:
        part.refusals = 0
        # A listing that works says nothing of a create that keeps failing.
        if step is not recovery.recover or part.state == "running":
            part.late_outages = 0
    if part.given_up or (part.state == "unsent" and not part.held):
        pacing.vacate(claim, part, accepted=False)


def _release(claim: Claim, longest_countdown: float) -> float | None:
    record, settings = claim.record, claim.engine.settings
    record.wake.lease_until = 0
    while True:
        now = claim.now
        due = record.wake.due = _next_due(claim, now)
        countdown = None if due is None or max(0, due - now) > longest_countdown else max(0, due - now)
        if due is None:
            record.wake.sweep_at = cleanup.next_visit(claim.engine, record, now)
        else:
            # A message on its way gets a lease's time to arrive before it counts as lost.
            record.wake.sweep_at = due if countdown is None else max(due, now) + settings.lease_seconds
        if claim.try_write():
            return countdown


def _next_due(claim: Claim, now: float) -> float | None:
    record, pace = claim.record, claim.engine.pace(claim.record)
    if record.stage == "forgotten":
        return now + pace.doubled(max(0, record.erasures - 1), luck=0)
    if record.heeded_revision != record.controls.revision or delivery.signals_are_owed(record):
        return now
    dues = sorted(part.due for part in record.parts if part.active)
    # Parts that fall due close together share one turn.
    times = [max(due for due in dues if due <= dues[0] + pace.interval / 4)] if dues else []
    if dues and (deadline := record.policy.deadline) and not record.heeded_deadline:
        times.append(deadline)
    outbox.fill_outbox(record)
    if unsent := outbox.unsent(record):
        failed_sends = record.outbox[unsent[0]].failed_sends
        eager_pace = pace._replace(interval=min(pace.interval, claim.engine.settings.sweep_interval))
        times.append(now + eager_pace.doubled(failed_sends - 1, luck=0) if failed_sends else now)
    return min(times, default=None)
