"""Vendors with no batch API, whose requests are ordinary calls from the worker."""

from collections.abc import Iterator
from typing import Any, NoReturn

from ..core.errors import Refusal
from ..core.provider import Job, Limits, ProviderBatch, Row
from .base import HTTPProvider


class DirectOnly(HTTPProvider):
    has_batches = False

    def _refuse(self) -> NoReturn:
        raise Refusal(f"{self.name} has no batch API.", unsent=True)

    def describe(self, data: Any) -> ProviderBatch:
        self._refuse()

    def create(self, job: Job, upload: str | None) -> ProviderBatch:
        self._refuse()

    def retrieve(self, batch_id: str) -> ProviderBatch:
        self._refuse()

    def rows(self, batch: ProviderBatch, max_line_bytes: int) -> Iterator[Row]:
        self._refuse()

    def cancel(self, batch_id: str) -> None:
        self._refuse()


class DeepSeek(DirectOnly):
    default_base_url = "https://api.deepseek.com"
    key_variables = ("DEEPSEEK_API_KEY",)
    dialects = {"/v1/chat/completions": "chat.DEEPSEEK"}


class Ollama(DirectOnly):
    default_base_url = "http://localhost:11434"
    base_url_variables = ("OLLAMA_HOST",)
    path_prefix = "/v1"
    key_variables = ("OLLAMA_API_KEY",)
    needs_key = False
    # A local server works on few requests at once, and the rest would time out in its queue.
    default_limits = Limits(max_requests=1000, max_bytes=99_000_000, concurrency=2)
    endpoints = {"text": "/v1/chat/completions", "embedding": "/v1/embeddings"}
    dialects = {"/v1/chat/completions": "chat.OLLAMA", "/v1/embeddings": "embeddings.OPENAI"}

    def base_url(self) -> str | None:
        url = (super().base_url() or "").rstrip("/").removesuffix("/v1")
        if "://" in url:
            return url
        # OLLAMA_HOST may be a bare host, which means Ollama's own port.
        host, slash, path = url.partition("/")
        port = "" if ":" in host.rpartition("]")[2] else ":11434"
        return f"http://{host}{port}{slash}{path}"
