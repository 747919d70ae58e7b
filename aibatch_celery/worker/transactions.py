"""Django's transactions, in a program that uses Django. Nothing here imports it."""

import sys
from collections.abc import Callable
from typing import Any

from ..core.store import Store


class DjangoTransactions:
    def is_open(self) -> bool:
        return bool(_in_atomic_blocks())

    def excludes(self, store: Store) -> bool:
        own = getattr(store, "database_alias", None)
        return any(connection.alias != own for connection in _in_atomic_blocks())

    def after_commit(self, action: Callable[[], object]) -> None:
        if connections := _in_atomic_blocks():
            # Asked again at that commit, in case another database's transaction is still open.
            connections[0].on_commit(lambda: self.after_commit(action))
        else:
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
