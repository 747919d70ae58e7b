"""Polling, and how a run ends."""

from itertools import pairwise

import pytest

import aibatch_celery as aibatch
from aibatch_celery import Request
from tests.support.models import Triage
from tests.support.world import DAY, HOUR, assert_delivered, prompts


def poll_times(world, seconds):
    """When the vendor was asked, counted from the create."""
    times, seen = [], 0
    until = world.now + seconds
    while world.now < until:
        world.run_for(1)
        calls = len(world.calls("create") + world.calls("retrieve"))
        times += [world.now] * (calls - seen)
        seen = calls
    return times


def test_a_batch_ends_in_one_then_with_one_signal_for_each_request(world, model):
    asked = prompts(30)
    batch = world.finish(asked, model)
    assert_delivered(world, batch, asked)
    assert (batch.status, batch.error, batch.counts) == ("completed", None, (30, 30, 0))
    assert (world.fired("then"), world.fired("catch")) == ([(batch.id,)], [])
    assert [name for name, *_ in world.signals] == [
        "batch_submitted",
        *["request_completed"] * 30,
        "batch_finished",
    ]
    assert world.signalled("request_completed") == list(asked)
    assert batch.usage.output_tokens == sum(result.usage.output_tokens for result in batch.results()) > 0


def test_submit_calls_no_vendor_and_results_are_refused_until_the_end(world):
    batch = world.submit(prompts(2))
    assert (world.sim.calls, batch.status) == ([], "pending")
    with pytest.raises(aibatch.BatchNotReady):
        batch.results()


def test_each_failure_has_its_kind_and_keeps_its_text(world, model):
    marks = ["reject", "off-schema", "refuse", "truncate", "fence", "missing", "error"]
    batch = world.finish({mark: f"[sim:{mark}]" for mark in marks}, model, output=Triage)
    results = batch.results()
    assert [r.error and r.error.kind for r in results] == [
        "errored", "schema", "refused", "truncated", None, "missing", "errored",
    ]  # fmt: skip
    assert [r.error.retryable for r in results.failed()] == [False, False, False, False, True, True]
    assert results.has_failures and not world.finish(["fine"], model).results().has_failures
    assert isinstance(results["fence"].output, Triage)
    assert results["off-schema"].text and results["truncate"].text
    assert world.signalled("request_errored") == [mark for mark in marks if mark != "fence"]
    with pytest.raises(aibatch.RequestsFailed, match="6 of 7"):
        results.raise_for_failures()


def test_the_wait_doubles_up_to_its_cap(make_world):
    world = make_world(duration=DAY, poll_interval=10, poll_max_interval=400)
    world.submit(prompts(1), "anthropic:claude-haiku-4-5")
    waits = [later - earlier for earlier, later in pairwise(poll_times(world, 1900))]
    for wait, plain in zip(waits, [10, 20, 40, 80, 160, 320, 400, 400, 400], strict=True):
        assert 0.9 * plain - 1 <= wait <= plain + 1


def test_every_sets_the_pace_even_after_the_batch_began_to_wait(make_world):
    world = make_world(duration=30)
    batch = world.submit(prompts(1), every=900)
    world.run_for(10)
    batch.every(5, max=5)
    world.run_for(27)
    assert batch.refresh().is_finished


def test_no_countdown_is_longer_than_max_countdown(make_world):
    world = make_world(duration=DAY, poll_interval=1000)
    batch = world.submit(prompts(1))
    world.run_for(5)
    assert world.queue.messages == []
    world.run()
    assert batch.refresh().status == "completed"


def test_a_timeout_ends_in_catch_and_resume_delivers_without_buying_again(make_world, model):
    world, asked = make_world(duration=3 * HOUR, poll_timeout_hours=2), prompts(5)
    started = world.now
    batch = world.finish(asked, model)
    ((_, error),) = world.fired("catch")
    assert (batch.status, error["type"], world.fired("then")) == ("given_up", "PollTimeout", [])
    assert batch.finished_at.timestamp() - started == pytest.approx(2 * HOUR, abs=5)
    with pytest.raises(aibatch.PollTimeout, match="resume"):
        batch.raise_for_error()
    first_task = batch.task_id
    assert not batch.resume().is_finished
    world.run()
    assert_delivered(world, batch, asked)
    assert (len(world.fired("then")), len(world.fired("catch"))) == (1, 1)
    assert batch.task_id != first_task


def test_the_default_timeout_is_48_hours(make_world):
    world = make_world(duration=5 * DAY)
    batch = world.finish(prompts(1), "anthropic:claude-haiku-4-5")
    assert (batch.finished_at - batch.created_at).total_seconds() == pytest.approx(48 * HOUR, abs=5)


def test_the_default_timeout_stretches_to_a_longer_window(make_world):
    world = make_world(duration=5 * DAY, providers={"groq": {"window_hours": 168}})
    assert world.finish(prompts(1), "groq:llama-3.3-70b-versatile").status == "completed"


