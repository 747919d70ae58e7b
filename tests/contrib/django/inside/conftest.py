"""Configures Django, on a database of its own of the kind in TEST_DJANGO_DATABASE."""

import json
import os
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import django
import psycopg
import pymysql
import pytest
from django.core.management import call_command
from django.db import connections

from aibatch_celery import api
from aibatch_celery.stores.choose import open_store
from tests.support.cluster import QUICK
from tests.support.servers import new_namespace
from tests.support.world import World


def sqlite(path):
    options = {"transaction_mode": "IMMEDIATE", "timeout": 30, "init_command": "PRAGMA synchronous = OFF"}
    return {"ENGINE": "django.db.backends.sqlite3", "NAME": str(path), "OPTIONS": options}


@contextmanager
def new_database(kind, folder):
    if kind == "sqlite":
        yield sqlite(folder / "default.sqlite3")
        return
    name, is_postgres = new_namespace().replace("-", "_"), kind == "postgres"
    driver, user = (psycopg, "postgres") if is_postgres else (pymysql, "root")
    # A collation that sorts unlike bytes, as most projects have. MySQL's default is one.
    collation = " TEMPLATE template0 ENCODING UTF8 LOCALE_PROVIDER icu ICU_LOCALE en" if is_postgres else ""
    with driver.connect(host="127.0.0.1", user=user, autocommit=True) as server:
        server.cursor().execute(f"CREATE DATABASE {name}{collation}")
        try:
            engine = "django.db.backends." + ("postgresql" if is_postgres else "mysql")
            yield {"ENGINE": engine, "NAME": name, "HOST": "127.0.0.1", "USER": user}
        finally:
            connections.close_all()
            server.cursor().execute(f"DROP DATABASE {name}" + (" WITH (FORCE)" if is_postgres else ""))


def pytest_configure(config):
    stack = ExitStack()
    config.add_cleanup(stack.close)
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    database = stack.enter_context(new_database(os.environ["TEST_DJANGO_DATABASE"], folder))
    celery = {**QUICK, "aibatch_store_backend": "django", "broker_url": "redis://127.0.0.1:6379/0"}
    celery["broker_transport_options"] = {"global_keyprefix": new_namespace()}
    os.environ["DJANGO_SETTINGS_MODULE"] = "tests.contrib.django.project.settings"
    os.environ["TEST_DJANGO_SETTINGS"] = json.dumps(
        {"DATABASES": {"default": database, "other": sqlite(folder / "other.sqlite3")}}
        | {f"CELERY_{name.upper()}": value for name, value in celery.items()}
    )
    django.setup()
    import tests.contrib.django.project.celery  # noqa: F401

    call_command("migrate", run_syncdb=True, verbosity=0, skip_checks=True)


@pytest.fixture
def make_world(monkeypatch):
    """The engine on a virtual clock, as the project's client."""
    with ExitStack() as stack:

        def make(store_url, **options):
            world = stack.enter_context(World(store=open_store(store_url, new_namespace()), **options))
            monkeypatch.setattr(api, "_current", world.client)
            return world

        yield make


@pytest.fixture(params=["django", "memory://"], ids=["inside the transaction", "outside it"])
def world(request, make_world):
    return make_world(request.param)
