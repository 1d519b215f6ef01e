"""pyarrow: tables and arrays, which never change, the sizes of its thread pools, and its memory pools."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from perfnb.adapters import Adapter
from perfnb.adapters import _pyarrow_memory as memory
from perfnb.state.allocator import Allocator
from perfnb.state.freezer import Freezer, column, table
from perfnb.state.layout import entries
from perfnb.state.slots import Setting, Slot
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
        return Allocator(partial(memory.release, pa), partial(memory.watch, pa))

    def settings(self) -> Iterator[Slot]:
        yield Setting(self.library, lambda pa: pa.cpu_count(), lambda pa, old: pa.set_cpu_count(old))
        yield Setting(
            self.library, lambda pa: pa.io_thread_count(), lambda pa, old: pa.set_io_thread_count(old)
        )
