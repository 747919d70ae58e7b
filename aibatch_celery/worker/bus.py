"""Messages to Celery: wake-ups for `poll_batch`, users' callbacks, and events for monitors."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from celery import Celery

from ..core.progress import summary_of
from ..core.record import Callback, Record
from ..core.settings import Settings
from .callbacks import as_signature, first_tasks
from .connections import KeptConnections, connect
from .lost import can_be_traced, redis_may_hold

POLL_TASK = "aibatch_celery.poll_batch"


class CeleryBus:
    runs_inline = False

    def __init__(self, app: Celery, settings: Settings) -> None:
        self._app = app
        self._settings = settings
        self._connections = KeptConnections(app)

    def wake(self, record: Record, delay: float) -> None:
        task: Any = self._app.tasks[POLL_TASK]
        self._connections.send(
            lambda connection: task.apply_async(
                (record.id, record.wake.generation),
                task_id=record.task_id,
                countdown=delay or None,
                kwargsrepr=summary_of(record),
                connection=connection,
                retry=False,
                add_to_parent=False,
                **queue_option(self._settings, record),
            )
        )

    def publish(self, callback: Callback, args: Sequence[Any], *, batch_id: str, delivery: str) -> bool:
        signature, is_watched = as_signature(self._app, callback, batch_id, delivery)
        with connect(self._app) as connection:
            # Chains and chords drop a producer, so each first task is handed the connection. They also
            # copy their tasks' options, and a copied connection would be a new one that nobody closes.
            connection.__deepcopy__ = lambda memo: connection
            for task in first_tasks(signature):
                task.set(connection=connection, retry=False)
            signature.apply_async(args)
        return is_watched

    def has_lost(self, callback: Callback, *, batch_id: str, delivery: str) -> bool:
        unopened: Any = self._app.connection_for_write()
        if unopened.transport.driver_type != "redis":
            return False
        tasks = list(first_tasks(as_signature(self._app, callback, batch_id, delivery)[0]))
        if not all(can_be_traced(self._app, task) for task in tasks):
            return False
        with connect(self._app) as connection:
            return not redis_may_hold(self._app, connection.default_channel, tasks)

    def after_turn(self) -> None:
        pass


def queue_option(settings: Settings, record: Record) -> dict[str, Any]:
    queue = record.controls.queue or settings.queue
    return {"queue": queue} if queue else {}


def tell_monitors(app: Celery, hostname: str, event: str, task_id: str, **fields: Any) -> None:
    # Only for display, and not every broker carries events.
    with suppress(Exception), connect(app) as connection:
        events: Any = app.events
        events.Dispatcher(connection, hostname).send(event, uuid=task_id, **fields)
