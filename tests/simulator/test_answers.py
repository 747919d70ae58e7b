import json
from datetime import date, datetime
from typing import Annotated, Literal
from uuid import UUID

import pytest
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import Draft202012Validator
from pydantic import BaseModel, Field

from aibatch_celery.testing.simulator import Answer, Prompt
from aibatch_celery.testing.simulator.answers import complete
from aibatch_celery.testing.simulator.sampler import sample
from tests.simulator.drivers import chat, drive


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int = Field(gt=3, le=9, multiple_of=3)


class Dog(BaseModel):
    kind: Literal["dog"]


class Tree(BaseModel):
    code: str = Field(pattern=r"^[A-Z]{2}-\d{3,}(x|y)?[^a-z]$")
    short: str = Field(min_length=6, max_length=7)
    echo: str
    share: float = Field(gt=0, lt=1)
    pet: Annotated[Cat | Dog, Field(discriminator="kind")]
    when: datetime
    day: date | None
    id: UUID
    pair: tuple[int, bool]
    tags: set[int] = Field(min_length=3)
    scores: dict[str, float]
    parent: "Tree | None"
    children: list["Tree"]


def test_a_sample_fits_a_demanding_model_and_carries_the_prompt():
    assert Tree.model_validate(sample(Tree.model_json_schema(), 'say "é"')).echo == 'say "é"'


def test_bounds_that_were_moved_into_a_description_still_hold():
    assert sample({"type": "integer", "description": "Stars. {minimum: 3, maximum: 5}"}) == 3
    assert sample({"type": "integer", "description": '{"maximum":-2}'}) == -2
    assert sample({"type": "string", "description": "{pattern: ^b{2}$, minLength: 1}"}) == "bb"


def span(kind, low, high, starts):
    return st.builds(lambda a, more: {"type": kind, low: a, high: a + more}, starts, st.integers(2, 9))


leaves = st.one_of(
    span("integer", "minimum", "maximum", st.integers(-99, 99)),
    span("integer", "exclusiveMinimum", "exclusiveMaximum", st.integers(-99, 99)),
    span("number", "exclusiveMinimum", "maximum", st.floats(-99, 99)),
    span("string", "minLength", "maxLength", st.integers(0, 20)),
    st.sampled_from(
        [{"type": "string"}, {"type": ["null", "boolean"]}, {"enum": [2, "a"]}, {"const": None}, {}]
    ),
)
schemas = st.recursive(
    leaves,
    lambda inner: st.one_of(
        st.builds(
            lambda item, least: {"type": "array", "items": item, "minItems": least}, inner, st.integers(0, 3)
        ),
        st.lists(inner, min_size=1, max_size=3).map(lambda branches: {"anyOf": branches}),
        st.dictionaries(st.text(max_size=3), inner, max_size=3).map(
            lambda fields: {"type": "object", "properties": fields, "required": [*fields]}
        ),
    ),
    max_leaves=8,
)


@given(schemas, st.text())
def test_a_sample_fits_any_schema(schema, text):
    Draft202012Validator(schema).validate(sample(schema, text))


SCHEMA = {"type": "object", "properties": {"echo": {"type": "string"}}, "required": ["echo"]}


def ask(sim, body):
    reply = drive(sim, "openai").http.post("chat/completions", json=body)
    return reply.json()["choices"][0]["message"]["content"]


def test_a_schema_given_by_instruction_is_followed(sim):
    body = chat("t")
    body["messages"].insert(
        0, {"role": "system", "content": f"Be brief.\nJSON Schema:\n{json.dumps(SCHEMA)}"}
    )
    assert json.loads(ask(sim, body)) == {"echo": "t"}


@pytest.mark.parametrize(
    ("marker", "text"),
    [
        ("[sim:fence]", '```json\n{"echo":"[sim:fence]"}\n```'),
        ("[sim:off-schema]", '{"unexpected":"[sim:off-schema]"}'),
        ("[sim:truncate]", '{"echo":"[si'),
        ("[sim:refuse]", None),
    ],
)
def test_markers_spoil_a_structured_answer(marker, text):
    assert complete(Prompt(marker, schema=SCHEMA)).answer.text == text


@pytest.mark.parametrize(
    ("chosen", "text"),
    [("plain", "plain"), ({"a": 1}, '{"a":1}'), (Answer(json=[1]), "[1]"), (None, "Answer to: t")],
)
def test_respond_chooses_the_answer(sim, chosen, text):
    seen = []
    sim.respond = lambda prompt: (
        seen.append((prompt.vendor, prompt.model, prompt.text, prompt.attempt)) or chosen
    )
    assert [ask(sim, chat("t")), ask(sim, chat("t"))] == [text, text]
    assert seen == [("openai", "m", "t", 1), ("openai", "m", "t", 2)]


def test_a_mistake_in_respond_is_not_passed_off_as_a_bad_request(sim):
    sim.respond = lambda prompt: {}[prompt.text]
    with pytest.raises(RuntimeError, match="respond"):
        ask(sim, chat("t"))
