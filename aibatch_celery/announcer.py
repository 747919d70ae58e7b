"""Sends the signals, with the same `Batch` and `Result` objects that users read."""

from collections.abc import Callable, Iterator

from .batch import Batch
from .core.record import Part, Record
from .engine.context import Engine
from .engine.reading import Reader
from .result import Result
from .signals import batch_finished, batch_submitted, request_completed, request_errored


class Announcer:
    def __init__(
        self, sender: object, batch_of: Callable[[Record], Batch], engine: Callable[[], Engine]
    ) -> None:
        self._sender = sender
        self._batch_of = batch_of
        self._engine = engine

    def submitted(self, record: Record) -> None:
        batch_submitted.send(self._sender, batch=self._batch_of(record))

    def finished(self, record: Record) -> None:
        batch_finished.send(self._sender, batch=self._batch_of(record))

    def settled(self, record: Record, part: Part) -> Iterator[int]:
        completed, errored = request_completed, request_errored
        wants_successes = completed.has_listeners(self._sender)
        if not wants_successes and not errored.has_listeners(self._sender):
            return
        batch, reader = self._batch_of(record), Reader(self._engine(), record)
        start = part.signalled
        for end in reader.page_ends(part, start):
            for row in reader.rows(part, start, end - start):
                # By the stored verdict, so that signals agree with the counts.
                if row[2][2] is not None:
                    errored.send(self._sender, batch=batch, result=Result(reader, row))
                elif wants_successes:
                    completed.send(self._sender, batch=batch, result=Result(reader, row))
            yield end
            start = end
