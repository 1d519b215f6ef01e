"""Sampled call stacks, from which flamegraphs are drawn."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Annotated, Literal

import msgspec
from msgspec.structs import replace

from perfnb.model.record import Record, printable_json

Count = Annotated[int, msgspec.Meta(ge=0, le=2**53)]
Seconds = Annotated[float, msgspec.Meta(ge=0, le=1e9)]
FrameKind = Literal["checked", "user", "library", "native", "thread", "remark"]

MODULE = "<module>"


class LineTime(Record, frozen=True):
    """The samples whose innermost line of the checked code was ``line``. Worker threads are not in it."""

    line: int
    running: int
    waiting: int


class Frame(Record, frozen=True, omit_defaults=True):
    """A stack frame: one line of the user's code, or a whole function of a library."""

    kind: FrameKind
    """"checked" is the variant's own code, "thread" heads a worker's stacks, and "remark" is only a label."""
    function: str
    file: str = ""
    """``In[3]`` for a cell, and otherwise a path from the top of its package."""
    line: int | None = None
    source: str = ""


class Call(Record, frozen=True, array_like=True):
    """A frame under one chain of callers, and the samples that ended in it."""

    caller: int
    """The index of an earlier call, or -1."""
    frame: Count
    running: Count
    waiting: Count


Stack = tuple[tuple[Frame, ...], int, int]
"""Frames from the outermost in, then the samples that found them running, and waiting."""


class Profile(Record, frozen=True):
    lines: tuple[LineTime, ...] = ()
    """Only in evidence from version 0.1.0, which has no other time by line."""
    frames: tuple[Frame, ...] = ()
    calls: tuple[Call, ...] = ()
    runs: Count = 1
    seconds: Seconds = 0.0
    """The time of those runs together, while they were sampled."""
    sampler_cores: Seconds = 0.0
    """How many cores py-spy kept busy meanwhile."""
    native: bool = False
    folded: Count = 0
    """Calls too small to keep, whose samples went to their callers."""
    gap: str | None = None
    """Why the samples do not cover the whole of the runs."""

    def __post_init__(self) -> None:
        for index, call in enumerate(self.calls):
            if not -1 <= call.caller < index or call.frame >= len(self.frames):
                raise ValueError("a sampled call has no caller or no frame")

    def stacks(self) -> Iterator[Stack]:
        paths: list[tuple[Frame, ...]] = []
        for call in self.calls:
            paths.append((*(paths[call.caller] if call.caller >= 0 else ()), self.frames[call.frame]))
            if call.running or call.waiting:
                yield paths[-1], call.running, call.waiting

    @property
    def samples(self) -> int:
        """The number of samples, over all threads."""
        return sum(call.running + call.waiting for call in self.calls)

    @property
    def own_samples(self) -> int:
        """The number of samples of the thread that ran the code. Together they represent a run's time."""
        return sum(running + waiting for path, running, waiting in self.stacks() if path[0].kind != "thread")

    def holding(self, stacks: Iterable[Stack]) -> Profile:
        """A copy of this profile with other stacks."""
        frames: dict[Frame, int] = {}
        places: dict[tuple[int, int], int] = {}
        rows: list[list[int]] = []
        for path, running, waiting in stacks:
            place = -1
            for frame in path:
                key = place, frames.setdefault(frame, len(frames))
                if (place := places.setdefault(key, len(rows))) == len(rows):
                    rows.append([*key, 0, 0])
            rows[place][2] += running
            rows[place][3] += waiting
        return replace(self, frames=tuple(frames), calls=tuple(Call(*row) for row in rows))

    def within(self, max_bytes: int) -> Profile:
        """Fold the smallest calls into their callers until the JSON fits. No sample is lost."""
        profile, count = self, len(self.calls)
        while count and (size := len(printable_json(profile))) > max_bytes:
            count = int(count * min(0.9, max(0.5, max_bytes / size)))
            profile = self._largest(count)
        return profile

    def _largest(self, count: int) -> Profile:
        totals = [call.running + call.waiting for call in self.calls]
        for index, call in reversed(list(enumerate(self.calls))):
            if call.caller >= 0:
                totals[call.caller] += totals[index]
        # A caller is at least as large as its callee and comes first, so what is kept is a tree.
        kept = set(sorted(range(len(totals)), key=lambda index: -totals[index])[:count])
        paths: list[tuple[Frame, ...]] = []
        for index, call in enumerate(self.calls):
            frame, above = self.frames[call.frame], paths[call.caller] if call.caller >= 0 else ()
            if index in kept:
                paths.append((*above, frame))
            else:
                paths.append(above or (_OTHER_THREADS if frame.kind == "thread" else _OTHER_LINES,))
        smaller = self.holding(
            (path, call.running, call.waiting) for path, call in zip(paths, self.calls, strict=True)
        )
        return replace(smaller, folded=self.folded + len(self.calls) - len(kept))


_OTHER_LINES, _OTHER_THREADS = Frame("remark", "other lines"), Frame("thread", "other threads")
