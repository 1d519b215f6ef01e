"""Keeping a profiler of whole cells away from perfnb's own measurements."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

PAUSES: list[Callable[[], AbstractContextManager[None]]] = []
"""The active profilers' pause functions. Each gives a context inside which its profiler does nothing."""


@contextmanager
def unobserved() -> Iterator[None]:
    with ExitStack() as paused:
        for pause in list(PAUSES):
            paused.enter_context(pause())
        yield
