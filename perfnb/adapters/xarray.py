"""xarray: arrays, datasets and trees, whose caches stay warm, and its options."""

import sys
from collections.abc import Iterator
from typing import Any

from perfnb.adapters import Adapter
from perfnb.adapters._fields import CachingFields, fields_of
from perfnb.state.freezer import Freezer
from perfnb.state.layout import entries, native_base
from perfnb.state.nodes import Unknown
from perfnb.state.slots import MISSING
from perfnb.state.visitor import Rule, Visitor, shared


def _is_warming(value: Any, name: str, old: Any, new: Any) -> bool:
    """Whether a change only filled a cache: reading ``attrs`` or ``encoding`` creates an empty dict."""
    return (name == "_cache" and old is MISSING) or (old is None and type(new) is dict and not new)


def _object(value: Any, visit: Visitor) -> None:
    slot = CachingFields(value, _is_warming)
    visit.save(slot)
    fields = slot.read()
    fields.pop("_close", None)  # a file that has been closed is opened again when it is needed
    visit.follow(list(fields.pop("_cache", {}).values()), private=True)  # accessors, which may be the user's
    if not getattr(type(value), "_in_memory", None) or value._in_memory:
        visit.follow(list(fields.values()))
    else:  # reading from the file is no result
        visit.follow([fields.pop("_data", None)], private=True)
        visit.follow(list(fields.values()))


def _freeze_variable(value: Any, freezer: Freezer) -> Any:
    if not value._in_memory and not hasattr(fields_of(value)["_data"], "__array_namespace__"):
        return Unknown("lazy xarray value that has not been loaded", "call .compute()")
    node = freezer.parts("Variable", dims=value.dims, attrs=fields_of(value).get("_attrs") or {})
    node.parts[""] = freezer.freeze(value.data)
    return node


def _freeze_array(value: Any, freezer: Freezer) -> Any:
    node = freezer.parts("DataArray", coords=dict(value.coords.variables))
    node.parts[""] = freezer.freeze(value.variable)
    return node


def _freeze_dataset(value: Any, freezer: Freezer) -> Any:
    attrs = fields_of(value).get("_attrs") or {}
    node = freezer.parts("Dataset", coords=dict(value.coords.variables), attrs=attrs)
    node.parts[""] = freezer.freeze(dict(value.data_vars.variables))
    return node


class Xarray(Adapter):
    rules = entries("xarray", "AbstractDataStore FileManager ReprObject SerializableLock", shared)
    file_writers = ("save_mfdataset", "to_netcdf", "to_zarr")
    irreversible = {
        "xarray's accessors": (
            "register_dataarray_accessor register_dataset_accessor register_datatree_accessor"
        )
    }
    converters = {
        "xarray.Variable": _freeze_variable,
        "xarray.DataArray": _freeze_array,
        "xarray.Dataset": _freeze_dataset,
        "xarray.DataTree": lambda value, freezer: freezer.parts("DataTree", nodes=value.to_dict()),
    }
    dependencies = ("bottleneck", "cftime", "opt_einsum", "packaging")
    survives_fork = True

    def attributes_rule(self, cls: type) -> Rule | None:
        return _object if any(map(self.owns, cls.__mro__)) and native_base(cls) is object else None

    def settings(self) -> Iterator[object]:
        yield getattr(sys.modules.get("xarray.core.options"), "OPTIONS", None)
