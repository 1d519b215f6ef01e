"""Whether `perfnb check --against` stays quiet on unchanged code and catches a 20% slowdown, under load.

Run it with `make bench`. It exits 1 if a target is missed.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import nbformat
from harness import Targets, loaded_machine

import perfnb

LIBRARY = """from itertools import repeat


def checksum(step):
    total = 0
    for number in repeat(step, {turns}):
        total = (total + number) % {modulus}
    return total
"""
# 250 turns leave the total as it was, so a slower library gives the same result.
BASE = {"turns": 5001, "modulus": 250}
CHANGES = {
    "unchanged": BASE,
    "20% slower": BASE | {"turns": 6001},
    "faster but wrong": BASE | {"turns": 2502},
}
CELLS = (
    "%load_ext perfnb\nimport sys; sys.path.insert(0, 'src')\nimport library",
    "%%perfcheck work\nlibrary.checksum(3)",
)
OUTCOMES = {"unchanged": (0, []), "20% slower": (1, ["against time"]), "faster but wrong": (1, ["outputs"])}


def make_repository(folder: Path) -> None:
    (folder / "src").mkdir()
    (folder / "src/library.py").write_text(LIBRARY.format(**BASE))
    cells = [nbformat.v4.new_code_cell(source) for source in CELLS]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), folder / "work.ipynb")
    git = ["git", "-c", "user.name=a", "-c", "user.email=a@example.invalid", "-c", "commit.gpgsign=false"]
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "base"]):
        subprocess.run([*git, *arguments], cwd=folder, check=True)


class Trial(NamedTuple):
    is_right: bool
    ratio: float
    pairs: int
    seconds: float


def trial(folder: Path, change: str, *, verbose: bool) -> Trial:
    """--strict, so that an inconclusive run of unchanged code counts as a miss."""
    (folder / "src/library.py").write_text(LIBRARY.format(**CHANGES[change]))
    report, began = folder.parent / "report.json", time.perf_counter()
    command = [sys.executable, "-m", "perfnb", "check", "work.ipynb", "--against", "HEAD", "--strict"]
    done = subprocess.run([*command, "-o", report], cwd=folder, capture_output=True, text=True)
    seconds = time.perf_counter() - began
    if done.returncode not in (0, 1):
        raise SystemExit(done.stdout + done.stderr)
    compared = perfnb.load(report)["work vs HEAD"]
    row, failed = compared.comparisons.iloc[0], list(compared.findings.query("status == 'fail'")["rule"])
    old_calls, new_calls = compared.metrics["syscalls"]  # NaN, where they were not traced, equals nothing
    is_right = (done.returncode, failed) == OUTCOMES[change] and old_calls == new_calls
    is_right &= "faster" not in change or row.ratio < 1
    if verbose or not is_right:
        print(
            f"  {change}: {compared.status}, {row.ratio:.3f} ({row.low:.3f} to {row.high:.3f}), "
            f"{row.pairs} pairs, {old_calls} and {new_calls} syscalls, {seconds:.0f} s",
            flush=True,
        )
    return Trial(is_right, row.ratio, row.pairs, seconds)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--runs", type=int, default=20, help="of the first two changes; the third gets a tenth"
    )
    # The two kernels take turns, so with fewer they would always find a free core.
    parser.add_argument(
        "--load", type=int, default=os.cpu_count(), help="loading processes (default: one for each core)"
    )
    parser.add_argument("--verbose", action="store_true", help="print every run")
    options, targets = parser.parse_args(), Targets()
    with tempfile.TemporaryDirectory() as name, loaded_machine(options.load):
        (folder := Path(name, "repository")).mkdir()
        make_repository(folder)
        for change in CHANGES:
            runs = max(1, options.runs // 10) if "wrong" in change else options.runs
            trials = [trial(folder, change, verbose=options.verbose) for _ in range(runs)]
            right, ratios, pairs, seconds = zip(*trials, strict=True)
            targets.show(
                f"{change}: every run {'passes' if change == 'unchanged' else 'fails'}, "
                f"beside {options.load} loading processes on {os.cpu_count()} cores",
                all(right),
                f"{sum(right)} of {runs}; ratios {min(ratios):.3f} to {max(ratios):.3f}; "
                f"{min(pairs)} to {max(pairs)} process pairs; typically {statistics.median(seconds):.0f} s",
            )
    return targets.exit_status


if __name__ == "__main__":
    raise SystemExit(main())
