"""Rows between their arrival in any order and their storing in input order: an external merge sort."""

import heapq
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cached_property
from itertools import repeat
from typing import IO

from ..core.dialect import Dialect
from ..core.failure import ErrorKind, Failure
from ..core.pages import Page, pack_page
from ..core.provider import Row
from ..core.rows import Digest, pack_result

# When a request has several lines, the first of the highest grade stands.
_ABSENT, _UNREADABLE, _FAILED, _ANSWERED = range(4)

_RUN_BYTES = 4 * 2**20
# The merge holds one block of every run.
_BLOCK_BYTES = 96 * 1024


class Spool(ExitStack):
    """Holds at most one line, a digest and the raw row, for each of `count` requests."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self._grades = bytearray(count)
        self._unsorted: dict[int, bytes] = {}
        self._unsorted_bytes = 0
        self._runs: list[list[tuple[int, int]]] = []
        """The offset and size of each block of each sorted run on disk."""

    def __len__(self) -> int:
        return len(self._grades)

    @property
    def absent(self) -> int:
        return self._grades.count(_ABSENT)

    @property
    def answers(self) -> int:
        """Rows that the vendor would count as successes, or might."""
        return self._grades.count(_ANSWERED) + self._grades.count(_UNREADABLE)

    def grow(self) -> None:
        self._grades.append(_ABSENT)

    def put(self, index: int, row: Row, dialect: Dialect | None) -> None:
        wire_id, raw, path, body, failure = row
        if body is None or dialect is None:
            line = pack_result(Digest(failure=failure, path=None if wire_id is None else path), raw)
            grade = _UNREADABLE if wire_id is None else _FAILED
        else:
            try:
                text, finish_reason, usage, fault, cost, model = dialect.read(body)
                line = pack_result((text, finish_reason, usage, failure or fault, cost, model, path), raw)
                grade = _ANSWERED
            except Exception as error:
                unreadable = Failure(ErrorKind.INVALID, f"The body has an unknown shape ({error!r:.200}).")
                line = pack_result(Digest(failure=failure or unreadable, path=path), raw)
                grade = _FAILED if failure else _UNREADABLE
        if grade > self._grades[index]:
            self._grades[index], self._unsorted[index] = grade, line
            self._unsorted_bytes += len(line)
            if self._unsorted_bytes > _RUN_BYTES:
                self._spill()

    def lines(self, gap: Failure) -> Iterator[bytes]:
        """One line for each request, in order. Those that got none have the failure `gap`."""
        filler = pack_result(Digest(failure=gap), b"")
        # A later run has the better line, so its rank is lower.
        runs = [self._read(blocks, -number) for number, blocks in enumerate(self._runs)]
        in_memory = ((index, -len(runs), line) for index, line in sorted(self._unsorted.items()))
        expected = 0
        for index, _, line in heapq.merge(*runs, in_memory):
            if index > expected:
                yield from repeat(filler, index - expected)
            if index >= expected:
                yield line
                expected = index + 1
        yield from repeat(filler, len(self) - expected)

    @cached_property
    def _file(self) -> IO[bytes]:
        return self.enter_context(tempfile.TemporaryFile())

    def _spill(self) -> None:
        blocks, indexes, lines, size = [], [], [], 0
        for left, index in zip(range(len(self._unsorted), 0, -1), sorted(self._unsorted), strict=True):
            indexes.append(index)
            lines.append(self._unsorted[index])
            size += len(lines[-1])
            if size > _BLOCK_BYTES or left == 1:
                offset = self._file.tell()
                blocks.append((offset, self._file.write(pack_page(indexes, [], lines, for_keeps=False))))
                indexes, lines, size = [], [], 0
        self._runs.append(blocks)
        self._unsorted, self._unsorted_bytes = {}, 0

    def _read(self, blocks: list[tuple[int, int]], rank: int) -> Iterator[tuple[int, int, bytes]]:
        for offset, size in blocks:
            self._file.seek(offset)
            page = Page(self._file.read(size))
            yield from zip(page.positions, repeat(rank), page.lines)
