"""The correctness gate: no configuration is timed until its results have been checked."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from perfnb.measure.outputs.equality import Comparer
from perfnb.measure.outputs.numbers import Tolerance
from perfnb.measure.outputs.results import changed_roots, counts_as_result
from perfnb.measure.outputs.shapes import freeze, is_result
from perfnb.measure.state.slots import MISSING
from perfnb.measure.state.walk import Root
from perfnb.measure.tuning.faults import DeviceLost, described, is_sticky, shortened
from perfnb.measure.tuning.job import Job
from perfnb.measure.tuning.poison import Poison
from perfnb.measure.tuning.rig import Rig, SideEffect, Stage
from perfnb.measure.tuning.validation import Ruling
from perfnb.model.errors import UsageError, suggest
from perfnb.model.units import format_bytes

Answer = dict[str, Any]
"""Frozen results, by name."""

_VALUE = "the result"
_NOTHING = (
    "there is nothing to compare, since the reference returns no value, sets no variable and changes no input"
)


class _Unreadable(Exception):
    """The results cannot be looked at."""


class Gate:
    def __init__(self, job: Job, rig: Rig) -> None:
        self._job, self._rig = job, rig
        self._tolerance = Tolerance(job.options.rtol, job.options.atol)
        self.poison = Poison(rig, self._tolerance, job.settings.read_limit_bytes)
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
        names = [name if name == _VALUE else f"`{name}`" for name in self._expected]
        return shortened(f"compared with the reference: {', '.join(names)}") if names else ""

    async def learn(self, stage: Stage) -> str | None:
        """Take this stage's results as the right ones, or return why it plainly does no work."""
        job = self._job
        if not self.compares:
            self.doubt = "--no-compare was given"
            return None
        value = await self._run(stage)
        if stage.subject is job.subject and (idle := self.poison.untouched(stage)):
            return f"it never writes to `{idle[0].label}`, which held the answer already"
        try:
            await (self._learn_validator if job.validator else self._learn_results)(stage, value)
        except _Unreadable as error:
            self.doubt, self.compares = str(error), False
        return None

    async def check(self, stage: Stage) -> Ruling:
        """Raises ``Failed`` and ``SideEffect``."""
        value = await self._run(stage)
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
            return self._frozen(self._results(stage, value), self._expected)
        except _Unreadable:
            return None

    def agree(self, one: Answer, other: Answer) -> bool:
        return not self._difference(Comparer(self._tolerance), one, other)

    async def _run(self, stage: Stage) -> Any:
        value = await self._rig.run(stage, partial(self.poison.applied, stage))
        if stage.effect:
            raise SideEffect(stage.effect)
        return value

    async def _learn_validator(self, stage: Stage, value: Any) -> None:
        validator = self._job.validator
        assert validator
        if validator.arguments == 2:
            try:
                self._value = copy.deepcopy(value)
            except Exception as error:
                raise _Unreadable(f"the reference's result cannot be copied ({described(error)})") from None
        if value is None or not validator.arguments:
            await self._rig.enter(stage)
            with self.poison.applied(stage):
                if validator.judge(None, self._value).status == "ok":
                    self.doubt = self.doubt or "the validator also accepts a run that does nothing"

    async def _learn_results(self, stage: Stage, value: Any) -> None:
        results = self._results(stage, value)
        names = self._job.options.compare or self._default_names(stage, value)
        for name in names:
            if name not in results:
                known = [each for each in results if each.isidentifier()]
                raise UsageError(f"--compare {name}: the code uses no such variable{suggest(name, known)}")
        self._expected = {
            name: part for name, part in self._frozen(results, names).items() if part is not MISSING
        }
        if not self._expected:
            raise _Unreadable(self._why_nothing())
        if self.poison.unread and not self._changed(stage):
            self.doubt = self.doubt or self._why_nothing()
        if self._job.oracle is None:
            rebound = [name for name in self._touched(stage) if name in self._expected]
            spoilt = self._labels(stage, self.poison.roots(stage))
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
        results, expected = self._results(stage, value), self._expected
        changed = self._changed(stage)
        if self._job.oracle and list(expected) == [_VALUE] and value is None:
            # It returns what the tuned code leaves in its one output.
            outputs = self._default_names(stage, value)
            results[_VALUE] = results[outputs[0]] if len(outputs) == 1 else results[_VALUE]
        comparer = Comparer(self._tolerance)
        if found := self._difference(comparer, expected, self._frozen(results, expected)):
            skipped = self.poison.skipped(stage)
            cause = f"it never writes some of `{skipped}`, which was spoilt beforehand: " if skipped else ""
            return Ruling("wrong", shortened(cause + found))
        if idle := sorted(self._already_right.difference(self._touched(stage))):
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
        return self._frozen(self._results(stage, None), names) if names else {}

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

    # Which things are results, and what they are called.

    def _roots(self, stage: Stage) -> dict[Root, str]:
        """Two things of one label, such as unnamed buffers of one size, are numbered."""
        roots = dict.fromkeys(
            root for walk in (stage.walk, self._rig.runs.walk) for root in walk.roots if root.public
        )
        scope = stage.timed.scopes[0] if stage.timed.scopes else {}
        counts, names = Counter[str](), {}
        for root in roots:
            counts[root.label] += 1
            is_twin = counts[root.label] > 1 and root.label not in scope
            names[root] = f"{root.label} #{counts[root.label]}" if is_twin else root.label
        return names

    def _results(self, stage: Stage, value: Any) -> dict[str, Callable[[], Any]]:
        """Everything that could be one."""
        results = {name: root.get for name, root in self._rig.runs.walk.named.items()}
        results |= {name: root.get for root, name in self._roots(stage).items()}
        for scope in stage.timed.scopes:
            names = (*self._job.options.compare, *stage.timed.names.bound)
            results |= {name: partial(scope.get, name, MISSING) for name in names}
        return results | {_VALUE: lambda: MISSING if value is None else value}

    def _labels(self, stage: Stage, roots: Iterable[Root]) -> list[str]:
        names = self._roots(stage)
        return list(dict.fromkeys(names[root] for root in roots if root in names))

    def _touched(self, stage: Stage) -> list[str]:
        shared = map(self._rig.snapshot.root, stage.changed)
        return self._labels(stage, (*shared, *map(stage.own.root, stage.own_changed)))

    def _changed(self, stage: Stage) -> list[str]:
        """The inputs that the last run changed in place."""
        bound = stage.timed.names.bound | (self._job.space.axes.keys() if stage.timed.scopes else set())
        roots = changed_roots(self._rig.snapshot, stage.changed, bound)
        return self._labels(stage, (*roots, *changed_roots(stage.own, stage.own_changed, bound)))

    def _default_names(self, stage: Stage, value: Any) -> list[str]:
        names = [*self._changed(stage), *self._labels(stage, self.poison.roots(stage))]
        if stage.subject is self._job.oracle:  # it need not use the tuned code's buffers
            idle = self._labels(stage, self.poison.untouched(stage))
            names = [name for name in names if name not in idle]
        if value is not None and is_result(value):
            return list(dict.fromkeys([_VALUE, *names]))
        for scope in stage.timed.scopes[:1]:
            sizes, looped = stage.subject.temporaries
            assigned = [
                name
                for name in sorted(stage.timed.names.assigned - self._job.space.axes.keys())
                if name in scope
                and counts_as_result(scope[name])
                and not (name in sizes and _is_size(scope[name]))
            ]
            names = [*names, *(name for name in assigned if name not in looped)] or assigned
        return list(dict.fromkeys(names))


def _is_size(value: object) -> bool:
    return all(isinstance(part, int | slice | range) for part in (value if type(value) is tuple else [value]))
