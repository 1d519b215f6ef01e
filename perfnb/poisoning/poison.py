"""Poisoning the outputs that already hold the answer.

A notebook has usually run its code before checking or tuning it, so restoring an output puts the right answer
back into it, and code that does nothing would inherit it. Such an output is filled with wrong values,
provided that a run that starts from those still gives the same result.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from perfnb.equivalence.numbers import Tolerance
from perfnb.poisoning.buffers import Buffer, Key, Numbers
from perfnb.poisoning.entries import Entries
from perfnb.poisoning.entry_poison import EntryPoison
from perfnb.poisoning.sameness import Sameness
from perfnb.poisoning.trial import RunFailed, Trial
from perfnb.poisoning.uninitialised import dirty_memory
from perfnb.poisoning.write_detection import WriteDetector
from perfnb.sandbox.traversal import Root
from perfnb.state.array_copies import pieces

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
        self._sameness = Sameness(tolerance, read_limit_bytes)
        self.entries = EntryPoison(self._sameness)
        self.finds = 0
        """How often it has learnt of more numbers to poison."""
        self.unread: str | None = None
        """A device buffer that was too large to look at."""

    def __bool__(self) -> bool:
        return bool(self._starts)

    def has_buffers(self, trial: Trial) -> bool:
        return bool(self._readable(trial))

    def buffers(self, trial: Trial) -> list[Buffer]:
        return [buffer for buffer, _ in self._targets(trial, self._starts)]

    def roots(self, trial: Trial) -> list[Root]:
        return [b.root for b in self.buffers(trial)] + [e.root for e in self.entries.known if not e.removes]

    def untouched(self, trial: Trial) -> list[Root]:
        """After a run: the poisoned buffers that it never wrote to."""
        targets = self._targets(trial, self._starts)
        return [buffer.root for buffer, start in targets if buffer.access.get().tobytes() == start.tobytes()]

    def skipped(self, trial: Trial) -> str | None:
        """After a run: a buffer that still holds poison where the reference writes."""
        for key, buffer in self._readable(trial).items() if self._starts else ():
            if key in self._starts and (now := buffer.access.get()).nbytes == self._starts[key].nbytes:
                poisoned = self._starts[key]
                if (self._masks[key] & (now.view(poisoned.dtype) == poisoned)).any():
                    return buffer.root.label
        return None

    async def writes(self, trial: Trial) -> dict[Key, Written]:
        """Just after a checked run: what it did to each buffer. The run is undone."""
        keys = [key for key, b in self._readable(trial).items() if b.changed or key in self._starts]
        after = self._copies(trial, keys)
        await trial.enter()
        with self.applied(trial):
            before = self._copies(trial, keys)
        return {
            key: Written(_differs(before[key], now), now)
            for key, now in after.items()
            if key in before and before[key].nbytes == now.nbytes
        }

    def goes_further(self, one: dict[Key, Written], other: dict[Key, Written]) -> int:
        """How many more numbers ``one`` wrote, if it wrote all that ``other`` did. Otherwise zero."""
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

    def applied(self, trial: Trial) -> AbstractContextManager[None]:
        return self._applied(trial, self._starts, self.entries.known)

    async def find_outputs(self, trial: Trial, *, trusted: bool) -> bool:
        """Learn from one variant or configuration, and say whether it writes to any buffer.

        One that is not ``trusted`` may be wrong, so only a buffer that it leaves as it was counts.
        """
        if not self._readable(trial):
            return False
        value = self._sameness.frozen(await trial.run(dirty_memory))
        buffers = self._readable(trial)
        rights = self._copies(trial, [key for key, b in buffers.items() if b.changed or b.is_assigned])
        await trial.enter()
        columns = self._copies(trial, [k for k in rights if buffers[k].column is not None])
        kept = {key for key, start in columns.items() if start.tobytes() == rights[key].tobytes()}
        changed = {key for key in rights if key not in kept or buffers[key].is_assigned}
        written = await WriteDetector(self._readable).written(trial, changed)
        await trial.enter()
        starts, masks = self._copies(trial, changed | written), {}
        for key, start in starts.items():
            right = rights.setdefault(key, start)
            if right.nbytes != start.nbytes:
                continue
            starts[key] = start = start.view(right.dtype) if right.dtype != start.dtype else start
            in_part = trusted and (start.dtype.kind in "fc" or buffers[key].column is not None)
            if self.may_hold_answer(start, right, in_part=in_part):
                same = self._close(start, right)
                masks[key] = same if same.all() else same & (start != 0)
        for key, mask in masks.items():
            if key not in self._starts or self._is_wider(key, mask):
                await self._try_poisoning(trial, key, starts[key], rights[key], mask, value)
        return bool(changed | written)

    def may_hold_answer(self, start: Numbers, right: Numbers, *, in_part: bool) -> bool:
        """Whether a run that ends with ``right`` found it there, or ``in_part``, most of it."""
        held = kept = 0
        is_whole = True
        for before, after in pieces(start, right):
            same, filled = self._close(before, after), before != 0
            is_whole = is_whole and bool(same.all())
            if not (is_whole or in_part):
                return False
            held += int(np.count_nonzero(filled))
            kept += int(np.count_nonzero(same & filled))
        return 2 * kept > held

    def _is_wider(self, key: Key, mask: Numbers) -> bool:
        known = self._masks[key]
        return bool(mask.shape == known.shape and (mask >= known).all() and (mask > known).any())

    async def _try_poisoning(
        self, trial: Trial, key: Key, start: Numbers, right: Numbers, mask: Numbers, value: Any
    ) -> None:
        for _ in ("everywhere", "where the run writes"):
            await trial.enter()
            (access := self._readable(trial)[key].access).put(np.where(mask, self._wrong(start), start))
            poisoned = access.get().copy()  # a column of text takes other wrong values than those given
            try:
                now = await trial.run(partial(self._applied, trial, {key: poisoned}, []), learn=False)
            except RunFailed:
                return
            after = self._readable(trial)[key].access.get()
            if after.nbytes != right.nbytes:
                return
            agrees = self._close(after.view(right.dtype), right)
            if agrees.all():
                is_new = key not in self._starts or self._is_wider(key, mask)
                if is_new and self._sameness.agree(value, self._sameness.frozen(now)):
                    self._starts[key], self._masks[key] = poisoned, mask
                    self.finds += 1
                return
            if not (mask := mask & agrees).any():
                return

    @contextmanager
    def _applied(
        self, trial: Trial, starts: dict[Key, Numbers], entries: Iterable[Entries]
    ) -> Iterator[None]:
        for buffer, start in self._targets(trial, starts):
            buffer.access.put(start)
        for each in entries:
            each.poison()
        with dirty_memory():
            yield

    def _targets(self, trial: Trial, starts: dict[Key, Numbers]) -> list[tuple[Buffer, Numbers]]:
        buffers = self._readable(trial) if starts else {}
        found = [(key, buffers[key], start) for key, start in starts.items() if key in buffers]
        # What a set-up makes may have another size in another configuration.
        return [(b, start) for key, b, start in found if not key[0] or b.access.get().nbytes == start.nbytes]

    def _readable(self, trial: Trial) -> dict[Key, Buffer]:
        buffers = trial.buffers()
        for key, buffer in list(buffers.items()):
            if buffer.access.device_bytes > self._limit:
                self.unread = self.unread or buffers[key].root.label
                del buffers[key]
        return buffers

    def _copies(self, trial: Trial, keys: Iterable[Key]) -> dict[Key, Numbers]:
        buffers = self._readable(trial)
        return {key: buffers[key].access.get().copy() for key in keys if key in buffers}

    def _close(self, one: Numbers, other: Numbers) -> Numbers:
        rtol, atol = self._tolerance.rtol or 0.0, self._tolerance.atol or 0.0
        if one.dtype.kind not in "fc" and not (rtol or atol):
            return np.asarray(one == other)
        close = np.empty(one.shape, bool)
        with np.errstate(all="ignore"):
            for old, new, part in pieces(one, other, close):
                part[...] = np.isclose(old, new, max(rtol, _LOOSE_RTOL), atol, equal_nan=True)
        return close

    def _wrong(self, right: Numbers) -> Numbers:
        """Wrong values for a buffer.

        They are finite, so that clearing an output by multiplying by zero still works.
        """
        if right.dtype.kind not in "fc":
            return np.asarray(~right if right.dtype.kind == "b" else right ^ right.dtype.type(0x55))
        with np.errstate(all="ignore"):
            wrong = -3 * np.abs(np.nan_to_num(right)) - 7 - 10 * (self._tolerance.atol or 0.0)
            return np.asarray(np.nan_to_num(wrong.astype(right.dtype)))


def _differs(before: Numbers, now: Numbers) -> Numbers:
    """A mask of the changed numbers, compared bit by bit since NaN differs from itself."""
    one, other = (numbers.view("u1").reshape(now.size, -1) for numbers in (before, now))
    return np.asarray((one != other).any(axis=1))
