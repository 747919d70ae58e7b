"""Callbacks on real brokers: confirmed, seen to run, and sent again when lost."""

import time

from celery import chain, chord, group

from tests.support.cluster import until


def states(batch):
    return [callback.state for callback in batch.refresh().callbacks if callback.event == "then"]


def test_a_callback_lost_with_its_worker_is_reported_and_can_be_sent_again(make_cluster):
    cluster = make_cluster(broker="rabbitmq")
    worker = cluster.start_worker(pool="threads", concurrency=2)
    # Acknowledged early, as Celery's tasks are by default.
    batch = cluster.client.submit(["a"], model="openai:gpt-5-mini", then=cluster.task("echo", sleep=600))
    (first,) = cluster.wait_for("echo_started")
    until(lambda: states(batch) == ["sent"] and batch.next_poll_at is None)
    # The worker acknowledges from its event loop, so let that come round.
    for _ in range(2):
        assert cluster.app.control.ping(limit=1, timeout=30)
    cluster.kill(worker)
    cluster.start_worker(pool="threads", concurrency=2)
    assert (states(batch), cluster.events("echo_started")) == (["sent"], [first])
    batch.resend()
    _, second = cluster.wait_for("echo_started", count=2)
    assert (second["task_id"], second["args"]) == (first["task_id"], [batch.id])
    assert cluster.sim.billed == {"a": 1}


def test_a_callback_lost_by_its_broker_is_reported_and_can_be_sent_again(make_cluster):
    cluster = make_cluster(broker="redis", aibatch_queue="polls", aibatch_retention_days=0)
    cluster.start_worker("-Q", "polls")
    batch = cluster.client.submit(["a"], model="openai:gpt-5-mini", then=cluster.task("echo"))
    until(lambda: states(batch) == ["sent"] and batch.next_poll_at is None)
    assert cluster.app.control.purge() == 1
    # Retention would have taken the batch by now, had its callback run.
    cluster.client.sweep()
    task_id = batch.resend().callbacks[0].task_id
    cluster.app.control.add_consumer(cluster.name)
    (then,) = cluster.wait_for("echo")
    assert (then["task_id"], batch.results()["0"].text) == (task_id, "Answer to: a")


def test_a_late_acked_callback_is_sent_again_once_redis_has_lost_it_and_not_while_it_waits(make_cluster):
    cluster = make_cluster(broker="redis", aibatch_queue="polls", aibatch_lease_seconds=0.5)
    cluster.start_worker("-Q", "polls")
    batch = cluster.submit(["a"])
    until(lambda: states(batch) == ["sent"] and batch.next_poll_at is None)
    (first,) = [callback for callback in batch.callbacks if callback.sent_at]
    time.sleep(1.5)
    assert first in batch.refresh().callbacks
    assert cluster.app.control.purge() == 1
    cluster.app.control.add_consumer(cluster.name)
    (then,) = cluster.wait_for("then")
    assert (then["task_id"], then["rows"][0][2]) == (first.task_id, "Answer to: a")


def test_a_part_that_ends_after_result_expires_still_brings_the_callback(make_cluster, sim):
    backend = {"result_backend": "redis://127.0.0.1:6379/0", "result_expires": 1}
    cluster = make_cluster(broker="redis", **backend)
    cluster.config["aibatch_providers"]["openai"]["max_requests"] = 1
    sim.duration = lambda batch: float("inf") if batch.rows[0].prompt.text == "b" else 0
    cluster.start_worker()
    batch = cluster.submit(["a", "b"])
    until(lambda: [part.state for part in batch.refresh().parts] == ["settled", "running"])
    time.sleep(1.2)
    sim.duration = 0
    assert cluster.delivered(batch) == ["Answer to: a", "Answer to: b"]


def test_a_callback_that_rabbitmq_does_not_confirm_is_kept_until_it_does(make_cluster, tmp_path):
    cluster = make_cluster(broker="rabbitmq", result_backend=f"db+sqlite:///{tmp_path}/results.sqlite3")
    full, room = f"{cluster.name}.full", 8
    limit = {"x-max-length": room, "x-overflow": "reject-publish"}
    queues = {cluster.name: {}, full: {"exchange": full, "routing_key": full, "queue_arguments": limit}}
    cluster.config["task_queues"] = cluster.app.conf.task_queues = queues
    for _ in range(room):
        cluster.task("echo", "filler").apply_async(queue=full)
    cluster.start_worker("-Q", cluster.name)

    def echo(name):
        return cluster.task("echo", name).set(queue=full)

    shapes = {
        "task": echo("task"),
        "chain": chain(echo("chain"), cluster.task("echo", "chain end")),
        "group": group(echo("group"), echo("group end")),
        "chord": chord([echo("chord")], cluster.task("echo", "chord end")),
    }
    batches = [cluster.client.submit([n], model="openai:gpt-5-mini", then=s) for n, s in shapes.items()]
    for batch in batches:
        until(lambda batch=batch: f"Batch {batch.id}: a callback could not be sent" in cluster.log())
        until(lambda batch=batch: states(batch) == ["due"])
    cluster.app.control.add_consumer(full)
    names = [event["args"][-1] for event in cluster.wait_for("echo", count=room + 7)]
    assert sorted(names) == sorted(["filler"] * room + [*shapes, "chain end", "group end", "chord end"])
    until(lambda: all(states(batch) == ["ran"] for batch in batches))
