"""Acting on what callers have asked for since the last turn."""

from . import delivery
from .claim import Claim
from .names import new_token


def heed(claim: Claim) -> None:
    record, controls = claim.record, claim.record.controls
    record.heeded_revision = controls.revision
    if record.run != controls.run:
        _start_run(claim, controls.run)
    active = [part for part in record.parts if part.active]
    deadline_came = not record.heeded_deadline and (record.policy.deadline or float("inf")) <= claim.now
    if record.heeded_cancel != controls.cancel or deadline_came:
        claim.log("stopping", "the deadline has come" if deadline_came else "cancel was asked for")
        record.heeded_cancel = controls.cancel
        record.heeded_deadline |= deadline_came
        for part in active:
            part.due = 0
    if record.heeded_interval != controls.interval:
        record.heeded_interval = controls.interval
        for part in active:
            if part.waiting_for is None:
                part.due, part.waits = min(part.due, claim.now + claim.engine.pace(record).interval), 0
    for part in active:
        if part.hurried < len(controls.hurry.get(part.token, ())):
            part.due = 0


def _start_run(claim: Claim, run: int) -> None:
    record = claim.record
    # The last run's callbacks are still owed, though the new run replaces its ending.
    delivery.deliver(claim)
    nothing_to_read = not any(part.tally and part.tally.answered for part in record.parts)
    for index, part in enumerate(record.parts):
        if part.given_up:
            part.given_up = part.since = None
            part.due = part.waits = part.refusals = part.late_outages = 0
        elif nothing_to_read and part.tally and part.tally.unbought and not record.controls.cancel:
            claim.drop_pages(f"{part.results_table}/")
            record.parts[index] = again = part.afresh(new_token())
            again.rounds, again.litter = 0, part.litter
    if policy := record.controls.next_policy:
        record.policy, record.heeded_deadline = policy, False
    record.run, record.ending, record.held_since = run, None, None
    claim.log("resumed", "resumed")
    claim.commit()