@pytest.mark.parametrize("ending", ["expired", "cancelled"])
@pytest.mark.parametrize("model", ["openai:gpt-5-mini", "anthropic:claude-haiku-4-5"])
def test_the_paid_share_of_a_stopped_batch_is_delivered(world, model, ending):
    world.sim.end_next(ending, done=1)
    batch = world.finish(prompts(10), model)
    assert (batch.status, len(world.fired("then")), batch.counts) == (ending, 1, (10, 1, 9))
    assert {(r.error.kind, r.error.never_ran) for r in batch.results().failed()} == {(ending, True)}


def test_a_batch_that_expired_with_nothing_done_ends_in_catch(world, model):
    world.sim.end_next("expired")
    batch = world.finish(prompts(3), model)
    assert (batch.status, batch.has_results, world.fired("then")) == ("expired", False, [])
    assert world.fired("catch")[0][1]["type"] == "BatchExpired"


def test_a_failed_batch_ends_in_catch_with_the_vendors_words(world):
    world.sim.end_next("failed", code="odd_code", message="Something odd.")
    batch = world.finish(prompts(3))
    ((batch_id, error),) = world.fired("catch")
    assert (batch_id, error["type"], error["code"]) == (batch.id, "BatchFailed", "odd_code")
    assert "Something odd." in error["message"] and error == batch.error


def test_a_batch_whose_requests_all_failed_ends_in_then_with_each_cause(world, model):
    batch = world.finish([f"{n} [sim:reject]" for n in range(3)], model)
    assert (len(world.fired("then")), batch.counts) == (1, (3, 0, 3))
    assert all(r.error.message and r.raw for r in batch.results())


def test_a_callback_attached_after_the_end_fires_once_however_often_it_is_attached(world):
    batch = world.finish(prompts(1))
    for _ in range(2):
        batch.then(world.app.signature("late")).catch(world.app.signature("late-catch"))
        world.run()
    assert (world.fired("late"), world.fired("late-catch")) == ([(batch.id,)], [])
    assert len(world.signalled("batch_finished")) == 1


def test_a_split_batch_of_several_vendors_reads_in_input_order(make_world):
    world = make_world(providers={"openai": {"max_requests": 7}})
    models = [
        "openai:gpt-5-mini",
        "anthropic:claude-haiku-4-5",
        "openai:gpt-5",
        "anthropic:claude-sonnet-4-5",
    ]
    asked = prompts(60)
    batch = world.finish([Request(p, id=i, model=models[n % 4]) for n, (i, p) in enumerate(asked.items())])
    assert_delivered(world, batch, asked)
    assert sorted(part.requests for part in batch.parts) == [1, 1, 7, 7, 7, 7, 30]
    assert (batch.results()["p58"].model, len(world.fired("then"))) == ("openai:gpt-5", 1)


def test_settled_parts_stay_readable_when_another_is_given_up(make_world):
    world = make_world(providers={"anthropic": {"api_key": "wrong"}})
    batch = world.finish([Request("a"), Request("b", model="anthropic:claude-haiku-4-5")])
    first, second = batch.results()
    assert (batch.status, first.text, second.error.code) == ("given_up", "Answer to: a", "unsettled")
    assert world.signalled("request_completed", "request_errored") == ["0"]


@pytest.mark.parametrize("key", [None, "wrong"])
def test_a_bad_key_ends_in_catch_naming_the_variable_and_resume_delivers(make_world, model, key):
    name, asked = model.partition(":")[0], prompts(3)
    world = make_world(providers={name: {"api_key": key}})
    started = world.now
    batch = world.finish(asked, model)
    assert f"{name.upper()}_API_KEY" in world.fired("catch")[0][1]["message"]
    assert batch.finished_at.timestamp() - started < 5
    world.providers[name]["api_key"] = "sim-key"
    world.restart()
    batch = world.client.find(batch.id).resume()
    world.run()
    assert_delivered(world, batch, asked)


def test_wait_times_out_without_stopping_the_batch(make_world):
    world = make_world(duration=100)
    batch = world.submit(prompts(2))
    with pytest.raises(aibatch.WaitTimeout):
        batch.wait(10)
    assert batch.wait().status == "completed"


def test_wait_draws_live_counts(make_world, capsys):
    world = make_world(duration=100, poll_interval=10, poll_max_interval=10)
    batch = world.submit(prompts(100))
    world.run_for(55)
    assert 40 <= batch.refresh().counts.done <= 55
    batch.wait(progress=True)
    assert "100/100" in capsys.readouterr().err


def test_advance_does_what_is_due_with_no_worker(world):
    batch = world.submit(prompts(2))
    assert batch.advance().advance().status == "running"
    assert world.calls("retrieve") == []
    world.now += 61
    assert batch.advance().status == "completed"
