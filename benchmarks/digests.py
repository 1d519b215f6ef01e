"""A digest of any value, alike in two processes. It uses nothing of perfnb's, and imports no library."""

import hashlib
import inspect
import io
import os
import pickle
import re
import sys
from collections.abc import Callable
from typing import Any

# scikit-learn's searches time themselves, and its vectorizers keep an address.
_ACCIDENTS = re.compile(r"(fit|score)_time_?$|^_stop_words_id$")
_ADDRESS = re.compile(r"0x[0-9a-f]{6,}")


def digest(value: Any) -> str:
    folder, seen = os.getcwd(), {}

    def visit(value: Any) -> str:
        if isinstance(value, str | int | float | complex | bytes | None):
            text = repr(value)
            return _ADDRESS.sub("", text).replace(folder, "") if isinstance(value, str) else text
        if id(value) not in seen:
            seen[id(value)] = value, "a cycle"
            seen[id(value)] = (
                value,
                _hash(" ".join([type(value).__name__, *map(visit, _parts(value))]).encode()),
            )
        return str(seen[id(value)][1])

    return _hash(visit(value).encode())


def _hash(data: bytes) -> str:
    return hashlib.sha1(data).hexdigest()


def _list(items: list[Any]) -> list[Any]:
    if len(items) < 100_000:
        return list(items)
    pickler = pickle.Pickler(data := io.BytesIO())  # far quicker than a visit to each
    pickler.fast = True  # with no memo, the bytes do not depend on which equal items are one object
    pickler.dump(items)
    return [_hash(data.getvalue())]


def _array(value: Any) -> list[Any]:
    if value.dtype.char in "gG":  # these have padding
        data = repr(value.tolist())
    else:
        data = _hash(value.tobytes()) if value.dtype.kind in "biufcmM" else value.tolist()
    return [value.dtype, value.shape, value.flags.writeable, data]


def _figure(figure: Any) -> list[Any]:
    figure.savefig(pixels := io.BytesIO(), format="raw", dpi=30)
    return [_hash(pixels.getvalue()), len(figure.findobj())]


def _jax_array(array: Any) -> list[Any]:
    return ["deleted"] if array.is_deleted() else [str(array.dtype), array.tolist()]


def _text(value: Any) -> list[Any]:
    return [str(value)]


def _probed(_: Any) -> list[Any]:
    """For a handle whose fields are addresses, clocks and caches. A case's probe asks it for its state."""
    return []


_PARTS: dict[str, Callable[[Any], list[Any]]] = {
    "builtins.dict": lambda d: [
        part for item in d.items() if not _ACCIDENTS.search(str(item[0])) for part in item
    ],
    "builtins.list": _list,
    "builtins.tuple": list,
    "builtins.set": lambda members: sorted(map(repr, members)),
    "builtins.frozenset": lambda members: sorted(map(repr, members)),
    "numpy.dtype": lambda dtype: [repr(dtype)],
    "numpy.MaskedArray": lambda a: [a.filled(), sys.modules["numpy.ma"].getmaskarray(a), a.hardmask],
    "numpy.ndarray": _array,
    "numpy.generic": _array,
    "pandas.DataFrame": lambda f: [f.index, f.columns, f.attrs, *(column for _, column in f.items())],
    "pandas.Series": lambda s: [s.index, s.name, s.attrs, repr(s.flags), repr(s.dtype), s.to_numpy()],
    "pandas.Index": lambda i: [list(i.names), repr(i.dtype), repr(getattr(i, "freq", None)), i.to_numpy()],
    "matplotlib.Figure": _figure,
    "matplotlib.Artist": lambda artist: [str(artist), artist.figure],
    "matplotlib.TransformNode": _text,
    "matplotlib.CallbackRegistry": _text,
    "polars.DataFrame": lambda frame: frame.get_columns(),
    "polars.Series": lambda series: [series.name, str(series.dtype), series.to_list()],
    "pyarrow._Tabular": lambda table: [str(table.schema), table.to_pydict()],
    "torch.Tensor": lambda t: [str(t.dtype), t.tolist(), t.requires_grad, t.grad if t.is_leaf else None],
    "torch.Module": lambda module: [str(module), module.training, module.state_dict(keep_vars=True)],
    "jaxlib.ArrayImpl": _jax_array,
    "jax.PRNGKeyArray": _text,
    "xarray.Dataset": lambda data: [data.to_dict("array")],
    "xarray.DataArray": lambda data: [data.to_dict("array")],
    "dask.DaskMethodsMixin": lambda collection: [collection.compute(scheduler="synchronous")],
    "PIL.Image": lambda image: [image.mode, image.size, _hash(image.tobytes())],
    "networkx.Graph": lambda graph: [graph.graph, list(graph.nodes.data()), list(graph.edges.data())],
    "sympy.Printable": _text,
    "lxml._Element": lambda element: [element.tag, element.items(), element.text, element.tail, *element],
    "sqlalchemy.DeclarativeBase": lambda row: sorted(vars(row).items()),  # loaded in no fixed order
    "sqlalchemy.Session": _probed,
    "sqlalchemy.Engine": _probed,
    "sqlalchemy.InstanceState": _probed,
    "h5py.HLObject": _probed,
    "pydantic.TypeAdapter": _probed,
    "fsspec.MemoryFile": lambda file: [file.path, file.getvalue()],
    "numba.Dispatcher": _probed,
    "tqdm.tqdm": lambda bar: [bar.n, bar.total],
    "concurrent.Executor": _probed,
}
"""What stands for a value, by the package and the name of its class or of a base."""


def _parts(value: Any) -> list[Any]:
    for base in type(value).__mro__:
        if parts := _PARTS.get(f"{base.__module__.partition('.')[0]}.{base.__name__}"):
            return parts(value)
    if inspect.isroutine(value) or inspect.isclass(value) or inspect.ismodule(value):
        return [getattr(value, "__name__", None)]
    try:
        recipe = value.__reduce_ex__(4)
    except Exception:  # a generator, an open file
        return [getattr(value, "__dict__", None)]
    if isinstance(recipe, str):
        return [recipe]
    return [list(part) if index in (3, 4) and part else part for index, part in enumerate(recipe)]
