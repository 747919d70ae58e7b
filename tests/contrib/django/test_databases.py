"""Runs the tests in inside/ under Django. To run them directly:

TEST_DJANGO_DATABASE=postgres pytest tests/contrib/django/inside
"""

import os
import signal
import sys

import pytest

from tests.support.needs import ROOT, need_program, need_server
from tests.support.processes import Forked

PORTS = {"postgres": 5432, "mysql": 3306}

# Each of these is a whole run of pytest.
pytestmark = pytest.mark.timeout(400)


def run_pytest(words, environment, log):
    os.chdir(ROOT)
    os.environ.clear()
    os.environ.update(environment)
    with log.open("w") as output:
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)
    sys.exit(pytest.main(words))


def run_inside(database, tmp_path, *names):
    if database in PORTS:
        need_server(database, PORTS[database])
    words = ["-q", "--tb=short", "-p", "timeout", "-p", "no:cacheprovider", f"--basetemp={tmp_path / 'tmp'}"]
    words += [f"tests/contrib/django/inside/test_{name}.py" for name in names]
    environment = {**os.environ, "TEST_DJANGO_DATABASE": database, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    run = Forked(run_pytest, words, environment, log := tmp_path / "pytest.log")
    try:
        assert run.wait() == 0, log.read_text()
    finally:
        # If this test times out, an interrupt lets the inner one stop its workers and drop its database.
        run.send_signal(signal.SIGINT)


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_the_store_transactions_and_workers_behave(database, tmp_path):
    need_server("Redis", 6379)
    run_inside(database, tmp_path, "store", "transactions", "worker")


def test_the_store_and_transactions_behave_on_mysql(tmp_path):
    run_inside("mysql", tmp_path, "store", "transactions")


def test_the_admin_checks_command_and_webhook_view_behave(tmp_path):
    need_program("chromium")
    run_inside("sqlite", tmp_path, "admin", "browser", "checks", "command", "webhook_view")
