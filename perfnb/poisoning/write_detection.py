"""Finding the buffers that a run writes to, although it leaves them as they were.

It is done by experiment, with changes too slight to harm an input, or by making arrays read-only.
"""

from __future__ import annotations

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from perfnb.poisoning.buffers import Buffer, Key, Numbers
from perfnb.poisoning.trial import RunFailed, Trial

_MARKS, _INTEGER_MARKS = 1024, 4
_MAX_LOCK_RUNS = 16


class _Marked(int):
    """A marker that equals the number that it replaces, and disappears when that place is written."""


class WriteDetector:
    def __init__(self, readable: Callable[[Trial], dict[Key, Buffer]]) -> None:
        self._readable = readable

    async def written(self, trial: Trial, changed: set[Key]) -> set[Key]:
        """Of the buffers that a run leaves as they were, those that it writes to."""
        await trial.enter()
        kept = {key: buffer for key, buffer in self._readable(trial).items() if key not in changed}
        safe = {key for key, b in kept.items() if type(b.target) is list or b.access.get().dtype.kind in "fc"}
        lockable = [key for key, b in kept.items() if key not in safe and isinstance(b.target, np.ndarray)]
        written = await self._overwritten(trial, safe)
        risky = kept.keys() - safe - set(lockable)
        refusal = await self._refusal(trial, lockable)
        if refusal and refusal.endswith("is read-only") and "buffer source" not in refusal:
            for key in lockable[:_MAX_LOCK_RUNS]:
                written |= {key} if len(lockable) == 1 or await self._refusal(trial, [key]) else set()
        elif refusal or not trial.attributes.isdisjoint(("ctypes", "from_buffer", "from_numpy")):
            risky |= set(lockable)  # compiled code, which asks for write access or never asks
        # Integers may be indexes, so they are changed only where nothing else shows what a run does.
        risky = set() if written or changed else risky
        columns = {key for key in kept.keys() - safe if kept[key].column is not None and kept[key].changed}
        return written | await self._overwritten(trial, risky | columns)

    async def _overwritten(self, trial: Trial, keys: set[Key]) -> set[Key]:
        tests: dict[Key, Callable[[Buffer], bool]] = {}
        found: set[Key] = set()

        @contextmanager
        def marked() -> Iterator[None]:
            generator, buffers = random.Random(0), self._readable(trial)
            places = {key: _mark(buffers[key], generator) for key in buffers if key in keys}
            tests.update({key: _watch(buffers[key], where) for key, where in places.items()})  # views overlap
            yield
            buffers = self._readable(trial)  # a table may have been replaced by another
            found.update(key for key, test in tests.items() if key in buffers and test(buffers[key]))

        if keys:
            with suppress(RunFailed):
                await trial.run(marked, learn=False)
        return found

    async def _refusal(self, trial: Trial, keys: list[Key]) -> str | None:
        """The error of a run in which these NumPy arrays are read-only."""

        @contextmanager
        def locked() -> Iterator[None]:
            buffers = self._readable(trial)
            arrays = sorted((buffers[key].target for key in keys), key=lambda array: array.base is not None)
            # A view of a foreign buffer may refuse to become writable again.
            arrays = [array for array in arrays if _can_unlock(array)]
            try:
                for array in arrays:
                    array.flags.writeable = False
                yield
            finally:
                for array in arrays:
                    array.flags.writeable = True

        try:
            if keys:
                await trial.run(locked, learn=False)
        except RunFailed as failed:
            return str(failed.error) or type(failed.error).__name__
        return None


def _can_unlock(array: Any) -> bool:
    try:
        array.flags.writeable = True
    except ValueError:
        return False
    return True


def _mark(buffer: Buffer, generator: random.Random) -> Numbers:
    """Change some numbers as little as possible, and return their places.

    Zeros are not an inherited answer.
    """
    numbers = buffer.access.get()
    is_float = numbers.dtype.kind in "fc"
    is_list = type(buffer.target) is list
    places = np.arange(0, numbers.size, numbers.size // _MARKS | 1)
    places = places[numbers[places] != 0] if numbers[places].any() else np.flatnonzero(numbers)[:_MARKS]
    if is_list and not is_float:
        for place in places:
            buffer.target[place] = _Marked(buffer.target[place])
        return places
    if not numbers.flags.writeable:
        numbers = numbers.copy()
    if is_float:
        steps = np.array([generator.randint(1, 8) for _ in places], numbers.real.dtype)
        with np.errstate(all="ignore"):
            numbers[places] *= 1 + steps * (buffer.access.epsilon or np.finfo(numbers.dtype).eps)
    elif places.size:
        places = np.array(generator.sample(places.tolist(), min(_INTEGER_MARKS, places.size)))
        numbers[places] = False if numbers.dtype.kind == "b" else numbers[places] - np.sign(numbers[places])
    buffer.access.put(numbers)
    return places


def _watch(buffer: Buffer, places: Numbers) -> Callable[[Buffer], bool]:
    """A test of whether any of these places has been written since."""
    if type(buffer.target) is list:
        before = list(buffer.target)
        return lambda _: (
            len(before) != len(buffer.target) or any(buffer.target[i] is not before[i] for i in places)
        )
    size, marks = buffer.access.get().size, buffer.access.get()[places].tobytes()
    return lambda after: (now := after.access.get()).size != size or now[places].tobytes() != marks
