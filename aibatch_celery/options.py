"""The keywords of `submit`, checked and turned into a new record."""

import difflib
import math
import re
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta
from decimal import Decimal, InvalidOperation
from typing import Any, TypedDict

from celery import Celery
from pydantic_core import from_json, to_json

from .core.errors import InvalidRequest
from .core.record import Callback, Controls, Event, Policy, Record
from .core.request import Json
from .engine.context import Engine
from .engine.names import new_batch_id
from .worker.callbacks import as_callback

CHUNK_SIZE = 1_000
_SECRET_HEADER = re.compile(r"auth|key|token|secret|cookie|password|signature", re.IGNORECASE)


class RequestDefaults(TypedDict, total=False):
    model: str | None
    system: str | None
    output: Any
    max_tokens: int | None
    temperature: float | None
    reasoning: str | int | None
    tools: Sequence[Any] | None
    tool_choice: str | None
    attachments: Sequence[Any] | None
    cache_system: bool | None
    metadata: Any
    extra: Json | None
    endpoint: str | None
    dimensions: int | None
    n: int | None
    size: str | None
    aspect_ratio: str | None


class FollowOptions(TypedDict, total=False):
    tags: Sequence[str] | Mapping[str, Any] | None
    then: Any
    catch: Any
    each: Any
    every: float | tuple[float, float] | None
    queue: str | None


class RunOptions(FollowOptions, total=False):
    key: str | None
    provider_options: Json | None
    retries: int
    retry_schema: bool
    max_cost: Decimal | float | str | None
    max_parts: int | None
    deadline: datetime | timedelta | float | None
    fallback: str | None


class SubmitOptions(RequestDefaults, RunOptions, total=False):
    pass


def check_names(options: Mapping[str, Any], allowed: Any) -> None:
    names = allowed.__optional_keys__
    for name in options.keys() - names:
        closest = difflib.get_close_matches(name, names, n=1)
        advice = (
            f"Did you mean {closest[0]!r}?" if closest else f"The options are: {', '.join(sorted(names))}."
        )
        raise InvalidRequest(f"{name!r} is not an option. {advice}")


def defaults_in(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name in RequestDefaults.__optional_keys__}


def new_record(app: Celery, engine: Engine, options: Mapping[str, Any]) -> Record:
    now = engine.clock()
    given = {name: value for name, value in options.items() if value is not None}

    def checked(name: str, check: Callable[[str, Any], Any]) -> Any:
        return check(name, given[name]) if name in given else None

    checked("max_parts", lambda name, value: whole_number(name, value, least=1))
    controls = Controls(queue=checked("queue", short_text), callbacks=_callbacks(app, given))
    if "every" in given:
        every = given["every"]
        controls.interval, controls.max_interval = (
            pace(*every) if isinstance(every, tuple | list) and len(every) == 2 else pace(every)
        )
    policy = Policy(
        retries=whole_number("retries", given.get("retries", 0), least=0),
        retry_schema=bool(given.get("retry_schema")),
        max_cost=checked("max_cost", _dollars),
        deadline=checked("deadline", lambda _, value: _moment(value, now)),
        fallback=checked("fallback", short_text),
        provider_options=checked("provider_options", lambda _, value: _by_provider(engine, value)) or {},
    )
    return Record(
        id=new_batch_id(now),
        created_at=now,
        key=checked("key", short_text),
        tags=checked("tags", _tags) or [],
        policy=policy,
        controls=controls,
    )


def pace(interval: Any, cap: Any = None) -> tuple[float, float | None]:
    first = _seconds("every", interval)
    most = None if cap is None else _seconds("max", cap)
    if most is not None and most < first:
        raise InvalidRequest(f"`max` ({most:g}) is below the first interval ({first:g}).")
    return first, most


def short_text(name: str, value: Any) -> str:
    if not isinstance(value, str) or not 0 < len(value) <= 1_024 or not value.isprintable():
        raise InvalidRequest(f"`{name}` takes 1 to 1,024 printable characters, not {value!r:.80}.")
    return value


def whole_number(name: str, value: Any, *, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or value < least:
        raise InvalidRequest(f"`{name}` takes a whole number from {least} up, not {value!r:.80}.")
    return value


def _callbacks(app: Celery, given: Mapping[str, Any]) -> list[Callback]:
    events: tuple[Event, ...] = ("then", "catch", "each")
    callbacks = [
        as_callback(app, event, signature, CHUNK_SIZE if event == "each" else 0)
        for event in events
        if event in given
        for signature in (given[event] if isinstance(given[event], list | tuple) else [given[event]])
    ]
    return list({callback.id: callback for callback in callbacks}.values())


def _seconds(name: str, value: Any) -> float:
    seconds = value.total_seconds() if isinstance(value, timedelta) else value
    if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not 0 < seconds < math.inf:
        raise InvalidRequest(
            f"`{name}` takes a positive number of seconds or a timedelta, not {value!r:.80}."
        )
    return float(seconds)


def _moment(value: Any, now: float) -> float:
    if isinstance(value, datetime):
        if value.utcoffset() is None:
            raise InvalidRequest("`deadline` needs a time zone. Give an aware datetime, or a timedelta.")
        return value.timestamp()
    seconds = _seconds("deadline", value)
    if seconds > 366 * 86_400:
        raise InvalidRequest("A number for `deadline` counts seconds from now. For a date, pass a datetime.")
    return now + seconds


def _dollars(name: str, value: Any) -> Decimal:
    try:
        amount = Decimal(str(value))
        if amount.is_finite() and amount >= 0:
            return amount
    except InvalidOperation:
        pass
    raise InvalidRequest(f"`{name}` takes an amount of dollars, such as 12.50, not {value!r:.80}.")


def _tags(name: str, value: Any) -> list[str]:
    if isinstance(value, Mapping):
        value = [f"{key}={item}" for key, item in value.items()]
    tags = list(value) if isinstance(value, list | tuple | set | frozenset) else [value]
    if len(tags) > 50:
        raise InvalidRequest("A batch takes at most 50 tags.")
    return list(dict.fromkeys(short_text(name, tag) for tag in tags))


def _by_provider(engine: Engine, value: Any) -> dict[str, Json]:
    """Options that are not under a provider's name go under "", until the job's one provider is known."""
    try:
        options = from_json(to_json(value))
    except ValueError as error:
        raise InvalidRequest(f"`provider_options` cannot be stored as JSON: {error}") from None
    if not isinstance(options, dict):
        raise InvalidRequest("`provider_options` takes a dict.")
    names = engine.providers.names()
    is_named = all(name in names and isinstance(own, dict) for name, own in options.items())
    by_provider: dict[str, Json] = options if is_named else {"": options}
    for own in by_provider.values():
        headers = own.get("headers", {})
        if not isinstance(headers, dict) or not all(isinstance(text, str) for text in headers.values()):
            raise InvalidRequest("The `headers` of `provider_options` are a dict of strings.")
        for header, text in headers.items():
            if _SECRET_HEADER.search(header):
                raise InvalidRequest(
                    f"`provider_options` are stored, so the header {header!r} belongs in aibatch_providers."
                )
            if not (header.isascii() and text.isascii() and (header + text).isprintable()):
                raise InvalidRequest(f"The header {header!r} may hold only printable ASCII.")
    return by_provider
