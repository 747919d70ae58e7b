"""Submitting the jobs while breaking things, then leaving the workers in peace to finish."""

import os
import random
import signal
import threading
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice
from typing import NamedTuple

import psutil

from aibatch_celery.core.errors import StoreError
from tests.chaos import jobs
from tests.support.cluster import Cluster
from tests.support.servers import PostgresServer, RabbitServer, RedisServer

SETUPS = {"redis": "Redis as broker and store", "rabbitmq": "RabbitMQ with PostgreSQL"}
WORKERS = 3
CALLBACK_WAIT = 30
VENDOR_FAULT_RATE = 0.05

# The defaults, some twenty times faster. A pause outlasts the lease, but not the lease and the grace
# together: a create frozen for longer than that, between its last check and the wire, can be bought twice.
LEASE, GRACE, PAUSE = 3, 6, (3.5, 5.5)
SETTINGS = {
    "aibatch_lease_seconds": LEASE,
    "aibatch_create_grace_seconds": GRACE,
    "aibatch_sweep_interval": 0.5,
    "aibatch_poll_interval": 1,
    "aibatch_poll_max_interval": 4,
    "aibatch_max_countdown": 2.5,
    "broker_connection_max_retries": None,
}
REDIS_REDELIVERY = {"visibility_timeout": 8, "unacked_restore_interval": 1, "unacked_restore_throttle": 1}
# A worker killed while restoring keeps this lock, by default for five minutes.
REDIS_REDELIVERY["unacked_mutex_expire"] = 2


class Plan(NamedTuple):
    batches: int = 200
    kills: int = 100
    pauses: int = 12
    restarts: int = 3
    seed: int = 1
    seconds: int = 600
    """After this long the run ends, and what is unfinished counts as lost."""


@contextmanager
def chaos(setup, plan, folder):
    """Yields the finished run, with its servers still up."""
    with ExitStack() as stack:
        if setup == "redis":
            broker = store = stack.enter_context(RedisServer(persistent=True))
            settings = {**SETTINGS, "broker_transport_options": REDIS_REDELIVERY}
        else:
            broker, store = stack.enter_context(RabbitServer()), stack.enter_context(PostgresServer())
            settings = SETTINGS
        sim = stack.enter_context(jobs.simulator(plan.seed))
        cluster = Cluster(
            folder,
            sim,
            broker=broker.url,
            aibatch_store_backend=store.url,
            aibatch_providers=jobs.provider_settings(sim, "none"),
            aibatch_prices=jobs.price_settings(),
            **settings,
        )
        stack.callback(cluster.close)
        run = Run(plan, cluster, broker)
        run.play()
        yield run


