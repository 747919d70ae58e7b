"""The pytest plugin, which installing the package switches on."""

from collections.abc import Iterator

import pytest

from .. import testing


@pytest.fixture
def fake() -> Iterator["testing.Fake"]:
    """Batches run in memory, with no broker, store or vendor. Set `fake.responses`, then `fake.drain()`."""
    with testing.fake() as active:
        yield active
