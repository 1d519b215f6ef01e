"""Choosing what counts as the variants' results, and comparing them with the baseline's."""

from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any

from perfnb.checks.first_runs import FirstRuns, Ran
from perfnb.equivalence.equality import Comparer
from perfnb.equivalence.numbers import Tolerance
from perfnb.equivalence.shapes import freeze, is_random_generator, is_result
from perfnb.model.measurement import Outputs
from perfnb.model.options import Options
from perfnb.sandbox.snapshot import Snapshot
from perfnb.sandbox.walk import Root
from perfnb.state.slots import MISSING, Binding

_VALUE = "result"
_UNSET = "<not set>"


def compare_results(runs: FirstRuns, options: Options) -> list[Outputs]:
    """One answer for each variant after the baseline. The state must be the last variant's, and ends so."""
    baseline, *candidates = runs.variants
    if options.no_compare:
        return [Outputs("unchecked", "--no-compare was given")] * len(candidates)
    answers = []
    for position, candidate in enumerate(candidates, start=1):
        spoiler = next((ran for ran in runs.variants[:position] if ran.irreversible), None)
        if spoiler:
            cause = f"{spoiler.workload.name} could not be undone before {candidate.workload.name} ran"
            answers.append(Outputs("unchecked", f"{cause}: {spoiler.irreversible[0]}"))
            continue
        try:
            answers.append(_compare(runs, baseline, candidate, options))
        except Exception as error:  # the user's own objects run code here; it must not cost them the check
            cause = "they nest too deeply" if isinstance(error, RecursionError) else repr(error)
            answers.append(Outputs("unchecked", f"the results could not be compared: {cause}"))
    return answers


def _compare(runs: FirstRuns, baseline: Ran, candidate: Ran, options: Options) -> Outputs:
    if options.compare:
        roots = [runs.walk.named.get(name) or _lookup(name, candidate) for name in options.compare]
        with_value = False
    else:
        roots, with_value = _default_results(runs, baseline, candidate)
    old, new = (
        _collect(runs, ran, roots, with_value, named=bool(options.compare)) for ran in (baseline, candidate)
    )
    comparer, labels = Comparer(Tolerance(options.rtol, options.atol)), []
    for (label, before), (_, after) in zip(old, new, strict=True):
        if before is MISSING and after is MISSING:
            if options.compare:
                return Outputs("unchecked", f"neither variant sets `{label}`")
            continue
        labels.append("the results" if label == _VALUE and with_value else f"`{label}`")
        before, after = (_UNSET if side is MISSING else side for side in (before, after))
        if found := comparer.difference(before, after, label):
            return Outputs("different", found)
    if comparer.unknown:
        return Outputs("unchecked", comparer.unknown)
    if not labels:
        return Outputs(
            "unchecked", "the variants share no result: no last value, common name or changed input"
        )
    return Outputs("equal", ", ".join(labels))


def _lookup(name: str, ran: Ran) -> Root:
    scopes = ran.workload.scopes
    return Root(name, lambda: next((scope[name] for scope in scopes if name in scope), MISSING))


def _default_results(runs: FirstRuns, baseline: Ran, candidate: Ran) -> tuple[list[Root], bool]:
    pair = (baseline, candidate)
    changed = {root: None for ran in pair for root in _changed_in_place(runs, ran)}
    values = [ran.value for ran in pair if ran.value is not None and is_result(ran.value)]
    if len(values) == len(pair):
        return list(changed), True
    common = frozenset.intersection(*(ran.workload.names.assigned for ran in runs.variants))
    names = {runs.walk.named.get(name) or _lookup(name, candidate): None for name in sorted(common)}
    # Only one has a value: a forgotten `return`, unless it is `out=` handing back an input.
    forgot = len(values) == 1 and not names and all(ran.workload.has_value for ran in pair)
    return list(changed | names), forgot and not any(root.get() is values[0] for root in changed)


def _changed_in_place(runs: FirstRuns, ran: Ran) -> list[Root]:
    return changed_roots(runs.snapshot, ran.changed - ran.warmed, ran.workload.names.bound)


def changed_roots(snapshot: Snapshot, changed: Iterable[int], bound: Container[str]) -> list[Root]:
    """The inputs behind the changed slots. The ``bound`` names are the code's own, and no inputs."""
    roots = []
    for index in sorted(changed):
        slot, root = snapshot.slot(index), snapshot.root(index)
        own_name = isinstance(slot, Binding) and slot.name in bound
        new_name = isinstance(slot, Binding) and not slot.is_stored and not slot.is_input
        if slot.is_data and root.public and not own_name and not new_name:
            roots.append(root)
    return roots


def _collect(
    runs: FirstRuns, ran: Ran, roots: Sequence[Root], with_value: bool, *, named: bool
) -> list[tuple[str, Any]]:
    """Freeze the results as that variant left them."""
    getters: list[tuple[str, Callable[[], Any]]] = [(root.label, root.get) for root in roots]
    if with_value:
        getters.insert(0, (_VALUE, lambda: ran.value))
    last = runs.variants[-1].end
    if ran.end is not last:
        runs.snapshot.move(last, ran.end)
    try:
        values = [(label, get()) for label, get in getters]
        return [
            (label, freeze(value) if value is not MISSING and (named or counts_as_result(value)) else MISSING)
            for label, value in values
        ]
    finally:
        if ran.end is not last:
            runs.snapshot.move(ran.end, last)


def counts_as_result(value: object) -> bool:
    if is_random_generator(value):
        return False  # what was drawn is the result, not how far the generator has moved
    return is_result(value) or (hasattr(value, "getvalue") and not getattr(value, "closed", True))
