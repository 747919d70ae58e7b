"""The providers of one app, each built from its settings when it is first needed."""

from collections.abc import Mapping
from typing import Any

from .core.provider import Provider
from .providers.registry import build_provider, vendors


class Accounts:
    def __init__(self, configured: Mapping[str, Mapping[str, Any]]) -> None:
        self._configured = configured
        self._built: dict[str, Provider] = {}

    def named(self, name: str) -> Provider:
        if name not in self._built:
            self._built[name] = build_provider(name, self._configured.get(name, {}))
        return self._built[name]

    def of_vendor(self, vendor: str) -> Provider:
        return build_provider(vendor, {})

    def names(self) -> list[str]:
        return sorted({*vendors(), *self._configured})
