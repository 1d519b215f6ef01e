"""An earlier variant's real run in a forked copy, which then holds its results for comparing."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from perfnb.equivalence.results import Reader, RealRun, Results
from perfnb.equivalence.shapes import is_result
from perfnb.forking.confinement import confine
from perfnb.forking.copy import CopyFailed, ForkedCopy
from perfnb.forking.threads import called_absent_threads
from perfnb.model.exceptions import described
from perfnb.model.reasons import Kind, Reason
from perfnb.poisoning.databases import Checksums, checksums
from perfnb.poisoning.digests import digest, is_blank
from perfnb.poisoning.targets import Target, targets_of
from perfnb.sandbox.resets import Changes
from perfnb.sandbox.sandbox import Sandbox
from perfnb.sandbox.workload import Workload
from perfnb.timing.driving import finish
from perfnb.timing.instruments import Instruments
from perfnb.timing.local_runner import LocalRunner
from perfnb.timing.observe import CodeRaised, Observation

_DATABASE_MODES = ("r+", "w+", "a+")


class Findings(NamedTuple):
    """What the kernel learns of the run."""

    observation: Observation
    used_threads: bool
    effects: tuple[Reason, ...]
    modified: set[int]
    warmed: set[int]
    has_result: bool
    """Whether its value is a result."""
    returned: int | None
    """The slot of the input that it hands back as its value, if it does."""
    modules: list[str]
    """The modules that it imported."""
    is_confined: bool
    kept: frozenset[Target]
    """Of what has no saved starting state: what it writes to, and yet left as it was."""
    tables: tuple[Checksums, Checksums]
    """The databases before and after it."""


class IsolatedRun:
    def __init__(
        self,
        runner: LocalRunner,
        changes: Changes,
        sandbox: Sandbox,
        instruments: Instruments,
        reader: Reader | None,
    ) -> None:
        self._runner, self._changes, self._sandbox, self._instruments = runner, changes, sandbox, instruments
        self._reader = reader
        self._copy: ForkedCopy | None = None
        self.kept: frozenset[Target] = frozenset()
        self.tables: tuple[Checksums, Checksums] = {}, {}

    def run(self, *, may_write: bool) -> Findings:
        """Run it in the copy, or raise ``CopyFailed``.

        If it ``may_write``, it writes its files, as a real run does.
        """
        try:
            found: Findings = self._start(confined=True)
        except CopyFailed as failure:
            # A database's files and the kernel's idea of them must stay in step.
            if failure.reason.kind is not Kind.COPY_CONFINED or not may_write or has_database_open():
                raise
            found = self._start(confined=False)
        self.kept, self.tables = found.kept, found.tables
        woke_threads = called_absent_threads(found.observation.run.syscalls)
        return found._replace(used_threads=found.used_threads or woke_threads)

    def call(self, function: Callable[..., Any], *arguments: object) -> Any:
        """Call ``function(results, run, *arguments)`` in the copy, where the run's state is in place."""
        assert self._copy
        copy = self._copy
        return self._instruments.shield.call_blocking(lambda: copy.call((function, arguments)))

    def close(self) -> None:
        if self._copy:
            self._copy.close()
            self._copy = None  # it refers back to this object

    def _start(self, *, confined: bool) -> Any:
        self._copy = copy = ForkedCopy(self._answer)
        return self._instruments.shield.call_blocking(lambda: copy.call((None, (confined,))))

    def _answer(self, request: tuple[Callable[..., Any] | None, Sequence[Any]]) -> Any:
        function, arguments = request
        if function:
            return function(self._results, self._results.runs[0], *arguments)
        try:
            return finish(self._run_here(*arguments), awaits=self._runner.awaits)
        except CodeRaised as raised:
            error = raised.error
            raise CopyFailed(Reason(Kind.COPY_RAISED, detail=described(error))) from None

    async def _run_here(self, confined: bool) -> Findings:
        runner, changes, sandbox, instruments = self._runner, self._changes, self._sandbox, self._instruments
        instruments.enter_copy()
        instruments.open_tracer()
        known = len(sandbox.snapshot)  # the kernel knows no slot that is found from now on
        if confined:
            confine()
        await runner.run_prelude()
        before, tables = _target_digests(runner.workload, sandbox), checksums(sandbox)
        with sandbox.new_obstacles() as obstacles, runner.workload.recorder.recording() as shown:
            runner.first = None  # a run that the guard stopped does not count
            value = await runner.run(instruments.options.trace)
            instruments.end_stray_child()
            runner.learn()
        instruments.close_tracer()
        run = RealRun(runner.workload, value, {}, frozenset(changes.modified), (), shown=shown)
        self._results = Results(sandbox, [run], self._reader)
        after = _target_digests(runner.workload, sandbox) if before else {}
        assert runner.first
        modified, warmed = ({i for i in slots if i < known} for slots in (changes.modified, changes.warmed))
        returned = next((index for index in modified if sandbox.snapshot.root(index).get() is value), None)
        has_result, effects = value is not None and is_result(value), (*runner.side_effects(), *obstacles)
        return Findings(
            runner.first,
            runner.used_threads,
            effects,
            modified,
            warmed,
            has_result,
            returned,
            runner.imported,
            confined,
            frozenset(target for target, _ in before.items() & after.items()),
            (tables, checksums(sandbox)),
        )


def _target_digests(workload: Workload, sandbox: Sandbox) -> dict[Target, Hashable]:
    def variable(name: str) -> object:
        return root.get() if (root := sandbox.walk.named.get(name)) else None

    digests: dict[Target, Hashable] = {}
    for each in targets_of(workload, variable) if sandbox.snapshot_error else ():
        if each.is_certain and not is_blank(variable(each.name), each.key):
            digests[each] = digest(variable(each.name), each.key)
    return {target: found for target, found in digests.items() if found is not None}


def has_database_open() -> bool:
    """Whether this process has a file open for both reading and writing, other than IPython's history."""
    import psutil

    files = psutil.Process().open_files()
    return any(each.mode in _DATABASE_MODES and "history.sqlite" not in each.path for each in files)
