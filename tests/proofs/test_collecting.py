"""Whatever a vendor's files and statuses look like, each request gets its own outcome, once."""

import re

import pytest

from aibatch_celery.testing.simulator import Answer
from tests.proofs.seams import MODELS
from tests.support.models import Decision
from tests.support.world import DAY, HOUR, assert_delivered, prompts

OPENAI_FORM = ["openai", "azure", "groq", "openai-compatible"]
KEEP_ROWS = {
    "cancelled": [
        "anthropic",
        "azure",
        "bedrock",
        "gateway",
        "openai",
        "openai-compatible",
        "openrouter",
        "xai",
    ],
    "expired": ["anthropic", "azure", "bedrock", "gateway", "groq", "mistral", "openai", "openai-compatible"],
}


def test_results_that_arrive_shuffled_are_matched_by_id_and_each_bad_line_fails_alone(make_world, vendor):
    world, asked = make_world(vendor), prompts(3)
    marked = {mark: f"[sim:{mark}]" for mark in ("reject", "broken", "missing")}
    results = world.finish({**asked, **marked}).results()
    (made,) = world.sim.batches()
    assert made.order != made.rows
    assert [(r.id, r.text) for r in results.successful()] == [
        (i, f"Answer to: {p}") for i, p in asked.items()
    ]
    assert [(r.id, r.error.kind) for r in results.failed()] == [
        ("reject", "errored"), ("broken", "invalid"), ("missing", "missing"),
    ]  # fmt: skip
    assert world.signalled("request_completed", "request_errored") == [*asked, *marked]


def test_a_batch_of_nothing_but_failures_ends_in_then_with_the_vendors_words(make_world, vendor):
    world = make_world(vendor)
    world.sim.respond = lambda prompt: Answer(status=400, message=f"No good: {prompt.text}")
    batch = world.finish(["a", "b"])
    assert [r.error.message[-10:] for r in batch.results()] == ["No good: a", "No good: b"]
    assert (len(world.fired("then")), world.fired("catch")) == (1, [])


@pytest.mark.parametrize("vendor", OPENAI_FORM)
def test_the_error_file_is_read_though_the_counts_say_that_nothing_failed(make_world, vendor):
    world = make_world(vendor)
    world.tamper = lambda request, body: re.sub(rb'"failed": ?1', b'"failed":0', body)
    world.sim.respond = lambda prompt: (
        Answer(status=400, code="odd", message="No.") if prompt.text == "b" else None
    )
    results = world.finish(["a", "b", "c"]).results()
    assert [r.error and (r.error.code, r.error.message) for r in results] == [None, ("odd", "No."), None]


@pytest.mark.parametrize("vendor", ["openai", "groq", "openai-compatible"])
def test_an_empty_error_file_id_is_not_downloaded(make_world, vendor):
    world, asked = make_world(vendor), prompts(2)
    world.tamper = lambda request, body: re.sub(rb'"error_file_id": ?null', b'"error_file_id":""', body)
    assert_delivered(world, world.finish(asked), asked)
    assert len(world.calls("download")) == 1


def test_a_line_under_an_id_that_was_not_sent_answers_no_request(world):
    def swap_one_id(request, body):
        return re.sub(rb'"[0-9a-f]{16}-1"', b'"0123456789abcdef-1"', body)

    world.tamper = swap_one_id
    batch = world.finish(["a", "b", "c"])
    assert [r.text or r.error.kind for r in batch.results()] == ["Answer to: a", "missing", "Answer to: c"]
    assert "no id of this batch" in batch.warnings[0]


def test_a_line_that_comes_twice_counts_once(world):
    world.tamper = lambda request, body: body * 2 if request.url.path.endswith("/content") else body
    asked = prompts(3)
    batch = world.finish(asked)
    assert_delivered(world, batch, asked)
    assert batch.usage.output_tokens == sum(charge.output_tokens for charge in world.sim.billed_usage)


