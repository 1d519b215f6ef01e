"""Freezing the arrays and tables of NumPy, pandas and their neighbours, by value and not by layout."""

import sys
from collections.abc import Callable
from typing import Any, Protocol

from perfnb.state.layout import ATOMS
from perfnb.state.nodes import Grid, Items, Keyed, Unknown


class Freezer(Protocol):
    reading: Callable[[int], None]

    def freeze(self, value: Any) -> Any: ...
    def all(self, values: Any) -> list[Any]: ...
    def parts(self, kind: str, original: Any = None, /, **parts: Any) -> Keyed: ...


def look_like_floats(words: Any) -> Any:
    """A mask of the 32-bit words that, read as floats, lie from 1e-30 to 1e30 or are -0.0."""
    exponent = (words >> 23) & 0xFF
    return (exponent > 27) & (exponent < 227) | (words == 1 << 31)


class LibraryShapes:
    """``convert`` gives ``None`` for a type that it does not know. ``keys`` are the value's class keys."""

    def __init__(self, freezer: Freezer) -> None:
        self._freezer = freezer

    def convert(self, value: Any, keys: set[str]) -> Any:
        if "pandas.DataFrame" in keys:
            labels = list(value.columns)
            names = labels if value.columns.is_unique else list(enumerate(labels))
            columns = {name: self._column(value.iloc[:, i]) for i, name in enumerate(names)}
            frame = self._freezer.parts(
                "DataFrame", shape=value.shape, columns=value.columns, index=value.index
            )
            frame.parts[""] = Keyed("columns", columns)
            return frame
        if "pandas.Series" in keys:
            series = self._freezer.parts("Series", shape=value.shape, index=value.index)
            series.parts[""] = self._column(value)
            return series
        if "pandas.MultiIndex" in keys:
            return Items(
                "MultiIndex", [self._column(value.get_level_values(i)) for i in range(value.nlevels)]
            )
        if "pandas.Index" in keys or "pandas.ExtensionArray" in keys:
            return self._column(value)
        if "numpy.MaskedArray" in keys:
            mask = sys.modules["numpy"].ma.getmaskarray(value)
            return self._freezer.parts(
                "masked array", mask=mask, data=value.data[~mask] if mask.dtype == bool else value.data
            )
        if "numpy.ndarray" in keys or "numpy.generic" in keys:
            return self._grid(sys.modules["numpy"].array(value, subok=False))
        if "numpy.busdaycalendar" in keys:
            return self._freezer.parts("busdaycalendar", weekmask=value.weekmask, holidays=value.holidays)
        if "matplotlib.Artist" in keys and getattr(value, "figure", None) is not None:
            return Unknown("matplotlib figure")
        if "matplotlib.AffineBase" in keys:
            return self._freezer.parts("affine transform", matrix=value.get_matrix())
        if "matplotlib.BboxBase" in keys:
            return self._freezer.parts("Bbox", points=value.get_points())
        if "cupy.ndarray" in keys:
            self._freezer.reading(value.nbytes)
            return self._grid(value.get())
        if "wgpu.GPUBuffer" in keys:
            self._freezer.reading(value.size)
            return self._raw_buffer(value)
        if "wgpu.GPUTexture" in keys:
            return Unknown("wgpu texture")
        if not keys.isdisjoint(("polars.DataFrame", "pyarrow._Tabular")):
            names = list(value.columns if "polars.DataFrame" in keys else value.column_names)
            table = self._freezer.parts("DataFrame", shape=value.shape, columns=names)
            table.parts[""] = Keyed("columns", {name: self._freezer.freeze(value[name]) for name in names})
            return table
        if not keys.isdisjoint(("polars.Series", "pyarrow.Array", "pyarrow.ChunkedArray")):
            return self._arrow_column(value)
        if "polars.LazyFrame" in keys or "polars.Expr" in keys:
            return Unknown("query that has not been collected")
        if "torch.Tensor" in keys:
            if value.is_leaf and value.grad is not None:
                return self._freezer.parts("tensor with a gradient", data=value.detach(), grad=value.grad)
            if value.device.type != "cpu":
                self._freezer.reading(value.numel() * value.element_size())
            dense = value.detach().cpu().to_dense().resolve_conj().resolve_neg()
            if str(value.dtype) == "torch.bfloat16":
                return Grid(dense.float().numpy(), "bfloat16")
            return self._grid(dense.numpy().copy())
        if "scipy._spbase" in keys or "scipy.spmatrix" in keys:
            rows = value.tocsr(copy=True)
            rows.sum_duplicates()
            rows.eliminate_zeros()
            return self._freezer.parts(
                "sparse matrix", shape=rows.shape, indptr=rows.indptr, indices=rows.indices, data=rows.data
            )
        return None

    def _arrow_column(self, column: Any) -> Any:
        """By value, however it is sliced or chunked."""
        import numpy

        is_polars = hasattr(column, "to_list")
        items = column.to_list() if is_polars else column.to_pylist()
        if str(column.dtype if is_polars else column.type) in ("Float32", "float") and None not in items:
            return self._grid(numpy.array(items, "f4"))
        return Items("list", self._freezer.all(items))

    def _raw_buffer(self, buffer: Any) -> Any:
        """It has no type. Words that look like floats get float32's tolerance; the rest must be exact."""
        import numpy

        from perfnb.collect.gpu.webgpu.copying import copier_for

        copier = copier_for(buffer._device)
        if not copier.can_copy(buffer):
            return Unknown("wgpu buffer without STORAGE or copy usage")
        words = numpy.frombuffer(copier.to_host(buffer), "u4")
        is_float = look_like_floats(words)
        floats = numpy.where(is_float, words, numpy.uint32(0)).view("f4")
        return self._freezer.parts("wgpu buffer", size=buffer.size, f32=floats, u32=words * ~is_float)

    def _grid(self, values: Any) -> Any:
        if values.dtype.names:
            return Keyed("structured array", {name: self._grid(values[name]) for name in values.dtype.names})
        if values.dtype == object:
            flat = values.reshape(-1)
            if not ATOMS.issuperset(map(type, flat)):
                for index, item in enumerate(flat):
                    flat[index] = self._freezer.freeze(item)
            values = flat.reshape(values.shape)
        return Grid(values, values.dtype.name)

    def _column(self, column: Any) -> Any:
        """A column's values, with every kind of missing value alike."""
        numpy, dtype = sys.modules["numpy"], column.dtype
        if isinstance(dtype, numpy.dtype) and dtype.kind != "O":
            return self._grid(numpy.array(column))
        if hasattr(dtype, "subtype") and hasattr(dtype, "fill_value"):  # sparse
            return self._grid(numpy.array(column)) if dtype.kind in "iubfc" else self._objects(column)
        if dtype.kind == "f":
            return self._grid(column.to_numpy(dtype=f"f{dtype.itemsize}", na_value=numpy.nan, copy=True))
        if dtype.kind in "iub" and not column.isna().any():
            return self._grid(numpy.array(column.to_numpy(dtype=getattr(dtype, "numpy_dtype", None))))
        return self._objects(column)

    def _objects(self, column: Any) -> Any:
        numpy = sys.modules["numpy"]
        values = numpy.array(column.astype(object), dtype=object)
        values[numpy.asarray(column.isna())] = numpy.nan
        return self._grid(values)
