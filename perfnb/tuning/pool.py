"""The configurations of one process: the reference is settled, and the others pass the gate into the race."""

from __future__ import annotations

import asyncio
import re
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import ExitStack, asynccontextmanager

from perfnb.collect.memory import available_bytes
from perfnb.model.errors import TuningError
from perfnb.timing.lock import timing_turn
from perfnb.tuning.correctness.checker import Gate
from perfnb.tuning.faults import DeviceLost, Failed, SideEffect
from perfnb.tuning.job import Job
from perfnb.tuning.race import MAX_FINALISTS, Entrant, Race
from perfnb.tuning.rig import Rig
from perfnb.tuning.space import Configuration
from perfnb.tuning.stage import Stage
from perfnb.tuning.trial_log import Ledger

_HEAT, _SMALL_HEAT, _HEAT_SECONDS = 64, 8, 5.0
_MAX_STAGE_BYTES = 2**30
_MAX_SIDE_EFFECTS = 3
_BUFFER = re.compile(
    r"memory map|wgpu (buffer|texture)|device (array|memory)|CuPy array|CUDA graph|another thread"
)
_ON_DEVICE = re.compile(r"wgpu (buffer|texture)|device (array|memory)|CuPy array|CUDA graph")


class Refused(Exception):
    """No winner can be named. ``stage`` is one whose run must stand, since it cannot be made again."""

    def __init__(self, reason: str, stage: Stage | None = None, value: object = None) -> None:
        super().__init__(reason)
        self.reason, self.stage, self.value = reason, stage, value


