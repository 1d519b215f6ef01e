"""One variant with its starting state: what every kind of rerun in this process builds on."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from perfnb import adapters
from perfnb.sandbox.guard import Guard
from perfnb.sandbox.resets import Changes, ResetPlan, Writers
from perfnb.sandbox.sandbox import Sandbox
from perfnb.sandbox.workload import Step, Workload
from perfnb.timing.instruments import Instruments
from perfnb.timing.observe import CodeRaised, Observation, run_plainly
from perfnb.timing.runner import RunStopped
from perfnb.timing.stopwatch import Device


class Replay:
    """Puts the starting state back, so that the variant can run again."""

    def __init__(
        self,
        workload: Workload,
        instruments: Instruments,
        plan: ResetPlan,
        layers: Sequence[tuple[Sandbox, Changes]],
        *,
        awaits: bool,
    ) -> None:
        self.workload, self.instruments, self.awaits = workload, instruments, awaits
        self.sandbox = layers[0][0]
        self.changes = [changes for _, changes in layers]
        self.first: Observation | None = None
        """What the tracers saw of its first run."""
        self.repeats = True
        """False in a fresh copy, which runs it once."""
        self.recompiles = False
        """Whether every run compiles."""
        self.plan_version = 0
        """How often the reset plan has been updated from it.

        Anything built from an older plan is out of date.
        """
        self._plan, self._layers = plan, layers

    def learn(self) -> list[set[int]]:
        """Just after a run: add what it changed to the plan. Returns the modified slots of each layer."""
        self.plan_version += 1
        return [self._plan.learn(changes) for changes in self.changes]

    def reset(self) -> None:
        self.instruments.end_stray_child()
        self.instruments.shield.raise_if_swallowed(awaits=self.awaits)
        if self.instruments.before_run:
            self.instruments.before_run()
        for sandbox, changes in self._layers if self.repeats else ():
            sandbox.reset(self._plan, changes)

    def settle(self) -> None:
        """Reset the state, and wait for the devices to finish doing so."""
        self.reset()
        self.device.wait()

    def between(self) -> Writers:
        """The resets of the inputs that one run changes, and that the next reads."""
        return [write for changes in self.changes for write in self._plan.between(changes)]

    @property
    def device(self) -> Device:
        return Device(self.first.gpu.waiters if self.first else ())

    @property
    def whole_rerun(self) -> Step:
        """A rerun that leaves nothing in a device's queue."""
        return Step(self.device.waiting(*self.workload.rerun), self.workload.rerun.awaits)

    @contextmanager
    def tracking_work(self) -> Iterator[None]:
        with ExitStack() as undo:
            for adapter in adapters.loaded() if self.device.waiters else ():
                adapter.track_work(undo)
            yield

    async def run_plainly(self, count: int, guard: Guard | None = None) -> None:
        for _ in range(count):
            self.reset()
            with reporting_stop(guard):
                await run_plainly(guarded([self.whole_rerun], guard), self.instruments.shield)


def guarded(steps: Sequence[Step], guard: Guard | None) -> Sequence[Step]:
    return guard.around(steps) if guard else steps


@contextmanager
def reporting_stop(guard: Guard | None) -> Iterator[None]:
    """Raise ``RunStopped`` if the guard stops a run in this context, even if the code caught the stop."""
    try:
        yield
    except CodeRaised as raised:
        if not (guard and guard.stopped and guard.stops) or isinstance(raised.error, KeyboardInterrupt):
            raise
    if guard and guard.stopped and guard.stops:
        raise RunStopped(guard.stopped)
