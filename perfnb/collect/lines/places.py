"""Finding the user's line that is responsible for a stack of frames."""

from __future__ import annotations

import linecache
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from types import CodeType, FrameType, FunctionType
from typing import NamedTuple

from perfnb.collect.threads import is_housekeeping_module, is_plumbing_module, pool_modules

IsUsers = Callable[[Mapping[str, object]], bool]
"""Whether a module's globals are those of the user's own code."""
_ANONYMOUS = re.compile(r"(\.?<\w+>)+$")
_CLASS_DICT = vars(type)["__dict__"].__get__


class Code(NamedTuple):
    """What is known of a code object. Holding it keeps its address from being used again."""

    code: CodeType
    is_users: bool
    is_checked: bool
    name: str
    """For a library's function, its full name. Empty for what only starts threads or watches a run."""
    is_plumbing: bool = False


class Place(NamedTuple):
    """A line of the user's code."""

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
    is_parked: bool = False
    """Whether the line is only waiting for another thread: at a queue, a future or a join."""
    is_checked: bool = False
    """Whether ``place`` is itself in the checked code."""


Stack = Iterable[tuple[Code, int]]
"""Each frame's code and line, from the innermost out."""


class Places:
    def __init__(self, is_users: IsUsers, checked: Collection[CodeType], roots: Collection[CodeType]) -> None:
        """A stack ends at any of the ``roots``: what called those is no part of the run."""
        self._is_users = is_users
        self._pools = pool_modules()  # now, since that may import an adapter
        self.roots: set[int] = set()
        self._namespaces: dict[int, Mapping[str, object]] = {}
        self.codes = {id(code): Code(code, True, True, "") for code in nested_codes(checked)}
        self.checked = [self.codes[id(code)] for code in checked]
        for code in roots:
            self.add_root(code)

    def add_root(self, code: CodeType) -> None:
        self.roots.add(id(code))
        self.codes.setdefault(id(code), Code(code, False, False, ""))

    def is_root(self, code: CodeType) -> bool:
        return id(code) in self.roots

    def of_frame(self, frame: FrameType | None) -> Position | None:
        return position_of(self.stack(frame))

    def meet(self, code: CodeType, namespace: Mapping[str, object]) -> Code:
        """Register a code object.

        For the user's code, also register what it defines and its sibling functions.
        """
        known = self.codes.get(id(code)) or self._learn(code, namespace)
        if known.is_users and id(namespace) not in self._namespaces:
            self._namespaces[id(namespace)] = namespace
            for function in _functions_in(namespace):
                if id(function.__code__) not in self.codes and self._is_users(function.__globals__):
                    self.meet(function.__code__, function.__globals__)
        return known

    def stack(self, frame: FrameType | None) -> Iterator[tuple[Code, int]]:
        while frame is not None and id(code := frame.f_code) not in self.roots:
            known = self.meet(code, frame.f_globals)
            yield known, (frame.f_lineno or line_at(code, frame.f_lasti)) if known.is_users else 0
            frame = frame.f_back

    def _learn(self, code: CodeType, namespace: Mapping[str, object]) -> Code:
        module, file = str(namespace.get("__name__")), code.co_filename
        is_generated = file.startswith("<") and file not in linecache.cache  # a dataclass's methods
        if not is_generated and self._is_users(namespace):
            for each in nested_codes([code]):
                self.codes.setdefault(id(each), Code(each, True, False, ""))
        else:
            is_plumbing = is_plumbing_module(module, self._pools)
            is_silent = is_generated or is_plumbing or is_housekeeping_module(module)
            name = "" if is_silent else f"{module}.{code.co_qualname}"
            self.codes[id(code)] = Code(code, False, False, name, is_plumbing)
        return self.codes[id(code)]


def _functions_in(namespace: Mapping[str, object]) -> Iterator[FunctionType]:
    """The functions in a namespace, with the methods of its classes. It runs none of the user's code."""
    for value in list(namespace.values()):
        members = list(_CLASS_DICT(value).values()) if issubclass(type(value), type) else [value]
        yield from (each for each in members if type(each) is FunctionType)


def position_of(stack: Stack) -> Position | None:
    """The user's line that is responsible for a stack, or ``None`` if none of the frames is the user's."""
    place, call, callback_of, checked_line, outermost = None, "", "", None, ""
    is_parked, is_checked = None, False
    for known, line in stack:
        is_parked = known.is_plumbing if is_parked is None else is_parked
        if not known.is_users:
            outermost = known.name or outermost
            continue
        if place is None:
            is_checked = known.is_checked
            place, call = (
                Place(known.code.co_filename, line, function_name(known.code.co_qualname)),
                outermost,
            )
        else:
            callback_of = callback_of or outermost
        outermost = ""
        if known.is_checked and checked_line is None:
            checked_line = line
    return Position(place, call, callback_of, checked_line, bool(is_parked), is_checked) if place else None


def function_name(qualname: str) -> str:
    """The enclosing function's name: a lambda or comprehension counts as part of the function it is in."""
    return (_ANONYMOUS.sub("", qualname) or "<module>") if qualname.endswith(">") else qualname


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
