"""The steps of a search that the main process and an executor's workers both take."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from perfnb.collect.headroom import available_bytes
from perfnb.model.errors import TuningError
from perfnb.model.reasons import Kind, MemoryKind, Reason, because
from perfnb.poisoning.frozen_globals import frozen_reads
from perfnb.render.reasons import explain
from perfnb.sandbox.bytecode import mentions
from perfnb.timing.sampler import Sampler
from perfnb.tuning.candidate import Candidate
from perfnb.tuning.correctness.checker import ResultChecker
from perfnb.tuning.errors import Failed, Refused, SideEffect
from perfnb.tuning.faults import DeviceLost
from perfnb.tuning.race import MAX_FINALISTS, Race
from perfnb.tuning.runner import ConfigurationRunner
from perfnb.tuning.shared_state import SharedState
from perfnb.tuning.space import Configuration
from perfnb.tuning.trial_log import TrialLog

_HEAT, _SMALL_HEAT, _HEAT_SECONDS = 64, 8, 5.0
_MAX_SET_UP_BYTES = 2**30
_MAX_SIDE_EFFECTS = 3


class CandidatePool:
    """Sets configurations up, checks them, enters them in the race, and records what becomes of each."""

    def __init__(self, shared: SharedState, log: TrialLog) -> None:
        self._shared, self._job, self._log = shared, shared.job, log
        self.checker = ResultChecker(self._job)
        self.race = self._new_race()
        self.baseline: Candidate | None = None
        """The reference, or where a function or validator gives the answer, the first right configuration."""
        self.stopped: Reason | None = None
        """Why configurations were left untried."""
        self.has_run = False
        self.only_run: tuple[ConfigurationRunner, object] | None = None
        """A run with a side effect, and its value. It cannot be repeated, so its results are kept."""
        self._runners: dict[int, ConfigurationRunner] = {}
        self._adjusted_seconds: dict[int, float] = {}
        self._lock_notes: set[Kind] = set()
        self._side_effects = 0

    def check_state(self) -> None:
        """Refuse code that plainly cannot be rerun."""
        sandbox, repeat = self._shared.sandbox, self._job.options.repeat
        if sandbox.snapshot_error:
            raise Refused(sandbox.snapshot_error)
        subject = self._job.subject
        varying = {name for code in sandbox.walk.code.codes for name in mentions(code).stores}
        varying.update(self._job.space.axes if subject.timed.scopes else ())
        for function, name in frozen_reads(sandbox.walk, varying, caches=True):
            if name in subject.temporaries.dependent or not subject.timed.scopes:
                raise Refused(Reason(Kind.PARAMETER_FROZEN, function, name))
        blockers = self._shared.watch.obstacles(sandbox.rerun_blockers)
        effects = [each for each in blockers if each.memory is not MemoryKind.DEVICE]
        if effects and not repeat:
            raise Refused(because(Kind.SEARCH_RAN_ONCE, effects[0]))
        self._doubt_buffers(sandbox.rerun_blockers)
        if blockers and repeat:
            self._log.notes.append(f"Rerun because of --repeat, although {explain(blockers[0])}.")

    async def first_run(self, pending: deque[Configuration]) -> ConfigurationRunner:
        """Run the first configuration that runs at all. It stays at the head of ``pending``."""
        self.has_run, sandbox = True, self._shared.sandbox
        while pending:
            try:
                runner = await self._runner_for(pending[0])
                value = await runner.run()
            except SideEffect as effect:
                raise Refused(_advised(Kind.SEARCH_RAN_ONCE, effect.reason)) from None
            except Failed as failed:
                self._failed(pending[0], failed)
                cause, error = self._log.last_cause, failed.failure.error
                if self._job.reference_given:
                    raise TuningError(f"the reference failed: {cause}") from error
                if self._side_effects:
                    raise TuningError(
                        f"{cause}, after a side effect. Add --repeat to try the others"
                    ) from error
                pending.popleft()
                self._shared.on_progress("looking for a configuration that runs")
                continue
            if runner.effect:
                self.only_run = runner, value
                raise Refused(_advised(Kind.SEARCH_RAN_ONCE, runner.effect))
            self._shared.restore()
            sandbox.extend(runner.timed)
            if sandbox.snapshot_error:
                raise Refused(sandbox.snapshot_error)
            self._doubt_buffers(sandbox.snapshot.obstacles)
            return runner
        raise self.all_failed()

    async def establish_baseline(
        self, pending: deque[Configuration], probes: Sequence[Configuration]
    ) -> Candidate:
        """Learn the right answer, and take from ``pending`` until one gives it. That is the baseline.

        ``probes`` are run too where the first configuration does not show which buffers are outputs.
        """
        job, checker = self._job, self.checker
        if checker.compares:
            await self._find_outputs(pending[0], probes)
        if job.oracle:
            await self._learn_from_oracle(pending[0])
        while pending and not self.stopped:
            configuration = pending.popleft()
            if not job.oracle and not await self._learn_from(configuration):
                continue
            self._refuse_if_in_doubt()
            candidate = await self.admit(configuration)
            status, reason = (
                self._log.trials[configuration.position].status,
                self._log.reasons[configuration.position],
            )
            if reason and status == "wrong" and not (job.oracle or job.validator):
                checker.compares, checker.doubt = False, because(Kind.REFERENCE_VARIES, reason)
                self._refuse_if_in_doubt()
                candidate = await self.admit(configuration)
            if candidate:
                checker.doubt, self.baseline = checker.doubt or reason, candidate
                return candidate
            if reason and status == "unchecked":
                raise Refused(reason)
        raise self.all_failed()

    async def admit(self, configuration: Configuration) -> Candidate | None:
        """Check a configuration and record the result. Only one that may be timed is returned."""
        self._shared.on_progress(f"checking {configuration.name}")
        try:
            runner = await self._runner_for(configuration)
            result = await self.checker.check(runner)
        except Failed as failed:
            self._failed(configuration, failed)
            return None
        except SideEffect as effect:
            self._log.record(configuration, "unchecked", _advised(Kind.NEEDS_REPEAT, effect.reason))
            self._release(configuration)
            return None
        except DeviceLost as lost:
            self._log.record(configuration, "error", lost.as_reason())
            raise
        self._log.record(configuration, *result)
        if result.status == "ok" or (result.status == "unchecked" and not self._job.is_strict):
            return Candidate(runner)
        self._release(configuration)
        return None

    async def run_heats(
        self, configurations: Iterable[Configuration], deadline: float, *, with_baseline: bool = False
    ) -> None:
        """Check and race them in heats, so that few are set up at once and there is soon a leader."""
        waiting, race = deque(configurations), self.race
        heat = [self.baseline] if with_baseline and self.baseline else []
        room_bytes = min(_MAX_SET_UP_BYTES, available_bytes() / 4)
        while heat or (waiting and not self.stopped):
            began, warm_up_seconds, nbytes = time.perf_counter(), 0.0, 0
            while waiting and len(heat) < _HEAT and nbytes < room_bytes and not self.stopped:
                now = time.perf_counter()
                if now + warm_up_seconds > deadline:
                    self.stopped = self._job.settings.out_of_time
                elif now - began > _HEAT_SECONDS and len(heat) >= max(_SMALL_HEAT, 2 * len(race.candidates)):
                    break
                elif candidate := await self.admit(waiting.popleft()):
                    heat.append(candidate)
                    nbytes += candidate.runner.nbytes
                    warm_up_seconds += 2 * (candidate.estimate or 0.0)
            if heat:
                room = max(2, min(MAX_FINALISTS, int(room_bytes * len(heat) / max(1, nbytes))))
                with self.timing_lock():
                    await race.heat(heat, deadline, room)
                self.record_dropped()
            heat = []

    @contextmanager
    def timing_lock(self) -> Iterator[None]:
        """Hold the machine-wide lock. It is let go between heats, so that others are not kept out."""
        on_wait = partial(self._shared.on_progress, "waiting for another perfnb process")
        with self._job.timing_turn(on_wait) as note:
            if note and note.kind not in self._lock_notes:
                self._lock_notes.add(note.kind)
                self._log.notes.append(explain(note))
            yield

    def disqualify(self, candidate: Candidate) -> None:
        """Take one out of the race whose trial has been recorded as a failure."""
        self.race.candidates.remove(candidate)
        if candidate is not self.baseline:
            self._release(candidate.configuration)

    def record_dropped(self) -> None:
        """Record the times of those that have left the race, and let go of them."""
        dropped, self.race.dropped = self.race.dropped, []
        for candidate, why in dropped:
            self._record_times(candidate, why)
            if candidate is not self.baseline:
                self._release(candidate.configuration)

    def record_candidates(self) -> None:
        self.record_dropped()
        for candidate in self.race.candidates:
            self._record_times(candidate)

    def undo_drift(self, winner: Candidate) -> None:
        """Put earlier rounds' times on the winner's scale, so that drift makes no loser look faster."""
        seconds = self._log.trials[winner.configuration.position].seconds
        if seconds and winner.own:
            scale = seconds / self.race.adjusted_seconds(winner)
            for position, adjusted in self._adjusted_seconds.items():
                self._log.rescale(position, adjusted * scale)

    def all_failed(self) -> TuningError:
        """The error to raise when no configuration is left."""
        error = TuningError(f"every configuration failed or was wrong. The last was {self._log.last_cause}")
        error.__cause__ = self._log.last_error
        return error

    def start_over(self) -> Candidate:
        """Forget every time that has been taken. Returns the baseline, as a new candidate."""
        assert self.baseline
        self.baseline, self.race = Candidate(self.baseline.runner), self._new_race()
        for runner in list(self._runners.values()):
            if runner is not self.baseline.runner:
                self._release(runner.configuration)
        self._adjusted_seconds.clear()
        self._log.forget_times(self.baseline.configuration.position)
        return self.baseline

    def release_all(self) -> None:
        for runner in list(self._runners.values()):
            self._release(runner.configuration)

    def _new_race(self) -> Race:
        return Race(self._job.settings, self._job.options.margin, Sampler(batches_grow=False))

    def _record_times(self, candidate: Candidate, why_dropped: Reason | None = None) -> None:
        self._log.record_times(candidate, why_dropped)
        if candidate.own:
            self._adjusted_seconds[candidate.configuration.position] = self.race.adjusted_seconds(candidate)

    async def _runner_for(self, configuration: Configuration) -> ConfigurationRunner:
        if configuration.position not in self._runners:
            self._runners[configuration.position] = await ConfigurationRunner(
                self._shared, configuration
            ).set_up()
        return self._runners[configuration.position]

    async def _find_outputs(self, first: Configuration, others: Sequence[Configuration]) -> None:
        """Find the output buffers. The first configuration may skip work, so others are run too."""
        poison = self.checker.poison
        for configuration in (first, *(each for each in others if each is not first)):
            self._shared.on_progress("looking for the output buffers")
            try:
                runner = await self._runner_for(configuration)
                writes = await poison.find_outputs(runner, trusted=configuration is first)
            except (Failed, SideEffect):
                continue  # its check will record it
            except DeviceLost as lost:
                self._log.record(configuration, "error", lost.as_reason())
                raise
            if poison and not self._job.reference_given:
                continue  # it may have skipped a tail, or a second output
            if poison or not poison.has_buffers(runner) or (writes and configuration is first):
                return

    async def _learn_from_oracle(self, configuration: Configuration) -> None:
        try:
            runner = await ConfigurationRunner(self._shared, configuration, self._job.oracle).set_up()
            await self.checker.learn(runner)
            runner.release()
        except Failed as failed:
            reason, error = failed.failure
            raise TuningError(f"the reference failed: {explain(reason)}") from error
        except SideEffect as effect:
            raise Refused(_advised(Kind.REFERENCE_HAS_EFFECT, effect.reason)) from None

    async def _learn_from(self, configuration: Configuration) -> bool:
        try:
            idle = await self.checker.learn(await self._runner_for(configuration))
        except Failed as failed:
            self._failed(configuration, failed)
            return False
        except SideEffect as effect:
            raise Refused(_advised(Kind.NEEDS_REPEAT, effect.reason)) from None
        if idle:
            self._log.record(configuration, "wrong", idle)
            self._release(configuration)
        return idle is None

    def _doubt_buffers(self, reasons: Iterable[Reason]) -> None:
        """Mark results as unchecked if a buffer that may be the output cannot be restored."""
        if found := next((each for each in reasons if each.memory or each.kind is Kind.SHARED_STATE), None):
            self.checker.doubt = self.checker.doubt or because(Kind.OUTPUT_NOT_RESTORED, found)
            if not self.has_run:
                self._refuse_if_in_doubt()

    def _refuse_if_in_doubt(self) -> None:
        if self.checker.doubt and self._job.is_strict:
            raise Refused(self.checker.doubt)

    def _failed(self, configuration: Configuration, failed: Failed) -> None:
        self._log.record(configuration, "error", *failed.failure)
        self._release(configuration)

    def _release(self, configuration: Configuration) -> None:
        if runner := self._runners.pop(configuration.position, None):
            self._side_effects += runner.effect is not None
            if self._side_effects >= _MAX_SIDE_EFFECTS:
                self.stopped = Reason(Kind.MANY_SIDE_EFFECTS)
            runner.release()


def _advised(kind: Kind, effect: Reason) -> Reason:
    """Add the advice to give --repeat, except for unfinished work, where it would not help."""
    return effect if effect.kind is Kind.UNFINISHED else because(kind, effect)
