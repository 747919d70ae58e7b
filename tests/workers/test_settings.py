"""What a worker makes of its settings, and what it shows of them."""

import json

from tests.support.cluster import until
from tests.support.servers import RedisServer


def test_a_misspelt_setting_stops_the_worker_and_is_named(make_cluster):
    cluster = make_cluster(aibatch_pol_interval=1)
    assert cluster.start_worker(wait=False).wait(60) != 0
    assert "aibatch_pol_interval is not a setting. Did you mean aibatch_poll_interval?" in cluster.log()
    assert " ready." not in cluster.log()


def test_a_worker_takes_from_the_environment_what_its_app_leaves_unset(make_cluster, monkeypatch, sim):
    cluster = make_cluster(broker="redis")
    batch = cluster.submit(["a"])
    monkeypatch.setenv("AIBATCH_PROVIDERS", json.dumps(cluster.config.pop("aibatch_providers")))
    monkeypatch.setenv("AIBATCH_STORE_BACKEND", cluster.config.pop("aibatch_store_backend"))
    monkeypatch.setenv("AIBATCH_NAMESPACE", "the-app-overrides-this")
    # Should the providers be missed, the call still stays on this machine.
    monkeypatch.setenv("OPENAI_BASE_URL", f"{sim.url}/nowhere")
    cluster.start_worker()
    assert cluster.delivered(batch) == ["Answer to: a"]


def test_a_worker_warns_of_a_redis_store_that_evicts_or_does_not_persist(make_cluster):
    with RedisServer(maxmemory="100mb", maxmemory_policy="allkeys-lru") as redis:
        cluster = make_cluster(broker=redis.url, aibatch_store_backend=None)
        cluster.start_worker()
        assert cluster.delivered(cluster.submit(["a"])) == ["Answer to: a"]
        warnings = [line for line in cluster.log().splitlines() if "WARNING" in line and "Redis at" in line]
        assert len(warnings) == 2
        assert "evicts keys" in warnings[0] and "does not persist" in warnings[1]


def test_keys_reach_no_message_store_log_or_report(make_cluster, sim, tmp_path):
    with RedisServer(persistent=True, requirepass="hunter2-redis") as redis:
        address = sim.url.replace("//", "//user:hunter2-url@")
        providers = {
            "openai": {
                **sim.providers()["openai"],
                "api_key": "sim-hunter2",
                "headers": {"x-team": "hunter2"},
            },
            "anthropic": {"base_url": f"{address}/anthropic?code=hunter2", "api_key": "hunter2-wrong"},
        }
        cluster = make_cluster(
            broker=redis.url.replace("//", "//:hunter2-redis@"),
            aibatch_store_backend=f"{redis.url}?password=hunter2-redis",
            aibatch_providers=providers,
        )
        sim.inject("retrieve", 503, message="No capacity for sim-hunter2.")
        cluster.start_worker("-l", "DEBUG", pool="prefork")
        refused = cluster.submit(["b"], "anthropic:claude-haiku-4-5")
        assert cluster.delivered(cluster.submit(["a"])) == ["Answer to: a"]
        cluster.wait_for("catch", refused)
        assert {call.headers.get("x-team") for call in sim.calls if call.vendor == "openai"} == {"hunter2"}

        inspect = cluster.app.control.inspect(limit=1, timeout=30)
        assert cluster.celery("report", log=tmp_path / "report").wait(60) == 0
        # Redis's append-only file has every message and record that was ever written.
        written = b"".join(path.read_bytes() for path in redis.folder.rglob("*.aof")).decode("latin-1")
        until(lambda: "ProviderRefused" in cluster.log())
        shown = {
            "log": (cluster.log(), "answered 503"),
            "Redis": (written, "aibatch_celery.poll_batch"),
            "catch": (str(cluster.events("catch")), "ProviderRefused"),
            "inspect conf": (str(inspect.conf()), "aibatch_providers"),
            "inspect report": (str(inspect.report()), "aibatch_providers"),
            "celery report": ((tmp_path / "report").read_text(), "aibatch_providers"),
        }
        for place, (text, landmark) in shown.items():
            assert landmark in text, place
            assert [line for line in text.splitlines() if "hunter2" in line] == [], place
