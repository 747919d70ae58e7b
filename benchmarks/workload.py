"""The job that every contender runs. It imports only Pydantic, so that it works in a peer's environment."""

import random
from typing import Literal

from pydantic import BaseModel, Field

SYSTEM = "You triage support tickets. Read the ticket, and describe it in the given structure."
MODELS = {"openai": "gpt-5-mini", "anthropic": "claude-haiku-4-5"}
MAX_TOKENS = 1024
INPUT_TOKENS, OUTPUT_TOKENS = 400, 380


class Customer(BaseModel):
    name: str
    plan: Literal["free", "team", "enterprise"]


class Action(BaseModel):
    owner: str
    description: str


class Triage(BaseModel):
    ticket: int
    category: Literal["billing", "bug", "idea", "other"]
    urgency: int = Field(description="From 1 to 5")
    needs_human: bool
    summary: str
    customer: Customer
    actions: list[Action]
    tags: list[str]


def _prose(seed, words):
    """Made-up words at natural frequencies, which compress no better than English."""
    luck = random.Random(seed)
    letters = "eeeeeeettttaaaaooooiiinnnssshhhrrrddlllcuumwfgypbvk"
    vocabulary = ["".join(luck.choices(letters, k=luck.randint(2, 9))) for _ in range(20_000)]
    weights = [1 / rank for rank in range(1, 20_001)]
    return "".join(" ".join(luck.choices(vocabulary, weights, k=words // 10)) for _ in range(10))


PROSE = _prose(1, 200_000)


def text(number, size, shift=0):
    """Neighbouring requests share no text, so a page of them cannot be deduplicated."""
    start = (number * 1511 + shift) % (len(PROSE) - size)
    return PROSE[start : start + size]


def prompt(number):
    return f"Ticket {number}: {text(number, 1000)}"


def number_in(prompt_text):
    return int(prompt_text[7 : prompt_text.index(":")])


def answer(number):
    return {
        "ticket": number,
        "category": "bug",
        "urgency": number % 5 + 1,
        "needs_human": number % 2 == 0,
        "summary": text(number, 800, 500_000),
        "customer": {"name": text(number, 20, 500_800), "plan": "team"},
        "actions": [
            {"owner": "support", "description": text(number, 200, 500_820 + 200 * step)} for step in range(2)
        ],
        "tags": ["export", "csv", "regression"],
    }


class Checker:
    """Counts the results that are right: validated, on their own request, with their usage."""

    def __init__(self):
        self.right = 0

    def see(self, request_id, output, output_tokens):
        self.right += (
            type(output) is Triage and output.ticket == int(request_id) and output_tokens == OUTPUT_TOKENS
        )
