from contextlib import ExitStack

import pytest

from tests.support.world import World


@pytest.fixture
def make_world():
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(World(**options))


@pytest.fixture
def world(make_world):
    return make_world()


@pytest.fixture(params=["openai:gpt-5-mini", "anthropic:claude-haiku-4-5", "openrouter:openai/gpt-5-mini"])
def model(request):
    return request.param
