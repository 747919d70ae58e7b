import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from aibatch_celery.providers.registry import build_provider
from aibatch_celery.testing.simulator import Simulator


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
