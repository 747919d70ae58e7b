"""From a model string to the provider, endpoint and dialect that serve it."""

from functools import cached_property

from ..core.dialect import Dialect
from ..core.errors import ConfigurationError, InvalidRequest
from ..core.provider import Provider
from ..core.record import Target
from ..core.request import EmbeddingRequest, ImageRequest, Kind, Request
from .context import Providers

_MOST_TARGETS = 1_000


class Destination:
    def __init__(self, number: int, target: Target, provider: Provider, dialect: Dialect) -> None:
        self.number = number
        self.target = target
        self.provider = provider
        self.dialect = dialect

    @cached_property
    def names_model_in_body(self) -> bool:
        """Some vendors take the model from the URL, and refuse it in the body."""
        samples = {"text": Request, "embedding": EmbeddingRequest, "image": ImageRequest}
        try:
            sample = samples[self.dialect.kind]("sample")
            return "model" in self.dialect.encode(sample, self.target.model, None, lambda warning: None)
        except InvalidRequest:
            return True


class Destinations:
    """Numbers each distinct target as it is first met, in the list that the record keeps."""

    def __init__(self, providers: Providers, targets: list[Target]) -> None:
        self._providers = providers
        self._targets = targets
        self._known: dict[tuple[str | None, Kind, str | None], Destination] = {}

    def find(self, model: str | None, kind: Kind, endpoint: str | None = None) -> Destination:
        if not isinstance(model, str | None) or not isinstance(endpoint, str | None):
            raise InvalidRequest('`model` is a string such as "openai:gpt-5-mini", and so is `endpoint`.')
        key = (model, kind, endpoint)
        if key not in self._known:
            provider, name = self._parse(model)
            endpoint, dialect = provider.route(kind, name, endpoint)
            target = Target(provider.name, provider.vendor, name, endpoint, dialect.kind)
            if target not in self._targets:
                if len(self._targets) == _MOST_TARGETS:
                    raise InvalidRequest(f"One batch may use at most {_MOST_TARGETS:,} models and endpoints.")
                self._targets.append(target)
            self._known[key] = Destination(self._targets.index(target), target, provider, dialect)
        return self._known[key]

    def _parse(self, model: str | None) -> tuple[Provider, str]:
        provider, _, name = (model or "").partition(":")
        if not provider or not name.strip():
            problem = f"The model {model!r} is not" if model else "No model is given. Pass model= as"
            raise InvalidRequest(f'{problem} "provider:model". {self._choices()}')
        try:
            return self._providers.named(provider), name
        except ConfigurationError:
            if provider in self._providers.names():
                raise
        raise InvalidRequest(f"The model {model!r} names no known provider. {self._choices()}")

    def _choices(self) -> str:
        return f"The providers are: {', '.join(self._providers.names())}."
