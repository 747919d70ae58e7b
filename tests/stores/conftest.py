import pytest

from aibatch_celery.stores.choose import open_store
from tests.support.servers import STORE_KINDS, clear_namespace, new_namespace, store_url

pytest.register_assert_rewrite("tests.stores.contract")


@pytest.fixture(params=STORE_KINDS)
def url(request, tmp_path):
    return store_url(request.param, tmp_path)


@pytest.fixture
def namespace(url):
    name = new_namespace()
    yield name
    clear_namespace(url, name)


@pytest.fixture
def store(url, namespace):
    return open_store(url, namespace)
