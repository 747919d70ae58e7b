"""Batches as data for --json, and as tables for people."""

from collections.abc import Sequence
from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from typing import Any

import click

from .. import Batch, Status
from .target import Target
from .terminal import as_number, clock_time, dollars, from_now, in_command_terms, print_json, print_table, say

_PATIENCE = timedelta(seconds=15)


def summary_of(batch: Batch) -> dict[str, Any]:
    counts = batch.counts
    return {
        "id": batch.id,
        "status": batch.status,
        "models": batch.models,
        "counts": counts._asdict() | {"pending": counts.pending},
        "cost": as_number(batch.cost),
        "tags": batch.tags,
        "created_at": batch.created_at,
        "finished_at": batch.finished_at,
        "error": batch.error,
    }


def details_of(target: Target, batch: Batch) -> dict[str, Any]:
    return summary_of(batch) | {
        "key": batch.key,
        "queue": batch.queue,
        "task_id": batch.task_id,
        "next_poll_at": batch.next_poll_at,
        "waiting_for": why_waiting(target, batch),
        "usage": batch.usage._asdict(),
        "list_cost": as_number(batch.list_cost),
        "cost_source": batch.cost_source,
        "warnings": batch.warnings,
        "parts": [asdict(part) for part in batch.parts],
        "callbacks": callbacks_of(batch),
        "history": [entry._asdict() for entry in batch.history],
    }


def callbacks_of(batch: Batch) -> list[dict[str, Any]]:
    return [asdict(callback) for callback in batch.callbacks]


def is_overdue(batch: Batch) -> bool:
    due = batch.next_poll_at
    return due is not None and due + _PATIENCE < datetime.now(UTC)


def obstacle(target: Target, batch: Batch) -> str | None:
    """What holds the batch up, other than the vendor's work."""
    if batch.status == Status.HELD:
        return "the transaction that submitted it, which has not committed"
    if not target.is_local and is_overdue(batch):
        return f"a worker to take or finish its turn. Check with `{target.command('doctor')}`"
    return next((in_command_terms(part.waiting_for) for part in batch.parts if part.waiting_for), None)


def why_waiting(target: Target, batch: Batch) -> str | None:
    if batch.is_finished:
        return None
    if target.is_local and is_overdue(batch):
        return f"a command to poll it, since there are no workers. Run `{target.command('watch', batch.id)}`"
    running = [part for part in batch.parts if part.state == "running"]
    at_vendor = ", ".join(dict.fromkeys(f"{part.provider} ({part.status or 'adopted'})" for part in running))
    return obstacle(target, batch) or at_vendor or "its turn to be sent"


def print_list(batches: Sequence[Batch]) -> None:
    print_table(
        ["Batch", "Status", "Done", "Cost", "Model", "Created"],
        (
            [b.id, b.status, _progress(b), _cost(b), ", ".join(b.models), from_now(b.created_at)]
            for b in batches
        ),
    )


def print_details(target: Target, batch: Batch) -> None:
    usage, error = batch.usage, batch.error
    facts = [
        ("Batch", batch.id),
        ("Status", batch.status),
        ("Error", error and f"{error['type']}: {in_command_terms(error['message'])}"),
        ("Waiting for", why_waiting(target, batch)),
        ("Next poll", _moment(batch.next_poll_at)),
        ("Done", _progress(batch)),
        ("Model", ", ".join(batch.models)),
        ("Tokens", usage.total_tokens and f"{usage.input_tokens:,} in, {usage.output_tokens:,} out"),
        ("Cost", _cost(batch) + (f" ({batch.cost_source})" if batch.cost_source else "")),
        ("Created", _moment(batch.created_at)),
        ("Finished", _moment(batch.finished_at)),
        ("Tags", ", ".join(batch.tags)),
        ("Key", batch.key),
        ("Queue", batch.queue),
        ("Task", None if target.is_local else batch.task_id),
        *(("Warning", in_command_terms(warning)) for warning in batch.warnings),
    ]
    print_table(["", ""], (fact for fact in facts if fact[1]))

    parts = list(enumerate(batch.parts, 1))
    _section(
        ["Part", "State", "Done", "Vendor's id", "Vendor's status"],
        [[n, p.state, f"{p.done:,}/{p.requests:,}", p.provider_batch_id, p.status] for n, p in parts],
    )
    for number, part in parts:
        notes = [
            part.attempt and f"retry {part.attempt}",
            part.is_fallback and f"falls back to {part.provider}:{part.model}",
            part.waiting_for,
            part.next_poll_at and f"next poll {from_now(part.next_poll_at)}",
            part.state == "running" and part.expires_at and f"expires {from_now(part.expires_at)}",
            part.error,
        ]
        if said := "; ".join(note for note in notes if note):
            say(f"Part {number}: {in_command_terms(said)}", err=False)

    states = {("sent", True): "sent, not seen to run", ("sent", False): "sent to another app"}
    _section(
        ["Callback", "On", "Task", "State"],
        [[c.id, c.event, c.task, states.get((c.state, c.is_watched), c.state)] for c in batch.callbacks],
    )
    _section(["When", "What happened"], [[clock_time(at), message] for at, message in batch.history])


def print_vendor_batches(listing: Any, as_json: bool) -> None:
    rows = [
        {
            "id": remote.id,
            "status": remote.status,
            "requests": remote.total,
            "model": remote.model,
            "created_at": remote.created_at and datetime.fromtimestamp(remote.created_at, UTC),
        }
        for remote in listing.batches
    ]
    if as_json:
        print_json({"batches": rows, "cursor": listing.cursor})
    elif not rows:
        say("The vendor lists no batches.")
    else:
        print_table(
            ["Vendor's id", "Status", "Requests", "Model", "Created"],
            ([*facts, created and from_now(created)] for *facts, created in map(dict.values, rows)),
        )
        if listing.cursor:
            say(f"There are more: add --cursor {listing.cursor}")


def _section(headings: list[str], rows: list[list[Any]]) -> None:
    if rows:
        click.echo()
        print_table(headings, rows)


def _progress(batch: Batch) -> str:
    counts = batch.counts
    return f"{counts.done:,}/{counts.total:,}" + (f", {counts.failed:,} failed" if counts.failed else "")


def _cost(batch: Batch) -> str:
    return dollars(batch.cost) if batch.cost is not None or batch.has_results else ""


def _moment(moment: datetime | None) -> str | None:
    return f"{clock_time(moment)} ({from_now(moment)})" if moment else None
