"""What every provider must do, as pytest classes to inherit from.

class TestAcme(ProviderContract):
    provider, model, vendor = "acme", "acme-1", "openrouter"
"""

import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

import pytest
from pydantic import BaseModel

from ..batch import Batch
from ..core.request import Json
from .contract_rig import PATIENCE_SECONDS, Rig
from .simulator import Answer, Prompt, Simulator
from .simulator.vendors import VENDORS
from .simulator.vendors.base import Vendor

__all__ = ["DirectContract", "ProviderContract"]

_RIG = pytest.StashKey[Rig]()
_ACCOUNTS: Mapping[str, Json] = {"": {}, "-few": {"max_requests": 3}, "-small": {"max_bytes": 25_000}}
_FOREVER = float("inf")


class Verdict(BaseModel):
    summary: str
    urgent: bool


def questions(count: int, padding: int = 0) -> dict[str, str]:
    """Ids that no vendor would take, and text that needs escaping."""
    return {f"nº {n}/{count}": f'Question {n}: "ça va?"\n\\ 🙂{"." * padding}' for n in range(count)}


class _Contract:
    provider: ClassVar[str]
    """The `type` under test."""
    model: ClassVar[str]
    vendor: ClassVar[str | type[Vendor] | None] = None
    """Who plays the vendor: one of the simulator's, or your own. By default, the provider's namesake."""
    settings: ClassVar[Mapping[str, Any]] = {}
    """Added to the simulator's address and key. They must fit in JSON."""
    imports: ClassVar[Sequence[str]] = ()
    """Modules that register the provider, unless an entry point does."""

    rig: Rig
    sim: Simulator

    @classmethod
    def _vendor(cls) -> type[Vendor]:
        vendor = cls.vendor or cls.provider
        return VENDORS[vendor] if isinstance(vendor, str) else vendor

    @classmethod
    def _account(cls) -> str:
        return f"{cls.__module__}.{cls.__qualname__}"

    @classmethod
    def _accounts(cls, url: str) -> dict[str, Json]:
        vendor = cls._vendor()
        shared = {"type": cls.provider, **vendor.settings(f"{url}/{vendor.name}"), **cls.settings}
        return {cls._account() + suffix: shared | limits for suffix, limits in _ACCOUNTS.items()}

    @pytest.fixture(autouse=True)
    def _on_rig(self, request: pytest.FixtureRequest) -> Iterator[None]:
        self.rig = _shared_rig(request.session)
        self.rig.renew()
        self.sim, vendor = self.rig.sim, self._vendor()
        self.sim.vendors[vendor.name] = vendor(self.sim)
        yield
        print(self.rig.log())  # Shown if the test has failed.

    def submit(self, asked: Mapping[str, str], limits: str = "", **options: Any) -> Batch:
        return self.rig.submit(asked, model=f"{self._account()}{limits}:{self.model}", **options)

    def assert_paid_answers_arrived(self, batch: Batch, asked: Mapping[str, str]) -> list[str]:
        """Each answer is on its own request and was billed once, and nothing else was. Returns their ids."""
        assert self.rig.callbacks(batch) == ["then"], batch.error
        assert not self.sim.pending_faults, "An injected fault never struck."
        assert [result.id for result in batch.results()] == list(asked)
        answers = {result.id: result.text for result in batch.results().successful()}
        assert answers == {id: f"Answer to: {asked[id]}" for id in answers}
        billed = {text: times for text, times in self.sim.billed.items() if not text.startswith("foreign-")}
        assert billed == {asked[id]: 1 for id in answers}, "The bill differs from the answers."
        return list(answers)

    def assert_all_arrived(self, batch: Batch, asked: Mapping[str, str]) -> None:
        assert self.assert_paid_answers_arrived(batch, asked) == list(asked)

    def assert_rest_never_ran(self, batch: Batch, kind: str) -> None:
        errors = [result.error for result in batch.results().failed() if result.error]
        assert {(error.kind, error.never_ran) for error in errors} == {(kind, True)}
        assert batch.status == kind

    def test_the_whole_job_comes_back_in_order_with_its_usage(self) -> None:
        batch = self.submit(asked := questions(12), system="Be brief.")
        self.assert_all_arrived(batch, asked)
        assert (batch.status, batch.counts, len(batch.parts)) == ("completed", (12, 12, 0), 1)
        charges = self.sim.billed_usage
        assert batch.usage.input_tokens == sum(charge.input_tokens for charge in charges)
        assert batch.usage.output_tokens == sum(charge.output_tokens for charge in charges)
        assert {charge.batch for charge in charges} == {isinstance(self, ProviderContract)}

    def test_each_failure_stays_on_its_own_request(self) -> None:
        markers = [
            "fine",
            "reject",
            "error",
            "truncate",
            "off-schema",
            "fence",
            "refuse",
            "broken",
            "missing",
        ]
        batch = self.submit({marker: f"[sim:{marker}]" for marker in markers}, output=Verdict)
        assert self.rig.callbacks(batch) == ["then"], batch.error
        results = batch.results()
        assert {r.id: r.output.summary for r in results.successful()} == {
            "fine": "[sim:fine]",
            "fence": "[sim:fence]",
        }
        errors = {result.id: result.error for result in results if result.error}
        kinds = {marker: error.kind for marker, error in errors.items()}
        assert kinds.pop("refuse") in ("refused", "schema")  # Some vendors cannot mark a refusal.
        is_batch = isinstance(self, ProviderContract)
        assert kinds == {
            "reject": "errored",
            "error": "errored",
            "truncate": "truncated",
            "off-schema": "schema",
            "broken": "invalid" if is_batch else "errored",
            "missing": "missing" if is_batch else "errored",
        }
        assert (errors["reject"].retryable, errors["error"].retryable) == (False, True)
        assert "The simulator rejected this request." in errors["reject"].message
        assert set(self.sim.billed.values()) == {1}

    def test_a_job_is_split_by_count(self) -> None:
        batch = self.submit(asked := questions(7), "-few")
        self.assert_all_arrived(batch, asked)
        assert (len(batch.parts), max(part.requests for part in batch.parts)) == (3, 3)

    def test_a_job_is_split_by_bytes(self) -> None:
        self.sim.vendors[self._vendor().name].max_bytes = 26_000
        batch = self.submit(asked := questions(4, padding=10_000), "-small")
        self.assert_all_arrived(batch, asked)
        assert [part.requests for part in batch.parts] == [2, 2]