class Field:
    def __init__(self, job: Job, rig: Rig, ledger: Ledger, report: Callable[[str], None]) -> None:
        """``report`` is told what is going on, often."""
        self._job, self._rig, self._ledger, self._report = job, rig, ledger, report
        self.gate = Gate(job, rig)
        self.race: Race[Stage] = Race(
            rig.take, self._dropped, self._after_sample, time.perf_counter, job.settings, job.options.margin
        )
        self.baseline: Entrant[Stage] | None = None
        """The reference, or where a function or validator gives the answer, the first right configuration."""
        self.stopped: str | None = None
        """Why configurations were left untried."""
        self.has_run = False
        self._stages: dict[int, Stage] = {}
        self._levels: dict[int, float] = {}
        self._side_effects = 0

    def check_state(self) -> None:
        """Refuse code that plainly cannot be rerun."""
        runs = self._rig.runs
        if runs.unsaved:
            raise Refused(runs.unsaved)
        effects = [doubt for doubt in runs.doubts if not _ON_DEVICE.search(doubt)]
        if effects and not self._job.options.repeat:
            raise Refused(f"{effects[0]}, so it ran only once; --repeat reruns it anyway")
        self._doubt_buffers(runs.doubts)
        if runs.doubts and self._job.options.repeat:
            self._ledger.notes.append(f"Rerun because of --repeat, although {runs.doubts[0]}.")

    async def first_run(self, candidates: deque[Configuration]) -> Stage:
        """Of the first configuration that runs at all. It stays at the head of ``candidates``."""
        self.has_run = True
        while candidates:
            try:
                stage = await self._stage(candidates[0])
                value = await self._rig.run(stage)
            except Failed as failure:
                self._failed(candidates[0], failure)
                if self._job.vouched:
                    raise TuningError(f"the reference failed: {self._ledger.last_cause}") from failure.error
                if self._side_effects:
                    raise TuningError(
                        f"{self._ledger.last_cause}, after a side effect; --repeat goes on anyway"
                    ) from failure.error
                candidates.popleft()
                self._report("looking for a configuration that runs")
                continue
            if stage.effect:
                raise Refused(f"{stage.effect}, so it ran only once; --repeat reruns it anyway", stage, value)
            self._rig.adopt_late_state()
            self._doubt_buffers(self._rig.snapshot.obstacles)
            return stage
        raise self.all_failed()

    async def establish(
        self, candidates: deque[Configuration], scouts: Sequence[Configuration]
    ) -> Entrant[Stage]:
        """Learn the right answer, and take from ``candidates`` until one gives it."""
        job, gate = self._job, self.gate
        if gate.compares:
            await self._scout(candidates[0], scouts)
        if job.oracle:
            try:
                oracle = await self._rig.stage(candidates[0], job.oracle)
                await gate.learn(oracle)
                self._rig.release(oracle)
            except Failed as failure:
                raise TuningError(f"the reference failed: {failure.reason}") from failure.error
            except SideEffect as effect:
                raise Refused(f"in the reference function {effect}; --repeat reruns it anyway") from None
        while candidates and not self.stopped:
            configuration = candidates.popleft()
            if not job.oracle and not await self._learn_from(configuration):
                continue
            if gate.doubt and job.is_strict:
                raise Refused(gate.doubt)
            entrant = await self.admit(configuration)
            trial = self._ledger.trials[configuration.position]
            if entrant is None and trial.status == "wrong" and not (job.oracle or job.validator):
                gate.compares, gate.doubt = (
                    False,
                    f"the reference's result differs from run to run ({trial.reason})",
                )
                if job.is_strict:
                    raise Refused(gate.doubt)
                entrant = await self.admit(configuration)
            if entrant is None and trial.status == "unchecked":
                raise Refused(trial.reason)
            if entrant:
                gate.doubt = gate.doubt or trial.reason or None
                self.baseline = entrant
                return entrant
        raise self.all_failed()

    async def admit(self, configuration: Configuration) -> Entrant[Stage] | None:
        """Check a configuration and record the ruling. Only one that may be timed is returned."""
        self._report(f"checking {configuration.name}")
        try:
            stage = await self._stage(configuration)
            ruling = await self.gate.check(stage)
        except Failed as failure:
            self._failed(configuration, failure)
            return None
        except SideEffect as effect:
            self._ledger.record(configuration, "unchecked", f"{effect}; --repeat reruns it anyway")
            self._release(configuration)
            return None
        except DeviceLost as lost:
            self._ledger.record(configuration, "error", lost.reason)
            raise
        self._ledger.record(configuration, *ruling)
        if ruling.status == "ok" or (ruling.status == "unchecked" and not self._job.is_strict):
            return Entrant(stage, stage.seen.untraced_seconds if stage.seen else None)
        self._release(configuration)
        return None

    async def sweep(
        self, configurations: Iterable[Configuration], deadline: float, *, first: bool = False
    ) -> None:
        """Check and race them in heats, so that few are set up at once and there is soon a leader."""
        waiting, race = deque(configurations), self.race
        heat = [self.baseline] if first and self.baseline else []
        room_bytes = min(_MAX_STAGE_BYTES, available_bytes() / 4)
        while heat or (waiting and not self.stopped):
            began, owed, nbytes = time.perf_counter(), 0.0, 0
            while waiting and len(heat) < _HEAT and nbytes < room_bytes and not self.stopped:
                now = time.perf_counter()
                if now + owed > deadline:
                    self.stopped = self._job.settings.out_of_time
                elif now - began > _HEAT_SECONDS and len(heat) >= max(_SMALL_HEAT, 2 * len(race.entrants)):
                    break
                elif entrant := await self.admit(waiting.popleft()):
                    heat.append(entrant)
                    nbytes += entrant.item.nbytes
                    owed += 2 * (entrant.gate_seconds or 0.0)
            if heat:
                room = max(2, min(MAX_FINALISTS, int(room_bytes * len(heat) / max(1, nbytes))))
                async with self.turn():
                    await race.heat(heat, deadline, room)
            heat = []

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """The machine-wide timing lock. It is let go between heats, so that others are not kept out."""

        async def wait() -> str | None:
            return held.enter_context(timing_turn(lambda: self._report("waiting for another perfnb process")))

        with ExitStack() as held:
            note = await self._rig.shield.exposed(wait)
            if note and not any(known[:6] == note[:6] for known in self._ledger.notes):
                self._ledger.notes.append(note)
            yield

    def strike(self, entrant: Entrant[Stage]) -> None:
        """Take one out of the race whose trial has been recorded as a failure."""
        self.race.entrants.remove(entrant)
        if entrant is not self.baseline:
            self._release(entrant.item.configuration)

    def record_entrants(self) -> None:
        for entrant in self.race.entrants:
            self._record_times(entrant)

    def undo_drift(self, winner: Entrant[Stage]) -> None:
        """Put the times of earlier rounds on the winner's scale. Or a loser might look the faster."""
        seconds = self._ledger.trials[winner.item.configuration.position].seconds
        if seconds and winner.own:
            scale = seconds / self.race.level(winner)
            for position, level in self._levels.items():
                self._ledger.rescale(position, level * scale)

    def _record_times(self, entrant: Entrant[Stage], why: str = "") -> None:
        self._ledger.record_times(entrant.item.configuration, entrant, why)
        if entrant.own:
            self._levels[entrant.item.configuration.position] = self.race.level(entrant)

    def all_failed(self) -> TuningError:
        error = TuningError(f"no configuration ran and was right; the last was {self._ledger.last_cause}")
        error.__cause__ = self._ledger.last_error
        return error

    def release_all(self) -> None:
        for stage in list(self._stages.values()):
            self._release(stage.configuration)

    async def _stage(self, configuration: Configuration) -> Stage:
        if configuration.position not in self._stages:
            self._stages[configuration.position] = await self._rig.stage(configuration)
        return self._stages[configuration.position]

    async def _scout(self, first: Configuration, others: Sequence[Configuration]) -> None:
        """The first may be the one that skips work, and then only another shows where the output goes."""
        poison = self.gate.poison
        for configuration in (first, *(each for each in others if each is not first)):
            self._report("looking for the output buffers")
            try:
                stage = await self._stage(configuration)
                writes = await poison.scout(stage, trusted=configuration is first)
            except (Failed, SideEffect):
                continue  # the gate will record it
            except DeviceLost as lost:
                self._ledger.record(configuration, "error", lost.reason)
                raise
            if poison and not self._job.vouched:
                continue  # it may have skipped a tail, or a second output
            if poison or not poison.has_buffers(stage) or (writes and configuration is first):
                return

    async def _learn_from(self, configuration: Configuration) -> bool:
        try:
            idle = await self.gate.learn(await self._stage(configuration))
        except Failed as failure:
            self._failed(configuration, failure)
            return False
        except SideEffect as effect:
            raise Refused(f"{effect}; --repeat reruns it anyway") from None
        if idle:
            self._ledger.record(configuration, "wrong", idle)
            self._release(configuration)
        return idle is None

    def _doubt_buffers(self, texts: Iterable[str]) -> None:
        if found := next(filter(_BUFFER.search, texts), None):
            self.gate.doubt = self.gate.doubt or (
                f"{found}, which cannot be restored, so a kernel that does nothing would inherit the right "
                "answer; make a fresh output in the set-up"
            )
            if self._job.is_strict and not self.has_run:
                raise Refused(self.gate.doubt)

    def _failed(self, configuration: Configuration, failure: Failed) -> None:
        self._ledger.record(configuration, "error", failure.reason, failure.error)
        self._release(configuration)

    def _release(self, configuration: Configuration) -> None:
        if stage := self._stages.pop(configuration.position, None):
            self._side_effects += stage.effect is not None
            if self._side_effects >= _MAX_SIDE_EFFECTS:
                self.stopped = "several configurations had side effects; --repeat goes on anyway"
            self._rig.release(stage)

    def _dropped(self, entrant: Entrant[Stage], why: str) -> None:
        self._record_times(entrant, why)
        if entrant is not self.baseline:
            self._release(entrant.item.configuration)

    async def _after_sample(self) -> None:
        self._report("timing")
        if self._job.awaits:
            await asyncio.sleep(0)  # an awaiting cell hears of an interrupt only through its event loop
