import pytest

from tests.simulator.drivers import DRIVERS, chat, drive, jsonl


def closed(**properties):
    return {
        "type": "object",
        "properties": properties,
        "required": [*properties],
        "additionalProperties": False,
    }


def strict(schema):
    native = {"name": "n", "strict": True, "schema": schema}
    return chat("t", response_format={"type": "json_schema", "json_schema": native})


def claude(**fields):
    return chat("t", max_tokens=2000) | fields


def claude_schema(schema):
    return claude(output_config={"format": {"type": "json_schema", "schema": schema}})


def gemini(**config):
    config["responseMimeType"] = "application/json"
    return {"contents": [{"parts": [{"text": "t"}]}], "generationConfig": config}


BOUNDED = closed(n={"type": "integer", "minimum": 1})
RECURSIVE = closed(node={"$ref": "#/$defs/N"}) | {"$defs": {"N": closed(next={"$ref": "#/$defs/N"})}}
TOOL = {"type": "function", "function": {"name": "f", "parameters": closed()}}
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}}


@pytest.mark.parametrize(
    ("vendor", "body", "words"),
    [
        ("openai", strict(closed(a={"type": "string"}) | {"required": []}), "Missing 'a'"),
        ("openai", strict({"type": "object"}), "additionalProperties"),
        ("openai", strict(closed(a={"oneOf": [{"type": "string"}]})), "'oneOf'"),
        ("openai", strict({"type": "array"}), "root"),
        ("openai", strict(closed(a={"type": "strung"})), "strung"),
        ("openai", chat("t", stream=True), "stream"),
        ("openai", {"model": "m"}, "messages"),
        ("azure", strict(BOUNDED), "'minimum'"),
        ("groq", strict(closed()) | {"tools": [TOOL]}, "combined with tools"),
        ("groq", chat("t", logprobs=True), "logprobs"),
        ("mistral", chat("t", max_completion_tokens=5), "max_completion_tokens"),
        ("anthropic", claude(temperature=1), "temperature"),
        ("anthropic", chat("t"), "max_tokens"),
        ("anthropic", claude_schema(BOUNDED), "'minimum'"),
        ("anthropic", claude_schema(RECURSIVE), "recursive"),
        ("anthropic", claude(model="claude-opus-5-5", tool_choice={"type": "any"}), "forced"),
        ("anthropic", claude(model="claude-haiku-4-5-20251001", thinking={"type": "adaptive"}), "adaptive"),
        ("openrouter", chat("t", model="other"), "another model"),
        ("openrouter", chat([IMAGE]), "base64"),
        ("gemini", gemini(responseSchema=closed()), "additionalProperties"),
        ("gemini", gemini() | {"config": {}}, "config"),
        ("gateway", {"prompt": [{"role": "user", "content": "t"}]}, "list of parts"),
        ("bedrock", {"messages": [{"role": "user", "content": [{"text": "t"}]}], "toolConfig": {}}, "Tools"),
    ],
)
def test_a_request_that_the_vendor_refuses_is_refused_unbilled(sim, vendor, body, words):
    assert words in drive(sim, vendor).run(body)
    assert not sim.billed


def test_what_one_vendor_refuses_another_takes(sim):
    drive(sim, "openai").run(strict(BOUNDED))
    older = drive(sim, "anthropic")
    older.http.headers["anthropic-version"] = "2023-06-01"
    older.run(claude(temperature=0))
    assert sim.billed == {"t": 2}


def test_gemini_batches_ignore_a_json_schema_silently(sim):
    assert "Answer to: t" in drive(sim, "gemini").run(gemini(responseJsonSchema=BOUNDED))


@pytest.mark.parametrize("vendor", DRIVERS)
def test_a_wrong_key_is_refused(sim, vendor):
    driver = drive(sim, vendor)
    id = driver.create(["t"])
    driver.http.headers.update({"authorization": "Bearer wrong", "x-goog-api-key": "wrong"})
    assert driver.cancel(id).status_code == {"xai": 400, "bedrock": 403}.get(vendor, 401)


@pytest.mark.parametrize("vendor", DRIVERS)
def test_a_batch_over_the_request_limit_never_runs(sim, vendor):
    sim.vendors[vendor].max_requests = 2
    drive(sim, vendor).send(["a", "b", "c"])
    assert not sim.billed
    drive(sim, vendor).send(["a", "b"])
    assert sim.billed.total() == 2


