"""A message only wakes a batch, so losing or repeating one changes nothing."""

import time

from tests.support.cluster import until
from tests.support.servers import RabbitServer, RedisServer

FOREVER = float("inf")
ANSWERS = ["Answer to: a", "Answer to: b"]
SHORT_LEASE = {"aibatch_lease_seconds": 1}


def calls(sim, operation):
    return sum(call.operation == operation for call in sim.calls)


def test_a_worker_killed_while_it_holds_the_waiting_message_loses_nothing(make_cluster, sim):
    # Redis would hand that message out again only after an hour.
    cluster = make_cluster(broker="redis", **SHORT_LEASE)
    sim.duration = FOREVER
    worker = cluster.start_worker(pool="prefork")
    batch = cluster.submit(["a", "b"])
    until(lambda: calls(sim, "retrieve"))
    cluster.kill(worker)
    sim.duration = 0
    cluster.start_worker()
    assert cluster.delivered(batch) == ANSWERS


def test_a_worker_killed_while_the_vendor_stalls_on_create_buys_nothing_twice(make_cluster, sim):
    cluster = make_cluster(broker="rabbitmq", **SHORT_LEASE)
    models = ["openai:gpt-5-mini", "anthropic:claude-haiku-4-5", "openrouter:openai/gpt-5-mini"]
    sim.inject("create", "stall", after=True, times=3, seconds=100)
    worker = cluster.start_worker(pool="threads", concurrency=3)
    batches = {model: cluster.submit([f"{model} a", f"{model} b"], model) for model in models}
    until(lambda: len(sim.batches()) == 3)
    cluster.kill(worker)
    assert [batch.refresh().parts[0].state for batch in batches.values()] == ["creating"] * 3
    cluster.start_worker()
    for model, batch in batches.items():
        assert cluster.delivered(batch) == [f"Answer to: {model} a", f"Answer to: {model} b"]
    assert calls(sim, "create") == 3


def test_a_purged_queue_loses_nothing(make_cluster):
    cluster = make_cluster(broker="rabbitmq", **SHORT_LEASE)
    batch = cluster.submit(["a", "b"])
    assert cluster.app.control.purge() == 1
    cluster.start_worker()
    assert cluster.delivered(batch) == ANSWERS


def test_a_wiped_broker_loses_nothing_with_an_sql_store(make_cluster, sim):
    with RedisServer() as redis:
        cluster = make_cluster(broker=redis.url, **SHORT_LEASE)
        sim.duration = FOREVER
        worker = cluster.start_worker()
        batch = cluster.submit(["a", "b"])
        until(lambda: calls(sim, "retrieve"))
        redis.kill()
        cluster.kill(worker)
        redis.start()
        assert redis.client().dbsize() == 0
        sim.duration = 0
        cluster.start_worker()
        assert cluster.delivered(batch) == ANSWERS


def test_redelivery_by_redis_leaves_one_chain_of_polls(make_cluster, sim):
    cluster = make_cluster(broker="redis", aibatch_lease_seconds=60)
    cluster.config["broker_transport_options"] |= {
        "visibility_timeout": 0.3,
        "unacked_restore_interval": 0.1,
        "unacked_restore_throttle": 1,
        "unacked_mutex_expire": 1,
    }
    sim.duration = FOREVER
    workers = [cluster.start_worker(pool="prefork") for _ in range(2)]
    batch = cluster.submit(["a", "b"], every=(1.2, 1.2))
    until(lambda: calls(sim, "retrieve") == 2)
    sim.duration = 0
    assert cluster.delivered(batch) == ANSWERS
    log = cluster.log()
    assert f"[{batch.task_id}] ignored" in log, "Redis made no copy, so this shows nothing"
    # One turn creates, and each of the others polls once.
    assert log.count(f"[{batch.task_id}] retry") == calls(sim, "retrieve")
    assert [worker.poll() for worker in workers] == [None, None]


def test_a_wait_past_max_countdown_is_spent_in_the_store_and_outlasts_consumer_timeout(make_cluster, sim):
    with RabbitServer(consumer_timeout=2.5) as rabbit:
        cluster = make_cluster(broker=rabbit.url, aibatch_max_countdown=0.5)
        sim.duration = 1
        worker = cluster.start_worker(pool="prefork")
        batch = cluster.submit(["a", "b"], every=(4, 4))
        assert cluster.delivered(batch) == ANSWERS
        assert (worker.poll(), calls(sim, "retrieve")) == (None, 1)
        assert (batch.finished_at - batch.created_at).total_seconds() >= 4
        assert "PRECONDITION_FAILED" not in cluster.log()


def test_a_backlog_of_ten_leases_gets_few_copies(make_cluster):
    lease = 0.3
    cluster = make_cluster(broker="redis", aibatch_lease_seconds=lease, aibatch_sweep_interval=0.02)
    # It sweeps, but takes nothing from the batch's queue.
    cluster.start_worker("-Q", "elsewhere")
    batch = cluster.submit(["a", "b"])
    started_at = time.monotonic()
    time.sleep(10 * lease)
    with cluster.app.connection_for_write() as connection:
        copies = connection.default_channel.queue_declare(cluster.name).message_count - 1
    # Copies go out after 1, 2, 4, 8... leases.
    assert 1 <= copies <= int((time.monotonic() - started_at) / lease + 1).bit_length()
    cluster.config["aibatch_lease_seconds"] = 5
    cluster.start_worker()
    assert cluster.delivered(batch) == ANSWERS


def test_the_sweep_task_wakes_a_batch_whose_message_was_lost(make_cluster):
    cluster = make_cluster(broker="redis", aibatch_sweep_interval=3600, **SHORT_LEASE)
    cluster.start_worker("-Q", "beat")
    batch = cluster.submit(["a", "b"])
    assert cluster.app.control.purge() == 1
    cluster.app.control.add_consumer(cluster.name)
    time.sleep(1.2)
    assert batch.refresh().status == "pending"
    cluster.app.send_task("aibatch_celery.sweep", queue="beat")
    assert cluster.delivered(batch) == ANSWERS


def test_a_pool_child_forked_during_a_sweep_inherits_no_held_lock(make_cluster):
    cluster = make_cluster(broker="redis", aibatch_lease_seconds=0.002, aibatch_sweep_interval=0.01)
    # No worker takes these, so the sweeper is always sending them again.
    for number in range(3):
        cluster.submit([f"prompt {number}"], queue="nowhere")
    options = ["--max-tasks-per-child=1", "-I", "tests.workers.slow_sweep"]
    cluster.start_worker(*options, pool="prefork")
    until(lambda: "the sweeper holds the lock" in cluster.log())
    for _ in range(2):
        cluster.task("echo").delay()
    assert len({event["pid"] for event in cluster.wait_for("echo", count=2, timeout=30)}) == 2