class ProviderContract(_Contract):
    """For a provider that has a batch API."""

    def half_done(self, asked: Mapping[str, str]) -> Batch:
        self.sim.duration = 200_000
        batch = self.submit(asked)
        self.rig.until(self.sim.batches, "the create")
        self.sim.batches()[0].created_at -= 100_001
        assert len(self.sim.billed) == len(asked) // 2
        return batch

    def test_an_expired_batch_delivers_what_the_vendor_kept(self) -> None:
        self.sim.end_next("expired", done=2)
        batch = self.submit(asked := questions(5))
        if self._vendor().keeps_expired:
            assert len(self.assert_paid_answers_arrived(batch, asked)) == 2
        else:
            assert self.rig.callbacks(batch) == ["catch"]
        self.assert_rest_never_ran(batch, "expired")

    def test_a_cancel_loses_nothing_that_was_paid_for(self) -> None:
        batch = self.half_done(asked := questions(6))
        (remote,) = self.sim.batches()
        self.rig.until(lambda: batch.refresh().parts[0].provider_batch_id, "the create's reply")
        batch.cancel()
        self.rig.until(
            lambda: remote.cancelled or "left to finish" in str(batch.refresh().warnings), "the cancel"
        )
        self.sim.duration = 0
        if remote.cancelled:
            assert len(self.assert_paid_answers_arrived(batch, asked)) == 3
            self.assert_rest_never_ran(batch, "cancelled")
        else:
            self.assert_all_arrived(batch, asked)

    def test_a_forced_cancel_stops_the_vendors_batch(self) -> None:
        self.sim.duration = _FOREVER
        batch = self.submit(questions(3))
        self.rig.until(self.sim.batches, "the create")
        assert self.rig.callbacks(batch.cancel(force=True)) == ["catch"]
        assert [remote.status for remote in self.sim.batches()] == ["cancelled"]
        self.assert_rest_never_ran(batch, "cancelled")

    def test_a_batch_whose_create_reply_was_lost_is_found_among_others_and_not_bought_again(self) -> None:
        self.sim.page_size = 2
        self.sim.inject("create", "hangup", after=True)
        self.sim.inject("list", 503, times=None)  # Until newer batches have pushed ours off the first page.
        batch = self.submit(asked := questions(3))
        self.rig.until(self.sim.batches, "the create")
        others = [self.sim.foreign_batch(self._vendor().name, 3, self.model) for _ in range(3)]
        self.sim.clear_faults()
        self.assert_all_arrived(batch, asked)
        assert not any(other.cancelled or other.deleted for other in others)

    def test_a_create_that_never_landed_is_made_again(self) -> None:
        self.sim.foreign_batch(self._vendor().name, 3, self.model)
        self.sim.inject("create", 502)
        batch = self.submit(asked := questions(3))
        self.assert_all_arrived(batch, asked)

    def test_a_cut_download_is_made_again(self) -> None:
        self.sim.inject("download", "cut", times=2)
        batch = self.submit(asked := questions(9))
        self.assert_all_arrived(batch, asked)

    def test_results_and_listings_are_read_to_their_last_page(self) -> None:
        self.sim.page_size = 2
        batch = self.submit(asked := questions(5))
        self.assert_all_arrived(batch, asked)
        for _ in range(4):
            self.sim.foreign_batch(self._vendor().name, 1)
        provider = self.rig.client.provider(self._account())
        if provider.recovery == "replay":  # It needs no listing.
            return
        listed, cursor = provider.list()
        while cursor and len(listed) <= 5:
            page, cursor = provider.list(cursor)
            listed += page
        assert sorted(remote.id for remote in listed) == sorted(remote.id for remote in self.sim.batches())