def line(id="a", url="/v1/chat/completions", model="m"):
    return {"custom_id": id, "method": "POST", "url": url, "body": chat("t", model=model)}


@pytest.mark.parametrize(
    ("content", "code", "number"),
    [
        (jsonl([line()]) + b"{oops\n", "invalid_json_line", 2),
        (jsonl([line(), line()]), "duplicate_custom_id", 2),
        (jsonl([line(), line("b", model="other")]), "mismatched_model", 2),
        (jsonl([line(url="/v1/responses")]), "invalid_url", 1),
        (b"", "empty_file", None),
    ],
)
def test_openai_creates_a_batch_from_a_bad_file_and_then_fails_it(sim, content, code, number):
    driver = drive(sim, "openai")
    created = driver.post_file(driver.upload(content).json()["id"]).json()
    (error,) = driver.retrieve(created["id"])["errors"]["data"]
    assert (created["status"], error["code"], error["line"]) == ("validating", code, number)


def test_openai_refuses_a_bad_name_metadata_or_size(sim):
    driver = drive(sim, "openai")
    assert driver.upload(b"{}", "in.json").status_code == 400
    assert driver.send(["t"], metadata={"k": "x" * 513}).status_code == 400
    sim.vendors["openai"].max_bytes = 1
    assert driver.upload(b"{}").status_code == 413


def test_anthropic_refuses_a_batch_for_one_bad_id(sim):
    reply = drive(sim, "anthropic").post({"fine": claude(), "not fine": claude()})
    assert reply.json()["error"]["message"].startswith("requests.1.custom_id")
    assert not sim.batches()


def test_openrouter_wants_the_requests_last(sim):
    batch = {
        "requests": [{"custom_id": "a", "body": chat("t")}],
        "model": "m",
        "endpoint": "/v1/chat/completions",
    }
    assert "last key" in drive(sim, "openrouter").http.post("batches", json=batch).text


def test_an_azure_upload_is_pending_until_it_is_looked_at(sim):
    driver = drive(sim, "azure")
    file = driver.upload(jsonl([line()])).json()
    assert (file["status"], driver.post_file(file["id"]).status_code) == ("pending", 400)
    assert driver.http.get(f"files/{file['id']}").json()["status"] == "processed"
    assert driver.post_file(file["id"]).is_success


def test_azure_holds_500_files_without_an_expiry(sim):
    driver = drive(sim, "azure")
    assert [driver.upload(b"{}").status_code for _ in range(501)] == [200] * 500 + [400]
    for days, status in ((1, 400), (14, 200)):
        expiry = {"expires_after[anchor]": "created_at", "expires_after[seconds]": str(days * 86400)}
        assert driver.upload(b"{}", **expiry).status_code == status


def test_bedrock_accepts_a_small_job_and_then_fails_it(sim):
    sim.bedrock_minimum = 100
    driver = drive(sim, "bedrock")
    assert [driver.status(driver.create(["t"] * size)) for size in (99, 100)] == ["Failed", "Completed"]


def test_a_repeated_bedrock_token_starts_nothing(sim):
    driver = drive(sim, "bedrock")
    assert len({driver.create(["t"], clientRequestToken="once") for _ in range(2)}) == 1
    assert driver.send(["t"], clientRequestToken="no_underscores").status_code == 400
    assert sim.billed == {"t": 1}


def test_the_gateway_replays_a_key_only_for_the_same_bytes(sim):
    driver = drive(sim, "gateway")
    assert driver.create(["t"], key="k") == driver.create(["t"], key="k")
    assert driver.send(["other"], key="k").status_code == 422
    assert sim.billed == {"t": 1}


@pytest.mark.parametrize("content", [b"", b"{", b"[]", b"{}", b'{"requests": [1], "batch": 1}'])
@pytest.mark.parametrize(
    "path",
    [
        "openai/v1/batches",
        "openai/v1/files",
        "anthropic/v1/messages/batches",
        "openrouter/api/v1/batches",
        "gemini/v1beta/models/m:batchGenerateContent",
        "bedrock/model-invocation-job",
        "gateway/v4/ai/batch/start",
    ],
)
def test_a_malformed_body_gets_a_400(sim, path, content):
    assert drive(sim, "openai").http.post(f"{sim.url}/{path}", content=content).status_code == 400
    assert not sim.batches()
