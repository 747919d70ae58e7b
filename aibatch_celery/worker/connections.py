"""Broker connections that confirm what they publish and fail at once, since the store keeps what is owed.

One from the app's own pool would retry for seconds.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from celery import Celery

# By transport. Without these, a broker that has stopped answering would hold the sender for ever.
_TIMEOUT_OPTIONS = {
    "amqp": ("read_timeout", "write_timeout"),
    "redis": ("socket_timeout", "socket_connect_timeout"),
}
_MOST_IDLE = 4


@contextmanager
def connect(app: Celery) -> Iterator[Any]:
    """A new connection, which cannot have died unseen since its last use."""
    connection = _open(app)
    with _dropped_on_error(connection):
        yield connection
    _close(connection)


class KeptConnections:
    """For messages that may be sent twice. Connecting takes ten times as long as sending."""

    def __init__(self, app: Celery) -> None:
        self._app = app
        self._idle_by_process: dict[int, list[Any]] = defaultdict(list)

    def send(self, publish: Callable[[Any], object]) -> None:
        idle = self._idle_by_process[os.getpid()]
        # There may be none, or it may have died.
        with suppress(Exception):
            self._send_on(idle.pop(), publish, idle)
            return
        self._send_on(_open(self._app), publish, idle)

    @staticmethod
    def _send_on(connection: Any, publish: Callable[[Any], object], idle: list[Any]) -> None:
        with _dropped_on_error(connection):
            publish(connection)
        if len(idle) < _MOST_IDLE:
            idle.append(connection)
        else:
            _close(connection)


def _open(app: Celery) -> Any:
    connection: Any = app.connection_for_write()
    driver = connection.transport.driver_type
    timeouts = dict.fromkeys(_TIMEOUT_OPTIONS.get(driver, ()), connection.connect_timeout)
    confirms = {"confirm_publish": True} if driver == "amqp" else {}
    connection.transport_options = {**timeouts, **connection.transport_options, **confirms}
    with _dropped_on_error(connection):
        # One try at each broker of a failover list.
        connection.ensure_connection(max_retries=len(connection.alt[1:]), interval_start=0, interval_step=0)
    return connection


@contextmanager
def _dropped_on_error(connection: Any) -> Iterator[None]:
    try:
        yield
    except BaseException:
        # A polite close would wait for the broker again.
        connection.collect()
        raise


def _close(connection: Any) -> None:
    # What was published has been accepted, so trouble in closing must not get it sent again.
    with suppress(Exception):
        connection.release()
