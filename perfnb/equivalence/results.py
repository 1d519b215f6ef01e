"""Reading the variants' results in the process where they ran."""

from __future__ import annotations

import sys
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol, TypeVar

from perfnb import adapters
from perfnb.equivalence.code import LAST_VALUE, Code, Source
from perfnb.equivalence.dataflow import loads
from perfnb.equivalence.frozen import VALUE, Result
from perfnb.equivalence.selection import select
from perfnb.equivalence.shapes import freeze, is_random_generator, is_result
from perfnb.equivalence.written import Written
from perfnb.model.difference import Aspect
from perfnb.model.exceptions import described
from perfnb.model.options import Options
from perfnb.model.reasons import Reason
from perfnb.sandbox.bytecode import mentions
from perfnb.sandbox.origin import is_users_class
from perfnb.sandbox.recorder import Recording
from perfnb.sandbox.sandbox import Sandbox
from perfnb.sandbox.snapshot import Checkpoint, Snapshot
from perfnb.sandbox.traversal import Root
from perfnb.sandbox.workload import Workload
from perfnb.state.layout import instance_dict
from perfnb.state.nodes import Keyed
from perfnb.state.slots import MISSING, Binding

T = TypeVar("T")


class Holder(Protocol):
    """A forked copy in which a variant ran."""

    def call(self, function: Callable[..., Any], *arguments: object) -> Any:
        """Call ``function(results, run, *arguments)`` there."""


class Part(NamedTuple):
    """One result to freeze, in terms that a copy shares."""

    source: Source
    label: str
    slot: int | None = None
    """For a variable, a slot that leads to it."""
    ignore: tuple[Aspect, ...] = ()
    public_only: bool = False
    """Whether to leave out the object's private attributes."""


class RealRun(NamedTuple):
    """What a variant's real run left."""

    workload: Workload
    value: Any
    end: Checkpoint
    modified: frozenset[int]
    """The slots that it changed, other than by warming a cache."""
    irreversible: tuple[Reason, ...]
    """What it did that could not be undone."""
    copy: Holder | None = None
    """Where it ran, if not here. ``value`` is then only a stand-in, and ``end`` is empty."""
    shown: Recording | None = None
    files: tuple[Written, ...] = ()
    removed: frozenset[str] = frozenset()
    """The paths that were there before it, and that it deleted or renamed."""


Reader = Callable[["Results", RealRun, Any], Any]


