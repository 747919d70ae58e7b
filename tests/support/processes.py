"""Starting real `celery` processes cheaply, by forking an interpreter that has done the slow imports."""

import importlib
import multiprocessing
import os
import signal
import subprocess
import sys

from tests.support.needs import ROOT

FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(
    """
    pytest celery.bin.celery celery.apps.worker celery.worker.consumer celery.worker.components
    celery.worker.control celery.worker.strategy celery.concurrency.prefork celery.app.amqp celery.app.control
    celery.events.state celery.backends.base kombu.transport.redis kombu.transport.pyamqp httpx httpcore
    psycopg pymysql sqlalchemy.dialects.postgresql sqlalchemy.dialects.sqlite sqlalchemy.dialects.mysql
    aibatch_celery.api aibatch_celery.pricing.configured aibatch_celery.stores.sql aibatch_celery.stores.redis
    aibatch_celery.providers.openai aibatch_celery.providers.anthropic aibatch_celery.providers.openrouter
    tests.support.models tests.support.processes
    """.split()  # noqa: SIM905
)


def start_celery(words, environment, log, *, fresh=False):
    """The process leads a group of its own, so that a signal can reach its pool too."""
    with log.open("w") as output:
        if not fresh:
            return Forked(_run_celery, words, environment, log)
        return subprocess.Popen(
            [sys.executable, "-m", "celery", *words],
            cwd=ROOT,
            env=environment,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )


class Forked:
    """A forked process, with the methods of a `Popen`."""

    def __init__(self, target, *args):
        self._process = FORKS.Process(target=target, args=args)
        self._process.start()
        self.pid, self.returncode = self._process.pid, None

    def poll(self):
        self.returncode = self._process.exitcode
        return self.returncode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired(str(self.pid), timeout)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _run_celery(words, environment, log):
    from celery.bin.celery import main

    os.setsid()
    os.chdir(ROOT)
    os.environ.clear()
    os.environ.update(environment)
    with log.open("a") as output:
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)
    # The caller's main script is imported here too, and may have loaded the app before it was described.
    if app_module := sys.modules.get("tests.support.app"):
        importlib.reload(app_module)
    sys.argv = ["celery", *words]
    main()
