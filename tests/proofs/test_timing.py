"""Seeded simulations on a virtual clock: how soon results come, and sharing one quota."""

import random
import re
from statistics import median

import pytest

from aibatch_celery.core.backoff import Pace
from tests.proofs.seams import FaultyWorld, bill
from tests.support.world import HOUR, assert_delivered, prompts

SHORTEST, LONGEST = 300, 20 * HOUR
PROGRESS = {
    "even": lambda x: x,
    "after a long queue": lambda x: max(0, (x - 0.7) / 0.3),
    "speeding up": lambda x: x**2,
    "slow at both ends": lambda x: x * x * (3 - 2 * x),
    "in twenty steps": lambda x: int(x * 20) / 20,
    "with stragglers": lambda x: 1 - (1 - x) ** 3,
}


def durations(count):
    """Spread evenly over the logarithm of the range."""
    luck = random.Random(0)
    return [SHORTEST * (LONGEST / SHORTEST) ** ((n + luck.random()) / count) for n in range(count)]


def through_the_engine(*, shows_progress):
    delays, polls = [], 0
    for seed, duration in enumerate(durations(25)):
        with FaultyWorld(duration=duration, seed=seed) as world:
            if not shows_progress:
                world.tamper = lambda request, body: re.sub(rb'"completed": ?[0-9]+', b'"completed":0', body)
            world.submit(prompts(100))
            world.run(2 * LONGEST)
            delays.append(world.queue.calls[0].at - world.sim.batches()[0].ended_at)
            polls += len(world.calls("retrieve"))
    return median(delays), polls


def by_the_backoff_alone(share_done, total):
    pace, luck, delays, polls = Pace(60, 900), random.Random(0), [], 0
    for duration in durations(300):
        now, wait, done, waits = 0, pace.interval, 0, 1
        while (now := now + wait) < duration:
            before, done = done, int(total * share_done(now / duration))
            doubled = pace.doubled(waits, luck.random())
            wait = pace.sooner(doubled, total=total, done=done, gained=done - before, elapsed=wait)
            assert pace.interval <= wait <= doubled
            waits += 1
        delays.append(now - duration)
        polls += waits
    return median(delays), polls


def assert_sooner(figures, plain):
    (delay, polls), (plain_delay, plain_polls) = figures, plain
    print(
        f"median delay {delay:.0f} s against {plain_delay:.0f} s, {polls / plain_polls:.2f} times the polls"
    )
    assert delay <= plain_delay / 2 and polls <= 1.5 * plain_polls


def test_reported_progress_halves_the_delay_to_then_for_at_most_half_as_many_polls_again():
    assert_sooner(through_the_engine(shows_progress=True), through_the_engine(shows_progress=False))


@pytest.mark.parametrize("total", [100, 50_000])
@pytest.mark.parametrize("shape", PROGRESS)
def test_so_does_progress_that_is_not_even(shape, total):
    assert_sooner(by_the_backoff_alone(PROGRESS[shape], total), by_the_backoff_alone(lambda x: 0, total))


@pytest.mark.parametrize("vendor", ["openai", "anthropic"])
def test_three_jobs_each_ten_times_the_quota_finish_together_with_each_request_billed_once(
    make_world, vendor
):
    world = make_world(vendor, duration=600)
    world.sim.quota(vendor, tokens=1_000)
    jobs = [{f"{name}{n}": f"{name}{n} ".ljust(400, "x") for n in range(100)} for name in "abc"]
    batches = [world.submit(asked) for asked in jobs]
    world.run()
    for batch, asked in zip(batches, jobs, strict=True):
        assert_delivered(world, batch, asked)
    assert sum(batch.cost for batch in batches) == bill(world)
    took = [(batch.finished_at - batch.created_at).total_seconds() for batch in batches]
    print(f"{took} s, in {len(world.calls('create'))} creates")
    # Thirty full quotas take 18,000 s at the least.
    assert max(took) < 2 * 18_000 and min(took) > max(took) / 2
