"""polars: frames and series, its lazy queries, its configuration and its random stream."""

import inspect
import re
import sys
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

from perfnb.adapters import Adapter
from perfnb.adapters._jemalloc import purge, rust_entry_points
from perfnb.state.allocator import Allocator
from perfnb.state.buffers import Access
from perfnb.state.columns import categorical, column, zone_name
from perfnb.state.freezer import Freezer, unknown
from perfnb.state.layout import entries
from perfnb.state.nodes import Grid, Table
from perfnb.state.patching import Method, override
from perfnb.state.sizes import Size
from perfnb.state.slots import Setting, Slot
from perfnb.state.visitor import Visitor, shared

_STREAM = "polars' random stream"
_DRAWS = re.compile(r"\.(sample\w*|shuffle)\(")
_NUMPY_HAS = re.compile(r"(U?Int|Float)(8|16|32|64)|Boolean|Date|Datetime|Duration")
_PLAIN_NUMBERS = re.compile(r"U?Int(8|16|32|64)|Float(32|64)")
_CALLS_PYTHON = re.compile(r"python_udf|OPAQUE_PYTHON|PYTHON SCAN")


class _Table(Slot):
    """The saved state of a frame or series.

    Columns are immutable, so a clone shares them and is nearly free.
    """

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
    """Check a lazy query for seeds and callbacks. It is immutable, but running it may do more than read."""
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


def _freeze_frame(value: Any, freezer: Freezer) -> Table:
    return Table("DataFrame", value.height, [(each.name, _freeze_column(each, freezer)) for each in value])


def _freeze_series(value: Any, freezer: Freezer) -> Table:
    return Table("Series", len(value), [(None, _freeze_column(value, freezer))])


def _freeze_column(series: Any, freezer: Freezer) -> Grid:
    dtype, present = series.dtype, series.drop_nulls()
    name = dtype.base_type().__name__
    values = present.to_numpy() if _NUMPY_HAS.fullmatch(name) else present.to_list()
    node = column(values, series.is_null().to_numpy(), freezer)
    node.zone = zone_name(getattr(dtype, "time_zone", None))
    if name in ("Categorical", "Enum"):
        return categorical(node, dtype.categories.to_list() if name == "Enum" else None, freezer)
    return node


def _frame_columns(frame: Any) -> dict[Hashable, Access]:
    return {name: _column_access(frame, name) for name in (frame.columns if frame.height else ())}


def _column_access(frame: Any, name: str) -> Access:
    numpy, polars, start = sys.modules["numpy"], sys.modules["polars"], frame.get_column(name)
    is_coded = bool(start.null_count()) or not _PLAIN_NUMBERS.fullmatch(start.dtype.base_type().__name__)

    def get() -> Any:  # with no expression, whose threads a forked copy lacks
        series = frame.get_column(name)
        if not is_coded:
            return numpy.array(series.to_numpy())
        items = series.to_list() if series.dtype == polars.String else map(repr, series.to_list())
        return numpy.fromiter(map(hash, items), "i8", len(series))

    def put(new: Any) -> None:
        wrong = polars.when(polars.Series(get() != new)).then(None if is_coded else polars.Series(new))
        column = polars.select(wrong.otherwise(frame.get_column(name)).alias(name)).to_series()
        frame.replace_column(frame.columns.index(name), column)

    return Access(get, put, is_coded=is_coded)


class Polars(Adapter):
    rules = {
        **entries("polars", "DataFrame Series", _save),
        **entries("polars", "Expr LazyFrame", _query),
        "polars.DataType": shared,
    }
    sizes = entries("polars", "DataFrame Series", lambda value: Size(value.estimated_size()))
    converters = {
        "polars.DataFrame": _freeze_frame,
        "polars.Series": _freeze_series,
        "polars.LazyFrame": unknown("query that has not been collected", "call .collect()"),
        "polars.Expr": unknown("polars expression that has not been evaluated", "pass it to select()"),
        **entries(
            "polars",
            "GroupBy LazyGroupBy RollingGroupBy DynamicGroupBy",
            unknown("grouping that has not been aggregated", "call .agg()"),
        ),
    }
    tables = {"polars.DataFrame": _frame_columns}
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
    file_readers = {
        "PAR1": lambda file: sys.modules["polars"].read_parquet(file),
        "ARROW1": lambda file: sys.modules["polars"].read_ipc(file),
    }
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
        return Allocator(
            partial(purge, native, "_rjem_mallctl"), entry_points=partial(rust_entry_points, native, "_rjem_")
        )

    def guard(self, undo: ExitStack, stop: Callable[[str], None]) -> None:
        """Stop a run that draws from the global random stream.

        A series passes these calls on to an expression.
        """
        lists = getattr(sys.modules.get("polars.expr.list"), "ExprListNameSpace", None)
        owners = (getattr(self.library, "DataFrame", None), getattr(self.library, "Expr", None), lists)
        for cls in filter(None, owners):
            for name in ("rank", "sample", "shuffle"):
                override(undo, cls, name, partial(_only_seeded, stop))
