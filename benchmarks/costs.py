"""Whether the reported time is true, and what perfnb costs a kernel. It wants a quiet machine.

A machine's speed drifts, so every figure is the median of ratios between neighbouring measurements.
"""

import statistics
import sys
from collections.abc import Callable
from typing import Any

from harness import Part, Targets, checked, fresh_kernel, run, run_parts, value

PYTHON_LOOP = "total = 0\nfor i in repeat(3, {}):\n    total = (total + i) % 251"
NUMPY_WORK = "for _ in repeat(0, {}):\n    peak = np.sort(np.sin(data)).max()"
BARE = """
samples = []
for _ in range({samples}):
    began = perf_counter()
    for _ in repeat(None, {runs}):
{body}
    samples.append((perf_counter() - began) / {runs})
"""
# After each sample of a check, as many runs of the cell in a bare loop, so that both meet the same drift.
# It must run in the same namespace: where a name lies in its hash table changes the speed by several percent.
INTERLEAVED = """
import contextlib, textwrap, unittest.mock
from perfnb.timing.local_runner import LocalRunner

began = took = runs = None

@contextlib.contextmanager
def interleaved(cell, bare):
    loop = f"began = perf_counter()\\nfor _ in repeat(None, runs):\\n{textwrap.indent(cell, ' ')}\\n"
    # Where one compilation lies in memory is luck, and worth a few percent too.
    codes = [compile(loop + "took = perf_counter() - began", "bare", "exec") for _ in range(8)]
    scope, take_sample = globals(), LocalRunner.time

    async def time(self, runs):
        timing = await take_sample(self, runs)
        scope["runs"] = runs
        exec(codes[len(bare) % len(codes)], scope)
        bare.append(scope["took"] / runs)
        return timing

    with unittest.mock.patch.object(LocalRunner, "time", time):
        yield
"""
IMPORTS = "import statistics, numpy as np; from time import perf_counter; data = np.random.random(200_000)"


def bare_seconds(client: Any, cell: str, runs: int, samples: int) -> float:
    """The cell's statements in a plain loop, at the notebook's top level."""
    body = "\n".join(" " * 8 + line for line in cell.splitlines())
    run(client, BARE.format(samples=samples, runs=runs, body=body))
    return float(value(client, "statistics.median(samples)"))


def sized(client: Any, template: str, probe: int, seconds: float) -> str:
    return template.format(
        max(1, round(probe * seconds / bare_seconds(client, template.format(probe), 1, 9)))
    )


def in_pairs(pairs: int, ours: Callable[[], float], theirs: Callable[[], float]) -> list[tuple[float, float]]:
    return [(ours(), theirs()) if turn % 2 else (theirs(), ours())[::-1] for turn in range(pairs)]


def median_ratio(pairs: list[tuple[float, float]]) -> float:
    return statistics.median(ours / theirs for ours, theirs in pairs)


def accuracy(targets: Targets, client: Any, seconds: float, pairs: int) -> None:
    cell = sized(client, PYTHON_LOOP, 20_000, seconds)
    runs = max(1, round(0.001 / seconds))
    samples = max(3, round(0.1 / seconds / runs))

    def reported(code: str) -> tuple[float, int]:
        check = checked(client, code)[1]
        (figures,) = check["figures"].values()
        return float(figures["time"]["value"]), len(check["measurement"]["samples"]["runs"])

    def beside_bare_loop() -> tuple[float, float]:
        check = f"get_ipython().run_cell_magic('perfcheck', '', {cell!r})"
        ours, count = reported(f"bare = []\nwith interleaved({cell!r}, bare):\n    {check}")
        return ours, float(value(client, f"statistics.median(bare[-{count}:])"))  # the rest calibrated

    def bare() -> float:
        return bare_seconds(client, cell, runs, samples)

    found = [beside_bare_loop() for _ in range(pairs)]
    ratio, gap = median_ratio(found), statistics.median(ours - theirs for ours, theirs in found)
    # A check that slowed the whole process would slow the interleaved loop too, but not one in its own cell.
    apart = in_pairs(pairs, lambda: reported(f"%%perfcheck\n{cell}")[0], bare)
    targets.show(
        f"a cell of {seconds * 1e6:,.0f} µs: within 3% or 100 ns of an interleaved bare loop",
        abs(ratio - 1) <= 0.03 or abs(gap) <= 100e-9,
        f"{spread(found)}, {gap * 1e9:+,.0f} ns; against a loop in the next cell, {spread(apart)}; "
        f"that loop against itself, {spread(in_pairs(pairs, bare, bare))}",
    )


