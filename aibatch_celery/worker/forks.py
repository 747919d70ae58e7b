"""Keeping a pool's forks away from a thread's work."""

import os
import threading
from contextlib import suppress

# Well under the four seconds after which Celery kills a new child that it has not heard from.
_LONGEST_WAIT = 1.5


class ForkGate:
    """A fork waits for the `with` block, or its child would inherit locks that nobody will release.

    A block that outlasts the wait is stuck on the network, and the pool must not be stuck with it.
    """

    def __init__(self) -> None:
        self._busy = threading.RLock()
        # Locks are not fair, so a waiting fork also holds this one, which keeps the thread from going first.
        self._next_in_line = threading.Lock()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(before=self._close, after_in_parent=self._open, after_in_child=self._open)

    def __enter__(self) -> None:
        with self._next_in_line:
            self._busy.acquire()

    def __exit__(self, *error: object) -> None:
        self._busy.release()

    def make_way(self) -> None:
        """Let a waiting fork happen now, in the middle of the block."""
        self.__exit__()
        self.__enter__()

    def _close(self) -> None:
        self._next_in_line.acquire()
        self._busy.acquire(timeout=_LONGEST_WAIT)

    def _open(self) -> None:
        with suppress(RuntimeError):
            self._busy.release()
        self._next_in_line.release()
