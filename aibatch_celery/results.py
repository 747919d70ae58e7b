"""A batch's results: lazy, in input order, one for each request."""

import heapq
import re
from collections.abc import Iterator
from itertools import islice, repeat
from operator import itemgetter
from typing import Any

from .core.checks import id_as_text
from .core.errors import BatchNotReady, InvalidRequest, RequestsFailed
from .core.record import Part
from .engine.reading import Reader, StoredRow
from .result import Result

_CHUNK = re.compile(r"([0-9a-f]{16})-([0-9]{1,9})-([0-9]{1,9})")


class Results:
    """Iterating reads a page at a time, and may be done again. Reading changes nothing."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader

    def __iter__(self) -> Iterator[Result]:
        return map(Result, repeat(self._reader), self._rows())

    def __len__(self) -> int:
        return self._reader.record.total

    def __getitem__(self, request_id: Any) -> Result:
        row = self._row_of(request_id)
        if row is None:
            raise KeyError(request_id)
        return Result(self._reader, row)

    def __contains__(self, request_id: object) -> bool:
        return self._row_of(request_id) is not None

    def __repr__(self) -> str:
        return f"<Results of batch {self._reader.record.id}>"

    def successful(self) -> Iterator[Result]:
        return (result for result in self if result.ok)

    def failed(self) -> Iterator[Result]:
        return (result for result in self if not result.ok)

    @property
    def has_failures(self) -> bool:
        return next(self.failed(), None) is not None

    def raise_for_failures(self) -> None:
        failures = self.failed()
        examples = [f"{r.id!r} ({r.error.kind}): {r.error.message}" for r in islice(failures, 3) if r.error]
        if examples:
            count = len(examples) + sum(1 for _ in failures)
            raise RequestsFailed(
                f"{count} of {len(self)} requests failed; see results().failed(). "
                f"The first: {'; '.join(examples)}"
            )

    def _rows(self) -> Iterator[StoredRow]:
        parts = [part for part in self._reader.record.parts if part.count]
        if len(parts) == 1:
            return self._reader.rows(parts[0])
        merged = heapq.merge(*map(self._rows_when_reached, parts), key=itemgetter(0))
        return (row for row in merged if len(row) > 1)

    def _rows_when_reached(self, part: Part) -> Iterator[Any]:
        # The merge takes one item from every part at the start. This one costs no page.
        yield (part.first,)
        yield from self._reader.rows(part)

    def _row_of(self, request_id: object) -> StoredRow | None:
        try:
            position = self._reader.position_of(id_as_text(request_id))
        except (InvalidRequest, UnicodeError):
            return None
        return None if position is None else self._reader.final_row(position)


class Chunk(Results):
    """The results that one `each` task is handed."""

    def __init__(self, reader: Reader, reference: str) -> None:
        super().__init__(reader)
        named = _CHUNK.fullmatch(reference)
        part = next((p for p in reader.record.parts if named and p.token == named[1] and p.tally), None)
        if named is None or part is None or int(named[2]) + int(named[3]) > part.count:
            raise BatchNotReady(
                f"Batch {reader.record.id} has no chunk {reference!r}. Pass what `each` gave."
            )
        self._part, self._start, self._count = part, int(named[2]), int(named[3])

    def __len__(self) -> int:
        return sum(1 for _ in self._rows())

    def _rows(self) -> Iterator[StoredRow]:
        return self._reader.rows(self._part, self._start, self._count)

    def _row_of(self, request_id: object) -> StoredRow | None:
        row = super()._row_of(request_id)
        return row if row and any(row[0] == own[0] for own in self._rows()) else None
