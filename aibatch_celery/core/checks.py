"""Filling in a request's defaults, and refusing one that makes no sense whatever the vendor."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields, replace
from typing import Any, TypeVar
from uuid import UUID

from .errors import InvalidRequest
from .request import AnyRequest, EmbeddingRequest, ImageRequest, Json, Request, ResolvedRequest

Unresolved = TypeVar("Unresolved", Request, EmbeddingRequest, ImageRequest)

LONGEST_ID = 4_096
_REQUEST_TYPES = (Request, EmbeddingRequest, ImageRequest, ResolvedRequest)
_OWN_FIELDS = ("id", "prompt", "text", "messages", "body", "metadata")

SHARED_FIELDS: dict[type, tuple[str, ...]] = {
    kind: tuple(field.name for field in fields(kind) if field.name not in _OWN_FIELDS)
    for kind in (Request, EmbeddingRequest, ImageRequest)
}
"""The fields that `submit` can give a default for."""

_TYPES: dict[str, tuple[type, ...]] = {
    "system": (str,),
    "tool_choice": (str,),
    "size": (str,),
    "aspect_ratio": (str,),
    "reasoning": (str, int),
    "temperature": (int, float),
    "max_tokens": (int,),
    "dimensions": (int,),
    "n": (int,),
    "cache_system": (bool,),
    "extra": (dict,),
    "body": (dict,),
    "messages": (list, tuple),
}


def each_request(requests: Any) -> Iterator[AnyRequest]:
    """The requests in anything that `submit` takes."""
    if isinstance(requests, (str, *_REQUEST_TYPES)):
        requests = [requests]
    elif isinstance(requests, Mapping):
        if len(requests) > 1 and _is_fields(requests) and requests.keys() & {"prompt", "messages", "body"}:
            raise InvalidRequest("This dict reads as one request's fields, not as ids. Put it in a list.")
        requests = requests.items()
    elif getattr(requests, "_result_cache", ()) is None:
        # A Django queryset, which plain iteration would load whole.
        requests = requests.iterator(chunk_size=2_000)
    if isinstance(requests, bytes) or not isinstance(requests, Iterable):
        raise InvalidRequest(
            f"`requests` is an iterable or a dict of requests, not {type(requests).__name__}."
        )
    for position, item in enumerate(requests):
        yield item if isinstance(item, _REQUEST_TYPES) else _as_request(item, position)


def id_as_text(request_id: object) -> str:
    if isinstance(request_id, bool) or not isinstance(request_id, str | int | UUID):
        raise InvalidRequest(f"An id is a string, not {type(request_id).__name__}.")
    return str.__str__(request_id) if isinstance(request_id, str) else str(request_id)


def with_defaults(request: Unresolved, defaults: Mapping[str, Any]) -> Unresolved:
    filled = {
        name: defaults[name]
        for name in SHARED_FIELDS[kind_of(request)]
        if name in defaults and getattr(request, name) is None
    }
    if isinstance(request.extra, dict) and isinstance(defaults.get("extra"), dict):
        filled["extra"] = merged(defaults["extra"], request.extra)
    return replace(request, **filled)


def kind_of(request: object) -> type:
    return next(kind for kind in _REQUEST_TYPES if isinstance(request, kind))


def merged(base: Json, extra: Json) -> Json:
    """`extra` wins. Nested dicts are merged, and neither argument is changed."""
    result = dict(base)
    for key, value in extra.items():
        both = isinstance(value, dict) and isinstance(result.get(key), dict)
        result[key] = merged(result[key], value) if both else value
    return result


def check_fields(request: object) -> None:
    for name, types in _TYPES.items():
        value: Any = getattr(request, name, None)
        if value is None:
            continue
        if not issubclass(type(value), types) or (type(value) is bool and bool not in types):
            raise InvalidRequest(f"`{name}` takes {types[0].__name__}, not {type(value).__name__}.")
        if name in ("max_tokens", "dimensions", "n") and value < 1:
            raise InvalidRequest(f"`{name}` must be at least 1, not {value}.")
        if name == "temperature" and not 0 <= value < math.inf:
            raise InvalidRequest(f"`temperature` must be a number from 0 up, not {value}.")


def check_prompt(prompt: object) -> None:
    if prompt is not None and not isinstance(prompt, str):
        raise InvalidRequest(f"A prompt is a string, not {type(prompt).__name__}.")
    if not prompt or prompt.isspace():
        raise InvalidRequest("Its prompt is empty.")


def _as_request(item: Any, position: int) -> AnyRequest:
    if isinstance(item, str):
        return Request(item)
    if isinstance(item, tuple | list) and len(item) == 2:
        request_id, request = item
        if _is_fields(request):
            request = Request(**request)
        if not isinstance(request, _REQUEST_TYPES):
            return Request(request, id=request_id)
        if request.id is not None and str(request.id) != str(request_id):
            raise InvalidRequest(f"The request {request.id!r} stands under another id, {request_id!r}.")
        return replace(request, id=request_id)
    if _is_fields(item):
        return Request(**item)
    raise InvalidRequest(
        f"Position {position}: a request is a Request, a prompt, an (id, prompt) pair or a dict of fields, "
        f"not {f'a dict with the keys {list(item)}' if isinstance(item, dict) else type(item).__name__}."
    )


def _is_fields(item: object) -> bool:
    return isinstance(item, dict) and all(key in Request.__dataclass_fields__ for key in item)
