"""A store on SQLite, PostgreSQL or MySQL."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa

from ..core.errors import StoreError, StoreFull
from ..core.store import Stored
from . import sql_schema
from .naming import PAST_ASCII, checked_namespace, safe_url, scan_end, without_passwords
from .sql_databases import open_database

PIECE_BYTES = 1 << 20
"""A page is cut into rows of this size, which fit MySQL's smallest default `max_allowed_packet`."""
DEADLOCK_RETRIES = 5

Values = dict[str, Any]


class SQLStore:
    def __init__(self, url: str, namespace: str) -> None:
        self._url = url
        self._namespace = checked_namespace(namespace)
        self._database = open_database(url)
        dialect = self._database.engine.dialect
        self._sql = sql_schema.Statements(dialect)
        self._driver_errors = (dialect.loaded_dbapi.Error, sa.exc.SQLAlchemyError, OSError)
        self._has_tables = False

    def __repr__(self) -> str:
        return f"SQLStore({safe_url(self._url)!r}, {self._namespace!r})"

    def get(self, key: str) -> Stored | None:
        found = self._records(self._sql.get, record=key)
        return found[0] if found else None

    def swap(
        self,
        key: str,
        version: int,
        data: bytes,
        *,
        due: float | None = None,
        label: str | None = None,
        pages: Mapping[str, bytes] | None = None,
        drop: Sequence[str] = (),
    ) -> bool:
        owner = {"namespace": self._namespace, "record": key}
        row = {**owner, "expected": version, "version": version + 1, "due": due, "label": label, "data": data}

        def change_pages(cursor: Any) -> None:
            if version:
                self._drop(cursor, owner, drop)
                for name in pages or ():
                    cursor.execute(self._sql.drop_page, {**owner, "name": name})
            if pages:
                cursor.executemany(self._sql.insert_piece, _pieces(owner, pages))

        statement = self._sql.update if version else self._sql.insert + self._database.skip_duplicate
        return self._write(statement, row, change_pages if pages or drop else None)

    def delete(self, key: str, version: int) -> bool:
        owner = {"namespace": self._namespace, "record": key}
        row = {**owner, "expected": version}
        return self._write(self._sql.delete, row, lambda cursor: self._drop(cursor, owner, [""]))

    def page(self, key: str, name: str) -> bytes | None:
        pieces = self._rows(self._sql.page, record=key, name=name)
        return b"".join(piece for (piece,) in pieces) if pieces else None

    def due(self, now: float, limit: int) -> list[Stored]:
        return self._records(self._sql.due, now=now, limit=limit)

    def scan(
        self, prefix: str, limit: int, *, before: str | None = None, label: str | None = None
    ) -> list[Stored]:
        statement = self._sql.scan if label is None else self._sql.scan_label
        return self._records(statement, start=prefix, end=scan_end(prefix, before), label=label, limit=limit)

    def check_room(self, size: int) -> None:
        self._database.check_room(size)

    def warnings(self) -> list[str]:
        return [
            f"The database at {safe_url(self._url)} runs with {setting}, so a crash loses recent work. "
            "Set it back to its default."
            for setting, query in self._database.unsafe_settings.items()
            if self._rows(query)[0][0]
        ]

    def end_thread(self) -> None:
        """Connections go back to the pool after each call."""

    def _write(self, statement: str, row: Values, change_pages: Callable[[Any], None] | None) -> bool:
        """Change the record and, if that won, its pages. The record's row lock guards them too."""
        retries = DEADLOCK_RETRIES
        with self._cursor() as cursor:
            while True:
                try:
                    if change_pages:
                        cursor.execute(self._database.begin)
                    won = self._changes_one_row(cursor, statement, row)
                    if change_pages:
                        if won:
                            change_pages(cursor)
                        cursor.execute("COMMIT")
                    return won
                except self._driver_errors as error:
                    # The loser of a deadlock was rolled back whole. After any other error, it is not known.
                    if not (retries and self._database.is_deadlock(error)):
                        raise
                    retries -= 1

    def _changes_one_row(self, cursor: Any, statement: str, row: Values) -> bool:
        try:
            cursor.execute(statement, row)
        except self._driver_errors as error:
            if self._database.is_duplicate(error):
                return False
            raise
        return bool(cursor.rowcount == 1)

    def _drop(self, cursor: Any, owner: Values, prefixes: Sequence[str]) -> None:
        for prefix in prefixes:
            cursor.execute(self._sql.drop_pages, {**owner, "start": prefix, "end": prefix + PAST_ASCII})

    def _records(self, statement: str, **values: object) -> list[Stored]:
        return [
            Stored(key if isinstance(key, str) else key.decode(), version, bytes(data))
            for key, version, data in self._rows(statement, **values)
        ]

    def _rows(self, statement: str, **values: object) -> Sequence[Any]:
        with self._cursor() as cursor:
            cursor.execute(statement, {"namespace": self._namespace, **values})
            rows: Sequence[Any] = cursor.fetchall()
        return rows

    @contextmanager
    def _cursor(self) -> Iterator[Any]:
        try:
            with self._database.turn():
                if not self._has_tables:
                    self._create_tables()
                connection = self._database.engine.raw_connection()
                try:
                    yield connection.cursor()
                except BaseException:
                    # Also on a task's time limit: closing is the one sure way out of a transaction.
                    connection.invalidate()
                    raise
                connection.close()
        except self._driver_errors as error:
            raise self._store_error(getattr(error, "orig", error)) from None

    def _create_tables(self) -> None:
        with self._database.engine.connect() as connection:
            if not sql_schema.is_installed(connection):
                try:
                    for statement in self._database.lock_schema:
                        connection.exec_driver_sql(statement)
                    if not sql_schema.is_installed(connection):
                        sql_schema.install(connection)
                    connection.exec_driver_sql("COMMIT")
                finally:
                    connection.invalidate()  # Releases the lock.
        self._has_tables = True

    def _store_error(self, error: BaseException) -> StoreError:
        kind = StoreFull if self._database.is_full(error) else StoreError
        return kind(f"The store at {safe_url(self._url)} failed: {without_passwords(str(error), self._url)}")


def _pieces(owner: Values, pages: Mapping[str, bytes]) -> Iterator[Values]:
    for name, page in pages.items():
        for piece, start in enumerate(range(0, len(page) or 1, PIECE_BYTES)):
            yield {**owner, "name": name, "piece": piece, "data": page[start : start + PIECE_BYTES]}
