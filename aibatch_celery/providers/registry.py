"""Finds a provider by its type, importing only the one asked for."""

from collections.abc import Callable, Mapping
from pkgutil import resolve_name
from typing import Any, TypeAlias

from ..core.errors import ConfigurationError
from ..core.provider import Provider

Factory: TypeAlias = Callable[[str, Mapping[str, Any]], Provider]

ENTRY_POINT_GROUP = "aibatch_celery.providers"

BUILT_IN = {
    "anthropic": "anthropic:Anthropic",
    "azure": "azure:Azure",
    "bedrock": "bedrock:Bedrock",
    "deepseek": "direct_only:DeepSeek",
    "gateway": "gateway:Gateway",
    "gemini": "gemini:Gemini",
    "groq": "groq:Groq",
    "mistral": "mistral:Mistral",
    "ollama": "direct_only:Ollama",
    "openai": "openai:OpenAI",
    "openai-compatible": "compatible:Compatible",
    "openrouter": "openrouter:OpenRouter",
    "xai": "xai:XAI",
}

_registered: dict[str, Factory] = {}


def register_provider(type_name: str, factory: Factory) -> None:
    """Make `type_name` available in this process. `factory(name, config)` gives the provider."""
    _registered[type_name] = factory


def vendors() -> list[str]:
    """Every type that can be built, installed plug-ins included."""
    return sorted({*BUILT_IN, *_registered, *_plug_ins()})


def build_provider(name: str, config: Mapping[str, Any]) -> Provider:
    """The provider for one entry of `aibatch_providers`. Needs no key and calls nothing."""
    if not isinstance(config, Mapping):
        raise ConfigurationError(f"aibatch_providers[{name!r}] must be a dict of settings.")
    factory = _factory(config.get("type", name))
    if factory is None:
        raise ConfigurationError(
            f"Provider {name!r} is of no known type. Use one of these names, or give one as "
            f"aibatch_providers[{name!r}]['type']: {', '.join(vendors())}."
        )
    return factory(name, config)


def _factory(type_name: object) -> Factory | None:
    if not isinstance(type_name, str):
        return None
    if type_name in _registered:
        return _registered[type_name]
    factory: Factory | None = None
    if type_name in BUILT_IN:
        factory = resolve_name(f"{__package__}.{BUILT_IN[type_name]}")
    elif plug_in := _plug_ins().get(type_name):
        factory = plug_in.load()
    return factory


def _plug_ins() -> dict[str, Any]:
    from importlib.metadata import entry_points

    return {point.name: point for point in entry_points(group=ENTRY_POINT_GROUP)}
