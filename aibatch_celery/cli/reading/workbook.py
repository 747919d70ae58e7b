"""xlsx, streamed. openpyxl's own reader keeps every text and a trace of every row in memory."""

import posixpath
import re
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import closing
from functools import lru_cache
from itertools import islice
from typing import Any
from xml.etree.ElementTree import Element, ParseError, XMLPullParser
from zipfile import BadZipFile, ZipFile

from openpyxl.styles.numbers import BUILTIN_FORMATS
from openpyxl.utils.cell import column_index_from_string

from ..exits import Refused
from .numbers import shown
from .rows import DEEPEST_NESTING, LONGEST_ROW, MOST_BYTES, TOO_LONG, Row, Wanted, listed, plain_name
from .source import Source
from .table import HEADER_SEARCH_ROWS, Cells, Uncalculated, find_header, no_header, rows_under

_DAMAGE = (
    BadZipFile,
    ParseError,
    zlib.error,
    EOFError,
    LookupError,
    ValueError,
    ArithmeticError,
    RuntimeError,
)
_ESCAPE = re.compile(r"_x(?![Dd][89A-Fa-f])([0-9A-Fa-f]{4})_")


def read_workbook(source: Source, wanted: Wanted, sheet: str | None) -> Iterator[Row]:
    try:
        with ZipFile(source.file) as archive, closing(sqlite3.connect("")) as scratch:
            workbook = _Workbook(source.name, archive, scratch)
            path, header = workbook.choose(wanted, sheet)
            yield from rows_under(header, workbook.rows(path), wanted, is_text=False)
    except _DAMAGE as error:
        raise Refused(
            f"{source.name} cannot be read as a workbook ({error!s:.200}). Save it again as xlsx or CSV."
        ) from None


