"""A store on Redis. `redis_scripts` has the key map."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

import redis
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.exceptions import OutOfMemoryError
from redis.retry import Retry

from ..core.errors import StoreError, StoreFull
from ..core.store import Stored
from . import redis_scripts
from .naming import checked_namespace, malformed, safe_url, scan_end, without_passwords

USABLE_SHARE = 0.75
"""Of `maxmemory`. The rest is left for the app's broker, which often shares the server."""
ALLOCATOR_OVERHEAD = 1.25
ROOM_CACHE_SECONDS = 1.0
ROOM_CACHE_BYTES = 1 << 20
"""The most that is granted on an old reading, since other processes are granting too."""

_USE_SQL = "Set aibatch_store_backend to a PostgreSQL, MySQL or SQLite URL, or raise Redis's maxmemory."


class RedisStore:
    def __init__(self, url: str, namespace: str) -> None:
        self._url = url
        self._namespace = checked_namespace(namespace)
        self._record, self._pages, self._due, self._keys, self._labels = (
            f"{{{namespace}}}:{name}" for name in ("record:", "pages:", "due", "keys", "labels")
        )
        self._redis: Any = redis.Redis.from_pool(_pool(url))
        self._swap = self._redis.register_script(redis_scripts.SWAP)
        self._delete = self._redis.register_script(redis_scripts.DELETE)
        self._list = self._redis.register_script(redis_scripts.LIST)
        self._room = _Allowance()

    def __repr__(self) -> str:
        return f"RedisStore({safe_url(self._url)!r}, {self._namespace!r})"

    def get(self, key: str) -> Stored | None:
        with self._store_errors():
            version, data = self._redis.hmget(self._record + key, ("version", "data"))
        return None if version is None else Stored(key, int(version), data)

    def swap(
        self,
        key: str,
        version: int,
        data: bytes,
        *,
        due: float | None = None,
        label: str | None = None,
        pages: Mapping[str, bytes] | None = None,
        drop: Sequence[str] = (),
    ) -> bool:
        arguments: list[str | bytes | float] = [key, version, data, "" if due is None else due]
        arguments += (_label_prefix(label), len(drop))
        arguments += [f"page:{prefix}" for prefix in drop]
        for name, page in (pages or {}).items():
            arguments += (f"page:{name}", page)
        with self._store_errors():
            return bool(self._swap(self._keys_of(key), arguments))

    def delete(self, key: str, version: int) -> bool:
        with self._store_errors():
            return bool(self._delete(self._keys_of(key), (key, version)))

    def page(self, key: str, name: str) -> bytes | None:
        with self._store_errors():
            page: bytes | None = self._redis.hget(self._record + key, f"page:{name}")
        return page

    def due(self, now: float, limit: int) -> list[Stored]:
        return self._records(self._due, "ZRANGEBYSCORE", "-inf", now, limit, "")

    def scan(
        self, prefix: str, limit: int, *, before: str | None = None, label: str | None = None
    ) -> list[Stored]:
        index, start = self._keys if label is None else self._labels, _label_prefix(label)
        highest, lowest = f"({start}{scan_end(prefix, before)}", f"[{start}{prefix}"
        return self._records(index, "ZREVRANGEBYLEX", highest, lowest, limit, start)

    def check_room(self, size: int) -> None:
        needed = size * ALLOCATOR_OVERHEAD
        if self._room.take(needed):
            return
        memory = self._ask("info", "memory")
        limit = memory.get("maxmemory")
        free = limit * USABLE_SHARE - memory["used_memory"] if limit else float("inf")
        if needed > free:
            raise StoreFull(
                f"Redis at {safe_url(self._url)} has no room for {size:,} more bytes: it uses "
                f"{memory['used_memory']:,} of {limit:,}, and {1 - USABLE_SHARE:.0%} is kept free "
                f"for the broker. {_USE_SQL}"
            )
        self._room.renew(min(free - needed, ROOM_CACHE_BYTES))

    def warnings(self) -> list[str]:
        info, found = self._ask("info"), []
        # The volatile-* policies take only keys with an expiry, and ours have none.
        if info.get("maxmemory") and info.get("maxmemory_policy", "").startswith("allkeys"):
            found.append(
                f"evicts keys when it is full ({info['maxmemory_policy']}), which can lose batches. "
                "Set maxmemory-policy to noeviction"
            )
        if info.get("aof_enabled") == 0:
            if self._ask("config_get", "save").get("save") == "":
                found.append("does not persist, so a restart loses every batch. Set appendonly to yes")
            else:
                found.append("has no append-only file, so a crash loses recent work. Set appendonly to yes")
        return [f"Redis at {safe_url(self._url)} {problem}, or use an SQL store." for problem in found]

    def end_thread(self) -> None:
        """Connections go back to the pool after each call."""

    def _keys_of(self, key: str) -> tuple[str, ...]:
        return self._record + key, self._pages + key, self._due, self._keys, self._labels

    def _records(self, index: str, *arguments: str | float) -> list[Stored]:
        with self._store_errors():
            rows = self._list((index,), (self._record, *arguments))
        return [Stored(key.decode(), int(version), data) for key, version, data in rows]

    def _ask(self, command: str, *arguments: str) -> dict[str, Any]:
        """What the server says about itself, or nothing where a host has disabled the command."""
        with self._store_errors():
            try:
                return dict(getattr(self._redis, command)(*arguments))
            except redis.ResponseError:
                return {}

    @contextmanager
    def _store_errors(self) -> Iterator[None]:
        try:
            yield
        except OutOfMemoryError:
            raise StoreFull(f"Redis at {safe_url(self._url)} is full. {_USE_SQL}") from None
        except (redis.RedisError, OSError) as error:
            reason = without_passwords(str(error), self._url)
            raise StoreError(f"The store at {safe_url(self._url)} failed: {reason}") from None