class Results:
    """Access to the real runs' results, the baseline's first. The state is left as the last run left it."""

    def __init__(self, sandbox: Sandbox, runs: Sequence[RealRun], reader: Reader | None = None) -> None:
        self.runs = tuple(runs)
        self.lost = sandbox.checkpoint_error
        """Why the state that the earlier runs left is gone."""
        self.sandbox, self._reader = sandbox, reader

    def read(self, run: RealRun, request: object) -> Any:
        """Call the observer's ``read`` in the process that holds the run."""
        if run.copy:
            return run.copy.call(Results.read, request)
        assert self._reader
        return self._reader(self, run, request)

    def call(self, run: RealRun, function: Callable[..., T], *arguments: object) -> T:
        """Call ``function(results, run, *arguments)`` in the process that holds the run."""
        answer: T = run.copy.call(function, *arguments) if run.copy else function(self, run, *arguments)
        return answer

    def as_they_are(self, run: RealRun, options: Options) -> list[Result]:
        """Freeze all that would count as a run's results, just after a rerun."""
        alone = Results(self.sandbox, [run])
        return alone.frozen(run, *alone.own_results(run, options.compare), named=bool(options.compare))

    @contextmanager
    def state_of(self, run: RealRun, *, may_change: bool = False) -> Iterator[None]:
        """Temporarily restore the state that a run left.

        Code that ``may_change`` it makes the way back slower.
        """
        snapshot, last = self.sandbox.snapshot, self.runs[-1].end
        try:
            if run.end is not last:
                snapshot.move(last, run.end)
            yield
        finally:
            if may_change:
                snapshot.restore(last)
            elif run.end is not last:
                snapshot.move(run.end, last)

    def changed_inputs(self, run: RealRun) -> list[Root]:
        """The inputs that a run changed, ignoring what a library's wrapper around a function records for
        itself.
        """
        roots = changed_roots(self.sandbox.snapshot, run.modified, run.workload.names.bound)
        return [root for root in dict.fromkeys(roots) if not _is_library_wrapper(root.get())]

    def named(self, name: str, run: RealRun) -> Root:
        """The variable of that name. It reads as ``MISSING`` where there is none."""
        scopes = run.workload.scopes
        return self.sandbox.walk.named.get(name) or Root(
            name, lambda: next((scope[name] for scope in scopes if name in scope), MISSING)
        )

    def reaches(self, name: str) -> bool:
        return name in self.sandbox.walk.named

    def own_results(self, run: RealRun, names: Sequence[str]) -> tuple[list[Root], bool]:
        """Of one run alone: the variables that count as results, and whether the last value does."""
        if names:
            return [self.named(name, run) for name in names], False
        code, changed = self.code(run), self.changed_inputs(run)
        common = self.common_names()
        chosen = [pair.old for pair in select(code, code, common, [root.label for root in changed]).pairs]
        previewed = (preview.name for each in code.shown.all for preview in each.previews)
        variables = (name for name in (*chosen, *previewed) if name in common and isinstance(name, str))
        return list(
            dict.fromkeys([*changed, *(self.named(name, run) for name in variables)])
        ), code.has_result

    def frozen(self, run: RealRun, roots: Sequence[Root], with_value: bool, *, named: bool) -> list[Result]:
        """The results as that run left them in this process. Those that the user ``named`` always count."""
        with self.state_of(run):
            last_value = [_result(VALUE, run.value, named=named, is_value=True)] if with_value else []
            return [*last_value, *(_result(root.label, root.get(), named=named) for root in roots)]

    def parts(self, run: RealRun, parts: Sequence[Part], options: Options) -> list[Result]:
        """Frozen, as that run left them in this process."""
        known = self.sandbox.walk.roots

        def read(source: Source, slot: int | None) -> object:
            if not isinstance(source, str):
                shown = run.shown.values if run.shown else {}
                return run.value if source == LAST_VALUE else shown.get(source, MISSING)
            is_known = slot is not None and slot < len(known) and known[slot].label == source
            value = (known[slot] if is_known and slot is not None else self.named(source, run)).get()
            # A class that the code goes on to use is a means, and another may do as well.
            if issubclass(type(value), type) and source not in loads(*run.workload.statements):
                return _class_name(value, run.workload.names.bound) or value
            return value

        def result(part: Part) -> Result:
            value, is_named = read(part.source, part.slot), bool(options.compare)
            found = _result(part.label or VALUE, value, named=is_named, is_value=not part.label)
            frozen = _public(found.frozen) if part.public_only else found.frozen
            return found._replace(frozen=frozen, ignore=part.ignore)

        with self.state_of(run):
            return list(map(result, parts))

    @cached_property
    def read_by_calls(self) -> set[str]:
        """The global names in the user's functions that the variants can call."""
        called = self.sandbox.walk.code.codes.difference(*(run.workload.codes for run in self.runs))
        return {name for code in called for name in mentions(code).loads}

    def common_names(self) -> frozenset[str]:
        return frozenset.intersection(*(run.workload.names.assigned for run in self.runs))

    def code(self, run: RealRun) -> Code:
        read_by_calls = self.read_by_calls & run.workload.names.bound
        has_result = run.value is not None and is_result(run.value)
        return Code(run.workload, read_by_calls, has_result=has_result, has_files=bool(run.files))


def _result(label: str, value: object, *, named: bool, is_value: bool = False) -> Result:
    is_set = value is not MISSING and (named or counts_as_result(value))
    return Result(label, is_set, freeze(value) if is_set else None, is_value)


def _public(node: object) -> object:
    if not (isinstance(node, Keyed) and node.is_object):
        return node
    read = node.equality_reads or ()  # what its own == looks at is its value, and no cache
    kept = {name: part for name, part in node.parts.items() if str(name)[:1] != "_" or name in read}
    return replace(node, parts=kept)


def _class_name(cls: Any, bound: Container[str]) -> str | None:
    """What stands for a class, if its name is enough: it is in its module, and the code did not make it."""
    is_there = getattr(sys.modules.get(cls.__module__), "__dict__", {}).get(cls.__name__) is cls
    return f"<class {cls.__module__}.{cls.__name__}>" if is_there and cls.__name__ not in bound else None


def is_foreign(cls: type) -> bool:
    package = str(cls.__module__).partition(".")[0]
    return not (is_users_class(cls) or package in sys.stdlib_module_names or adapters.has_adapter(package))


def _is_library_wrapper(value: object) -> bool:
    return is_foreign(type(value)) and "__wrapped__" in (instance_dict(value) or ())


def describe_failure(error: Exception) -> str:
    """Describe an error that was raised while inspecting the user's objects."""
    return "they nest too deeply" if isinstance(error, RecursionError) else described(error)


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


def counts_as_result(value: object) -> bool:
    if is_random_generator(value):
        return False  # what was drawn is the result, not how far the generator has moved
    return is_result(value) or (hasattr(value, "getvalue") and not getattr(value, "closed", True))
