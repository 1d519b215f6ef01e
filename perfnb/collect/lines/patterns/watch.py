"""Keeping, from each sample, what is needed to recognise a pattern later."""

from __future__ import annotations

import time
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import accumulate
from types import CodeType, FrameType
from typing import Any, NamedTuple

from perfnb.collect.frame_locals import local_variables
from perfnb.collect.lines.instructions import Instructions
from perfnb.collect.lines.patterns.outlines import Look, look, role_of
from perfnb.collect.lines.peeker import Peek
from perfnb.collect.lines.places import Code, Places, line_at
from perfnb.state.outline import Role

_MAX_USER_FRAMES = 8
_MAX_LOOKS = 12
_LOOKS_FOR_A_DRAW = 4
_GOLDEN_RATIO = 0.6180339887
_LOOK_SHARE, _LOOK_ALLOWANCE = 0.01, 0.003
"""Looking at variables takes at most this share of the run, and these seconds more."""


class Callee(NamedTuple):
    """The library code that ran under one of the user's frames."""

    package: str
    role: Role | None
    """The role of the function that the user called."""
    scans: bool
    """Whether it was visiting each value."""
    is_starting: bool
    """Whether it had only just been entered, so that the time belongs to its caller."""


class UserFrame(NamedTuple):
    code_id: int
    offset: int
    callee: Callee | None
    is_exact: bool
    """Whether the peeker saw it. A tick finds a thread only where that gives up the GIL."""


class PatternWatch:
    """Collects stacks and variable snapshots for pattern detection.

    Its ``add`` runs on the sampler's thread, while the sampled threads wait or are in native code.
    """

    def __init__(self, places: Places, instructions: Instructions) -> None:
        self.places, self._instructions = places, instructions
        self.total_seconds = self.cpu_seconds = 0.0
        self.seconds: defaultdict[tuple[UserFrame, ...], float] = defaultdict(float)
        """The time of each stack, whose frames are listed from the innermost out."""
        self.samples: Counter[tuple[UserFrame, ...]] = Counter()
        self.looks: defaultdict[tuple[str, int], list[Look]] = defaultdict(list)
        """The variable snapshots, by file and line."""
        self.module_code: dict[int, tuple[CodeType, dict[str, Any]]] = {}
        """The sampled code that runs at the top level, with its globals."""
        self._hits: Counter[tuple[int, int]] = Counter()
        self._due: dict[tuple[int, int], int] = {}
        self._allowance, self._phase = _LOOK_ALLOWANCE, 0.0

    def add(
        self, tops: Sequence[FrameType], peeks: Sequence[Peek], seconds: float, collecting: float
    ) -> None:
        """Count a tick of these threads, in which the garbage collector took ``collecting`` seconds.

        ``peeks`` say where the time went, if one thread did all the work. Otherwise the frames are used.
        """
        self._allowance += seconds * _LOOK_SHARE
        found = [frames for top in tops if (frames := self._visit(top))]
        working = max(0.0, 1 - collecting / seconds) if collecting else 1.0
        if peeks:  # patterns are never waits, and a wait for the GIL is caused by the sampler
            ends = list(accumulate(min(peek.cpu_seconds, peek.seconds) for peek in peeks))
            seconds = ends[-1]
            self.cpu_seconds += seconds
            draws = sum(peek.looks for peek in peeks) // _LOOKS_FOR_A_DRAW or 1
            for peek, count in Counter(peeks[self._drawn(ends)] for _ in range(draws)).items():
                stack = _user_frames(list(self._instructions.frames(peek.instructions)), is_exact=True)
                self._count(stack, seconds * working * count / draws, min(count, peek.looks))
        else:
            stacks = [stack for frames in found if (stack := _user_frames(frames, is_exact=False))]
            for stack in stacks:
                self._count(stack, seconds * working / len(stacks), 1)
        self.total_seconds += seconds

    def _count(self, stack: tuple[UserFrame, ...], seconds: float, samples: int) -> None:
        if stack:
            self.seconds[stack] += seconds
            self.samples[stack] += samples

    def _drawn(self, ends: Sequence[float]) -> int:
        """Draw a peek's index, with a probability proportional to its time. ``ends`` are the running sums."""
        self._phase = (self._phase + _GOLDEN_RATIO) % 1
        return bisect_left(ends, self._phase * ends[-1])

    def _visit(self, top: FrameType) -> list[tuple[Code, int]]:
        """Snapshot the user's frames, and list all frames.

        Returns nothing for a thread that only waits for others.
        """
        frames: list[tuple[Code, int]] = []
        frame: FrameType | None = top
        looked = 0
        while frame and looked < _MAX_USER_FRAMES and not self.places.is_root(frame.f_code):
            known = self.places.meet(frame.f_code, frame.f_globals)
            if known.is_plumbing and frame is top:
                break
            frames.append((known, frame.f_lasti))
            if known.is_users:
                self._look_if_due(frame)
                looked += 1
            frame = frame.f_back
        return frames

    def _look_if_due(self, frame: FrameType) -> None:
        code = frame.f_code
        line = frame.f_lineno or line_at(code, frame.f_lasti)
        key = id(code), line
        self._hits[key] += 1
        if code.co_name == "<module>":
            self.module_code[id(code)] = code, frame.f_globals
        if self._hits[key] < self._due.get(key, 0) or self._allowance <= 0:
            return
        looks, began = self.looks[code.co_filename, line], time.thread_time()
        if len(looks) < _MAX_LOOKS:
            looks.append(look(code, local_variables(frame), frame.f_globals, frame.f_builtins))
        self._due[key] = self._hits[key] * 3 // 2 + 1
        self._allowance -= time.thread_time() - began


def is_at_start(code: CodeType, offset: int) -> bool:
    """Whether a frame has yet to run any of its source."""
    return offset <= 2 * (bool(code.co_freevars) + len(code.co_cellvars))


def _user_frames(frames: list[tuple[Code, int]], is_exact: bool) -> tuple[UserFrame, ...]:
    stack: list[UserFrame] = []
    below: list[Code] = []
    for known, offset in frames:
        if not known.is_users:
            below.append(known)
        elif len(stack) < _MAX_USER_FRAMES:
            is_starting = (
                not (is_exact or stack) and len(below) == 1 and is_at_start(below[0].code, frames[0][1])
            )
            stack.append(UserFrame(id(known.code), offset, _callee(below, is_starting), is_exact))
            below = []
    return tuple(stack)


def _callee(below: list[Code], is_starting: bool) -> Callee | None:
    """Describe a library call from its frames, ``below``, which are listed from the innermost out."""
    if not below:
        return None
    named = [(each.name.partition(".")[0], each.code.co_qualname) for each in below if each.name]
    roles = [role_of(*each) for each in named]
    role = next(filter(None, roles[:-3:-1]), None)  # a decorator's wrapper may come first
    return Callee(named[-1][0] if named else "", role, "scan" in roles, is_starting)
