"""What the dialect tests share."""

from enum import Enum
from typing import Literal

from pydantic import BaseModel, Field
from pydantic_core import from_json, to_json

from aibatch_celery.core.output import Output
from aibatch_celery.core.request import Request
from aibatch_celery.dialects import bedrock, chat, gateway, generate, messages, responses
from tests.support.needs import need_recorded

PNG = b"\x89PNG\r\n\x1a\n" + bytes(8)
PDF = b"%PDF-1.7 made up"

TEXT_DIALECTS = {
    "responses.openai": (responses.OPENAI, "gpt-5-mini"),
    "responses.azure": (responses.AZURE, "my-deployment"),
    "responses.openrouter": (responses.OPENROUTER, "openai/gpt-5-mini"),
    "chat.openai": (chat.OPENAI, "gpt-5-mini"),
    "chat.azure": (chat.AZURE, "my-deployment"),
    "chat.groq": (chat.GROQ, "openai/gpt-oss-20b"),
    "chat.groq-llama": (chat.GROQ, "llama-3.3-70b-versatile"),
    "chat.mistral": (chat.MISTRAL, "mistral-small-latest"),
    "chat.openrouter": (chat.OPENROUTER, "anthropic/claude-haiku-4.5"),
    "chat.openrouter-google": (chat.OPENROUTER, "google/gemini-3-flash"),
    "chat.xai": (chat.XAI, "grok-4.3"),
    "chat.compatible": (chat.COMPATIBLE, "some-model"),
    "chat.ollama": (chat.OLLAMA, "llama3.2"),
    "chat.deepseek": (chat.DEEPSEEK, "deepseek-chat"),
    "messages.anthropic": (messages.ANTHROPIC, "claude-haiku-4-5"),
    "messages.bedrock": (messages.BEDROCK, "us.anthropic.claude-haiku-4-5-20251001-v1:0"),
    "messages.openrouter": (messages.OPENROUTER, "anthropic/claude-haiku-4.5"),
    "gemini": (generate.GEMINI, "gemini-3-flash"),
    "converse": (bedrock.CONVERSE, "meta.llama3-3-70b-instruct-v1:0"),
    "nova": (bedrock.NOVA, "amazon.nova-lite-v1:0"),
    "gateway": (gateway.GATEWAY, "openai/gpt-5-mini"),
}


class Mood(Enum):
    CALM = "calm"
    ANGRY = "angry"


class Refund(BaseModel):
    kind: Literal["refund"]
    amount: float = Field(gt=0, le=500)


class Escalation(BaseModel):
    kind: Literal["escalation"]
    team: str = Field("support", min_length=2, max_length=20)


class Triage(BaseModel):
    title: str = Field(description="One line.")
    priority: int = Field(3, ge=1, le=5)
    mood: Mood = Field(Mood.CALM, description="Of the customer.")
    action: Refund | Escalation
    tags: list[str] = Field(default_factory=list, max_length=3)
    note: str | None = None


def get_weather(city: str, days: int = 1):
    """The forecast."""


def encode(name, prompt="Hi", *, model=None, warn=None, **fields):
    """The body as it goes over the wire. A warning fails the test unless `warn` takes it."""
    dialect, usual_model = TEXT_DIALECTS[name]
    output = Output.of(fields["output"]) if "output" in fields else None
    warnings = []
    body = dialect.encode(Request(prompt, **fields), model or usual_model, output, warn or warnings.append)
    assert not warnings
    return from_json(to_json(body))


def recorded(name):
    return from_json((need_recorded() / name).read_bytes())


def find_all(value, key):
    if isinstance(value, dict):
        if key in value:
            yield value[key]
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from find_all(item, key)
