"""After a create with no clear reply: find the batch, or make sure that there is none."""

from collections.abc import Iterator
from typing import Literal

from ..core.errors import CreateUnconfirmed, ProviderError
from ..core.provider import Job, Provider, ProviderBatch
from ..core.record import Part
from . import links, sending, waiting
from .claim import Claim
from .jobs import job_for, position_in

_CLOCK_SKEW = 600

Proof = Literal["ours", "theirs", "running", "unprovable"]


def recover(claim: Claim, part: Part) -> None:
    provider = claim.provider(part)
    if part.create_ended_at is None:
        # Its worker died or lost the lease, and has sent nothing since.
        part.create_ended_at = claim.now
    job = job_for(claim, part)
    if provider.recovery == "replay":
        sending.create(claim, part, provider, job, replay=True)
        return

    grace_ends = part.create_ended_at + claim.engine.settings.create_grace_seconds
    looked_at = claim.now
    open_candidates: dict[str, Proof] = {}
    for remote in _listed_since(provider, part.intent_at - _CLOCK_SKEW):
        proof = _examine(claim, part, provider, job, remote, latest=grace_ends + _CLOCK_SKEW)
        if proof == "ours":
            sending.accept(claim, part, provider, remote)
            claim.commit()
            return
        if proof != "theirs":
            open_candidates[remote.id] = proof

    if "running" in open_candidates.values():
        reason = f"following {len(open_candidates)} batches that may be this one, after an unclear create"
        waiting.wait_or_time_out(claim, part, waiting.next_wait(claim, part), reason)
    elif looked_at < grace_ends:
        part.due = min(claim.now + waiting.next_wait(claim, part), grace_ends)
        part.waiting_for = "looking for the batch, after an unclear create"
    elif open_candidates:
        message = (
            f"The create had no clear reply, and {', '.join(open_candidates)} at {part.provider} may be "
            "this part: it may have been billed, but has no rows to tell by. Check it before resubmitting."
        )
        waiting.give_up(claim, part, CreateUnconfirmed, message)
    else:
        claim.log("not_created", "the unclear create made no batch", part)
        part.withdraw()
        part.due = 0


def _listed_since(provider: Provider, earliest: float) -> Iterator[ProviderBatch]:
    """Not every vendor promises newest first, so the walk ends early only once it has seen that order."""
    cursor = None
    times: list[float] = []
    while True:
        listed, cursor = provider.list(cursor)
        yield from (remote for remote in listed if (remote.created_at or earliest) >= earliest)
        times += [remote.created_at for remote in listed if remote.created_at]
        passed = bool(times) and times[-1] < min(earliest, times[0]) and times == sorted(times, reverse=True)
        if cursor is None or passed:
            return


def _examine(
    claim: Claim, part: Part, provider: Provider, job: Job, remote: ProviderBatch, latest: float
) -> Proof:
    if provider.recovery == "listing":
        marked = remote.token == part.token or (part.upload is not None and remote.upload == part.upload)
        return "ours" if marked else "theirs"
    if remote.id in part.ruled_out or not _fits(job, remote, latest):
        return "theirs"
    link, _ = links.follow(claim.engine, links.vendor_name(provider.vendor, remote.id))
    if link and link.token:
        return "ours" if link.token == part.token else "theirs"
    if remote.state == "running":
        return "running"
    try:
        proof = _prove_by_rows(claim, part, provider, provider.retrieve(remote.id))
    except ProviderError:
        # Trouble with one candidate must not hide the others.
        return "running"
    if proof == "theirs":
        part.ruled_out.append(remote.id)
    return proof


def _fits(job: Job, remote: ProviderBatch, latest: float) -> bool:
    """What a vendor leaves out fits. It may lengthen or shorten a model's name."""
    model = remote.model or job.model
    return (
        (remote.created_at or latest) <= latest
        and (remote.total or job.count) == job.count
        and (remote.endpoint or job.endpoint) == job.endpoint
        and (model.startswith(job.model) or job.model.startswith(model))
    )


def _prove_by_rows(claim: Claim, part: Part, provider: Provider, remote: ProviderBatch) -> Proof:
    if remote.state == "running":
        return "running"
    for row in provider.rows(remote, claim.engine.settings.max_line_bytes):
        if row.wire_id is not None:
            return "theirs" if position_in(part, row.wire_id) is None else "ours"
    return "theirs" if remote.billed is False else "unprovable"
