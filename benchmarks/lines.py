"""Are time and memory charged to the right lines, and what does that cost? Beside four other profilers."""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import nbformat
from harness import Targets, fresh_kernel, run, value
from lines_workloads import ALLOCATING, DATA, MIXED, PLANTED, Workload

PEERS = Path(__file__).with_name("lines_peers.py")
TIME_PEERS = {"line_profiler": "line_profiler", "pyinstrument": "pyinstrument", "Scalene": "scalene_time"}
MEMORY_PEERS = {"Scalene": "scalene_memory", "memray": "memray"}
CALL = "workload.work()"
TOOLS, ALONE = ("%perfwatch", "a check"), "alone"
CONTROL = "alone again"
"""Shows how much of an error is the machine's."""
TAKING_TURNS = """import time
go, done, began = open("go", "rb", 0), open("done", "w"), 0
def wait_for_turn(_):
    global began
    print(time.perf_counter() - began, file=done, flush=True)
    go.read(1)
    began = time.perf_counter()
get_ipython().events.register("post_run_cell", wait_for_turn)"""
"""A notebook's first cell. Its hook runs after perfnb's, so that all of perfnb's work is on the clock."""
Figures = dict[int, float]


@contextmanager
def kernel_with(workload: Workload) -> Iterator[tuple[Any, Path]]:
    """The work has run once, so that imports are done and allocators are warm."""
    with tempfile.TemporaryDirectory() as folder, fresh_kernel(cwd=folder) as client:
        Path(folder, "workload.py").write_text(workload.module)
        run(client, f"import time, workload\n{CALL}\nworkload.out = None")
        yield client, Path(folder)


def by_peer(name: str, folder: Path) -> tuple[float, Figures]:
    done = subprocess.run([sys.executable, PEERS, name], cwd=folder, stdout=subprocess.PIPE, check=True)
    seconds, figures = json.loads(done.stdout)
    return seconds, {int(line): figure for line, figure in figures.items()}


def by_watch(client: Any, folder: Path) -> list[dict[str, Any]]:
    run(client, "%perfwatch on")
    run(client, CALL)
    run(client, "%perfwatch off")
    run(client, "%perfreport --quiet --export watched.json")
    return json.loads((folder / "watched.json").read_text())["profile"]["lines"]["rows"]


def by_check(client: Any, folder: Path, flags: str) -> list[dict[str, Any]]:
    run(client, f"%%perfcheck {flags} --export checked.json\n{CALL}")
    (variant,) = json.loads((folder / "checked.json").read_text())["checks"][0]["measurement"]["variants"]
    return variant["lines"]["rows"]


def summed(rows: list[dict[str, Any]], suffix: str) -> Counter[int]:
    """By line of the workload: the sum of the fields whose names end so."""
    found: Counter[int] = Counter()
    for row in (each for each in rows if each["file"].endswith("workload.py")):
        found[row["line"]] += sum(figure for key, figure in row.items() if key.endswith(suffix))
    return found


def _shares(figures: list[float]) -> list[float]:
    return [100 * each / (sum(figures) or 1) for each in figures]


def _clocked(client: Any) -> list[float]:
    """The times of the last run's lines, by the clock between them."""
    return [after - before for before, after in pairwise(value(client, "workload.marks"))]


def _error(figures: list[float], truth: list[float]) -> float:
    """The largest error of a line's share, in points."""
    return max(abs(a - b) for a, b in zip(_shares(figures), _shares(truth), strict=True))


def _typical(runs: list[list[float]]) -> list[float]:
    """Each line's median share."""
    return [statistics.median(each) for each in zip(*map(_shares, runs), strict=True)]


class Errors(NamedTuple):
    """The largest error of a line's share, in points."""

    typical: float
    """Of its median share, against its median share alone. This shows whether a tool distorts the work."""
    own_clock: float
    """In the worst run, against the clock in that run. This shows whether time goes to the wrong line."""


