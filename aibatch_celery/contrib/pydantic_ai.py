"""Batching a Pydantic AI agent: `resolve` stops a run at its request, and `output` runs one on a result."""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urlsplit

import httpx2
from pydantic_ai import Agent, DeferredToolRequests, ModelRequest, ModelResponse, ToolCallPart
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.exceptions import AgentRunError, UserError
from pydantic_ai.models import CompletedStreamedResponse, Model, StreamedResponse, infer_model
from pydantic_ai.models.batch import BatchRequest, BatchResult
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.providers import infer_provider_class
from pydantic_core import from_json, to_json

from ..core.checks import id_as_text
from ..core.errors import AIBatchError, InvalidRequest, RequestsFailed
from ..core.request import Json, ResolvedRequest
from ..result import Result

__all__ = ["output", "output_async", "resolve", "resolve_async"]

T = TypeVar("T")


class _Vendor(NamedTuple):
    provider: str
    endpoint: str
    host: str
    base_url_variable: str


# By Pydantic AI's name for each.
_VENDORS = {
    "anthropic": _Vendor("anthropic", "/v1/messages", "api.anthropic.com", "ANTHROPIC_BASE_URL"),
    "azure": _Vendor("azure", "/v1/responses", "", "AZURE_OPENAI_ENDPOINT"),
    "google": _Vendor(
        "gemini", "generateContent", "generativelanguage.googleapis.com", "GOOGLE_GEMINI_BASE_URL"
    ),
    "openai": _Vendor("openai", "/v1/responses", "api.openai.com", "OPENAI_BASE_URL"),
}
_NEED_ONLY_A_KEY = ("anthropic", "google", "openai", "openai-chat", "openai-responses")
_UNKNOWN_PROMPT = "(The prompt was not given.)"


def resolve(agent: AbstractAgent[Any, Any], prompt: Any = None, **options: Any) -> ResolvedRequest:
    """The first request of `agent.run(prompt, **options)`, for `submit`. Nothing is sent.

    `id` and `metadata` are the request's, and `provider` is a name in `aibatch_providers`.
    """
    return _run(resolve_async(agent, prompt, **options), "resolve")


async def resolve_async(
    agent: AbstractAgent[Any, Any],
    prompt: Any = None,
    *,
    id: Any = None,
    metadata: Any = None,
    provider: str | None = None,
    **options: Any,
) -> ResolvedRequest:
    async def encode(model: Model, request: BatchRequest) -> ModelResponse:
        raise _Stopped(await _resolved(model, request, provider))

    try:
        await agent.run(prompt, **_detoured(options, encode))
    except _Stopped as stopped:
        resolved: ResolvedRequest = stopped.outcome()
        return replace(resolved, id=None if id is None else id_as_text(id), metadata=metadata)
    raise InvalidRequest("The agent finished without a request to its model, so there is nothing to batch.")


def output(
    agent: AbstractAgent[Any, T], result: Result, prompt: Any = None, **options: Any
) -> T | DeferredToolRequests:
    """The agent's validated output for a result, or the calls that the model made of its tools, not run.

    Give the `deps`, `model` and `output_type` that `resolve` got, and `prompt` if a validator reads it.
    Raises `RequestsFailed` if the request failed or the agent does not accept the answer.
    """
    return _run(output_async(agent, result, prompt, **options), "output")


async def output_async(
    agent: AbstractAgent[Any, T], result: Result, prompt: Any = None, **options: Any
) -> T | DeferredToolRequests:
    if result.error:
        raise RequestsFailed(f"Request {result.id!r} failed ({result.error.kind}): {result.error.message}")
    replay = _Replay(result)
    if prompt is None and "message_history" not in options:
        # Given a history, the agent calls no system prompt function. Those might need `deps`.
        options["message_history"] = [ModelRequest.user_text_prompt(_UNKNOWN_PROMPT)]
    try:
        with agent.override(instructions=()) if isinstance(agent, Agent) else nullcontext():
            answer: T = (await agent.run(prompt, **_detoured(options, replay.answer))).output
            return answer
    except _Stopped as stopped:
        calls: DeferredToolRequests = stopped.outcome()
        return calls
    except AgentRunError as error:
        raise _unaccepted(result, str(error.__cause__ or error)) from error


def _unaccepted(result: Result, reason: str) -> RequestsFailed:
    return RequestsFailed(f"The agent does not accept the answer to {result.id!r}: {reason:.1000}")


class _Stopped(BaseException):
    """Ends a run. Not an `Exception`, which a fallback would answer by trying its next model."""

    def outcome(self) -> Any:
        if isinstance(self.args[0], AIBatchError):
            raise self.args[0] from None
        return self.args[0]


