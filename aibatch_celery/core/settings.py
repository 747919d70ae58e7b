"""The `aibatch_*` settings and their checks."""

import difflib
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import cache
from typing import Annotated, Any

from pydantic import Field, TypeAdapter, ValidationError
from pydantic_core import from_json

from .errors import ConfigurationError

Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
ZeroOrMore = Annotated[float, Field(ge=0, allow_inf_nan=False)]


@dataclass(frozen=True, kw_only=True)
class Settings:
    poll_interval: Positive = 60
    poll_max_interval: Positive = 900
    poll_timeout_hours: Positive | None = None
    quota_timeout_hours: Positive = 72
    max_poll_errors: Annotated[int, Field(ge=1)] = 10
    max_countdown: ZeroOrMore = 300
    lease_seconds: Positive = 60
    sweep_interval: Positive = 5
    create_grace_seconds: ZeroOrMore = 120
    max_line_bytes: Annotated[int, Field(ge=1)] = 64 * 2**20
    queue: str | None = None
    retention_days: ZeroOrMore | None = 30
    store_backend: str | None = field(default=None, repr=False)
    namespace: Annotated[str, Field(pattern=r"^[A-Za-z0-9_.:-]{1,64}$")] = "aibatch"
    providers: dict[str, dict[str, Any]] = field(default_factory=dict, repr=False)
    prices: dict[str, Any] = field(default_factory=dict)
    price_table: bool = True


NAMES = tuple(setting.name for setting in fields(Settings))


def read_settings(given: Mapping[str, Any], environment: Mapping[str, str]) -> Settings:
    """`given` holds settings by their bare names, and wins over `AIBATCH_*` in the environment."""
    for name in given:
        if name not in NAMES:
            closest = difflib.get_close_matches(name, NAMES, n=1)
            advice = f"Did you mean aibatch_{closest[0]}?" if closest else f"Choose from: {', '.join(NAMES)}."
            raise ConfigurationError(f"aibatch_{name} is not a setting. {advice}")
    try:
        return _adapter().validate_python({**_from_environment(environment), **given})
    except ValidationError as error:
        first = error.errors()[0]
        problem = f"aibatch_{'.'.join(map(str, first['loc']))}: {first['msg']}."
    # Raised out here so that Pydantic's error, which quotes the value, is not chained to it.
    raise ConfigurationError(problem)


def _from_environment(environment: Mapping[str, str]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for variable, text in environment.items():
        if not variable.startswith("AIBATCH_") or not text:
            continue
        name = variable.removeprefix("AIBATCH_").lower()
        if name in ("providers", "prices"):
            try:
                found[name] = from_json(text)
            except ValueError as error:
                raise ConfigurationError(f"{variable} must be JSON: {error}.") from None
        elif name in NAMES:
            found[name] = None if text.lower() == "none" else text
        # Only near misses are errors: container platforms invent variables from a service's name.
        elif closest := difflib.get_close_matches(name, NAMES, n=1, cutoff=0.85):
            raise ConfigurationError(
                f"{variable} is not a setting. Did you mean AIBATCH_{closest[0].upper()}?"
            )
    return found


@cache
def _adapter() -> TypeAdapter[Settings]:
    return TypeAdapter(Settings)
