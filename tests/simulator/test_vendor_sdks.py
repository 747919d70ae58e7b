"""Each vendor's own SDK runs a whole batch, and the replies fit its types."""

import io
import json
import time

import pytest

from aibatch_celery.testing.simulator import Answer, Simulator
from tests.simulator.drivers import chat, jsonl
from tests.support.needs import free_port

TEXTS = {"a": "one", "b": "[sim:tool]", "c": "[sim:truncate]", "d": "[sim:refuse]", "e": "think"}
CHAT = "/v1/chat/completions"


def respond(prompt):
    return (
        Answer(reasoning="Hm.", reasoning_tokens=2, cache_read_tokens=5) if prompt.text == "think" else None
    )


@pytest.fixture
def sim(monkeypatch):
    monkeypatch.setenv("MISTRAL_SDK_TELEMETRY", "false")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with Simulator(respond=respond, page_size=2) as simulator:
        yield simulator


def base_url(sim, vendor):
    return sim.providers(vendor)[vendor]["base_url"]


def input_file(url, body):
    return jsonl(
        {"custom_id": id, "method": "POST", "url": url, "body": body(text)} for id, text in TEXTS.items()
    )


def bodies(content):
    return {line["custom_id"]: line["response"]["body"] for line in map(json.loads, content.splitlines())}


def run_files_batch(client, content, endpoint):
    file = client.files.create(file=("in.jsonl", content), purpose="batch")
    client.files.wait_for_processing(file.id)
    created = client.batches.create(input_file_id=file.id, endpoint=endpoint, completion_window="24h")
    batch = client.batches.retrieve(created.id)
    assert (created.status, batch.status) == ("validating", "completed")
    assert client.files.delete(file.id).deleted
    return bodies(client.files.content(batch.output_file_id).content)


def test_the_openai_sdk_runs_batches(sim):
    from openai import OpenAI
    from openai.types.chat import ChatCompletion
    from openai.types.responses import Response

    client = OpenAI(base_url=base_url(sim, "openai"), api_key="sim-key", _strict_response_validation=True)
    chats = run_files_batch(client, input_file(CHAT, chat), CHAT)
    chats = {id: ChatCompletion.model_validate(body).choices[0] for id, body in chats.items()}
    assert chats["a"].message.content == "Answer to: one"
    assert [chats[id].finish_reason for id in "bc"] == ["tool_calls", "length"] and chats["d"].message.refusal

    content = input_file("/v1/responses", lambda text: {"model": "m", "input": text})
    replies = {
        id: Response.model_validate(b) for id, b in run_files_batch(client, content, "/v1/responses").items()
    }
    assert (replies["a"].output_text, replies["c"].status) == ("Answer to: one", "incomplete")

    sim.foreign_batch("openai", 1)
    assert len(list(client.batches.list())) == 3
    assert client.images.generate(model="m", prompt="a cat").data[0].b64_json
    relaxed = OpenAI(base_url=base_url(sim, "openai"), api_key="sim-key")
    assert len(relaxed.embeddings.create(model="m", input="t", dimensions=3).data[0].embedding) == 3

    sim.webhook("openai", sim.url, "whsec_c2VjcmV0")
    batch, event = sim.pending_webhooks()[0]
    assert client.webhooks.unwrap(event.body, event.headers, secret="whsec_c2VjcmV0").data.id == batch.id


def test_the_azure_client_runs_a_batch(sim):
    from openai import AzureOpenAI

    client = AzureOpenAI(azure_endpoint=base_url(sim, "azure"), api_key="sim-key", api_version="2024-10-21")
    assert run_files_batch(client, input_file(CHAT, chat), "/chat/completions").keys() == TEXTS.keys()
    assert client.chat.completions.create(**chat("t")).choices[0].message.content == "Answer to: t"


def test_the_groq_sdk_runs_a_batch(sim):
    from groq import Groq
    from groq.types.chat import ChatCompletion

    client = Groq(base_url=base_url(sim, "groq"), api_key="sim-key", _strict_response_validation=True)
    file = client.files.create(file=("in.jsonl", input_file(CHAT, chat)), purpose="batch")
    created = client.batches.create(input_file_id=file.id, endpoint=CHAT, completion_window="7d")
    output = client.files.content(client.batches.retrieve(created.id).output_file_id).read()
    # Real replies say "batch" here too, which the SDK's enum lacks.
    replies = {
        id: ChatCompletion.model_validate(body | {"service_tier": None})
        for id, body in bodies(output).items()
    }
    assert replies["e"].choices[0].message.reasoning == "Hm."
    assert [batch.id for batch in client.batches.list().data] == [created.id]


