"""Batching a Pydantic AI agent, compared with what the same agent sends by itself."""

import asyncio
import json

import httpx2
import pytest
from pydantic_ai import (
    DeferredToolRequests,
    ModelRequest,
    ModelResponse,
    NativeOutput,
    PromptedOutput,
    TextPart,
)
from pydantic_ai.capabilities import BatchModelRequests, ModelFallback
from pydantic_ai.exceptions import ModelHTTPError
from pydantic_ai.models import infer_model
from pydantic_ai.providers import infer_provider_class

import aibatch_celery as aibatch
from aibatch_celery import ErrorKind, testing
from aibatch_celery.contrib.pydantic_ai import output, output_async, resolve, resolve_async
from aibatch_celery.testing.simulator import Simulator
from tests.integrations.agents import tool_runs, triage_agent
from tests.support.cluster import Cluster
from tests.support.models import Escalate, Refund, Triage

pytestmark = pytest.mark.filterwarnings("ignore::pydantic_ai.exceptions.DeprecatedModelWarning")

MODELS = OPENAI, ANTHROPIC, GOOGLE = [
    "openai:gpt-5-mini",
    "anthropic:claude-haiku-4-5",
    "google:gemini-2.5-flash",
]
BUG = Triage(summary="It crashes", category="bug", urgency=4)


@pytest.fixture(autouse=True)
def _vendors_are_on_loopback_and_no_tool_runs(monkeypatch):
    for variable in ("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL"):
        monkeypatch.setenv(variable, "http://127.0.0.1:1")
    yield
    assert tool_runs == []


def wired(model, sent, **settings):
    """A model whose calls end in `sent`, and are refused."""

    def handle(request):
        sent.append(json.loads(request.content))
        return httpx2.Response(400, json={"error": {"message": "Only looking."}})

    client = httpx2.AsyncClient(transport=httpx2.MockTransport(handle), timeout=None)
    return infer_model(
        model, lambda name: infer_provider_class(name)(api_key="k", http_client=client, **settings)
    )


def result_of(request):
    (result,) = aibatch.submit([request]).wait().results()
    return result


@pytest.mark.parametrize("model", MODELS)
def test_the_body_is_the_one_that_the_agent_sends_by_itself(model):
    history = [ModelRequest.user_text_prompt("Earlier"), ModelResponse(parts=[TextPart("Noted")])]
    options = {"deps": "Acme", "message_history": history, "model_settings": {"max_tokens": 654}}
    sent = []
    agent = triage_agent(wired(model, sent))
    request = resolve(agent, "It crashes", id=7, metadata={"row": 7}, **options)
    assert sent == []
    with pytest.raises(ModelHTTPError):
        asyncio.run(agent.run("It crashes", **options))

    assert request.body == {name: value for name, value in sent[0].items() if name != "stream"}
    for piece in ("Triage the ticket.", "You work for Acme", "Earlier", "Refund an order.", "urgency", "654"):
        assert piece in json.dumps(request.body)
    assert (request.id, request.metadata) == ("7", {"row": 7})
    assert resolve(triage_agent(model), "It crashes", id=7, metadata={"row": 7}, **options) == request


def test_three_vendors_answers_become_the_output_type_in_a_worker_and_here(tmp_path):
    sim = Simulator(respond=lambda _: testing.Answer(tool_calls=[("final_result", BUG.model_dump())]))
    with sim, Cluster(tmp_path, sim, imports=["tests.integrations.agent_tasks"]) as cluster:
        cluster.start_worker(wait=False)
        agents = {model: triage_agent(model) for model in MODELS}
        batch = aibatch.submit(
            resolve(agent, model, id=model, deps="Acme") for model, agent in agents.items()
        )
        there = aibatch.submit([resolve(agents[ANTHROPIC], "There", deps="Acme")])
        there.then(cluster.app.signature("read_outputs", [ANTHROPIC]))
        assert [output(agents[r.id], r) for r in batch.wait(60).results()] == [BUG] * 3
        assert cluster.wait_for("outputs")[0]["outputs"] == [repr(BUG)]
        assert sim.billed == dict.fromkeys([*MODELS, "There"], 1)


@pytest.mark.parametrize(
    ("model", "output_type", "answer"),
    [
        (OPENAI, str, "Plain text"),
        (OPENAI, NativeOutput(Triage), BUG),
        (ANTHROPIC, list[int], [1, 2]),
        (ANTHROPIC, [Refund, Escalate], Escalate(action="escalate")),
        (GOOGLE, PromptedOutput(Triage), BUG),
        (GOOGLE, Triage, BUG),
    ],
)
def test_each_kind_of_output_comes_back_as_its_type(project, fake, model, output_type, answer):
    agent, fake.responses = triage_agent(model, output_type), answer
    assert output(agent, result_of(resolve(agent, "Hi", deps="Acme"))) == answer


