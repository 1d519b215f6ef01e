"""Which of the things that a run leaves are its results, and what they are called."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from perfnb.equivalence.code import label_of
from perfnb.equivalence.results import changed_roots, counts_as_result
from perfnb.equivalence.shapes import is_result
from perfnb.equivalence.shown import showing
from perfnb.poisoning.poison import Poison
from perfnb.sandbox.traversal import Root
from perfnb.state.slots import MISSING
from perfnb.tuning.job import Job
from perfnb.tuning.runner import ConfigurationRunner

VALUE = "the result"

_SETTINGS = (int, float, str, tuple, range, slice, type(None))


class ResultFinder:
    def __init__(self, job: Job, poison: Poison) -> None:
        self._job, self._poison = job, poison
        shown = showing(() if job.oracle else job.subject.timed.statements)
        previews = (each for each in (shown.last.previews if shown.last else ()) if each.kind != "item")
        self._previewed = {
            label_of(each.whole): shown.recorded().index(each.whole)
            for each in previews
            if each.name is None or each.name in job.subject.timed.names.assigned
        }
        """The objects at which the last expression only looks, and their places in a recording."""

    def _roots(self, runner: ConfigurationRunner) -> dict[Root, str]:
        """Two things of one label, such as unnamed buffers of one size, are numbered."""
        roots = dict.fromkeys(
            root for walk in (runner.own.walk, runner.sandbox.walk) for root in walk.roots if root.public
        )
        scope = runner.timed.scopes[0] if runner.timed.scopes else {}
        counts, names = Counter[str](), {}
        for root in roots:
            counts[root.label] += 1
            is_twin = counts[root.label] > 1 and root.label not in scope
            names[root] = f"{root.label} #{counts[root.label]}" if is_twin else root.label
        return names

    def everything(self, runner: ConfigurationRunner, value: Any) -> dict[str, Callable[[], Any]]:
        """Everything that could be one."""
        results = {name: root.get for name, root in runner.sandbox.walk.named.items()}
        results |= {name: root.get for root, name in self._roots(runner).items()}
        for scope in runner.timed.scopes:
            names = (*self._job.options.compare, *runner.timed.names.bound)
            results |= {name: partial(scope.get, name, MISSING) for name in names}
        shown = runner.shown.values
        results |= {name: partial(shown.get, place, MISSING) for name, place in self._previewed.items()}
        return results | {VALUE: lambda: MISSING if value is None else value}

    def labels(self, runner: ConfigurationRunner, roots: Iterable[Root]) -> list[str]:
        names = self._roots(runner)
        return list(dict.fromkeys(names[root] for root in roots if root in names))

    def touched(self, runner: ConfigurationRunner) -> list[str]:
        shared = map(runner.sandbox.snapshot.root, runner.changed)
        return self.labels(runner, (*shared, *map(runner.own.snapshot.root, runner.own_changed)))

    def changed(self, runner: ConfigurationRunner) -> list[str]:
        """The inputs that the last run changed in place."""
        bound = runner.timed.names.bound | (self._job.space.axes.keys() if runner.timed.scopes else set())
        roots = changed_roots(runner.sandbox.snapshot, runner.changed, bound)
        return self.labels(runner, (*roots, *changed_roots(runner.own.snapshot, runner.own_changed, bound)))

    def default_names(self, runner: ConfigurationRunner, value: Any) -> list[str]:
        names = [*self.changed(runner), *self.labels(runner, self._poison.roots(runner))]
        if runner.subject is self._job.oracle:  # it need not use the tuned code's buffers
            idle = self.labels(runner, self._poison.untouched(runner))
            names = [name for name in names if name not in idle]
        if value is not None and is_result(value):
            return list(dict.fromkeys([VALUE, *self._previewed, *names]))
        for scope in runner.timed.scopes[:1]:
            sizes, looped, constants, _ = runner.subject.temporaries
            assigned = [
                name
                for name in sorted(runner.timed.names.assigned - self._job.space.axes.keys())
                if name in scope
                and counts_as_result(scope[name])
                and not (name in sizes and _is_size(scope[name]))
            ]
            names = [*names, *(name for name in assigned if name not in looped)]
            if all(name in constants and isinstance(scope[name], _SETTINGS) for name in names):
                names = [name for name in assigned if name not in names]
        return list(dict.fromkeys(names))


def _is_size(value: object) -> bool:
    return all(isinstance(part, int | slice | range) for part in (value if type(value) is tuple else [value]))