class DirectContract(_Contract):
    """For a provider that makes ordinary calls."""

    def assert_one_answer_is_lost_and_not_bought_again(self) -> None:
        batch = self.submit(asked := questions(4))
        assert self.rig.callbacks(batch) == ["then"], batch.error
        assert [result.error.code for result in batch.results() if result.error] == ["answer_lost"]
        assert self.sim.billed == dict.fromkeys(asked.values(), 1)

    def test_a_cancel_delivers_the_calls_in_flight_and_makes_no_more(self) -> None:
        called, cancelled = threading.Event(), threading.Event()

        def respond(prompt: Prompt) -> Answer:
            called.set()
            cancelled.wait(PATIENCE_SECONDS)
            return Answer()

        self.sim.respond = respond
        batch = self.submit(asked := questions(40))
        self.rig.until(called.is_set, "the first call")
        batch.cancel()
        cancelled.set()
        assert 0 < len(self.assert_paid_answers_arrived(batch, asked)) < 40
        self.assert_rest_never_ran(batch, "cancelled")
        assert "full price" in str(batch.warnings)

    def test_a_throttled_call_is_made_again(self) -> None:
        self.sim.inject("call", 429, retry_after=0, times=2)
        batch = self.submit(asked := questions(4))
        self.assert_all_arrived(batch, asked)

    def test_a_call_whose_reply_was_lost_is_not_bought_again(self) -> None:
        self.sim.inject("call", "hangup", after=True)
        self.assert_one_answer_is_lost_and_not_bought_again()

    def test_a_call_whose_reply_was_cut_is_not_bought_again(self) -> None:
        self.sim.inject("call", "cut")
        self.assert_one_answer_is_lost_and_not_bought_again()


def _shared_rig(session: pytest.Session) -> Rig:
    """One worker serves every contract of a test run, so it is given all their settings at its start."""
    stash = session.config.stash
    if _RIG not in stash:
        classes = dict.fromkeys(getattr(item, "cls", None) for item in session.items)
        contracts = [cls for cls in classes if cls and issubclass(cls, _Contract)]
        rig = Rig()
        session.config.add_cleanup(rig.close)
        rig.start_worker(
            {name: account for cls in contracts for name, account in cls._accounts(rig.url).items()},
            [module for cls in contracts for module in cls.imports],
        )
        stash[_RIG] = rig
    return stash[_RIG]
