"""Filtering py-spy's samples down to the checked code and the work that it gave to threads."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import dropwhile, groupby, takewhile
from types import CodeType

from perfnb.collect.stacks.collapsed import Place, RawStack
from perfnb.collect.stacks.labels import Labels
from perfnb.collect.stacks.waiting import is_blocked, only_waits, paused_shares, waiting_shares
from perfnb.collect.threads import is_housekeeping_module, is_plumbing_module
from perfnb.model.measurement import Source
from perfnb.model.stacks import Frame, Stack

Places = tuple[Place, ...]

_GPU_WAITS = ("Device.wait", "_wait_for_device")
_GPU = Frame("remark", "waiting for the GPU")
_TASKS = Frame("remark", "other asyncio tasks")
_COMPILED = Frame("remark", "compiled code")
_THREAD_NUMBER = re.compile(r"[-_ ]?\d+(_\d+)?(?= \(|$)")
_EVENT_LOOP = ("asyncio.base_events", "asyncio.events", "nest_asyncio")
_CONSOLE = ("ipykernel", "perfnb.collect.counters", "perfnb.sandbox.silence")
_DEEPEST = 200


@dataclass(frozen=True)
class Target:
    """The code whose samples are wanted."""

    caller: CodeType
    """Only samples under this function count."""
    file: str | None
    source: Source | None
    is_users_file: Callable[[str], bool]
    is_cell: bool = False
    is_block: bool = False
    """The code is a block of ``caller`` itself, and not something that it calls."""


@dataclass(frozen=True)
class ProcessState:
    """The sampled process's threads and waits, which py-spy's output does not give."""

    tid: int
    housekeeping: Collection[int]
    bystanders: Collection[int]
    """Threads that were already running something else. They count only while they run."""
    names: Mapping[int | None, str]
    """The threads' current names. py-spy caches names by an id that a later thread may reuse."""
    waiting_share: float
    suspended: Mapping[Places, float]
    native: bool


