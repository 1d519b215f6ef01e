"""Finding the user's line that is responsible for a stack of frames."""

from __future__ import annotations

import linecache
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from types import CodeType, FrameType
from typing import NamedTuple

from perfnb.collect.threads import is_housekeeping_module, is_plumbing_module

IsUsers = Callable[[Mapping[str, object]], bool]
"""Whether a module's globals are those of the user's own code."""


class Code(NamedTuple):
    """What is known of a code object. Holding it keeps its address from being used again."""

    code: CodeType
    is_users: bool
    is_checked: bool
    name: str
    """For a library's function, its full name. Empty for what only starts threads or watches a run."""


class Place(NamedTuple):
    """A line of the user's."""

    file: str
    """As in ``co_filename``."""
    line: int
    function: str


class Position(NamedTuple):
    """Where a sample found a thread."""

    place: Place
    call: str = ""
    """The library's function that the line had called."""
    callback_of: str = ""
    """The library's function that the user had called, and that had called the line's function."""
    checked_line: int | None = None
    """The innermost line of the checked code that led there."""


Stack = Iterable[tuple[Code, int]]
"""Each frame's code and line, from the innermost out."""


class Places:
    def __init__(self, is_users: IsUsers, checked: Collection[CodeType], roots: Collection[CodeType]) -> None:
        """A stack ends at any of the ``roots``: what called those is no part of the run."""
        self._is_users = is_users
        self._checked = {id(code): code for code in nested_codes(checked)}
        self._roots = {id(code) for code in roots}
        self.codes: dict[int, Code] = {}

    def of_frame(self, frame: FrameType) -> Position | None:
        return position_of(self.stack(frame))

    def stack(self, frame: FrameType | None) -> Iterator[tuple[Code, int]]:
        while frame is not None and id(code := frame.f_code) not in self._roots:
            known = self.codes.get(id(code)) or self.learn(code, frame.f_globals)
            yield known, (frame.f_lineno or line_at(code, frame.f_lasti)) if known.is_users else 0
            frame = frame.f_back

    def learn(self, code: CodeType, namespace: Mapping[str, object]) -> Code:
        module, file = str(namespace.get("__name__")), code.co_filename
        is_checked = id(code) in self._checked
        is_generated = file.startswith("<") and file not in linecache.cache  # a dataclass's methods
        is_users = is_checked or (not is_generated and self._is_users(namespace))
        is_silent = is_users or is_generated or is_housekeeping_module(module) or is_plumbing_module(module)
        known = Code(code, is_users, is_checked, "" if is_silent else f"{module}.{code.co_qualname}")
        self.codes[id(code)] = known
        return known


def position_of(stack: Stack) -> Position | None:
    """``None`` if none of the frames is the user's."""
    place, call, callback_of, checked_line, outermost = None, "", "", None, ""
    for known, line in stack:
        if not known.is_users:
            outermost = known.name or outermost
            continue
        if place is None:
            place, call = Place(known.code.co_filename, line, known.code.co_qualname), outermost
        else:
            callback_of = callback_of or outermost
        outermost = ""
        if known.is_checked and checked_line is None:
            checked_line = line
    return Position(place, call, callback_of, checked_line) if place else None


def line_at(code: CodeType, offset: int) -> int:
    """The line of an instruction. One that has none, such as a loop's jump, takes the line before it."""
    found = code.co_firstlineno
    for start, _, line in code.co_lines():
        if start > offset:
            break
        found = line or found
    return found


def nested_codes(codes: Iterable[CodeType]) -> Iterator[CodeType]:
    for code in codes:
        yield code
        yield from nested_codes(each for each in code.co_consts if isinstance(each, CodeType))
