"""Names a type in JSON, and finds it again in another process without pickling."""

import operator
import os
import sys
from collections.abc import Collection
from functools import reduce
from importlib import import_module
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from .request import Json


def path_of(kind: Any) -> str | None:
    return f"{kind.__module__}:{kind.__qualname__}" if isinstance(kind, type) else None


def describe_type(kind: Any) -> Json:
    """The same in every process. Holds `"local"` for a type that no name leads to."""
    if kind is None or kind is NoneType:
        return {"none": True}
    generic = getattr(kind, "__pydantic_generic_metadata__", {})
    origin, arguments = generic.get("origin") or get_origin(kind), generic.get("args") or get_args(kind)
    if origin in (Union, UnionType):
        return {"union": [describe_type(member) for member in arguments]}
    if origin is Literal and all(type(value) in (str, int, bool) for value in arguments):
        return {"literal": list(arguments)}
    if isinstance(origin, type) and origin.__module__ != "typing":
        return {"generic": describe_type(origin), "of": [describe_type(argument) for argument in arguments]}
    path = path_of(kind)
    described: Json = {"path": path}
    if path and kind.__module__ == "__main__":
        described["script"] = _file_of(sys.modules["__main__"])
    return described if path and _find_class(described, ()) is kind else {"local": path}


def find_type(described: Json, packages: Collection[str]) -> Any:
    """Raises `LookupError`. Imports nothing outside `packages`."""
    if "none" in described:
        return NoneType
    if "union" in described:
        return reduce(operator.or_, (find_type(member, packages) for member in described["union"]))
    if "literal" in described:
        return operator.getitem(Literal, tuple(described["literal"]))
    if "generic" in described:
        arguments = tuple(find_type(argument, packages) for argument in described["of"])
        return find_type(described["generic"], packages)[arguments]
    if "path" in described and (found := _find_class(described, packages)):
        return found
    raise LookupError(described)


def _find_class(described: Json, packages: Collection[str]) -> type | None:
    module_name, _, qualname = described["path"].partition(":")
    found: Any
    if module_name == "__main__":
        found = _module_of_script(described["script"])
    else:
        found = sys.modules.get(module_name)
        if module_name.partition(".")[0] in packages and not module_name.endswith(".__main__"):
            # Unlike a look in sys.modules, this waits for an import that another thread has begun.
            found = import_module(module_name)
    for name in qualname.split("."):
        found = getattr(found, name, None)
    return found if isinstance(found, type) else None


def _module_of_script(script: str | None) -> Any:
    """The script that submitted may be this process's script too, or a module that a worker imported."""
    if script is None:
        return None
    modules = [sys.modules["__main__"], *sys.modules.copy().values()]
    return next((module for module in modules if _file_of(module) == script), None)


def _file_of(module: Any) -> str | None:
    file = getattr(module, "__dict__", {}).get("__file__")
    return os.path.abspath(file) if isinstance(file, str) and not file.startswith("<") else None
