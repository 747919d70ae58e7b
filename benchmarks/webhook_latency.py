"""From a vendor's webhook to the `then` task, with a 15-minute poll interval, on the Redis at localhost."""

import logging
import statistics
import tempfile
import time
from pathlib import Path

from tests.contrib.webhooks.served import MODELS, served, start

ROUNDS = 5


def latency(cluster, model):
    (batch,) = start(cluster, [model])
    cluster.sim.duration = 0
    sent_at = time.time()
    cluster.sim.deliver_webhooks()
    return cluster.wait_for("then", batch)[0]["at"] - sent_at


def main():
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as folder, served(Path(folder)) as cluster:
        for model in MODELS:
            seconds = [latency(cluster, model) for _ in range(ROUNDS)]
            print(f"{model:32} median {statistics.median(seconds):.2f} s, worst {max(seconds):.2f} s")


if __name__ == "__main__":
    main()
