"""Calling the engine from async code."""

import sys
from collections.abc import Callable
from typing import TypeVar

from ..engine.context import Engine

T = TypeVar("T")


async def in_thread(engine_of: Callable[[], Engine], work: Callable[[], T]) -> T:
    """The engine is asked for on the thread too, since the first time opens the store."""
    import asyncio

    if "django.db" in sys.modules and sys.modules["django.conf"].settings.configured:
        from asgiref.sync import sync_to_async

        # The thread that holds the caller's connections sees their transaction, and Django closes them.
        return await sync_to_async(work)()

    def work_and_tidy() -> T:
        engine = engine_of()
        try:
            return work()
        finally:
            engine.store.end_thread()

    return await asyncio.to_thread(work_and_tidy)
