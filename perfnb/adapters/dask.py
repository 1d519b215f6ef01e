"""Dask's collections, their graphs and its configuration. A ``distributed`` client is another library."""

import sys
from collections.abc import Iterator, Set
from typing import Any

from perfnb.adapters import Adapter
from perfnb.adapters._fields import CachingFields, fields_of
from perfnb.state.freezer import unknown
from perfnb.state.layout import entries
from perfnb.state.slots import MISSING, Setting
from perfnb.state.visitor import Visitor, shared

_COLLECTIONS = "Array Bag Item Delayed FrameBase"


def _is_warming(value: Any, name: str, old: Any, new: Any) -> bool:
    is_cached = type(getattr(type(value), name, None)).__name__ == "cached_property"
    return (is_cached and old is MISSING) or (name == "_cached_keys" and old is None)


def _collection(value: Any, visit: Visitor) -> None:
    """Save a collection. Assigning to a part of one gives it a new graph."""
    visit.save(CachingFields(value, _is_warming))
    _graph(value, visit)


def _graph(value: Any, visit: Visitor) -> None:
    """Follow a graph to the user's functions and data. The graph itself only ever fills its caches."""
    visit.follow(list(fields_of(value).values()), private=True)


def _set_callbacks(callbacks: Any, saved: set[Any]) -> None:
    callbacks.Callback.active = set(saved)


class Dask(Adapter):
    rules = {
        **entries("dask", _COLLECTIONS, _collection),
        **entries("dask", "Expr GraphNode HighLevelGraph Layer TaskRef", _graph),
        **entries("dask", "Dispatch SerializableLock", shared),
    }
    file_writers = ("to_hdf5", "to_npy_stack", "to_textfiles", "to_zarr")
    irreversible = {"Dask's dispatch tables": "register_chunk_type register_lazy"}
    converters = entries(
        "dask", _COLLECTIONS, unknown("Dask collection that has not been computed", "call .compute()")
    )
    random_generators = ("dask.Generator", "dask.RandomState")
    # Not fsspec, which has file systems in memory. It asks distributed whether there is a client.
    dependencies = (
        "cloudpickle",
        "distributed",
        "importlib_metadata",
        "packaging",
        "tlz",
        "toolz",
        "yaml",
        "zipp",
    )
    survives_fork = False

    def random_streams(self, attributes: Set[str]) -> Iterator[object]:
        yield getattr(sys.modules.get("dask.array.random"), "_cached_states", None)

    def settings(self) -> Iterator[object]:
        yield getattr(sys.modules.get("dask.config"), "config", None)
        callbacks = sys.modules.get("dask.callbacks")
        yield Setting(callbacks, lambda module: set(module.Callback.active), _set_callbacks)
        yield from getattr(getattr(callbacks, "Callback", None), "active", ())  # they run with every task

    def uses_workers(self, used: Set[str]) -> bool:
        clients = getattr(sys.modules.get("distributed.client"), "_global_clients", None)
        return "dask.distributed" in used or ("dask" in used and bool(clients))
