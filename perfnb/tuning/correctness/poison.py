"""Poisoning the output buffers that already hold the answer.

A notebook has usually run its kernel before tuning it, so restoring an output buffer puts the right
answer back into it, for a kernel that does nothing to inherit. Such an output is filled with wrong
numbers, provided that a run which starts so still ends as it did.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from perfnb.equivalence.equality import Comparer
from perfnb.equivalence.numbers import Tolerance
from perfnb.equivalence.shapes import freeze
from perfnb.sandbox.traversal import Root
from perfnb.tuning.correctness.buffers import Buffer, Key, Numbers, buffers_of
from perfnb.tuning.correctness.write_detection import WriteDetector
from perfnb.tuning.errors import Failed
from perfnb.tuning.runner import ConfigurationRunner
from perfnb.tuning.uninitialised import dirty_memory

_LOOSE_RTOL = 0.02


class Written(NamedTuple):
    places: Numbers
    """True where the run changed the buffer."""
    numbers: Numbers


class Poison:
    def __init__(self, tolerance: Tolerance, read_limit_bytes: float) -> None:
        self._tolerance, self._limit = tolerance, read_limit_bytes
        self._starts: dict[Key, Numbers] = {}
        self._masks: dict[Key, Numbers] = {}
        self.unread: str | None = None
        """A device buffer that was too large to look at."""

    def __bool__(self) -> bool:
        return bool(self._starts)

    def has_buffers(self, runner: ConfigurationRunner) -> bool:
        return bool(self._readable(runner))

    def roots(self, runner: ConfigurationRunner) -> list[Root]:
        return [buffer.root for buffer, _ in self._targets(runner, self._starts)]

    def untouched(self, runner: ConfigurationRunner) -> list[Root]:
        """After a run: the poisoned buffers that it never wrote to."""
        targets = self._targets(runner, self._starts)
        return [buffer.root for buffer, start in targets if buffer.access.get().tobytes() == start.tobytes()]

    def skipped(self, runner: ConfigurationRunner) -> str | None:
        """After a run: a buffer that still holds poison where the reference writes."""
        for key, buffer in self._readable(runner).items() if self._starts else ():
            if key in self._starts and (now := buffer.access.get()).nbytes == self._starts[key].nbytes:
                poisoned = self._starts[key]
                if (self._masks[key] & (now.view(poisoned.dtype) == poisoned)).any():
                    return buffer.root.label
        return None

    async def writes(self, runner: ConfigurationRunner) -> dict[Key, Written]:
        """Just after a checked run: what it did to each buffer. The run is undone."""
        keys = [key for key, b in self._readable(runner).items() if b.changed or key in self._starts]
        after = self._copies(runner, keys)
        await runner.enter()
        with self.applied(runner):
            before = self._copies(runner, keys)
        return {
            key: Written(_differs(before[key], now), now)
            for key, now in after.items()
            if key in before and before[key].nbytes == now.nbytes
        }

    def goes_further(self, one: dict[Key, Written], other: dict[Key, Written]) -> int:
        """How many more numbers ``one`` wrote, where it wrote all that ``other`` did. Otherwise zero."""
        extra = 0
        for key, (places, numbers) in other.items():
            if key not in one or one[key].places.shape != places.shape:
                return 0
            theirs = one[key].numbers
            if theirs.itemsize != numbers.itemsize:
                return 0
            if not self._close(theirs.view(numbers.dtype)[places], numbers[places]).all():
                return 0
            extra += int(np.count_nonzero(one[key].places & ~places))
        return extra

    def applied(self, runner: ConfigurationRunner) -> AbstractContextManager[None]:
        return self._applied(runner, self._starts)

    async def find_outputs(self, runner: ConfigurationRunner, *, trusted: bool) -> bool:
        """Learn from one configuration, and say whether it writes to any buffer.

        One that is not ``trusted`` may be wrong, so only a buffer that it leaves as it was counts.
        """
        if not self._readable(runner):
            return False
        value = _frozen(await runner.run(dirty_memory), self._limit)
        changed = {key for key, buffer in self._readable(runner).items() if buffer.changed}
        rights = self._copies(runner, changed)
        written = await WriteDetector(self._readable).written(runner, changed)
        await runner.enter()
        starts, masks = self._copies(runner, changed | written), {}
        for key, start in starts.items():
            right = rights.setdefault(key, start)
            if right.nbytes != start.nbytes:
                continue
            starts[key] = start = start.view(right.dtype) if right.dtype != start.dtype else start
            same = self._close(start, right)
            if same.all() and start.any():
                masks[key] = same
            elif (
                trusted
                and start.dtype.kind in "fc"
                and 2 * (same & (start != 0)).sum() > np.count_nonzero(start)
            ):
                masks[key] = same & (start != 0)
        for key, mask in masks.items():
            if key not in self._starts or self._is_wider(key, mask):
                await self._try_poisoning(runner, key, starts[key], rights[key], mask, value)
        return bool(changed | written)

    def _is_wider(self, key: Key, mask: Numbers) -> bool:
        known = self._masks[key]
        return bool(mask.shape == known.shape and (mask >= known).all() and (mask > known).any())

    async def _try_poisoning(
        self, runner: ConfigurationRunner, key: Key, start: Numbers, right: Numbers, mask: Numbers, value: Any
    ) -> None:
        for _ in ("everywhere", "where the run writes"):
            poisoned = np.where(mask, self._wrong(start), start)
            try:
                now = await runner.run(partial(self._applied, runner, {key: poisoned}), learn=False)
            except Failed:
                return
            after = self._readable(runner)[key].access.get()
            if after.nbytes != right.nbytes:
                return
            agrees = self._close(after.view(right.dtype), right)
            if agrees.all():
                is_new = key not in self._starts or self._is_wider(key, mask)
                if is_new and not Comparer(self._tolerance).difference(value, _frozen(now, self._limit), ""):
                    self._starts[key], self._masks[key] = poisoned, mask
                return
            if not (mask := mask & agrees).any():
                return

    @contextmanager
    def _applied(self, runner: ConfigurationRunner, starts: dict[Key, Numbers]) -> Iterator[None]:
        for buffer, start in self._targets(runner, starts):
            buffer.access.put(start)
        with dirty_memory():
            yield

    def _targets(
        self, runner: ConfigurationRunner, starts: dict[Key, Numbers]
    ) -> list[tuple[Buffer, Numbers]]:
        buffers = self._readable(runner) if starts else {}
        found = [(key, buffers[key], start) for key, start in starts.items() if key in buffers]
        # What a set-up makes may have another size in another configuration.
        return [(b, start) for key, b, start in found if not key[0] or b.access.get().nbytes == start.nbytes]

    def _readable(self, runner: ConfigurationRunner) -> dict[Key, Buffer]:
        buffers = buffers_of(runner)
        for key, buffer in list(buffers.items()):
            if buffer.access.device_bytes > self._limit:
                self.unread = self.unread or buffers[key].root.label
                del buffers[key]
        return buffers

    def _copies(self, runner: ConfigurationRunner, keys: Iterable[Key]) -> dict[Key, Numbers]:
        buffers = self._readable(runner)
        return {key: buffers[key].access.get().copy() for key in keys if key in buffers}

    def _close(self, one: Numbers, other: Numbers) -> Numbers:
        rtol, atol = self._tolerance.rtol or 0.0, self._tolerance.atol or 0.0
        if one.dtype.kind not in "fc" and not (rtol or atol):
            return np.asarray(one == other)
        with np.errstate(all="ignore"):
            return np.asarray(np.isclose(one, other, max(rtol, _LOOSE_RTOL), atol, equal_nan=True))

    def _wrong(self, right: Numbers) -> Numbers:
        """Finite, so that code which clears its output by multiplying with zero still works."""
        if right.dtype.kind not in "fc":
            return np.asarray(~right if right.dtype.kind == "b" else right ^ right.dtype.type(0x55))
        with np.errstate(all="ignore"):
            wrong = -3 * np.abs(np.nan_to_num(right)) - 7 - 10 * (self._tolerance.atol or 0.0)
            return np.asarray(np.nan_to_num(wrong.astype(right.dtype)))


def _frozen(value: Any, limit: float) -> Any:
    def reading(size: int) -> None:
        if size > limit:
            raise OverflowError

    try:
        return freeze(value, reading)
    except Exception:  # the checker will say what is wrong with it
        return None


def _differs(before: Numbers, now: Numbers) -> Numbers:
    """Bit by bit, since NaN differs from itself."""
    one, other = (numbers.view("u1").reshape(now.size, -1) for numbers in (before, now))
    return np.asarray((one != other).any(axis=1))
