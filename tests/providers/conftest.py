import threading
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from botocore.loaders import create_loader

from aibatch_celery.providers.registry import build_provider
from aibatch_celery.testing.simulator import Simulator
from tests.support.world import World

shared_loader = cache(create_loader)


class VendorWorld(World):
    """Bedrock, which needs the socket, takes jobs of any size here."""

    def __init__(self, **settings):
        super().__init__(on_socket=True, providers={"bedrock": {"min_requests": 1}}, **settings)
        self.sim.bedrock_minimum = 1
        for name in self.providers.keys() - {"bedrock"}:
            self.providers[name]["transport"] = self.sim.transport

    def configure(self, name, **settings):
        self.providers[name].update(settings)
        self.restart()


@pytest.fixture(autouse=True)
def _read_aws_models_once(monkeypatch):
    monkeypatch.setattr("botocore.session.create_loader", shared_loader)


@pytest.fixture
def make_world():
    return VendorWorld


@pytest.fixture
def world():
    with VendorWorld() as made:
        yield made


@pytest.fixture
def sim():
    with Simulator() as simulator:
        simulator.bedrock_minimum = 1
        yield simulator


@pytest.fixture
def connect(sim):
    return lambda vendor, **settings: build_provider(vendor, sim.providers(vendor)[vendor] | settings)


@pytest.fixture
def serve():
    """Starts servers on loopback. `reply(handler)` gives a status, headers and a body."""
    servers = []

    def start(reply):
        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                server.seen.append(self)
                status, headers, body = reply(self)
                self.send_response(status)
                for name, value in {"Content-Length": len(body), **headers}.items():
                    if value is not None:
                        self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(body)

            do_POST = do_GET

            def log_message(self, *_):
                pass

        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.seen, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        servers.append(server)
        return server

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()
