"""polars: frames and series, and its lazy queries."""

from typing import Any

from perfnb.adapters import Adapter
from perfnb.state.freezer import Freezer, column, table, unknown
from perfnb.state.layout import entries
from perfnb.state.slots import Slot
from perfnb.state.visitor import Visitor, shared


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


def _freeze_series(value: Any, freezer: Freezer) -> Any:
    return column(value.to_list(), freezer, is_float32=str(value.dtype) == "Float32")


class Polars(Adapter):
    rules = {
        **entries("polars", "DataFrame Series", _save),
        **entries("polars", "Expr LazyFrame DataType", shared),
    }
    converters = {
        "polars.DataFrame": lambda value, freezer: table(value, value.columns, freezer),
        "polars.Series": _freeze_series,
        **entries("polars", "Expr LazyFrame", unknown("query that has not been collected")),
    }
