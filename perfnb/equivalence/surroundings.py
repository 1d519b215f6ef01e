"""Comparing what two runs leave around them: the environment variables, and the files that are gone."""

import os
import re
from collections.abc import Iterator

from perfnb.equivalence.results import RealRun, Results
from perfnb.model.reasons import Kind, Reason
from perfnb.sandbox.bytecode import mentions

_SETS_ENVIRONMENT = frozenset(("environ", "load_dotenv"))
_THREAD_SETTING = re.compile(r"_THREADS$|^(?:KMP|OMP)_")
"""A rewrite may well consist of setting one of these."""


def differing_surroundings(results: Results, baseline: RealRun, candidate: RealRun) -> Iterator[Reason]:
    written = {file.path for run in results.runs if run is not candidate for file in run.files}
    for run, other in ((baseline, candidate), (candidate, baseline)):
        if paths := run.removed - other.removed - (written if run is candidate else set()):
            yield Reason(Kind.OWN_REMOVAL, run.workload.name, os.path.basename(min(paths)))
    code = results.sandbox.walk.code
    # Libraries set variables for themselves, which says nothing about the variants.
    if _SETS_ENVIRONMENT & code.attributes.union(*(mentions(each).loads for each in code.codes)):
        old, new = (results.call(run, _environment) for run in (baseline, candidate))
        if names := [name for name, _ in old.items() ^ new.items() if not _THREAD_SETTING.search(name)]:
            yield Reason(Kind.ENVIRONMENTS_DIFFER, min(names))


def _environment(results: Results, run: RealRun) -> dict[str, str]:
    with results.state_of(run):
        return dict(os.environ)
