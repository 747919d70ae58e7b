"""Running batches and their callbacks in the calling process, with no broker."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from celery import Celery
from celery.exceptions import NotRegistered
from celery.result import allow_join_result

from ..core.errors import BatchNotFound, InvalidSignature
from ..core.record import Callback, Record
from ..engine import records
from ..engine.context import Engine
from ..engine.turn import advance
from .callbacks import as_signature


class InlineBus:
    """Nothing moves until the caller advances it. Callbacks run after the turn that owes them."""

    runs_inline = True

    def __init__(self, app: Celery) -> None:
        self._app = app
        self._owed: deque[tuple[Any, Sequence[Any]]] = deque()

    def wake(self, record: Record, delay: float) -> None:
        pass

    def publish(self, callback: Callback, args: Sequence[Any], *, batch_id: str, delivery: str) -> bool:
        signature, is_watched = as_signature(self._app, callback, batch_id, delivery)
        self._owed.append((signature, args))
        return is_watched

    def has_lost(self, callback: Callback, *, batch_id: str, delivery: str) -> bool:
        return False

    def after_turn(self) -> None:
        while self._owed:
            self.run(*self._owed.popleft())

    def run(self, signature: Any, args: Sequence[Any]) -> None:
        try:
            # A chain reads each task's result, which Celery forbids inside a task.
            with allow_join_result():
                signature.apply(tuple(args))
        except NotRegistered as error:
            raise InvalidSignature(
                f"With no broker, callbacks run in this process, and it has no task {error.args[0]!r}. "
                "Import the module that defines it, or register a stand-in under that name."
            ) from None


class EagerBus(InlineBus):
    """For `task_always_eager`: a wake-up runs the batch to its end, in a loop and not by recursion."""

    def __init__(self, app: Celery, engine: Callable[[], Engine]) -> None:
        super().__init__(app)
        self._engine = engine
        self._thread = threading.local()

    def wake(self, record: Record, delay: float) -> None:
        if hasattr(self._thread, "woken"):
            self._thread.woken.add(record.id)
            return
        self._thread.woken = {record.id}
        try:
            run_until_idle(self._engine(), self._thread.woken)
        finally:
            del self._thread.woken


def run_until_idle(engine: Engine, batch_ids: set[str]) -> None:
    """Advance these batches, and any added meanwhile, until none has work left."""
    while dues := {
        batch_id: due for batch_id in batch_ids if (due := next_turn_at(engine, batch_id)) is not None
    }:
        batch_ids.intersection_update(dues)
        first = min(dues, key=dues.__getitem__)
        engine.sleep(max(0, dues[first] - engine.clock()))
        advance(engine, first)


def next_turn_at(engine: Engine, batch_id: str) -> float | None:
    with suppress(BatchNotFound):
        wake = records.read(engine, batch_id)[0].wake
        return None if wake.due is None else max(wake.due, wake.lease_until)
    return None
