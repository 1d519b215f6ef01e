"""Does a checked cell leave the notebook as the plain cell does, whatever the library?

Each case in `cells/` runs in two kernels, each in a folder of its own: plainly in one, which never loads
perfnb, and checked in the other. Of two variants, the plain kernel runs only the last. Then their output,
variables and files are compared, and a probe of what the library does next. It exits 1 if any case differs.

    python benchmarks/differential.py
    python benchmarks/differential.py -k duckdb "sqlite3: two ways"
    python benchmarks/differential.py --sample 40 --seed 1
    python benchmarks/differential.py --against plain    # a control: no case may differ
    python benchmarks/differential.py --against twice    # a control: a rerun that is not undone must show
"""

import argparse
import contextlib
import itertools
import json
import os
import re
import sys
import tempfile
from collections import Counter, deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import corpus
from corpus import Case
from harness import EVIDENCE, Targets, fresh_kernel, printed, run

WITNESS = "__import__('differential_witness')"
CELLS: dict[str, Callable[[Case], list[str]]] = {
    # The timing is not on trial, so a wide margin ends it early.
    "checked": lambda case: [case.checked("--warn --margin 90%")],
    "plain": lambda case: [case.cell],
    "twice": lambda case: [f"{case.baseline or case.cell}\npass", case.cell],
}
ERROR = "the error"
Facts = dict[str, tuple[str, str]]
"""For each thing compared, its digest and a glimpse of it."""


class Trial(NamedTuple):
    case: Case
    differences: list[str]
    reruns_in: str
    """Where the reruns happened, or that there were none."""


def perform(client: Any, case: Case, cells: list[str], parent: str) -> tuple[Facts, dict[str, Any] | None]:
    """All that the cells showed and left, and the measurement of their check."""
    try:
        run(client, f"{WITNESS}.begin({tempfile.mkdtemp(dir=parent)!r})")
        run(client, case.before)
        messages = [message for cell in cells for message in run(client, cell, timeout=180)[1]]
        said = printed(run(client, f"{WITNESS}.testify({case.probes!r}, {case.unstable_files!r})")[1])
    except (RuntimeError, TimeoutError) as error:
        return {ERROR: (repr(error), repr(error))}, None
    facts = {name: tuple(pair) for name, pair in json.loads(said).items()}
    facts["the printed output"] = printed(messages), repr(printed(messages)[:80])
    shown, measurement = [], None
    for content in (message["content"] for message in messages):
        data = content.get("data", {})
        if EVIDENCE in data:
            measurement = data[EVIDENCE]["checks"][0]["measurement"]
        elif data and not content.get("transient"):  # which is perfnb's line of progress
            shown.append((re.sub(r"0x[0-9a-f]{6,}", "", data["text/plain"]), data.get("image/png")))
    facts["the values and figures shown"] = repr(shown), repr(shown)[:80]
    return facts, measurement


def differences(expected: Facts, got: Facts) -> list[str]:
    if ERROR in expected or ERROR in got:
        sides = {"the plain cell": expected, "the other": got}
        return [f"{side} raised {facts[ERROR][1]}" for side, facts in sides.items() if ERROR in facts]
    absent = ("", "absent")
    pairs = {name: (expected.get(name, absent), got.get(name, absent)) for name in expected | got}
    return [f"{name} is {new[1]}, not {old[1]}" for name, (old, new) in pairs.items() if old[0] != new[0]]


def trials_until_one_differs(waiting: deque[Case], against: str) -> Iterator[Trial]:
    """Run one library's cases in a new pair of kernels. After a difference the two are no longer alike."""
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        both = stack.enter_context(ThreadPoolExecutor(2))
        plain = stack.enter_context(fresh_kernel(extension=False, cwd=folder))
        other = stack.enter_context(fresh_kernel(extension=against == "checked", cwd=folder))
        list(both.map(run, (plain, other), [f"{waiting[0].imports}\n{WITNESS};"] * 2))
        while waiting:
            case = waiting.popleft()
            expected = both.submit(perform, plain, case, [case.cell], folder)
            facts, measurement = perform(other, case, CELLS[against](case), folder)
            found = differences(expected.result()[0], facts)
            if against == "checked" and not measurement and not found:
                found = ["no card was shown"]
            yield Trial(case, found, place_of_reruns(measurement))
            if found:
                return


def place_of_reruns(measurement: dict[str, Any] | None) -> str:
    if not measurement:
        return "no check"
    return "ran once" if measurement.get("ran_once") else measurement.get("reruns_in") or "kernel"


def trials_of(cases: list[Case], against: str) -> Iterator[Trial]:
    for _, own in itertools.groupby(cases, lambda case: case.library):
        waiting = deque(own)
        while waiting:
            yield from trials_until_one_differs(waiting, against)


def show_breadth(targets: Targets, cases: list[Case]) -> None:
    libraries = {case.library for case in cases} - {"stdlib"}
    adapters = {path.stem for path in (corpus.FOLDER.parent / "perfnb" / "adapters").glob("*.py")}
    counts = {
        "cells": (len(cases), 200),
        "cells that change state": (sum(case.group == "changes" for case in cases), 50),
        "libraries": (len(libraries), 25),
        "libraries with no adapter": (len(libraries - adapters), 10),
    }
    for what, (count, least) in counts.items():
        targets.show(f"at least {least} {what}", count >= least, str(count))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    corpus.add_selection(parser)
    parser.add_argument(
        "--against", choices=CELLS, default="checked", help="how the second kernel runs a cell"
    )
    options, targets, trials = parser.parse_args(), Targets(), []
    paths = [*filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)), str(corpus.FOLDER)]
    os.environ.update(PYTHONHASHSEED="0", PYTHONPATH=os.pathsep.join(map(os.path.abspath, paths)))
    cases = corpus.selected(options)
    for trial in trials_of(cases, options.against):
        trials.append(trial)
        heading = f"{'DIFFERS' if trial.differences else 'same':<8}{trial.case.label} ({trial.reruns_in})"
        print(heading, *trial.differences, sep="\n          ", flush=True)
    print(f"\nWhere the reruns happened: {dict(Counter(trial.reruns_in for trial in trials).most_common())}")
    if not options.k and not options.sample:
        show_breadth(targets, cases)
    differing = sum(bool(trial.differences) for trial in trials)
    pairs = sum(bool(case.baseline) for case in cases)
    detail = f"{differing} of {len(cases)} differ; {pairs} have two variants"
    targets.show("no cell differs", bool(cases) and not differing, detail)
    return targets.exit_status


if __name__ == "__main__":
    sys.exit(main())