def spread(pairs: list[tuple[float, float]]) -> str:
    ratios = [ours / theirs for ours, theirs in pairs]
    return f"{statistics.median(ratios):.3f}× ({min(ratios):.2f} to {max(ratios):.2f})"


def run_once(targets: Targets, client: Any, name: str, cell: str, most: float, pairs: int) -> None:
    """From sending the cell to its reply, card included."""
    found = in_pairs(pairs, lambda: run(client, f"%%perfcheck\n{cell}")[0], lambda: run(client, cell)[0])
    ratio, plain = median_ratio(found), statistics.median(theirs for _, theirs in found)
    each = ", ".join(f"{ours / theirs:.3f}" for ours, theirs in found)
    targets.show(
        f"{name} of 5 s, run once: at most {most}× the plain cell",
        ratio <= most,
        f"{ratio:.3f}× of {plain:.1f} s ({each})",
    )


def loading(targets: Targets, pairs: int) -> None:
    def first(cell: str) -> float:
        with fresh_kernel(extension=False) as client:
            return run(client, cell)[0]

    found = in_pairs(pairs, lambda: first("%load_ext perfnb"), lambda: first("import pandas"))
    ratio, ours = median_ratio(found), statistics.median(ours for ours, _ in found)
    targets.show(
        "%load_ext perfnb: at most 0.25× importing pandas",
        ratio <= 0.25,
        f"{ratio:.3f}×, {ours * 1e3:.0f} ms",
    )


def afterwards(targets: Targets, kernels: int) -> None:
    """A kernel that has run checks, in turns with a twin that has not, and against their ratio before."""
    cells = {
        "a Python loop": PYTHON_LOOP.format(20_000),
        "allocation": "rows = [str(i) for i in range(5000)]",
        "syscalls": "for _ in repeat(0, 2000):\n    os.getppid()",
    }
    checks = [f"%%perfcheck --flamegraph\n{cell}" for cell in cells.values()]
    found, control = (
        [_change(cells, events) for _ in range(kernels)] for events in (checks, ["import pandas"])
    )
    for name in cells:
        ratios, others = ([each[name] for each in group] for group in (found, control))
        ratio = statistics.median(ratios)
        targets.show(
            f"{name} after a check: no change, to within 2%",
            abs(ratio - 1) <= 0.02,
            f"{ratio:.3f}× ({min(ratios):.3f} to {max(ratios):.3f}); after importing pandas instead, "
            f"{statistics.median(others):.3f}× ({min(others):.3f} to {max(others):.3f})",
        )


def _change(cells: dict[str, str], events: list[str]) -> dict[str, float]:
    with fresh_kernel() as used, fresh_kernel(extension=False) as twin:
        for client in (used, twin):  # on one core, since a virtual machine's cores differ in speed
            run(client, f"import os; {IMPORTS}; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])")
        before = {name: _against_twin(used, twin, cell) for name, cell in cells.items()}
        for event in events:
            run(used, event)
        return {name: _against_twin(used, twin, cell) / before[name] for name, cell in cells.items()}


def _against_twin(used: Any, twin: Any, cell: str) -> float:
    return median_ratio(
        in_pairs(12, lambda: bare_seconds(used, cell, 1, 5), lambda: bare_seconds(twin, cell, 1, 5))
    )


def times(targets: Targets, pairs: int) -> None:
    with fresh_kernel() as client:
        run(client, f"{IMPORTS}\n{INTERLEAVED}")
        for seconds in (1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1):
            accuracy(targets, client, seconds, 2 * pairs)


def once(targets: Targets, pairs: int) -> None:
    with fresh_kernel() as client:
        run(client, IMPORTS)
        run_once(targets, client, "NumPy work", sized(client, NUMPY_WORK, 10, 5), 1.03, pairs)
        run_once(targets, client, "a Python loop", sized(client, PYTHON_LOOP, 500_000, 5), 1.1, pairs)


PARTS: dict[str, Part] = {
    "times": times,
    "once": once,
    "loading": loading,
    "afterwards": lambda targets, pairs: afterwards(targets, min(pairs, 5)),
}


if __name__ == "__main__":
    sys.exit(run_parts(__doc__, PARTS, "--pairs", 7, "for the 5 s cells; quick ones get twice as many"))
