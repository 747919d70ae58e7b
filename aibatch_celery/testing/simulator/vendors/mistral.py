"""Mistral's batch jobs."""

from collections.abc import Iterable, Iterator
from uuid import UUID

from pydantic_core import to_json

from ..account import Batch, Failure, File, Row
from ..answers import Completion, Json, Prompt
from ..formats import ENDPOINTS
from ..formats.chat import without_refusal_field
from ..wire import Call, Refusal, Reply, json_reply, parse_time, require, route
from .base import MB
from .openai import FileServer

STATUSES = {
    "new": "QUEUED",
    "running": "RUNNING",
    "cancelling": "CANCELLATION_REQUESTED",
    "completed": "SUCCESS",
    "failed": "FAILED",
    "expired": "TIMEOUT_EXCEEDED",
    "cancelled": "CANCELLED",
}
# Any other query parameter of a listing filters by metadata.
LIST_OPTIONS = {
    "page",
    "page_size",
    "status",
    "model",
    "agent_id",
    "created_after",
    "created_by_me",
    "order_by",
}


class Mistral(FileServer):
    name = "mistral"
    lacks = ("responses", "images")
    bad_key = (401, "Invalid API Key", None)
    max_requests = 100_000
    max_bytes = 512 * MB
    keeps_cancelled = False

    def error(self, status: int, message: str, code: str | None) -> Json:
        return {"object": "error", **super().error(status, message, code)["error"]}

    def refuse(self, call: Call, refusal: Refusal) -> Reply:
        if refusal.status == 401:
            return json_reply({"detail": refusal.message}, 401)
        return super().refuse(call, refusal)

    def check(self, prompt: Prompt, format: str, headers: dict[str, str]) -> None:
        super().check(prompt, format, headers)
        self.check_fields(prompt.body, ("max_completion_tokens", "seed", "user", "dimensions"))

    def batch_id(self) -> str:
        return str(UUID(self.account.new_id()))

    file_id = batch_id

    def name_invalid(self, row: Row, number: int, reason: str) -> str:
        return reason

    def foreign_fields(self, tag: str) -> Json:
        return {"endpoint": "/v1/chat/completions", "input_files": [self.file_id()]}

    def read_lines(self, call: Call, fields: Json, files: Iterable[File]) -> Iterator[Row]:
        for file in files:
            for number, line in self.parse_lines(file.data):
                body = line.get("body")
                if not isinstance(body, dict) or body.get("model", fields["model"]) != fields["model"]:
                    raise Failure("invalid_request", "Each request needs a body for the job's model.")
                id = line.get("custom_id", str(number - 1))
                yield self.read(call, ENDPOINTS[fields["endpoint"]], body, fields["model"], id)

    def result_rows(self, batch: Batch) -> list[Row]:
        return [row for row in super().result_rows(batch) if row.completion]

    def result_line(self, batch: Batch, row: Row) -> Json:
        line = super().result_line(batch, row)
        del line["response"]["request_id"]
        return line

    def render(self, format: str, done: Completion, base_url: str) -> Json:
        body = super().render(format, done, base_url)
        body["id"] = done.id
        if format != "chat":
            body["usage"]["completion_tokens"] = 0
            return body
        message = without_refusal_field(body)["choices"][0]["message"]
        message.update(content=message["content"] or "", tool_calls=message.get("tool_calls"))
        if done.answer.reasoning:
            thinking = {"type": "thinking", "thinking": [{"type": "text", "text": done.answer.reasoning}]}
            message["content"] = [thinking, {"type": "text", "text": message["content"]}]
        body["usage"]["completion_tokens_details"] = None
        del body["service_tier"], body["system_fingerprint"]
        return body

    def show_file(self, file: File) -> Json:
        is_input = file.purpose == "batch"
        return super().show_file(file) | {
            "purpose": "batch",
            "sample_type": "batch_request" if is_input else "batch_result",
            "source": "upload" if is_input else "mistral",
            "num_lines": len(file.content.splitlines()),
            "deleted": False,
        }

    def show(self, batch: Batch, *, new: bool = False, inline: bool = False) -> Json:
        output, errors = (None, None) if new else self.result_files(batch)
        failure = batch.failure if batch.status == "failed" and not new else None
        inlined = (
            self.result_rows(batch) if (inline or batch.fields.get("inline")) and (output or errors) else None
        )
        return {
            "id": batch.id,
            "object": "batch",
            "input_files": batch.fields["input_files"],
            "metadata": batch.fields.get("metadata"),
            "endpoint": batch.fields["endpoint"],
            "model": batch.model,
            "agent_id": None,
            "output_file": output,
            "error_file": errors,
            "errors": [{"message": failure.message, "count": 1}] if failure else [],
            "outputs": inlined and [self.result_line(batch, row) for row in inlined],
            "status": self.status(batch, STATUSES, new=new),
            "created_at": int(batch.created_at),
            "total_requests": 0 if new else batch.size,
            "completed_requests": batch.done,
            "succeeded_requests": batch.succeeded,
            "failed_requests": batch.failed,
            "started_at": None if new else int(batch.created_at),
            "completed_at": None if new or batch.ended_at is None else int(batch.ended_at),
        }

    @route("POST", "/batch/jobs", "create")
    def create(self, call: Call) -> Json:
        fields = call.json()
        requests = fields.pop("requests", None)
        require(
            fields["endpoint"] in ("/v1/chat/completions", "/v1/embeddings"), "Unsupported endpoint.", 422
        )
        require(fields["model"], "A job needs a model.", 422)
        require(1 <= fields.get("timeout_hours", 24) <= 168, "'timeout_hours' must be from 1 to 168.", 422)
        require(bool(requests) != bool(fields.get("input_files")), "Give 'input_files' or 'requests'.", 422)
        for key, value in (fields.get("metadata") or {}).items():
            require(
                0 < len(key) <= 32 and 0 < len(value) <= 512, f"The metadata pair '{key}' is not valid.", 422
            )
        if requests:
            require(len(requests) < 10_000, "An inline job takes fewer than 10,000 requests.", 422)
            file = self.store("batch", "inline.jsonl", data=b"\n".join(map(to_json, requests)))
            fields.update(input_files=[file.id], inline=True)
        files = [self.file(id) for id in fields["input_files"]]
        return self.show(self.open(self.read_lines(call, fields, files), fields, fields["model"]), new=True)

    @route("GET", "/batch/jobs/{}", "retrieve")
    def retrieve(self, call: Call, id: str) -> Json:
        return self.show(self.polled(id), inline=call.query.get("inline") == "true")

    @route("GET", "/batch/jobs", "list")
    def list_jobs(self, call: Call) -> Json:
        query = call.query
        metadata = {key: value for key, value in query.items() if key not in LIST_OPTIONS}
        jobs = [
            batch
            for batch in self.newest_first()
            if metadata.items() <= (batch.fields.get("metadata") or {}).items()
            and query.get("model") in (None, batch.model)
            and ("status" not in query or self.status(batch, STATUSES) in call.queries["status"])
            and ("created_after" not in query or batch.created_at > parse_time(query["created_after"]))
        ]
        if query.get("order_by") == "created":
            jobs.reverse()
        size = self.page_limit(query.get("page_size"), 100, 1000)
        page, _ = self.page_from(jobs, str(int(query.get("page", 0)) * size), size)
        return {"object": "list", "data": [self.show(batch) for batch in page], "total": len(jobs)}

    @route("POST", "/batch/jobs/{}/cancel", "cancel")
    def cancel(self, call: Call, id: str) -> Json:
        self.account.cancel(self.batch(id))
        return self.show(self.batch(id))

    @route("DELETE", "/batch/jobs/{}", "delete")
    def delete(self, call: Call, id: str) -> Json:
        self.batch(id).deleted = True
        return {"id": id, "object": "batch", "deleted": True}
