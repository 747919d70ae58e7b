"""What every reader shares: the limits, the columns that a job needs, and the row that it yields."""

import re
from collections.abc import Sequence
from functools import lru_cache
from importlib.util import find_spec
from string import Formatter
from typing import Any, NamedTuple

from ..exits import Refused

MOST_BYTES = 8 * 2**30
LONGEST_ROW = 32 * 2**20
MOST_COLUMNS = 16_384
DEEPEST_NESTING = 100
TOO_LONG = f"the row is over the limit of {LONGEST_ROW // 2**20} MB."


class Row(NamedTuple):
    line: int
    id: str | None
    """`None` where the file has no ids."""
    fields: dict[str, Any]
    """Those of its `Request`."""
    cells: dict[str, Any]
    """What is written beside its answer."""


class BadLine(Exception):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(f"line {line}: {cause}")


class Wanted:
    """The columns that `--prompt` and `--id` ask for, by their plain names."""

    def __init__(self, template: str | None, id_column: str | None) -> None:
        self.has_template = template is not None
        self.names_id = id_column is not None
        self.id = plain_name(id_column or "id")
        self._pattern, self.columns = _parse("{prompt}" if template is None else template)
        self.needed = list(dict.fromkeys([*self.columns, *[self.id] * self.names_id]))

    def prompt(self, line: int, values: Sequence[str]) -> str:
        """`values` are those of `columns`."""
        if not any(map(str.strip, values)):
            raise BadLine(line, f"there is nothing under {listed(self.columns)}. Fill in or remove the row.")
        return self._pattern.format(*values)

    def checked_id(self, line: int, text: str) -> str:
        if not (row_id := text.strip()):
            raise BadLine(line, f"there is nothing under {self.id!r}. Give the row an id, or remove it.")
        return row_id

    def missing_from(self, names: Sequence[str]) -> str:
        """Says which needed columns are not among these."""
        found = set(map(plain_name, names))
        missing = [name for name in self.needed if name not in found]
        shown = [name.strip() for name in names if name.strip()]
        example = next((name for name in reversed(shown) if plain_name(name) != self.id), "column")
        advice = (
            "" if self.has_template or "prompt" in found else f' Use one with --prompt "{{{example:.40}}}".'
        )
        return f"there is no column {listed(missing)}, only {listed(shown) or 'empty ones'}.{advice}"


@lru_cache(maxsize=1024)
def plain_name(heading: str) -> str:
    """Case, quotes and spacing do not tell columns apart, and an underscore counts as a space."""
    return re.sub(r"[\s_\ufeff\u200b]+", " ", heading).strip(' "').casefold()


def listed(names: Sequence[str]) -> str:
    return ", ".join(repr(name[:40]) for name in list(dict.fromkeys(names))[:20])


def need_openpyxl() -> None:
    if find_spec("openpyxl") is None:
        raise Refused("Workbooks need one more package: pip install 'aibatch-celery[xlsx]'.")


def _parse(template: str) -> tuple[str, list[str]]:
    """A format string with positional fields only, so that a column's name is never an expression."""
    literal_braces = "For a brace that is meant as text, write {{ or }}."
    pattern, columns = "", []
    try:
        pieces = list(Formatter().parse(template))
    except ValueError:
        raise Refused(f"--prompt has a brace without its pair. {literal_braces}") from None
    for text, name, after_colon, _ in pieces:
        pattern += text.replace("{", "{{").replace("}", "}}")
        if name is None:
            continue
        if not name.strip() or '"' in name:
            raise Refused(f"In --prompt, braces hold a column's name, as in {{title}}. {literal_braces}")
        pattern += "{}"
        columns.append(plain_name(f"{name}:{after_colon}" if after_colon else name))
    if not columns:
        raise Refused(
            '--prompt names no column, so every row would ask the same. Write it like "Summarise: {body}", '
            "or use --system for an instruction."
        )
    return pattern, columns
