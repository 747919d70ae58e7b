"""The native batches of Vercel's AI Gateway."""

import hashlib
from collections.abc import Iterator

from pydantic_core import to_json

from ..account import Account, Batch, Failure, Row
from ..answers import Json
from ..webhooks import Delivery, timed_signature
from ..wire import Call, Refusal, Reply, iso, present, require, route, stream
from .base import DAY, Vendor

STATUSES = {"running": "pending", "completed": "completed"}
ERROR_TYPES = {401: "authentication_error", 403: "forbidden", 404: "not_found", 429: "rate_limit_exceeded"}


class Gateway(Vendor):
    name = "gateway"
    base_path = prefix = "/v4/ai"
    bad_key = (401, "Invalid API key.", None)
    text_format = "gateway"
    max_requests = 1000
    max_bytes = 4_500_000

    def __init__(self, account: Account) -> None:
        super().__init__(account)
        self.started: dict[str, tuple[bytes, Batch]] = {}

    def error(self, status: int, message: str, code: str | None) -> Json:
        kind = ERROR_TYPES.get(status, "invalid_request_error" if status < 500 else "internal_server_error")
        return {"error": {"message": message, "type": kind}}

    def batch_id(self) -> str:
        return f"job_{self.account.new_id()[:26]}"

    def name_invalid(self, row: Row, number: int, reason: str) -> str:
        return f"Request '{row.id}': {reason}"

    def on_invalid(self, failure: Failure) -> None:
        if failure.code != "invalid_request":
            raise Refusal(400, failure.message)

    def read_requests(self, call: Call, model: str, requests: list[Json]) -> Iterator[Row]:
        require(requests, "'requests' must not be empty.")
        for request in requests:
            require(request["type"] == "text", "Only text requests can be batched.")
            require(request["modelId"] == model, "Every request must use the batch's model.")
            yield self.read(call, "gateway", request["options"], model, request["id"])

    def show(self, batch: Batch, *, new: bool = False) -> Json:
        status = "pending" if new else STATUSES.get(batch.status, "failed")
        message = batch.failure.message if batch.failure else f"The batch is {batch.status}."
        code = batch.failure.code if batch.failure else f"batch_{batch.status}"
        pending = batch.size - batch.done if status == "pending" else 0
        job = present(
            jobId=batch.id, status=status, webhookSigningSecret=batch.fields.get("secret") if new else None
        )
        return present(
            batchId=batch.id,
            status=status,
            rawStatus=self.status(batch, {"new": "validating", "running": "in_progress"}, new=new),
            requestCounts={
                "total": batch.size,
                "pending": pending,
                "completed": batch.succeeded,
                "failed": batch.size - pending - batch.succeeded,
            },
            error={"message": message, "code": code} if status == "failed" else None,
            createdAt=iso(batch.created_at),
            expiresAt=iso(batch.created_at + DAY),
            providerMetadata={"gateway": {"asyncJob": job}},
        )

    def result(self, batch: Batch, row: Row) -> Json:
        done = row.completion
        if done is None:
            return {"status": batch.status}
        if done.ok:
            return {"status": "succeeded", "result": self.render(row.format, done, "")}
        answer = done.answer
        return {
            "status": "failed",
            "error": present(message=answer.message, code=answer.code, statusCode=answer.status),
        }

    @route("POST", "/language-model", "call")
    def language_model(self, call: Call) -> Reply:
        return self.answer_now(call, "gateway", call.headers["ai-language-model-id"])

    @route("POST", "/batch/start", "create")
    def start(self, call: Call) -> Json:
        require(len(call.body) <= self.max_bytes, "The request is too large.", 413)
        key, digest = call.headers.get("idempotency-key"), hashlib.sha256(call.body).digest()
        require(key is None or 0 < len(key) <= 255, "The idempotency key must have 1 to 255 characters.")
        if key in self.started:
            first_digest, batch = self.started[key]
            require(digest == first_digest, "This idempotency key was used with another body.", 422)
        else:
            fields, model = call.json(), call.headers["ai-model-id"]
            if fields.get("callbackUrl"):
                fields["secret"] = self.account.new_id()
            batch = self.open(self.read_requests(call, model, fields.pop("requests")), fields, model)
            if key:
                self.started[key] = digest, batch
        return self.show(batch, new=True) | {"warnings": []}

    @route("POST", "/batch/status", "retrieve")
    def retrieve(self, call: Call) -> Json:
        return self.show(self.polled(call.json()["batchId"]))

    @route("POST", "/batch/results", "download")
    def results(self, call: Call) -> Reply:
        batch = self.batch(call.json()["batchId"])
        require(batch.ended, "The batch has not ended.")
        rows = [row for row in self.result_rows(batch) if row.completion or batch.status != "failed"]
        lines = (self.line(row, {"type": "text", "id": row.id, **self.result(batch, row)}) for row in rows)
        return Reply(stream(lines), content_type="application/x-ndjson")

    @route("POST", "/batch/cancel", "cancel")
    def cancel(self, call: Call) -> Json:
        batch = self.batch(call.json()["batchId"])
        self.account.cancel(batch)
        return self.show(batch)

    def event(self, batch: Batch) -> Delivery | None:
        if not batch.fields.get("callbackUrl"):
            return None
        now, status = self.account.now(), "failed" if batch.status == "expired" else batch.status
        data = {"jobId": batch.id, "status": status, "modelId": batch.model}
        ended = {"completedAt": int((batch.ended_at or 0) * 1000)}
        body = to_json({"type": f"batch.{status}", "createdAt": iso(now), "data": data | ended})
        headers = {
            "x-ai-gateway-signature": timed_signature(batch.fields["secret"], int(now), ".", body),
            "x-ai-gateway-idempotency-key": f"{batch.id}-{status}",
        }
        return Delivery(batch.fields["callbackUrl"], headers, body)
