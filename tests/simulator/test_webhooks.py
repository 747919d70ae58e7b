import hashlib
import hmac
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from aibatch_celery.testing.simulator.webhooks import is_loopback
from tests.simulator.drivers import drive


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.events.append((self.headers, self.rfile.read(int(self.headers["content-length"]))))
        self.send_response_only(self.server.status)
        self.end_headers()


@pytest.fixture
def receiver():
    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.events, server.status, server.url = [], 200, f"http://127.0.0.1:{server.server_port}/hook"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def signature(secret, sent_at, separator, body):
    digest = hmac.new(secret.encode(), f"{int(sent_at)}{separator}".encode() + body, hashlib.sha256)
    return f"t={int(sent_at)},v1={digest.hexdigest()}"


def test_an_event_is_sent_once_its_batch_ends_and_until_it_is_taken(sim, clock, receiver):
    sim.duration = 10
    sim.webhook("openrouter", receiver.url, "secret")
    drive(sim, "openrouter").create(["t"])
    assert (sim.deliver_webhooks(), receiver.events) == (0, [])
    clock.now += 10
    receiver.status = 500
    assert sim.deliver_webhooks() == 0
    receiver.status = 200
    assert [sim.deliver_webhooks(), sim.deliver_webhooks()] == [1, 0]
    headers, body = receiver.events[1]
    assert headers["x-openrouter-signature"] == signature("secret", clock.now, ",", body)


def test_the_gateway_signs_with_a_secret_that_only_its_start_reply_shows(sim, clock, receiver):
    driver = drive(sim, "gateway")
    started = driver.send(["t"], callbackUrl=receiver.url).json()
    secret = started["providerMetadata"]["gateway"]["asyncJob"]["webhookSigningSecret"]
    assert secret not in str(driver.retrieve(started["batchId"]))
    sim.deliver_webhooks()
    ((headers, body),) = receiver.events
    assert headers["x-ai-gateway-signature"] == signature(secret, clock.now, ".", body)


def test_only_loopback_addresses_may_receive_events(sim):
    assert all(map(is_loopback, ["http://127.0.0.1:1/", "http://localhost/", "http://[::1]/"]))
    assert not any(map(is_loopback, ["https://app.invalid/", "http://127.0.0.1.invalid/", "nonsense"]))
    with pytest.raises(ValueError, match="loopback"):
        sim.webhook("openai", "https://app.invalid/hook", "secret")
