"""Real worker processes on a real broker and store, against the simulator."""

import json
import os
import signal
import time
import uuid
from contextlib import suppress

from kombu import Exchange, Queue
from redis import Redis

from tests.support.app import make_app
from tests.support.needs import need_server
from tests.support.processes import start_celery

QUICK = {
    "aibatch_poll_interval": 0.1,
    "aibatch_poll_max_interval": 0.4,
    "aibatch_sweep_interval": 0.1,
    "aibatch_lease_seconds": 2,
    "aibatch_create_grace_seconds": 0.5,
    "aibatch_price_table": False,
}


def until(condition, timeout=60, what="the condition"):
    deadline = time.monotonic() + timeout
    while not (outcome := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.05)
    return outcome


def broker_config(kind, folder, name):
    """`kind` is "filesystem", the machine's "redis" or "rabbitmq", or the URL of a private server."""
    if kind == "filesystem":
        options = dict.fromkeys(("data_folder_in", "data_folder_out"), str(folder / "queue"))
        (folder / "queue").mkdir(exist_ok=True)
        options |= {"control_folder": str(folder / "control"), "polling_interval": 0.02}
        return {
            "broker_url": "filesystem://",
            "broker_transport": "aibatch_celery.testing.contract_rig:FolderTransport",
            "broker_transport_options": options,
        }
    if kind == "redis":
        need_server("Redis", 6379)
        options = {"global_keyprefix": name, "polling_interval": 0.1}
        return {"broker_url": "redis://127.0.0.1:6379/0", "broker_transport_options": options}
    if kind == "rabbitmq":
        need_server("RabbitMQ", 5672)
        return {"broker_url": "amqp://guest:guest@127.0.0.1:5672//"}
    return {"broker_url": kind}


class Cluster:
    """Other keywords are Celery settings. The store is a SQLite file unless they name one."""

    def __init__(self, folder, sim, *, broker="filesystem", **config):
        self.folder, self.sim = folder, sim
        self.name = f"t{uuid.uuid4().hex[:12]}"
        self.workers = []
        self._events = folder / "events.jsonl"
        self._events.touch()
        self.config = {
            **QUICK,
            **broker_config(broker, folder, self.name),
            "task_default_queue": self.name,
            "control_exchange": self.name,
            "event_exchange": f"{self.name}.events",
            "aibatch_namespace": self.name,
            "aibatch_store_backend": f"sqlite:///{folder}/store.sqlite3",
            "aibatch_providers": sim.providers(),
            **config,
        }
        self.app = make_app(self.config, str(self._events))
        self.client = self.app.aibatch

    def __enter__(self):
        return self

    def __exit__(self, kind, *error):
        self.close()
        if kind:
            print(self.log())

    def close(self):
        for worker in self.workers:
            self.kill(worker)
        with suppress(Exception):
            self._remove_queue()
        self.app.close()

    def start_worker(self, *arguments, pool="solo", concurrency=1, wait=True, env=None, fresh=False):
        """`fresh` starts a new interpreter, where the default forks one that has done its imports."""
        log = self.folder / f"worker{len(self.workers)}.log"
        words = ["worker", "-l", "INFO", "-n", f"w{len(self.workers)}@{self.name}"]
        words += ["-P", pool, "-c", str(concurrency)]
        words += ["--without-mingle", "--without-gossip", "--without-heartbeat", *arguments]
        # gevent must patch before anything is imported.
        worker = self.celery(*words, log=log, env=env, fresh=fresh or pool == "gevent" or bool(env))
        self.workers.append(worker)
        if wait:
            until(lambda: worker.poll() is not None or " ready." in log.read_text(), what="the worker")
            assert worker.poll() is None, log.read_text()
        return worker

    def celery(self, *words, log, env=None, fresh=False):
        """Start the `celery` command on this app. The caller ends it."""
        described = json.dumps([self.config, str(self._events)])
        environment = {**os.environ, "TEST_APP": described, **(env or {})}
        return start_celery(["-A", "tests.support.app", *words], environment, log, fresh=fresh)

    def kill(self, worker):
        """SIGKILL for the worker and its pool."""
        if worker.returncode is None:
            for send in (os.kill, os.killpg):
                with suppress(ProcessLookupError):
                    send(worker.pid, signal.SIGKILL)
            worker.wait()

    def task(self, name, *args, **kwargs):
        return self.app.tasks[name].s(*args, **kwargs)

    def submit(self, requests, model="openai:gpt-5-mini", **options):
        return (
            self.client.submit(requests, model=model, **options)
            .then(self.task("save"))
            .catch(self.task("alert"))
        )

    def events(self, name=None, batch=None):
        lines = self._events.read_text().split("\n")[:-1]
        events = (json.loads(line) for line in lines)
        return [
            e for e in events if name in (None, e["event"]) and (batch is None or e.get("batch") == batch.id)
        ]

    def wait_for(self, name, batch=None, count=1, timeout=60):
        until(lambda: len(self.events(name, batch)) >= count, timeout, f"{count} of {name}")
        return self.events(name, batch)

    def delivered(self, batch):
        """The answers that `then` read, having checked that it came once and each was bought once."""
        self.wait_for("then", batch)
        until(lambda: batch.refresh().next_poll_at is None, what="the last turn")
        (then,) = self.events("then", batch)
        answers = [text for _, _, text, _ in then["rows"]]
        billed = self.sim.billed
        assert [billed[answer.removeprefix("Answer to: ")] for answer in answers] == [1] * len(answers)
        return answers

    def log(self):
        return "\n".join(path.read_text() for path in sorted(self.folder.glob("worker*.log")))

    def _remove_queue(self):
        url = self.config["broker_url"]
        if url.startswith("redis"):
            with Redis.from_url(url) as server:
                for key in server.scan_iter(f"{self.name}*"):
                    server.delete(key)
        elif url.startswith("amqp"):
            with self.app.connection_for_write() as connection:
                channel = connection.ensure_connection(max_retries=0, timeout=1).default_channel
                for name in (self.name, *self.config.get("task_queues", ())):
                    Queue(name)(channel).delete()
                    Exchange(name)(channel).delete()
                for name in ("{}.pidbox", "reply.{}.pidbox", "{}.events"):
                    Exchange(name.format(self.name))(channel).delete()
