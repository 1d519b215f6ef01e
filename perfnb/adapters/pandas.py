"""pandas: frames, series and indexes, whose caches stay warm, and its options."""

import sys
from collections.abc import Hashable, Iterator
from typing import Any

from perfnb.adapters import Adapter
from perfnb.state.buffers import Access
from perfnb.state.freezer import Freezer, grid
from perfnb.state.layout import entries, instance_dict
from perfnb.state.nodes import Items, Keyed
from perfnb.state.slots import Attributes, Fields, Mapping, Value
from perfnb.state.visitor import Rule, Visitor, shared


class _PandasAttributes(Attributes):
    """Leaves out ``_cache``, where pandas keeps hash tables and group codes, so that they stay warm."""

    __slots__ = ()

    def contents(self) -> tuple[list[Any], list[Any]]:
        kept = {name: value for name, value in self.target.items() if name != "_cache"}
        return list(kept), list(kept.values())

    def write(self, state: tuple[list[Any], list[Any]]) -> None:
        had_cache = "_cache" in self.target
        super().write(state)
        if had_cache:
            self.target["_cache"] = {}  # it described the state that has just been replaced

    def empty_cache(self) -> bool:
        if had_entries := bool(self.target.get("_cache")):
            self.target["_cache"] = {}
        return had_entries


class _ColumnCache(Mapping):
    """The columns that a pandas 2 frame has handed out."""

    __slots__ = ()

    def only_warmed(self, state: object) -> bool:
        return True


def _object(value: Any, visit: Visitor) -> None:
    namespace = instance_dict(value) or {}
    visit.save(_PandasAttributes(namespace, type(value)))
    visit.follow([item for name, item in namespace.items() if name not in ("_cache", "_item_cache")])
    if "_item_cache" in namespace:
        visit.save(_ColumnCache(namespace["_item_cache"]))
        visit.follow(list(namespace["_item_cache"].values()))


def _multi_index(value: Any, visit: Visitor) -> None:
    # Its names are edited in place, and only their setter clears what was cached from them.
    visit.save(Value(value, lambda index: list(index.names), lambda index, n: setattr(index, "names", n)))
    _object(value, visit)


def _backed_array(value: Any, visit: Visitor) -> None:
    visit.follow([value._ndarray])
    _object(value, visit)


def _native_fields(names: tuple[str, ...], caches: tuple[str, ...] = ()) -> Rule:
    def rule(value: Any, visit: Visitor) -> None:
        data, cached = (
            [getattr(type(value), n) for n in group if hasattr(type(value), n)] for group in (names, caches)
        )
        slot = Fields(value, data + cached, len(cached))
        visit.save(slot)
        visit.follow(slot.read())
        # Which fields are native, and which are attributes, differs between classes and releases.
        if namespace := instance_dict(value):
            _object(value, visit)
        if not all(hasattr(type(value), name) or name in (namespace or ()) for name in names):
            visit.block("a pandas object whose layout this perfnb does not know")

    return rule


def _freeze_frame(value: Any, freezer: Freezer) -> Any:
    labels = list(value.columns)
    names = labels if value.columns.is_unique else list(enumerate(labels))
    columns = {name: _freeze_column(value.iloc[:, i], freezer) for i, name in enumerate(names)}
    frame = freezer.parts("DataFrame", shape=value.shape, columns=value.columns, index=value.index)
    frame.parts[""] = Keyed("columns", columns)
    return frame


def _freeze_series(value: Any, freezer: Freezer) -> Any:
    series = freezer.parts("Series", shape=value.shape, index=value.index)
    series.parts[""] = _freeze_column(value, freezer)
    return series


def _freeze_multi_index(value: Any, freezer: Freezer) -> Any:
    levels = map(value.get_level_values, range(value.nlevels))
    return Items("MultiIndex", [_freeze_column(level, freezer) for level in levels])


def _freeze_column(value: Any, freezer: Freezer) -> Any:
    return grid(_copy_values(value), freezer)