class _Workbook:
    def __init__(self, name: str, archive: ZipFile, scratch: sqlite3.Connection) -> None:
        self._name, self._archive, self._scratch = name, archive, scratch
        if sum(member.file_size for member in archive.infolist()) > MOST_BYTES:
            raise Refused(f"{name} unpacks to over the limit of {MOST_BYTES // 2**20:,} MB. Split it.")
        links = list(self._elements("xl/_rels/workbook.xml.rels", "Relationship"))
        paths = {link.attrib["Id"]: posixpath.join("/xl", link.attrib["Target"])[1:] for link in links}
        kinds = {link.attrib["Type"].rpartition("/")[2]: paths[link.attrib["Id"]] for link in links}
        self._sheets = {
            sheet.attrib["name"]: (paths[link], sheet.get("state", "visible") == "visible")
            for sheet in self._elements("xl/workbook.xml", "sheet")
            for attribute, link in sheet.items()
            if attribute.endswith("}id")
        }
        options = self._elements("xl/workbook.xml", "workbookPr")
        self._from_1904 = any(element.get("date1904") in ("1", "true") for element in options)
        self._formats = self._number_formats(kinds["styles"]) if "styles" in kinds else []
        scratch.execute("CREATE TABLE texts (number INTEGER PRIMARY KEY, text TEXT)")
        if "sharedStrings" in kinds:
            texts = map(_text_of, self._elements(kinds["sharedStrings"], "si"))
            scratch.executemany("INSERT INTO texts VALUES (?, ?)", enumerate(texts))

    def choose(self, wanted: Wanted, name: str | None) -> tuple[str, Cells]:
        """The one sheet that has the needed columns, and its header."""
        paths = {
            title: path
            for title, (path, is_visible) in self._sheets.items()
            if (is_visible if name is None else plain_name(title) == plain_name(name))
        }
        if not paths:
            raise Refused(f"{self._name} has no such sheet, only {listed(list(self._sheets))}.")
        headers = {
            t: header for t, path in paths.items() if (header := find_header(self._opening(path), wanted))
        }
        if len(headers) > 1:
            raise Refused(f"In {self._name}, {listed(list(headers))} all have the columns. Choose a --sheet.")
        if not headers:
            raise no_header(
                [row for path in islice(paths.values(), 10) for row in self._opening(path)], wanted
            )
        title, header = headers.popitem()
        return paths[title], header

    def rows(self, path: str) -> Iterator[Cells]:
        number = 0
        for row in self._elements(path, "row"):
            number = int(row.get("r") or number + 1)
            cells: list[str] = []
            size = 0
            for cell in row:
                if letters := cell.get("r", "").rstrip("0123456789"):
                    cells += [""] * (column_index_from_string(letters) - 1 - len(cells))
                cells.append(self._value_of(cell))
                if (size := size + len(cells[-1])) > LONGEST_ROW:
                    raise Refused(f"{self._name}, line {number}: {TOO_LONG}")
            yield number, cells

    def _opening(self, path: str) -> list[Cells]:
        rows = islice(self.rows(path), HEADER_SEARCH_ROWS)
        return [(n, [cell[:1000] for cell in cells]) for n, cells in rows]

    def _value_of(self, cell: Element) -> str:
        kind, inside = cell.get("t", "n"), {_local(child.tag): child for child in cell}
        if "is" in inside:
            return _text_of(inside["is"])
        value = inside["v"].text if "v" in inside else None
        if not value:
            return Uncalculated(f"={inside['f'].text or ''}") if "f" in inside and kind != "str" else ""
        if kind == "s":
            (found,) = self._scratch.execute("SELECT text FROM texts WHERE number = ?", (int(value),))
            return str(found[0])
        if kind == "b":
            return "TRUE" if value == "1" else "FALSE"
        if kind == "n":
            code = self._formats[int(cell.get("s", 0))] if self._formats else "General"
            return shown(value, code, from_1904=self._from_1904)
        return _unescaped(value)

    def _number_formats(self, path: str) -> list[str]:
        codes = dict(BUILTIN_FORMATS)
        for group in self._elements(path, "numFmts"):
            codes |= {int(own.attrib["numFmtId"]): own.attrib["formatCode"] for own in group}
        styles = (style for group in self._elements(path, "cellXfs") for style in group)
        return [codes.get(int(style.get("numFmtId", 0)), "General") for style in styles]

    def _elements(self, path: str, name: str) -> Iterator[Element]:
        """Each whole element of this name. Whatever has ended is then dropped from the tree."""
        parser: Any = XMLPullParser(["start", "end"])
        ancestors: list[Element] = []
        depth_of_wanted, unfinished = None, 0
        with self._archive.open(path) as member:
            while chunk := member.read(2**16):
                if (unfinished := unfinished + len(chunk)) > LONGEST_ROW:
                    raise Refused(f"In {self._name}, {TOO_LONG}")
                parser.feed(chunk)
                for event, element in parser.read_events():
                    if event == "start":
                        if depth_of_wanted is None and _local(element.tag) == name:
                            depth_of_wanted = len(ancestors)
                        ancestors.append(element)
                        if len(ancestors) > DEEPEST_NESTING:
                            raise Refused(f"{self._name} nests deeper than {DEEPEST_NESTING} levels.")
                        continue
                    ancestors.pop()
                    if depth_of_wanted == len(ancestors):
                        depth_of_wanted = None
                        yield element
                    if depth_of_wanted is None and ancestors:
                        ancestors[-1].remove(element)
                        unfinished = 0
        parser.close()


@lru_cache(maxsize=256)
def _local(tag: str) -> str:
    return tag.rpartition("}")[2]


def _text_of(item: Element) -> str:
    """Its plain text or the runs of its rich text, without the phonetic hints."""
    runs = (run for run in item if _local(run.tag) in ("t", "r"))
    return _unescaped("".join(t.text or "" for run in runs for t in run.iter() if _local(t.tag) == "t"))


def _unescaped(text: str) -> str:
    if "_x" in text:
        text = _ESCAPE.sub(lambda match: chr(int(match[1], 16)), text)
    return text.replace("\r\n", "\n").replace("\r", "\n")
