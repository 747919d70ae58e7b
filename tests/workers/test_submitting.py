"""Submitting to real brokers, from several processes, and past a quota."""

import signal

import kombu.utils.functional
import pytest

from tests.support.app import make_app
from tests.support.needs import free_port
from tests.support.processes import FORKS, Forked
from tests.support.servers import RedisServer, clear_namespace, store_url


@pytest.fixture
def broker_waits(monkeypatch):
    """The pauses that Kombu makes between tries."""
    waits = []
    monkeypatch.setattr(kombu.utils.functional, "sleep", waits.append)
    return waits


@pytest.mark.parametrize("scheme", ["redis", "amqp"])
def test_submit_does_not_wait_for_a_broker_that_is_down(make_cluster, broker_waits, caplog, scheme):
    cluster = make_cluster(broker=f"{scheme}://127.0.0.1:{free_port()}")
    assert cluster.submit(["a"]).status == "pending"
    assert broker_waits == []
    assert "could not be queued" in caplog.text


def test_submit_returns_from_a_frozen_broker_and_the_sweeper_starts_the_batch(make_cluster, caplog):
    with RedisServer() as redis:
        cluster = make_cluster(broker=redis.url, broker_connection_timeout=0.3, aibatch_lease_seconds=600)
        redis.process.send_signal(signal.SIGSTOP)
        batch = cluster.submit(["a"])
        assert "could not be queued" in caplog.text
        redis.restart()
        cluster.config["broker_connection_timeout"] = 4
        cluster.start_worker()
        assert cluster.delivered(batch) == ["Answer to: a"]


def test_submit_reaches_the_second_broker_of_a_failover_list(make_cluster, broker_waits):
    with RedisServer() as redis:
        cluster = make_cluster(broker=f"redis://127.0.0.1:{free_port()}/0;{redis.url}")
        cluster.submit(["a"])
        assert (redis.client().llen(cluster.name), broker_waits) == (1, [])


def submit_with_key(config, events, barrier, ids):
    app = make_app(config, events)
    app.aibatch.estimate(["warm up"], model="openai:gpt-5-mini")
    barrier.wait()
    for number in range(3):
        batch = app.aibatch.submit([f"prompt {number}"], model="openai:gpt-5-mini", key=f"key {number}")
        ids.put((number, batch.then(app.tasks["save"].s()).id))


@pytest.mark.parametrize("store", ["sqlite", "redis", "postgres"])
def test_one_key_from_four_processes_at_once_is_one_batch(make_cluster, tmp_path, request, store):
    url = store_url(store, tmp_path)
    cluster = make_cluster(broker="redis", aibatch_store_backend=url)
    request.addfinalizer(lambda: clear_namespace(url, cluster.name))
    cluster.start_worker(wait=False)
    barrier, ids = FORKS.Barrier(4), FORKS.SimpleQueue()
    events = str(tmp_path / "events.jsonl")
    processes = [Forked(submit_with_key, cluster.config, events, barrier, ids) for _ in range(4)]
    assert [process.wait(60) for process in processes] == [0] * 4
    returned = sorted({ids.get() for _ in range(12)})
    assert [number for number, _ in returned] == [0, 1, 2]
    for number, batch_id in returned:
        assert cluster.delivered(cluster.client.find(batch_id)) == [f"Answer to: prompt {number}"]
    assert len(list(cluster.client.batches())) == len(cluster.sim.batches()) == 3


def test_polls_run_on_the_queue_asked_for_and_callbacks_on_their_own(make_cluster, sim):
    cluster = make_cluster(broker="redis", aibatch_queue="setting", aibatch_lease_seconds=600)
    sim.duration = 0.3
    batches = {
        "setting": cluster.submit(["setting"]),
        "keyword": cluster.submit(["keyword"], queue="keyword"),
        "chained": cluster.submit(["chained"]).on_queue("chained"),
    }
    pids = {queue: cluster.start_worker("-Q", queue, wait=False).pid for queue in (*batches, cluster.name)}
    for queue, batch in batches.items():
        assert cluster.delivered(batch) == [f"Answer to: {queue}"]
        polled_by = {e["pid"] for e in cluster.events(batch=batch) if e["event"] != "then"}
        assert polled_by == {pids[queue]}
        assert cluster.events("then", batch)[0]["pid"] == pids[cluster.name]


def test_three_jobs_of_ten_times_the_quota_finish_on_three_workers(make_cluster, sim):
    cluster = make_cluster(broker="redis", aibatch_poll_interval=0.05, aibatch_lease_seconds=10)
    jobs = [[f"job {job} request {number:03} ".ljust(40, ".") for number in range(100)] for job in range(3)]
    sim.quota("openai", tokens=100)
    sim.duration = 0.02
    for _ in range(3):
        cluster.start_worker(wait=False)
    batches = [cluster.submit(prompts) for prompts in jobs]
    for prompts, batch in zip(jobs, batches, strict=True):
        assert cluster.delivered(batch) == [f"Answer to: {prompt}" for prompt in prompts]
    assert sum(batch.tokens for batch in sim.batches() if batch.status == "completed") == 3 * 10 * 100
    assert "Traceback" not in cluster.log()
