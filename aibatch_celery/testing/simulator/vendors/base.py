"""What every vendor's wire layer shares: routing, keys, reading requests, paging and files."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, TypeVar
from urllib.parse import unquote

from pydantic_core import from_json, to_json

from .. import schema_rules
from ..account import Account, Batch, Failure, File, Row
from ..answers import Completion, Json, Prompt
from ..formats import FORMATS
from ..formats.media import picture
from ..webhooks import Delivery, Webhook
from ..wire import Call, Refusal, Reply, json_reply, require, route

Item = TypeVar("Item")

MB = 1_000_000
DAY = 86_400
SAFE_ID = re.compile(r"[A-Za-z0-9_-]{1,64}")
# What reading JSON of the wrong shape raises.
MALFORMED = (KeyError, TypeError, AttributeError, ValueError, IndexError)


class Route(NamedTuple):
    method: str
    pattern: re.Pattern[str]
    operation: str
    public: bool
    handler: str


def describe(error: Exception) -> str:
    if isinstance(error, Refusal):
        return error.message
    return (
        f"Missing required parameter: {error}."
        if isinstance(error, KeyError)
        else f"Malformed request: {error}."
    )


def _routes_of(vendor: type["Vendor"]) -> list[Route]:
    return [
        Route(method, re.compile(vendor.prefix + pattern.replace("{}", "([^/]+?)")), operation, public, name)
        for owner in vendor.__mro__
        for name, handler in vars(owner).items()
        for method, pattern, operation, public in getattr(handler, "routes", ())
        if name not in vendor.lacks
    ]


class Vendor:
    name: ClassVar[str]
    # What follows the vendor's name in the base URL, and a pattern for what precedes each route.
    base_path: ClassVar[str] = ""
    prefix: ClassVar[str] = ""
    # The inherited handlers that this vendor does not serve.
    lacks: ClassVar[tuple[str, ...]] = ()
    key_headers: ClassVar[tuple[str, ...]] = ("authorization",)
    bad_key: ClassVar[tuple[int, str, str | None]] = (401, "Incorrect API key provided.", "invalid_api_key")
    text_format: ClassVar[str] = "chat"

    max_requests = 50_000
    max_bytes = 200 * MB
    keeps_cancelled = True
    keeps_expired = True

    def __init__(self, account: Account) -> None:
        self.account = account
        self.files = account.stored_files[self.name]
        self.webhook: Webhook | None = None
        self._linked: dict[str, str] = {}

    @classmethod
    def settings(cls, url: str) -> Json:
        return {"base_url": url + cls.base_path, "api_key": "sim-key"}

    # Calls

    @cached_property
    def _routes(self) -> list[Route]:
        return _routes_of(type(self))

    def find_route(self, call: Call) -> tuple[Route, list[str]]:
        for candidate in self._routes:
            if candidate.method == call.method and (match := candidate.pattern.fullmatch(call.path)):
                return candidate, [unquote(argument) for argument in match.groups()]
        raise Refusal(404, f"Invalid URL ({call.method} {call.path})")

    def operations(self, route: Route, arguments: list[str]) -> list[str]:
        """The operations whose faults strike this call."""
        return [route.operation]

    def serve(self, call: Call, route: Route, arguments: list[str]) -> Reply:
        handler = getattr(self, route.handler)
        try:
            if not route.public:
                self.admit(call)
            if route.operation == "call":  # Ordinary calls overlap, as they do at a vendor.
                reply = handler(call, *arguments)
            else:
                with self.account.lock:
                    self.catch_up()
                    reply = handler(call, *arguments)
        except Refusal as refusal:
            return self.refuse(call, refusal)
        except MALFORMED as error:
            return self.refuse(call, Refusal(400, describe(error)))
        return reply if isinstance(reply, Reply) else json_reply(reply)

    def catch_up(self) -> None:
        self.account.catch_up()

    def admit(self, call: Call) -> None:
        keys = (call.headers.get(name, "").removeprefix("Bearer ") for name in self.key_headers)
        if not any(key.startswith("sim-") for key in keys):
            raise Refusal(*self.bad_key)

    def refuse(self, call: Call, refusal: Refusal) -> Reply:
        return json_reply(self.error(refusal.status, refusal.message, refusal.code), refusal.status)

    def error(self, status: int, message: str, code: str | None) -> Json:
        kind = (
            "server_error"
            if status >= 500
            else "rate_limit_error"
            if status == 429
            else "invalid_request_error"
        )
        return {"error": {"message": message, "type": kind, "param": None, "code": code}}

    def error_of(self, done: Completion) -> Json:
        return self.error(done.answer.status, done.answer.message, done.answer.code)

    def answer_now(
        self, call: Call, format: str, model: str | None = None, body: Json | None = None
    ) -> Reply:
        """An ordinary call, outside any batch."""
        body = call.json() if body is None else body
        row = self.read(call, format, body, model or body["model"], None)
        require(not row.problem, row.problem or "")
        done = self.account.run(row, batched=False)
        require(done.ok, done.answer.message, done.answer.status, done.answer.code)
        return Reply(b"" if done.answer.missing else self.line(row, self.render(format, done, call.base_url)))

    # Requests

    def read(self, call: Call | None, format: str, body: Json, model: str, custom_id: str | None) -> Row:
        prompt, problem = Prompt(""), None
        try:
            prompt = FORMATS[format].read(body)
            prompt.model, prompt.body = model, body
            require(not body.get("stream"), "The simulator does not stream, and batches cannot.")
            limit = prompt.max_tokens
            require(
                limit is None or (isinstance(limit, int) and limit > 0),
                "The output limit must be at least 1.",
            )
            self.check(prompt, format, call.headers if call else {})
        except (Refusal, *MALFORMED) as error:
            problem = describe(error)
        prompt.vendor, prompt.model, prompt.custom_id, prompt.body = self.name, model, custom_id, body
        return Row(prompt, format, problem)

    def check(self, prompt: Prompt, format: str, headers: dict[str, str]) -> None:
        """Raise a `Refusal` for a request that this vendor would not run."""

    def check_schema(self, rules: schema_rules.Rules, schema: Json | None) -> None:
        if schema is not None and (problem := schema_rules.schema_problem(rules, schema)):
            raise Refusal(400, problem)

    def check_fields(self, body: Json, unknown: Iterable[str]) -> None:
        for name in unknown:
            require(name not in body, f"Unsupported parameter: '{name}'.")

    def parse_lines(self, data: bytes) -> Iterator[tuple[int, Json]]:
        if not data.strip():
            raise Failure("empty_file", "The input file is empty.")
        for number, line in enumerate(data.splitlines(), 1):
            try:
                yield number, dict(from_json(line, cache_strings="keys").items())
            except (ValueError, AttributeError):
                raise Failure("invalid_json_line", f"Line {number} is not a JSON object.", number) from None

    def validate(self, rows: Sequence[Row]) -> None:
        """Raise the `Failure` of a batch that does not pass validation."""
        if len(rows) > self.max_requests:
            raise Failure("too_many_tasks", f"A batch takes at most {self.max_requests:,} requests.")
        seen = set()
        for number, row in enumerate(rows, 1):
            if not row.id or not isinstance(row.id, str):
                raise Failure("missing_required_parameter", f"Line {number} has no id.", number)
            if row.id in seen:
                raise Failure("duplicate_custom_id", f"The custom_id '{row.id}' is used twice.", number)
            if "[sim:invalid]" in row.prompt.text:
                raise Failure(
                    "invalid_request", self.name_invalid(row, number, "The request is not valid."), number
                )
            seen.add(row.id)

    def name_invalid(self, row: Row, number: int, reason: str) -> str:
        return f"Line {number}: {reason}"

    # Batches

    def batch_id(self) -> str:
        return f"batch_{self.account.new_id()}"

    def open(self, rows: Iterable[Row], fields: Json, model: str = "") -> Batch:
        """Create a batch. One that does not pass validation is created too, and fails."""
        batch = Batch(self.batch_id(), self.name, self.account.now(), [], model, fields)
        try:
            batch.rows = list(rows)
            self.validate(batch.rows)
        except Failure as failure:
            batch.failure = failure.with_traceback(None)
            self.on_invalid(batch.failure)
        batch.model = model or (batch.rows[0].prompt.model if batch.rows else "")
        if not batch.failure and (excess := self.account.over_quota(batch)):
            self.on_quota(batch, excess)
        self.account.start(batch, keeps_expired=self.keeps_expired)
        return batch

    def on_invalid(self, failure: Failure) -> None:
        """Raise a `Refusal` if this vendor checks a batch before creating it."""

    def on_quota(self, batch: Batch, excess: Failure) -> None:
        raise Refusal(429, excess.message, excess.code)

    def foreign_batch(self, size: int, model: str) -> Batch:
        tag = f"foreign-{self.account.new_id()[:8]}"
        prompts = (
            Prompt(f"{tag} {n}", vendor=self.name, model=model, custom_id=f"{tag}-{n}") for n in range(size)
        )
        rows = [Row(prompt, self.text_format) for prompt in prompts]
        batch = Batch(
            self.batch_id(), self.name, self.account.now(), rows, model, self.foreign_fields(tag), True
        )
        self.account.start(batch, keeps_expired=self.keeps_expired)
        return batch

    def foreign_fields(self, tag: str) -> Json:
        return {}

    def batch(self, id: str) -> Batch:
        batch = self.account.stored_batches.get(id)
        if batch is None or batch.vendor != self.name or batch.deleted:
            raise Refusal(404, f"No batch found with id '{id}'.")
        return batch

    def polled(self, id: str) -> Batch:
        batch = self.batch(id)
        batch.odd_polls -= 1
        return batch

    def newest_first(self) -> list[Batch]:
        batches = reversed(self.account.stored_batches.values())
        return [batch for batch in batches if batch.vendor == self.name and not batch.deleted]

    def phase(self, batch: Batch, *, new: bool = False) -> str:
        """One of the account's statuses, or "new" in the reply to a create, or "cancelling"."""
        if new:
            return "new"
        return "cancelling" if batch.cancelled and not batch.ended else batch.status

    def status(self, batch: Batch, names: dict[str, str], *, new: bool = False) -> str:
        phase = self.phase(batch, new=new)
        return batch.odd_status if batch.odd_status and phase == "running" else names.get(phase, phase)

    def keeps_results(self, batch: Batch) -> bool:
        if batch.status == "failed":
            return batch.done > 0
        return {"cancelled": self.keeps_cancelled, "expired": self.keeps_expired}.get(
            batch.status, batch.ended
        )

    def result_rows(self, batch: Batch) -> list[Row]:
        """The rows that get a line, those that never ran included."""
        return [row for row in batch.order if not (row.completion and row.completion.answer.missing)]

    def event(self, batch: Batch) -> Delivery | None:
        """The webhook event for an ended batch, if one is due."""
        return None

    # Replies

    def render(self, format: str, done: Completion, base_url: str) -> Json:
        return FORMATS[format].render(done)

    def line(self, row: Row, value: Json) -> bytes:
        encoded = to_json(value)
        return (
            encoded[: len(encoded) * 2 // 3] if row.completion and row.completion.answer.broken else encoded
        )

    def embedded(self, row: Row, done: Completion, base_url: str) -> Any:
        """A reply body inside a larger JSON document, where a broken one can only be a string."""
        body = self.render(row.format, done, base_url)
        return self.line(row, body).decode(errors="ignore") if done.answer.broken else body

    def page_limit(self, asked: str | None, default: int, most: int) -> int:
        limit = int(asked or default)
        require(1 <= limit <= most, f"The page size must be from 1 to {most}.")
        return min(limit, self.account.page_size or limit)

    def page_from(
        self, items: Sequence[Item], token: str | None, limit: int
    ) -> tuple[Sequence[Item], str | None]:
        """A page of a list that only grows at its end, and the token of the next."""
        start = int(token or 0)
        return items[start : start + limit], str(start + limit) if start + limit < len(items) else None

    def page_after(
        self, batches: Sequence[Batch], after: str | None, limit: int
    ) -> tuple[Sequence[Batch], str | None]:
        """A page of batches that follow an id, and the id that the next page follows."""
        ids = [batch.id for batch in batches]
        require(not after or after in ids, f"No batch found with id '{after}'.")
        page, more = self.page_from(batches, str(ids.index(after) + 1) if after else None, limit)
        return page, page[-1].id if more else None

    def listing(
        self, batches: Sequence[Batch], after: str | None, limit: int, show: Callable[[Batch], Json]
    ) -> Json:
        page, more = self.page_after(batches, after, limit)
        return {
            "data": [show(batch) for batch in page],
            "first_id": page[0].id if page else None,
            "last_id": page[-1].id if page else None,
            "has_more": more is not None,
        }

    # Files

    def file_id(self) -> str:
        return f"file-{self.account.new_id()[:22]}"

    def store(self, purpose: str, filename: str, id: str | None = None, **fields: Any) -> File:
        file = File(id or self.file_id(), self.name, purpose, filename, self.account.now(), **fields)
        self.files[file.id] = file
        return file

    def file(self, id: str, status: int = 404) -> File:
        require(id in self.files, f"No such File object: {id}", status)
        return self.files[id]

    def download(self, file: File) -> Reply:
        return Reply(file.write() if file.write else file.data, content_type="application/octet-stream")

    def link(self, done: Completion, base_url: str) -> str:
        self._linked[done.id] = done.prompt.text
        return f"{base_url}{self.base_path}/generated/{done.id}.png"

    @route("GET", r"/generated/{}\.png", "media", public=True)
    def generated_image(self, call: Call, id: str) -> Reply:
        require(id in self._linked, "This link has expired.", 404)
        return Reply(picture(self._linked[id]), content_type="image/png")
