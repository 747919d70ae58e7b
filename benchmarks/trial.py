"""One case of ours, with the simulator, store, broker and worker that it needs."""

import json
import uuid
from contextlib import ExitStack, contextmanager
from urllib.parse import urlsplit

from aibatch_celery.stores.choose import open_store
from aibatch_celery.testing.simulator import provider_settings

from .cases import CASES
from .processes import (
    Unavailable,
    all_right,
    any_broker,
    figures_from,
    is_listening,
    redis_server,
    scratch_folder,
    worker,
)
from .vendor import simulator

DATABASES = {
    "postgresql": "postgresql://postgres@127.0.0.1:5432/test",
    "mysql": "mysql://root@127.0.0.1:3306/test",
}


def sqlite_in(folder):
    return f"sqlite:///{folder}/store.sqlite3"


def run_case(name, counts, *, keep_in=None, profile=None):
    """Its figures at each count, in rising order. `keep_in` is a folder for a store that is to outlast it."""
    case = CASES[name]
    vendor = case.model.partition(":")[0]
    with ExitStack() as stack:
        folder = keep_in or stack.enter_context(scratch_folder())
        store_settings = stack.enter_context(store(case.store, folder))
        url = stack.enter_context(simulator())
        config = {
            **store_settings,
            "aibatch_providers": {vendor: provider_settings(url, vendor)[vendor] | case.provider},
            "aibatch_poll_interval": 0.1,
            "aibatch_price_table": case.price_table,
        }
        pids = []
        if case.interface in ("worker", "canvas"):
            config |= stack.enter_context(any_broker(folder))
            pids = stack.enter_context(worker(config))
        order = {"name": name, "counts": counts, "config": config, "folder": str(folder)}
        order |= {"simulator_url": url, "worker_pids": pids, "profile": profile}
        return [all_right(figures) for figures in figures_from("-m", "benchmarks.caller", json.dumps(order))]


@contextmanager
def store(kind, folder):
    """Yields its settings."""
    if kind == "redis":
        with redis_server() as url:
            yield {"aibatch_store_backend": url}
    elif kind in DATABASES:
        with shared_database(DATABASES[kind]) as namespace:
            yield {"aibatch_store_backend": DATABASES[kind], "aibatch_namespace": namespace}
    else:
        url = {"sqlite": sqlite_in(folder), "memory": "memory://", "django": "django"}[kind]
        yield {"aibatch_store_backend": url, "aibatch_namespace": "aibatch"}


@contextmanager
def shared_database(url):
    """Yields a namespace of our own, and empties it afterwards."""
    if not is_listening(urlsplit(url).port):
        raise Unavailable(f"no server at {url}")
    namespace = f"bench-{uuid.uuid4().hex[:12]}"
    try:
        yield namespace
    finally:
        opened = open_store(url, namespace)
        while records := opened.scan("", 100):
            for record in records:
                opened.delete(record.key, record.version)
