"""How to save the types of NumPy, pandas and their neighbours. Rules are keyed by ``package.Class``."""

import pickle
import sys
from typing import Any

from perfnb.state.layout import instance_dict
from perfnb.state.slots import Attributes, Fields, Mapping, Slot, Value, Watched
from perfnb.state.visitor import Rule, Visitor, attributes, blocked, shared, through


def _array(value: Any, visit: Visitor) -> None:
    from perfnb.sandbox import arrays

    if arrays.is_writable_map(value):
        visit.block("a writable memory map")
        return
    visit.save(arrays.Array(value))
    if visit.mentions("base"):
        visit.follow([value.base])
    if value.dtype.hasobject and value.dtype.kind != "T":
        visit.follow(value.ravel(order="K").tolist())
    if (namespace := instance_dict(value)) and "_mmap" not in namespace:
        attributes(value, visit)  # a masked array's mask, for one


def _tensor(value: Any, visit: Visitor) -> None:
    from perfnb.sandbox import arrays

    if value.grad_fn is not None:
        if visit.mentions("backward"):
            visit.block("a tensor whose autograd graph leads to gradients that cannot be saved")
        visit.save(Watched(value, arrays.tensor_version, "a tensor that carries an autograd graph"))
    elif str(value.layout) != "torch.strided" or value.is_quantized or value.is_meta:
        visit.block("a sparse, quantised or meta tensor")
    else:
        visit.save(arrays.Tensor(value))
        visit.follow([value.grad])


def _random_state(get: Any, put: Any) -> Rule:
    """Generators' states hold arrays, so they are kept pickled, which makes them comparable."""

    def rule(value: Any, visit: Visitor) -> None:
        slot = Value(
            value, lambda g: pickle.dumps(get(g)), lambda g, s: put(g, pickle.loads(s)), is_data=False
        )
        visit.save(slot)
        visit.follow([getattr(value, "_seed_seq", None)], private=True)

    return rule


def _set_spawned(seeds: Any, count: int) -> None:
    sys.modules["numpy.random"].SeedSequence.__init__(seeds, **seeds.state | {"n_children_spawned": count})


def _torch_generator(value: Any, visit: Visitor) -> None:
    def put(generator: Any, state: bytes) -> None:
        generator.set_state(generator.get_state().new_tensor(list(state)))

    visit.save(Value(value, lambda generator: bytes(generator.get_state().tolist()), put, is_data=False))


class _PandasAttributes(Attributes):
    """Leaves out ``_cache``, where pandas keeps hash tables and group codes, so that they stay warm."""

    __slots__ = ()

    def read(self) -> tuple[list[Any], list[Any]]:
        kept = {name: value for name, value in self.target.items() if name != "_cache"}
        return list(kept), list(kept.values())

    def write(self, state: tuple[list[Any], list[Any]]) -> None:
        had_cache = "_cache" in self.target
        super().write(state)
        if had_cache:
            self.target["_cache"] = {}  # it described the state that has just been replaced


class _ColumnCache(Mapping):
    """The columns that a pandas 2 frame has handed out."""

    __slots__ = ()

    def only_warmed(self, state: object) -> bool:
        return True


def pandas_object(value: Any, visit: Visitor) -> None:
    namespace = instance_dict(value) or {}
    visit.save(_PandasAttributes(namespace, type(value)))
    visit.follow([item for name, item in namespace.items() if name not in ("_cache", "_item_cache")])
    if "_item_cache" in namespace:
        visit.save(_ColumnCache(namespace["_item_cache"]))
        visit.follow(list(namespace["_item_cache"].values()))


def _multi_index(value: Any, visit: Visitor) -> None:
    # Its names are edited in place, and only their setter clears what was cached from them.
    visit.save(Value(value, lambda index: list(index.names), lambda index, n: setattr(index, "names", n)))
    pandas_object(value, visit)


def _backed_array(value: Any, visit: Visitor) -> None:
    visit.follow([value._ndarray])
    pandas_object(value, visit)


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
            pandas_object(value, visit)
        if not all(hasattr(type(value), name) or name in (namespace or ()) for name in names):
            visit.block("a pandas object whose layout this perfnb does not know")

    return rule


class _PolarsTable(Slot):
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


RULES: dict[str, Rule] = {
    "numpy.ndarray": _array,
    "numpy.void": through("base"),
    "numpy.Generator": through("bit_generator"),
    "numpy.BitGenerator": _random_state(lambda g: g.state, lambda g, state: setattr(g, "state", state)),
    "numpy.RandomState": _random_state(
        lambda g: g.get_state(legacy=False), lambda g, state: g.set_state(state)
    ),
    **dict.fromkeys(
        ("numpy.generic", "numpy.dtype", "numpy.ufunc", "numpy._ArrayFunctionDispatcher"), shared
    ),
    "numpy.SeedSequence": lambda value, visit: visit.save(
        Value(value, lambda seeds: seeds.n_children_spawned, _set_spawned, is_data=False)
    ),
    **dict.fromkeys(("numpy.MaskedConstant", "numpy.busdaycalendar"), shared),
    "pandas.MultiIndex": _multi_index,
    "pandas.NDArrayBacked": _backed_array,
    "pandas.Block": _native_fields(("values", "_mgr_locs"), ("refs",)),
    "pandas.BlockManager": _native_fields(
        ("blocks", "axes"), ("_blknos", "_blklocs", "_known_consolidated", "_is_consolidated")
    ),
    "pandas.SingleBlockManager": _native_fields(("blocks", "axes")),
    "pandas.ExtensionDtype": shared,
    "torch.Tensor": _tensor,
    "torch.Generator": _torch_generator,
    **dict.fromkeys(("torch.dtype", "torch.device", "torch.Size"), shared),
    **dict.fromkeys((f"pyarrow.{name}" for name in ("Array", "ChunkedArray", "_Tabular")), shared),
    **dict.fromkeys((f"pyarrow.{name}" for name in ("DataType", "Schema", "Field", "Scalar")), shared),
    **dict.fromkeys(("numba._DispatcherBase", "numba.DUFunc", "numba.GUFunc"), shared),
    **dict.fromkeys(
        ("polars.DataFrame", "polars.Series"), lambda value, visit: visit.save(_PolarsTable(value))
    ),
    **dict.fromkeys(("polars.Expr", "polars.LazyFrame", "polars.DataType"), shared),
    # Built once and then only queried. The trees do count their queries, which is no state to speak of.
    **dict.fromkeys(
        ("sklearn.BinaryTree64", "sklearn.BinaryTree32", "builtins.SuperLU", "scipy.SuperLU"), shared
    ),
    "IPython.InteractiveShell": blocked("the IPython shell (a magic or a ! command)"),
    "IPython.DisplayHandle": blocked("a live display"),
    "ipywidgets.Widget": blocked("a widget"),
}