def share_errors(name: str, workload: Workload, options: argparse.Namespace) -> dict[str, Errors]:
    runs: dict[str, list[list[float]]] = {tool: [] for tool in (ALONE, *TOOLS, CONTROL)}
    own_clock = dict.fromkeys(runs, 0.0)
    order, watched = random.Random(0), Counter[int]()

    def in_order(figures: Figures) -> list[float]:
        return [figures.get(line, 0) for line in workload.numbers]

    with kernel_with(workload) as (client, folder):
        # In a shuffled order, since what one run leaves in the heap changes the next.
        for tool in (each for _ in range(options.rounds) for each in order.sample(list(runs), len(runs))):
            if tool == "%perfwatch":  # its report adds up all the runs
                before, watched = watched, summed(by_watch(client, folder), "_seconds")
                found = in_order(watched - before)
            elif tool == "a check":
                found = in_order(summed(by_check(client, folder, "--once"), "_seconds"))
            else:
                run(client, CALL)
                found = _clocked(client)
            runs[tool].append(found)
            own_clock[tool] = max(own_clock[tool], _error(found, _clocked(client)))
        peers = {tool: by_peer(peer, folder) for tool, peer in TIME_PEERS.items() if options.peers}
    alone = runs.pop(ALONE)
    truth, seconds = _typical(alone), statistics.median(map(sum, alone))
    runs |= {tool: [in_order(figures)] for tool, (_, figures) in peers.items()}
    print(f"{name}, {seconds:.2f} s\n  {ALONE:<14}{_row(truth)}")
    errors = {}
    for tool, each in runs.items():
        errors[tool] = Errors(_error(_typical(each), truth), own_clock.get(tool, 0.0))
        said = f"off by {errors[tool].typical:.1f}"
        if tool in peers:
            said += f", at {peers[tool][0] / seconds:.2f}× the time"
        else:
            singles = [_error(found, truth) for found in each]
            said += f"; single runs by {statistics.median(singles):.1f}, at worst {max(singles):.1f}"
        said += f"; from their own clock at worst {own_clock[tool]:.1f}" if tool in TOOLS else ""
        print(f"  {tool:<14}{_row(_typical(each))}   {said}", flush=True)
    return errors


def _row(shares: list[float]) -> str:
    return "".join(f"{each:6.1f}" for each in shares)


def shares(targets: Targets, options: argparse.Namespace) -> None:
    errors = [share_errors(name, each, options) for name, each in MIXED.items() if options.k in name]
    worst = {tool: max(each[tool].typical for each in errors) for tool in errors[0]}
    peers = "".join(f"; {tool} {worst[tool]:.1f}" for tool in (CONTROL, *TIME_PEERS) if tool in worst)
    for tool in TOOLS:
        both = max(sum(each[tool]) for each in errors)
        detail = f"off by at most {worst[tool]:.1f} points in {len(errors)} workloads{peers}"
        detail += f". With its worst run's error against the clock in that run added, {both:.1f}"
        targets.show(f"{tool}: each line's share within 5 points", both <= 5, detail)


def allocations(targets: Targets, options: argparse.Namespace) -> None:
    with kernel_with(ALLOCATING) as (client, folder):
        rows = {"%perfwatch": by_watch(client, folder)}
        for tool, flags in (("a check", ""), ("--once", "--once")):
            run(client, "workload.out = None")
            rows[tool] = by_check(client, folder, flags)
        peers = {tool: by_peer(peer, folder)[1] for tool, peer in MEMORY_PEERS.items() if options.peers}
    peaks = {tool: summed(each, "peak_bytes") for tool, each in rows.items()} | peers
    first, *numbers, last = ALLOCATING.numbers
    planted = dict(zip(numbers, PLANTED, strict=True))
    print(f"{'peak in MB':<34}{''.join(f'{tool:>12}' for tool in peaks)}")
    for line, each in planted.items():
        label = f"{each.library}, {each.size / 1e6:.0f} MB, {'kept' if each.is_kept else 'temporary'}"
        print(f"{label:<34}{''.join(f'{found.get(line, 0) / 1e6:12.1f}' for found in peaks.values())}")
    close = {
        tool: sum(abs(found.get(line, 0) / each.size - 1) <= 0.2 for line, each in planted.items())
        for tool, found in peaks.items()
    }
    others = "".join(f"; {tool} {close[tool]}" for tool in peers)
    for tool, found in rows.items():
        left = summed(found, "retained_bytes")
        right = sum(abs(left[line] / each.size - each.is_kept) <= 0.2 for line, each in planted.items())
        holds = close[tool] == right == len(planted) and not (peaks[tool][first] or peaks[tool][last])
        detail = f"{close[tool]} of {len(planted)} peaks{others}. What is left is right for {right}"
        targets.show(f"{tool}: each planted allocation on its own line, within 20%", holds, detail)


def _cells() -> list[str]:
    """The mixed workloads as a notebook, with a cell for each line. The last one's set-up serves them all."""
    setups = sorted((each.setup for each in MIXED.values()), key=len)
    assert all(each.startswith(DATA) for each in setups)
    return [setups[-1], *(line for each in MIXED.values() for line in each.lines)]


