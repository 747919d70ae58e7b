import pytest
import redis

from aibatch_celery.core.errors import StoreError, StoreFull
from aibatch_celery.stores.redis import RedisStore
from tests.stores.contract import assert_counted, count_up, keys
from tests.support.servers import RedisServer

MB = 1 << 20


@pytest.fixture
def server():
    with RedisServer() as server:
        yield server


def test_a_persistent_redis_is_found_again_after_a_crash():
    with RedisServer(persistent=True) as server:
        store = RedisStore(server.url, "app")
        count_up(store, 1)
        server.restart()
        count_up(store, 1)
        assert_counted(store, 2)
        server.kill()
        with pytest.raises(StoreError):
            store.get("counter")


def test_a_swap_whose_reply_is_lost_raises_rather_than_reporting_a_lost_race(server, monkeypatch):
    store = RedisStore(f"{server.url}?retry_on_timeout=true", "app")
    store.swap("a", 0, b"first")
    read = redis.Connection.read_response

    def lose_one_reply(connection, *args, **kwargs):
        monkeypatch.undo()
        read(connection, *args, **kwargs)
        raise redis.TimeoutError

    monkeypatch.setattr(redis.Connection, "read_response", lose_one_reply)
    with pytest.raises(StoreError):
        store.swap("a", 1, b"second")
    assert store.get("a").data == b"second"


def test_a_job_is_refused_while_the_broker_still_has_room():
    with RedisServer(maxmemory="16mb") as server:
        store = RedisStore(server.url, "app")
        with pytest.raises(StoreFull, match="PostgreSQL"):
            for version in range(200):
                store.check_room(MB // 10)
                store.swap("a", version, b"", pages={str(version): bytes(MB // 10)})
        assert version > 50
        assert server.client().lpush("celery", bytes(MB)) == 1


def test_small_jobs_share_one_reading_of_the_memory(server):
    store, admin = RedisStore(server.url, "app"), server.client()
    admin.config_resetstat()
    for _ in range(50):
        store.check_room(1000)
    assert admin.info("commandstats")["cmdstat_info"]["calls"] < 5


def test_a_full_redis_refuses_a_swap_whole_and_still_deletes(server):
    store = RedisStore(server.url, "app")
    store.swap("a", 0, b"old", due=1, label="x", pages={"p": b"old"})
    server.client().config_set("maxmemory", 1)
    with pytest.raises(StoreFull):
        store.swap("a", 1, b"new", drop=["p"], pages={"q": b"new"})
    assert (store.due(1, 9)[0].data, store.page("a", "p")) == (b"old", b"old")
    assert store.delete("a", 1)
    assert server.client().keys() == []


def test_evicted_records_do_not_hide_the_others(server):
    store = RedisStore(server.url, "app")
    for due, key in enumerate("edcba"):
        store.swap(key, 0, b"", due=due, label="x")
    server.client().delete("{app}:record:e", "{app}:record:c")
    assert (
        keys(store.due(9, 2)) == keys(store.scan("", 2)) == keys(store.scan("", 2, label="x")) == ["d", "b"]
    )


@pytest.mark.parametrize(
    ("config", "phrases"),
    [
        ({"persistent": True}, []),
        ({"persistent": True, "maxmemory": "64mb", "maxmemory_policy": "volatile-lru"}, []),
        ({"persistent": True, "maxmemory": "64mb", "maxmemory_policy": "allkeys-lru"}, ["evicts"]),
        ({}, ["does not persist"]),
        ({"save": "60 1"}, ["no append-only file"]),
        ({"rename_command": 'CONFIG ""'}, ["no append-only file"]),
        ({"rename_command": 'INFO ""'}, []),
    ],
)
def test_settings_that_can_lose_batches_are_warned_of(config, phrases):
    with RedisServer(**config) as server:
        store = RedisStore(server.url, "app")
        store.check_room(1000)
        for warning, phrase in zip(store.warnings(), phrases, strict=True):
            assert phrase in warning


def test_celerys_socket_url_reaches_the_right_database():
    with RedisServer(unixsocket="redis.sock") as server:
        RedisStore(f"redis+socket://{server.folder}/redis.sock?virtual_host=3", "app").swap("a", 0, b"x")
        assert RedisStore(server.url.removesuffix("0") + "3", "app").get("a").data == b"x"
