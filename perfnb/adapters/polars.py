"""polars: frames and series, its lazy queries, its configuration and its random stream."""

import inspect
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

from perfnb.adapters import Adapter
from perfnb.adapters._jemalloc import purge
from perfnb.state.allocator import Allocator
from perfnb.state.freezer import Freezer, column, table, unknown
from perfnb.state.layout import entries
from perfnb.state.patching import Method, override
from perfnb.state.slots import Setting, Slot
from perfnb.state.visitor import Visitor, shared

_STREAM = "polars' random stream"
_DRAWS = re.compile(r"\.(sample\w*|shuffle)\(")
_CALLS_PYTHON = re.compile(r"python_udf|OPAQUE_PYTHON|PYTHON SCAN")


class _Table(Slot):
    """A frame or series. Its columns never change, so a clone shares them and costs next to nothing."""

    __slots__ = ()

    def read(self) -> Any:
        return self.target.clone()

    def holds(self, state: Any) -> bool:
        now = self.target
        same_type = (
            now.schema == state.schema
            if hasattr(now, "schema")
            else (now.name, now.dtype) == (state.name, state.dtype)
        )
        return bool(same_type and now.equals(state))

    def write(self, state: Any) -> None:
        handle = "_df" if hasattr(state, "schema") else "_s"
        setattr(self.target, handle, getattr(state.clone(), handle))


def _save(value: Any, visit: Visitor) -> None:
    visit.save(_Table(value))


def _query(value: Any, visit: Visitor) -> None:
    """It never changes, but running it may do more than read. Its text shows neither seeds nor callbacks."""
    text = ""
    with suppress(sys.modules["polars"].exceptions.PolarsError):  # it cannot run either
        text = value.explain(optimized=False) if hasattr(type(value), "explain") else str(value)
    if _CALLS_PYTHON.search(text):
        visit.block("a polars query that calls back into Python")
    elif _DRAWS.search(text):
        visit.block(f"a query that may draw from {_STREAM}")


def _only_seeded(stop: Callable[[str], None], original: Method) -> Method:
    signature = inspect.signature(original)

    def call(*args: Any, **kwargs: Any) -> Any:
        with suppress(TypeError):  # the call itself will say what is wrong
            given = signature.bind(*args, **kwargs).arguments
            is_random = "method" not in signature.parameters or given.get("method") == "random"
            if is_random and given.get("seed") is None:
                stop(f"it draws from {_STREAM}, which cannot be saved; give it a seed=")
        return original(*args, **kwargs)

    return call


def _freeze_series(value: Any, freezer: Freezer) -> Any:
    return column(value.to_list(), freezer, is_float32=str(value.dtype) == "Float32")


class Polars(Adapter):
    rules = {
        **entries("polars", "DataFrame Series", _save),
        **entries("polars", "Expr LazyFrame", _query),
        "polars.DataType": shared,
    }
    converters = {
        "polars.DataFrame": lambda value, freezer: table(value, value.columns, freezer),
        "polars.Series": _freeze_series,
        **entries("polars", "Expr LazyFrame", unknown("query that has not been collected")),
    }
    irreversible = {
        _STREAM: "set_random_seed",
        "polars' string cache": "disable_string_cache enable_string_cache",
        "polars' list of types": "register_extension_type unregister_extension_type",
        "polars' namespaces": (
            "register_dataframe_namespace register_expr_namespace register_lazyframe_namespace "
            "register_series_namespace"
        ),
    }
    only_grows = {"polars' list of categories": "Categorical"}
    file_writers = (
        "sink_csv",
        "sink_ipc",
        "sink_parquet",
        "write_csv",
        "write_ipc",
        "write_json",
        "write_parquet",
    )
    survives_fork = False

    def settings(self) -> Iterator[Slot]:
        yield Setting(self.library, lambda pl: pl.Config.save(), lambda pl, old: pl.Config.load(old))

    def allocator(self) -> Allocator:
        native = sys.modules.get("polars._plr") or sys.modules.get("polars.polars")
        return Allocator(partial(purge, native, "_rjem_mallctl"))

    def guard(self, undo: ExitStack, stop: Callable[[str], None]) -> None:
        """A series hands these calls on to an expression."""
        lists = getattr(sys.modules.get("polars.expr.list"), "ExprListNameSpace", None)
        owners = (getattr(self.library, "DataFrame", None), getattr(self.library, "Expr", None), lists)
        for cls in filter(None, owners):
            for name in ("rank", "sample", "shuffle"):
                override(undo, cls, name, partial(_only_seeded, stop))
