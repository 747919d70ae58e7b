"""CSV, TSV and plain text. The job decides the separator: it is the one that yields the needed columns."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice

from .rows import LONGEST_ROW, TOO_LONG, BadLine, Row, Wanted
from .source import Source
from .table import HEADER_SEARCH_ROWS, Cells, find_header, has_ids, no_header, rows_under

_SEPARATORS = (",", ";", "\t")
# In a file of one column a comma is just a comma. `Source` lets no NUL through.
_NO_SEPARATOR = "\0"
_LONGEST_OPENING = 2**20
_FENCE = "```"
_LIKE_A_HEADING = re.compile(r"\s*(\w[\w-]*( [\w-]+){0,2})?\s*")


def read_delimited(source: Source, wanted: Wanted) -> Iterator[Row]:
    openings = _openings(source)
    found = _header(openings, wanted)
    if found is None:
        raise no_header([row for rows in openings.values() for row in rows], wanted)
    separator, header = found
    first = next((cells for line, cells in openings[separator] if line > header[0] and any(cells)), [])
    # Typed as `id, prompt` and `1, "Hello"`, the space belongs to the separator.
    is_spaced = len(first) > 1 and all(cell.startswith(" ") for cell in (*header[1][1:], first[1]))
    lines = islice(source.lines(), header[0] - 1, None)
    rows = _split(lines, separator if len(header[1]) > 1 else _NO_SEPARATOR, header[0], is_spaced=is_spaced)
    if any(line < header[0] and "".join(cells).startswith(_FENCE) for line, cells in openings[separator]):
        rows = (row for row in rows if row[1] != [_FENCE])  # The table was pasted from a chat.
    return rows_under(next(rows), rows, wanted, is_text=True)


def read_text(source: Source, wanted: Wanted) -> Iterator[Row]:
    """One prompt a line."""
    if wanted.needed != ["prompt"]:
        raise BadLine(1, "plain text has no columns. In --prompt, each line is {prompt}.")
    for line, text in enumerate(source.lines(), 1):
        if not text.isspace():
            text = text.rstrip()  # Editors add and trim these spaces unasked.
            prompt = wanted.prompt(line, [text] * len(wanted.columns))
            yield Row(line, None, {"prompt": prompt}, {"prompt": text})


def read_table_or_text(source: Source, wanted: Wanted) -> Iterator[Row]:
    """For standard input, and for .txt, which is also what Excel calls its tab-separated files."""
    openings = _openings(source)
    found = _header(openings, wanted)
    first_line = next((line for line, cells in openings[","] if "".join(cells).strip()), 1)
    if wanted.needed != ["prompt"] or (found and (found[1][0] == first_line or _is_wide_header(found[1]))):
        return read_delimited(source, wanted)
    if found:
        raise BadLine(found[1][0], "this may be a header or a prompt. Give --format csv or --format text.")
    for rows in openings.values():
        filled = [row for row in rows if "".join(row[1]).strip()]
        for index, row in enumerate(filled[:5]):
            is_even = {len(cells) for _, cells in filled[index + 1 : index + 5]} == {len(row[1])}
            if _is_wide_header(row) and (has_ids(row, wanted) or is_even):
                advice = "If each line is a prompt, add --format text."
                raise BadLine(row[0], f"this looks like a header, but {wanted.missing_from(row[1])} {advice}")
    return read_text(source, wanted)


def _is_wide_header(row: Cells) -> bool:
    return len(row[1]) > 1 and all(_LIKE_A_HEADING.fullmatch(cell[:200]) for cell in row[1])


def _openings(source: Source) -> dict[str, list[Cells]]:
    """The first rows under each separator. A title need not be well-formed CSV."""
    lines, size = [], 0
    for line in islice(source.lines(), HEADER_SEARCH_ROWS):
        lines.append(line[:_LONGEST_OPENING])
        if (size := size + len(line)) > _LONGEST_OPENING:
            break
    openings: dict[str, list[Cells]] = {separator: [] for separator in _SEPARATORS}
    for separator, rows in openings.items():
        with suppress(BadLine):
            rows.extend(_split(lines, separator, 1, strict=False))
    return openings


def _header(openings: dict[str, list[Cells]], wanted: Wanted) -> tuple[str, Cells] | None:
    def rank(found: tuple[str, Cells]) -> tuple[bool, int, int]:
        line, cells = found[1]
        return not has_ids(found[1], wanted), line, -len(cells)

    headers = ((separator, find_header(rows, wanted)) for separator, rows in openings.items())
    ranked = sorted(((separator, header) for separator, header in headers if header), key=rank)
    for separator, (line, cells) in ranked[1:]:
        if line == ranked[0][1][0] and len(cells) > 1:
            cause = f"the header can be split at {ranked[0][0]!r} or at {separator!r}, which is ambiguous."
            raise BadLine(line, f"{cause} Keep to one separator.")
    return ranked[0] if ranked else None


def _split(
    lines: Iterable[str], separator: str, first_line: int, *, strict: bool = True, is_spaced: bool = False
) -> Iterator[Cells]:
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_ROW))
    start, size = first_line, 0

    def measured() -> Iterator[str]:
        nonlocal size
        for line in lines:
            if (size := size + len(line)) > LONGEST_ROW:
                raise BadLine(start, f"{TOO_LONG} Is a double quote left open?")
            yield line

    reader = csv.reader(measured(), delimiter=separator, strict=strict, skipinitialspace=is_spaced)
    try:
        for cells in reader:
            yield start, cells
            start, size = first_line + reader.line_num, 0
    except csv.Error as error:
        cause = "is never closed" if "end of data" in str(error) else "closes before its cell ends"
        advice = 'Put the whole cell in double quotes, and write each one inside it as "".'
        raise BadLine(start, f"a double quote {cause}. {advice}") from None
