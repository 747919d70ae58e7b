"""Which store a URL means, and which URL to use when none is set."""

import ipaddress
import re
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from urllib.parse import urlsplit

from ..core.errors import ConfigurationError
from ..core.store import Store
from .naming import safe_url

_REDIS = {"redis", "rediss", "unix", "socket"}
_SQL = {"sqlite", "postgresql", "postgres", "mysql", "mariadb"}
_ON_THIS_HOST = {"memory", "filesystem", "sqlite", "socket", "unix"}
# Without a host these mean localhost. A bare sqs:// does not.
_DEFAULTS_TO_LOCALHOST = {"amqp", "amqps", "pyamqp", "librabbitmq", "redis", "rediss"}
_CELERY_SQL_PREFIX = re.compile(r"^(db|database|sqla|sqlalchemy)\+")


def open_store(url: str, namespace: str) -> Store:
    """The store at `url`. No connection is opened yet."""
    url = _CELERY_SQL_PREFIX.sub("", url)
    kind = _kind(url)
    if kind == "memory":
        from .memory import MemoryStore

        return MemoryStore()
    if kind in _REDIS:
        from .redis import RedisStore

        return RedisStore(url, namespace)
    if kind in _SQL:
        from .sql import SQLStore

        return SQLStore(url, namespace)
    if kind == "django":
        django_store = import_module(".django", __package__).DjangoStore
        alias = url.partition("://")[2]
        store: Store = django_store(namespace, alias) if alias else django_store(namespace)
        return store
    raise ConfigurationError(
        f"aibatch_store_backend names no store: {safe_url(url)}. "
        'Use a redis://, postgresql://, mysql:// or sqlite:/// URL, or "django".'
    )


def default_store_url(broker_url: str | Sequence[str] | None, result_backend: object) -> str:
    """A store that every worker of an app with these Celery settings can reach."""
    brokers = _failover_list(broker_url or "amqp://")
    backend = _failover_list(result_backend)[0] if isinstance(result_backend, str) else ""
    if backend == "django-db":
        return "django"
    if _kind(backend) in _SQL:
        return _CELERY_SQL_PREFIX.sub("", backend)
    # Of a failover list only the first is used: the others are other servers, without the batches.
    for url in (brokers[0], backend):
        if _kind(url) in _REDIS:
            return url
    if all(map(_is_local, brokers)):
        return local_store_url()
    raise ConfigurationError(
        f"Batches need a store that every worker can reach, and the broker ({safe_url(brokers[0])}) cannot "
        'be one. Set aibatch_store_backend to a postgresql://, mysql:// or redis:// URL, or to "django".'
    )


def local_store_url() -> str:
    """An SQLite file in the user's data folder, which only that user can read."""
    import platformdirs

    path = platformdirs.user_data_path("aibatch-celery", appauthor=False) / "batches.sqlite3"
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # An existing file is never opened here: closing it would drop SQLite's locks.
        with suppress(FileExistsError):
            path.touch(mode=0o600, exist_ok=False)
    except OSError as error:
        raise ConfigurationError(
            f"The default store cannot be created at {path}: {error.strerror}. Set aibatch_store_backend."
        ) from None
    return f"sqlite:///{path}"


def _failover_list(urls: str | Sequence[str]) -> list[str]:
    return re.split(r";\s*(?=[\w+]+://)", urls.rstrip(";")) if isinstance(urls, str) else list(urls)


def _kind(url: str) -> str:
    """The scheme, without Celery's prefix or a driver's name."""
    scheme = _CELERY_SQL_PREFIX.sub("", url).partition("://")[0]
    return "socket" if scheme == "redis+socket" else scheme.partition("+")[0]


def _is_local(broker_url: str) -> bool:
    if _kind(broker_url) in _ON_THIS_HOST:
        return True
    try:
        host = urlsplit(broker_url).hostname
        if host is None:
            return _kind(broker_url) in _DEFAULTS_TO_LOCALHOST
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
