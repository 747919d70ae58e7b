"""The main job on real workers, brokers and stores."""

import pytest

from aibatch_celery import Request
from tests.support.models import Triage
from tests.support.servers import clear_namespace, store_url

MODELS = ["openai:gpt-5-mini", "anthropic:claude-haiku-4-5", "openrouter:openai/gpt-5-mini"]
FAILURES = {7: ("reject", "errored"), 99: ("off-schema", "schema"), 150: ("refuse", "refused")}


@pytest.mark.parametrize(
    ("broker", "store", "pool"),
    [
        ("filesystem", "sqlite", "solo"),
        ("redis", "redis", "prefork"),
        ("redis", "sqlite", "gevent"),
        ("redis", "postgres", "threads"),
        ("redis", "mysql", "solo"),
        ("rabbitmq", "postgres", "prefork"),
        ("rabbitmq", "mysql", "gevent"),
        ("rabbitmq", "sqlite", "threads"),
        ("rabbitmq", "redis", "solo"),
    ],
)
def test_three_vendors_deliver_200_answers_and_three_failures(
    make_cluster, tmp_path, request, broker, store, pool
):
    url = store_url(store, tmp_path)
    cluster = make_cluster(broker=broker, aibatch_store_backend=url)
    request.addfinalizer(lambda: clear_namespace(url, cluster.name))
    cluster.sim.duration = 0.5
    cluster.start_worker(pool=pool, concurrency=2)

    def ticket(model, number):
        return f"{model} ticket {number}" + (f" [sim:{FAILURES[number][0]}]" if number in FAILURES else "")

    ids = [f"ticket {number}" for number in range(203)]
    batches = {
        model: cluster.submit(
            (Request(id=ids[number], prompt=ticket(model, number)) for number in range(203)),
            model,
            system="Triage this ticket.",
            output=Triage,
        )
        for model in MODELS
    }
    for model, batch in batches.items():
        cluster.wait_for("batch_finished", batch)
        (then,) = cluster.wait_for("then", batch)
        assert [row[0] for row in then["rows"]] == ids
        assert {n: row[1] for n, row in enumerate(then["rows"]) if row[1]} == {
            n: f[1] for n, f in FAILURES.items()
        }
        assert {row[3] for row in then["rows"] if not row[1]} == {"Triage"}
        assert all(r.output.summary == ticket(model, r.position) for r in batch.results().successful())
        assert [e["id"] for e in cluster.events("request_errored", batch)] == [ids[n] for n in FAILURES]
        completed = [e["id"] for e in cluster.events("request_completed", batch)]
        assert completed == [ids[n] for n in range(203) if n not in FAILURES]
    assert (len(cluster.events("then")), cluster.events("catch")) == (3, [])
    assert set(cluster.sim.billed.values()) == {1}
    assert "Traceback" not in cluster.log()