@pytest.mark.parametrize(("ending", "vendor"), [(e, v) for e, vendors in KEEP_ROWS.items() for v in vendors])
def test_one_answer_of_ten_is_delivered_and_nine_are_marked_as_never_run(make_world, ending, vendor):
    world = make_world(vendor)
    world.sim.end_next(ending, done=1)
    batch = world.finish(prompts(10))
    assert [r.text for r in batch.results().successful()] == [f"Answer to: {p}" for p in world.sim.billed]
    assert [r.error.never_ran for r in batch.results().failed()] == [True] * 9
    assert len(world.fired("then")) == 1


@pytest.mark.parametrize("vendor", [vendor for vendor in MODELS if vendor != "xai"])
def test_a_status_that_nobody_knows_is_shown_and_waited_out(make_world, vendor):
    world, asked = make_world(vendor), prompts(2)
    world.sim.end_next("pondering", polls=3)
    batch = world.submit(asked)
    world.run_for(100)
    assert (batch.refresh().status, batch.parts[0].status) == ("running", "pondering")
    world.run()
    assert_delivered(world, batch, asked)


def test_a_cut_download_is_fetched_again_and_nothing_is_signalled_twice(make_world, vendor):
    world, asked = make_world(vendor), prompts(9)
    world.sim.inject("download", "cut", times=2)
    assert_delivered(world, world.finish(asked), asked)
    assert world.signalled("request_completed", "request_errored") == list(asked)


def test_a_download_that_ends_early_on_a_whole_line_is_fetched_again(world):
    def first_line_once(request, body):
        is_first = request.url.path.endswith("/content") and len(world.calls("download")) == 1
        return body.splitlines(keepends=True)[0] if is_first else body

    world.tamper, asked = first_line_once, prompts(3)
    assert_delivered(world, world.finish(asked), asked)


@pytest.mark.parametrize("vendor", ["openai", "anthropic", "mistral", "gateway"])
def test_a_line_over_the_size_limit_fails_alone(make_world, vendor):
    world = make_world(vendor, max_line_bytes=5_000)
    world.sim.respond = lambda prompt: "x" * 20_000 if prompt.text == "long" else None
    before, long, after = world.finish(["a", "long", "b"], retries=1).results()
    assert (before.text, long.error.kind, after.text) == ("Answer to: a", "invalid", "Answer to: b")
    assert "max_line_bytes" in long.error.message and world.sim.billed["long"] == 1


def test_a_nested_model_is_accepted_and_enforced_whole(make_world, vendor):
    world = make_world(vendor)
    too_much = {"summary": "s", "customer": {"name": "n"}, "step": {"action": "refund", "amount": 9_000}}
    world.sim.respond = lambda prompt: too_much if prompt.text == "too much" else None
    results = world.finish(["plain", "[sim:fence]", "[sim:truncate]", "too much"], output=Decision).results()
    assert [r.error.kind if r.error else type(r.output) for r in results] == [
        Decision, Decision, "truncated", "schema",
    ]  # fmt: skip
    assert all(r.text for r in results)


def test_a_part_that_ends_a_day_and_a_half_after_the_first_still_brings_the_callback(make_world):
    world, asked = make_world(limits={"max_requests": 2}), prompts(3)
    world.sim.duration = lambda made: 0 if made.size == 2 else DAY + 12 * HOUR
    assert_delivered(world, world.finish(asked), asked)
    assert len(world.fired("then")) == 1


def test_an_adopted_batch_whose_download_ends_early_on_a_whole_line_is_fetched_again(world):
    made = world.sim.foreign_batch("anthropic", 3)
    downloads = []

    def shorten_the_first(request, body):
        if request.url.path.endswith("/results"):
            downloads.append(body)
        return body.partition(b"\n")[2] if downloads == [body] else body

    world.tamper = shorten_the_first
    batch = world.client.adopt("anthropic", made.id)
    world.run()
    assert (len(downloads), batch.refresh().counts) == (2, (3, 3, 0))