class _Allowance:
    """Bytes that may be granted without asking the server again."""

    def __init__(self) -> None:
        self.renew(-1)

    def renew(self, size: float) -> None:
        self._left, self._until = size, time.monotonic() + ROOM_CACHE_SECONDS

    def take(self, size: float) -> bool:
        self._left -= size
        return self._left >= 0 and time.monotonic() < self._until


def _label_prefix(label: str | None) -> str:
    return "" if label is None else f"{label}\0"


def _pool(url: str) -> redis.ConnectionPool:
    try:
        options = {
            "socket_timeout": 30,
            "socket_connect_timeout": 5,
            "max_connections": 10_000,
            "protocol": 2,
            **parse_url(_in_redis_spelling(url)),  # type: ignore[no-untyped-call]
            "decode_responses": False,
            # A swap sent again after a lost reply would meet its own write, and report that it lost.
            "retry": Retry(NoBackoff(), 0),
        }
        pool = redis.ConnectionPool(**options)
        pool.connection_class(**pool.connection_kwargs)  # Checks the options, and connects to nothing.
    except (ValueError, TypeError, redis.RedisError):
        raise malformed(url) from None
    return pool


def _in_redis_spelling(url: str) -> str:
    """Celery has its own words for sockets, database numbers and certificate checks."""
    parts = urlsplit(url)
    scheme = "unix" if parts.scheme.endswith("socket") else parts.scheme
    if scheme != "unix" and "@" in parts.path + parts.fragment:
        raise ValueError("part of the password would be taken for the host")
    options = {"db" if name == "virtual_host" else name: value for name, value in parse_qsl(parts.query)}
    if "ssl_cert_reqs" in options:
        options["ssl_cert_reqs"] = options["ssl_cert_reqs"].lower().removeprefix("cert_")
    return f"{scheme}://{parts.netloc}{parts.path}?{urlencode(options)}"
