import os

import pytest

from aibatch_celery import api
from aibatch_celery.testing.plugin import fake  # noqa: F401  (a checkout on sys.path has no entry points)
from tests.integrations.project import Project

os.environ.update(PYDANTIC_AI_NO_BANNER="1", DO_NOT_TRACK="1")


@pytest.fixture(autouse=True)
def _own_current_client(monkeypatch):
    monkeypatch.setattr(api, "_current", None)


@pytest.fixture
def project():
    with Project() as made:
        yield made
