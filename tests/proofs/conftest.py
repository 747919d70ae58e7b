from contextlib import ExitStack

import pytest

from aibatch_celery.engine.claim import Claim
from tests.proofs.seams import MODELS, FaultyWorld


@pytest.fixture(autouse=True)
def no_lease_thread(monkeypatch):
    """Its timer runs on the real clock, so here it would be started thousands of times and never fire."""
    monkeypatch.setattr(Claim, "__enter__", lambda claim: claim)


@pytest.fixture
def make_world():
    """`make_world(vendor)` reaches that vendor, whichever it is. `limits` are settings of its account."""
    with ExitStack() as stack:

        def make(vendor="openai", limits=(), **options):
            is_bedrock = vendor == "bedrock"
            account = {**({"min_requests": 1} if is_bedrock else {}), **dict(limits)}
            world = FaultyWorld(providers={vendor: account}, on_socket=is_bedrock, **options)
            world.sim.bedrock_minimum = account.get("min_requests", 1)
            world.model = MODELS.get(vendor, f"{vendor}:some-model")
            return stack.enter_context(world)

        yield make


@pytest.fixture
def world(make_world):
    return make_world()


@pytest.fixture(params=MODELS)
def vendor(request):
    return request.param
