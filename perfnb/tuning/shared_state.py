"""The state that every configuration of a search starts from."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Self

from msgspec import structs

from perfnb.model.kernel_time import KernelTiming
from perfnb.sandbox.guard import TIMED_ALLOWANCE, Guard
from perfnb.sandbox.sandbox import Sandbox
from perfnb.sandbox.snapshot import Checkpoint
from perfnb.sandbox.workload import Workload
from perfnb.state.slots import Binding
from perfnb.timing.instruments import Instruments
from perfnb.timing.observe import Observation
from perfnb.tuning.input_files import InputFiles
from perfnb.tuning.job import Job
from perfnb.tuning.space import Configuration
from perfnb.tuning.trial_watch import TrialWatch


class SharedState:
    """A context manager, like the sandbox that it holds."""

    def __init__(self, job: Job, instruments: Instruments) -> None:
        self.job, self.instruments = job, instruments
        self.sandbox = Sandbox(structs.replace(job.options, compare=()))
        self.watch = TrialWatch(job, instruments.shield)
        self.setup: Observation | None = None
        """The first set-up. The others are watched only for the files that they read, if it read any."""
        self.files = InputFiles()
        self.kernel_timing: KernelTiming | None = None
        """How every configuration's kernels are timed, while that ranks them."""
        self.current: Configuration | None = None
        """The configuration whose state is in place."""
        self.touched: set[Sandbox] = set()
        """The set-ups' sandboxes in which code has run since they were last restored."""
        self.outputs: frozenset[int] = frozenset()
        """The slots of the names that the timed code assigns and never reads."""
        self.parameters: dict[int, str] = {}
        """By slot: a cell's parameters, which are variables."""
        self.on_progress: Callable[[str], None] = _ignore
        """Told what is going on, often."""
        self._has_run = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.sandbox.close()
        self.touched.clear()
        self.current, self.on_progress = None, _ignore

    def save(self) -> None:
        """Save all that the timed code, the set-up, the reference and the parameters' values can reach."""
        job, walk = self.job, self.sandbox.walk
        timed, setup = job.subject.timed, job.subject.setup
        for name, values in job.space.axes.items():
            for value in () if isinstance(values, range) else values:
                walk.add_callable(value) if callable(value) else walk.add_object(value, name)
        # What these names hold now is never read, and so need not be saved.
        unread = frozenset(job.space.axes)
        if setup:
            setup = _not_reading(setup, unread)
            unread |= setup.names.overwritten
        outputs = timed.names.overwritten - unread
        workloads = [_not_reading(timed, unread), *([job.oracle.timed] if job.oracle else [])]
        for name in job.space.axes if timed.scopes else ():
            walk.binding(timed.scopes[0], name)
        self.instruments.shield.call_exposed(lambda: self.sandbox.save(workloads, setup, undoes_runs=True))
        names = {
            index: slot
            for index, slot in enumerate(walk.slots)
            if isinstance(slot, Binding) and timed.scopes and slot.target is timed.scopes[0]
        }
        self.parameters = {index: slot.name for index, slot in names.items() if slot.name in job.space.axes}
        self.outputs = frozenset(i for i, slot in names.items() if slot.name in outputs and not slot.is_input)

    def guard_for_first_run(self) -> Guard | None:
        """Of a configuration. The search's very first run is not stopped: it can stand as the only one."""
        stops, self._has_run = self._has_run, True
        if self.job.options.repeat:
            return None
        allowance = self.sandbox.guard_allowance(TIMED_ALLOWANCE)
        return Guard(allowance, stops=stops, allows_unknown=self.watch.allows_unknown_code)

    def restore(self, checkpoint: Checkpoint | None = None) -> None:
        """Undo all runs and set-ups, and go to the checkpoint or to the start."""
        while self.touched:
            self.touched.pop().restore()
        self.sandbox.restore(checkpoint)
        self.current = None


def _ignore(text: str) -> None:
    pass


def _not_reading(workload: Workload, names: frozenset[str]) -> Workload:
    return replace(workload, names=workload.names._replace(overwritten=workload.names.overwritten | names))