def test_the_anthropic_sdk_runs_a_batch(sim):
    from anthropic import Anthropic

    client = Anthropic(
        base_url=base_url(sim, "anthropic"), api_key="sim-key", _strict_response_validation=True
    )
    batches = client.messages.batches
    texts = TEXTS | {"f": "[sim:reject]", "g": "[sim:expire]"}
    created = batches.create(
        requests=[{"custom_id": id, "params": chat(t, max_tokens=9)} for id, t in texts.items()]
    )
    results = {
        line.custom_id: type(line).model_validate(line.to_dict()).result
        for line in batches.results(created.id)
    }
    assert [results[id].message.stop_reason for id in "abcd"] == [
        "end_turn",
        "tool_use",
        "max_tokens",
        "refusal",
    ]
    assert (results["f"].error.error.type, results["g"].type) == ("invalid_request_error", "expired")
    sim.duration = 60
    running = [sim.foreign_batch("anthropic", 1).id for _ in range(2)]
    assert batches.cancel(running[0]).processing_status == "canceling"
    assert len(list(batches.list())) == 3
    assert batches.delete(created.id).type == "message_batch_deleted"
    assert client.messages.create(**chat("t", max_tokens=9)).content[0].text == "Answer to: t"


@pytest.mark.parametrize(
    ("endpoint", "body"),
    [
        (CHAT, chat),
        ("/v1/responses", lambda text: {"input": text}),
        ("/v1/messages", lambda text: chat(text, max_tokens=9)),
        ("/v1/embeddings", lambda text: {"input": text}),
        ("/v1/images/generations", lambda text: {"prompt": text}),
    ],
)
def test_the_openrouter_sdk_runs_a_batch_on_each_endpoint(sim, endpoint, body):
    from openrouter import OpenRouter

    client = OpenRouter(server_url=base_url(sim, "openrouter"), api_key="sim-key")
    texts = TEXTS | {"f": "[sim:reject]"}
    requests = [{"custom_id": id, "body": body(text)} for id, text in texts.items()]
    created = client.batch.create_batches(endpoint=endpoint, model="m", requests=requests)
    batch = client.batch.get_batches(id=created.id)
    assert (batch.status, batch.request_counts.failed, len(batch.results)) == ("completed", 1, 6)
    page, ids = client.batch.get_results(id=created.id), []
    while page:
        ids += [row.custom_id for row in page.result.data]
        page = page.next()
    assert sorted(ids) == sorted(texts)
    assert client.batch.list().result.data[0].id == created.id
    assert client.batch.delete(id=created.id).deletion.openrouter == "deleted"


@pytest.mark.filterwarnings("ignore::DeprecationWarning:openrouter")
def test_the_openrouter_sdk_reads_the_catalog(sim):
    from openrouter import OpenRouter

    models = OpenRouter(server_url=base_url(sim, "openrouter"), api_key="sim-key").models.list()
    assert "openai/gpt-5-mini:batch" in [model.id for model in models.result.data]


def test_the_mistral_sdk_runs_batches(sim):
    from mistralai.client import Mistral
    from mistralai.client.models import ChatCompletionResponse

    client = Mistral(server_url=base_url(sim, "mistral"), api_key="sim-key")
    file = client.files.upload(
        file={"file_name": "in.jsonl", "content": input_file(CHAT, chat)}, purpose="batch"
    )
    jobs = client.batch.jobs
    created = jobs.create(input_files=[file.id], endpoint=CHAT, model="m", metadata={"part": "1"})
    job = jobs.get(job_id=created.id)
    output = client.files.download(file_id=job.output_file).read()
    replies = {id: ChatCompletionResponse.model_validate(body) for id, body in bodies(output).items()}
    assert (job.status, replies["a"].choices[0].message.content) == ("SUCCESS", "Answer to: one")
    inline = jobs.create(
        requests=[{"custom_id": "a", "body": {"input": "t"}}], endpoint="/v1/embeddings", model="m"
    )
    assert len(jobs.get(job_id=inline.id).outputs) == 1
    assert [job.id for job in jobs.list(metadata={"part": "1"}).data] == [created.id]
    assert client.embeddings.create(model="m", inputs=["t"]).data[0].embedding


