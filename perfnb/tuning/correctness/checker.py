"""Checking results: no configuration is timed until its results have been checked."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

from perfnb.equivalence.equality import Found, compare
from perfnb.equivalence.numbers import Tolerance
from perfnb.equivalence.results import counts_as_result
from perfnb.equivalence.shapes import freeze
from perfnb.model.errors import UsageError, suggest
from perfnb.model.exceptions import described
from perfnb.model.live_text import shortened
from perfnb.model.reasons import Kind, Reason, quoted
from perfnb.poisoning.poison import Poison
from perfnb.render.differences import describe, describe_example
from perfnb.render.reasons import explain
from perfnb.state.slots import MISSING
from perfnb.tuning.correctness.answers import ImpliedResults, extent
from perfnb.tuning.correctness.results import VALUE, ResultFinder
from perfnb.tuning.errors import Failed, SideEffect, Unreadable
from perfnb.tuning.faults import DeviceLost, is_sticky
from perfnb.tuning.job import Job
from perfnb.tuning.runner import ConfigurationRunner
from perfnb.tuning.validation import CheckResult

Answer = dict[str, Any]
"""Frozen results, by name."""


def _copied(value: Any) -> Any:
    try:
        return copy.deepcopy(value)
    except Exception as error:
        raise Unreadable(Reason(Kind.REFERENCE_NOT_COPIED, detail=described(error))) from None


class ResultChecker:
    """Learns the right results from the reference, and compares each configuration's with them."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._tolerance = Tolerance.of(job.options)
        self.poison = Poison(self._tolerance, job.settings.read_limit_bytes)
        self._results = ResultFinder(job, self.poison)
        self._implied = ImpliedResults(job)
        self._extents: dict[str, object] = {}
        """The reference's size of each variable that the last value sums up."""
        self.remarks: dict[int, str] = {}
        """By position: a difference that did not count, such as a narrower type."""
        self.doubt: Reason | None = None
        """Why a result that agrees is not known to be right."""
        self.compares = not job.options.no_compare
        self._expected: Answer = {}
        self._value: Any = None
        self._outputs: set[str] | None = None
        """Under a validator: the inputs that the reference changes."""
        self._already_right: set[str] = set()
        """The results that the reference set to what they were before."""

    @property
    def method(self) -> str:
        if self._job.validator:
            return "checked by the validator"
        names = [name if name == VALUE else f"`{name}`" for name in self._expected]
        return shortened(f"compared with the reference: {', '.join(names)}") if names else ""

    async def learn(self, runner: ConfigurationRunner) -> Reason | None:
        """Take this configuration's results as the right ones, or return why it plainly does no work."""
        job = self._job
        if not self.compares:
            self.doubt = Reason(Kind.NO_COMPARE)
            return None
        value = await self._run(runner)
        if runner.subject is job.subject and (idle := self._idleness(runner)):
            return idle
        try:
            await (self._learn_validator if job.validator else self._learn_results)(runner, value)
        except Unreadable as error:
            self.doubt, self.compares = error.reason, False
        return None

    async def check(self, runner: ConfigurationRunner) -> CheckResult:
        """Run a configuration and judge its results. Raises ``Failed`` and ``SideEffect``."""
        try:
            value = await self._run(runner)
        except Failed as failed:
            name = failed.error.name if isinstance(failed.error, NameError) else None
            if name and any(each.unsets(name) for each in self.poison.entries.known):
                return CheckResult("wrong", Reason(Kind.NEVER_SETS, name))
            raise
        result = await self._judge(runner, value)
        if result.status == "ok" and self.poison.entries.untried(runner):
            await self.poison.entries.learn(runner, await self._run(runner))
        return result

    async def _judge(self, runner: ConfigurationRunner, value: Any) -> CheckResult:
        if not self.compares:
            return CheckResult("unchecked", self.doubt)
        try:
            has_test = self._job.validator
            result = self._validate(runner, value) if has_test else await self._compare(runner, value)
        except Unreadable as error:
            return CheckResult("unchecked", error.reason)
        return CheckResult("unchecked", self.doubt) if self.doubt and result.status == "ok" else result

    def _validate(self, runner: ConfigurationRunner, value: Any) -> CheckResult:
        """A test that works the answer out from the inputs agrees with a run that has spoilt those."""
        validator = self._job.validator
        assert validator
        result = validator.judge(value, self._value)
        if result.status == "ok" and self._outputs is not None:
            objects = self._results.everything(runner, value)
            for name in self._results.changed(runner):
                if name not in self._outputs and validator.reads(objects[name]()):
                    detail = f"the validator reads `{name}`"
                    return CheckResult("unchecked", Reason(Kind.CHANGES_OTHER_INPUT, detail=detail))
        return result

    async def answer(self, runner: ConfigurationRunner) -> Answer | None:
        value = await self._run(runner)
        try:
            if self._job.validator:
                return {VALUE: _copied(value)}
            return self._frozen(self._everything(runner, value), self._expected)
        except Unreadable:
            return None

    def agree(self, one: Answer, other: Answer) -> bool:
        if self._job.validator:
            return self._job.validator.judge(other[VALUE], one[VALUE]).status == "ok"
        return not self._difference([], one, other)

    async def _run(self, runner: ConfigurationRunner) -> Any:
        value = await runner.run(partial(self.poison.applied, runner))
        if runner.effect:
            raise SideEffect(runner.effect)
        return value

    def _idleness(self, runner: ConfigurationRunner) -> Reason | None:
        """An output that the run left unwritten. One that the user's test ignores may be scratch space."""
        job = self._job
        if job.validator and job.validator.arguments < 2:
            return None
        found = [(Kind.NEVER_WRITES, root.label) for root in self.poison.untouched(runner)]
        found += [(Kind.WRITES_ONLY_PART, label) for label in filter(None, [self.poison.skipped(runner)])]
        for kind, label in found:
            if not job.options.compare or label in job.options.compare:
                return Reason(kind, label)
        return None

    async def _learn_validator(self, runner: ConfigurationRunner, value: Any) -> None:
        validator = self._job.validator
        assert validator
        if runner.subject is self._job.subject:
            poisoned = self._results.labels(runner, self.poison.roots(runner))
            self._outputs = {*self._results.changed(runner), *poisoned}
        if validator.arguments == 2:
            self._value = _copied(value)
        if value is None or not validator.arguments:
            await runner.enter()
            with self.poison.applied(runner):
                if validator.judge(None, self._value).status == "ok":
                    self.doubt = self.doubt or Reason(Kind.VALIDATOR_ACCEPTS_ANYTHING)

    async def _learn_results(self, runner: ConfigurationRunner, value: Any) -> None:
        results = self._everything(runner, value)
        names = self._job.options.compare or self._results.default_names(runner, value)
        for name in names:
            if name not in results:
                known = [each for each in results if each.isidentifier()]
                raise UsageError(f"--compare {name}: the code uses no such variable{suggest(name, known)}")
        self._expected = {
            name: part for name, part in self._frozen(results, names).items() if part is not MISSING
        }
        if not self._job.options.compare:
            self._expect_implied(results)
        if not self._expected:
            raise Unreadable(self._why_nothing())
        if self.poison.unread and not self._results.changed(runner):
            self.doubt = self.doubt or self._why_nothing()
        if self._job.oracle is None:
            rebound = [name for name in self._results.touched(runner) if name in self._expected]
            poisoned = self._results.labels(runner, self.poison.roots(runner))
            before = await self._before(runner, [name for name in rebound if name not in poisoned])
            self._already_right = {
                name for name, old in before.items() if self.agree({name: old}, {name: self._expected[name]})
            }

    def _expect_implied(self, results: dict[str, Callable[[], Any]]) -> None:
        """Add the implied results that can be compared."""
        for name in (name for name in self._implied.names if name not in self._expected):
            size, compared = extent(results[name]()), list[Found]()
            if name in self._implied.terms and not size:
                continue  # a number, such as a count of blocks
            with suppress(Unreadable):
                own = self._frozen(results, [name])
                differs = own[name] is MISSING or self._difference(compared, own, own)
                if not (differs or any(each.unknown for each in compared)):
                    self._expected |= own
                    self._extents |= {name: size} if name in self._implied.terms else {}

    def _everything(self, runner: ConfigurationRunner, value: Any) -> dict[str, Callable[[], Any]]:
        shown, printed = runner.shown.values, self._implied.printed
        results = {name: partial(shown.get, place, MISSING) for name, place in printed.items()}
        return self._results.everything(runner, value) | results

    def _why_nothing(self) -> Reason:
        if label := self.poison.unread:
            return Reason(Kind.OUTPUT_OVER_READ_LIMIT, label, limit=self._job.settings.read_limit_bytes)
        return Reason(Kind.NOTHING_TO_COMPARE)

    async def _compare(self, runner: ConfigurationRunner, value: Any) -> CheckResult:
        results, expected = self._everything(runner, value), self._expected
        changed = self._results.changed(runner)
        if self._job.oracle and list(expected) == [VALUE] and value is None:
            # It returns what the tuned code leaves in its one output.
            outputs = self._results.default_names(runner, value)
            results[VALUE] = results[outputs[0]] if len(outputs) == 1 else results[VALUE]
        # Terms of another size are partial results, such as one sum for each block.
        partials = {name for name, old in self._extents.items() if extent(results[name]()) != old}
        expected = {name: part for name, part in expected.items() if name not in partials}
        compared: list[Found] = []
        if found := self._difference(compared, expected, self._frozen(results, expected)):
            skipped = self.poison.skipped(runner)
            kind = Kind.DIFFERS_WHERE_UNWRITTEN if skipped else Kind.DIFFERS
            return CheckResult("wrong", Reason(kind, skipped or "", shortened(found)))
        if idle := sorted(self._already_right.difference(self._results.touched(runner))):
            return CheckResult("unchecked", Reason(Kind.LEFT_AS_IT_WAS, idle[0]))
        others = [name for name in changed if name not in expected]
        if others and not (self._job.oracle or self._job.options.compare):
            after = self._frozen(results, others)
            if found := self._difference(compared, await self._before(runner, others), after):
                return CheckResult("wrong", Reason(Kind.CHANGES_OTHER_INPUT, detail=shortened(found)))
        if unknown := next((each.unknown for each in compared if each.unknown), None):
            return CheckResult("unchecked", quoted(shortened(explain(unknown))))
        if remark := next((each.remark for each in compared if each.remark), None):
            self.remarks[runner.configuration.position] = describe_example(remark)
        return CheckResult("ok")

    async def _before(self, runner: ConfigurationRunner, names: list[str]) -> Answer:
        if names:
            await runner.enter()
        return self._frozen(self._everything(runner, None), names) if names else {}

    def _difference(self, compared: list[Found], old: Answer, new: Answer) -> str | None:
        """The first difference, in words. Each comparison is added to ``compared``."""
        for name, before in old.items():
            if (before is MISSING) != (new[name] is MISSING):
                return f"{name} is {'set' if before is MISSING else 'missing'}"
            try:
                if before is not MISSING:
                    compared.append(found := compare(before, new[name], name, self._tolerance))
                    if found.difference:
                        return describe(found.difference)
            except Exception as error:  # the user's own objects run code here
                raise Unreadable(Reason(Kind.COMPARISON_RAISED, detail=described(error))) from None
        return None

    def _frozen(self, results: dict[str, Callable[[], Any]], names: Iterable[str]) -> Answer:
        limit, sizes = self._job.settings.read_limit_bytes, []

        def reading(size: int) -> None:
            sizes.append(size)
            if sum(sizes) > limit:
                raise Unreadable(Reason(Kind.RESULTS_OVER_READ_LIMIT, amount=sum(sizes), limit=limit))

        try:
            values = {name: results[name]() if name in results else MISSING for name in names}
            return {
                name: freeze(value, reading) if value is not MISSING and counts_as_result(value) else MISSING
                for name, value in values.items()
            }
        except Unreadable:
            raise
        except Exception as error:
            if is_sticky(error):
                raise DeviceLost(described(error)) from None
            raise Unreadable(Reason(Kind.RESULTS_UNREADABLE, detail=described(error))) from None
