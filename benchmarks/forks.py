"""Whether times from a forked copy agree with the kernel's, and whether its verdicts are as good.

The same work is checked in the kernel, in one copy and in fresh copies, in turn. A machine's speed drifts, so
each figure is the median ratio within a round. The times want a quiet machine; the verdicts load it.
Where fresh copies give a range in place of a time, the kernel's time is held against its nearest point.
"""

import argparse
import statistics
import sys
from collections.abc import Iterator
from typing import Any

from harness import Targets, checked, fresh_kernel, loaded_machine, run
from verdicts import share, summary, verdicts

BEFORE = "import cachetools, itertools, math; tickets = (n for n in itertools.count())"
PLACES = {
    "kernel": "math.sqrt; ticket = abs(1)",
    "copy": "cachetools.LRUCache; ticket = abs(1)",
    "fresh copies": "cachetools.LRUCache; ticket = next(tickets)",
}
"""A line of next to no cost that sends a cell's reruns there. cachetools has no adapter."""
CONTROL = "the kernel again"
"""Shows how much of a difference is the machine's."""
ROUNDS_OF_A_KERNEL = 3

DATA = """
import sqlite3, numpy as np, pandas as pd
rng = np.random.default_rng(0)
levels = rng.random(2_000_000)
sales = pd.DataFrame({"shop": rng.integers(0, 500, 200_000), "amount": rng.random(200_000)})
few, many = sales.head(100).copy(), pd.concat([sales] * 10, ignore_index=True)
con = sqlite3.connect(":memory:")
sales.head(30_000).to_sql("sales", con)
"""
WORK = {
    "a 10 µs cell": "total = sum(range(700))",
    "a Python loop": "total = 0\nfor i in repeat(3, 100_000):\n    total = (total + i) % 251",
    "NumPy in place": "np.sqrt(levels, out=levels);",
    "pandas": "means = sales.groupby('shop')['amount'].mean()",
    "large temporaries": "norm = np.sqrt((levels * levels + 1).sum())",
    "pandas, 100 rows": "means = few.groupby('shop')['amount'].mean()",
    "NumPy, reading": "total = levels.sum()",
    "pandas, 2 million rows": "means = many.groupby('shop')['amount'].mean()",
    "sorting": "top = sales.sort_values('amount').tail()",
    "sqlite3": "sums = con.execute('select sum(amount) from sales group by shop').fetchall()",
}
TURNS = {"copy": 2000, "fresh copies": 20_000}
"""Of the verdicts' loop. Fresh copies may give the shorter one only a range."""


def checks_in_turn(name: str, rounds: int) -> Iterator[tuple[str, dict[str, Any]]]:
    """A process has biases of its own, such as its heap's history, so every few rounds get a new kernel."""
    places = [*PLACES, CONTROL]
    for start in range(0, rounds, ROUNDS_OF_A_KERNEL):
        with fresh_kernel() as client:
            run(client, BEFORE + DATA)
            for turn in range(start, min(rounds, start + ROUNDS_OF_A_KERNEL)):
                for place in [*places, *places][turn % len(places) :][: len(places)]:
                    first_line = PLACES.get(place, PLACES["kernel"])
                    yield place, checked(client, f"%%perfcheck\n{first_line}\n{WORK[name]}")[1]


def compare_times(targets: Targets, name: str, rounds: int) -> None:
    strays = set()
    times: dict[str, list[dict[str, Any]]] = {place: [] for place in (*PLACES, CONTROL)}
    for place, check in checks_in_turn(name, rounds):
        (figures,) = check["figures"].values()
        times[place].append(figures["time"])
        if (found := check["measurement"].get("reruns_in")) != (place if place in PLACES else "kernel"):
            strays.add(f"; the reruns meant for {place!r} were in {found!r}")
            strays.update(f"; {cause}" for cause in check["measurement"]["ran_once"])
    kernel = [each["value"] for each in times.pop("kernel")]
    for place, found in times.items():
        pairs = list(zip(found, kernel, strict=True))
        ratios = [nearest(ours, theirs) / theirs for ours, theirs in pairs]
        ratio = statistics.median(ratios)
        spread = f"{ratio:.3f}× ({min(ratios):.2f} to {max(ratios):.2f})"
        if place == CONTROL:
            print(f"{name}, {place}: {spread}", flush=True)
            continue
        targets.show(
            f"{name}, {place}: within 10% of the kernel's time",
            abs(ratio - 1) <= 0.1 and not strays,
            f"{spread} of {statistics.median(kernel) * 1e6:,.1f} µs{describe(pairs)}"
            + "".join(sorted(strays)),
        )


def nearest(figure: dict[str, Any], seconds: float) -> float:
    is_range = figure["basis"] == "range"
    return min(max(seconds, figure["low"]), figure["high"]) if is_range else figure["value"]


def describe(pairs: list[tuple[dict[str, Any], float]]) -> str:
    """The ranges and the times apart, so that neither can hide a miss of the other."""
    ranges = [
        (ours["low"] / theirs, ours["high"] / theirs) for ours, theirs in pairs if ours["basis"] == "range"
    ]
    single = [ours["value"] / theirs for ours, theirs in pairs if ours["basis"] != "range"]
    if not ranges:
        return ""
    low, high = map(statistics.median, zip(*ranges, strict=True))
    return f"; {len(ranges)} were ranges, of {low:.2f} to {high:.2f}×" + (
        f"; the others were {statistics.median(single):.2f}×" if single else ""
    )


def compare_verdicts(targets: Targets, place: str, trials: int) -> None:
    same, five = (
        verdicts(trials, change, before=BEFORE, first_line=PLACES[place], reruns_in=place, turns=TURNS[place])
        for change in (0, 0.05)
    )
    quiet = share(same, "false alarm") <= 0.01 and not share(same, "elsewhere")
    targets.show(f"identical code, {place}: at most 1% false alarms", quiet, summary(same))
    targets.show(f"a 5% change, {place}: at least 95% caught", share(five, "caught") >= 0.95, summary(five))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15, help="for each kind of work; 0 skips the times")
    parser.add_argument("--trials", type=int, default=100, help="for each verdict figure; 0 skips them")
    parser.add_argument("--fresh-trials", type=int, default=20, help="the same in fresh copies")
    parser.add_argument("--load", type=int, default=1, help="the number of loading processes")
    parser.add_argument("--work", nargs="+", choices=WORK, default=WORK, metavar="NAME", help="only these")
    options, targets = parser.parse_args(), Targets()
    for name in options.work if options.rounds else ():
        compare_times(targets, name, options.rounds)
    with loaded_machine(options.load):
        for place, trials in (("copy", options.trials), ("fresh copies", options.fresh_trials)):
            if trials:
                compare_verdicts(targets, place, trials)
    return targets.exit_status


if __name__ == "__main__":
    sys.exit(main())
