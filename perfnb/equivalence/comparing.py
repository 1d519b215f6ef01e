"""Comparing each variant's real run with the baseline's: its variables, its printed text and its files."""

from __future__ import annotations

import pickle
from collections.abc import Sequence

from perfnb.equivalence.abridged import holds_abridged_text
from perfnb.equivalence.code import LAST_VALUE, Code
from perfnb.equivalence.conclusion import conclude
from perfnb.equivalence.files import compare_files
from perfnb.equivalence.frozen import Result, compare_frozen, unchecked
from perfnb.equivalence.numbers import Tolerance
from perfnb.equivalence.own_equality import is_immutable
from perfnb.equivalence.printed import TextComparison, compare_text
from perfnb.equivalence.results import Part, RealRun, Results, describe_failure, is_foreign
from perfnb.equivalence.selection import Pair, Selection, named_pair, select
from perfnb.equivalence.surroundings import differing_surroundings
from perfnb.equivalence.transfer import pickled
from perfnb.forking.copy import CopyFailed
from perfnb.model.measurement import Outputs
from perfnb.model.options import Options
from perfnb.model.reasons import Kind, Reason, because
from perfnb.sandbox.traversal import Root


def compare_runs(results: Results, options: Options) -> list[Outputs]:
    """One answer for each variant after the baseline."""
    return [_Comparison(results).of(position, options) for position in range(1, len(results.runs))]


