import base64
import json
import time

import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aibatch_celery import StoreError
from aibatch_celery.contrib import webhooks
from aibatch_celery.contrib.webhooks import receive
from aibatch_celery.engine import links
from aibatch_celery.testing.simulator.webhooks import standard_signature, timed_signature
from tests.support.world import World, prompts

URL = "http://127.0.0.1/hook"
SECRET = "whsec_" + base64.b64encode(b"the signing key of the account").decode()
MODELS = {
    "openai": "gpt-5-mini",
    "azure": "gpt-5-mini",
    "openrouter": "openai/gpt-5-mini",
    "gemini": "gemini-2.5-flash",
    "gateway": "openai/gpt-5-mini",
}


class Scene(World):
    """A batch that has ended at its vendor, a quarter of an hour before its first poll."""

    def __init__(self, vendor, name=None, secret=SECRET):
        self.vendor, self.name = vendor, name or vendor
        settings = {"type": vendor, "webhook_url": URL, "webhook_secret": secret}
        super().__init__(providers={self.name: settings}, duration=10, poll_interval=900)
        self.sim.webhook(vendor, URL, SECRET)
        self.batch = self.submit(prompts(1), f"{self.name}:{MODELS[vendor]}")
        self.run_for(30)

    @property
    def event(self):
        ((_, delivery),) = self.sim.pending_webhooks()
        return delivery

    def deliver(self, body=None, headers=None):
        event = self.event
        headers = event.headers if headers is None else headers
        return receive(self.client, self.name, headers, event.body if body is None else body)

    def sign(self, body, secret=None, at=None):
        at = int(self.now if at is None else at)
        if self.vendor == "gateway":
            secret = secret or self.sim.batches()[0].fields["secret"]
            return {"x-ai-gateway-signature": timed_signature(secret, at, ".", body)}
        if self.vendor == "openrouter":
            return {"X-OpenRouter-Signature": timed_signature(secret or SECRET, at, ",", body)}
        return standard_signature(secret or SECRET, "wh_1", at, body)

    def state(self):
        return self.store.scan("", 99), list(self.queue.messages), len(self.sim.calls)

    def assert_then_follows(self):
        assert self.fired("then") == []
        self.run_for(1)
        assert self.fired("then") == [(self.batch.id,)]


@pytest.fixture(params=MODELS)
def scene(request):
    with Scene(request.param) as scene:
        yield scene


def test_a_signed_event_brings_then_at_once(scene):
    assert scene.deliver() == webhooks.ACCEPTED
    scene.assert_then_follows()


def test_forged_stale_and_oversized_deliveries_change_nothing(scene):
    body, before = scene.event.body, scene.state()
    padded = body + b" " * webhooks.MAX_BODY_BYTES
    assert scene.deliver(body + b" ") == webhooks.FORGED
    assert scene.deliver(headers=scene.sign(body, "another secret")) == webhooks.FORGED
    assert (
        scene.deliver(headers={k: v.split("v1")[0] for k, v in scene.sign(body).items()}) == webhooks.FORGED
    )
    assert scene.deliver(headers={}) == webhooks.STALE
    assert scene.deliver(headers=scene.sign(body, at=scene.now - 302)) == webhooks.STALE
    assert scene.deliver(headers=scene.sign(body, at=scene.now + 302)) == webhooks.STALE
    assert scene.deliver(padded, scene.sign(padded)) == webhooks.TOO_LARGE
    assert scene.state() == before
    assert scene.deliver(headers=scene.sign(body, at=scene.now - 298)) == webhooks.ACCEPTED


def test_a_repeated_event_changes_nothing_whatever_its_unsigned_headers_say(scene):
    scene.deliver()
    other_ids = {"x-openrouter-idempotency-key": "new", "x-ai-gateway-idempotency-key": "new"}
    for _ in ("before the poll", "after the end"):
        before = scene.state()
        assert scene.deliver() == scene.deliver(headers=scene.event.headers | other_ids) == webhooks.IGNORED
        assert scene.state() == before
        scene.run_for(5)
    assert len(scene.fired("then")) == 1


def test_an_event_is_only_a_hint_and_the_vendor_is_asked(scene):
    scene.sim.duration = float("inf")
    running = scene.submit(prompts(1, "slow"), f"{scene.name}:{MODELS[scene.vendor]}")
    scene.run_for(5)
    remote = scene.sim.batches()[1]
    body = json.dumps({"type": "batch.failed", "data": {"id": remote.id, "jobId": remote.id}}).encode()
    headers = scene.sign(body, remote.fields.get("secret"))
    assert receive(scene.client, scene.name, headers, body) == webhooks.ACCEPTED
    scene.run_for(1)
    assert (running.refresh().status, len(scene.calls("retrieve"))) == ("running", 1)


def test_a_store_that_is_down_asks_for_the_event_again(scene, monkeypatch):
    def fail(key):
        raise StoreError("down")

    monkeypatch.setattr(scene.store, "get", fail)
    assert scene.deliver().status == 503


