"""The bootstep that sweeps in every worker, on a thread of its own so that a busy pool cannot stall it."""

import re
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from celery import Celery, bootsteps

from ..core.errors import AIBatchError, StoreError
from ..engine import control
from ..engine.context import Engine, logger
from ..engine.sweep import sweep
from .config import hide_secrets

_POLL_TASK_ID = re.compile(r"aibatch-([0-9a-z]+)-[0-9]+")


class Sweeper:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="aibatch-sweeper", daemon=True)
        self._revoked: set[str] = set()

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join(timeout=5)

    def _run(self) -> None:
        self._guarded(self._warn_of_store)
        while True:
            self._guarded(self._heed_revokes)
            self._guarded(lambda: sweep(self._engine))
            if self._stopping.wait(self._engine.settings.sweep_interval):
                # The worker's memory of revokes ends with it.
                self._guarded(self._heed_revokes)
                return

    def _guarded(self, work: Callable[[], object]) -> None:
        try:
            work()
        except AIBatchError as error:
            logger.warning("The sweep failed, and will be tried again: %s", error)
        except Exception:
            logger.exception("The sweep failed, and will be tried again.")
        finally:
            with suppress(StoreError):
                self._engine.store.end_thread()

    def _warn_of_store(self) -> None:
        for warning in self._engine.store.warnings():
            logger.warning("%s", warning)

    def _heed_revokes(self) -> None:
        """Celery signals a revoke only when the message next arrives, and forgets it in hours. So look."""
        from celery.worker.state import revoked

        ours = {task_id for task_id in revoked.as_dict() if str(task_id).startswith("aibatch-")}
        for task_id in ours - self._revoked:
            if named := _POLL_TASK_ID.fullmatch(task_id):
                control.revoke(self._engine, named[1], task_id)
        self._revoked = ours


def register_sweeper(app: Celery, engine_of: Callable[[], Engine]) -> None:
    class SweeperStep(bootsteps.StartStopStep):
        name = "aibatch_celery.Sweeper"
        # Started after the pool has forked, so that no child inherits this thread's locks.
        requires = ("celery.worker.components:Pool",)

        def create(self, worker: Any) -> Any:
            # A bad setting stops the worker here, with its message.
            sweeper = Sweeper(engine_of())
            hide_secrets(app)
            return sweeper

    app.steps["worker"].add(SweeperStep)
