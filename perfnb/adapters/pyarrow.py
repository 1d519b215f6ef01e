"""pyarrow: tables and arrays, which never change."""

from typing import Any

from perfnb.adapters import Adapter
from perfnb.state.freezer import Freezer, column, table
from perfnb.state.layout import entries
from perfnb.state.visitor import shared


def _freeze_array(value: Any, freezer: Freezer) -> Any:
    """By value, however it is sliced or chunked."""
    return column(value.to_pylist(), freezer, is_float32=str(value.type) == "float")


class PyArrow(Adapter):
    rules = entries("pyarrow", "Array ChunkedArray _Tabular DataType Schema Field Scalar", shared)
    converters = {
        "pyarrow._Tabular": lambda value, freezer: table(value, value.column_names, freezer),
        **entries("pyarrow", "Array ChunkedArray", _freeze_array),
    }
