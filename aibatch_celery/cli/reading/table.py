"""Rows of cells under a header, whether they come from delimited text or from a sheet."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TypeAlias

from .rows import MOST_COLUMNS, BadLine, Row, Wanted, plain_name

Cells: TypeAlias = tuple[int, list[str]]
"""A row's cells, after the number of its first line."""

HEADER_SEARCH_ROWS = 100


class Uncalculated(str):
    """A formula that was saved without its value."""


def find_header(rows: Sequence[Cells], wanted: Wanted) -> Cells | None:
    """The first row with the needed columns. One that also has the ids wins over a title like "Prompt"."""
    fitting = [row for row in rows if set(map(plain_name, row[1])).issuperset(wanted.needed)]
    for row in fitting:
        if has_ids(row, wanted):
            return row
    if not fitting:
        return None
    line, cells = fitting[0]
    # Under a header that lacks a column, a cell of data may happen to spell its name.
    is_data = any(row[0] < line and len(row[1]) == len(cells) and has_ids(row, wanted) for row in rows)
    return None if is_data else fitting[0]


def has_ids(row: Cells, wanted: Wanted) -> bool:
    return wanted.id in map(plain_name, row[1])


def no_header(rows: Sequence[Cells], wanted: Wanted) -> BadLine:
    """Blames the row that looks most like a header."""

    def likeness(row: Cells) -> tuple[int, int]:
        names = set(map(plain_name, row[1])) - {""}
        return len(names.intersection([*wanted.needed, wanted.id])), min(len(names), 2)

    line, cells = max(sorted(rows), key=likeness, default=(1, []))
    return BadLine(line, wanted.missing_from(cells) if any(cells) else "it is empty.")


def rows_under(header: Cells, rows: Iterable[Cells], wanted: Wanted, *, is_text: bool) -> Iterator[Row]:
    """In text, a row with too many cells has been split wrongly. In a sheet, they are notes at the side."""
    header_line, headings = header
    if len(headings) > MOST_COLUMNS:
        raise BadLine(header_line, f"it is over the limit of {MOST_COLUMNS:,} columns.")
    names = list(map(plain_name, headings))
    while not names[-1]:
        names.pop()
    for name in {*wanted.needed, wanted.id}:
        if names.count(name) > 1:
            raise BadLine(header_line, f"two columns are named {name!r}, which is ambiguous. Rename one.")
    width = len(names)
    sources = [names.index(name) for name in wanted.columns]
    id_at = names.index(wanted.id) if wanted.id in names else None
    used = [*sources, id_at] if id_at is not None else sources
    last_used = max(used)
    kept = _columns_to_keep(headings[:width], skipped=id_at if wanted.id == "id" else None)

    for line, cells in rows:
        if line <= header_line or not "".join(cells).strip() or (width > 1 and cells == headings):
            continue
        if is_text and (len(cells) <= last_used or (len(cells) > width and "".join(cells[width:]).strip())):
            raise BadLine(
                line,
                f"the header has {width} columns, and this row {len(cells)}. "
                "A cell that holds the separator or a line break needs double quotes around it.",
            )
        cells += [""] * (width - len(cells))
        if not is_text and any(isinstance(cells[index], Uncalculated) for index in used):
            raise BadLine(line, "a formula has no saved value. Open the workbook, and save it again.")
        yield Row(
            line,
            None if id_at is None else wanted.checked_id(line, cells[id_at]),
            {"prompt": wanted.prompt(line, [cells[index] for index in sources])},
            {name: cells[index] for name, index, is_named in kept if is_named or cells[index]},
        )


def _columns_to_keep(headings: list[str], skipped: int | None) -> list[tuple[str, int, bool]]:
    kept: dict[str, tuple[str, int, bool]] = {}
    for index, heading in enumerate(map(str.strip, headings)):
        name = heading if heading and heading not in kept else f"{heading or 'column'} {index + 1}"
        if index != skipped:
            kept[name] = name, index, bool(heading)
    return list(kept.values())
