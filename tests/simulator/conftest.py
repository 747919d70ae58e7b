import pytest

from aibatch_celery.testing.simulator import Simulator
from tests.simulator.drivers import Clock


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def sim(clock):
    """A simulator that is reached in process, on a clock that stands still."""
    simulator = Simulator(clock=clock)
    simulator.bedrock_minimum = 1
    return simulator


@pytest.fixture
def served(sim):
    with sim:
        yield sim
