"""Runs inside a kernel: starts each case alike, and describes what it left. Uses nothing of perfnb's."""

import decimal
import json
import os
import random
import reprlib
import warnings
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from digests import digest
from IPython import get_ipython

_names = get_ipython().user_ns
_imported = set(_names)
_environment = dict(os.environ)
random.seed(0)


def begin(folder: str) -> None:
    """Forget the last case's variables. What it did to its library stays, as in a notebook."""
    for name in set(_names) - _imported:
        del _names[name]
    os.chdir(folder)


def testify(probes: tuple[str, ...], unstable_files: str) -> None:
    """Print a digest and a glimpse of each variable and file, and then of each probe's value."""
    hidden = get_ipython().user_ns_hidden
    variables = {n: v for n, v in _names.items() if n not in hidden and not n.startswith("_")}
    holders: dict[int, list[str]] = {}
    for name, value in sorted(variables.items()):
        if hasattr(type(value), "__setitem__"):
            holders.setdefault(id(value), []).append(name)
    files = [path for path in Path().rglob("*") if path.is_file() and "__pycache__" not in path.parts]
    facts = {f"`{name}`": value for name, value in variables.items()}
    facts |= {f"the file {p}": p.read_bytes() for p in files if not fnmatch(str(p), unstable_files)}
    facts |= {
        "which names are one object": sorted(holders.values()),
        "the random state": random.getstate(),
        "the decimal context": repr(decimal.getcontext()),
        "the environment": sorted(os.environ.items() ^ _environment.items()),
    }
    with warnings.catch_warnings(action="ignore"):
        described = {name: _describe(value) for name, value in facts.items()}
    described |= {f"the probe `{probe}`": _describe(eval(probe, _names)) for probe in probes}
    print(json.dumps(described))


def _describe(value: Any) -> tuple[str, str]:
    return digest(value), " ".join(reprlib.repr(value).split())
