"""Loaded into a worker: each fork begins just as the sweeper takes a lock that every task needs."""

import logging
import os
import threading
import time

from celery import signals

lock = threading.Lock()
taken = threading.Event()


@signals.before_task_publish.connect
def hold_the_lock(**_):
    if threading.current_thread().name == "aibatch-sweeper":
        with lock:
            logging.getLogger(__name__).info("the sweeper holds the lock")
            taken.set()
            time.sleep(0.2)


@signals.worker_ready.connect
def time_the_forks(**_):
    def wait_until_taken():
        taken.clear()
        taken.wait(30)

    # Registered last, so it runs first.
    os.register_at_fork(before=wait_until_taken)


@signals.task_prerun.connect
def need_the_lock(**_):
    with lock:
        pass
