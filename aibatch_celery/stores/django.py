"""A store in a Django project's own database, on Django's connection and in the caller's transaction."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

from django.apps import apps
from django.db import DEFAULT_DB_ALIAS, Error, IntegrityError, connections, transaction
from django.db.models import Q

from ..core.errors import ConfigurationError, StoreError
from ..core.store import Stored
from .naming import PAST_ASCII, checked_namespace, scan_end

PIECE_BYTES = 1 << 20
PIECES_PER_INSERT = 6
"""Even with every byte escaped, they fit MariaDB's default `max_allowed_packet`."""


class DjangoStore:
    def __init__(self, namespace: str, alias: str = DEFAULT_DB_ALIAS) -> None:
        if not apps.is_installed("aibatch_celery.contrib.django"):
            raise ConfigurationError(
                'The "django" store needs "aibatch_celery.contrib.django" in INSTALLED_APPS.'
            )
        if alias not in connections:
            raise ConfigurationError(f"The store's database, {alias!r}, is not in DATABASES.")
        if not connections.settings[alias]["AUTOCOMMIT"]:
            raise ConfigurationError(
                f"The store's database, {alias!r}, has AUTOCOMMIT off, so a worker's writes would be lost. "
                "Give the store an alias with it on, as in django://ALIAS."
            )
        self.database_alias = alias
        self._namespace = checked_namespace(namespace)
        self._records, self._pages = (
            apps.get_model("aibatch", name).objects.using(alias).filter(namespace=namespace)
            for name in ("StoredRecord", "StoredPage")
        )
        self._stored = self._records.values_list("key", "version", "data")
        self._pieces = self._pages.order_by("piece").values_list("data", flat=True)

    def __repr__(self) -> str:
        return f"DjangoStore({self._namespace!r}, {self.database_alias!r})"

    def get(self, key: str) -> Stored | None:
        found = self._read(self._stored.filter(key=key))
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
        fields = {"version": version + 1, "due": due, "label": label, "data": data}
        # The record is written first: its row lock guards the pages, and SQLite waits only for such a start.
        with self._errors(), self._atomic() if pages or drop else nullcontext():
            if version:
                won = bool(self._records.filter(key=key, version=version).update(**fields))
                if won and (pages or drop):
                    self._drop(key, drop, list(pages or ()))
            else:
                won = self._insert(key, fields)
            if won and pages:
                self._pages.bulk_create(self._cut(key, pages), batch_size=PIECES_PER_INSERT)
        return won or self._lost(key, version)

    def delete(self, key: str, version: int) -> bool:
        record = self._records.filter(key=key)
        with self._errors(), self._atomic():
            # With delete signals connected, Django selects and then deletes by id. The update is the test.
            won = bool(record.filter(version=version).update(version=version + 1))
            if won:
                record.only("pk").delete()
                self._drop(key, [""])
        return won or (version > 0 and self._lost(key, version))

    def page(self, key: str, name: str) -> bytes | None:
        with self._errors():
            pieces = list(self._pieces.filter(key=key, name=name))
        return b"".join(pieces) if pieces else None

    def due(self, now: float, limit: int) -> list[Stored]:
        return self._read(self._stored.filter(due__lte=now).order_by("due")[:limit])

    def scan(
        self, prefix: str, limit: int, *, before: str | None = None, label: str | None = None
    ) -> list[Stored]:
        found = self._stored.filter(key__gte=prefix, key__lt=scan_end(prefix, before)).order_by("-key")
        return self._read((found if label is None else found.filter(label=label))[:limit])

    def check_room(self, size: int) -> None:
        """A database does not tell its clients how much disk it has."""

    def warnings(self) -> list[str]:
        """Batches are as durable as the rest of the project's data."""
        return []

    def end_thread(self) -> None:
        connection = connections[self.database_alias]
        if not connection.in_atomic_block:
            with self._errors():
                connection.close()

    def _read(self, rows: Any) -> list[Stored]:
        with self._errors():
            return [Stored(key, version, bytes(data)) for key, version, data in rows]

    def _insert(self, key: str, fields: Mapping[str, object]) -> bool:
        try:
            with self._atomic():
                self._records.bulk_create([self._records.model(namespace=self._namespace, key=key, **fields)])
        except IntegrityError:
            return False
        return True

    def _drop(self, key: str, prefixes: Sequence[str], names: Sequence[str] = ()) -> None:
        doomed = Q(name__in=names)
        for prefix in prefixes:
            doomed |= Q(name__gte=prefix, name__lt=prefix + PAST_ASCII)
        self._pages.filter(doomed, key=key).only("pk").delete()

    def _cut(self, key: str, pages: Mapping[str, bytes]) -> Iterator[Any]:
        for name, page in pages.items():
            for piece, start in enumerate(range(0, len(page) or 1, PIECE_BYTES)):
                data = page[start : start + PIECE_BYTES]
                yield self._pages.model(namespace=self._namespace, key=key, name=name, piece=piece, data=data)

    def _lost(self, key: str, version: int) -> bool:
        """`False`, unless the winner's write is hidden from this transaction, which would retry for ever."""
        if connections[self.database_alias].in_atomic_block:
            seen = self.get(key)
            if (seen.version if seen else 0) == version:
                raise StoreError(
                    "Another transaction wrote this batch or its key, and this one's isolation level hides "
                    "that. Run the transaction again."
                )
        return False

    def _atomic(self) -> transaction.Atomic:
        return transaction.atomic(using=self.database_alias)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except Error as error:
            connection = connections[self.database_alias]
            # Django replaces a dead connection only between requests, and a turn or a wait is none.
            if connection.connection and not connection.in_atomic_block and not connection.is_usable():
                with suppress(Error):
                    connection.close()
            # Later lines may quote the statement, and with it the record.
            reason = str(error).partition("\n")[0]
            advice = (
                " If its tables are missing, run manage.py migrate." if "aibatch_stored" in reason else ""
            )
            raise StoreError(
                f"The store in database {self.database_alias!r} failed: {reason}.{advice}"
            ) from None
