"""Calling the engine from async code."""

from collections.abc import Callable
from typing import TypeVar

from ..engine.context import Engine

T = TypeVar("T")


async def in_thread(engine: Engine, work: Callable[[], T]) -> T:
    import asyncio

    def work_and_tidy() -> T:
        try:
            return work()
        finally:
            engine.store.end_thread()

    return await asyncio.to_thread(work_and_tidy)
