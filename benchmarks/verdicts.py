"""How often the verdict is wrong, and how soon it comes, beside its peers on a loaded machine.

Run it with `make bench`, while nothing else is using the machine. It exits 1 if a target is missed.
"""

import argparse
import statistics
import sys
from collections import Counter

import peers
from harness import Targets, checked, fresh_kernel, loaded_machine, run, value

WORK = "total = 0\nfor i in repeat(3, {turns}):\n    total = (total + i) % 251"
TURNS = 2000
CHANGES = (0.0, 0.05, 0.02)


def work(change: float, turns: int = TURNS) -> str:
    return WORK.format(turns=round(turns * (1 + change)))


def verdicts(
    trials: int,
    change: float,
    flags: str = "",
    *,
    before: str = "",
    first_line: str = "",
    reruns_in: str = "kernel",
    turns: int = TURNS,
) -> list[tuple[str, float]]:
    """Compare a loop with the same loop made longer. Half the trials put the longer one first.

    Each variant starts with ``first_line``. A trial not rerun in ``reruns_in`` counts as "elsewhere".
    """
    found = []
    for start in range(0, trials, 20):  # a process has biases of its own, so use several
        with fresh_kernel() as client:
            run(client, before)
            for trial in range(start, min(trials, start + 20)):
                old, new = (work(each, turns) for each in ((change, 0) if trial % 2 else (0, change)))
                body = f"# variant: old\n{first_line}\n{old}\n# variant: new\n{first_line}\n{new}"
                seconds, check = checked(client, f"%%perfcheck --no-compare {flags}\n{body}")
                if check["measurement"].get("reruns_in") != reruns_in:
                    found.append(("elsewhere", seconds))
                    continue
                verdict = check["comparisons"][0]["verdict"]
                if verdict in ("faster", "slower"):
                    right = (verdict == "faster") == bool(trial % 2)
                    verdict = "false alarm" if not change else "caught" if right else "reversed"
                found.append((verdict, seconds))
    return found


def summary(found: list[tuple[str, float]]) -> str:
    return f"{dict(Counter(verdict for verdict, _ in found))}, median {median_seconds(found):.2f} s"


def median_seconds(found: list[tuple[str, float]]) -> float:
    return statistics.median(seconds for _, seconds in found)


def share(found: list[tuple[str, float]], verdict: str, within: float = float("inf")) -> float:
    return sum(each == verdict and seconds <= within for each, seconds in found) / len(found)


def against_peers(targets: Targets, rounds: int, own_seconds: float) -> None:
    for name, peer in peers.PEERS.items():
        found = peers.verdicts(peer, work, CHANGES, rounds)
        seconds = statistics.median(seconds for each in found.values() for _, seconds in each)
        detail = "; ".join(f"{label}: {dict(Counter(v for v, _ in each))}" for label, each in found.items())
        targets.show(
            f"sooner than {name}",
            own_seconds < seconds,
            f"{own_seconds / seconds:.3f}× its {seconds:.1f} s; {detail}",
        )


def time_to_answer(targets: Targets, kernels: int) -> None:
    """A 10 µs cell under %%timeit, under a kernel's first %%perfcheck, and under its second."""
    timeit, first, later = [], [], []
    for _ in range(5 * kernels):
        with fresh_kernel() as client:
            run(client, "import timeit")
            probes = value(client, "timeit.repeat('sum(range(1000))', number=200, repeat=41)")
            cell = f"sum(range({round(1000 * 10e-6 * 200 / statistics.median(probes))}));"
            ours = [run(client, f"%%perfcheck\n{cell}")[0] for _ in range(2)]
            theirs = run(client, f"found = %timeit -o {cell}")[0]
            # The machine's speed may have changed since the cell was sized.
            if 8e-6 <= value(client, "found.average") <= 12e-6:
                for times, seconds in zip((first, later, timeit), (*ours, theirs), strict=True):
                    times.append(seconds)
        if len(timeit) == kernels:
            break
    peer = statistics.median(timeit)
    for which, times in (("a kernel's first check", first), ("a later check", later)):
        ours = statistics.median(times)
        detail = f"{ours / peer:.3f}×: {ours:.2f} s against {peer:.2f} s"
        targets.show(f"10 µs cell, {which}: at most 0.1× the time of %%timeit", ours <= 0.1 * peer, detail)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--peer-rounds", type=int, default=5, help="each takes over a minute")
    parser.add_argument("--load", type=int, default=1, help="the number of loading processes")
    options, targets = parser.parse_args(), Targets()
    with loaded_machine(options.load):
        for flags in ("", "--margin 1%"):
            same = verdicts(options.trials, 0.0, flags)
            targets.show(
                f"identical code {flags}: at most 1% false alarms",
                share(same, "false alarm") <= 0.01 and not share(same, "elsewhere"),
                summary(same),
            )
        five = verdicts(options.trials, 0.05)
        targets.show("a 5% change: at least 95% caught", share(five, "caught") >= 0.95, summary(five))
        two = verdicts(options.trials, 0.02, "--margin 1%")
        in_time = share(two, "caught", within=2)
        targets.show(
            "a 2% change, --margin 1%: at least 90% caught within 2 s",
            in_time >= 0.9,
            f"{in_time:.0%}; {summary(two)}",
        )
        if options.peer_rounds:
            against_peers(targets, options.peer_rounds, max(median_seconds(five), median_seconds(two)))
        time_to_answer(targets, 5)
    return targets.exit_status


if __name__ == "__main__":
    sys.exit(main())
