from contextlib import ExitStack

import pytest

from aibatch_celery.testing.simulator import Simulator
from tests.support.cluster import Cluster


@pytest.fixture
def sim():
    with Simulator() as simulator:
        yield simulator


@pytest.fixture
def make_cluster(tmp_path, sim):
    with ExitStack() as stack:
        clusters = []

        def make(**options):
            clusters.append(stack.enter_context(Cluster(tmp_path, sim, **options)))
            return clusters[-1]

        yield make
        # Shown only when the test has failed.
        for cluster in clusters:
            print(cluster.log())
