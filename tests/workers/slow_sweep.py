"""Loaded into a worker: its sweeper spends most of its time holding a lock that every task needs."""

import logging
import threading
import time

from celery import signals

lock = threading.Lock()


@signals.before_task_publish.connect
def hold_the_lock(**_):
    if threading.current_thread().name == "aibatch-sweeper":
        with lock:
            logging.getLogger(__name__).info("the sweeper holds the lock")
            time.sleep(0.1)


@signals.task_prerun.connect
def need_the_lock(**_):
    with lock:
        pass