def test_the_gemini_sdk_runs_batches_inline_and_from_a_file(sim):
    from google import genai

    client = genai.Client(
        api_key="sim-key", vertexai=False, http_options={"base_url": base_url(sim, "gemini")}
    )
    requests = {id: {"contents": [{"role": "user", "parts": [{"text": text}]}]} for id, text in TEXTS.items()}
    inline = client.batches.create(
        model="m",
        src=[request | {"metadata": {"key": id}} for id, request in requests.items()],
        config={"display_name": "inline"},
    )
    rows = {
        row.metadata["key"]: row.response
        for row in client.batches.get(name=inline.name).dest.inlined_responses
    }
    assert (rows["a"].text, rows["b"].function_calls[0].name) == ("Answer to: one", "tool")

    content = jsonl({"key": id, "request": request} for id, request in requests.items())
    file = client.files.upload(file=io.BytesIO(content), config={"mime_type": "application/jsonl"})
    job = client.batches.get(
        name=client.batches.create(model="m", src=file.name, config={"display_name": "f"}).name
    )
    lines = client.files.download(file=job.dest.file_name).splitlines()
    assert job.state == "JOB_STATE_SUCCEEDED"
    assert {json.loads(line)["key"] for line in lines} == TEXTS.keys()

    source = {"inlined_requests": {"contents": ["t"], "config": {"output_dimensionality": 3}}}
    embedded = client.batches.create_embeddings(model="m", src=source, config={"display_name": "e"})
    (row,) = client.batches.get(name=embedded.name).dest.inlined_embed_content_responses
    assert len(row.response.embedding.values) == 3
    assert len(list(client.batches.list())) == 3
    assert client.models.generate_content(model="m", contents="t").text == "Answer to: t"
    assert len(client.models.embed_content(model="m", contents=["t", "u"]).embeddings) == 2


@pytest.fixture
def moto_url():
    from moto.server import ThreadedMotoServer

    port = free_port()
    server = ThreadedMotoServer("127.0.0.1", port, verbose=False)
    server.start()
    yield f"http://127.0.0.1:{port}"
    server.stop()


@pytest.mark.parametrize("storage", ["built in", "moto"])
def test_boto3_runs_a_bedrock_job(request, storage):
    import boto3
    from boto3.s3.transfer import TransferConfig

    with Simulator(s3_endpoint=request.getfixturevalue("moto_url") if storage == "moto" else None) as sim:
        setting = sim.providers("bedrock")["bedrock"]
        session = boto3.Session(
            setting["aws_access_key_id"], setting["aws_secret_access_key"], None, setting["region"]
        )
        s3, bucket = session.client("s3", endpoint_url=setting["s3_url"]), setting["bucket"]
        bedrock = session.client("bedrock", endpoint_url=setting["base_url"])
        bodies = {
            f"r{n}": {"messages": [{"role": "user", "content": [{"text": f"t{n}"}]}]} for n in range(100)
        }
        content = jsonl({"recordId": id, "modelInput": body} for id, body in bodies.items())
        s3.create_bucket(Bucket=bucket)
        s3.upload_fileobj(
            io.BytesIO(content), bucket, "job/in.jsonl", Config=TransferConfig(multipart_threshold=1)
        )
        arn = bedrock.create_model_invocation_job(
            jobName="job",
            roleArn=setting["role_arn"],
            modelId="amazon.nova-lite-v1:0",
            modelInvocationType="Converse",
            inputDataConfig={"s3InputDataConfig": {"s3Uri": f"s3://{bucket}/job/in.jsonl"}},
            outputDataConfig={"s3OutputDataConfig": {"s3Uri": f"s3://{bucket}/job/out/"}},
        )["jobArn"]
        assert bedrock.get_model_invocation_job(jobIdentifier=arn)["status"] == "Completed"
        listed = bedrock.list_model_invocation_jobs(nameContains="job", submitTimeAfter=time.time() - 600)
        assert [job["jobArn"] for job in listed["invocationJobSummaries"]] == [arn]
        with pytest.raises(bedrock.exceptions.ConflictException):
            bedrock.stop_model_invocation_job(jobIdentifier=arn)

        keys = [entry["Key"] for entry in s3.list_objects_v2(Bucket=bucket, Prefix="job/out/")["Contents"]]
        assert keys == [f"job/out/{arn[-12:]}/{name}.out" for name in ("in.jsonl", "manifest.json")]
        output = io.BytesIO()
        s3.download_fileobj(bucket, keys[0], output)
        assert {json.loads(line)["recordId"] for line in output.getvalue().splitlines()} == bodies.keys()
        s3.delete_objects(Bucket=bucket, Delete={"Objects": [{"Key": key} for key in keys]})
        s3.delete_object(Bucket=bucket, Key="job/in.jsonl")
        assert s3.list_objects_v2(Bucket=bucket)["KeyCount"] == 0

        runtime = session.client("bedrock-runtime", endpoint_url=setting["base_url"])
        reply = runtime.converse(modelId="amazon.nova-lite-v1:0", **bodies["r0"])
        assert reply["output"]["message"]["content"] == [{"text": "Answer to: t0"}]
        reply = runtime.invoke_model(
            modelId="amazon.titan-embed-text-v2:0", body='{"inputText":"t","dimensions":256}'
        )
        assert len(json.load(reply["body"])["embedding"]) == 256
