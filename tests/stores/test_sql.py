import gc
import multiprocessing
import random
import sqlite3
from contextlib import closing

import psycopg
import pymysql
import pytest

from aibatch_celery.core.errors import NewerFormat, StoreError, StoreFull
from aibatch_celery.stores.sql import SQLStore
from tests.stores.contract import assert_counted, count_up, in_processes
from tests.support.servers import PostgresServer, new_namespace, store_url

SQL_KINDS = ["sqlite", "postgres", "mysql"]


@pytest.fixture(params=SQL_KINDS)
def empty_database(request, tmp_path):
    url, name = store_url(request.param, tmp_path), new_namespace().replace("-", "_")
    if request.param == "sqlite":
        yield url
    elif request.param == "postgres":
        with psycopg.connect(url, autocommit=True) as admin:
            admin.execute(f"CREATE SCHEMA {name}")
            yield f"{url}?options=-csearch_path%3D{name}"
            admin.execute(f"DROP SCHEMA {name} CASCADE")
    else:
        with pymysql.connect(host="127.0.0.1", user="root") as admin:
            admin.query(f"CREATE DATABASE {name}")
            yield url.removesuffix("test") + name
            admin.query(f"DROP DATABASE {name}")


def test_processes_that_start_at_once_create_the_tables_safely(empty_database):
    store = SQLStore(empty_database, "app")
    in_processes(lambda _: count_up(store, 1), 5)
    assert_counted(store, 5)


def test_tables_from_a_newer_release_are_refused(tmp_path):
    url = store_url("sqlite", tmp_path)
    SQLStore(url, "app").get("a")
    with closing(sqlite3.connect(tmp_path / "store.sqlite3")) as database, database:
        database.execute("UPDATE aibatch_schema SET version = version + 1")
    with pytest.raises(NewerFormat, match="Upgrade"):
        SQLStore(url, "app").get("a")


@pytest.mark.parametrize("url", ["mysql"], indirect=True)
def test_a_page_may_be_larger_than_a_mysql_packet(store):
    page = random.Random(1).randbytes(17 << 20)
    store.swap("a", 0, b"", pages={"p": page})
    assert store.page("a", "p") == page


@pytest.mark.parametrize("url", SQL_KINDS, indirect=True)
def test_a_swap_that_is_interrupted_half_way_leaves_no_trace_and_no_lock(store):
    class Interrupted(dict):
        def items(self):
            yield "first", b"x"
            raise KeyboardInterrupt

    store.swap("a", 0, b"old", pages={"p": b"old"})
    with pytest.raises(KeyboardInterrupt):
        store.swap("a", 1, b"new", drop=["p"], pages=Interrupted(first=b""))
    assert (store.get("a").data, store.page("a", "p"), store.page("a", "first")) == (b"old", b"old", None)
    assert store.swap("a", 1, b"next")


def test_a_child_keeps_its_sqlite_writes_when_its_parent_closes_the_file(tmp_path):
    url, fork = store_url("sqlite", tmp_path), multiprocessing.get_context("fork")
    parents, step = SQLStore(url, "app"), fork.Barrier(2, timeout=30)
    count_up(parents, 1)

    def work():
        own = SQLStore(url, "app")
        count_up(own, 1)
        step.wait()
        step.wait()
        count_up(own, 1)
        step.wait()
        step.wait()

    child = fork.Process(target=work)
    child.start()
    step.wait()
    del parents
    gc.collect()
    step.wait()
    step.wait()
    try:
        assert_counted(SQLStore(url, "app"), 3)
    finally:
        step.wait()
        child.join()


def test_sqlite_refuses_more_than_its_disk_holds(tmp_path):
    store = SQLStore(store_url("sqlite", tmp_path), "app")
    store.check_room(1000)
    with pytest.raises(StoreFull, match="bytes free"):
        store.check_room(1 << 60)


def test_postgres_is_found_again_after_a_crash_and_warns_of_unsafe_settings():
    with PostgresServer(fsync="off") as server:
        store = SQLStore(server.url, "app")
        count_up(store, 1)
        server.restart()
        count_up(store, 1)
        server.kill()
        with pytest.raises(StoreError):
            store.get("counter")
        server.start()
        assert_counted(store, 2)
        [warning] = store.warnings()
        assert "fsync = off" in warning