class Selection:
    def __init__(self, target: Target, process: ProcessState) -> None:
        self._target, self._process = target, process
        self._labels = Labels(target.file, target.source, target.is_users_file)
        self._seen_running: set[tuple[str | None, Place | None]] = set()

    def stacks(self, everything: Sequence[RawStack], running: Iterable[RawStack]) -> Iterator[Stack]:
        idle, carried = 0, Counter[object]()
        shares, housekeeping = self._shares(everything, running), self._housekeeping(everything)
        for raw in everything:
            if raw.tid in housekeeping or not raw.places:
                continue
            # Rounding each small stack alone would lose a line's minority state.
            key = self._group(raw), self._leaf(raw)
            owed = carried[key] + round(1000 * raw.samples * shares[key[0]].get(key[1], 0.0))
            waiting = min(raw.samples, (owed + 500) // 1000)
            carried[key] = owed - 1000 * waiting
            if self._process.native and is_blocked(
                [p.function for p in raw.places if self._labels.is_native(p)]
            ):
                waiting = raw.samples
            path = self._own(raw.places) if raw.tid == self._process.tid else self._worker(raw)
            if raw.tid in self._process.bystanders:
                if path and raw.samples > waiting and key in self._seen_running:
                    yield path, raw.samples - waiting, 0
            elif path:
                yield path, raw.samples - waiting, waiting
            elif path is None:
                idle += raw.samples
        yield from self._suspended(idle)

    def _housekeeping(self, everything: Iterable[RawStack]) -> set[int]:
        """Also the threads that lived only during the run, going by most of their samples: a few are torn."""
        votes = Counter[int]()
        for raw in (each for each in everything if each.tid != self._process.tid):
            if root := next(dropwhile(self._is_plumbing, raw.places), None):
                votes[raw.tid] += raw.samples * (
                    1 if is_housekeeping_module(self._labels.module(root)) else -1
                )
        return {*self._process.housekeeping, *(tid for tid, count in votes.items() if count > 0)}

    def _group(self, raw: RawStack) -> str | None:
        """A thread's group name.

        A pool's threads form one group, and so do those that each run starts again.
        """
        if raw.tid == self._process.tid:
            return None
        name = self._process.names.get(raw.tid, raw.thread)
        return _THREAD_NUMBER.sub("", name)[:80] or "Thread"

    def _leaf(self, raw: RawStack) -> Place | None:
        return next((place for place in reversed(raw.places) if not self._labels.is_native(place)), None)

    def _shares(
        self, everything: Iterable[RawStack], running: Iterable[RawStack]
    ) -> dict[str | None, dict[Place | None, float]]:
        counts: list[dict[str | None, Counter[Place | None]]] = [defaultdict(Counter), defaultdict(Counter)]
        for count, stacks in zip(counts, (everything, running), strict=True):
            for raw in stacks:
                count[self._group(raw)][self._leaf(raw)] += raw.samples
        self._seen_running = {(group, leaf) for group, leaves in counts[1].items() for leaf in leaves}
        known = {leaf for leaves in counts[0].values() for leaf in leaves if leaf and self._only_waits(leaf)}
        if self._process.native:
            return {
                group: paused_shares(leaves, counts[1][group], known) for group, leaves in counts[0].items()
            }
        return {
            group: waiting_shares(
                leaves,
                counts[1][group],
                self._process.waiting_share if group is None else None,
                known,
            )
            for group, leaves in counts[0].items()
        }

    def _only_waits(self, place: Place) -> bool:
        return only_waits(self._labels.module(place), place.function, self._labels.frame(place).source)

    def _own(self, places: Places) -> tuple[Frame, ...] | None:
        """The checked code's part of a stack: empty for perfnb's own work, ``None`` while it is suspended."""
        target, caller = self._target, self._target.caller
        found = [
            index
            for index, place in enumerate(places)
            if place.file == caller.co_filename and place.function in (caller.co_name, caller.co_qualname)
        ]
        if target.is_block and target.source:
            found = [index for index in found if target.source.line(places[index].line) is not None][:1]
        if not found:
            return (
                ()
                if any(map(self._is_perfnbs, places)) or not self._process.suspended
                else self._task(places)
            )
        inside = places[found[-1] + 1 :]
        ours = list(takewhile(self._is_perfnbs, (p for p in inside if not self._labels.is_native(p))))
        if any(place.function in _GPU_WAITS for place in ours):
            return (_GPU,)
        if target.is_block:
            entering = ours and ours[0].function.endswith(("__enter__", "__exit__"))
            return () if entering else self._frames(places[found[-1] :])
        if ours and not ours[0].function.endswith("__await__"):  # that one only notes suspensions
            return ()
        if target.file is None:
            return self._frames(inside) or (_COMPILED,)
        frames = self._frames(dropwhile(lambda p: self._labels.is_native(p) or self._is_perfnbs(p), inside))
        # A stack that changed while py-spy read it may lack the cell's own frame.
        return () if target.is_cell and frames and frames[0].kind != "checked" else frames

    def _task(self, places: Places) -> tuple[Frame, ...] | None:
        """The task that the innermost event loop is running, unless it is the kernel's own."""
        modules = [self._labels.module(place) for place in places]
        last = max((i for i, name in enumerate(modules) if name in _EVENT_LOOP), default=None)
        if last is None or modules[last] != "asyncio.events":
            return None
        work = list(dropwhile(self._labels.is_native, places[last + 1 :]))
        module = self._labels.module(work[0]) if work else "tornado"
        if is_housekeeping_module(module) or module.startswith("tornado"):
            return None
        return _TASKS, *self._frames(work)

    def _worker(self, raw: RawStack) -> tuple[Frame, ...]:
        """A worker's stack, unless the thread is idle in a pool's or a lock's own code."""
        work = list(dropwhile(self._is_plumbing, raw.places))
        if not work or is_housekeeping_module(self._labels.module(work[0])):
            return ()
        return Frame("thread", self._group(raw) or ""), *self._frames(work)

    def _is_plumbing(self, place: Place) -> bool:
        module = self._labels.module(place)
        # ipykernel 6.29 wraps the start of every thread.
        is_wrapper = module.startswith("ipykernel") and place.function.endswith("run_closure")
        return is_wrapper or self._labels.is_native(place) or is_plumbing_module(module)

    def _suspended(self, samples: int) -> Iterator[Stack]:
        """Share the event loop's samples among the awaits, by how long each was suspended."""
        total, passed, given = sum(self._process.suspended.values()), 0.0, 0
        for places, seconds in self._process.suspended.items() if total else ():
            passed += seconds
            count = round(samples * passed / total) - given
            given += count
            if count and (path := self._frames(places)):
                yield path, 0, count

    def _is_perfnbs(self, place: Place) -> bool:
        return self._labels.module(place).startswith("perfnb.") and place.file != self._target.file

    def _frames(self, places: Iterable[Place]) -> tuple[Frame, ...]:
        """Convert a stack to frames, skipping perfnb's wrappers.

        Printing is charged to the line that printed.
        """
        labels = self._labels
        kept = (
            labels.frame(place)
            for place in takewhile(lambda place: not labels.module(place).startswith(_CONSOLE), places)
            if not self._is_perfnbs(place) and not labels.module(place).startswith("IPython")
        )
        # A function that calls itself, and a run of nameless addresses, are one frame.
        frames = tuple(frame for frame, _ in groupby(kept))
        if len(frames) > _DEEPEST:
            return *frames[: _DEEPEST // 2], Frame("remark", "deeper calls"), *frames[1 - _DEEPEST // 2 :]
        return frames
