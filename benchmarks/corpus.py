"""Reads the cells in `cells/`, which `differential.py` and `rewrites.py` run.

Each file is named for a library's module. Its `imports` come first, and its `after` follows every case.
A case stands under `changes` if it changes state, `reads` if it does not, and `rewrites` if it is a slow
cell and a right rewrite that write no file. Cases share a kernel, so each must work after any of the others.
"""

import argparse
import random
import tomllib
from pathlib import Path
from typing import NamedTuple

FOLDER = Path(__file__).resolve().parent
GROUPS = ("changes", "reads", "rewrites")
SAMPLED_PER_LIBRARY = 4


class Case(NamedTuple):
    library: str
    group: str
    name: str
    imports: str
    probes: tuple[str, ...]
    """Expressions for what the library does next: the case's `after`, then the file's."""
    cell: str
    """The only variant, or the last."""
    before: str = ""
    baseline: str = ""
    """An earlier variant."""
    unstable_files: str = ""
    """A pattern for files whose bytes differ between two plain runs. The probe reads them instead."""

    @property
    def label(self) -> str:
        return f"{self.library}: {self.name}"

    def checked(self, flags: str = "") -> str:
        variants = f"# variant: old\n{self.baseline}\n# variant: new\n" if self.baseline else ""
        return f"%%perfcheck {flags}\n{variants}{self.cell}"


def read_library(path: Path) -> list[Case]:
    data = tomllib.loads(path.read_text(encoding="utf-8"))
    cases = []
    for group in GROUPS:
        for name, fields in data.get(group, {}).items():
            probes = tuple(filter(None, (fields.pop("after", ""), data["after"])))
            cases.append(Case(path.stem, group, name, data["imports"], probes, **fields))
    return cases


def add_selection(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-k", nargs="+", metavar="TEXT", help="only cases with one of these in their label")
    parser.add_argument("--sample", type=int, metavar="N", help="only N cases, a few from each library drawn")
    parser.add_argument("--seed", type=int, default=0, help="for the sample")


def selected(options: argparse.Namespace, groups: tuple[str, ...] = GROUPS) -> list[Case]:
    """The chosen cases, with each library's together."""
    libraries = [
        [
            case
            for case in read_library(path)
            if case.group in groups and any(text in case.label for text in options.k or [""])
        ]
        for path in sorted((FOLDER / "cells").glob("*.toml"))
    ]
    if options.sample:  # starting a library's kernels costs more than its cases do
        chance = random.Random(options.seed)
        chance.shuffle(libraries)
        libraries = [chance.sample(cases, min(len(cases), SAMPLED_PER_LIBRARY)) for cases in libraries]
    return [case for cases in libraries for case in cases][: options.sample]