class Run:
    def __init__(self, plan, cluster, broker):
        self.plan, self.cluster, self.sim, self.broker = plan, cluster, cluster.sim, broker
        self.jobs = list(islice(jobs.jobs(), plan.batches))
        self.done = Counter()
        self.seconds = 0
        self._random = random.Random(plan.seed)
        self._started_at = time.monotonic()
        self._workers = {}
        self._ready = set()
        self._paused_until = {}

    def play(self):
        plan = self.plan
        self.sim.random_faults(VENDOR_FAULT_RATE, seed=plan.seed)
        blows = [self._kill] * plan.kills + [self._pause] * plan.pauses
        self._random.shuffle(blows)
        for number in range(plan.restarts):
            blows.insert((number + 1) * len(blows) // (plan.restarts + 1), self._restart_broker)
        for number, blow in enumerate(blows):
            # The last tenth of the blows fall on batches that are ending.
            self._submit(up_to=round(plan.batches * (number + 1) / (0.9 * len(blows))))
            if self._wait(lambda: len(self._targets()) >= WORKERS - 1):
                blow()
                self._wait(seconds=0.3)
        self._submit(up_to=plan.batches)
        self._wait(self._all_have_finished, every=1)
        self._wait(self._all_callbacks_ran, seconds=CALLBACK_WAIT, every=1)
        self.seconds = time.monotonic() - self._started_at

    def _submit(self, up_to):
        for job in [job for job in self.jobs[:up_to] if job.batch is None]:
            task, vendor = self.cluster.task, job.model.partition(":")[0]
            # The key makes it safe to try again, later, after the store was down.
            with suppress(StoreError):
                batch = self.cluster.submit(job.prompts, job.model, **job.options)
                job.batch = batch.each(task("handle"), 5) if job.flavour in ("each", "retries") else batch
            if self._random.random() < 0.15:
                fault = self._random.choice([502, "hangup"])
                self.sim.inject("create", fault, vendor=vendor, after=self._random.random() < 0.7)
                self.done["unclear creates"] += 1
            if self._random.random() < 0.3 and job.flavour != "paced":
                self.sim.foreign_batch(vendor, jobs.SIZE, jobs.MODELS[vendor])
                self.done["foreign batches"] += 1

    def _kill(self):
        worker = self._victim()
        children = psutil.Process(worker.pid).children()
        if children and self._random.random() < 0.2:
            for child in children:
                with suppress(psutil.NoSuchProcess):
                    child.kill()
            self.done["kills of the pool alone"] += 1
        else:
            self.cluster.kill(worker)
        self.done["kills"] += 1

    def _pause(self):
        worker, seconds = self._victim(), self._random.uniform(*PAUSE)

        def resume():
            with suppress(ProcessLookupError):
                os.killpg(worker.pid, signal.SIGCONT)

        os.killpg(worker.pid, signal.SIGSTOP)
        threading.Timer(seconds, resume).start()
        self._paused_until[worker] = time.monotonic() + seconds
        self.done["pauses"] += 1

    def _restart_broker(self):
        self.broker.kill()
        self._submit(up_to=sum(job.batch is not None for job in self.jobs) + 2)
        self._wait(seconds=1)
        self.broker.start()
        self.done["broker restarts"] += 1

    def _victim(self):
        """Mostly a worker that has just called a vendor, so that the blow lands in the middle of a turn."""
        operation = self._random.choice(["create", "create", "download", "retrieve"])
        targets, seen, give_up = self._targets(), len(self.sim.calls), time.monotonic() + 1
        while time.monotonic() < give_up:
            for call in self.sim.calls[seen:]:
                if call.operation == operation and (worker := targets.get(call.headers.get("x-worker"))):
                    time.sleep(self._random.choice([0, 0, 0.05]) * self._random.random())
                    self.done["blows aimed at a vendor call"] += 1
                    return worker
            time.sleep(0.002)
        return self._random.choice(list(targets.values()))

    def _targets(self):
        for name in self._workers.keys() - self._ready:
            if " ready." in (self.cluster.folder / f"worker{name}.log").read_text():
                self._ready.add(name)
        return {
            name: worker
            for name, worker in self._workers.items()
            if name in self._ready and self._paused_until.get(worker, 0) < time.monotonic()
        }

    def _supervise(self):
        for name, worker in list(self._workers.items()):
            if worker.poll() is not None:
                self.done["workers that exited by themselves"] += worker.returncode != -signal.SIGKILL
                with suppress(ProcessLookupError):
                    os.killpg(worker.pid, signal.SIGKILL)
                del self._workers[name]
        while len(self._workers) < WORKERS:
            name = str(len(self.cluster.workers))
            self.cluster.config["aibatch_providers"] = jobs.provider_settings(self.sim, name)
            self._workers[name] = self.cluster.start_worker(pool="prefork", concurrency=2, wait=False)

    def _wait(self, condition=lambda: False, seconds=float("inf"), every=0.05):
        give_up = min(time.monotonic() + seconds, self._started_at + self.plan.seconds)
        while time.monotonic() < give_up:
            self._supervise()
            if condition():
                return True
            time.sleep(every)
        return False

    def _all_have_finished(self):
        def is_idle(batch):
            return batch.is_finished and not batch.next_poll_at

        return all(is_idle(job.batch) or is_idle(job.batch.refresh()) for job in self.jobs)

    def _all_callbacks_ran(self):
        ran = {event.get("task_id") for event in self.cluster.events()} | {None}
        return all(callback.task_id in ran for job in self.jobs for callback in job.batch.callbacks)
