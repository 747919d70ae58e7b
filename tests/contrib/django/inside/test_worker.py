import json
import os
import signal
import subprocess
import sys
import time

import pytest
from django.db import transaction
from django.test import override_settings
from redis import Redis

from aibatch_celery.testing.simulator import Simulator
from tests.contrib.django.project import tasks
from tests.contrib.django.project.celery import app
from tests.contrib.django.project.models import Ticket
from tests.support.cluster import until
from tests.support.needs import ROOT


@pytest.fixture
def sim():
    with Simulator() as simulator:
        yield simulator


@pytest.fixture(params=["django", "sqlite:///{}/store.sqlite3"], ids=["inside the transaction", "outside it"])
def worker(request, sim, tmp_path, monkeypatch):
    providers = sim.providers("openai")
    providers["openai"]["headers"] = {"x-proxy-login": "hunter2"}
    ours = {
        "CELERY_AIBATCH_PROVIDERS": providers,
        "CELERY_AIBATCH_STORE_BACKEND": request.param.format(tmp_path),
    }
    monkeypatch.setenv(
        "TEST_DJANGO_SETTINGS", json.dumps(json.loads(os.environ["TEST_DJANGO_SETTINGS"]) | ours)
    )
    monkeypatch.setattr(app.aibatch, "_engine", None)
    command = [sys.executable, "-m", "celery", "-A", "tests.contrib.django.project.celery", "worker"]
    command += ["-c", "2", "-l", "INFO", "--without-mingle", "--without-gossip", "--without-heartbeat"]
    log = tmp_path / "worker.log"
    with log.open("w") as output, override_settings(**ours):
        process = subprocess.Popen(command, cwd=ROOT, stdout=output, stderr=output, start_new_session=True)
        try:
            until(lambda: " ready." in log.read_text() or process.poll() is not None, what="the worker")
            assert process.poll() is None
            yield log
        finally:
            print(log.read_text())
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            with Redis.from_url(app.conf.broker_url) as broker:
                for key in broker.scan_iter(app.conf.broker_transport_options["global_keyprefix"] + "*"):
                    broker.delete(key)


def submit(*texts):
    tickets = Ticket.objects.filter(pk__in=[Ticket.objects.create(text=text).pk for text in texts])
    app.aibatch.submit(tickets.values_list("pk", "text"), model="openai:gpt-5-mini").then(tasks.save.s())
    # Long enough for a worker that had been told, or that swept, to send the batch.
    time.sleep(0.3)
    return tickets


def test_a_worker_buys_what_was_committed_finds_its_rows_and_shows_no_secret(worker, sim):
    with transaction.atomic():
        submit("undone")
        transaction.set_rollback(True)
    with transaction.atomic():
        tickets = submit("first", "second")
        assert sim.calls == []
    until(lambda: not tickets.filter(answer="").exists(), what="the callback")
    assert list(tickets.order_by("pk").values_list("answer", "signalled")) == [
        ("Answer to: first", "Answer to: first"),
        ("Answer to: second", "Answer to: second"),
    ]
    assert sim.billed == {"first": 1, "second": 1}
    assert {call.headers["x-proxy-login"] for call in sim.calls} == {"hunter2"}

    shown = json.dumps(app.control.inspect(timeout=30, limit=1).conf())
    assert "CELERY_AIBATCH_PROVIDERS" in shown
    for secret in ("hunter2", sim.providers("openai")["openai"]["api_key"]):
        assert secret not in shown + worker.read_text()
    assert "Traceback" not in worker.read_text()
