"""A dialect for batches whose vendor does not say which format the answers are in."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..core.content import Content
from ..core.dialect import Reply, Warn
from ..core.output import Output
from ..core.request import Json, Kind
from .account import built_in_dialect


@dataclass(frozen=True, slots=True)
class Either:
    """Writes in one built-in dialect, and reads each body in the one that `reader` names for it."""

    writer: str
    reader: Callable[[Json], str]

    @property
    def kind(self) -> Kind:
        return built_in_dialect(self.writer).kind

    def encode(self, request: Any, model: str, output: Output | None, warn: Warn) -> Json:
        return built_in_dialect(self.writer).encode(request, model, output, warn)

    def output_cap(self, body: Json) -> int | None:
        return built_in_dialect(self.writer).output_cap(body)

    def read(self, body: Json) -> Reply:
        return built_in_dialect(self.reader(body)).read(body)

    def content(self, body: Json) -> list[Content]:
        return built_in_dialect(self.reader(body)).content(body)