def _copy_values(column: Any) -> Any:
    """A column's values as a NumPy array, with every kind of missing value alike."""
    numpy, dtype = sys.modules["numpy"], column.dtype
    if isinstance(dtype, numpy.dtype) and dtype.kind != "O":
        return numpy.array(column)
    if hasattr(dtype, "subtype") and hasattr(dtype, "fill_value"):  # sparse
        if dtype.kind in "iubfc":
            return numpy.array(column)
    elif dtype.kind == "f":
        return column.to_numpy(dtype=f"f{dtype.itemsize}", na_value=numpy.nan, copy=True)
    elif dtype.kind in "iub" and not column.isna().any():
        return numpy.array(column.to_numpy(dtype=getattr(dtype, "numpy_dtype", None)))
    values = numpy.array(column.astype(object), dtype=object)
    values[numpy.asarray(column.isna())] = numpy.nan
    return values


def _frame_columns(frame: Any) -> dict[Hashable, Access]:
    columns = enumerate(zip(frame.columns, frame.dtypes, strict=True)) if len(frame) else ()
    return {label: _column_access(frame, dtype, (place,)) for place, (label, dtype) in columns}


def _series_column(series: Any) -> dict[Hashable, Access]:
    return {"": _column_access(series, series.dtype, ())} if len(series) else {}


def _column_access(table: Any, dtype: Any, place: tuple[int, ...]) -> Access:
    numpy, pandas = sys.modules["numpy"], sys.modules["pandas"]
    is_coded = not (isinstance(dtype, numpy.dtype) and dtype.kind in "biufc")

    def column() -> Any:
        return table.iloc[(slice(None), *place)] if place else table

    def get() -> Any:
        if not is_coded:
            return numpy.array(column())
        try:
            return pandas.util.hash_pandas_object(column(), index=False).to_numpy().view("i8").copy()
        except TypeError:  # items such as lists
            return pandas.util.hash_array(column().map(repr).to_numpy(object)).view("i8")

    def put(new: Any) -> None:
        rows = numpy.flatnonzero(get() != new)
        table.iloc[(rows, *place) if place else rows] = None if is_coded else new[rows]

    return Access(get, put, is_coded=is_coded)


class Pandas(Adapter):
    dependencies = (
        "bottleneck",
        "dateutil",
        "jinja2",
        "markupsafe",
        "numexpr",
        "packaging",
        "pytz",
        "six",
        "tzdata",
    )
    rules = {
        "pandas.MultiIndex": _multi_index,
        "pandas.NDArrayBacked": _backed_array,
        "pandas.Block": _native_fields(("values", "_mgr_locs"), ("refs",)),
        "pandas.BlockManager": _native_fields(
            ("blocks", "axes"), ("_blknos", "_blklocs", "_known_consolidated", "_is_consolidated")
        ),
        "pandas.SingleBlockManager": _native_fields(("blocks", "axes")),
        "pandas.ExtensionDtype": shared,
    }
    file_writers = ("to_csv", "to_excel", "to_feather", "to_hdf", "to_parquet", "to_pickle", "to_sql")
    irreversible = {
        "pandas' accessors": "register_dataframe_accessor register_index_accessor register_series_accessor",
        "pandas' list of types": "register_extension_dtype",
        "pandas' list of options": "register_option",
        "matplotlib's converters": "deregister_matplotlib_converters register_matplotlib_converters",
    }
    survives_fork = True
    converters = {
        "pandas.DataFrame": _freeze_frame,
        "pandas.Series": _freeze_series,
        "pandas.MultiIndex": _freeze_multi_index,
        **entries("pandas", "Index ExtensionArray", _freeze_column),
    }
    bookkeeping = {"pandas.StylerRenderer": ("uuid",)}
    tables = {"pandas.DataFrame": _frame_columns, "pandas.Series": _series_column}

    def default_rule(self, cls: type) -> Rule | None:
        is_native = str(cls.__module__).startswith("pandas._libs.")  # scalars, offsets and lookup tables
        return shared if is_native else None

    def attributes_rule(self, cls: type) -> Rule | None:
        return _object if cls.__dictoffset__ and any(map(self.owns, cls.__mro__)) else None

    def settings(self) -> Iterator[object]:
        yield getattr(sys.modules.get("pandas._config.config"), "_global_config", None)
