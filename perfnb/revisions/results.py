"""Handing a check's results to another process, and comparing two such sets there."""

import pickle
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from perfnb.checks.first_runs import FirstRuns, Ran
from perfnb.equivalence.equality import Comparer
from perfnb.equivalence.numbers import Tolerance
from perfnb.equivalence.portable import Packer, unpack
from perfnb.equivalence.results import _changed_in_place, _collect, _default_results, _lookup
from perfnb.model.measurement import Outputs
from perfnb.model.options import Options
from perfnb.state.slots import MISSING

VALUE = "result"
_PROTOCOL = 4  # every supported Python reads it


@dataclass
class Results:
    """One variant's, by label."""

    values: dict[str, Any] = field(default_factory=dict)
    obstacle: str | None = None


def changed_inputs(runs: FirstRuns, ran: Ran) -> list[str]:
    return sorted({root.label for root in _changed_in_place(runs, ran)})


def write_results(runs: FirstRuns, changed: Iterable[str], folder: str, path: str) -> None:
    """``changed`` names the inputs that count as results here even if this side left them alone."""
    found = {}
    for ran in runs.variants:
        try:
            found[ran.workload.name] = pickle.dumps(_results(runs, ran, changed, folder), _PROTOCOL)
        except Exception as error:  # the user's own objects run code here
            cause = "they nest too deeply" if isinstance(error, RecursionError) else repr(error)
            failure = Results(obstacle=f"the results could not be handed over: {cause}")
            found[ran.workload.name] = pickle.dumps(failure, _PROTOCOL)
    with open(path, "wb") as file:
        pickle.dump(found, file, _PROTOCOL)


def _results(runs: FirstRuns, ran: Ran, changed: Iterable[str], folder: str) -> Results:
    if runs.options.no_compare:
        return Results(obstacle="--no-compare was given")
    if runs.unkept and ran is not runs.variants[-1]:
        return Results(obstacle=runs.unkept)
    if names := runs.options.compare:
        roots, with_value = [runs.walk.named.get(name) or _lookup(name, ran) for name in names], False
    else:
        roots, with_value = _default_results(runs, ran, ran)
        roots += (runs.walk.named[name] for name in changed if name in runs.walk.named)
    packer = Packer(folder)
    frozen = _collect(runs, ran, list(dict.fromkeys(roots)), with_value, named=bool(names))
    values = {
        # The backticks keep a variable called "result" apart from the last value.
        VALUE if with_value and not index else f"`{label}`": packer.pack(value)
        for index, (label, value) in enumerate(frozen)
        if value is not MISSING
    }
    # A `return` that was lost must show as a difference, and not as nothing to compare.
    return Results(
        values | ({VALUE: None} if ran.workload.has_value and not names and ran.value is None else {})
    )


def read_results(path: str, variant: str) -> Results:
    """The file is in the gate's private folder, and holds only perfnb's and Python's own types."""
    with open(path, "rb") as file:
        results: Results = pickle.loads(pickle.load(file)[variant])
    return results


def compare_labels(old: Results, new: Results, options: Options) -> dict[str, Outputs]:
    """An answer for each result that both have. A name that only one assigns is no result."""
    answers = {}
    for label in old.values:
        if label not in new.values or (label == VALUE and old.values[label] is new.values[label] is None):
            continue
        comparer = Comparer(Tolerance(options.rtol, options.atol))
        try:
            found = comparer.difference(
                unpack(old.values[label]), unpack(new.values[label]), label.strip("`")
            )
        except (RecursionError, TypeError, ValueError) as error:
            found, comparer.unknown = None, f"{label} could not be compared ({type(error).__name__})"
        if found or comparer.unknown:
            answers[label] = Outputs("different" if found else "unchecked", str(found or comparer.unknown))
        else:
            answers[label] = Outputs("equal", "the results" if label == VALUE else label)
    return answers
