"""Runs inside a kernel: starts each example alike, and describes what it left. Uses nothing of perfnb's."""

import json
import os
import random
import warnings
from pathlib import Path

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import sklearn
from digests import digest
from IPython import get_ipython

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
        print(json.dumps({name: digest(value) for name, value in facts.items()}))
