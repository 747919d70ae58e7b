"""What every provider shares, whatever carries its calls: settings, limits and routes."""

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from functools import cache
from pkgutil import resolve_name
from typing import Any, ClassVar

from ..core.dialect import Dialect
from ..core.errors import ConfigurationError, InvalidRequest
from ..core.provider import Frame, Limits, Recovery, Route
from ..core.request import Json, Kind
from .settings import Settings

DIRECT_PART_REQUESTS = 1000
OPAQUE = "opaque.OPAQUE"
PLAIN_FRAME = Frame(b'{"custom_id":"', b'","body":', b"}")


@cache
def built_in_dialect(name: str) -> Dialect:
    """One of this package's dialects, such as `"chat.OPENAI"`, imported on first use."""
    dialect: Dialect = resolve_name("aibatch_celery.dialects." + name.replace(".", ":"))
    return dialect


class Account:
    """One account at one vendor. A subclass describes the vendor in the class attributes."""

    settings_type: ClassVar[type[Settings]] = Settings
    default_limits: ClassVar[Limits] = Limits(max_requests=50_000, max_bytes=99_000_000)
    window_range: ClassVar[tuple[int, int] | None] = None
    """The hours that the vendor lets a batch ask for."""
    endpoints: ClassVar[Mapping[Kind, str]] = {"text": "/v1/chat/completions"}
    """Where each kind of request goes unless it names an endpoint."""
    dialects: ClassVar[Mapping[str, str | Dialect]] = {"/v1/chat/completions": "chat.COMPATIBLE"}
    """Every endpoint served, with its dialect or the name of a built-in one."""
    has_batches: ClassVar[bool] = True
    has_webhooks: ClassVar[bool] = False
    recovery: Recovery = "listing"

    def __init__(self, name: str, config: Mapping[str, Any]) -> None:
        self.name = name
        self.settings = self.settings_type.read(name, config)
        self.vendor = self.settings.type or name
        self.direct = self.settings.direct or self.settings.transport == "direct" or not self.has_batches
        self.limits = self._limits()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} provider {self.name!r}>"

    def setting(self, key: str) -> str:
        """How a message names one of this provider's settings."""
        return f"aibatch_providers[{self.name!r}][{key!r}]"

    def _limits(self) -> Limits:
        limits = self.default_limits
        if self.direct:
            limits = replace(limits, max_requests=DIRECT_PART_REQUESTS, min_requests=1)
        given: Json = {field.name: getattr(self.settings, field.name, None) for field in fields(Limits)}
        limits = replace(limits, **{name: value for name, value in given.items() if value is not None})
        if limits.min_requests > limits.max_requests:
            raise ConfigurationError(
                f"{self.setting('max_requests')} is below min_requests. Raise the one or lower the other."
            )
        if self.window_range:
            shortest, longest = self.window_range
            if limits.window_hours not in range(shortest, longest + 1):
                raise ConfigurationError(
                    f"{self.setting('window_hours')} must be a whole number from {shortest} to {longest}."
                )
        return limits

    @property
    def warnings(self) -> Sequence[str]:
        if self.settings.webhook_url and not self.has_webhooks:
            return [f"{self.name} has no batch webhooks, so webhook_url is unused and batches are polled."]
        return []

    def route(self, kind: Kind, model: str, endpoint: str | None = None) -> Route:
        endpoint = endpoint or self.default_endpoint(kind, model)
        if endpoint is None:
            raise InvalidRequest(f"{self.name} takes no {kind} requests, only: {', '.join(self.endpoints)}.")
        dialect = self.dialect(kind, model, endpoint)
        if dialect is None:
            choices = ", ".join(self.dialects)
            raise InvalidRequest(f"{self.name} has no endpoint {endpoint!r}. The choices are: {choices}.")
        return Route(endpoint, built_in_dialect(dialect) if isinstance(dialect, str) else dialect)

    def default_endpoint(self, kind: Kind, model: str) -> str | None:
        return self.endpoints.get(kind)

    def dialect(self, kind: Kind, model: str, endpoint: str) -> str | Dialect | None:
        """It must not depend on the settings: results are read in processes that have none."""
        return self.dialects.get(endpoint)

    def group(self, model: str, endpoint: str, body: Json) -> str:
        return f"{endpoint} {model}"

    def frame(self, model: str, endpoint: str) -> Frame:
        return PLAIN_FRAME


def create_fields(options: Json) -> Json:
    """The `provider_options` that belong in the body of a create."""
    return {key: value for key, value in options.items() if key != "headers"}
