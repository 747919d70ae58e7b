"""The batches that chaos submits, and the simulator that they go to."""

from dataclasses import dataclass, field
from decimal import Decimal
from itertools import count, cycle
from typing import Any

from aibatch_celery.testing.simulator import Simulator

# Every batch has this size, ours and other applications', so that none can be told by its count.
SIZE = 12

MODELS = {
    "anthropic": "claude-haiku-4-5",
    "azure": "my-deployment",
    "bedrock": "us.anthropic.claude-haiku-4-5-20251001-v1:0",
    "gateway": "openai/gpt-5-mini",
    "gemini": "gemini-2.5-flash",
    "groq": "openai/gpt-oss-20b",
    "mistral": "mistral-small-latest",
    "openai": "gpt-5-mini",
    "openai-compatible": "some-model",
    "openrouter": "openai/gpt-5-mini",
    "xai": "grok-4.3",
}
FALLBACK_MODEL = "gpt-5-nano"
DIRECT_MODEL = "gpt-4.1-mini"
# A quota is for one model. With only one, the run would be spent waiting in a single line.
PACED_MODELS = [f"paced-model-{letter}" for letter in "abcde"]

# Dollars for a million tokens in and out, in a batch. The last two vendors report their own charges.
RATES = dict.fromkeys(MODELS, (Decimal("0.35"), Decimal("1.45")))
RATES |= {"openrouter": (Decimal("0.5"), Decimal(2)), "xai": (Decimal(1), Decimal(2))}

# Anthropic and OpenRouter come up most, since a lost create is hardest to trace there.
_ANY = [name for name in MODELS if name != "openai-compatible"] + ["anthropic", "openrouter"] * 2
_KEEP_CANCELLED = ["openai", "anthropic", "azure"]
_VENDORS = {
    "plain": _ANY,
    "retries": _ANY,
    "each": _ANY,
    "paced": ["openai-compatible"],
    "deadline": _KEEP_CANCELLED,
    "fallback": _KEEP_CANCELLED,
    "direct": ["openai"],
}
_MIX = "plain retries each fallback paced deadline plain retries each fallback".split() * 2  # noqa: SIM905
_MIX[-1] = "direct"


@dataclass
class Job:
    flavour: str
    model: str
    prompts: dict[str, str]
    options: dict[str, Any] = field(default_factory=dict)
    batch: Any = None

    def may_fail(self, request_id):
        """The kinds of failure that are the right outcome of this request."""
        if "[sim:reject]" in self.prompts[request_id]:
            return {"errored"}
        return {"cancelled"} if self.flavour == "deadline" else set()


def jobs():
    vendors = {flavour: cycle(names) for flavour, names in _VENDORS.items()}
    paced_models = cycle(PACED_MODELS)
    for number, flavour in zip(count(), cycle(_MIX)):
        vendor = next(vendors[flavour])
        model = DIRECT_MODEL if flavour == "direct" else MODELS[vendor]
        prompts = {f"r{n}": f"job {number} {flavour} request {n}" for n in range(SIZE)}
        options = {"key": f"job {number}", "max_tokens": 100}
        if flavour == "retries":
            options["retries"] = 2
            for request_id, marker in (("r2", "error-once"), ("r7", "error-once"), ("r9", "reject")):
                prompts[request_id] += f" [sim:{marker}]"
        elif flavour == "paced":
            model = next(paced_models)
        elif flavour in ("deadline", "fallback", "direct"):
            options["deadline"] = 10
            options["fallback"] = {"fallback": f"openai:{FALLBACK_MODEL}", "direct": "direct"}.get(flavour)
        yield Job(flavour, f"{vendor}:{model}", prompts, options)


def simulator(seed):
    sim = Simulator(duration=_duration, seed=seed)
    sim.bedrock_minimum = 1
    # Less than one batch, so that each is split and has to wait its turn.
    sim.quota("openai-compatible", tokens=4 * SIZE)
    return sim


def provider_settings(sim, worker):
    """The header lets a kill be aimed at the worker that is making a call."""
    settings = sim.providers(*MODELS)
    settings["bedrock"]["min_requests"] = 1
    return {name: {**setting, "headers": {"x-worker": worker}} for name, setting in settings.items()}


def price_settings():
    models = [*MODELS.items(), ("openai", FALLBACK_MODEL), ("openai", DIRECT_MODEL)]
    models += [("openai-compatible", model) for model in PACED_MODELS]
    return {
        f"{vendor}:{model}": {"input": str(RATES[vendor][0]), "output": str(RATES[vendor][1])}
        for vendor, model in models
    }


def _duration(batch):
    words = batch.rows[0].prompt.text.split() if batch.rows else []
    has_deadline = bool({"deadline", "fallback", "direct"}.intersection(words))
    return 25 if has_deadline and batch.model != FALLBACK_MODEL else 1.5
