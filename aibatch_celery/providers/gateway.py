"""Native batches on Vercel's AI Gateway."""

import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

from pydantic_core import from_json, to_json

from ..core.checks import merged
from ..core.errors import Culprit, Outage, ProviderError
from ..core.provider import Frame, Job, Limits, ProviderBatch, RemoteState, Row, Stream
from ..core.request import Json
from .account import create_fields
from .base import HTTPProvider
from .faults import CANCELLED, EXPIRED, Action, complaint, culprit_ids, failure
from .lines import answer, file_rows
from .values import count, identifier, marked_name, timestamp
from .wire import whole

_KEY_REUSED = re.compile("idempoten", re.I)


class Gateway(HTTPProvider):
    default_base_url = "https://ai-gateway.vercel.sh/v4/ai"
    key_variables = ("AI_GATEWAY_API_KEY",)
    vendor_headers = {"ai-gateway-protocol-version": "0.0.1"}
    default_limits = Limits(max_requests=1000, max_bytes=4_400_000)
    endpoints = {"text": "/language-model"}
    dialects = {"/language-model": "gateway.GATEWAY"}
    has_webhooks = True
    recovery = "replay"

    def credentials(self) -> dict[str, str]:
        return super().credentials() or _oidc_credentials()

    def descriptive_headers(self, credentials: dict[str, str]) -> dict[str, str]:
        method = "oidc" if credentials and credentials == _oidc_credentials() else "api-key"
        return {**super().descriptive_headers(credentials), "ai-gateway-auth-method": method}

    def frame(self, model: str, endpoint: str) -> Frame:
        return Frame(b'{"id":"', b'","type":"text","modelId":' + to_json(model) + b',"options":', b"}")

    def create(self, job: Job, upload: str | None) -> ProviderBatch:
        callback = {"callbackUrl": self.settings.webhook_url} if self.settings.webhook_url else {}
        body = self.inline_body(job, {**callback, **create_fields(job.options)})
        headers = {"ai-model-id": job.model, "idempotency-key": marked_name(job.token)}
        return self.post_batch("/batch/start", job, body, headers)

    def retrieve(self, batch_id: str) -> ProviderBatch:
        status = self.request("POST", "/batch/status", _about(batch_id))
        return self.batch(self.read(lambda status: {**status, "batchId": batch_id}, status))

    def rows(self, batch: ProviderBatch, max_line_bytes: int) -> Iterator[Row]:
        return file_rows(self.download("/batch/results", _about(batch.id)), _row, max_line_bytes)

    def cancel(self, batch_id: str) -> None:
        self.post_cancel("/batch/cancel", _about(batch_id))

    def call(self, model: str, endpoint: str, body: bytes, options: Json) -> Row:
        headers = {
            "ai-language-model-id": model,
            "ai-language-model-specification-version": "4",
            "ai-language-model-streaming": "false",
        }
        if "providerOptions" in options:  # They limit who may see the prompt, so they hold here too.
            body = to_json(merged({"providerOptions": options["providerOptions"]}, from_json(body)))
        return self.post_request(endpoint, body, options, headers)

    def error_type(self, status: int, body: Any, action: Action) -> type[ProviderError]:
        # Other bytes under our key, as after a change of webhook_url, mean that the first create did land.
        if status == 422 and action == "create" and _KEY_REUSED.search(str(body)):
            return Outage
        return super().error_type(status, body, action)

    def culprits(self, message: str, code: str | None) -> Sequence[Culprit]:
        return culprit_ids(message, code)

    def describe(self, data: Any) -> ProviderBatch:
        counts = data.get("requestCounts") or {}
        job = ((data.get("providerMetadata") or {}).get("gateway") or {}).get("asyncJob") or {}
        message, code, _ = complaint(data["error"]) if data.get("error") else (None, None, None)
        status = identifier(data.get("rawStatus") or data["status"])
        state = _state(identifier(data["status"]), f"{status} {code}".lower())
        succeeded = count(counts.get("completed"))
        return ProviderBatch(
            id=identifier(data["batchId"]),
            state=state,
            status=status,
            created_at=timestamp(data.get("createdAt")),
            expires_at=timestamp(data.get("expiresAt")),
            total=count(counts.get("total")),
            succeeded=succeeded,
            failed=count(counts.get("failed")),
            nearly_done=status == "finalizing",
            billed=None if state == "running" or succeeded is None else succeeded > 0,
            error_message=message,
            error_code=code,
            culprits=self.culprits(message or "", code),
            webhook_secret=job.get("webhookSigningSecret"),
        )


def _oidc_credentials() -> dict[str, str]:
    token = os.environ.get("VERCEL_OIDC_TOKEN", "").strip()
    return {"Authorization": f"Bearer {token}"} if token else {}


def _about(batch_id: str) -> Stream:
    return whole(to_json({"batchId": batch_id}))


def _state(status: str, detail: str) -> RemoteState:
    if status != "failed":
        return "completed" if status == "completed" else "running"
    return "cancelled" if "cancel" in detail else "expired" if "expire" in detail else "failed"


def _row(line: Any, raw: bytes) -> Row:
    wire_id = line["id"]
    match line["status"]:
        case "succeeded":
            return answer(wire_id, raw, ("result",), line["result"])
        case "cancelled":
            return Row(wire_id, raw, (), None, CANCELLED)
        case "expired":
            return Row(wire_id, raw, (), None, EXPIRED)
    return Row(wire_id, raw, ("error",) if "error" in line else (), None, failure(line.get("error")))
