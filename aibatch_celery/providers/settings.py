"""The settings of one provider, checked without ever repeating their values."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, Self, TypeAlias

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, ValidationError, field_validator

from ..core.errors import ConfigurationError

Secret: TypeAlias = str | Callable[[], str | None]
Positive: TypeAlias = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class Settings(BaseModel):
    """What every provider accepts. Subclass it to add a vendor's own."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, defer_build=True)

    type: str | None = None
    base_url: str | None = None
    api_key: Secret | None = None
    headers: Mapping[str, str] = {}
    transport: Any = None
    direct: bool = False
    timeout: Positive | None = None
    max_requests: PositiveInt | None = None
    max_bytes: PositiveInt | None = None
    max_request_bytes: PositiveInt | None = None
    min_requests: PositiveInt | None = None
    max_enqueued_tokens: PositiveInt | None = None
    max_in_flight: PositiveInt | None = None
    concurrency: PositiveInt | None = None
    window_hours: Positive | None = None
    webhook_url: str | None = None
    webhook_secret: Secret | None = None

    @field_validator("transport")
    @classmethod
    def _is_a_transport(cls, value: Any) -> Any:
        if value != "direct" and not hasattr(value, "handle_request"):
            raise ValueError("it should be an httpx transport or 'direct'")
        return value

    def __repr_args__(self) -> list[tuple[str, str]]:
        return [(name, "...") for name in sorted(self.model_fields_set)]

    @classmethod
    def read(cls, name: str, config: Mapping[str, Any]) -> Self:
        # None, as from os.getenv, means that a setting was left out.
        given = {k: v for k, v in config.items() if v is not None or k not in cls.model_fields}
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            fault = error.errors(include_input=False)[0]
        # Raised out here because pydantic's error, which holds the values, must not become its context.
        where = f"aibatch_providers[{name!r}][{fault['loc'][0]!r}]"
        if fault["type"] == "extra_forbidden":
            choices = ", ".join(sorted(cls.model_fields))
            raise ConfigurationError(f"{where} is not a setting. The choices are: {choices}.")
        raise ConfigurationError(f"{where} is not valid: {fault['msg'].removeprefix('Value error, ')}.")
