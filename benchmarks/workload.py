"""The job that every contender runs. It imports only Pydantic, so that it works in a peer's environment."""

import random
from functools import cache
from typing import Literal

from pydantic import BaseModel, Field

SYSTEM = "You triage support tickets. Read the ticket, and describe it in the given structure."
MODELS = {"openai": "gpt-5-mini", "anthropic": "claude-haiku-4-5"}
MAX_TOKENS = 1024
INPUT_TOKENS, OUTPUT_TOKENS = 400, 380
POLL_SECONDS = 1
DIMENSIONS = 1536
REJECTED, FAILS_ONCE = " [rejected]", " [fails once]"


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


@cache
def non_latin_prose():
    """Cyrillic and Chinese characters, of two and three bytes."""
    return PROSE.translate({ord("a") + n: (0x430, 0x4E00)[n % 2] + n for n in range(26)})


def text(number, size, shift=0, prose=PROSE):
    """Neighbouring requests share no text, so a page of them cannot be deduplicated."""
    start = (number * 1511 + shift) % (len(PROSE) - size)
    return prose[start : start + size]


def prompt(number, prose=PROSE):
    return f"Ticket {number}: {text(number, 1000, 0, prose)}"


def number_in(prompt_text):
    return int(prompt_text[7 : prompt_text.index(":")])


def answer(number, prose=PROSE):
    return {
        "ticket": number,
        "category": "bug",
        "urgency": number % 5 + 1,
        "needs_human": number % 2 == 0,
        "summary": text(number, 800, 500_000, prose),
        "customer": {"name": text(number, 20, 500_800, prose), "plan": "team"},
        "actions": [
            {"owner": "support", "description": text(number, 200, 500_820 + 200 * step, prose)}
            for step in range(2)
        ],
        "tags": ["export", "csv", "regression"],
    }


@cache
def _noise():
    return random.Random(1).randbytes(3_100_000)


def picture(number):
    """100 KB that start as a PNG does, and compress as badly."""
    start = number * 100_003 % 3_000_000
    return b"\x89PNG\r\n\x1a\n" + _noise()[start : start + 100_000]


class Checker:
    """Counts the requests whose result is right: validated, its own, and with its usage."""

    def __init__(self):
        # A byte for each request, since a set of ids would show in the memory figures.
        self._seen = bytearray()

    @property
    def right(self):
        return self._seen.count(1)

    def see(self, request_id, output, output_tokens=OUTPUT_TOKENS):
        number = int(request_id)
        if type(output) is Triage and output.ticket == number and output_tokens == OUTPUT_TOKENS:
            self.tick(number)

    def tick(self, number):
        """A request that is ticked twice is not right."""
        if number >= len(self._seen):
            self._seen.extend(bytes(number + 1))
        self._seen[number] += 1
