import os

import pytest
from django.core.management import call_command
from django.db import connection, connections
from django.db.models.signals import pre_delete

from aibatch_celery import StoreError
from aibatch_celery.stores.choose import open_store
from tests.stores.contract import SharedStoreContract, in_threads
from tests.support.servers import new_namespace

# As Django asks of any program that forks. In a worker, Celery sees to it.
os.register_at_fork(before=connections.close_all)


@pytest.fixture
def store():
    return open_store("django", new_namespace())


@pytest.fixture
def neighbour():
    return open_store("django", new_namespace())


class TestDjangoStore(SharedStoreContract):
    pass


def test_the_migrations_match_the_models():
    call_command("makemigrations", "aibatch", check=True, verbosity=0)


def test_a_thread_that_ends_leaves_no_connection(store):
    def work(_):
        store.get("a")
        store.end_thread()
        return connection.connection

    assert in_threads(store, work, 1) == [None]


def test_one_of_several_deleters_wins_when_the_project_listens_for_deletes(store):
    def listen(**_):
        pass

    store.swap("a", 0, b"", pages={"p": b"x"})
    pre_delete.connect(listen)
    try:
        assert in_threads(store, lambda _: store.delete("a", 1), 4).count(True) == 1
    finally:
        pre_delete.disconnect(listen)
    assert store.page("a", "p") is None


def test_a_database_that_was_not_migrated_says_so():
    with pytest.raises(StoreError, match=r"'other'.*manage\.py migrate"):
        open_store("django://other", "aibatch").get("a")


@pytest.mark.skipif(connection.vendor == "sqlite", reason="SQLite has no server to hang up")
def test_a_lost_connection_is_a_store_error_and_the_next_call_reconnects(store):
    store.swap("a", 0, b"kept")
    connection.connection.close()
    with pytest.raises(StoreError):
        store.get("a")
    assert store.get("a").data == b"kept"
