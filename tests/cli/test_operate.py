import json
from pathlib import Path

import httpx

from aibatch_celery import standalone
from aibatch_celery.testing.simulator import Simulator


def start(aibatch, *words, **options):
    return aibatch.run("--no-wait", *words, **options).stdout.strip()


def test_list_filters_and_pages(aibatch, sim):
    aibatch.run("--tag", "first")
    sim.duration = float("inf")
    new = start(aibatch, model="anthropic:claude-haiku-4-5")

    def listed(*words):
        return [batch["id"] for batch in aibatch.json("list", *words)]

    _, old = listed()
    assert listed("--tag", "first") == listed("--status", "completed") == listed("--before", new) == [old]
    assert listed("--provider", "anthropic") == listed("--limit", "1") == [new]
    assert f"--before {new}" in aibatch("list", "-n", "1").stderr
    assert "Choose from" in aibatch("list", "--status", "done", code=2).stderr


def test_a_prefix_must_lead_to_one_batch(aibatch):
    first, second = start(aibatch), start(aibatch, "--system", "Other")
    assert aibatch.json("show", second[:-4])["id"] == second
    assert "Several batches" in aibatch("show", first[0], code=2).stderr
    assert "No batch here" in aibatch("show", "../nothing", code=2).stderr


def test_show_says_why_a_batch_waits(aibatch, sim):
    sim.inject("upload", 503, times=None, message="Down for repairs")
    batch = start(aibatch)
    assert "Down for repairs" in aibatch.json("show", batch)["waiting_for"]
    sim.clear_faults()
    aibatch("watch", batch)
    shown = aibatch("show", batch).stdout
    assert all(fact in shown for fact in (sim.batches()[0].id, "delayed", "completed", "2/2"))


def test_results_wait_for_the_end_and_can_be_narrowed_to_failures(aibatch, sim):
    Path("in.csv").write_text("id,prompt\na,One\nb,Two [sim:reject]\n")
    sim.duration = float("inf")
    batch = start(aibatch)
    assert "aibatch watch" in aibatch("results", batch, code=1).stderr
    sim.duration = 0
    assert aibatch.json("watch", batch, code=3)["counts"]["failed"] == 1
    assert (
        aibatch("results", batch, "--out-format", "csv")
        .stdout.splitlines()[1]
        .startswith("a,Answer to: One,")
    )
    assert aibatch.json("results", batch, "--failed")["id"] == "b"
    assert "no failure that could be sent again" in aibatch("retry", batch, code=2).stderr


def test_cancel_reaches_the_vendor_and_forget_waits_until_it_is_safe(aibatch, sim):
    sim.duration = float("inf")
    batch = start(aibatch)
    assert "--force" in aibatch("forget", batch, "--yes", code=1).stderr
    aibatch("cancel", batch)
    assert sim.batches()[0].cancelled
    assert aibatch.json("watch", batch, code=1)["status"] == "cancelled"
    aibatch("forget", batch, input="n\n", code=1)
    assert len(aibatch.json("list")) == 1
    aibatch("forget", batch, input="y\n")
    assert aibatch.json("list") == []


def test_resume_takes_up_a_batch_that_was_given_up(aibatch, sim):
    batch = start(aibatch, env={"OPENAI_API_KEY": "wrong"}, code=1)
    assert f"aibatch resume {batch}" in aibatch("doctor").stdout
    aibatch("resume", batch)
    aibatch("watch", batch)
    assert sim.billed == {"One": 1, "Two": 1}
    assert "nothing to resume" in aibatch("resume", batch).stderr


def test_a_batch_made_elsewhere_is_listed_adopted_and_read(aibatch, sim):
    foreign = sim.foreign_batch("openai", 3)
    assert [remote["id"] for remote in aibatch.json("adopt", "openai")["batches"]] == [foreign.id]
    assert foreign.id in aibatch("adopt", "openai").stdout
    assert "404" in aibatch("adopt", "openai", "batch_mistyped", code=1).stderr
    batch = aibatch.json("adopt", "openai", foreign.id)["id"]
    aibatch("watch", batch)
    rows = map(json.loads, aibatch("results", batch).stdout.splitlines())
    assert sorted(row["id"] for row in rows) == sorted(foreign.custom_ids)


def test_spend_agrees_with_the_rows(aibatch):
    cost = sum(row["cost"] for row in aibatch.rows("--tag", "t"))
    (spent,) = aibatch.json("spend", "--by", "tag", "--by", "model")
    assert (spent["tag"], spent["model"]) == ("t", "openai:gpt-5-mini")
    assert abs(spent["cost"] - cost) < 1e-12 < cost
    assert "At full price" in aibatch("spend").stdout
    assert aibatch.json("spend", "--until", "2020-01-01") == []


def test_prices_are_refreshed_from_a_catalog(aibatch, sim):
    url = f"{sim.url}/openrouter/api/v1"
    assert aibatch.json("refresh-prices", "--base-url", url)["models"] > 0
    sim.inject("models", 503, times=None)
    assert "Error:" in aibatch("refresh-prices", "--base-url", url, code=1).stderr


def test_a_given_client_is_used(aibatch):
    other = Simulator()
    client = standalone(store_backend="memory://", providers=other.providers("openai", in_process=True))
    aibatch.run(obj=client)
    assert (other.billed, aibatch.json("list")) == ({"One": 1, "Two": 1}, [])


def test_simulate_serves_until_ctrl_c_and_names_a_taken_port(aibatch, sim, monkeypatch):
    replies = []

    def visit(text, **_):
        if "export OPENAI" in text:
            url = text.split()[1].partition("=")[2]
            replies.append(httpx.get(f"{url}/batches", headers={"Authorization": "Bearer sim-key"}))
            raise KeyboardInterrupt

    monkeypatch.setattr("aibatch_celery.cli.commands.fleet.say", visit)
    aibatch("simulate", "--port", "0")
    assert replies[0].json()["data"] == []
    assert "--port 0" in aibatch("simulate", "--port", sim.url.rpartition(":")[2], code=2).stderr
