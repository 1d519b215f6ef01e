"""Which of the things that a run leaves are its results, and what they are called."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from perfnb.equivalence.results import changed_roots, counts_as_result
from perfnb.equivalence.shapes import is_result
from perfnb.sandbox.walk import Root
from perfnb.state.slots import MISSING
from perfnb.tuning.correctness.poison import Poison
from perfnb.tuning.job import Job
from perfnb.tuning.rig import Rig
from perfnb.tuning.stage import Stage

VALUE = "the result"

_SETTINGS = (int, float, str, tuple, range, slice, type(None))


class Results:
    def __init__(self, job: Job, rig: Rig, poison: Poison) -> None:
        self._job, self._rig, self._poison = job, rig, poison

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

    def everything(self, stage: Stage, value: Any) -> dict[str, Callable[[], Any]]:
        """Everything that could be one."""
        results = {name: root.get for name, root in self._rig.runs.walk.named.items()}
        results |= {name: root.get for root, name in self._roots(stage).items()}
        for scope in stage.timed.scopes:
            names = (*self._job.options.compare, *stage.timed.names.bound)
            results |= {name: partial(scope.get, name, MISSING) for name in names}
        return results | {VALUE: lambda: MISSING if value is None else value}

    def labels(self, stage: Stage, roots: Iterable[Root]) -> list[str]:
        names = self._roots(stage)
        return list(dict.fromkeys(names[root] for root in roots if root in names))

    def touched(self, stage: Stage) -> list[str]:
        shared = map(self._rig.snapshot.root, stage.changed)
        return self.labels(stage, (*shared, *map(stage.own.root, stage.own_changed)))

    def changed(self, stage: Stage) -> list[str]:
        """The inputs that the last run changed in place."""
        bound = stage.timed.names.bound | (self._job.space.axes.keys() if stage.timed.scopes else set())
        roots = changed_roots(self._rig.snapshot, stage.changed, bound)
        return self.labels(stage, (*roots, *changed_roots(stage.own, stage.own_changed, bound)))

    def default_names(self, stage: Stage, value: Any) -> list[str]:
        names = [*self.changed(stage), *self.labels(stage, self._poison.roots(stage))]
        if stage.subject is self._job.oracle:  # it need not use the tuned code's buffers
            idle = self.labels(stage, self._poison.untouched(stage))
            names = [name for name in names if name not in idle]
        if value is not None and is_result(value):
            return list(dict.fromkeys([VALUE, *names]))
        for scope in stage.timed.scopes[:1]:
            sizes, looped, constants = stage.subject.temporaries
            assigned = [
                name
                for name in sorted(stage.timed.names.assigned - self._job.space.axes.keys())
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