@pytest.mark.parametrize("vendor", MODELS)
def test_an_event_that_overtakes_the_record_of_its_create_is_asked_for_again(vendor, monkeypatch):
    with Scene(vendor) as scene:
        scene.sim.duration, point, replies = 0, links.point, []

        def point_then_deliver(*arguments):
            point(*arguments)
            event = scene.sim.pending_webhooks()[1][1]
            replies.append(receive(scene.client, vendor, event.headers, event.body))

        monkeypatch.setattr(links, "point", point_then_deliver)
        scene.submit(prompts(1, "quick"), f"{vendor}:{MODELS[vendor]}")
        scene.run_for(5)
        assert replies == [webhooks.TRY_LATER]


def test_the_gateways_secret_is_never_shown_and_is_erased_at_the_end(caplog):
    caplog.set_level("DEBUG")
    with Scene("gateway") as scene:
        secret, batch = scene.sim.batches()[0].fields["secret"], scene.batch.refresh()
        assert secret in str(scene.state())
        shown = [batch, batch.parts, batch.history, scene.deliver(headers=scene.sign(b"")), scene.deliver()]
        scene.assert_then_follows()
        assert secret not in f"{shown} {caplog.text} {scene.state()}"


@pytest.mark.parametrize(
    ("body", "reply"),
    [
        (b'{"type":"response.completed","data":{"id":"resp_1"}}', webhooks.IGNORED),
        (b'{"type":"batch.completed","data":{"id":"batch_of_another_app"}}', webhooks.IGNORED),
        (b'{"type":"batch.completed","data":{"id":7}}', webhooks.MALFORMED),
        (b"[" * 60_000, webhooks.MALFORMED),
        (b"\xff", webhooks.MALFORMED),
    ],
    ids=["other type", "other batch", "wrong shape", "deep", "not text"],
)
def test_a_signed_body_that_names_no_batch_of_ours_changes_nothing(body, reply):
    with Scene("openai") as scene:
        before = scene.state()
        assert (scene.deliver(body, scene.sign(body)), scene.state()) == (reply, before)


def test_gemini_may_leave_the_prefix_off_its_id():
    with Scene("gemini") as scene:
        body = scene.event.body.replace(b'"batches/', b'"')
        assert body != scene.event.body
        scene.deliver(body, scene.sign(body))
        scene.assert_then_follows()


def test_the_address_names_the_account_and_its_secret_may_be_a_function():
    with Scene("openai", "europe", lambda: SECRET) as scene:
        event = scene.event
        assert receive(scene.client, "openai", event.headers, event.body) == webhooks.NO_SECRET
        for name in ("anthropic", "nobody"):
            assert receive(scene.client, name, event.headers, event.body) == webhooks.UNKNOWN
        assert scene.deliver() == webhooks.ACCEPTED


def test_openais_secret_defaults_to_the_variable_that_its_sdk_reads(monkeypatch):
    monkeypatch.setenv("OPENAI_WEBHOOK_SECRET", SECRET)
    with Scene("openai", secret=None) as scene:
        assert scene.deliver() == webhooks.ACCEPTED


@pytest.mark.parametrize("secret", [None, "", " ", "whsec_", "whsec_a", lambda: None])
def test_without_a_secret_a_signature_by_the_empty_key_is_refused(secret):
    with Scene("openai", secret=secret) as scene:
        assert scene.deliver(headers=scene.sign(scene.event.body, "whsec_")) == webhooks.NO_SECRET


def test_no_headers_that_a_stranger_sends_change_anything(scene):
    before, now = scene.state(), str(int(scene.now))
    value = st.text() | st.text().map(f"t={now},v1=".__add__) | st.just(now) | st.just("9" * 5000)

    @given(st.fixed_dictionaries(dict.fromkeys(scene.event.headers, value)))
    def check(headers):
        assert scene.deliver(headers=headers).status == 401

    check()
    assert scene.state() == before


@pytest.mark.parametrize("secret", [SECRET, "a plain secret"])
def test_we_accept_what_openais_sdk_accepts_and_nothing_else(secret):
    sdk = openai.OpenAI(api_key="none", base_url=URL, webhook_secret=secret)
    body, verdicts = b'{"type":"batch.completed","data":{"id":"batch_1"}}', set()
    with World(providers={"openai": {"webhook_secret": secret}}) as world:

        @given(
            st.sampled_from([secret, secret, "other"]),
            st.sampled_from([0, 0, -250, 250, -400, 400]),
            st.sampled_from(["{}", "v1,b2xk {}", "{} v1,b2xk", "{}x", "v2{}", ""]),
            st.sampled_from(["wh_1", "wh_1", "wh_2"]),
        )
        def check(signed_with, skew, form, event_id):
            world.now = time.time()
            headers = standard_signature(signed_with, "wh_1", int(world.now) + skew, body)
            headers |= {
                "webhook-id": event_id,
                "webhook-signature": form.format(headers["webhook-signature"]),
            }
            try:
                sdk.webhooks.verify_signature(body, headers)
                expected = 200
            except openai.InvalidWebhookSignatureError:
                expected = 401
            assert receive(world.client, "openai", headers, body).status == expected
            verdicts.add(expected)

        check()
    assert verdicts == {200, 401}
