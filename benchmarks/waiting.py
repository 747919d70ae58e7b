"""What batches cost a real worker while the vendor is still at work."""

import time
from contextlib import ExitStack
from statistics import median

from redis import Redis

from aibatch_celery.engine import records
from aibatch_celery.engine.names import new_batch_id
from aibatch_celery.testing.simulator import provider_settings
from aibatch_celery.worker.bus import POLL_TASK

from .app import make_app
from .cases import SHARED, Case, ticket
from .meter import cpu_seconds
from .processes import Failed, redis_server, scratch_folder, traffic, until, worker
from .trial import sqlite_in
from .vendor import simulator

POLLERS, POLL_EVERY, POLL_WINDOW = 10, 0.1, 4
# Two of Kombu's looks for unacknowledged messages, and four sweeps.
IDLE_WINDOW = 20


def config_for(broker_url, simulator_url, **settings):
    """With no store named, the store is the broker."""
    own = {"providers": provider_settings(simulator_url, "openai"), **settings}
    return {"broker_url": broker_url, **{f"aibatch_{name}": value for name, value in own.items()}}


def batch_at_vendor(app):
    batch = app.aibatch.submit([ticket(0)], model=Case.model, **SHARED)
    until(lambda: batch.advance().parts[0].provider_batch_id, "the batch to be sent")
    return batch


def copy_batch(app, batch, count, *, in_store):
    """Copies of a sent batch, as a poll would leave them, since sending each would take minutes."""
    engine = app.aibatch.engine
    record = records.find(engine, batch.id)
    batch.forget(force=True)
    wait = engine.settings.poll_max_interval if in_store else engine.settings.max_countdown
    due = record.wake.due = record.parts[0].due = time.time() + wait
    record.wake.sweep_at = due if in_store else due + engine.settings.lease_seconds
    with app.producer_or_acquire() as producer:
        for _ in range(count):
            record.id = new_batch_id(time.time())
            if not records.write(engine, record, 0):
                raise Failed("a copy of the batch was not stored")
            if not in_store:
                arguments, left = (record.id, record.wake.generation), due - time.time()
                poll = app.tasks[POLL_TASK]
                poll.apply_async(arguments, task_id=record.task_id, countdown=left, producer=producer)


def share_of_core(count):
    """By where the batches wait, each on a worker of its own with default settings, over the same seconds.

    A batch spends its first three waits in countdowns, which the worker holds, and later ones in the store.
    """
    with ExitStack() as stack:
        url, workers = stack.enter_context(simulator("inf")), {}
        for place in ("store", "countdown", "nowhere"):
            broker_url = stack.enter_context(redis_server())
            config = config_for(broker_url, url)
            workers[place] = stack.enter_context(worker(config))
            app, broker = stack.enter_context(make_app(config)), Redis.from_url(broker_url)
            if place != "nowhere":
                copy_batch(app, batch_at_vendor(app), count, in_store=place == "store")
            if place == "countdown":
                until(lambda: broker.hlen("unacked") >= count, "the worker to hold every message")  # noqa: B023
        time.sleep(2)
        polls, before = traffic(url)["polls"], {place: cpu_seconds(pids) for place, pids in workers.items()}
        time.sleep(IDLE_WINDOW)
        if traffic(url)["polls"] != polls:
            raise Failed("a batch was polled while all should have waited")
        return {place: (cpu_seconds(pids) - before[place]) / IDLE_WINDOW for place, pids in workers.items()}


def empty_polls(repeats):
    """A worker's CPU seconds for one poll: the bare task's, and ours on each store."""
    kinds = ("bare", "Redis", "SQLite")
    samples = [[cpu_of_poll(kind) for kind in kinds] for _ in range(repeats)]
    return dict(zip(kinds, map(median, zip(*samples, strict=True)), strict=True))


def cpu_of_poll(kind):
    with scratch_folder() as folder, simulator("inf") as url, redis_server() as broker_url:
        settings = {"poll_interval": POLL_EVERY, "poll_max_interval": POLL_EVERY}
        if kind == "SQLite":
            settings["store_backend"] = sqlite_in(folder)
        config = config_for(broker_url, url, **settings)
        with make_app(config) as app:
            if kind == "bare":
                at_vendor = [batch_at_vendor(app).parts[0].provider_batch_id for _ in range(POLLERS)]
                Redis.from_url(broker_url).flushall()
                for batch_id in at_vendor:
                    app.tasks["bare_poll"].delay(f"{url}/openai/v1/batches/{batch_id}", POLL_EVERY)
            else:
                for number in range(POLLERS):
                    app.aibatch.submit([ticket(number)], model=Case.model, **SHARED)
        with worker(config) as pids:
            until(lambda: traffic(url)["polls"] > 5 * POLLERS, "the first polls")
            polls, cpu = traffic(url)["polls"], cpu_seconds(pids)
            time.sleep(POLL_WINDOW)
            return (cpu_seconds(pids) - cpu) / (traffic(url)["polls"] - polls)
