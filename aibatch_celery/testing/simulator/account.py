"""Batches, files, quotas and the bill, in no vendor's format. Time passes only when it is looked at."""

import random
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from .answers import Answer, Completion, Json, Prompt, Respond, complete

ENDINGS = ("completed", "failed", "expired", "cancelled")


@dataclass(slots=True)
class Row:
    prompt: Prompt
    # The name of the format that its reply takes.
    format: str
    # Why the vendor refuses it.
    problem: str | None = None
    completion: Completion | None = None

    @property
    def id(self) -> str:
        return self.prompt.custom_id or ""


@dataclass(eq=False)
class Failure(Exception):
    """Why a whole batch fails."""

    code: str
    message: str
    line: int | None = None


@dataclass(eq=False)
class Batch:
    id: str
    vendor: str
    created_at: float
    rows: list[Row] = field(repr=False)
    model: str = ""
    # The vendor's own fields: those of the create call, and the ids of result files.
    fields: Json = field(default_factory=dict, repr=False)
    foreign: bool = False
    duration: float = 0.0
    # "running", or one of ENDINGS.
    status: str = "running"
    cancelled_at: float | None = None
    ended_at: float | None = None
    deleted: bool = False
    failure: Failure | None = None
    # The rows in the order they run and come back; at most `runnable` of them will.
    order: list[Row] = field(default_factory=list, repr=False)
    runnable: int = 0
    ending: str = "completed"
    completions: list[Completion] = field(default_factory=list, repr=False)
    failed: int = 0
    odd_status: str | None = None
    odd_polls: int = 0
    notified: bool = False

    @property
    def size(self) -> int:
        return len(self.rows)

    @property
    def done(self) -> int:
        return len(self.completions)

    @property
    def succeeded(self) -> int:
        return self.done - self.failed

    @property
    def ended(self) -> bool:
        return self.status != "running"

    @property
    def cancelled(self) -> bool:
        return self.cancelled_at is not None

    @property
    def custom_ids(self) -> list[str]:
        return [row.id for row in self.rows]

    @property
    def bodies(self) -> list[Json]:
        return [row.prompt.body for row in self.rows]

    @property
    def tokens(self) -> int:
        return sum(row.prompt.tokens for row in self.rows)


@dataclass(eq=False)
class File:
    id: str
    vendor: str
    purpose: str
    filename: str
    created_at: float
    data: bytes = field(default=b"", repr=False)
    # A result file is written each time it is downloaded, so that it takes no memory.
    write: Callable[[], Iterable[bytes]] | None = field(default=None, repr=False)
    expires_at: float | None = None
    pending: bool = False

    @property
    def content(self) -> bytes:
        return b"".join(self.write()) if self.write else self.data

    @cached_property
    def size(self) -> int:
        return sum(map(len, self.write())) if self.write else len(self.data)


class Charge(NamedTuple):
    vendor: str
    model: str
    batch: bool
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    reasoning_tokens: int


class Quota(NamedTuple):
    tokens: int | None = None
    batches: int | None = None
    requests: int | None = None


class Ending(NamedTuple):
    status: str
    done: int
    vendor: str | None
    failure: Failure
    polls: int


