"""Batches on the Gemini Developer API."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from pydantic import NonNegativeInt
from pydantic_core import to_json

from ..core.dialect import Dialect
from ..core.errors import Culprit, Refusal, Rejection
from ..core.provider import Frame, Job, Limits, Listing, ProviderBatch, RemoteState, Row
from ..core.request import Json, Kind
from .account import create_fields
from .base import HTTPProvider
from .faults import NO_ROOM, complaint, failure
from .file_batches import culprit_line
from .lines import answer, file_rows, page_rows
from .links import parse_link
from .settings import Settings
from .values import fingerprint, identifier, marked_name, open_object, segment, timestamp, token_in
from .wire import enclosed, origin_of, whole

GENERATE = "generateContent"
EMBED = "embedContent"
PAGE_SIZE = 50
MAX_INLINE_BYTES = 10_000_000

_BATCH_METHODS = {GENERATE: "batchGenerateContent", EMBED: "asyncBatchEmbedContent"}
_ENDED: Mapping[str, RemoteState] = {
    "SUCCEEDED": "completed",
    "FAILED": "failed",
    "CANCELLED": "cancelled",
    "EXPIRED": "expired",
}
_SCHEMA_FIELDS = ("responseSchema", "response_schema", "responseJsonSchema", "response_json_schema")
_MEDIA = " media"
"""Ends the group of requests whose answers are too large to come back inline."""
_INLINE = object()
_REQUEST_INDEX = re.compile(r"requests\[([0-9]{1,9})\]")
_WINDOW_HOURS = 48


class GeminiSettings(Settings):
    per_batch_webhook: bool = False
    max_inline_requests: NonNegativeInt = 100
    """Inline answers come back twice over in every poll, so only small parts go without a file."""


class Gemini(HTTPProvider):
    settings: GeminiSettings
    settings_type = GeminiSettings
    default_base_url = "https://generativelanguage.googleapis.com"
    base_url_variables = ("GOOGLE_GEMINI_BASE_URL",)
    key_variables = ("GOOGLE_API_KEY", "GEMINI_API_KEY")
    key_header = "x-goog-api-key"
    default_limits = Limits(
        max_requests=100_000, max_bytes=1_000_000_000, window_hours=_WINDOW_HOURS, quota_per_model=True
    )
    endpoints = {"text": GENERATE, "embedding": EMBED, "image": GENERATE}
    dialects = {GENERATE: "generate.GEMINI", EMBED: "embeddings.GEMINI"}
    has_webhooks = True

    def dialect(self, kind: Kind, model: str, endpoint: str) -> str | Dialect | None:
        return (
            "generate.GEMINI_IMAGE"
            if (kind, endpoint) == ("image", GENERATE)
            else self.dialects.get(endpoint)
        )

    def group(self, model: str, endpoint: str, body: Json) -> str:
        config = body.get("generationConfig") or body.get("generation_config")
        config = config if isinstance(config, dict) else {}
        schema = next(filter(None, map(config.get, _SCHEMA_FIELDS)), None)
        modalities = config.get("responseModalities") or config.get("response_modalities")
        media = _MEDIA if modalities and modalities != ["TEXT"] else ""
        return f"{endpoint} {model} {fingerprint(schema) if schema else ''}{media}"

    def frame(self, model: str, endpoint: str) -> Frame:
        return Frame(b'{"key":"', b'","request":', b"}")

    def upload(self, job: Job) -> str | None:
        lines = job.lines(self.frame, b"\n")
        small = job.count <= self.settings.max_inline_requests and lines.size <= MAX_INLINE_BYTES
        if small and not job.group.endswith(_MEDIA):
            return None
        start = {
            "X-Goog-Upload-Protocol": "resumable",
            "X-Goog-Upload-Command": "start",
            "X-Goog-Upload-Header-Content-Length": str(lines.size),
            "X-Goog-Upload-Header-Content-Type": "application/jsonl",
        }
        about = whole(to_json({"file": {"display_name": marked_name(job.token)}}))
        response, secrets = self.send(
            "POST", self.url("/upload/v1beta/files"), about, options=job.options, headers=start
        )
        self.decode(response, secrets, "upload")
        url = parse_link(self.read(lambda headers: headers["X-Goog-Upload-URL"], response.headers))
        finish = {
            "X-Goog-Upload-Offset": "0",
            "X-Goog-Upload-Command": "upload, finalize",
            "Content-Type": "application/jsonl",
        }
        if origin_of(url) == self.origin:
            response, secrets = self.send(
                "POST", url, lines, action="upload", options=job.options, headers=finish
            )
        else:
            response = self.links.send("POST", url, finish, lines)
        return self.read(
            lambda reply: identifier(reply["file"]["name"]), self.decode(response, secrets, "upload")
        )

    def create(self, job: Job, upload: str | None) -> ProviderBatch:
        fields = create_fields(job.options)
        fields.pop("input_config", None)
        label = fields.pop("display_name", None) or fields.get("displayName")
        fields["displayName"] = marked_name(job.token, label)
        if self.settings.per_batch_webhook and self.settings.webhook_url and job.endpoint == GENERATE:
            fields.setdefault("webhookConfig", {"uris": [self.settings.webhook_url]})
        path = f"{_path('models', job.model)}:{_BATCH_METHODS[job.endpoint]}"
        if upload:
            return self.post_batch(path, job, {"batch": {**fields, "inputConfig": {"fileName": upload}}})
        head = b'{"batch":' + open_object(fields, "inputConfig") + b'{"requests":{"requests":['
        return self.post_batch(path, job, enclosed(head, job.lines(_inline_frame, b","), b"]}}}}"))

    def retrieve(self, batch_id: str) -> ProviderBatch:
        return self.batch(self.request("GET", _path("batches", batch_id)))

    def list(self, cursor: str | None = None) -> Listing:
        page = self.request("GET", "/v1beta/batches", params={"pageSize": PAGE_SIZE, "pageToken": cursor})
        # An account with no batches answers {}.
        if not isinstance(page, dict) or (page and not page.keys() & {"operations", "nextPageToken"}):
            raise self.unreadable()
        return self.listing(page.get("operations", []), page.get("nextPageToken"))

    def rows(self, batch: ProviderBatch, max_line_bytes: int) -> Iterator[Row]:
        if batch.source is _INLINE:
            items = self.read(_inline_items, self.request("GET", _path("batches", batch.id)))
            yield from page_rows(items, _row, max_line_bytes)
        elif batch.source:
            chunks = self.download(
                f"/download{_path('files', batch.source)}:download", params={"alt": "media"}
            )
            yield from file_rows(chunks, _row, max_line_bytes)

    def cancel(self, batch_id: str) -> None:
        self.post_cancel(f"{_path('batches', batch_id)}:cancel")

    def delete_upload(self, upload: str) -> None:
        self.remove(_path("files", upload))

    def delete(self, batch: ProviderBatch) -> None:
        if isinstance(batch.source, str):
            with suppress(Rejection, Refusal):  # The Files API can find a result file's name too long.
                self.remove(_path("files", batch.source))
        self.remove(_path("batches", batch.id))

    def call(self, model: str, endpoint: str, body: bytes, options: Json) -> Row:
        return self.post_request(f"{_path('models', model)}:{endpoint}", body, options)

    def culprits(self, message: str, code: str | None) -> Sequence[Culprit]:
        if (index := _REQUEST_INDEX.search(message)) is not None:
            return [Culprit(message, code, line=int(index[1]) + 1)]
        return culprit_line(message, code)

    def describe(self, data: Any) -> ProviderBatch:
        about = data["metadata"]
        status = about.get("state", "BATCH_STATE_UNSPECIFIED")
        stats = about.get("batchStats") or {}  # Counts are strings, and zeros are left out.
        output = _output(data)
        created_at = timestamp(about.get("createTime"))
        batch = ProviderBatch(
            id=identifier(data["name"]),
            state=_ENDED.get(status.rpartition("_STATE_")[2], "running"),
            status=status,
            created_at=created_at,
            expires_at=created_at and created_at + _WINDOW_HOURS * 3600,
            total=int(stats.get("requestCount", 0)),
            succeeded=int(stats.get("successfulRequestCount", 0)),
            failed=int(stats.get("failedRequestCount", 0)),
            model=(about.get("model") or "").removeprefix("models/") or None,
            endpoint=EMBED if "Embed" in about.get("@type", "") else GENERATE,
            token=token_in(about.get("displayName")),
            upload=(about.get("inputConfig") or {}).get("fileName"),
            keeps_results_if_cancelled=False,
            source=output.get("responsesFile") or (_INLINE if output else None),
        )
        if batch.state != "running" and batch.succeeded:
            batch.billed = True
        if batch.state == "failed":
            message, code, _ = complaint(data.get("error"))
            batch.error_message, batch.error_code, batch.culprits = (
                message,
                code,
                self.culprits(message, code),
            )
            if not batch.succeeded and not output:
                batch.billed = False
                batch.over_quota = bool(NO_ROOM.search(code or ""))
        return batch


def _path(collection: str, name: str) -> str:
    return f"/v1beta/{collection}/{segment(name.removeprefix(f'{collection}/'))}"


def _inline_frame(model: str, endpoint: str) -> Frame:
    return Frame(b'{"metadata":{"key":"', b'"},"request":', b"}")


def _output(operation: Json) -> Json:
    output = operation["metadata"].get("output") or operation.get("response") or {}
    return {key: value for key, value in output.items() if key != "@type"}


def _inline_items(operation: Json) -> Sequence[Json]:
    """The rows, keyed as a file's are. Another client's may have a label of its own, or only a position."""
    items: Sequence[Json] = _output(operation)["inlinedResponses"].get("inlinedResponses", [])
    for position, item in enumerate(items):
        labels = item.get("metadata") or {}
        item["key"] = next(filter(None, map(labels.get, ("key", "custom_id", "id"))), str(position))
    return items


def _row(line: Any, raw: bytes) -> Row:
    wire_id = line["key"]
    for key in ("error", "status"):
        if line.get(key):
            return Row(wire_id, raw, (key,), None, failure(line[key]))
    return answer(wire_id, raw, ("response",), line["response"])