def test_the_fake_makes_up_an_output_and_not_a_tool_call(project, fake):
    agent = triage_agent(OPENAI)
    assert isinstance(output(agent, result_of(resolve(agent, "Hi", deps="Acme"))), Triage)


@pytest.mark.parametrize("model", MODELS)
def test_tool_calls_are_returned_and_not_run(project, fake, model):
    agent = triage_agent(model, end_strategy="exhaustive")
    request = resolve(agent, "Refund me", deps="Acme")
    fake.responses = testing.Answer(tool_calls=[("refund", {"order": 5})])
    asked = output(agent, result_of(request))
    assert isinstance(asked, DeferredToolRequests)
    assert [(call.tool_name, call.args_as_dict()) for call in asked.calls] == [("refund", {"order": 5})]

    fake.responses = testing.Answer(tool_calls=[("refund", {"order": 5}), ("final_result", BUG.model_dump())])
    assert output(agent, result_of(request)) == BUG


@pytest.mark.parametrize("retries", [0, 2])
@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        (BUG.model_dump() | {"urgency": 9}, "less than or equal to 5"),
        (BUG.model_dump() | {"summary": "Acme did it"}, "Do not name Acme"),
        (ErrorKind.REFUSED, r"failed \(refused\)"),
    ],
)
def test_an_answer_that_the_agent_would_not_accept_raises_and_is_not_asked_again(
    project, fake, answer, reason, retries
):
    sent, fake.responses = [], lambda request: answer
    agent = triage_agent(wired(ANTHROPIC, sent), retries=retries)
    with pytest.raises(aibatch.RequestsFailed, match=reason):
        output(agent, result_of(resolve(agent, "Hi", deps="Acme")), deps="Acme")
    assert sent == []


@pytest.mark.parametrize("extra", ["fallback", "own batching", "streaming"])
def test_no_capability_of_the_agent_reaches_a_vendor(project, fake, extra):
    async def watch(ctx, events):
        async for _ in events:
            pass

    sent, fake.responses = [], BUG
    capabilities = {"fallback": [ModelFallback(wired(OPENAI, sent))], "own batching": [BatchModelRequests()]}
    options = {"event_stream_handler": watch} if extra == "streaming" else {}
    agent = triage_agent(wired(ANTHROPIC, sent), capabilities=capabilities.get(extra))
    assert output(agent, result_of(resolve(agent, "Hi", deps="Acme", **options)), **options) == BUG
    assert sent == []


def test_a_model_given_for_the_run_is_asked_for_again_when_reading(project, fake):
    agent, fake.responses = triage_agent(OPENAI), BUG
    result = result_of(resolve(agent, "Hi", deps="Acme", model=ANTHROPIC))
    assert output(agent, result, model=ANTHROPIC) == BUG
    with pytest.raises(aibatch.InvalidRequest, match="was sent to anthropic:claude-haiku-4-5"):
        output(agent, result)


def test_an_agent_on_a_private_server_is_not_batched_at_the_vendor_unasked():
    agent = triage_agent(wired(OPENAI, [], base_url="http://localhost:1/v1"))
    with pytest.raises(aibatch.InvalidRequest, match="talks to localhost"):
        resolve(agent, "Private", deps="Acme")
    assert resolve(agent, "Private", deps="Acme", provider="ours").provider == "ours"


@pytest.mark.parametrize(
    ("model", "output_type", "options", "reason"),
    [
        ("test", Triage, {}, "cannot write batch requests"),
        ("openai-chat:gpt-5-mini", Triage, {}, "Use an OpenAIResponsesModel"),
        ("google:gemini-3-flash-preview", NativeOutput(Triage), {}, "ignore the schema"),
        (OPENAI, Triage, {"model_settings": {"timeout": 5}}, "timeout"),
    ],
)
def test_what_a_batch_cannot_carry_is_refused(model, output_type, options, reason):
    with pytest.raises(aibatch.InvalidRequest, match=reason):
        resolve(triage_agent(model, output_type), "Hi", deps="Acme", **options)


def test_async_code_has_its_own_pair(project, fake):
    async def main():
        with pytest.raises(aibatch.AIBatchError, match="resolve_async"):
            resolve(agent, "Hi", deps="Acme")
        batch = await aibatch.submit_async([await resolve_async(agent, "Hi", deps="Acme")])
        return [await output_async(agent, result) for result in (await batch.wait_async()).results()]

    agent, fake.responses = triage_agent(ANTHROPIC), BUG
    assert asyncio.run(main()) == [BUG]
