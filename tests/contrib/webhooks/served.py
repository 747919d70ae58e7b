"""A real worker that polls every 15 minutes, and a Flask server that takes the simulator's webhooks."""

import threading
import time
from contextlib import contextmanager

from flask import Flask
from werkzeug.serving import make_server

from aibatch_celery.contrib.flask import AIBatch, webhooks
from aibatch_celery.testing.simulator import Simulator
from tests.support.cluster import Cluster, until

MODELS = [
    "openai:gpt-5-mini",
    "openrouter:openai/gpt-5-mini",
    "gemini:gemini-2.5-flash",
    "gateway:openai/gpt-5-mini",
]


@contextmanager
def served(folder):
    app = Flask(__name__)
    app.register_blueprint(webhooks, url_prefix="/aibatch")
    server = make_server("127.0.0.1", 0, app)
    with Simulator() as sim:
        providers = sim.providers(*(model.partition(":")[0] for model in MODELS))
        for name, settings in providers.items():
            url = f"http://127.0.0.1:{server.port}/aibatch/webhooks/{name}/"
            settings |= {"webhook_url": url, "webhook_secret": f"secret of {name}"}
            sim.webhook(name, url, settings["webhook_secret"])
        slow = {"aibatch_poll_interval": 900, "aibatch_poll_max_interval": 900, "aibatch_lease_seconds": 60}
        with Cluster(folder, sim, broker="redis", aibatch_providers=providers, **slow) as cluster:
            AIBatch(app, cluster.app)
            threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
            try:
                cluster.start_worker()
                yield cluster
            finally:
                server.shutdown()


def start(cluster, models):
    """Batches that are running at their vendors, and whose next poll is minutes away."""
    cluster.sim.duration = float("inf")
    batches = [cluster.submit({"a": model}, model) for model in models]
    until(lambda: all(b.refresh().next_poll_at.timestamp() > time.time() + 600 for b in batches))
    return batches
