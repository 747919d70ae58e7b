"""A run's rows and their answers, joined by id in a scratch database so that memory stays flat."""

import os
import sqlite3
from collections.abc import Iterable, Iterator
from decimal import Decimal
from hashlib import file_digest, sha256
from typing import Any, NamedTuple, Self

from pydantic_core import from_json, to_json, to_jsonable_python

from .. import OutputUnavailable, Request, Result
from .purchases import canonical_json
from .reading.rows import BadLine, Row
from .terminal import warn

_OWN_COLUMNS = ("id", "text", "error", "cost")
# A row takes kilobytes, so pages of the usual 4 KB would cost a system call or more for each.
_TABLES = """
    PRAGMA page_size = 32768;
    PRAGMA journal_mode = OFF;
    PRAGMA cache_size = -8000;
    CREATE TABLE rows (id TEXT UNIQUE, line INTEGER, request BLOB, cells BLOB);
    CREATE TABLE answers (id TEXT UNIQUE, kind TEXT, message TEXT, retryable, is_cut, cost TEXT, answer BLOB);
"""


class Failures(NamedTuple):
    kind: str
    number: int
    first_id: str
    first_message: str


class Ledger:
    def __init__(self) -> None:
        # With no name, SQLite unlinks the file at once, so not even a kill leaves prompts behind.
        self._database = sqlite3.connect("")
        self._database.executescript(_TABLES)
        self.rows = 0
        self.has_only_prompts = True
        self.models: set[str | None] = set()
        """Those that rows name. `None` stands for the rows that leave it to --model."""
        self.line: int | None = None
        """That of the request which `requests` gave last, until it has given them all."""
        self._digest = 0
        self._columns: dict[str, Any] = {}
        self._fields: dict[str, Any] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._database.close()

    @property
    def digest(self) -> str:
        """The same for the same ids and requests, in any order."""
        return f"{self._digest:x}"

    @property
    def answers(self) -> int:
        return self._number_of("TRUE")

    @property
    def cut_answers(self) -> int:
        return self._number_of("is_cut AND kind IS NULL")

    @property
    def retryable(self) -> int:
        return self._number_of("retryable")

    def add_rows(self, rows: Iterable[Row]) -> None:
        execute = self._database.execute
        for line, row_id, fields, cells in rows:
            self.rows += 1
            row_id = str(self.rows) if row_id is None else row_id
            request = to_json(fields)
            try:
                execute("INSERT INTO rows VALUES (?, ?, ?, ?)", (row_id, line, request, to_json(cells)))
            except sqlite3.IntegrityError:
                (first,) = execute("SELECT line FROM rows WHERE id = ?", (row_id,)).fetchone()
                raise BadLine(
                    line, f"the id {row_id!r:.80} was already used on line {first}. Each row needs its own."
                ) from None
            is_plain = len(fields) == 1 and "prompt" in fields
            self.has_only_prompts &= is_plain
            asked = request if is_plain else _what_is_asked(fields)
            self._digest += int.from_bytes(sha256(to_json(row_id) + asked).digest())
            self._columns |= cells
            self.models.add(fields.get("model"))

    def requests(self) -> Iterator[Request]:
        found = self._database.execute("SELECT id, line, request FROM rows ORDER BY rowid")
        for row_id, line, request in found:
            self.line = line
            yield Request(id=row_id, **from_json(request, cache_strings="keys"))
        self.line = None

    def add_results(self, results: Iterable[Result], *, is_retry: bool = False) -> None:
        """A retry's results take the place of the failures, and add to their cost."""
        execute, has_type = self._database.execute, True
        for result in results:
            error, cost = result.error, result.cost
            fields = {}
            if error is None:
                try:
                    fields = _fields_of(result)
                except OutputUnavailable:
                    has_type = False
            if is_retry:
                (before,) = execute("SELECT cost FROM answers WHERE id = ?", (result.id,)).fetchone()
                cost = None if cost is None or before is None else cost + Decimal(before)
            self._fields |= fields
            failure = error and {"kind": error.kind, "message": error.message, "code": error.code}
            execute(
                "INSERT OR REPLACE INTO answers VALUES (?, ?, ?, ?, ?, ?, ?)",
                (
                    result.id,
                    error and str(error.kind),
                    error and error.message,
                    error and (error.retryable or error.kind == "cancelled"),
                    result.finish_reason == "length",
                    None if cost is None else str(cost),
                    to_json([result.text, fields, failure]),
                ),
            )
        if not has_type:
            warn("The output's fields are left out, as its type was not found. Add --schema module:Model.")

    def failures(self) -> list[Failures]:
        query = (
            "SELECT kind, count(*), id, message, min(rowid) FROM answers WHERE kind NOT NULL GROUP BY kind"
        )
        return [Failures(*row[:4]) for row in self._database.execute(query)]

    def table(self) -> tuple[list[str], Iterator[list[Any]]]:
        """The headings and the rows to write, in input order."""
        taken = set(_OWN_COLUMNS)
        fields = [_free_name(name, "output_", taken) for name in self._fields]
        columns = [_free_name(name, "input_", taken) for name in self._columns]
        return ["id", *columns, "text", *fields, "error", "cost"], self._joined()

    def _joined(self) -> Iterator[list[Any]]:
        query = (
            "SELECT id, cells, cost, answer FROM rows LEFT JOIN answers USING (id) ORDER BY rows.rowid"
            if self.rows
            else "SELECT id, '{}', cost, answer FROM answers ORDER BY rowid"
        )
        for row_id, cells, cost, answer in self._database.execute(query):
            text, fields, error = from_json(answer, cache_strings="keys")
            given = map(from_json(cells, cache_strings="keys").get, self._columns)
            yield [row_id, *given, text, *map(fields.get, self._fields), error, cost and float(cost)]

    def _number_of(self, condition: str) -> int:
        return int(self._database.execute(f"SELECT count(*) FROM answers WHERE {condition}").fetchone()[0])


def _what_is_asked(fields: dict[str, Any]) -> bytes:
    asked = {name: value for name, value in fields.items() if name != "metadata"}
    if "attachments" in asked:
        asked["attachments"] = [_contents(attachment) for attachment in asked["attachments"]]
    return canonical_json(asked)


def _contents(attachment: Any) -> Any:
    if not (isinstance(attachment, str) and os.path.isfile(attachment)):
        return attachment
    with open(attachment, "rb") as file:
        return file_digest(file, "sha256").hexdigest()


def _fields_of(result: Result) -> dict[str, Any]:
    """Whatever a good answer holds besides its text."""
    if result.output is not None:
        output = to_jsonable_python(result.output, bytes_mode="base64")
        return output if isinstance(output, dict) else {"output": output}
    if result.text and result.finish_reason != "tool_calls":
        return {}
    found = {"tool_calls": result.tool_calls, "embedding": result.embedding, "files": result.files}
    return {name: to_jsonable_python(value, bytes_mode="base64") for name, value in found.items() if value}


def _free_name(name: str, prefix: str, taken: set[str]) -> str:
    while name.casefold() in taken:
        name = prefix + name
    taken.add(name.casefold())
    return name
