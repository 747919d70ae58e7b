import sys
import traceback
from pathlib import Path

import pytest

from aibatch_celery.core.errors import AIBatchError, ConfigurationError
from aibatch_celery.stores.choose import default_store_url, local_store_url, open_store
from tests.support.needs import free_port


@pytest.fixture(autouse=True)
def own_data_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    monkeypatch.setenv("HOME", str(tmp_path))


@pytest.mark.parametrize(
    ("broker", "backend", "expected"),
    [
        ("redis://b.test", "db+postgresql://u:p@d.test/app", "postgresql://u:p@d.test/app"),
        ("redis://b.test", "db+mysql+pymysql://d.test/app", "mysql+pymysql://d.test/app"),
        ("redis://b.test", "django-db", "django"),
        ("redis://b.test/1", "redis://r.test/2", "redis://b.test/1"),
        ("redis://b.test/1", "db+oracle://d.test", "redis://b.test/1"),
        ("amqp://b.test", "rediss://r.test/2", "rediss://r.test/2"),
        ("redis+socket:///run/r.sock", None, "redis+socket:///run/r.sock"),
        ("redis://:a;b@one.test;redis://two.test", None, "redis://:a;b@one.test"),
        (["redis://one.test", "redis://two.test"], "rpc://", "redis://one.test"),
    ],
)
def test_the_default_store_is_a_server_that_the_app_already_has(broker, backend, expected):
    assert default_store_url(broker, backend) == expected


@pytest.mark.parametrize(
    "broker",
    [None, "memory://", "filesystem://", "sqla+sqlite:///b.db", "amqp://u:p@localhost//", "pyamqp://[::1]"],
)
def test_a_local_broker_gets_a_local_file(broker):
    assert default_store_url(broker, "rpc://") == local_store_url()


@pytest.mark.parametrize(
    "broker", ["amqp://u:hunter2@b.test//", "sqs://", "amqp://localhost;amqp://b.test", "sentinel://b.test"]
)
def test_a_remote_broker_with_no_store_is_refused(broker):
    with pytest.raises(ConfigurationError, match="Set aibatch_store_backend") as refusal:
        default_store_url(broker, None)
    assert "hunter2" not in str(refusal.value)


def test_only_its_owner_can_read_the_local_store():
    store = open_store(local_store_url(), "app")
    store.swap("a", 0, b"private")
    folder = Path(local_store_url().removeprefix("sqlite:///")).parent
    assert {path.stat().st_mode & 0o077 for path in (folder, *folder.iterdir())} == {0}


@pytest.mark.parametrize(
    ("address", "kind"),
    [
        ("memory://", "MemoryStore"),
        ("rediss://{closed}/0?ssl_cert_reqs=CERT_REQUIRED", "RedisStore"),
        ("db+postgresql://{closed}/app", "SQLStore"),
        ("postgres://{closed}/app", "SQLStore"),
        ("mariadb://{closed}/app", "SQLStore"),
    ],
)
def test_opening_a_store_connects_to_nothing(address, kind):
    assert type(open_store(address.format(closed=f"127.0.0.1:{free_port()}"), "app")).__name__ == kind


@pytest.mark.parametrize("scheme", ["redis", "postgresql", "mysql", "unknown"])
@pytest.mark.parametrize(
    "rest", ["u:hunter2@{closed}/0", "{closed}/0?password=x@hunter2", "u:hunter2@127.0.0.1:port/0"]
)
def test_no_error_or_repr_shows_a_password(scheme, rest):
    address, shown = f"{scheme}://{rest}".format(closed=f"127.0.0.1:{free_port()}"), ""
    with pytest.raises(AIBatchError) as failure:
        store = open_store(address, "app")
        shown = repr(store)
        store.get("a")
    assert "hunter2" not in shown + "".join(traceback.format_exception(failure.value))


@pytest.mark.parametrize(
    ("address", "namespace", "advice"),
    [
        ("sqlite://", "app", "needs a file"),
        ("batches.db", "app", "names no store"),
        ("redis://127.0.0.1?sockt_timeout=1", "app", "options"),
        ("postgresql://u:a@b@127.0.0.1/app", "app", "percent-encode"),
        ("sqlite:///batches.db", "my app", "aibatch_namespace"),
    ],
)
def test_a_bad_setting_says_what_to_do(address, namespace, advice):
    with pytest.raises(ConfigurationError, match=advice):
        open_store(address, namespace)


@pytest.mark.parametrize(
    ("scheme", "driver", "extra"), [("postgresql", "psycopg", "postgres"), ("mysql", "pymysql", "mysql")]
)
def test_a_missing_driver_names_its_extra(monkeypatch, scheme, driver, extra):
    monkeypatch.setitem(sys.modules, driver, None)
    with pytest.raises(ConfigurationError, match=rf"aibatch-celery\[{extra}\]"):
        open_store(f"{scheme}://127.0.0.1/app", "app")
