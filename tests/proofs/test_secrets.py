"""Keys are in nothing that is stored, sent or shown, and prompts are in no log."""

import logging

import pytest

import aibatch_celery as aibatch
from aibatch_celery.core.pages import Page
from aibatch_celery.stores.memory import MemoryStore
from tests.support.world import prompts

KEY = "sim-a-very-secret-key"
PROMPT = "a confidential prompt"


class RecordingStore(MemoryStore):
    """Keeps all that was ever written, with pages unpacked."""

    def __init__(self):
        super().__init__()
        self.written = []

    def swap(self, key, version, data, **rest):
        pages = [Page(page) for page in (rest.get("pages") or {}).values()]
        self.written += [key, data, *((page.notes, page.lines) for page in pages)]
        return super().swap(key, version, data, **rest)


def logged(caplog):
    return caplog.text + repr([getattr(line, "aibatch", None) for line in caplog.records])


def test_a_key_that_the_vendor_echoes_is_in_no_store_message_log_error_or_repr(make_world, vendor, caplog):
    caplog.set_level(logging.DEBUG, "aibatch_celery")
    store, key_setting = RecordingStore(), "aws_secret_access_key" if vendor == "bedrock" else "api_key"
    world = make_world(vendor, {key_setting: KEY}, store=store, duration=10, max_poll_errors=2)
    world.sim.inject("create", 500, message=f"Trouble with {KEY}.")
    world.sim.inject("retrieve", 401, message=f"Incorrect API key provided: {KEY}.", times=None)
    batch = world.finish(prompts(2))
    with pytest.raises(aibatch.ProviderRefused) as raised:
        batch.raise_for_error()
    shown = [raised.value, batch, batch.parts, batch.history]
    world.sim.clear_faults()
    batch.resume()
    world.run()
    shown += [batch.results(), *batch.results(), world.client.provider(vendor), world.engine.settings]
    assert batch.status == "completed"
    assert KEY not in repr([shown, store.written, world.queue.calls, world.queue.messages]) + logged(caplog)


def test_each_change_of_state_is_logged_with_the_batch_id(make_world, caplog):
    caplog.set_level(logging.INFO, "aibatch_celery")
    world = make_world(duration=100, poll_timeout_hours=0.02)
    world.sim.inject("create", 502)
    batch = world.finish([PROMPT])
    batch.resume()
    world.run()
    batch.forget()
    lines = [line for line in caplog.records if line.name == "aibatch_celery"]
    assert all(line.aibatch["batch_id"] == batch.id and batch.id in line.getMessage() for line in lines)
    assert [line.aibatch["event"] for line in lines if line.aibatch["event"] != "status"] == [
        "submitted", "delayed", "not_created", "sent", "given_up", "finished", "callback_sent",
        "resumed", "settled", "finished", "callback_sent", "forgotten",
    ]  # fmt: skip
    assert PROMPT not in logged(caplog)


@pytest.mark.parametrize("status", [400, 403, 429, 500])
@pytest.mark.parametrize(
    ("vendor", "operation"),
    [("openai", "upload"), ("openai", "create"), ("openai", "retrieve"), ("deepseek", "call")],
)
def test_a_vendors_message_that_quotes_a_prompt_is_not_logged(make_world, vendor, operation, status, caplog):
    caplog.set_level(logging.DEBUG, "aibatch_celery")
    world = make_world(vendor, duration=10)
    world.sim.inject(operation, status, message=f"Cannot take {PROMPT!r}.")
    batch = world.finish([PROMPT])
    assert batch.id in caplog.text and PROMPT not in logged(caplog) + repr(batch.history)


def test_an_unforeseen_error_is_logged_by_its_type_and_place_and_not_its_words(world, caplog):
    def choke_once(request, body):
        world.tamper = None
        raise RuntimeError(PROMPT)

    world.tamper = choke_once
    assert world.finish([PROMPT]).status == "completed"
    assert "RuntimeError" in caplog.text and "choke_once" in caplog.text and PROMPT not in logged(caplog)
