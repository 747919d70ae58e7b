"""Rows on disk, between their arrival in any order and their storing in input order."""

import io
import tempfile
from array import array
from collections.abc import Iterator
from typing import Self

from pydantic_core import to_json

from ..core.dialect import Dialect
from ..core.failure import ErrorKind, Failure
from ..core.provider import Row

# When a request has several lines, the first of the highest grade stands.
_ABSENT, _UNREADABLE, _FAILED, _ANSWERED = range(4)


class Spool:
    """Holds at most one line, a digest and the raw row, for each of `count` requests."""

    def __init__(self, count: int) -> None:
        self._grades = bytearray(count)
        self._offsets = array("Q", bytes(8 * count))
        self._sizes = array("Q", bytes(8 * count))
        self._end = 0

    def __enter__(self) -> Self:
        self._raw = tempfile.TemporaryFile(buffering=0)
        self._file = io.BufferedWriter(self._raw, 2**20)
        return self

    def __exit__(self, *error: object) -> None:
        self._file.close()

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
        for column in (self._grades, self._offsets, self._sizes):
            column.append(0)

    def put(self, index: int, row: Row, dialect: Dialect | None) -> None:
        wire_id, raw, path, body, failure = row
        grade = _FAILED if wire_id is not None else _UNREADABLE
        digest: tuple[object, ...] = (
            None,
            None,
            None,
            failure,
            None,
            None,
            None if wire_id is None else path,
        )
        if body is not None and dialect is not None:
            try:
                text, finish_reason, usage, fault, cost, model = dialect.read(body)
                digest, grade = (text, finish_reason, usage, failure or fault, cost, model, path), _ANSWERED
            except Exception as error:
                unreadable = Failure(ErrorKind.INVALID, f"The body has an unknown shape ({error!r:.200}).")
                digest = (None, None, None, failure or unreadable, None, None, path)
                grade = _FAILED if failure else _UNREADABLE
        if grade > self._grades[index]:
            size = self._file.write(b"%b\t%b" % (to_json(digest), raw))
            self._grades[index], self._offsets[index], self._sizes[index] = grade, self._end, size
            self._end += size

    def lines(self, gap: Failure) -> Iterator[bytes]:
        """One line for each request, in order. Those that got none have the failure `gap`."""
        self._file.flush()
        # Past the buffer, which would be refilled for every row that is out of order.
        seek, read = self._raw.seek, self._raw.read
        filler = to_json((None, None, None, gap, None, None, None)) + b"\t"
        for offset, size in zip(self._offsets, self._sizes, strict=True):
            if size:
                seek(offset)
                yield read(size) or b""
            else:
                yield filler
