"""Running the engines' coroutines, which serve plain and awaiting code alike."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")

INTERRUPTS = (KeyboardInterrupt, asyncio.CancelledError)
"""Under an event loop, an interrupt arrives as a cancellation."""


def finish_without_loop(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that never really waits."""
    try:
        work.send(None)
    except StopIteration as done:
        result: T = done.value
        return result
    work.close()
    raise RuntimeError("a check that awaits needs an event loop")


def finish(work: Coroutine[Any, Any, T], *, awaits: bool) -> T:
    """Run a coroutine to its end, in a new event loop only if the user's code ``awaits``."""
    return asyncio.run(work) if awaits else finish_without_loop(work)
