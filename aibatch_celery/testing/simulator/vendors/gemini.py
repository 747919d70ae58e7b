"""Gemini's batches, inline or from a resumable upload."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from pydantic_core import from_json, to_json

from .. import schema_rules
from ..account import Account, Batch, Failure, File, Row
from ..answers import Completion, Json, Prompt
from ..formats.common import schema_in
from ..formats.gemini import camel
from ..webhooks import Delivery, standard_signature
from ..wire import Call, Reply, grpc_code, iso, json_reply, present, require, route, stream
from .base import DAY, MB, Route, Vendor

VERSION = "/v1(?:beta)?"
TYPE = "type.googleapis.com/google.ai.generativelanguage.v1main."
STATES = {
    "new": "BATCH_STATE_PENDING",
    "running": "BATCH_STATE_RUNNING",
    "cancelling": "BATCH_STATE_RUNNING",
    "completed": "BATCH_STATE_SUCCEEDED",
    "failed": "BATCH_STATE_FAILED",
    "expired": "BATCH_STATE_EXPIRED",
    "cancelled": "BATCH_STATE_CANCELLED",
}
EVENTS = {"completed": "batch.succeeded", "failed": "batch.failed", "expired": "batch.expired"}


def timestamp(seconds: float | None) -> str | None:
    return iso(seconds, "000Z")


@dataclass
class Upload:
    name: str
    size: int
    data: bytearray = field(default_factory=bytearray)


class Gemini(Vendor):
    name = "gemini"
    key_headers = ("x-goog-api-key",)
    bad_key = (401, "API key not valid. Please pass a valid API key.", None)
    text_format = "generate"
    max_requests = 10_000_000
    max_bytes = 2000 * MB
    max_inline_bytes = 20 * MB
    keeps_cancelled = False
    keeps_expired = False

    def __init__(self, account: Account) -> None:
        super().__init__(account)
        self.uploads: dict[str, Upload] = {}
        self.account.quota(self.name, batches=100)

    def error(self, status: int, message: str, code: str | None) -> Json:
        return {"error": {"code": status, "message": message, "status": grpc_code(status)[1]}}

    def operations(self, route: Route, arguments: list[str]) -> list[str]:
        batch = (
            self.account.stored_batches.get(f"batches/{arguments[0]}")
            if route.handler == "retrieve"
            else None
        )
        if batch and batch.ended and "fileName" not in batch.fields:
            return ["retrieve", "download"]  # Inline results come in the reply to a retrieve.
        return [route.operation]

    def check(self, prompt: Prompt, format: str, headers: dict[str, str]) -> None:
        config = camel(camel(prompt.body).get("generationConfig"))
        if "responseSchema" in config:
            self.check_schema(schema_rules.gemini, config["responseSchema"])
            is_json = config.get("responseMimeType") in ("application/json", "text/x.enum")
            require(is_json, "responseSchema needs responseMimeType 'application/json'.")

    def read_request(self, call: Call, format: str, request: Json, model: str, key: str) -> Row:
        row = self.read(call, format, request, model, key)
        if not row.problem and "responseJsonSchema" in camel(camel(request).get("generationConfig")):
            row.prompt.schema = schema_in(
                None, row.prompt.system
            )  # Batches ignore that field without a word.
        return row

    def read_file(self, call: Call, format: str, model: str, file: File) -> Iterator[Row]:
        for number, line in self.parse_lines(file.data):
            if not isinstance(line.get("request"), dict):
                raise Failure("invalid_request", f"Line {number} has no request.", number)
            yield self.read_request(call, format, line["request"], model, line.get("key", str(number)))

    def read_inline(
        self, call: Call, format: str, model: str, requests: list[Json], fields: Json
    ) -> Iterator[Row]:
        for position, request in enumerate(requests):
            metadata = request.get("metadata")
            key = (metadata or {}).get("key") or (metadata or {}).get("custom_id") or str(position)
            fields["metadata"][key] = metadata
            yield self.read_request(call, format, request["request"], model, key)

    def batch_id(self) -> str:
        return f"batches/{self.account.new_id()}"

    def foreign_fields(self, tag: str) -> Json:
        return {"displayName": tag, "fileName": f"files/{tag}"}

    def outcome(self, row: Row, done: Completion) -> Json:
        if not done.ok:
            code, _ = grpc_code(done.answer.status)
            return {"error": {"code": code, "message": done.answer.message}}
        return {"response": self.embedded(row, done, "")}

    def output(self, batch: Batch) -> Json | None:
        if not self.keeps_results(batch):
            return None

        def outcomes() -> Iterator[tuple[Row, Json]]:
            return (
                (row, self.outcome(row, row.completion)) for row in self.result_rows(batch) if row.completion
            )

        def write() -> Iterator[bytes]:
            return stream(self.line(row, {"key": row.id, **outcome}) for row, outcome in outcomes())

        if "fileName" not in batch.fields:
            echoed = batch.fields["metadata"]
            rows = [present(**outcome, metadata=echoed[row.id]) for row, outcome in outcomes()]
            return {"inlinedResponses": {"inlinedResponses": rows}}
        if "responsesFile" not in batch.fields:
            id = batch.id.replace("batches/", "files/batch-")
            batch.fields["responsesFile"] = self.store("batch_output", "results.jsonl", id, write=write).id
        return {"responsesFile": batch.fields["responsesFile"]}

    def show(self, batch: Batch, *, new: bool = False, inline: bool = True) -> Json:
        ended, from_file = batch.ended and not new, batch.fields.get("fileName")
        output = self.output(batch) if ended and (inline or from_file) else None
        kind = (
            "EmbedContentBatch" if batch.fields.get("format") == "embed-content" else "GenerateContentBatch"
        )
        counts = {
            "requestCount": batch.size,
            "successfulRequestCount": batch.succeeded,
            "failedRequestCount": batch.failed,
            "pendingRequestCount": batch.size - batch.done,
        }
        metadata = present(
            model=f"models/{batch.model}",
            displayName=batch.fields["displayName"],
            inputConfig=from_file and {"fileName": from_file},
            output=output,
            createTime=timestamp(batch.created_at),
            endTime=timestamp(batch.ended_at) if ended else None,
            updateTime=timestamp(batch.ended_at or batch.created_at),
            batchStats={name: str(count) for name, count in counts.items() if count},
            state=self.status(batch, STATES, new=new),
            name=batch.id,
        )
        errors = {
            "failed": batch.failure
            and {"code": 3 if batch.failure.line else 13, "message": batch.failure.message},
            "cancelled": {"code": 1, "message": "The batch was cancelled."},
            "expired": {"code": 4, "message": "The batch expired."},
        }
        error = errors.get(batch.status) if ended else None
        return present(
            name=batch.id,
            metadata={"@type": TYPE + kind, **metadata},
            done=ended or None,
            error=error,
            response={"@type": f"{TYPE}{kind}Output", **output} if output and not error else None,
        )

    def show_file(self, call: Call, file: File) -> Json:
        return {
            "name": file.id,
            "displayName": file.filename,
            "mimeType": "application/jsonl",
            "sizeBytes": str(file.size),
            "createTime": timestamp(file.created_at),
            "expirationTime": timestamp(file.created_at + 2 * DAY),
            "uri": f"{call.base_url}/v1beta/{file.id}",
            "state": "ACTIVE",
        }

    @route("POST", "/upload" + VERSION + "/files", "upload")
    def start_upload(self, call: Call) -> Reply:
        require(call.headers.get("x-goog-upload-protocol") == "resumable", "Use the resumable protocol.")
        require(
            call.headers.get("x-goog-upload-command") == "start", "X-Goog-Upload-Command must be 'start'."
        )
        size, id = int(call.headers["x-goog-upload-header-content-length"]), self.account.new_id()
        require(size <= self.max_bytes, f"A file takes at most {self.max_bytes:,} bytes.")
        self.uploads[id] = Upload(camel(call.json().get("file")).get("displayName", ""), size)
        url = f"{call.base_url}/upload/v1beta/files/sessions/{id}"
        return Reply(headers={"x-goog-upload-url": url, "x-goog-upload-status": "active"})

    @route("POST", "/upload" + VERSION + "/files/sessions/{}", "upload", public=True)
    def continue_upload(self, call: Call, id: str) -> Reply:
        require(id in self.uploads, "No such upload.", 404)
        upload = self.uploads[id]
        require(
            int(call.headers["x-goog-upload-offset"]) == len(upload.data), "The upload's offset is wrong."
        )
        upload.data += call.body
        if "finalize" not in call.headers["x-goog-upload-command"]:
            return Reply(headers={"x-goog-upload-status": "active"})
        del self.uploads[id]
        require(len(upload.data) == upload.size, "The upload is not of the size that was declared.")
        file = self.store("batch", upload.name, f"files/{id[:12]}", data=bytes(upload.data))
        return json_reply({"file": self.show_file(call, file)}, headers={"x-goog-upload-status": "final"})

    @route("GET", "(?:/download)?" + VERSION + "/files/{}:download", "download")
    def file_content(self, call: Call, id: str) -> Reply:
        require(call.query.get("alt") == "media", "A download needs alt=media.")
        return self.download(self.file(f"files/{id}"))

    @route("GET", VERSION + "/files/{}", "file")
    def retrieve_file(self, call: Call, id: str) -> Json:
        return self.show_file(call, self.file(f"files/{id}"))

    @route("DELETE", VERSION + "/files/{}", "delete")
    def delete_file(self, call: Call, id: str) -> Json:
        del self.files[self.file(f"files/{id}").id]
        return {}

    @route("POST", VERSION + "/models/{}:generateContent", "call")
    def generate(self, call: Call, model: str) -> Reply:
        return self.answer_now(call, "generate", model)

    @route("POST", VERSION + "/models/{}:embedContent", "call")
    def embed(self, call: Call, model: str) -> Reply:
        return self.answer_now(call, "embed-content", model)

    @route("POST", VERSION + "/models/{}:batchEmbedContents", "call")
    def embed_several(self, call: Call, model: str) -> Json:
        replies = (self.answer_now(call, "embed-content", model, body) for body in call.json()["requests"])
        return {"embeddings": [from_json(reply.read())["embedding"] for reply in replies]}

    @route("POST", VERSION + "/models/{}:(batchGenerateContent|asyncBatchEmbedContent)", "create")
    def create(self, call: Call, model: str, method: str) -> Json:
        require(len(call.body) < self.max_inline_bytes, "Request payload size exceeds the limit.")
        format = "generate" if method == "batchGenerateContent" else "embed-content"
        fields = camel(call.json()["batch"]) | {"format": format, "metadata": {}}
        require(fields.get("displayName"), "batch.display_name is required.")
        source = camel(fields.pop("inputConfig"))
        if "fileName" in source:
            fields["fileName"] = source["fileName"]
            rows = self.read_file(call, format, model, self.file(source["fileName"]))
        else:
            require(source["requests"]["requests"], "The batch has no requests.")
            rows = self.read_inline(call, format, model, source["requests"]["requests"], fields)
        return self.show(self.open(rows, fields, model), new=True)

    @route("GET", VERSION + "/batches/{}", "retrieve")
    def retrieve(self, call: Call, id: str) -> Json:
        return self.show(self.polled(f"batches/{id}"))

    @route("GET", VERSION + "/batches", "list")
    def list_batches(self, call: Call) -> Json:
        limit = self.page_limit(call.query.get("pageSize"), 50, 1000)
        page, token = self.page_after(self.newest_first(), call.query.get("pageToken"), limit)
        return present(
            operations=[self.show(batch, inline=False) for batch in page] or None, nextPageToken=token
        )

    @route("POST", VERSION + "/batches/{}:cancel", "cancel")
    def cancel(self, call: Call, id: str) -> Json:
        self.account.cancel(self.batch(f"batches/{id}"))
        return {}

    @route("DELETE", VERSION + "/batches/{}", "delete")
    def delete(self, call: Call, id: str) -> Json:
        self.batch(f"batches/{id}").deleted = True
        return {}

    def event(self, batch: Batch) -> Delivery | None:
        own = camel(batch.fields.get("webhookConfig")).get("uris")
        # How a batch's own webhook is signed is not published, so that one goes unsigned.
        url, secret = (own[0], None) if own else self.webhook or ("", None)
        if not url or batch.status not in EVENTS:
            return None
        data = present(id=batch.id, output_file_uri=(self.output(batch) or {}).get("responsesFile"))
        body = to_json({"type": EVENTS[batch.status], "data": data})
        return Delivery(
            url, standard_signature(secret, f"wh_{batch.id[-24:]}", int(self.account.now()), body), body
        )
