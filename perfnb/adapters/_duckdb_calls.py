"""Wrapping DuckDB's calls, which look for tables among their caller's variables."""

import sys
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

from perfnb.state.patching import Method, override, shadow

_CALL = compile("__perfnb_call__()", "<duckdb>", "eval")


class Call(NamedTuple):
    """A call on a connection or a relation, which has not been made yet."""

    name: str
    owner: Any
    arguments: tuple[Any, ...]
    """The arguments, without the connection or relation.

    Keyword arguments come last, except for the query.
    """
    function: Callable[[], Any]
    globals: dict[str, Any]
    locals: dict[str, Any]

    @property
    def sql(self) -> str:
        first = self.arguments[0] if self.arguments else ""
        return first if isinstance(first, str) else str(getattr(first, "query", ""))

    @property
    def is_perfnbs(self) -> bool:
        """Whether an adapter is making this call, to inspect the connection."""
        return str(self.globals.get("__name__")).startswith("perfnb.adapters")

    def variable(self, name: str) -> object:
        return self.locals.get(name, self.globals.get(name))

    def make(self) -> Any:
        """Make the call from a frame that has the original caller's variables."""
        return eval(_CALL, self.globals, self.locals | {"__perfnb_call__": self.function})


Around = Callable[[Call], Any]


def wrap_methods(undo: ExitStack, cls: type, names: Iterable[str], around: Around) -> None:
    def wrap(name: str, original: Any) -> Method:
        return lambda owner, /, *args, **kwargs: around(
            _call(name, owner, original.__get__(owner, cls), args, kwargs)
        )

    for name in names:
        override(undo, cls, name, partial(wrap, name))


def wrap_connections(undo: ExitStack, names: Iterable[str], around: Around) -> None:
    """Wrap these methods, and the module's native functions that do the same on the default connection."""
    duckdb, names = sys.modules["duckdb"], list(names)

    def wrap(name: str, original: Method) -> Method:
        def function(*args: Any, **kwargs: Any) -> Any:
            connection = kwargs.get("connection") or duckdb.default_connection()
            return around(_call(name, connection, original, args, kwargs))

        return function

    wrap_methods(undo, duckdb.DuckDBPyConnection, names, around)
    for name in names:
        if hasattr(sys.modules.get("_duckdb"), name):
            shadow(undo, duckdb, name, partial(wrap, name))


def _call(name: str, owner: Any, function: Method, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
    frame = sys._getframe(2)
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith("duckdb._"):
        frame = frame.f_back
    arguments = (*args, *(kwargs[key] for key in sorted(kwargs, key="query".__ne__)))
    local = {} if frame.f_locals is frame.f_globals else dict(frame.f_locals)
    local.pop("__perfnb_call__", None)
    return Call(name, owner, arguments, partial(function, *args, **kwargs), frame.f_globals, local)
