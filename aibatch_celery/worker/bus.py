"""Messages to Celery: wake-ups for `poll_batch`, and users' callbacks."""

from collections.abc import Sequence
from typing import Any

from celery import Celery

from ..core.progress import summary_of
from ..core.record import Callback, Record
from ..core.settings import Settings
from .callbacks import as_signature

POLL_TASK = "aibatch_celery.poll_batch"


class CeleryBus:
    runs_inline = False

    def __init__(self, app: Celery, settings: Settings) -> None:
        self._app = app
        self._settings = settings

    def wake(self, record: Record, delay: float) -> None:
        task: Any = self._app.tasks[POLL_TASK]
        task.apply_async(
            (record.id, record.wake.generation),
            task_id=record.task_id,
            countdown=delay or None,
            kwargsrepr=summary_of(record),
            # The sweeper covers for a broker that is down, so the caller is not kept waiting for it.
            retry=False,
            add_to_parent=False,
            **queue_option(self._settings, record),
        )

    def publish(self, callback: Callback, args: Sequence[Any], *, batch_id: str, delivery: str) -> bool:
        signature, is_watched = as_signature(self._app, callback, batch_id, delivery)
        with self._app.connection_for_write(transport_options={"confirm_publish": True}) as connection:
            if connection.transport.driver_type != "amqp":
                signature.apply_async(args)
            elif signature.subtask_type == "chain" and not signature.tasks[0].subtask_type:
                # A chain drops a producer, but hands a connection on to its first task.
                signature.apply_async(args, connection=connection)
            else:
                signature.apply_async(args, producer=connection.Producer(auto_declare=False))
        return is_watched

    def after_turn(self) -> None:
        pass


def queue_option(settings: Settings, record: Record) -> dict[str, Any]:
    queue = record.controls.queue or settings.queue
    return {"queue": queue} if queue else {}
