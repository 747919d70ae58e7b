"""Callbacks through the outbox, and signals by their cursor."""

from collections import Counter
from contextlib import contextmanager

import pytest

import aibatch_celery as aibatch
from aibatch_celery import signals
from aibatch_celery.engine.tables import PAGE_ROWS
from tests.proofs.seams import LEASE, die, task_ids
from tests.support.world import DAY, HOUR, assert_delivered, prompts


@contextmanager
def receiving(signal, receiver):
    signal.connect(receiver)
    try:
        yield
    finally:
        signal.disconnect(receiver)


def publishing(side):
    return lambda crossing: (crossing.what, crossing.side) == ("publish", side)


def test_a_receiver_that_raises_loses_nobody_a_result(world):
    def explode(**_):
        raise RuntimeError("a receiver's own bug")

    asked = prompts(3)
    with receiving(signals.request_completed, explode), receiving(signals.batch_finished, explode):
        batch = world.finish(asked)
    assert_delivered(world, batch, asked)
    assert (world.signalled("request_completed"), len(world.fired("then"))) == (list(asked), 1)


def test_a_slow_receiver_gets_each_result_once_and_then_comes_after(make_world):
    world, asked = make_world("anthropic"), prompts(PAGE_ROWS + 5)

    def dawdle(**_):
        assert world.fired("then") == []
        world.now += LEASE

    with receiving(signals.request_completed, dawdle):
        batch = world.finish(asked)
    assert world.signalled("request_completed") == list(asked)
    assert world.queue.calls[0].at >= batch.created_at.timestamp() + len(asked) * LEASE


def test_a_crash_among_the_signals_repeats_at_most_one_page(make_world):
    world, asked = make_world("anthropic"), prompts(PAGE_ROWS + 5)

    def crash_on_the_second_page(**_):
        if len(world.signals) == PAGE_ROWS + 3:
            die(world, None)

    with receiving(signals.request_completed, crash_on_the_second_page):
        world.finish(asked)
    times = Counter(world.signalled("request_completed"))
    assert times.keys() == asked.keys()
    assert [name for name in asked if times[name] > 1] == list(asked)[PAGE_ROWS : PAGE_ROWS + 2]


def test_a_crash_between_sending_and_recording_repeats_the_callback_under_its_id(world):
    world.strike(die, at=publishing("after"))
    world.finish(prompts(1))
    assert (len(world.fired("then")), len(task_ids(world, "then"))) == (2, 1)


def test_a_callback_that_meets_a_dead_broker_is_kept_until_it_can_go(world):
    def lose_the_broker(world, crossing):
        world.queue.is_down = True

    world.strike(lose_the_broker, at=publishing("before"))
    batch = world.submit(prompts(1))
    world.run_for(600)
    assert (batch.refresh().callbacks[0].state, world.fired("then")) == ("due", [])
    world.queue.is_down = False
    world.run()
    assert world.fired("then") == [(batch.id,)]


def test_a_callback_attached_at_any_point_of_the_last_turn_fires_once(make_world):
    for point in range(100):
        with make_world("anthropic") as world:
            batch = world.submit(prompts(1))
            world.run_for(5)
            world.strike(lambda world, _, batch=batch: batch.then(world.app.signature("late")), after=point)
            world.run()
            if not world.struck:
                break
            assert world.fired("late") == world.fired("then") == [(batch.id,)], world.struck
    assert point > 10


def test_a_lost_callback_is_reported_spared_by_retention_and_sent_again_under_its_id(world):
    world.queue.loses_callbacks = True
    batch = world.finish(prompts(1))
    world.run_for(40 * DAY)
    lost = batch.refresh().callbacks[0]
    assert (lost.state, lost.is_watched) == ("sent", True)
    world.queue.loses_callbacks = False
    batch.resend()
    world.run()
    assert [call.task_id for call in world.queue.calls] == [lost.task_id] * 2
    assert batch.refresh().callbacks[0].state == "ran"


def test_a_catch_attached_after_resume_is_not_told_of_the_run_before(make_world):
    world, asked = make_world(duration=2 * HOUR, poll_timeout_hours=1.5), prompts(1)
    batch = world.finish(asked, key="k")
    assert world.submit(asked, key="k", catch=world.app.signature("second catch")) == batch
    world.run()
    assert [call.task for call in world.queue.calls] == ["catch", "then"]


def test_each_refuses_more_chunks_than_a_record_should_hold(world):
    batch = world.submit(["q"] * 10_001)
    with pytest.raises(aibatch.InvalidRequest, match="at least 2"):
        batch.each(world.app.signature("each"), size=1)
    assert len(batch.each(world.app.signature("each"), size=2).callbacks) == 3
