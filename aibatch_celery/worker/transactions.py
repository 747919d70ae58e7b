"""Django's transactions, in a program that uses Django. Nothing here imports it."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from ..core.store import Store


class DjangoTransactions:
    def is_open(self) -> bool:
        return bool(_in_atomic_blocks())

    def excludes(self, store: Store) -> bool:
        own = getattr(store, "database_alias", None)
        return any(connection.alias != own for connection in _in_atomic_blocks())

    def after_commit(self, action: Callable[[], object]) -> None:
        """With transactions open on several databases, a rollback of any one cancels the action."""
        connections = _in_atomic_blocks()
        uncommitted = {connection.alias for connection in connections}

        def committed(alias: str) -> None:
            uncommitted.discard(alias)
            if not uncommitted:
                action()

        for connection in connections:
            connection.on_commit(partial(committed, connection.alias))
        if not connections:
            action()


def _in_atomic_blocks() -> list[Any]:
    database = sys.modules.get("django.db")
    if database is None or not sys.modules["django.conf"].settings.configured:
        return []
    return [
        connection
        for connection in database.connections.all(initialized_only=True)
        # The block that a TestCase wraps around a test never commits, and is not the program's own.
        if any(not block._from_testcase for block in connection.atomic_blocks)
    ]
