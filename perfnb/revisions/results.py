"""Handing a check's results to another process, and comparing two such sets there."""

import pickle
from dataclasses import dataclass, field
from typing import Any

from perfnb.equivalence.equality import compare
from perfnb.equivalence.frozen import outputs_of, unchecked
from perfnb.equivalence.nesting import Flattened
from perfnb.equivalence.numbers import Tolerance
from perfnb.equivalence.portable import Packer, unpack
from perfnb.equivalence.results import RealRun, Results, describe_failure
from perfnb.model.measurement import Outputs
from perfnb.model.options import Options
from perfnb.model.reasons import Kind, Reason
from perfnb.revisions.protocol import Collect

VALUE = "result"
_PROTOCOL = 4  # every supported Python reads it


@dataclass
class PackedResults:
    """One variant's results, by label, packed for another process."""

    values: dict[str, Any] = field(default_factory=dict)
    obstacle: Reason | None = None


def write_results(results: Results, order: Collect) -> None:
    """Write each variant's results to the order's file."""
    found = {}
    for run in results.runs:
        try:
            found[run.workload.name] = results.read(run, order)
        except Exception as error:  # the user's own objects run code here
            failure = PackedResults(obstacle=Reason(Kind.HANDOVER_RAISED, detail=describe_failure(error)))
            found[run.workload.name] = pickle.dumps(failure, _PROTOCOL)
    _write(found, order)


def write_no_results(name: str, order: Collect) -> None:
    """Write that there are no results, as for a recording."""
    _write({name: pickle.dumps(PackedResults(obstacle=Reason(Kind.HAS_NO_RESULTS)), _PROTOCOL)}, order)


def _write(found: dict[str, bytes], order: Collect) -> None:
    with open(order.path, "wb") as file:
        pickle.dump(found, file, _PROTOCOL)


def pack_results(results: Results, run: RealRun, order: Collect, folder: str) -> bytes:
    """Pack one variant's results, in the process that holds them.

    ``folder`` is this side's copy of the tree.
    """
    packed = _packed(results, run, order, folder)
    return pickle.dumps(Flattened(packed, packed.values.values()), _PROTOCOL)


def _packed(results: Results, run: RealRun, order: Collect, folder: str) -> PackedResults:
    if order.no_compare:
        return PackedResults(obstacle=Reason(Kind.NO_COMPARE))
    if results.lost and run is not results.runs[-1]:
        return PackedResults(obstacle=results.lost)
    names, packer = order.compare, Packer(folder)
    roots, with_value = results.own_results(run, names)
    roots += (results.named(name, run) for name in order.changed if not names and results.reaches(name))
    frozen = results.frozen(run, list(dict.fromkeys(roots)), with_value, named=bool(names))
    values = {
        # The backticks keep a variable called "result" apart from the last value.
        VALUE if each.is_value else f"`{each.label}`": packer.pack(each.frozen)
        for each in frozen
        if each.is_set
    }
    # A `return` that was lost must show as a difference, and not as nothing to compare.
    return PackedResults(
        values | ({VALUE: None} if run.workload.has_value and not names and run.value is None else {})
    )


def read_results(path: str, variant: str) -> PackedResults:
    """Read a variant's results. The file is in the gate's private folder, and holds only trusted types."""
    with open(path, "rb") as file:
        results: PackedResults = pickle.loads(pickle.load(file)[variant])
    return results


def compare_labels(old: PackedResults, new: PackedResults, options: Options) -> dict[str, Outputs]:
    """Compare each result that both sides have. A name that only one assigns is not a result."""
    answers = {}
    for label in old.values:
        if label not in new.values or (label == VALUE and old.values[label] is new.values[label] is None):
            continue
        try:
            before, after = unpack(old.values[label]), unpack(new.values[label])
            found = compare(before, after, label.strip("`"), Tolerance.of(options))
        except (RecursionError, TypeError, ValueError) as error:
            answers[label] = unchecked(Reason(Kind.LABEL_NOT_COMPARED, label, type(error).__name__))
        else:
            answers[label] = outputs_of(found, "the results" if label == VALUE else label)
    return answers
