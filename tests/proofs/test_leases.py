"""Leases, and messages that are repeated, stale, slow or lost."""

import time

import pytest

from aibatch_celery.engine import records
from aibatch_celery.engine.turn import advance
from aibatch_celery.stores.memory import MemoryStore
from tests.proofs.seams import LEASE, MODELS, bill, creating, pause
from tests.support.world import HOUR, assert_delivered, prompts

OVER_HTTP = [vendor for vendor in MODELS if vendor != "bedrock"]


@pytest.fixture
def no_lease_thread():
    """These tests keep the thread that renews a lease."""


def uploading(crossing):
    return crossing.what.endswith("/files") and crossing.side == "before"


def downloading(crossing):
    return crossing.what.endswith("/content") and crossing.side == "before"


@pytest.mark.parametrize("transfer", [uploading, downloading])
def test_the_lease_is_renewed_during_a_long_transfer(make_world, transfer):
    lease = 0.06
    world, asked, rivals = make_world(lease_seconds=lease), prompts(2), []
    batch = world.submit(asked)

    def take_five_leases(world, crossing):
        for _ in range(10):
            world.now += lease / 2
            give_up_at = time.monotonic() + 30
            while records.read(world.engine, batch.id)[0].wake.lease_until < world.now + lease:
                assert time.monotonic() < give_up_at, "the lease was not renewed"
                time.sleep(0.005)
            rivals.append(advance(world.engine, batch.id))

    world.strike(take_five_leases, at=transfer)
    world.run()
    assert_delivered(world, batch, asked)
    assert (rivals, len(world.calls("upload")), len(world.calls("download"))) == ([None] * 10, 1, 1)


@pytest.mark.parametrize("vendor", OVER_HTTP)
def test_an_owner_who_lost_the_lease_starts_no_create(make_world, vendor):
    world, asked = make_world(vendor, duration=HOUR), prompts(2)
    world.strike(pause, at=creating("before"))
    assert_delivered(world, world.finish(asked), asked)
    assert world.struck and len(world.calls("create")) == 1


@pytest.mark.parametrize(
    "moment", [uploading, creating("after"), downloading], ids=["upload", "create", "download"]
)
def test_an_owner_who_lost_the_lease_writes_nothing(make_world, moment):
    store, asked, seen = MemoryStore(), prompts(3), []
    world = make_world(store=store, duration=10)

    def pause_and_look(world, crossing):
        pause(world, crossing)
        seen.extend([store.scan("", 100), list(world.signals), list(world.queue.calls)])

    world.strike(pause_and_look, at=moment)
    batch = world.finish(asked)
    assert seen == [store.scan("", 100), world.signals, world.queue.calls]
    assert_delivered(world, batch, asked)
    assert (world.signalled("request_completed"), len(world.fired("then"))) == (list(asked), 1)
    assert batch.cost == bill(world)


def test_a_message_that_comes_during_a_turn_does_not_take_the_lease(world):
    batch, turns = world.submit(prompts(2)), []

    def try_to_take(world, crossing):
        generation = records.read(world.engine, batch.id)[0].wake.generation
        turns.append(advance(world.engine, batch.id, generation))

    world.strike(try_to_take, at=uploading)
    world.run()
    assert (turns, len(world.calls("upload"))) == ([None], 1)


def test_every_message_delivered_three_times_makes_one_chain_of_polls(make_world):
    world, asked, turns = make_world(duration=HOUR, poll_max_interval=240), prompts(2), []
    batch = world.submit(asked)
    while len(world.queue.messages) == 1:
        message = world.queue.messages.pop()
        world.now = message.at
        turns.append([world.work(message) is not None for _ in range(3)])
    assert len(turns) > 10 and all(copies == [True, False, False] for copies in turns)
    assert_delivered(world, batch, asked)
    assert len(world.fired("then")) == 1


def test_a_batch_whose_messages_are_all_purged_is_rescued_each_time(make_world):
    world, asked = make_world(duration=HOUR), prompts(2)
    batch = world.submit(asked)
    for _ in range(60):
        world.queue.messages.clear()
        world.run_for(2 * LEASE)
    assert_delivered(world, batch, asked)
    assert len(world.fired("then")) == 1


def test_a_backlog_of_ten_leases_neither_starves_a_batch_nor_piles_up_copies(make_world):
    world, asked, most = make_world(duration=HOUR), prompts(2), 0
    send = world.queue.wake
    world.queue.wake = lambda record, delay: send(record, delay + 10 * LEASE)
    batch = world.submit(asked)
    for _ in range(120):
        world.run_for(LEASE)
        most = max(most, len(world.queue.messages))
    assert_delivered(world, batch, asked)
    assert most <= 5


def test_submit_returns_while_the_broker_is_down_and_a_sweeper_starts_the_batch(world):
    world.queue.is_down, asked = True, prompts(2)
    batch = world.submit(asked)
    world.run_for(600)
    assert world.sim.calls == []
    world.queue.is_down = False
    world.run_for(10)
    assert batch.refresh().status != "pending"
    world.run()
    assert_delivered(world, batch, asked)
