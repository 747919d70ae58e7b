"""Files as people save them, read into rows."""

from collections.abc import Iterator

from ..exits import Refused
from .delimited import read_delimited, read_table_or_text, read_text
from .json_lines import read_json_lines
from .rows import Row, Wanted, need_openpyxl
from .source import Source

_BY_ENDING = {".csv": "csv", ".tsv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl"}
_NOT_READ = {b"\xd0\xcf\x11\xe0": "an old or locked workbook", b"%PDF": "a PDF", b"\x1f\x8b": "compressed"}


def read_rows(source: Source, wanted: Wanted, kind: str | None, sheet: str | None) -> Iterator[Row]:
    for start, what in _NOT_READ.items():
        if source.head.startswith(start):
            raise Refused(f"{source.name} is {what}. Save it as xlsx, CSV, JSON Lines or plain text.")
    kind = kind or _kind_of(source)
    if kind == "xlsx":
        need_openpyxl()
        from .workbook import read_workbook

        return read_workbook(source, wanted, sheet)
    if sheet is not None:
        raise Refused(f"--sheet is for workbooks, and {source.name} is none.")
    readers = {"csv": read_delimited, "tsv": read_delimited, "jsonl": read_json_lines, "text": read_text}
    return readers.get(kind or "", read_table_or_text)(source, wanted)


def _kind_of(source: Source) -> str | None:
    if source.head == b"PK\x03\x04" or source.ending == ".xlsx":
        return "xlsx"
    if kind := _BY_ENDING.get(source.ending):
        return kind
    first = next((line.strip() for line in source.lines() if not line.isspace()), "")
    return "jsonl" if first.replace(" ", "").startswith(('{"', '[{"')) or first in ("{", "[") else None
