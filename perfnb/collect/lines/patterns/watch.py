"""Keeping, from each sample, what is needed to recognise a pattern later."""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from types import CodeType, FrameType
from typing import Any, NamedTuple

from perfnb.collect.lines.patterns.outlines import Look, look, role_of
from perfnb.collect.lines.patterns.variables import local_variables
from perfnb.collect.lines.places import Code, Places, line_at
from perfnb.state.outline import Role

_MAX_USER_FRAMES = 8
_MAX_LOOKS = 12
_LOOK_SHARE, _LOOK_ALLOWANCE = 0.01, 0.003
"""Looking at variables takes at most this share of the run, and these seconds more."""


class Callee(NamedTuple):
    """The library's code that ran under one of the user's frames."""

    package: str
    role: Role | None
    """Of the function that the user called."""
    scans: bool
    """Whether it was visiting each value."""
    is_starting: bool
    """Whether it had only just been entered, so that the time belongs to its caller."""


class UserFrame(NamedTuple):
    code_id: int
    offset: int
    callee: Callee | None


class PatternWatch:
    """Its ``add`` runs on the sampler's thread, while the sampled threads wait or are in native code."""

    def __init__(self, places: Places) -> None:
        self.places = places
        self.total_seconds = 0.0
        self.seconds: defaultdict[tuple[UserFrame, ...], float] = defaultdict(float)
        """By stack, from the innermost frame out."""
        self.samples: Counter[tuple[UserFrame, ...]] = Counter()
        self.looks: defaultdict[tuple[str, int], list[Look]] = defaultdict(list)
        """By file and line."""
        self.module_code: dict[int, tuple[CodeType, dict[str, Any]]] = {}
        """The sampled code that runs at the top level, with its globals."""
        self._hits: Counter[tuple[int, int]] = Counter()
        self._due: dict[tuple[int, int], int] = {}
        self._allowance = _LOOK_ALLOWANCE

    def add(self, tops: Sequence[FrameType], seconds: float, collecting: float) -> None:
        """Count a tick of these threads, in which the garbage collector took ``collecting`` seconds."""
        self.total_seconds += seconds
        self._allowance += seconds * _LOOK_SHARE
        stacks = [stack for top in tops if (stack := self._stack(top))]
        for stack in stacks:
            self.seconds[stack] += max(0.0, seconds - collecting) / len(stacks)
            self.samples[stack] += 1

    def _stack(self, top: FrameType) -> tuple[UserFrame, ...]:
        """Empty for a thread that only waits for others."""
        stack: list[UserFrame] = []
        below: list[Code] = []
        frame: FrameType | None = top
        while frame and len(stack) < _MAX_USER_FRAMES and not self.places.is_root(frame.f_code):
            known = self.places.meet(frame.f_code, frame.f_globals)
            if known.is_users:
                is_starting = not stack and len(below) == 1 and is_at_start(below[0].code, top.f_lasti)
                stack.append(UserFrame(id(known.code), frame.f_lasti, _callee(below, is_starting)))
                below = []
                self._look_if_due(frame)
            elif known.is_plumbing and frame is top:
                break
            else:
                below.append(known)
            frame = frame.f_back
        return tuple(stack)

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


def _callee(below: list[Code], is_starting: bool) -> Callee | None:
    """``below`` are the library's frames, from the innermost out."""
    if not below:
        return None
    named = [(each.name.partition(".")[0], each.code.co_qualname) for each in below if each.name]
    roles = [role_of(*each) for each in named]
    role = next(filter(None, roles[:-3:-1]), None)  # a decorator's wrapper may come first
    return Callee(named[-1][0] if named else "", role, "scan" in roles, is_starting)
