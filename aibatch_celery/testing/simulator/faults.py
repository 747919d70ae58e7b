"""Faults that strike before or after the vendor does its work."""

import random
import threading
from collections.abc import Callable, Collection
from dataclasses import dataclass

from .wire import Hangup, Refusal, Reply

OPERATIONS = ("upload", "create", "retrieve", "list", "download", "cancel", "delete", "call")
# Reading a file's status or a listing of files, a generated image's link, and the model catalog.
OTHER_OPERATIONS = ("file", "media", "models")
NAMED_FAULTS = ("hangup", "stall", "cut", "redirect")


@dataclass(eq=False)
class Fault:
    operation: str
    fault: int | str
    vendor: str | None = None
    times: int | None = 1
    after: bool = False
    retry_after: float | str | None = None
    seconds: float = 30.0
    to: str = ""
    code: str | None = None
    message: str = "The simulator injected this fault."

    def __post_init__(self) -> None:
        if self.operation not in OPERATIONS + OTHER_OPERATIONS:
            raise ValueError(f"Unknown operation {self.operation!r}; use {OPERATIONS + OTHER_OPERATIONS}.")
        if not isinstance(self.fault, int) and self.fault not in NAMED_FAULTS:
            raise ValueError(f"Unknown fault {self.fault!r}; use an HTTP status or one of {NAMED_FAULTS}.")
        if self.fault == "redirect" and not self.to:
            raise ValueError("A redirect needs to=URL.")

    def strike(
        self, work: Callable[[], Reply], refuse: Callable[[Refusal], Reply], sleep: Callable[[float], None]
    ) -> Reply:
        done = work() if self.after else None
        match self.fault:
            case int(status):
                reply = refuse(Refusal(status, self.message, self.code))
                if self.retry_after is not None:
                    reply.headers["retry-after"] = str(self.retry_after)
                return reply
            case "stall":
                sleep(self.seconds)
                return done or work()
            case "cut":
                reply = done or work()
                reply.body = reply.read()
                reply.cut_at = len(reply.body) // 3
                return reply
            case "redirect":
                return Reply(status=307, headers={"location": self.to})
        raise Hangup


class Faults:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.planned: list[Fault] = []
        self._rate = 0.0
        self._random = random.Random(0)

    def add(self, fault: Fault) -> None:
        with self._lock:
            if fault.times != 0:
                self.planned.append(fault)

    def at_random(self, rate: float, seed: int) -> None:
        with self._lock:
            self._rate, self._random = rate, random.Random(seed)

    def clear(self) -> None:
        with self._lock:
            self.planned, self._rate = [], 0.0

    def take(self, vendor: str, operations: Collection[str]) -> Fault | None:
        with self._lock:
            for fault in self.planned:
                if fault.operation in operations and fault.vendor in (None, vendor):
                    if fault.times == 1:
                        self.planned.remove(fault)
                    elif fault.times is not None:
                        fault.times -= 1
                    return fault
            return self._draw(operations) if self._random.random() < self._rate else None

    def _draw(self, operations: Collection[str]) -> Fault:
        choices: list[int | str] = [500, 502, 503, "hangup"]
        if "download" in operations:
            choices += ["cut", "cut"]
        # An ordinary call whose reply is lost cannot be recovered by any client, so it only fails before.
        after = "call" not in operations and self._random.random() < 0.5
        return Fault(min(operations), self._random.choice(choices), after=after)
