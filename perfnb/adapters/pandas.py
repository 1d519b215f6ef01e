"""pandas: frames, series and indexes, whose caches stay warm, and its options."""

import datetime
import sys
from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import Any

from perfnb.adapters import Adapter
from perfnb.adapters._pandas_advice import OUTLINES, REMEDIES, ROLES
from perfnb.state.buffers import Access
from perfnb.state.columns import categorical, column, gapped, zone_name
from perfnb.state.freezer import Freezer, plain_grid, unknown
from perfnb.state.layout import entries, instance_dict
from perfnb.state.nodes import Grid, Items, Keyed, Table
from perfnb.state.slots import Attributes, Fields, Mapping, Value
from perfnb.state.visitor import Rule, Visitor, shared


class _PandasAttributes(Attributes):
    """An object's attributes without ``_cache``, so that pandas' hash tables and group codes stay warm."""

    __slots__ = ("_entries",)

    def __init__(self, target: dict[str, Any], owner: type) -> None:
        super().__init__(target, owner)
        self._entries = len(target.get("_cache") or ())

    def contents(self) -> tuple[list[Any], list[Any]]:
        kept = {name: value for name, value in self.target.items() if name != "_cache"}
        return list(kept), list(kept.values())

    def write(self, state: tuple[list[Any], list[Any]]) -> None:
        had_cache = "_cache" in self.target
        super().write(state)
        if had_cache:
            self.target["_cache"] = {}  # it described the state that has just been replaced

    def empty_cache(self) -> bool:
        if has_grown := len(self.target.get("_cache") or ()) > self._entries:
            self.target["_cache"], self._entries = {}, 0
        return has_grown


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


def _freeze_frame(value: Any, freezer: Freezer) -> Table:
    labels = [None if _is_missing(label) else label for label in value.columns]
    columns = [(label, _freeze_column(value.iloc[:, i], freezer)) for i, label in enumerate(labels)]
    return Table("DataFrame", len(value), columns, _row_labels(value.index, freezer))


def _freeze_series(value: Any, freezer: Freezer) -> Table:
    columns = [(None, _freeze_column(value, freezer))]
    return Table("Series", len(value), columns, _row_labels(value.index, freezer))


def _is_missing(label: Any) -> bool:
    return sys.modules["pandas"].isna(label) is True


def _row_labels(index: Any, freezer: Freezer) -> list[tuple[Any, Grid]]:
    is_numbered = index.name is None and index.dtype.kind in "iu"
    if is_numbered and index.equals(sys.modules["pandas"].RangeIndex(len(index))):
        return []
    return _levels(index, freezer)


def _levels(index: Any, freezer: Freezer) -> list[tuple[Any, Grid]]:
    return [(name, _freeze_column(index.get_level_values(i), freezer)) for i, name in enumerate(index.names)]


def _freeze_multi_index(value: Any, freezer: Freezer) -> Keyed:
    return Keyed(
        "MultiIndex", {"levels": Items("tuple", [each for _, each in _levels(value, freezer)])}, ".{}"
    )


def _freeze_column(value: Any, freezer: Freezer) -> Grid:
    """Freeze the values of a series or an index, treating every kind of missing value as the same."""
    numpy, pandas, dtype = sys.modules["numpy"], sys.modules["pandas"], value.dtype
    if isinstance(dtype, pandas.ArrowDtype):
        node: Grid = freezer.freeze(getattr(value, "array", value).__arrow_array__()).columns[0][1]
        return node
    if isinstance(dtype, pandas.CategoricalDtype):
        codes = getattr(value, "array", value).codes
        named = _freeze_column(dtype.categories.to_flat_index(), freezer)
        node = gapped(named, codes[codes >= 0], codes < 0)
        return categorical(node, list(dtype.categories) if dtype.ordered else None, freezer)
    is_sparse = isinstance(dtype, pandas.SparseDtype)
    if (isinstance(dtype, numpy.dtype) and dtype.kind != "O") or (is_sparse and dtype.kind in "iubfc"):
        return plain_grid(numpy.array(value), freezer)
    if dtype.kind == "f":
        return plain_grid(value.to_numpy(dtype=f"f{dtype.itemsize}", na_value=numpy.nan, copy=True), freezer)
    missing = numpy.asarray(value.isna())
    present, zone = _present(getattr(value, "array", value)[~missing])
    return replace(column(present, missing, freezer), zone=zone_name(zone))


def _present(values: Any) -> tuple[Any, Any]:
    """An extension array that has no gaps, as a NumPy array and a time zone."""
    numpy, pandas = sys.modules["numpy"], sys.modules["pandas"]
    if values.dtype.kind in "iub":
        return values.to_numpy(dtype=getattr(values.dtype, "numpy_dtype", None)), None
    if isinstance(values.dtype, pandas.DatetimeTZDtype):
        return values.tz_convert(None).to_numpy(), values.tz
    objects = numpy.asarray(values.astype(object), dtype=object)
    if len(objects) and all(type(item) is datetime.date for item in objects):
        return objects.astype("M8[D]"), None
    return objects, None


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
        **entries(
            "pandas",
            "BaseGroupBy BaseWindow Resampler",
            unknown("grouping that has not been aggregated", "call .sum(), .agg() or the like"),
        ),
    }
    bookkeeping = {"pandas.StylerRenderer": ("uuid",)}
    outlines = OUTLINES
    roles = ROLES
    remedies = REMEDIES
    tables = {"pandas.DataFrame": _frame_columns, "pandas.Series": _series_column}

    def default_rule(self, cls: type) -> Rule | None:
        is_native = str(cls.__module__).startswith("pandas._libs.")  # scalars, offsets and lookup tables
        return shared if is_native else None

    def attributes_rule(self, cls: type) -> Rule | None:
        return _object if cls.__dictoffset__ and any(map(self.owns, cls.__mro__)) else None

    def settings(self) -> Iterator[object]:
        yield getattr(sys.modules.get("pandas._config.config"), "_global_config", None)
