import logging

import pytest
from django.db import connections
from django.test import Client

from tests.support.world import prompts

URL = "/aibatch/webhooks/gateway/"


@pytest.fixture
def vendor():
    return Client(enforce_csrf_checks=True)


@pytest.mark.parametrize("url", [URL, URL.rstrip("/")])
def test_a_signed_event_needs_no_login_or_csrf_token_and_brings_then(make_world, vendor, url, monkeypatch):
    monkeypatch.setitem(connections.settings["default"], "ATOMIC_REQUESTS", True)
    hook = {"gateway": {"webhook_url": f"http://localhost{url}"}}
    world = make_world("django", providers=hook, duration=10, poll_interval=900)
    batch = world.submit(prompts(1), "gateway:openai/gpt-5-mini")
    world.run_for(20)
    ((_, event),) = world.sim.pending_webhooks()
    assert vendor.post(url, event.body + b" ", "application/json", headers=event.headers).status_code == 401
    assert vendor.post(url, b" " * 100_000, "application/json", headers=event.headers).status_code == 413
    assert vendor.get(url).status_code == 405
    world.run_for(1)
    assert world.fired("then") == []
    assert vendor.post(url, event.body, "application/json", headers=event.headers).status_code == 200
    world.run_for(1)
    assert world.fired("then") == [(batch.id,)]


def test_an_event_for_an_unknown_batch_is_put_off_without_mailing_the_admins(make_world, vendor, caplog):
    headers = {"x-ai-gateway-signature": f"t={make_world('django').now:.0f},v1=00"}
    event = {"type": "batch.completed", "data": {"jobId": "job_1"}}
    assert vendor.post(URL, event, "application/json", headers=headers).status_code == 503
    assert [record.levelno for record in caplog.records] == [logging.WARNING]
