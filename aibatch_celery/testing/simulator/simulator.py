"""The simulator as a test or a developer drives it."""

import time
from collections.abc import Callable
from email.utils import formatdate
from typing import Any, NamedTuple, Self

from . import webhooks
from .account import Account, Batch
from .answers import Json, Respond
from .faults import Fault, Faults
from .server import Server, Transport
from .vendors import VENDORS
from .vendors.base import Vendor
from .wire import Call, Refusal, Reply, json_reply

IN_PROCESS_URL = "http://simulator.invalid"


class LoggedCall(NamedTuple):
    vendor: str
    operation: str
    headers: dict[str, str]
    method: str
    path: str


def provider_settings(url: str, *names: str) -> dict[str, Json]:
    """The `aibatch_providers` setting for a simulator at `url`: for the vendors named, or all."""
    if unknown := set(names) - VENDORS.keys():
        raise ValueError(f"The simulator has no vendor {min(unknown)!r}; it has {', '.join(VENDORS)}.")
    return {name: VENDORS[name].settings(f"{url.rstrip('/')}/{name}") for name in names or VENDORS}


class Simulator(Account):
    """Every vendor's batch API, with made-up answers, a bill and faults on demand."""

    def __init__(
        self,
        *,
        duration: float | Callable[[Batch], float] = 0.0,
        clock: Callable[[], float] = time.time,
        respond: Respond | None = None,
        page_size: int | None = None,
        seed: int = 0,
        s3_endpoint: str | None = None,
    ) -> None:
        super().__init__(clock, duration, respond, page_size, seed)
        if s3_endpoint and not webhooks.is_loopback(s3_endpoint):
            raise ValueError("s3_endpoint must be a loopback URL, such as a moto server's.")
        self.s3_endpoint = s3_endpoint
        self.vendors: dict[str, Vendor] = {name: vendor(self) for name, vendor in VENDORS.items()}
        self.calls: list[LoggedCall] = []
        self.transport = Transport(self.handle)
        self._faults = Faults()
        self._server: Server | None = None

    def serve(self, host: str = "127.0.0.1", port: int = 0) -> Self:
        """Start listening. Use it in a `with` block, or call `stop()`."""
        if self._server:
            raise RuntimeError(f"The simulator is already serving at {self.url}.")
        self._server = Server(host, port, self.handle)
        return self

    def stop(self) -> None:
        if self._server:
            self._server.stop()
            self._server = None

    def __enter__(self) -> Self:
        return self if self._server else self.serve()

    def __exit__(self, *exception: object) -> None:
        self.stop()

    @property
    def url(self) -> str:
        """Where it listens; while it does not, an address that only `transport` can reach."""
        return self._server.url if self._server else IN_PROCESS_URL

    def providers(self, *names: str, in_process: bool = False) -> dict[str, Json]:
        """The `aibatch_providers` setting that leads here."""
        if not self._server and (not in_process or "bedrock" in names):
            raise RuntimeError("Call serve() first. Every vendor but Bedrock also takes in_process=True.")
        settings = provider_settings(self.url, *names)
        for name, setting in settings.items():
            if in_process and name != "bedrock":
                setting["transport"] = self.transport
        if not self._server:
            settings.pop("bedrock", None)
        elif self.s3_endpoint and "bedrock" in settings:
            settings["bedrock"]["s3_url"] = self.s3_endpoint
        return settings

    def inject(
        self,
        operation: str,
        fault: int | str,
        *,
        vendor: str | None = None,
        times: int | None = 1,
        **options: Any,
    ) -> None:
        """Make the next `times` calls of an operation fail; with `times=None`, all until `clear_faults()`."""
        self._faults.add(Fault(operation, fault, vendor, times, **options))

    def random_faults(self, rate: float, seed: int = 0) -> None:
        """Strike this share of calls with a 5xx, a hang-up or a cut download."""
        self._faults.at_random(rate, seed)

    @property
    def pending_faults(self) -> list[Fault]:
        """The injected faults that have yet to strike."""
        return self._faults.planned.copy()

    def clear_faults(self) -> None:
        self._faults.clear()

    def foreign_batch(self, vendor: str, size: int, model: str = "foreign-model") -> Batch:
        """Create a batch as another application on the same account would."""
        with self.lock:
            self.catch_up()
            return self.vendors[vendor].foreign_batch(size, model)

    def webhook(self, vendor: str, url: str, secret: str | None = None) -> None:
        """Register the account's webhook at a vendor."""
        if not webhooks.is_loopback(url):
            raise ValueError("The simulator sends webhooks only to loopback URLs.")
        self.vendors[vendor].webhook = webhooks.Webhook(url, secret)

    def pending_webhooks(self) -> list[tuple[Batch, webhooks.Delivery]]:
        """The signed events of ended batches that no receiver has taken yet."""
        ended = (batch for batch in self.batches() if batch.ended and not batch.notified)
        return [(batch, event) for batch in ended if (event := self.vendors[batch.vendor].event(batch))]

    def deliver_webhooks(self) -> int:
        """Send the pending events and count those that were taken. The rest stay pending."""
        pending = self.pending_webhooks()
        for batch, delivery in pending:
            batch.notified = webhooks.send(delivery)
        return sum(batch.notified for batch, _ in pending)

    def handle(self, call: Call, sleep: Callable[[float], None]) -> Reply:
        """Answer one call, from the socket or the transport."""
        if (call.vendor, call.path) == ("_sim", "/billed"):
            return json_reply(dict(self.billed))
        vendor = self.vendors.get(call.vendor)
        if vendor is None:
            return json_reply({"error": {"message": f"Paths start with one of: {', '.join(VENDORS)}."}}, 404)
        try:
            route, arguments = vendor.find_route(call)
        except Refusal as refusal:
            return vendor.refuse(call, refusal)
        self.calls.append(LoggedCall(call.vendor, route.operation, call.headers, call.method, call.path))

        def work() -> Reply:
            return vendor.serve(call, route, arguments)

        fault = self._faults.take(call.vendor, vendor.operations(route, arguments))
        reply = fault.strike(work, lambda refusal: vendor.refuse(call, refusal), sleep) if fault else work()
        reply.headers["date"] = formatdate(self.now(), usegmt=True)
        return reply
