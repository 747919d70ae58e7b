from tests.contrib.webhooks.served import MODELS, served, start


def test_each_vendors_webhook_brings_then_when_the_poll_interval_is_15_minutes(tmp_path):
    with served(tmp_path) as cluster:
        batches = start(cluster, MODELS)
        cluster.sim.duration = 0
        assert not [call for call in cluster.sim.calls if call.operation == "retrieve"]
        assert cluster.sim.deliver_webhooks() == len(MODELS)
        for model, batch in zip(MODELS, batches, strict=True):
            (then,) = cluster.wait_for("then", batch)
            assert then["rows"][0][:3] == ["a", None, f"Answer to: {model}"]
