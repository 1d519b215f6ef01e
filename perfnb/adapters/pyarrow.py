"""pyarrow: tables and arrays, which never change, the sizes of its thread pools, and its memory pools."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any, BinaryIO

from perfnb.adapters import Adapter
from perfnb.adapters import _pyarrow_memory as memory
from perfnb.state.allocator import Allocator
from perfnb.state.columns import categorical, column, zone_name
from perfnb.state.freezer import Freezer, unknown
from perfnb.state.layout import entries
from perfnb.state.nodes import Grid, Table
from perfnb.state.sizes import Size
from perfnb.state.slots import Setting, Slot
from perfnb.state.visitor import shared


def _freeze_table(value: Any, freezer: Freezer) -> Table:
    columns = [_freeze_column(each, freezer) for each in value.columns]
    return Table("DataFrame", value.num_rows, list(zip(value.column_names, columns, strict=True)))


def _freeze_array(value: Any, freezer: Freezer) -> Table:
    return Table("Series", len(value), [(None, _freeze_column(value, freezer))])


def _freeze_column(array: Any, freezer: Freezer) -> Grid:
    """Freeze a column by value, however it is sliced or chunked."""
    types, kind = sys.modules["pyarrow"].types, array.type
    if types.is_dictionary(kind):
        whole = array.combine_chunks() if hasattr(array, "chunks") else array
        order = whole.dictionary.to_pylist() if kind.ordered else None
        return categorical(_freeze_column(whole.dictionary_decode(), freezer), order, freezer)
    in_numpy = "integer floating boolean timestamp duration date32"
    if any(getattr(types, f"is_{name}")(kind) for name in in_numpy.split()):
        present, missing = (
            each.to_numpy(zero_copy_only=False) for each in (array.drop_null(), array.is_null())
        )
    else:
        items = array.to_pylist()
        present, missing = [item for item in items if item is not None], [item is None for item in items]
    return replace(column(present, missing, freezer), zone=zone_name(getattr(kind, "tz", None)))


def _read_parquet(file: BinaryIO) -> Any:
    return import_module("pyarrow.parquet").ParquetFile(file).read(use_threads=False)


def _read_feather(file: BinaryIO) -> Any:
    return import_module("pyarrow.feather").read_table(file, use_threads=False)


class PyArrow(Adapter):
    rules = entries("pyarrow", "Array ChunkedArray _Tabular DataType Schema Field Scalar", shared)
    sizes = {
        **entries(
            "pyarrow",
            "Array ChunkedArray Table RecordBatch",
            lambda value: Size(value.get_total_buffer_size()),
        ),
        "pyarrow.Buffer": lambda value: Size(value.size),
    }
    converters = {
        "pyarrow._Tabular": _freeze_table,
        "pyarrow.Scalar": lambda value, freezer: freezer.freeze(value.as_py()),
        "pyarrow.RecordBatchReader": unknown("stream of batches that has not been read", "call .read_all()"),
        "pyarrow.TableGroupBy": unknown("grouping that has not been aggregated", "call .aggregate()"),
        **entries(
            "pyarrow",
            "Dataset Scanner Declaration",
            unknown("scan that has not been run", "call .to_table()"),
        ),
        **entries("pyarrow", "Array ChunkedArray", _freeze_array),
    }
    file_readers = {"PAR1": _read_parquet, "ARROW1": _read_feather}
    irreversible = {
        "pyarrow's list of types": "register_extension_type unregister_extension_type",
        "pyarrow's list of functions": (
            "register_aggregate_function register_scalar_function register_tabular_function "
            "register_vector_function"
        ),
        "pyarrow's memory pool": "jemalloc_set_decay_ms set_memory_pool",
        "pyarrow's set-up": "enable_signal_handlers set_timezone_db_path",
    }
    file_writers = ("write_csv", "write_dataset", "write_feather", "write_table", "write_to_dataset")
    survives_fork = True  # it starts its pools again

    def allocator(self) -> Allocator | None:
        if not hasattr(pa := self.library, "supported_memory_backends"):  # it is half imported
            return None
        return Allocator(
            partial(memory.release, pa), partial(memory.watch, pa), partial(memory.entry_points, pa)
        )

    def settings(self) -> Iterator[Slot]:
        yield Setting(self.library, lambda pa: pa.cpu_count(), lambda pa, old: pa.set_cpu_count(old))
        yield Setting(
            self.library, lambda pa: pa.io_thread_count(), lambda pa, old: pa.set_io_thread_count(old)
        )
