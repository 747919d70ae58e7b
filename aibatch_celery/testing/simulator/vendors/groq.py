"""Groq's batches: OpenAI's, with a cursor for lists and a longer window."""

import re

from .. import schema_rules
from ..account import Batch, Failure, File
from ..answers import Completion, Json, Prompt
from ..formats.chat import without_refusal_field
from ..wire import Call, Refusal, require
from .base import DAY, MB
from .openai import BatchServer, native_schema

UNSUPPORTED = ("logprobs", "top_logprobs", "logit_bias", "metadata", "store")


class Groq(BatchServer):
    name = "groq"
    base_path = ""
    prefix = "/openai/v1"
    lacks = ("embeddings", "images")
    strict_rules = schema_rules.strict
    endpoints = ("/v1/chat/completions",)
    model_mismatch = None
    max_bytes = 100 * MB
    keeps_cancelled = False

    def check(self, prompt: Prompt, format: str, headers: dict[str, str]) -> None:
        super().check(prompt, format, headers)
        body = prompt.body
        self.check_fields(body, UNSUPPORTED)
        require(body.get("n", 1) == 1, "'n' must be 1.")
        require(
            not (prompt.tools and native_schema(prompt, format)), "A schema cannot be combined with tools."
        )
        both = "reasoning_format" in body and "include_reasoning" in body
        require(not both, "'reasoning_format' and 'include_reasoning' exclude each other.")

    def check_create(self, fields: Json) -> None:
        self.check_fields(fields, ["output_expires_after"])
        super().check_create(fields)

    def window(self, fields: Json) -> int | None:
        match = re.fullmatch(r"(\d+)([hd])", fields["completion_window"])
        seconds = int(match[1]) * (DAY if match[2] == "d" else 3600) if match else 0
        return seconds if DAY <= seconds <= 7 * DAY else None

    def on_quota(self, batch: Batch, excess: Failure) -> None:
        raise Refusal(429, excess.message, "rate_limit_exceeded")

    def file_id(self) -> str:
        return f"file_{self.account.new_id()[:26]}"

    def show_file(self, file: File) -> Json:
        shown = super().show_file(file)
        return {name: shown[name] for name in ("id", "object", "bytes", "created_at", "filename", "purpose")}

    def show(self, batch: Batch, *, new: bool = False) -> Json:
        return super().show(batch, new=new) | {"project_id": "project_simulated"}

    def list_batches(self, call: Call) -> Json:
        batches = self.newest_first()
        if ids := call.queries.get("id"):
            return {"object": "list", "data": [self.show(batch) for batch in batches if batch.id in ids]}
        page, cursor = self.page_after(batches, call.query.get("cursor"), self.page_limit(None, 20, 20))
        paging = {"paging": {"next_cursor": cursor}} if cursor else {}
        return {"object": "list", "data": [self.show(batch) for batch in page], **paging}

    def render(self, format: str, done: Completion, base_url: str) -> Json:
        body = super().render(format, done, base_url)
        if format == "chat":
            without_refusal_field(body)
            if done.answer.reasoning:
                body["choices"][0]["message"]["reasoning"] = done.answer.reasoning
            body["usage"].update(queue_time=0.2, prompt_time=0.01, completion_time=0.1, total_time=0.11)
            body.update(
                service_tier="batch" if done.batched else "on_demand", x_groq={"id": f"req_{done.id}"}
            )
        return body
