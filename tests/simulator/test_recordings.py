"""Every field of a real reply is in the simulator's too, with the same JSON type."""

import json

import pytest

from aibatch_celery.testing.simulator import Answer
from tests.simulator.drivers import drive
from tests.support.needs import need_recorded


def shape(value, path=""):
    if isinstance(value, dict):
        return {path: "object"} | {
            k: v for name in value for k, v in shape(value[name], f"{path}.{name}").items()
        }
    if isinstance(value, list):
        return {path: "array"} | {k: v for item in value for k, v in shape(item, f"{path}[]").items()}
    return {path: None if value is None else type(value).__name__.replace("int", "float")}


def differences(name, simulated):
    text = (need_recorded() / name).read_text()
    real, ours = shape(json.loads(text.splitlines()[0] if name.endswith("l") else text)), shape(simulated)
    # A recorded null says nothing of a field's type, and a client cannot tell it from no field.
    return {path for path, kind in real.items() if kind and ours.get(path) != kind}


def first_line(text):
    return json.loads(text.splitlines()[0])


@pytest.fixture(autouse=True)
def reasoning(sim):
    sim.respond = lambda _: Answer(reasoning="Hm.", reasoning_tokens=2)


@pytest.mark.parametrize(
    "name",
    [
        "openai/batch-created-validating.json",
        "azure/batch-created-validating.json",
        "mistral/batch-created-queued.json",
        "anthropic/batch-created-in-progress.json",
        "gemini/batch-created-pending.json",
        "xai/batch-created-empty.json",
    ],
)
def test_a_new_batch_looks_like_the_recorded_one(sim, name):
    assert not differences(name, drive(sim, name.split("/")[0]).send(["t"]).json())


@pytest.mark.parametrize(
    "name",
    [
        "openai/batch-completed.json",
        "azure/batch-completed-error-file-without-failures.json",
        "groq/batch-completed.json",
        "anthropic/batch-ended.json",
        "gemini/batch-succeeded-inline-results.json",
        "xai/batch-done.json",
    ],
)
def test_an_ended_batch_looks_like_the_recorded_one(sim, name):
    driver = drive(sim, name.split("/")[0])
    missing = differences(name, driver.retrieve(driver.create(["t"])))
    # Gemini echoes the caller's own metadata.
    assert not {path for path in missing if not path.endswith("[].metadata.custom_id")}


@pytest.mark.parametrize(
    "name",
    [
        "openai/batch-output-chat.jsonl",
        "azure/batch-output-chat.jsonl",
        "groq/batch-output-chat.jsonl",
        "mistral/batch-output-chat.jsonl",
        "anthropic/batch-output-messages.jsonl",
        "xai/batch-results-page.json",
    ],
)
def test_a_result_looks_like_the_recorded_one(sim, name):
    vendor = name.split("/")[0]
    if vendor == "mistral":
        sim.respond = None
    driver = drive(sim, vendor)
    assert not differences(name, first_line(driver.results(driver.create(["t"]))))


@pytest.mark.parametrize("endpoint", ["responses", "embeddings"])
def test_openais_other_results_look_like_the_recorded_ones(sim, endpoint):
    driver = drive(sim, "openai")
    id = driver.post({"a": {"model": "m", "input": "t"}}, endpoint=f"/v1/{endpoint}").json()["id"]
    assert not differences(f"openai/batch-output-{endpoint}.jsonl", first_line(driver.results(id)))


def test_bedrocks_output_looks_like_the_recorded_one(sim):
    driver = drive(sim, "bedrock")
    id = driver.create(["t"])
    assert not differences("bedrock/batch-manifest.json", json.loads(driver.results(id, "manifest.json")))
    assert not differences("bedrock/converse-reasoning.json", first_line(driver.results(id))["modelOutput"])


@pytest.mark.parametrize(
    "name", ["xai/error-400-bad-key-string-error.json", "mistral/error-401-unauthorized.json"]
)
def test_a_bad_key_is_refused_as_recorded(sim, name):
    driver = drive(sim, name.split("/")[0])
    reply = driver.http.get(driver.batches, headers={"authorization": "Bearer wrong"})
    assert f"-{reply.status_code}-" in name
    assert not differences(name, reply.json())
