"""Is `memory` within 20% or 1 MB of a known peak, whichever library allocates it?

Each cell makes one array or table of a known size, and either keeps it or frees it before it ends. The cell
has run twice before it is checked, so that the allocators are warm.
"""

import argparse
import itertools
import sys
import tempfile
from collections.abc import Iterator
from typing import Any, NamedTuple

from harness import Targets, checked, fresh_kernel, run

SIZES = (4_000_000, 20_000_000, 80_000_000)


class Library(NamedTuple):
    before: str
    """It finds the size in bytes as ``size``."""
    makes: str
    """An expression that makes something of that size."""
    survives_fork: bool = True
    peak_in_sizes: int = 1
    why_bound: str = ""
    frees: str = "del out"
    flags: str = ""


TASK = """import time, numpy as np
def task(size):
    block = np.ones(size // 8)
    time.sleep(0.3)  # so that both tasks hold theirs at once
    return block.size
"""
IN_WORKERS = "a worker's allocators can be neither counted nor emptied from outside"
LIBRARIES = {
    "Python bytes": Library("", "b'x' * size"),
    "Python objects": Library(
        "from itertools import repeat", "[0.5j + each for each in repeat(1, size // 40)]"
    ),
    "NumPy": Library("import numpy as np; a = np.ones(size // 8)", "a + 1"),
    "Arrow": Library(
        "import numpy as np, pyarrow as pa, pyarrow.compute as pc; a = pa.array(np.arange(size // 8))",
        "pc.add(a, 1)",
    ),
    "Arrow's query engine": Library(
        "import numpy as np, pyarrow as pa, pyarrow.compute as pc; t = pa.table({'a': np.arange(size // 8)})",
        "t.filter(pc.field('a') >= 0)",
        survives_fork=False,
    ),
    # For each string, 8 bytes of offset, and the room for 1.5 times its text that Arrow allocates.
    "pandas 3 strings": Library(
        "import pandas as pd; s = pd.Series(['8 bytes.'] * (size // 20))", "s.str.upper()"
    ),
    "polars": Library(
        "import numpy as np, polars as pl; s = pl.Series(np.arange(size // 8))", "s + 1", False
    ),
    "PyTorch": Library("import torch; t = torch.ones(size // 4)", "t + 1", False),
    "JAX": Library("import jax.numpy as jnp; a = jnp.ones(size // 4)", "a + 1", False),
    "DuckDB": Library(
        "import duckdb; database = duckdb.connect()",
        "database.execute(f'create or replace table t as from range({size // 8})')",
        survives_fork=False,
        frees="database.execute('drop table t')",
        flags="--repeat",
    ),
    "warm joblib workers": Library(
        f"{TASK}from joblib import Parallel, delayed; parallel = Parallel(n_jobs=2).__enter__()",
        "parallel(delayed(task)(size) for _ in range(2))",
        peak_in_sizes=2,
        why_bound=IN_WORKERS,
    ),
    "a new multiprocessing pool": Library(
        f"{TASK}import multiprocessing\n"
        "def in_pool():\n"
        "    with multiprocessing.get_context('fork').Pool(2) as pool:\n"
        "        return pool.map(task, [size] * 2, 1)",
        "in_pool()",
        peak_in_sizes=2,
        why_bound=IN_WORKERS,
    ),
}
FORMS = {"kept": "out = {0.makes}", "temporary": "out = {0.makes}\n{0.frees}\nout = 0"}
# By place, the flags and the line that put the reruns there.
PLACES = {
    "kernel": ("{0.flags}", ""),
    "copy": ("", "cachetools.keys.hashkey(1)"),
    "fresh copies": ("", "next(ticks); time.sleep(0.001)"),
    "once": ("--once", ""),
}
FOR_PLACES = "import cachetools.keys, time; ticks = (each for each in range(10**9))"


class Outcome(NamedTuple):
    known: int
    measured: int
    is_bound: bool
    place: str

    @property
    def is_close(self) -> bool:
        return abs(self.measured - self.known) <= max(0.2 * self.known, 1e6)

    @property
    def text(self) -> str:
        return f"{'≥ ' * self.is_bound}{self.measured / 1e6:.1f}{'' if self.is_close else '!'}"


def measure(client: Any, library: Library, size: int, form: str, place: str) -> Outcome:
    cell, (flags, line) = FORMS[form].format(library), PLACES[place]
    run(client, f"{cell}\n{cell}\nout = None")
    measurement = checked(client, f"%%perfcheck {flags.format(library)}\n{line}\n{cell}")[1]["measurement"]
    memory = measurement["variants"][0]["memory"]
    where = measurement.get("reruns_in") or "once"
    return Outcome(size * library.peak_in_sizes, memory["bytes"], memory["lower_bound"], where)


def outcomes_of(name: str, library: Library) -> Iterator[Outcome]:
    places = ["once"] if library.why_bound else list(PLACES) if library.survives_fork else ["kernel", "once"]
    with tempfile.TemporaryDirectory() as folder, fresh_kernel(cwd=folder) as client:
        for size in SIZES:
            run(client, f"size = {size}\n{FOR_PLACES}\n{library.before}")
            cases = list(itertools.product(places, FORMS))
            found = [measure(client, library, size, form, place) for place, form in cases]
            texts = (f"{each.place} {form} {each.text}" for (_, form), each in zip(cases, found, strict=True))
            print(f"{name}, {found[0].known / 1e6:.0f} MB: {', '.join(texts)}", flush=True)
            yield from found


def _count(holding: list[bool]) -> tuple[bool, str]:
    return all(holding), f"{sum(holding)} of {len(holding)}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", default="", help="only the libraries with this in their name")
    wanted, targets = parser.parse_args().k, Targets()
    found = {name: list(outcomes_of(name, each)) for name, each in LIBRARIES.items() if wanted in name}
    print()
    for name, outcomes in found.items():
        if why := LIBRARIES[name].why_bound:
            targets.show(f"{name}: a bound, since {why}", *_count([each.is_bound for each in outcomes]))
            continue
        rerun = [each for each in outcomes if each.place != "once"]
        holds, count = _count([each.is_close and not each.is_bound for each in rerun])
        errors = [each.measured / each.known - 1 for each in rerun] or [0.0]
        detail = f"{count}; off by {min(errors):+.1%} to {max(errors):+.1%}"
        targets.show(f"{name}: within 20% or 1 MB where it is rerun", holds and bool(rerun), detail)
    once = [each for outcomes in found.values() for each in outcomes if each.place == "once"]
    holds, count = _count([each.is_bound for each in once])
    close, most = sum(each.is_close for each in once), max(each.measured / each.known for each in once)
    detail = f"{count}; {close} are within 20% or 1 MB, and the highest is {most:.2f}× the known peak"
    targets.show("a cell that runs once has a bound", holds, detail)
    return targets.exit_status


if __name__ == "__main__":
    sys.exit(main())
