"""Messages to Celery: wake-ups for `poll_batch`, users' callbacks, and events for monitors."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from celery import Celery

from ..core.progress import summary_of
from ..core.record import Callback, Record
from ..core.settings import Settings
from .callbacks import as_signature, first_tasks

POLL_TASK = "aibatch_celery.poll_batch"

# By transport. Without these, a broker that has stopped answering would hold the sender for ever.
_TIMEOUT_OPTIONS = {
    "amqp": ("read_timeout", "write_timeout"),
    "redis": ("socket_timeout", "socket_connect_timeout"),
}


class CeleryBus:
    runs_inline = False

    def __init__(self, app: Celery, settings: Settings) -> None:
        self._app = app
        self._settings = settings

    def wake(self, record: Record, delay: float) -> None:
        task: Any = self._app.tasks[POLL_TASK]
        with _connect(self._app) as connection:
            task.apply_async(
                (record.id, record.wake.generation),
                task_id=record.task_id,
                countdown=delay or None,
                kwargsrepr=summary_of(record),
                connection=connection,
                retry=False,
                add_to_parent=False,
                **queue_option(self._settings, record),
            )

    def publish(self, callback: Callback, args: Sequence[Any], *, batch_id: str, delivery: str) -> bool:
        signature, is_watched = as_signature(self._app, callback, batch_id, delivery)
        with _connect(self._app) as connection:
            # Chains and chords drop a producer, so each first task is handed the connection. They also
            # copy their tasks' options, and a copied connection would be a new one that nobody closes.
            connection.__deepcopy__ = lambda memo: connection
            for task in first_tasks(signature):
                task.set(connection=connection, retry=False)
            signature.apply_async(args)
        return is_watched

    def after_turn(self) -> None:
        pass


def queue_option(settings: Settings, record: Record) -> dict[str, Any]:
    queue = record.controls.queue or settings.queue
    return {"queue": queue} if queue else {}


def tell_monitors(app: Celery, hostname: str, event: str, task_id: str, **fields: Any) -> None:
    # Only for display, and not every broker carries events.
    with suppress(Exception), _connect(app) as connection:
        events: Any = app.events
        events.Dispatcher(connection, hostname).send(event, uuid=task_id, **fields)


@contextmanager
def _connect(app: Celery) -> Iterator[Any]:
    """A connection that confirms what it publishes, and fails at once: the store keeps what is owed.

    One from the app's pool would retry for seconds, and might have died unseen since its last use.
    """
    connection: Any = app.connection_for_write()
    driver = connection.transport.driver_type
    timeouts = dict.fromkeys(_TIMEOUT_OPTIONS.get(driver, ()), connection.connect_timeout)
    confirms = {"confirm_publish": True} if driver == "amqp" else {}
    connection.transport_options = {**timeouts, **connection.transport_options, **confirms}
    try:
        # One try at each broker of a failover list.
        connection.ensure_connection(max_retries=len(connection.alt[1:]), interval_start=0, interval_step=0)
        yield connection
    except BaseException:
        # A polite close would wait for the broker again.
        connection.collect()
        raise
    # What was published has been accepted, so trouble in closing must not get it sent again.
    with suppress(Exception):
        connection.release()
