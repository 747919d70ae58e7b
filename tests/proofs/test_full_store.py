"""A store that runs out of room refuses work, and loses none."""

import random

import pytest

import aibatch_celery as aibatch
from aibatch_celery.core.errors import StoreFull
from aibatch_celery.stores.choose import open_store
from aibatch_celery.stores.memory import MemoryStore
from tests.support.servers import RedisServer
from tests.support.world import HOUR, assert_delivered, prompts

MEGABYTE = 2**20


def noise(size, seed):
    return random.Random(seed).randbytes(size // 2).hex()


class CrampedStore(MemoryStore):
    is_full = False

    def check_room(self, size):
        if self.is_full:
            raise StoreFull("The store is full.")


def test_redis_refuses_a_job_that_would_not_fit_and_stays_usable(make_world):
    with RedisServer(maxmemory=16 * MEGABYTE) as server:
        world = make_world(store=open_store(server.url, "full"))
        with pytest.raises(aibatch.StoreFull, match="SQL"):
            world.submit(noise(MEGABYTE, seed) for seed in range(40))
        assert (server.client().dbsize(), world.queue.messages) == (0, [])
        asked = prompts(2)
        assert_delivered(world, world.finish(asked), asked)


def test_results_wait_at_the_vendor_until_the_store_has_room(make_world):
    store = CrampedStore()
    world = make_world("anthropic", store=store, poll_interval=HOUR)
    world.sim.respond = lambda prompt: noise(MEGABYTE, prompt.text)
    batch = world.submit(prompts(9))
    store.is_full = True
    world.run_for(HOUR + 10)
    assert "room" in batch.refresh().parts[0].waiting_for
    store.is_full = False
    world.run()
    assert [r.text for r in batch.results()] == [noise(MEGABYTE, prompt) for prompt in prompts(9).values()]


def test_no_ordinary_call_is_made_while_its_answer_could_not_be_stored(make_world):
    store, asked = CrampedStore(), prompts(3)
    world = make_world("deepseek", store=store)
    batch = world.submit(asked)
    store.is_full = True
    world.run_for(HOUR)
    assert world.sim.calls == []
    store.is_full = False
    world.run()
    assert_delivered(world, batch, asked)
