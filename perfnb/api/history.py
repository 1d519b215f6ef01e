"""The checks that this process has run, for the explorer."""

from __future__ import annotations

from collections import deque
from typing import NamedTuple

from perfnb.api.project import Project
from perfnb.formats.notebook_copy import abridged
from perfnb.model.check import Check

MAX_CHECKS, MAX_RUNS = 200, 30
_WHOLE_CHECKS = 10  # the rest keep only their first GPU events, of which there may be millions


class Run(NamedTuple):
    """One check in the history. It holds records only, never the user's objects."""

    check: Check
    project: Project


_runs: dict[str, deque[Run]] = {}


def remember(check: Check, project: Project) -> None:
    if check.measurement.machine is None:  # an imported trace
        return
    runs = _runs.pop(check.name, deque(maxlen=MAX_RUNS))
    _runs[check.name] = runs
    names = list(_runs)
    for older in (runs, *(_runs[name] for name in names[-_WHOLE_CHECKS - 1 : -_WHOLE_CHECKS])):
        if older:
            older[-1] = older[-1]._replace(check=abridged(older[-1].check))
    runs.append(Run(check, project))
    for name in names[:-MAX_CHECKS]:
        del _runs[name]


def runs_of(name: str) -> list[Run]:
    """The runs of one check, oldest first."""
    return list(_runs.get(name, ()))


def latest_runs() -> list[Run]:
    """The last run of each check, oldest first."""
    return [runs[-1] for runs in _runs.values()]
