"""What `--schema` names: a JSON Schema file, or a Pydantic model as `module:Model`."""

import os
import re
import sys
from pkgutil import resolve_name
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import from_json

from .exits import Refused
from .reading.source import Source

_LONGEST_SCHEMA = 2**22


def load_schema(name: str | None) -> Any:
    if name is None:
        return None
    if os.path.exists(name) or not re.fullmatch(r"[\w.]+:[\w.]+", name):
        return _from_file(name)
    sys.path.insert(0, os.getcwd())
    try:
        return resolve_name(name.replace(".py:", ":"))
    except Exception as error:
        raise Refused(f"--schema {name} cannot be imported: {type(error).__name__}: {error}") from None
    finally:
        sys.path.remove(os.getcwd())


def json_schema_of(output: Any) -> Any:
    if output is None or isinstance(output, dict):
        return output
    try:
        return TypeAdapter(output).json_schema()
    except Exception:
        raise Refused(f"--schema takes a Pydantic model, and {output!r:.80} has no JSON Schema.") from None


def _from_file(name: str) -> dict[str, Any]:
    with Source(name, most_bytes=_LONGEST_SCHEMA) as source:
        try:
            schema = from_json("".join(source.lines()))
        except ValueError as error:
            raise Refused(f"{name} is not JSON: {error}.") from None
    if not isinstance(schema, dict):
        raise Refused(f"{name} is not a JSON Schema, which is an object.")
    return schema
