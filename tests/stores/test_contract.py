import subprocess
import sys

import pytest

from aibatch_celery.stores.choose import open_store
from aibatch_celery.stores.memory import MemoryStore
from tests.stores.contract import SharedStoreContract, StoreContract
from tests.support.needs import ROOT
from tests.support.servers import clear_namespace

GREENLETS = """
from gevent import monkey; monkey.patch_all()
import sys, gevent
from aibatch_celery.stores.choose import open_store
store = open_store(*sys.argv[1:])
def count():
    while not store.swap("n", store.get("n").version, b"", pages={"p": b""}):
        pass
gevent.joinall([gevent.spawn(count) for _ in range(20)], raise_error=True)
"""


class TestMemory(StoreContract):
    @pytest.fixture
    def store(self):
        return MemoryStore()


class TestServers(SharedStoreContract):
    @pytest.fixture
    def neighbour(self, url, namespace):
        yield open_store(url, namespace.upper())
        clear_namespace(url, namespace.upper())

    def test_racing_greenlets_lose_no_update(self, store, url, namespace):
        store.swap("n", 0, b"")
        subprocess.run([sys.executable, "-c", GREENLETS, url, namespace], cwd=ROOT, check=True)
        assert store.get("n").version == 21
