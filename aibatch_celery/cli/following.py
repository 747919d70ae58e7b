"""Waiting for a batch with progress on standard error, and saying how it came out."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from copy import copy
from decimal import Decimal

import click

from .. import AIBatchError, Batch, Status
from .describing import obstacle
from .exits import Exit
from .target import Target
from .terminal import console, dollars, in_command_terms, printable, say, warn

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 1.0


def follow(target: Target, batch: Batch, *, way_back: str) -> None:
    """Returns once the batch has ended. Ctrl-C leaves it as it is, and ends the command."""
    if batch.is_finished:
        return
    for name in {part.provider for part in batch.parts}:
        target.check_provider(name)
    with parting_words(target, batch, way_back), _progress(target, batch):
        for pause in _pauses():
            if target.move(batch).is_finished:
                return
            time.sleep(pause)


@contextmanager
def parting_words(target: Target, batch: Batch, way_back: str) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        if target.is_simulated:
            state = "is stored, and the simulator stops with this command"
        elif target.is_local and any(part.state == "unsent" for part in batch.refresh().parts):
            state = "is stored. What was sent goes on at the vendor, and the rest waits for you"
        else:
            state = "goes on without you"
        click.echo(err=True)
        say(f"Stopped waiting. Batch {batch.id} {state}.")
        say(way_back)
        raise click.exceptions.Exit(Exit.INTERRUPTED.value) from None


def total_cost(batches: Sequence[Batch], kind: str = "cost") -> Decimal | None:
    costs = [getattr(batch, kind) for batch in batches]
    return None if None in costs else sum(costs, Decimal(0))


def report_cost(target: Target, batches: Sequence[Batch]) -> None:
    cost, list_cost = total_cost(batches), total_cost(batches, "list_cost")
    saving = f" ({dollars(list_cost)} at full price)" if cost and list_cost and list_cost > cost else ""
    if target.is_simulated:
        would = "" if cost is None else f" It would have cost {dollars(cost)}{saving}."
        say(f"Simulated: the answers are made up, and nothing was billed.{would}")
    elif any(batch.has_results for batch in batches):
        say(f"Cost: {dollars(cost)}{saving}.")


def report_trouble(target: Target, batch: Batch, told: Sequence[str] = ()) -> None:
    for warning in batch.warnings:
        if warning not in told:
            warn(warning)
    if batch.error:
        say(f"{batch.error['type']}: {in_command_terms(batch.error['message'])}", "red")


def exit_for(batch: Batch, answered: int, failed: int) -> Exit:
    if not answered or batch.status == Status.GIVEN_UP:
        return Exit.FAILED
    return Exit.SOME_FAILED if failed else Exit.SUCCESS


def _pauses() -> Iterator[float]:
    pause = _FIRST_PAUSE
    while True:
        yield pause
        pause = min(pause * 1.2, _LONGEST_PAUSE)


@contextmanager
def _progress(target: Target, batch: Batch) -> Iterator[None]:
    """Drawn by a thread of its own, since one turn of a batch can keep this one busy for minutes."""
    ended = threading.Event()

    def sightings() -> Iterator[Batch]:
        seen = copy(batch)
        for pause in _pauses():
            yield seen
            if ended.wait(pause):
                break
            with suppress(AIBatchError):  # The waiting thread meets the same error, and reports it.
                seen.refresh()
        target.client.store.end_thread()

    drawer = threading.Thread(target=_draw, args=(target, sightings()), daemon=True)
    drawer.start()
    try:
        yield
    finally:
        ended.set()
        drawer.join()


def _draw(target: Target, sightings: Iterator[Batch]) -> None:
    """A bar in a terminal. In a log, a line for each change."""
    from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    screen = console(stderr=True)
    columns = SpinnerColumn(), BarColumn(24), TextColumn("{task.description}"), TimeElapsedColumn()
    display = Progress(*columns, console=screen, transient=True, refresh_per_second=5)
    bar, last_line, last_reason = display.add_task(""), "", None
    with display if screen.is_interactive else nullcontext():
        for batch in sightings:
            counts, reason = batch.counts, obstacle(target, batch)
            failed = f", {counts.failed:,} failed" if counts.failed else ""
            line = f"{batch.status}: {counts.done:,} of {counts.total:,} done{failed}"
            display.update(bar, description=line, total=counts.total or None, completed=counts.done)
            if line != last_line and not screen.is_interactive:
                say(line)
            if reason and reason != last_reason:
                screen.print(f"Waiting: {printable(reason)}", markup=False, emoji=False, style="yellow")
            last_line, last_reason = line, reason
