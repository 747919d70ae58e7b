"""The ledger that shares one account's quota among batches and workers."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from .backoff import Pace
from .provider import Limits


class Seat(NamedTuple):
    batch_id: str
    tokens: int
    taken_at: float


class Waiter(NamedTuple):
    rank: float
    """When it joined the line, or was last served. The lowest goes first."""
    until: float
    """It loses its place if it has not asked again by then."""


@dataclass(slots=True, kw_only=True)
class Ledger:
    learned: float | None = None
    """The enqueued tokens that the vendor seems to allow."""
    learned_by: str | None = None
    """The batch that was last seated or refused."""
    proven: int = 0
    """The largest part that the vendor has lately taken."""
    successes: int = 0
    """Since the last refusal."""
    paused_until: float = 0
    pauses: int = 0
    audited_at: float = 0
    seats: dict[str, Seat] = field(default_factory=dict)
    """The parts in flight, by token."""
    line: dict[str, Waiter] = field(default_factory=dict)

    @property
    def in_flight(self) -> int:
        return sum(seat.tokens for seat in self.seats.values())

    def next_in_line(self, now: float) -> str | None:
        self.line = {batch_id: waiter for batch_id, waiter in self.line.items() if waiter.until > now}
        return min(self.line, key=lambda batch_id: self.line[batch_id].rank, default=None)

    def admit(self, token: str, wanted: Seat, limits: Limits, patience: float) -> int:
        """Seat the part and say how many of its tokens may go, or put its batch in line and say 0."""
        now = wanted.taken_at
        if token in self.seats:
            return self.seats[token].tokens
        if not self.seats and self.next_in_line(now) is None and self.learned_by != wanted.batch_id:
            # What an earlier job met may have been a passing refusal, and a new probe costs nothing.
            self.learned, self.proven = None, 0
        limit = min(self.learned or math.inf, limits.max_enqueued_tokens or math.inf)
        tokens = max(1, int(min(wanted.tokens, limit)))
        if (
            now >= self.paused_until
            and self.next_in_line(now) in (None, wanted.batch_id)
            and len(self.seats) < (limits.max_in_flight or math.inf)
            and (not self.seats or self.in_flight + tokens <= limit)
        ):
            self.seats[token] = wanted._replace(tokens=tokens)
            self.learned_by = wanted.batch_id
            self.line.pop(wanted.batch_id, None)
            return tokens
        rank = self.line[wanted.batch_id].rank if wanted.batch_id in self.line else now
        self.line[wanted.batch_id] = Waiter(rank, max(now, self.paused_until) + patience)
        return 0

    def refused(self, token: str, seat: Seat, *, splittable: bool, pace: Pace) -> None:
        batch_id, tokens, now = seat
        self.seats.pop(token, None)
        self.learned_by, self.successes = batch_id, 0
        if self.seats:
            # The limit lies between what is in flight and what was asked.
            self.learned = max(self.in_flight, (self.in_flight + tokens) / 2)
        elif splittable:
            self.proven = self.proven if self.proven < tokens else 0
            self.learned = max(tokens / 2, self.proven)
        else:
            # Size is not the cause, so wait and start again from the full size.
            self.learned = None
            self.paused_until = now + pace.doubled(self.pauses, luck=0)
            self.pauses += 1

    def vacate(self, token: str, *, accepted: bool, now: float) -> None:
        seat = self.seats.pop(token, None)
        if seat is None or not accepted:
            return
        self.pauses, self.proven = 0, max(self.proven, seat.tokens)
        if self.learned:
            # Ever faster, so that a limit that was learned too low is soon left behind.
            self.learned += seat.tokens * 2 ** min(self.successes, 4) / 4
            self.successes += 1
        # A batch that has just been served goes behind the others, so a huge job cannot starve a small one.
        if seat.batch_id in self.line:
            self.line[seat.batch_id] = self.line[seat.batch_id]._replace(rank=now)