def _show_ratio(targets: Targets, tool: str, pairs: list[tuple[float, float]]) -> None:
    """The ratio of the total times. Its interval comes from resampling the pairs."""

    def ratio(chosen: list[tuple[float, float]]) -> float:
        return sum(observed for _, observed in chosen) / sum(plain for plain, _ in chosen)

    draw, plain = random.Random(0), statistics.fmean(plain for plain, _ in pairs)
    low, *_, high = statistics.quantiles(
        (ratio(draw.choices(pairs, k=len(pairs))) for _ in range(2000)), n=40
    )
    detail = f"{ratio(pairs):.3f}× (95%: {low:.3f} to {high:.3f}) of {plain:.1f} s, in {len(pairs)} pairs"
    targets.show(f"{tool}: at most 1.05× the plain notebook", ratio(pairs) <= 1.05, detail)


@contextmanager
def _waiting_notebook(*command: str) -> Iterator[Callable[[], float]]:
    """Start a command on the notebook. Yields a function that lets its next cell run, and gives its time.

    That time is by the notebook's own clock, and includes all that lies between the cell and its neighbours.
    """
    with tempfile.TemporaryDirectory() as folder:
        for name in ("go", "done"):
            os.mkfifo(Path(folder, name))
        cells = [TAKING_TURNS, *_cells()]
        notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(each) for each in cells])
        nbformat.write(notebook, Path(folder, "work.ipynb"))
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with (
            subprocess.Popen([sys.executable, *command, "work.ipynb"], cwd=folder, **quiet),
            open(Path(folder, "go"), "wb", 0) as go,
            open(Path(folder, "done")) as done,
        ):

            def next_cell() -> float:
                go.write(b"!")
                return float(done.readline())

            done.readline()
            yield next_cell


def profile_cost(targets: Targets, options: argparse.Namespace) -> None:
    """Both commands start a kernel and run each cell once. They take turns, since the machine drifts."""
    pairs = []
    for pair in range(options.pairs):
        with (
            _waiting_notebook("-c", "from nbclient.cli import main; main()") as plain,
            _waiting_notebook("-m", "perfnb", "profile") as profiled,
        ):
            seconds = dict.fromkeys((plain, profiled), 0.0)
            for turn in range(pair, pair + len(_cells())):
                for next_cell in (plain, profiled)[:: -1 if turn % 2 else 1]:
                    seconds[next_cell] += next_cell()
        pairs.append((seconds[plain], seconds[profiled]))
    _show_ratio(targets, "perfnb profile", pairs)


def _off_and_on(
    client: Any, cell: str, turn: int, runs: int = 1, with_start: bool = False
) -> tuple[float, float]:
    """The first cell after the switch starts the watcher's threads. A notebook pays for that once."""
    seconds = {}
    for state in ("off", "on")[:: -1 if turn % 2 else 1]:
        run(client, f"%perfwatch {state}")
        if not with_start:
            run(client, "pass")
        seconds[state] = statistics.median(run(client, cell)[0] for _ in range(runs))
    return seconds["off"], seconds["on"]


def watch_cost(targets: Targets, options: argparse.Namespace) -> None:
    setup, *cells = _cells()
    with fresh_kernel() as client:
        for cell in (setup, *cells):
            run(client, cell)
        pairs = []
        for pair in range(options.pairs):
            times = [
                _off_and_on(client, cell, pair + index, with_start=not index)
                for index, cell in enumerate(cells)
            ]
            pairs.append((sum(off for off, _ in times), sum(on for _, on in times)))
        empty = [_off_and_on(client, "pass", turn, runs=7) for turn in range(60)]
    _show_ratio(targets, "%perfwatch", pairs)
    added, plain = (
        statistics.median(on - off for off, on in empty),
        statistics.median(off for off, _ in empty),
    )
    detail = f"{1e3 * added:+.2f} ms on {1e3 * plain:.2f} ms, with pandas, Arrow and polars loaded"
    targets.show("a watched empty cell: at most 2 ms slower", added <= 0.002, detail)


PARTS = {"shares": shares, "allocations": allocations, "profile": profile_cost, "watch": watch_cost}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--part", action="append", choices=list(PARTS), help="only this part; may be repeated"
    )
    parser.add_argument(
        "--pairs", type=int, default=40, help="of a plain and an observed run; an even number"
    )
    parser.add_argument("--rounds", type=int, default=15, help="of each workload, in shares")
    parser.add_argument("-k", default="", help="in shares, only the workloads with this in their name")
    parser.add_argument("--no-peers", dest="peers", action="store_false")
    options, targets = parser.parse_args(), Targets()
    for part in options.part or PARTS:
        PARTS[part](targets, options)
    return targets.exit_status


if __name__ == "__main__":
    sys.exit(main())
