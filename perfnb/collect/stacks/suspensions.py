"""Recording where an awaiting cell is suspended, since py-spy sees only the event loop then."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Awaitable, Generator
from typing import Any

from perfnb.collect.stacks.collapsed import Place


class Suspensions:
    def __init__(self) -> None:
        self.seconds: dict[tuple[Place, ...], float] = defaultdict(float)

    def watching(self, coroutine: Any) -> Awaitable[Any]:
        return _Watched(coroutine, self.seconds)


class _Watched:
    def __init__(self, coroutine: Any, seconds: dict[tuple[Place, ...], float]) -> None:
        self._coroutine, self._seconds = coroutine, seconds

    def __await__(self) -> Generator[Any, Any, Any]:
        steps = self._coroutine.__await__()
        resume, given = steps.send, None
        while True:
            try:
                awaited = resume(given)
            except StopIteration as done:
                return done.value
            places, began = _chain(self._coroutine), time.perf_counter()
            try:
                resume, given = steps.send, (yield awaited)
            except GeneratorExit:
                steps.close()
                raise
            except BaseException as error:
                resume, given = steps.throw, error
            self._seconds[places] += time.perf_counter() - began


def _chain(coroutine: Any) -> tuple[Place, ...]:
    places = []
    while frame := getattr(coroutine, "cr_frame", None):
        places.append(Place(frame.f_code.co_qualname, frame.f_code.co_filename, frame.f_lineno or 0))
        coroutine = coroutine.cr_await
    return tuple(places)