class _Comparison:
    def __init__(self, results: Results) -> None:
        self._results = results

    def of(self, position: int, options: Options) -> Outputs:
        baseline, candidate = self._results.runs[0], self._results.runs[position]
        if options.no_compare:
            return unchecked(Reason(Kind.NO_COMPARE))
        if (
            self._results.lost
            and not baseline.irreversible
            and not (baseline.copy and (candidate.copy or candidate is self._results.runs[-1]))
        ):
            return unchecked(self._results.lost)
        if spoiler := next((run for run in self._results.runs[:position] if run.irreversible), None):
            names = spoiler.workload.name, candidate.workload.name
            return unchecked(Reason(Kind.NOT_UNDONE, *names, causes=spoiler.irreversible[:1]))
        try:
            return self._difference(baseline, candidate, options)
        except CopyFailed as failure:
            return unchecked(because(Kind.COPY_LOST_RESULTS, failure.reason))
        except Exception as error:  # the user's own objects run code here; it must not cost them the check
            return unchecked(Reason(Kind.COMPARISON_RAISED, detail=describe_failure(error)))

    def _difference(self, baseline: RealRun, candidate: RealRun, options: Options) -> Outputs:
        runs = baseline, candidate
        if options.compare:
            roots = [self._results.named(name, candidate) for name in options.compare]
            return self._conclude(runs, roots, Selection([], True, ([], [])), None, options)
        changed = list(dict.fromkeys(root for run in runs for root in self._results.changed_inputs(run)))
        outputs = self._by_default(runs, changed, options)
        if outputs.state != "equal" and (sources := self._sources(runs, changed)):
            again = self._by_default(runs, [root for root in changed if root not in sources], options)
            if outputs.state == "different" and again.state == "equal":
                outputs = self._unless_internal(runs, changed, sources, options, again)
            elif again.state != "unchecked":
                outputs = again
        if outputs.state == "equal" and (doubt := next(differing_surroundings(self._results, *runs), None)):
            return unchecked(doubt)
        return outputs

    def _sources(self, runs: Sequence[RealRun], changed: list[Root]) -> list[Root]:
        """An unknown library's objects that the cells only read from, such as an engine."""
        written = {
            name for run in runs for step in self._results.code(run).flow.steps for name in step.writes
        }
        return [
            root
            for root in changed
            if root.label not in written and runs[0].workload.scopes and is_foreign(type(root.get()))
        ]

    def _unless_internal(
        self,
        runs: Sequence[RealRun],
        changed: list[Root],
        sources: list[Root],
        options: Options,
        rest: Outputs,
    ) -> Outputs:
        """The answer when only the ``sources`` differ. Their private attributes may be mere caches."""
        if (public := self._by_default(runs, changed, options, sources)).state == "different":
            return public
        if unknown := [root for root in sources if not is_immutable(type(root.get()))]:
            return unchecked(Reason(Kind.SOURCE_DIFFERS, unknown[0].label))
        return rest

    def _by_default(
        self, runs: Sequence[RealRun], changed: list[Root], options: Options, public_only: Sequence[Root] = ()
    ) -> Outputs:
        old, new = codes = [self._results.code(run) for run in runs]
        selection = select(old, new, self._results.common_names(), [root.label for root in changed])
        if self._forgets_value(runs, codes, changed):
            selection = Selection([Pair(LAST_VALUE, LAST_VALUE, ("", ""))], True, ([], []))
        texts = [self._results.call(run, _text) for run in runs]
        text = compare_text(texts, codes, self._results.sandbox.walk.code, options)
        return self._conclude(runs, changed, selection, text, options, public_only)

    def _conclude(
        self,
        runs: Sequence[RealRun],
        roots: Sequence[Root],
        selection: Selection,
        text: TextComparison | None,
        options: Options,
        public_only: Sequence[Root] = (),
    ) -> Outputs:
        baseline, candidate = runs
        slots = {root: index for index, root in reversed(list(enumerate(self._results.sandbox.walk.roots)))}
        inputs = [Part(root.label, root.label, slots.get(root), (), root in public_only) for root in roots]
        old = [*inputs, *(Part(pair.old, pair.labels[1], None, pair.ignore) for pair in selection.pairs)]
        new = [*inputs, *(Part(pair.new, pair.labels[1]) for pair in selection.pairs)]
        answers = self._answers(baseline, old, candidate, new, options)
        pairs = [*(named_pair(root.label) for root in roots), *selection.pairs]
        files = compare_files(baseline.files, candidate.files, baseline.workload.name, Tolerance.of(options))
        return conclude(
            selection._replace(pairs=pairs), answers, text, files, (baseline.workload, candidate.workload)
        )

    def _forgets_value(self, runs: Sequence[RealRun], codes: Sequence[Code], changed: Sequence[Root]) -> bool:
        """Only one has a value: a forgotten `return`, unless it is `out=` handing back an input."""
        values = [run.value for run, code in zip(runs, codes, strict=True) if code.has_result]
        return (
            len(values) == 1
            and all(code.ends_in_value for code in codes)
            and not self._results.common_names()
            and not any(root.get() is values[0] for root in changed)
        )

    def _answers(
        self, baseline: RealRun, old: list[Part], candidate: RealRun, new: list[Part], options: Options
    ) -> list[Outputs]:
        """One for each pair of parts."""
        sides = (baseline, old), (candidate, new)
        (holder, own), (other, theirs) = sides if baseline.copy else sides[::-1]
        if holder.copy is None:
            return _each(
                self._results.parts(baseline, old, options),
                self._results.parts(candidate, new, options),
                options,
            )
        # They meet in a copy, since unpickling and == run the code of libraries that are not known.
        for whole in (True, False):
            data = self._results.call(other, _pickled, theirs, options, whole)
            if data is None:
                continue
            answers: list[Outputs] | None = holder.copy.call(
                _compare_with, own, data, holder is baseline, options
            )
            if answers is not None and (whole or all(each.state != "different" for each in answers)):
                return answers
        return [unchecked(Reason(Kind.NOT_TRANSFERABLE, holder.workload.name))] * len(old)


def _text(results: Results, run: RealRun) -> str | None:
    return run.shown.text if run.shown else None


def _pickled(
    results: Results, run: RealRun, parts: Sequence[Part], options: Options, whole: bool
) -> bytes | None:
    frozen = results.parts(run, parts, options)
    try:
        return pickled(frozen, whole=whole)
    except Exception:  # whatever a foreign __reduce__ raises
        return None


def _compare_with(
    results: Results, run: RealRun, parts: Sequence[Part], data: bytes, is_baseline: bool, options: Options
) -> list[Outputs] | None:
    own = results.parts(run, parts, options)
    try:
        theirs = pickle.loads(data)
    except Exception:  # such as a class that only the other variant defines
        return None
    return _each(own, theirs, options) if is_baseline else _each(theirs, own, options)


def _each(old: Sequence[Result], new: Sequence[Result], options: Options) -> list[Outputs]:
    return [_answer(one, other, options) for one, other in zip(old, new, strict=True)]


def _answer(old: Result, new: Result, options: Options) -> Outputs:
    answer = compare_frozen([old], [new], options)
    if answer.state == "equal" and holds_abridged_text(old.frozen):
        return unchecked(Reason(Kind.TEXT_ABRIDGED, old.label))
    return answer