class _Replay:
    def __init__(self, result: Result) -> None:
        self._result = result
        self._is_spent = False

    async def answer(self, model: Model, request: BatchRequest) -> ModelResponse:
        result = self._result
        if self._is_spent:
            objections = "; ".join(str(getattr(part, "content", "")) for part in request.messages[-1].parts)
            raise _Stopped(_unaccepted(result, objections))
        self._is_spent = True
        if model.model_name != result.model.partition(":")[2]:
            message = f"{result.id!r} was sent to {result.model}, not {model.model_name}. Pass that `model`."
            raise _Stopped(InvalidRequest(message))
        body = {"type": "succeeded", "message": result.raw} if model.system == "anthropic" else result.raw
        stored = BatchResult(custom_id=request.custom_id, status="succeeded", body=to_json(body).decode())
        response = model.batch_decode(stored, request)
        outputs = {tool.name for tool in request.model_request_parameters.output_tools}
        calls = [part for part in response.tool_calls if part.tool_name not in outputs]
        if calls and len(calls) == len(response.tool_calls):
            raise _Stopped(DeferredToolRequests(calls=calls))
        # Beside its output the model may have called tools, which the agent would run.
        parts = [part for part in response.parts if not (isinstance(part, ToolCallPart) and part in calls)]
        return replace(response, parts=parts)


_Respond = Callable[[Model, BatchRequest], Awaitable[ModelResponse]]


class _StandIn(WrapperModel):
    def __init__(self, wrapped: Model, respond: _Respond) -> None:
        super().__init__(wrapped)
        self._respond = respond

    async def request(
        self, messages: Any, model_settings: Any, model_request_parameters: Any
    ) -> ModelResponse:
        request = BatchRequest(
            custom_id="0",
            messages=messages,
            model_settings=model_settings,
            model_request_parameters=model_request_parameters,
        )
        return await self._respond(self.wrapped, request)

    @asynccontextmanager
    async def request_stream(
        self, messages: Any, model_settings: Any, model_request_parameters: Any, run_context: Any = None
    ) -> AsyncIterator[StreamedResponse]:
        response = await self.request(messages, model_settings, model_request_parameters)
        yield CompletedStreamedResponse(
            response, model_request_parameters=model_request_parameters, replay_events=True
        )


@dataclass
class _Detour(AbstractCapability[Any]):
    """Stands in front of whichever model the agent picks, so that none is called."""

    respond: _Respond

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="outermost")

    def get_wrapper_model(self, model: Model) -> Model:
        return _StandIn(model, self.respond)

    async def resolve_model_id(self, ctx: Any, *, model_id: str) -> Model | None:
        return _keyless(model_id) if model_id.partition(":")[0] in _NEED_ONLY_A_KEY else None


def _detoured(options: Json, respond: _Respond) -> Json:
    return {
        "infer_name": False,
        **options,
        "capabilities": [*(options.get("capabilities") or ()), _Detour(respond)],
    }


@lru_cache(maxsize=64)
def _keyless(model_id: str) -> Model:
    def refuse(request: httpx2.Request) -> httpx2.Response:
        raise UserError("A batched agent makes no call of its own to the vendor.")

    def provider(name: str) -> Any:
        kind: Any = infer_provider_class(name)
        # With a client of its own making, the provider would load the TLS certificates again in every run.
        client = httpx2.AsyncClient(transport=httpx2.MockTransport(refuse), timeout=None)
        return kind(api_key="unused", http_client=client)

    return infer_model(model_id, provider)


async def _resolved(
    model: Model, request: BatchRequest, provider: str | None
) -> ResolvedRequest | InvalidRequest:
    try:
        vendor = _VENDORS[model.system]
        body = from_json((await model.batch_encode(request)).body)
    except (KeyError, NotImplementedError):
        return InvalidRequest(
            f"Pydantic AI cannot write batch requests for {model.system}:{model.model_name} as a "
            f"{type(model).__name__}. Use an OpenAIResponsesModel, an AnthropicModel or a GoogleModel."
        )
    except UserError as error:
        return InvalidRequest(str(error))
    host = urlsplit(model.base_url or "").hostname
    if not provider and host not in (
        vendor.host,
        urlsplit(os.environ.get(vendor.base_url_variable, "")).hostname,
    ):
        return InvalidRequest(
            f"The agent's model talks to {host}, but its batch would go to the provider {vendor.provider!r}. "
            "Say which of aibatch_providers it is meant for, with provider=."
        )
    if "responseJsonSchema" in body.get("generationConfig", ()):
        return InvalidRequest(
            "Gemini's batches ignore the schema that NativeOutput sends, yet bill for the answer. "
            "Use ToolOutput or PromptedOutput."
        )
    return ResolvedRequest(
        provider=provider or vendor.provider, model=model.model_name, endpoint=vendor.endpoint, body=body
    )


def _run(work: Coroutine[Any, Any, T], name: str) -> T:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        work.close()
        raise AIBatchError(f"{name}() would block the event loop. Use `await {name}_async(...)`.")
    # With a factory, the thread's own loop is left alone for agent.run_sync().
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        return runner.run(work)