class Account:
    def __init__(
        self,
        clock: Callable[[], float],
        duration: float | Callable[[Batch], float],
        respond: Respond | None,
        page_size: int | None,
        seed: int,
    ) -> None:
        self.clock, self.respond, self.page_size = clock, respond, page_size
        self.skew = 0.0
        self.bedrock_minimum = 100
        self.s3_endpoint: str | None = None
        self.lock = threading.RLock()
        self.random = random.Random(seed)
        self.stored_batches: dict[str, Batch] = {}
        self.stored_files: defaultdict[str, dict[str, File]] = defaultdict(dict)
        self._duration = duration
        self._running: list[Batch] = []
        self._endings: list[Ending] = []
        self._quotas: dict[str, Quota] = {}
        self._attempts: Counter[str] = Counter()
        self._billed: Counter[str] = Counter()
        self._charges: list[Charge] = []

    @property
    def duration(self) -> float | Callable[[Batch], float]:
        """Seconds from a batch's creation to its end. Setting it also retimes the running batches."""
        return self._duration

    @duration.setter
    def duration(self, duration: float | Callable[[Batch], float]) -> None:
        with self.lock:
            self.catch_up()
            self._duration = duration
            for batch in self._running:
                self._time(batch)

    @property
    def billed(self) -> Counter[str]:
        """How many times each prompt text has been paid for."""
        with self.lock:
            self.catch_up()
            return self._billed.copy()

    @property
    def billed_usage(self) -> list[Charge]:
        with self.lock:
            self.catch_up()
            return self._charges.copy()

    def batches(self, vendor: str | None = None) -> list[Batch]:
        """Every batch ever created, oldest first."""
        with self.lock:
            self.catch_up()
            return [batch for batch in self.stored_batches.values() if vendor in (None, batch.vendor)]

    def files(self, vendor: str) -> list[File]:
        """The files that the vendor holds now."""
        with self.lock:
            return list(self.stored_files[vendor].values())

    def quota(
        self, vendor: str, tokens: int | None = None, batches: int | None = None, requests: int | None = None
    ) -> None:
        """Limit what may be enqueued at once. Tokens are counted for each model apart."""
        self._quotas[vendor] = Quota(tokens, batches, requests)

    def end_next(
        self,
        status: str,
        *,
        done: int = 0,
        vendor: str | None = None,
        code: str | None = None,
        message: str | None = None,
        polls: int = 2,
    ) -> None:
        """Make the next batch end `failed`, `expired` or `cancelled` after `done` requests.

        Any other status is shown as it is while the batch runs, and for at least `polls` retrieves.
        """
        failure = Failure(code or "server_error", message or "The simulator failed this batch.")
        with self.lock:
            self._endings.append(Ending(status, done, vendor, failure, polls))

    def now(self) -> float:
        return self.clock() + self.skew

    def new_id(self) -> str:
        return f"{self.random.getrandbits(128):032x}"

    def over_quota(self, batch: Batch) -> Failure | None:
        quota = self._quotas.get(batch.vendor, Quota())
        queued = [batch, *(other for other in self._running if other.vendor == batch.vendor)]
        same_model = (other for other in queued if other.model == batch.model)
        if quota.tokens is not None and sum(other.tokens for other in same_model) > quota.tokens:
            return Failure(
                "token_limit_exceeded",
                f"Enqueued token limit reached for {batch.model}. Limit: {quota.tokens:,} enqueued tokens.",
            )
        if quota.requests is not None and sum(other.size for other in queued) > quota.requests:
            message = f"Enqueued request limit reached. Limit: {quota.requests:,} enqueued requests."
            return Failure("request_limit_exceeded", message)
        if quota.batches is not None and len(queued) > quota.batches:
            return Failure("batch_limit_exceeded", f"Too many concurrent batches. Limit: {quota.batches:,}.")
        return None

    def start(self, batch: Batch, *, keeps_expired: bool) -> None:
        self.stored_batches[batch.id] = batch
        self._time(batch)
        if batch.failure:
            batch.order = batch.rows
            batch.status, batch.ended_at = "failed", batch.created_at
            return
        self._plan(batch)
        if batch.ending == "expired" and not keeps_expired:
            batch.runnable = 0
        self._running.append(batch)

    def extend(self, batch: Batch, rows: list[Row]) -> None:
        """Add requests to a batch that is never sealed."""
        batch.rows += rows
        batch.order += self._shuffled(rows)
        batch.runnable += len(rows)
        if batch.status == "completed":
            batch.status, batch.ended_at = "running", None
            self._running.append(batch)

    def cancel(self, batch: Batch) -> None:
        """Stop a batch. It shows as cancelling until the next call."""
        if not batch.ended and not batch.cancelled:
            batch.cancelled_at = self.now()

    def catch_up(self) -> None:
        """Run every request whose time has come."""
        now = self.now()
        for batch in self._running.copy():
            self._advance(batch, now)
        self._running = [batch for batch in self._running if not batch.ended]

    def run(self, row: Row, *, batched: bool) -> Completion:
        prompt = row.prompt
        with self.lock:
            prompt.attempt = self._attempts[prompt.text] = self._attempts.get(prompt.text, 0) + 1
        if row.problem:
            done = complete(prompt, Answer("", status=400, code="invalid_request", message=row.problem))
        else:
            done = complete(prompt, self._chosen(prompt))
        done.id, done.created, done.batched = self.new_id(), int(self.now()), batched
        if done.ok and not done.answer.missing:
            with self.lock:
                self._billed[prompt.text] = self._billed.get(prompt.text, 0) + 1
                self._charges.append(Charge(prompt.vendor, prompt.model, batched, *done.usage))
        row.completion = done
        return done

    def _chosen(self, prompt: Prompt) -> str | Json | Answer | None:
        try:
            return self.respond(prompt) if self.respond else None
        except Exception as error:
            # Left as it is, a KeyError or the like would be taken for a malformed request.
            raise RuntimeError("The simulator's respond function raised.") from error

    def _time(self, batch: Batch) -> None:
        batch.duration = self._duration(batch) if callable(self._duration) else self._duration

    def _shuffled(self, rows: list[Row]) -> list[Row]:
        order = self.random.sample(rows, len(rows))
        return order[::-1] if all(a is b for a, b in zip(order, rows, strict=True)) else order

    def _plan(self, batch: Batch) -> None:
        shuffled = self._shuffled(batch.rows)
        expiring = [row for row in shuffled if "[sim:expire]" in row.prompt.text]
        running = [row for row in shuffled if "[sim:expire]" not in row.prompt.text] if expiring else shuffled
        batch.order, batch.runnable = running + expiring, len(running)
        batch.ending = "expired" if expiring else "completed"
        ending = next((ending for ending in self._endings if ending.vendor in (None, batch.vendor)), None)
        if ending is None or batch.foreign:
            return
        self._endings.remove(ending)
        if ending.status not in ENDINGS:
            batch.odd_status, batch.odd_polls = ending.status, ending.polls
        elif ending.status != "completed":
            batch.ending, batch.runnable = ending.status, min(ending.done, batch.runnable)
            batch.failure = ending.failure if ending.status == "failed" else None

    def _advance(self, batch: Batch, now: float) -> None:
        if batch.cancelled:
            batch.status, batch.ended_at, batch.odd_status = "cancelled", batch.cancelled_at, None
            return
        elapsed = max(now - batch.created_at, 0)
        is_over = elapsed >= batch.duration
        due = batch.runnable if is_over else min(batch.runnable, int(batch.size * elapsed / batch.duration))
        for row in batch.order[batch.done : due]:
            done = self.run(row, batched=True)
            batch.completions.append(done)
            batch.failed += not done.ok
        if is_over and batch.odd_polls <= 0:
            batch.status, batch.ended_at = batch.ending, batch.created_at + batch.duration
            batch.odd_status = None
            if batch.status == "cancelled":
                batch.cancelled_at = batch.ended_at
