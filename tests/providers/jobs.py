"""Jobs and stand-in vendors for testing providers without the engine."""

import traceback
from secrets import token_hex

import httpx
from pydantic_core import from_json, to_json

from aibatch_celery.core.provider import Job, Stream
from aibatch_celery.core.request import EmbeddingRequest, ImageRequest, Request
from aibatch_celery.providers.registry import build_provider

MODELS = {
    "anthropic": "claude-haiku-4-5",
    "azure": "my-deployment",
    "bedrock": "us.anthropic.claude-haiku-4-5-20251001-v1:0",
    "deepseek": "deepseek-chat",
    "gateway": "openai/gpt-5-mini",
    "gemini": "gemini-2.5-flash",
    "groq": "openai/gpt-oss-20b",
    "mistral": "mistral-small-latest",
    "ollama": "llama3",
    "openai": "gpt-5-mini",
    "openai-compatible": "some-model",
    "openrouter": "openai/gpt-5-mini",
    "xai": "grok-4.3",
}
BATCH_VENDORS = [vendor for vendor in MODELS if vendor not in ("deepseek", "ollama")]
HTTP_VENDORS = [vendor for vendor in BATCH_VENDORS if vendor != "bedrock"]
LISTING_VENDORS = [vendor for vendor in BATCH_VENDORS if vendor != "gateway"]
REQUEST_TYPES = {"text": Request, "embedding": EmbeddingRequest, "image": ImageRequest}
MAX_LINE = 2**26
KEY = "sim-very-secret-key"


def encode(provider, prompt, kind="text", model=None, endpoint=None, **fields):
    model = model or MODELS[provider.vendor]
    dialect = provider.route(kind, model, endpoint).dialect
    return dialect.encode(REQUEST_TYPES[kind](prompt, **fields), model, None, lambda warning: None)


def make_job(
    provider, prompts=("Hi",), kind="text", model=None, options=None, guard=None, endpoint=None, **fields
):
    model = model or MODELS[provider.vendor]
    endpoint = provider.route(kind, model, endpoint).endpoint
    bodies = [encode(provider, prompt, kind, model, endpoint, **fields) for prompt in prompts]
    token = token_hex(8)

    def lines(framer, separator):
        opening, middle, closing = framer(model, endpoint)
        chunks = [
            (separator if at else b"") + opening + f"{token}-{at}".encode() + middle + to_json(body) + closing
            for at, body in enumerate(bodies)
        ]
        return Stream(sum(map(len, chunks)), iter(chunks))

    return Job(
        token=token,
        model=model,
        endpoint=endpoint,
        group=provider.group(model, endpoint, bodies[0]),
        count=len(bodies),
        options=options or {},
        lines=lines,
        guard=guard or (lambda: None),
    )


def start(provider, job):
    return provider.create(job, provider.upload(job))


def ended(provider, batch_id):
    for _ in range(5):
        if (batch := provider.retrieve(batch_id)).state != "running":
            return batch
    raise AssertionError(f"still {batch.status}")


def rows_in_order(provider, batch):
    rows = list(provider.rows(batch, MAX_LINE))
    for row in rows:
        assert_storable(row)
    return sorted(rows, key=lambda row: int(row.wire_id.split("-")[1]) if row.wire_id else -1)


def run(provider, job):
    batch = ended(provider, start(provider, job).id)
    return batch, rows_in_order(provider, batch)


def assert_storable(row):
    """The stored line alone leads back to the body."""
    assert b"\n" not in row.raw
    assert row.body is not None or row.failure is not None
    if row.wire_id is not None:
        found = from_json(row.raw)
        for key in row.path:
            found = found[key]
        assert row.body is None or {key: found[key] for key in row.body} == row.body


def scripted(vendor, reply, **settings):
    """A provider whose vendor is `reply`, a function or one response. `provider.sent` holds its requests."""
    sent = []

    def handle(request):
        sent.append(request)
        return reply(request) if callable(reply) else reply

    config = {"base_url": "http://127.0.0.1:9", "api_key": KEY, "transport": httpx.MockTransport(handle)}
    provider = build_provider(vendor, config | settings)
    provider.sent = sent
    return provider


def everything_in(error):
    """All that a traceback or an error tracker could show of an exception and those behind it."""
    text = "".join(traceback.format_exception(error))
    while error is not None:
        text += repr(error) + repr(vars(error))
        error = error.__cause__ or error.__context__
    return text
