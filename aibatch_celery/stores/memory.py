"""A store that lives and dies with its process, for tests."""

import heapq
import threading
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..core.store import Stored
from .naming import scan_end


class _Entry(NamedTuple):
    stored: Stored
    due: float | None
    label: str | None
    pages: dict[str, bytes]


class MemoryStore:
    def __init__(self) -> None:
        self._entries: dict[str, _Entry] = {}
        self._lock = threading.Lock()

    def __repr__(self) -> str:
        return "MemoryStore()"

    def get(self, key: str) -> Stored | None:
        with self._lock:
            entry = self._entries.get(key)
            return entry.stored if entry else None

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
        with self._lock:
            entry = self._entries.get(key)
            if version != (entry.stored.version if entry else 0):
                return False
            kept = entry.pages if entry else {}
            for prefix in drop:
                for name in [name for name in kept if name.startswith(prefix)]:
                    del kept[name]
            kept.update(pages or {})
            self._entries[key] = _Entry(Stored(key, version + 1, data), due, label, kept)
            return True

    def delete(self, key: str, version: int) -> bool:
        with self._lock:
            entry = self._entries.get(key)
            if entry is None or entry.stored.version != version:
                return False
            del self._entries[key]
            return True

    def page(self, key: str, name: str) -> bytes | None:
        with self._lock:
            entry = self._entries.get(key)
            return entry.pages.get(name) if entry else None

    def due(self, now: float, limit: int) -> list[Stored]:
        with self._lock:
            ready = [(e.due, e.stored) for e in self._entries.values() if e.due is not None and e.due <= now]
        return [stored for _, stored in heapq.nsmallest(limit, ready)]

    def scan(
        self, prefix: str, limit: int, *, before: str | None = None, label: str | None = None
    ) -> list[Stored]:
        end = scan_end(prefix, before)
        with self._lock:
            matching = [
                entry.stored
                for key, entry in self._entries.items()
                if prefix <= key < end and label in (None, entry.label)
            ]
        return heapq.nlargest(limit, matching)

    def check_room(self, size: int) -> None:
        """There is no limit to check against."""

    def warnings(self) -> list[str]:
        return ["The memory store is seen by this process alone, and its batches are lost when it ends."]

    def end_thread(self) -> None:
        """Threads hold nothing."""
