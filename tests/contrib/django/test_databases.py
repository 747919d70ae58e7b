"""Runs the tests in inside/ under Django. To run them directly:

TEST_DJANGO_DATABASE=postgres pytest tests/contrib/django/inside
"""

import os
import subprocess
import sys

import pytest

from tests.support.needs import ROOT, need_program, need_server

PORTS = {"postgres": 5432, "mysql": 3306}


def run_inside(database, tmp_path, *names):
    if database in PORTS:
        need_server(database, PORTS[database])
    files = [f"tests/contrib/django/inside/test_{name}.py" for name in names]
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "timeout", "-p", "no:cacheprovider",
         f"--basetemp={tmp_path}", *files],
        cwd=ROOT,
        env={**os.environ, "TEST_DJANGO_DATABASE": database, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
    )  # fmt: skip
    assert run.returncode == 0, run.stdout + run.stderr


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_the_store_transactions_and_workers_behave(database, tmp_path):
    run_inside(database, tmp_path, "store", "transactions", "worker")


def test_the_store_and_transactions_behave_on_mysql(tmp_path):
    run_inside("mysql", tmp_path, "store", "transactions")


def test_the_admin_checks_command_and_webhook_view_behave(tmp_path):
    need_program("chromium")
    run_inside("sqlite", tmp_path, "admin", "browser", "checks", "command", "webhook_view")
