"""How soon a verdict comes on slow code, and how sharp it is on quick code. It wants a quiet machine.

Name the parts to run, or none for all. It exits 1 if a target is missed.
"""

import statistics
import sys
from typing import Any

import verdicts
from harness import Part, Targets, checked, fresh_kernel, loaded_machine, run, run_parts

README_DATA = """import numpy as np, pandas as pd
df = pd.DataFrame({"key": np.arange(200_000) % 100, "x": np.random.rand(200_000)})"""
README_CELL = """%%perfcheck totals --expect faster --budget syscalls<=200
keys = df["key"].to_numpy()
# variant: groupby
out = df.groupby("key")["x"].sum().to_numpy()
# variant: bincount
out = np.bincount(keys, weights=df["x"])"""
INPUTS = "import numpy as np; data = np.random.random(200_000); filled = np.ones(8)"
# Each gives the same result however many turns it takes.
WORK = {
    "a Python loop": ("out = 0\nfor i in repeat(3, {}):\n    out = (out + i) % 3", 1_000_000),
    "NumPy work": ("for _ in repeat(0, {}):\n    out = np.sort(np.sin(data)).max()", 20),
}
IN_PLACE = ("for _ in repeat(0, {}):\n    filled[:] = np.sort(np.sin(data))[:8]", 20)


def readme(targets: Targets, trials: int) -> None:
    """The first check of a kernel, as a reader of the README makes it."""
    widths, times, peers = [], [], []
    for trial in range(2 * trials):
        with fresh_kernel() as client:
            run(client, README_DATA)
            seconds, check = checked(client, README_CELL)
            widths.append(check["comparisons"][0]["high"] / check["comparisons"][0]["low"])
            times.append(seconds)
            if not trial:
                lines = README_CELL.splitlines()
                peers = [run(client, f"%%timeit\n{lines[at]}")[0] for at in (3, 5)]
    width, seconds = statistics.median(widths), statistics.median(times)
    targets.show(
        "the README's comparison: the interval's top over its bottom at most 1.10, within 1.5 s",
        width <= 1.1 and seconds <= 1.5,
        f"{width:.3f} (worst {max(widths):.3f}) in {seconds:.2f} s (worst {max(times):.2f}); "
        f"two %%timeits take {sum(peers):.1f} s",
    )


def compared(
    client: Any, work: tuple[str, int], seconds: float, gain: float, trials: int, *, against_both: bool
) -> tuple[list[float], list[str]]:
    """Each check's time over that of the plain runs just before and after it, and its verdict."""
    template, probe = work
    turns = probe * seconds / min(run(client, template.format(probe))[0] for _ in range(3))
    quick_turns = max(1, round(turns / gain))
    old, new = (template.format(each) for each in (round(quick_turns * gain), quick_turns))

    def plain() -> float:
        return sum(run(client, cell)[0] for cell in (old, new)[: 1 + against_both])

    ratios, found, before = [], [], plain()
    for _ in range(trials):
        took, check = checked(client, f"%%perfcheck\n# variant: old\n{old}\n# variant: new\n{new}")
        after, (comparison,) = plain(), check["comparisons"]
        ratios.append(2 * took / (before + after))
        found.append(f"{comparison['verdict']} with results {comparison['outputs']}")
        before = after
    return ratios, found


def show(targets: Targets, target: str, most: float, ratios: list[float], found: list[str]) -> None:
    holds = statistics.median(ratios) <= most and all(each.startswith("faster") for each in found)
    each = "; ".join(f"{ratio:.2f}×, {verdict}" for ratio, verdict in zip(ratios, found, strict=True))
    targets.show(target, holds, f"{statistics.median(ratios):.2f}× ({each})")


def slow(targets: Targets, trials: int) -> None:
    cases = [(name, work, *size) for name, work in WORK.items() for size in ((1.5, 10), (1.5, 100))]
    cases.append(("a Python loop", WORK["a Python loop"], 8, 10))
    cases.append(("filling an array that holds the answer", IN_PLACE, 1.5, 100))
    for name, work, seconds, gain in cases:
        with fresh_kernel() as client:
            run(client, INPUTS)
            found = compared(client, work, seconds, gain, 1 if seconds > 5 else trials, against_both=False)
        target = f"{name}, {seconds} s and {gain}× quicker: a verdict in at most 3.5× one plain run"
        show(targets, target, 3.5, *found)


def apart(targets: Targets, trials: int) -> None:
    for name, work in WORK.items():
        with fresh_kernel() as client:
            run(client, INPUTS)
            found = compared(client, work, 2, 2, trials, against_both=True)
        show(targets, f"{name}, 2 s against 1 s: a verdict in at most 7× one plain run of each", 7, *found)


def fine(targets: Targets, trials: int) -> None:
    """Its peer is identical code under the same flag, which must raise no alarm."""
    with loaded_machine(1):
        changed = verdicts.verdicts(20 * trials, 0.01, "--margin 0.5%")
        same = verdicts.verdicts(10 * trials, 0.0, "--margin 0.5%")
    caught = verdicts.share(changed, "caught", within=3)
    targets.show(
        "a 1% change, --margin 0.5%, loaded machine: at least 90% caught within 3 s",
        caught >= 0.9,
        f"{caught:.0%}; {verdicts.summary(changed)}",
    )
    holds = verdicts.share(same, "false alarm") <= 0.01
    targets.show("identical code, --margin 0.5%: at most 1% false alarms", holds, verdicts.summary(same))


PARTS: dict[str, Part] = {
    "readme": readme,
    "quick": verdicts.time_to_answer,
    "slow": slow,
    "apart": apart,
    "fine": fine,
}


if __name__ == "__main__":
    sys.exit(run_parts(__doc__, PARTS, "--trials", 3, "the part `fine` makes 20 times as many"))
