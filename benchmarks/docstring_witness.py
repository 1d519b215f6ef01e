"""Runs inside a kernel: starts each example alike, and describes what it left. Uses nothing of perfnb's."""

import hashlib
import inspect
import io
import json
import os
import random
import re
import warnings
from pathlib import Path
from typing import Any

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import sklearn
from IPython import get_ipython

# scikit-learn's searches time themselves, and its vectorizers keep an address.
_ACCIDENTS = re.compile(r"(fit|score)_time_?$|^_stop_words_id$")

_shell = get_ipython()
plt.close(plt.figure())  # loads the inline back end, which changes rcParams
_names, _filters, _rc = set(_shell.user_ns), list(warnings.filters), dict(mpl.rcParams)
_printing, _errors, _sklearn = np.get_printoptions(), np.geterr(), sklearn.get_config()
_pandas = pd._config.config
_options = {key: _pandas._get_root(key)[0][key.rpartition(".")[2]] for key in _pandas._registered_options}
# A generator with no seed takes one from `random`, so that `default_rng()` is repeatable too.
np.random.bit_generator.randbits = random.getrandbits  # type: ignore[attr-defined]


def begin(folder: str) -> None:
    for name in set(_shell.user_ns) - _names:
        del _shell.user_ns[name]
    _shell.user_ns.update(np=np, pd=pd, plt=plt, mpl=mpl, matplotlib=mpl)
    os.chdir(folder)
    plt.close("all")
    dict.update(mpl.rcParams, _rc)
    np.set_printoptions(**_printing)
    np.seterr(**_errors)
    sklearn.set_config(**_sklearn)
    for key, value in _options.items():
        _pandas._get_root(key)[0][key.rpartition(".")[2]] = value
    warnings.resetwarnings()
    warnings.filters.extend(_filters)  # type: ignore[attr-defined]
    random.seed(0)
    np.random.seed(0)


def testify() -> None:
    """Print a digest of each variable, setting and file."""
    variables = {n: v for n, v in _shell.user_ns.items() if n not in _names and not n.startswith("_")}
    holders: dict[int, list[str]] = {}
    for name, value in sorted(variables.items()):
        if hasattr(value, "__setitem__") or hasattr(value, "__dict__"):
            holders.setdefault(id(value), []).append(name)
    facts = {f"`{name}`": value for name, value in variables.items()} | {
        "which names are one object": sorted(holders.values()),
        "the random state": (random.getstate(), np.random.get_state()),
        "NumPy's settings": (np.get_printoptions(), np.geterr(), np.getbufsize()),
        "pandas' settings": repr(_pandas._global_config),
        "scikit-learn's settings": sklearn.get_config(),
        "matplotlib's settings": repr(dict(dict.items(mpl.rcParams))),
        "the open figures": plt.get_fignums(),
        "the files": {str(path): path.stat().st_size for path in sorted(Path().rglob("*")) if path.is_file()},
    }
    with warnings.catch_warnings(action="ignore"):
        print(json.dumps({name: _digest(value, {}) for name, value in facts.items()}))


def _digest(value: Any, seen: dict[int, Any]) -> str:
    if isinstance(value, str | int | float | complex | bytes | np.dtype | None):
        return hashlib.sha1(re.sub(r"0x[0-9a-f]{6,}", "", repr(value)).encode()).hexdigest()
    if id(value) not in seen:
        seen[id(value)] = value, "a cycle"
        parts = [type(value).__name__, *(_digest(part, seen) for part in _parts(value))]
        seen[id(value)] = value, hashlib.sha1(" ".join(parts).encode()).hexdigest()
    return str(seen[id(value)][1])


def _parts(value: Any) -> list[Any]:
    if inspect.isroutine(value) or inspect.isclass(value) or inspect.ismodule(value):
        return [getattr(value, "__name__", None)]
    if isinstance(value, np.ma.MaskedArray):
        return [value.filled(), np.ma.getmaskarray(value), value.hardmask]
    if isinstance(value, np.ndarray | np.generic):
        exact = value.dtype.kind in "biufcmM" and value.dtype.char not in "gG"  # the rest have padding
        data = hashlib.sha1(value.tobytes()).hexdigest() if exact else value.tolist()
        return [
            value.dtype,
            value.shape,
            value.flags.writeable,
            repr(data) if value.dtype.char in "gG" else data,
        ]
    if isinstance(value, pd.DataFrame):
        return [value.index, value.columns, value.attrs, *(column for _, column in value.items())]
    if isinstance(value, pd.Series):
        return [value.index, value.name, value.attrs, repr(value.flags), repr(value.dtype), value.to_numpy()]
    if isinstance(value, pd.Index):
        return [list(value.names), repr(value.dtype), repr(getattr(value, "freq", None)), value.to_numpy()]
    if isinstance(value, mpl.figure.Figure):
        value.savefig(pixels := io.BytesIO(), format="raw", dpi=30)
        return [hashlib.sha1(pixels.getvalue()).hexdigest(), len(value.findobj())]
    if isinstance(value, mpl.artist.Artist):
        return [str(value), value.figure]
    if isinstance(value, mpl.transforms.TransformNode | mpl.cbook.CallbackRegistry):  # they hold addresses
        return [str(value)]
    if isinstance(value, dict):
        kept = (item for item in value.items() if not _ACCIDENTS.search(str(item[0])))
        return [part for item in kept for part in item]
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    try:
        recipe = value.__reduce_ex__(4)
    except Exception:  # a generator, an open file
        return [getattr(value, "__dict__", None)]
    if isinstance(recipe, str):
        return [recipe]
    return [list(part) if index > 2 and part else part for index, part in enumerate(recipe)]
