"""The correctness gate: no configuration is timed until its results have been checked."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from perfnb.equivalence.equality import Comparer
from perfnb.equivalence.numbers import Tolerance
from perfnb.equivalence.results import counts_as_result
from perfnb.equivalence.shapes import freeze
from perfnb.model.errors import UsageError, suggest
from perfnb.model.units import format_bytes
from perfnb.state.slots import MISSING
from perfnb.tuning.correctness.poison import Poison
from perfnb.tuning.correctness.results import VALUE, Results
from perfnb.tuning.correctness.stale_names import Leftovers
from perfnb.tuning.correctness.validation import Ruling
from perfnb.tuning.faults import DeviceLost, Failed, SideEffect, described, is_sticky, shortened
from perfnb.tuning.job import Job
from perfnb.tuning.rig import Rig
from perfnb.tuning.stage import Stage

Answer = dict[str, Any]
"""Frozen results, by name."""

_NOTHING = (
    "there is nothing to compare, since the reference returns no value, sets no result and changes no input"
)


class _Unreadable(Exception):
    """The results cannot be looked at."""


def _copied(value: Any) -> Any:
    try:
        return copy.deepcopy(value)
    except Exception as error:
        raise _Unreadable(f"the reference's result cannot be copied ({described(error)})") from None


class Gate:
    def __init__(self, job: Job, rig: Rig) -> None:
        self._job, self._rig = job, rig
        self._tolerance = Tolerance(job.options.rtol, job.options.atol)
        self.poison = Poison(rig, self._tolerance, job.settings.read_limit_bytes)
        self._results = Results(job, rig, self.poison)
        self._leftovers = Leftovers(rig)
        self.doubt: str | None = None
        """Why a result that agrees is not known to be right."""
        self.compares = not job.options.no_compare
        self._expected: Answer = {}
        self._value: Any = None
        self._already_right: set[str] = set()
        """The results that the reference set to what they were before."""

    @property
    def method(self) -> str:
        if self._job.validator:
            return "checked by the validator"
        names = [name if name == VALUE else f"`{name}`" for name in self._expected]
        return shortened(f"compared with the reference: {', '.join(names)}") if names else ""

    async def learn(self, stage: Stage) -> str | None:
        """Take this stage's results as the right ones, or return why it plainly does no work."""
        job = self._job
        if not self.compares:
            self.doubt = "--no-compare was given"
            return None
        value = await self._run(stage)
        if stage.subject is job.subject and (idle := self._idleness(stage)):
            return idle
        try:
            await (self._learn_validator if job.validator else self._learn_results)(stage, value)
        except _Unreadable as error:
            self.doubt, self.compares = str(error), False
        return None

    async def check(self, stage: Stage) -> Ruling:
        """Raises ``Failed`` and ``SideEffect``."""
        ruling, leftovers = await self._check(stage), self._leftovers
        for name in leftovers.suspects(stage) if ruling.status == "ok" else ():
            leftovers.hidden.append(name)
            try:
                is_output = (await self._check(stage)).status == "ok"
            except Failed:
                is_output = False
            if not is_output:
                leftovers.hidden.pop()
        return ruling

    async def _check(self, stage: Stage) -> Ruling:
        try:
            value = await self._run(stage)
        except Failed as failure:
            if name := self._leftovers.missed(failure):
                return Ruling("wrong", f"it never sets `{name}`, which held the answer from an earlier run")
            raise
        if not self.compares:
            return Ruling("unchecked", self.doubt or "")
        try:
            validator = self._job.validator
            ruling = validator.judge(value, self._value) if validator else await self._compare(stage, value)
        except _Unreadable as error:
            return Ruling("unchecked", str(error))
        return Ruling("unchecked", self.doubt) if self.doubt and ruling.status == "ok" else ruling

    async def answer(self, stage: Stage) -> Answer | None:
        value = await self._run(stage)
        try:
            if self._job.validator:
                return {VALUE: _copied(value)}
            return self._frozen(self._results.everything(stage, value), self._expected)
        except _Unreadable:
            return None

    def agree(self, one: Answer, other: Answer) -> bool:
        if self._job.validator:
            return self._job.validator.judge(other[VALUE], one[VALUE]).status == "ok"
        return not self._difference(Comparer(self._tolerance), one, other)

    async def _run(self, stage: Stage) -> Any:
        value = await self._rig.run(stage, partial(self._spoilt, stage))
        if stage.effect:
            raise SideEffect(stage.effect)
        return value

    @contextmanager
    def _spoilt(self, stage: Stage) -> Iterator[None]:
        with self.poison.applied(stage), self._leftovers.unset():
            yield

    def _idleness(self, stage: Stage) -> str | None:
        """A buffer that the user's own test passes over may be scratch space, which not all need."""
        job = self._job
        if job.validator and job.validator.arguments < 2:
            return None
        found = [("to", root.label) for root in self.poison.untouched(stage)]
        found += [("some of", label) for label in filter(None, [self.poison.skipped(stage)])]
        for extent, label in found:
            if not job.options.compare or label in job.options.compare:
                return f"it never writes {extent} `{label}`, which held the answer already"
        return None

    async def _learn_validator(self, stage: Stage, value: Any) -> None:
        validator = self._job.validator
        assert validator
        if validator.arguments == 2:
            self._value = _copied(value)
        if value is None or not validator.arguments:
            await self._rig.enter(stage)
            with self.poison.applied(stage):
                if validator.judge(None, self._value).status == "ok":
                    self.doubt = self.doubt or "the validator also accepts a run that does nothing"

    async def _learn_results(self, stage: Stage, value: Any) -> None:
        results = self._results.everything(stage, value)
        names = self._job.options.compare or self._results.default_names(stage, value)
        for name in names:
            if name not in results:
                known = [each for each in results if each.isidentifier()]
                raise UsageError(f"--compare {name}: the code uses no such variable{suggest(name, known)}")
        self._expected = {
            name: part for name, part in self._frozen(results, names).items() if part is not MISSING
        }
        if not self._expected:
            raise _Unreadable(self._why_nothing())
        if self.poison.unread and not self._results.changed(stage):
            self.doubt = self.doubt or self._why_nothing()
        if self._job.oracle is None:
            rebound = [name for name in self._results.touched(stage) if name in self._expected]
            spoilt = self._results.labels(stage, self.poison.roots(stage))
            before = await self._before(stage, [name for name in rebound if name not in spoilt])
            self._already_right = {
                name for name, old in before.items() if self.agree({name: old}, {name: self._expected[name]})
            }

    def _why_nothing(self) -> str:
        if self.poison.unread:
            limit = format_bytes(self._job.settings.read_limit_bytes)
            return f"`{self.poison.unread}` may be the output, and is over the --read-limit of {limit}"
        return _NOTHING

    async def _compare(self, stage: Stage, value: Any) -> Ruling:
        results, expected = self._results.everything(stage, value), self._expected
        changed = self._results.changed(stage)
        if self._job.oracle and list(expected) == [VALUE] and value is None:
            # It returns what the tuned code leaves in its one output.
            outputs = self._results.default_names(stage, value)
            results[VALUE] = results[outputs[0]] if len(outputs) == 1 else results[VALUE]
        comparer = Comparer(self._tolerance)
        if found := self._difference(comparer, expected, self._frozen(results, expected)):
            skipped = self.poison.skipped(stage)
            cause = f"it never writes some of `{skipped}`, which was spoilt beforehand: " if skipped else ""
            return Ruling("wrong", shortened(cause + found))
        if idle := sorted(self._already_right.difference(self._results.touched(stage))):
            return Ruling("unchecked", f"it left `{idle[0]}` as it was, and that held the answer already")
        others = [name for name in changed if name not in expected]
        if others and not (self._job.oracle or self._job.options.compare):
            after = self._frozen(results, others)
            if found := self._difference(comparer, await self._before(stage, others), after):
                return Ruling("wrong", shortened(f"it changed what the reference leaves alone: {found}"))
        return Ruling("unchecked", shortened(comparer.unknown)) if comparer.unknown else Ruling("ok")

    async def _before(self, stage: Stage, names: list[str]) -> Answer:
        if names:
            await self._rig.enter(stage)
        return self._frozen(self._results.everything(stage, None), names) if names else {}

    def _difference(self, comparer: Comparer, old: Answer, new: Answer) -> str | None:
        for name, before in old.items():
            if (before is MISSING) != (new[name] is MISSING):
                return f"{name} is {'set' if before is MISSING else 'missing'}"
            try:
                if found := before is not MISSING and comparer.difference(before, new[name], name):
                    return found
            except Exception as error:  # the user's own objects run code here
                raise _Unreadable(f"the results could not be compared: {described(error)}") from None
        return None

    def _frozen(self, results: dict[str, Callable[[], Any]], names: Iterable[str]) -> Answer:
        limit, sizes = self._job.settings.read_limit_bytes, []

        def reading(size: int) -> None:
            sizes.append(size)
            if sum(sizes) > limit:
                raise _Unreadable(
                    f"checking would read back {format_bytes(sum(sizes))} or more, "
                    f"over the --read-limit of {format_bytes(limit)}"
                )

        try:
            values = {name: results[name]() if name in results else MISSING for name in names}
            return {
                name: freeze(value, reading) if value is not MISSING and counts_as_result(value) else MISSING
                for name, value in values.items()
            }
        except _Unreadable:
            raise
        except Exception as error:
            if is_sticky(error):
                raise DeviceLost(described(error)) from None
            raise _Unreadable(f"the results could not be read: {described(error)}") from None
