"""Whether `perfnb check --against` gives the right answer on a core that three busy loops share with it.

Each run is one gate run over a notebook with a check for each case. The kernels start on any core, and
move to the busy one before the first check. Run it with `make bench`. It exits 1 if a target is missed.
"""

import argparse
import contextlib
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import nbformat
from harness import Targets

import perfnb
from perfnb.model.check import Check, failing_statuses

# 250 turns leave the total as it was, so a slower library gives the same result.
CHECKSUM = """from itertools import repeat


def work():
    total = 0
    for number in repeat(3, {}):
        total = (total + number) % 250
    return total
"""
# The first hash() of an object that caches it does more, and leaves an input to be put back.
HASHING = """class Version:
    def __init__(self, number):
        self.key, self.known = (0, (number, 2, 3), (1, 0), (2, 0), (3, 0), ()), None

    def __hash__(self):
{}


versions = [Version(number) for number in range(500)]


def work():
    for version in versions:
        hash(version)
"""
PLAIN = HASHING.format("        return hash(self.key)")
CACHING = HASHING.format(
    "        if self.known is None:\n            self.known = hash(self.key)\n        return self.known"
)
BASE = CHECKSUM.format(5001)


class Case(NamedTuple):
    part: str
    target: str
    old: str
    new: str
    flags: str = ""
    needed: float = 1.0
    """The share of the runs that must be right."""


CASES = {
    "now_caches": Case("reversed", "a slower hash is never called faster", PLAIN, CACHING, "--no-compare"),
    "once_cached": Case("reversed", "a faster hash is never called slower", CACHING, PLAIN, "--no-compare"),
    "unchanged": Case("unchanged", "unchanged code passes, even with --strict", BASE, BASE),
    "slower_20": Case("20", "a 20% slowdown fails", BASE, CHECKSUM.format(6001)),
    "slower_5": Case("5", "a 5% slowdown fails a 2% threshold", BASE, CHECKSUM.format(5251), needed=0.95),
    "wrong": Case("wrong", "faster but wrong code fails", BASE, CHECKSUM.format(2502)),
}
CONFIG = "[regression.checks]\nslower_5 = { time_threshold_percent = 2 }\n"


def is_right(name: str, check: Check) -> bool:
    verdict = check.comparisons[0].verdict
    failed = [finding.rule for finding in check.findings if finding.status == "fail"]
    if CASES[name].part == "reversed":
        return verdict != ("faster" if name == "now_caches" else "slower")
    if name == "unchanged":
        return check.status not in failing_statuses(strict=True)
    return failed == ["outputs" if name == "wrong" else "against time"]


@contextlib.contextmanager
def busy_core(core: int, loops: int) -> Iterator[None]:
    code = f"import os\nos.sched_setaffinity(0, [{core}])\nwhile True: pass"
    with contextlib.ExitStack() as stack:
        for _ in range(loops):
            stack.callback(stack.enter_context(subprocess.Popen([sys.executable, "-c", code])).kill)
        yield


def make_repository(folder: Path, names: list[str], core: int) -> None:
    cells = [
        f"%load_ext perfnb\nimport os, {', '.join(names)}\nos.sched_setaffinity(0, [{core}])",
        *(f"%%perfcheck {name} {CASES[name].flags}\n{name}.work()" for name in names),
        f"os.sched_setaffinity(0, {os.sched_getaffinity(0)})",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    nbformat.write(notebook, folder / "work.ipynb")
    (folder / "perfnb.toml").write_text(CONFIG)
    for name in names:
        (folder / f"{name}.py").write_text(CASES[name].old)
    git = ["git", "-c", "user.name=a", "-c", "user.email=a@example.invalid", "-c", "commit.gpgsign=false"]
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "base"]):
        subprocess.run([*git, *arguments], cwd=folder, check=True)
    for name in names:
        (folder / f"{name}.py").write_text(CASES[name].new)


def one_run(names: list[str], core: int) -> dict[str, Check]:
    with tempfile.TemporaryDirectory() as home:
        (folder := Path(home, "repository")).mkdir()
        make_repository(folder, names, core)
        report = Path(home, "report.json")
        command = [sys.executable, "-m", "perfnb", "check", "work.ipynb", "--against", "HEAD", "--strict"]
        own_lock = os.environ | {"PERFNB_LOCK": str(Path(home, "lock"))}  # runs do not wait for each other
        done = subprocess.run(
            [*command, "-o", report], cwd=folder, env=own_lock, capture_output=True, text=True
        )
        if done.returncode not in (0, 1):
            raise SystemExit(done.stdout + done.stderr)
        checks = {check.name: check for check in perfnb.load(report).evidence.checks}
    if done.returncode != any(check.status in failing_statuses(strict=True) for check in checks.values()):
        raise SystemExit(f"The exit status {done.returncode} is not that of the checks.\n{done.stdout}")
    return {name: checks[f"{name} vs HEAD"] for name in names}


def described(name: str, check: Check) -> str:
    (row,) = check.comparisons
    return (
        f"  {name}: {check.status}, {row.verdict}, {row.ratio:.3f} ({row.low:.3f} to {row.high:.3f}), "
        f"{row.pairs} pairs"
    )


def summary(checks: list[Check], right: int) -> str:
    rows = [check.comparisons[0] for check in checks]
    ratios, pairs, verdicts = zip(*((row.ratio, row.pairs, row.verdict) for row in rows), strict=True)
    tally = ", ".join(f"{verdicts.count(verdict)} {verdict}" for verdict in sorted(set(verdicts)))
    return (
        f"{right} of {len(checks)}; verdicts: {tally}; ratios {min(ratios):.3f} to {max(ratios):.3f}; "
        f"{min(pairs)} to {max(pairs)} process pairs, typically {statistics.median(pairs):g}"
    )


def main() -> int:
    parts = list(dict.fromkeys(case.part for case in CASES.values()))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts, help="default: all")
    parser.add_argument("--runs", type=int, default=20, help="of each part; wrong gets a tenth")
    parser.add_argument("--load", type=int, default=3, help="busy loops on the checks' core")
    parser.add_argument(
        "--jobs", type=int, default=4, help="gate runs at once, which add to each other's load"
    )
    parser.add_argument("--verbose", action="store_true", help="print every run")
    options, targets, began = parser.parse_args(), Targets(), time.perf_counter()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each of hundreds of kernels compiles perfnb
    core = max(os.sched_getaffinity(0))
    runs = {
        name: math.ceil(options.runs / 10) if name == "wrong" else options.runs
        for name, case in CASES.items()
        if case.part in options.parts
    }
    plans = [[name for name in runs if number < runs[name]] for number in range(max(runs.values()))]
    found: dict[str, list[Check]] = {name: [] for name in runs}
    with busy_core(core, options.load), ThreadPoolExecutor(options.jobs) as pool:
        for checks in pool.map(lambda names: one_run(names, core), plans):
            for name, check in checks.items():
                found[name].append(check)
                if options.verbose or not is_right(name, check):
                    print(described(name, check), flush=True)
    for name, checks in found.items():
        right = sum(is_right(name, check) for check in checks)
        holds = right >= math.ceil(CASES[name].needed * len(checks))
        targets.show(f"{CASES[name].target}, beside {options.load} busy loops", holds, summary(checks, right))
    print(f"{len(plans)} gate runs, {options.jobs} at once, took {time.perf_counter() - began:.0f} s")
    return targets.exit_status


if __name__ == "__main__":
    raise SystemExit(main())
