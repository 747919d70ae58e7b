"""xAI's batches, which have counts but no status."""

from collections.abc import Iterator
from datetime import UTC, datetime
from uuid import UUID

from ..account import Batch, Failure, File, Row
from ..answers import Completion, Json, Prompt, Usage
from ..formats import ENDPOINTS
from ..wire import Call, FormField, Reply, grpc_code, require, route
from .base import DAY
from .openai import FileServer

# List prices in ticks, of which a dollar has 10^10: those of the recorded grok-4.3 replies.
INPUT_TICKS, CACHED_TICKS, OUTPUT_TICKS = 12_500, 2_000, 25_000
IMAGE_TICKS = 200_000_000
URLS = {url: format for url, format in ENDPOINTS.items() if format in ("chat", "responses", "images")}
WRAPPERS = {"chat_get_completion": "chat", "responses": "responses", "image_generation": "images"}


def ticks(usage: Usage, *, batched: bool) -> int:
    cached = usage.cache_read_tokens
    listed = (
        (usage.input_tokens - cached) * INPUT_TICKS
        + cached * CACHED_TICKS
        + usage.output_tokens * OUTPUT_TICKS
    )
    return listed * 4 // 5 if batched else listed


def date(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).date().isoformat()


class XAI(FileServer):
    name = "xai"
    base_path = "/v1"
    lacks = ("embeddings",)
    bad_key = (400, "Incorrect API key provided. You can obtain an API key from the console.", None)
    keeps_expired = False

    def error(self, status: int, message: str, code: str | None) -> Json:
        return {"code": grpc_code(status)[1].lower().replace("_", "-"), "error": message}

    def check(self, prompt: Prompt, format: str, headers: dict[str, str]) -> None:
        super().check(prompt, format, headers)
        if format == "images":
            self.check_fields(prompt.body, ("size", "seed", "mask"))

    def accept_upload(self, form: dict[str, FormField]) -> File:
        expires_at = None
        if "expires_after" in form:
            seconds, names = int(form["expires_after"].content), list(form)
            require(
                names.index("expires_after") < names.index("file"), "'expires_after' must precede 'file'."
            )
            require(3600 <= seconds <= 30 * DAY, "'expires_after' must be from 3600 to 2592000.")
            expires_at = self.account.now() + seconds
        return self.store("batch", form["file"].filename, data=form["file"].content, expires_at=expires_at)

    def batch_id(self) -> str:
        return f"batch_{UUID(self.account.new_id())}"

    def foreign_fields(self, tag: str) -> Json:
        return {"name": tag}

    def read_file(self, call: Call, file: File) -> Iterator[Row]:
        for number, line in self.parse_lines(file.data):
            body = line.get("body")
            if line.get("url") not in URLS or not isinstance(body, dict) or "model" not in body:
                raise Failure("invalid_request", f"Line {number} needs a supported url and a model.", number)
            row = self.read(call, URLS[line["url"]], body, body["model"], line.get("custom_id"))
            if row.problem:
                raise Failure("invalid_request", self.name_invalid(row, number, row.problem), number)
            yield row

    def render(self, format: str, done: Completion, base_url: str) -> Json:
        if format == "images":
            return self.render_images(done, base_url)
        # In a batch, a Responses request is answered with a chat completion.
        format = "chat" if done.batched else format
        body = super().render(format, done, base_url)
        if format == "chat":
            body["usage"]["completion_tokens"] = done.usage.visible_tokens
            body["usage"]["prompt_tokens_details"].update(text_tokens=done.usage.input_tokens, image_tokens=0)
            if done.answer.reasoning:
                body["choices"][0]["message"]["reasoning_content"] = done.answer.reasoning
        body["usage"].update(num_sources_used=0, cost_in_usd_ticks=ticks(done.usage, batched=done.batched))
        return body

    def render_images(self, done: Completion, base_url: str) -> Json:
        images = super().render("images", done, base_url)["data"]
        if done.prompt.body.get("response_format") != "b64_json":
            images = [{"url": self.link(done, base_url)}] * len(images)
        data = [image | {"respect_moderation": not done.answer.refusal} for image in images]
        return {"data": data, "usage": {"cost_in_usd_ticks": IMAGE_TICKS * len(data)}}

    def show_result(self, call: Call, row: Row, done: Completion) -> Json:
        if done.ok:
            wrapper = "image_generation" if row.format == "images" else "chat_get_completion"
            result: Json = {"response": {wrapper: self.embedded(row, done, call.base_url)}}
        else:
            code, _ = grpc_code(done.answer.status)
            result = {"error": {"code": code, "message": done.answer.message}}
        return {"batch_request_id": row.id, "batch_result": result}

    def show(self, batch: Batch, *, new: bool = False) -> Json:
        size = 0 if new else batch.size
        failure = batch.failure if batch.status == "failed" and not new else None
        left = size - batch.done
        cancelled = left if batch.cancelled or failure else 0
        expires_at = (
            self.account.now() - 2 * DAY if batch.status == "expired" else batch.created_at + 30 * DAY
        )
        return {
            "batch_id": batch.id,
            "name": batch.fields["name"],
            "create_time": date(batch.created_at),
            "expire_time": date(expires_at),
            "create_api_key_id": "simulated",
            "cancel_time": None if batch.cancelled_at is None else date(batch.cancelled_at),
            "cancel_by_xai_message": failure and failure.message,
            "state": {
                "num_requests": size,
                "num_pending": left - cancelled,
                "num_success": batch.succeeded,
                "num_error": batch.failed,
                "num_cancelled": cancelled,
            },
        }

    @route("POST", "/batches", "create")
    def create(self, call: Call) -> Json:
        fields = call.json()
        require(fields["name"], "A batch needs a name.")
        file_id = fields.get("input_file_id")
        return self.show(
            self.open(self.read_file(call, self.file(file_id)) if file_id else [], fields), new=True
        )

    @route("POST", "/batches/{}/requests", "upload")
    def add_requests(self, call: Call, id: str) -> Reply:
        batch, rows = self.batch(id), []
        require(not batch.fields.get("input_file_id") and not batch.cancelled, "This batch is sealed.")
        for request in call.json()["batch_requests"]:
            ((wrapper, body),) = request["batch_request"].items()
            rows.append(self.read(call, WRAPPERS[wrapper], body, body["model"], request["batch_request_id"]))
        self.account.extend(batch, rows)
        return Reply(b"null")

    @route("GET", "/batches/{}/requests", "retrieve")
    def request_states(self, call: Call, id: str) -> Json:
        batch, limit = self.batch(id), self.page_limit(call.query.get("limit"), 100, 1000)
        page, token = self.page_from(batch.rows, call.query.get("pagination_token"), limit)
        waiting = "cancelled" if batch.status in ("cancelled", "failed") else "pending"
        states = [
            {
                "batch_request_id": row.id,
                "endpoint": row.format,
                "model": row.prompt.model,
                "state": ("succeeded" if row.completion.ok else "failed") if row.completion else waiting,
            }
            for row in page
        ]
        return {"batch_request_metadata": states, "pagination_token": token}

    @route("GET", "/batches/{}/results", "download")
    def results(self, call: Call, id: str) -> Json:
        batch, limit = self.batch(id), self.page_limit(call.query.get("limit"), 100, 1000)
        require(batch.status != "expired", "This batch has expired.", 404)
        page, token = self.page_from(batch.order[: batch.done], call.query.get("pagination_token"), limit)
        done = ((row, row.completion) for row in page if row.completion and not row.completion.answer.missing)
        return {"results": [self.show_result(call, *pair) for pair in done], "pagination_token": token}

    @route("GET", "/batches/{}", "retrieve")
    def retrieve(self, call: Call, id: str) -> Json:
        return self.show(self.polled(id))

    @route("GET", "/batches", "list")
    def list_batches(self, call: Call) -> Json:
        limit = self.page_limit(call.query.get("limit"), 100, 1000)
        page, token = self.page_after(self.newest_first(), call.query.get("pagination_token"), limit)
        return {"batches": [self.show(batch) for batch in page], "pagination_token": token}

    @route("POST", "/batches/{}:cancel", "cancel")
    def cancel(self, call: Call, id: str) -> Json:
        self.account.cancel(self.batch(id))
        return self.show(self.batch(id))
