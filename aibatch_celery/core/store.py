"""The seam between the engine and a store. A store keeps bytes, and knows no lifecycle rule."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol


class Stored(NamedTuple):
    key: str
    version: int
    data: bytes


class Store(Protocol):
    """Versioned records, each owning named pages. Safe across threads, processes and forks.

    Keys, labels and page names are case-sensitive ASCII of at most 128 characters.
    Every method raises `StoreError` when the server fails.
    """

    def get(self, key: str) -> Stored | None: ...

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
        """Write the record as `version + 1` if it still has `version` (0: it must not exist).

        In the same atomic step: replace its due time and label, delete its pages whose names start with
        a prefix in `drop`, and then write `pages`. Returns `False`, changing nothing, if someone else won.
        """

    def delete(self, key: str, version: int) -> bool:
        """Remove the record and its pages, if it still has `version`."""

    def page(self, key: str, name: str) -> bytes | None: ...

    def due(self, now: float, limit: int) -> list[Stored]:
        """Records whose due time is at most `now`, earliest first."""

    def scan(
        self, prefix: str, limit: int, *, before: str | None = None, label: str | None = None
    ) -> list[Stored]:
        """Records whose key starts with `prefix` and sorts below `before`, in descending key order."""

    def check_room(self, size: int) -> None:
        """Raise `StoreFull` unless `size` more bytes would fit."""

    def warnings(self) -> list[str]:
        """Server settings under which records could be lost."""

    def end_thread(self) -> None:
        """Release whatever the calling thread holds. Background threads call it when they pause or end."""
