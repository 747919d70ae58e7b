"""A batch's progress, drawn on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Protocol

from .core.progress import Counts, Status


class Progressing(Protocol):
    @property
    def counts(self) -> Counts: ...

    @property
    def status(self) -> Status: ...


@contextmanager
def progress_bar(batch: Progressing) -> Iterator[Callable[[], None]]:
    """Yields a function that redraws the bar from the batch as it was last read."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), refresh_per_second=2) as display:
        bar = display.add_task("")

        def redraw() -> None:
            counts = batch.counts
            failed = f", {counts.failed} failed" if counts.failed else ""
            display.update(
                bar, description=f"{batch.status}{failed}", total=counts.total, completed=counts.done
            )

        yield redraw
        redraw()
