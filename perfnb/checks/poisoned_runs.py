"""Comparing the variants again, with wrong values wherever their answer was there before."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any, NamedTuple

from perfnb.checks.suspects import StaleCandidates
from perfnb.equivalence.comparing import compare_runs
from perfnb.equivalence.frozen import unchecked
from perfnb.equivalence.numbers import Tolerance
from perfnb.equivalence.results import RealRun, Results
from perfnb.model.measurement import Outputs
from perfnb.model.options import Options
from perfnb.model.reasons import Kind, Reason
from perfnb.poisoning.buffers import Buffer, Key, buffers_in, columns_in
from perfnb.poisoning.entries import Entries, entries_in
from perfnb.poisoning.poison import Poison
from perfnb.poisoning.targets import Target
from perfnb.poisoning.trial import Around, RunFailed
from perfnb.poisoning.uninitialised import dirty_memory_and_free_blocks
from perfnb.render.reasons import explain
from perfnb.sandbox.guard import TIMED_ALLOWANCE, Guard
from perfnb.sandbox.sandbox import Sandbox
from perfnb.sandbox.traversal import Root
from perfnb.state.layout import instance_dict
from perfnb.state.slots import Binding, Slot
from perfnb.timing.driving import INTERRUPTS
from perfnb.timing.local_runner import LocalRunner
from perfnb.timing.observe import CodeRaised

_READ_LIMIT_BYTES = 2**30
_MAX_BUFFERS = 32
"""The most buffers to poison in one variable, such as the rows of a list of lists. Each costs a few runs."""


class PoisonedOutcome(NamedTuple):
    """What the poisoned runs showed of one variant."""

    outputs: Outputs | None
    """``None`` if nothing was found to poison."""
    proven: frozenset[Target]
    """The inputs that the baseline was seen to fill."""


def _target(buffer: Buffer) -> Target:
    return Target(buffer.root.label, buffer.column if buffer.column and type(buffer.column) is str else None)


class _VariantTrial:
    def __init__(
        self, runner: LocalRunner, sandbox: Sandbox, suspects: StaleCandidates, *, is_guarded: bool
    ) -> None:
        self._runner, self._sandbox, self._is_guarded = runner, sandbox, is_guarded
        self._targets, self._names = suspects.targets, suspects.names
        self._suspected = {each.name for each in self._targets}
        self._changed: set[int] = set()

    @property
    def attributes(self) -> set[str]:
        return self._sandbox.walk.attributes

    def buffers(self) -> dict[Key, Buffer]:
        state, found = (self._sandbox.snapshot, self._changed), {}
        arrays = ((("", index), buffer) for index, buffer in buffers_in(*state))
        for key, buffer in (*arrays, *columns_in(*state)):
            label, column = buffer.root.label, buffer.column
            spelt = _target(buffer) in self._targets
            is_open = not {Target(label), Target(label, None, False)}.isdisjoint(self._targets)
            if spelt and buffer.target is buffer.root.get() and (not column or _target(buffer).key):
                found[key] = buffer._replace(is_assigned=True)
            elif label in self._suspected and (column is None or is_open):
                found[key] = buffer
        counts = Counter(buffer.root for buffer in found.values() if buffer.column is None)
        return {key: buffer for key, buffer in found.items() if counts[buffer.root] <= _MAX_BUFFERS}

    def entries(self) -> list[Entries]:
        snapshot, slots = self._sandbox.snapshot, list[tuple[Slot, Root]]()
        for index in filter(snapshot.saves, range(len(snapshot))):
            slot, root = snapshot.slot(index), snapshot.root(index)
            if isinstance(slot, Binding):
                slots += [(slot, root)] * (slot.name in self._names)
            elif root.label in self._suspected:
                changed = (
                    {id(each.target) for each in snapshot.changed_members(index)}
                    if index in self._changed
                    else ()
                )
                members = slot.members()
                slots += (
                    (each, root)
                    for each in members
                    if id(each.target) in changed or self._is_spelt(each, root)
                )
        fields = {each.key for each in self._targets if each.key}
        return entries_in(slots, self._sandbox.walk.code.stored_attributes, fields)

    async def enter(self) -> None:
        self._sandbox.restore()

    async def run(self, around: Around, *, learn: bool = True) -> Any:
        await self.enter()
        error: BaseException | None = None
        with around(), self._runner.workload.recorder.recording() as self._shown:
            try:
                value = await self._runner.run(guard=Guard(TIMED_ALLOWANCE) if self._is_guarded else None)
            except CodeRaised as raised:
                error = raised.error
        if error is not None:
            self._sandbox.snapshot.repair({})
            raise error if isinstance(error, INTERRUPTS) else RunFailed(error)
        if learn:
            changed = set(self._sandbox.snapshot.differences({}))
            self._changed = changed - self._sandbox.snapshot.warmed(changed)
        return value

    async def record(self, around: Around) -> RealRun:
        value = await self.run(around)
        end = self._sandbox.snapshot.checkpoint()
        return RealRun(self._runner.workload, value, end, frozenset(self._changed), (), shown=self._shown)

    def _is_spelt(self, slot: Slot, root: Root) -> bool:
        """Whether the slot is the very dict, list or object that the code assigns to, or a record in it."""
        is_own = slot.target is root.get() or slot.target is instance_dict(root.get())
        keys = [each.key for each in self._targets if each.is_certain and each.name == root.label]
        is_dict = isinstance(slot.target, dict)
        return any(is_own or key is None or (is_dict and dict.__contains__(slot.target, key)) for key in keys)


class PoisonedRuns:
    """Reruns the variants with poisoned outputs, without restoring the state afterwards.

    Only a forked copy passes ``caches``, since they cannot be refilled.
    """

    def __init__(
        self,
        runners: Sequence[LocalRunner],
        sandbox: Sandbox,
        suspects: StaleCandidates,
        options: Options,
        caches: dict[str, Any] | None,
    ) -> None:
        self._sandbox, self._options, self._caches = sandbox, options, caches or {}
        self._trials = [_VariantTrial(each, sandbox, suspects, is_guarded=caches is None) for each in runners]
        self._poison = Poison(Tolerance.of(options), _READ_LIMIT_BYTES)

    async def run(self, earlier: dict[int, Outputs]) -> dict[int, PoisonedOutcome]:
        """Run the poisoned comparisons.

        ``earlier`` has what the real runs showed, by each variant's position.
        """
        poison, baseline = self._poison, self._trials[0]
        await baseline.enter()
        await poison.find_outputs(baseline, trusted=True)
        await poison.entries.learn(baseline, await baseline.run(nullcontext))
        proven, found = frozenset(self._places()), {}
        for position, outputs in earlier.items():
            found[position] = await self._compare(self._trials[position], outputs) if proven else None
        for position, again in found.items():
            if again is None or again.state == "equal":
                found[position] = await self._reversed(self._trials[position], earlier[position]) or again
        return {position: PoisonedOutcome(again, proven) for position, again in found.items()}

    async def run_dirty(self, earlier: dict[int, Outputs], allocator: str) -> dict[int, PoisonedOutcome]:
        """The variants that agree only while the ``allocator`` hands them the memory of an earlier answer."""
        found = {}
        for position in earlier:
            pair = self._trials[0], self._trials[position]
            if (outputs := await self._recorded(pair, dirty_memory_and_free_blocks)).state == "different":
                reason = Reason(Kind.INHERITS_ANSWER, f"{allocator}()", outputs.detail)
                found[position] = PoisonedOutcome(
                    Outputs("different", explain(reason), reason.kind.value), frozenset()
                )
        return found

    async def _recorded(self, pair: Sequence[_VariantTrial], around: Around) -> Outputs:
        runs = [await each.record(around) for each in pair]
        return compare_runs(Results(self._sandbox, runs), self._options)[0]

    async def _reversed(self, trial: _VariantTrial, earlier: Outputs) -> Outputs | None:
        """Compare the other way round, since it may be the baseline that inherits a part of its answer."""
        finds = self._poison.finds
        await self._poison.find_outputs(trial, trusted=False)
        if self._poison.finds == finds or (await self._compare(trial, earlier)).state == "equal":
            return None
        return unchecked(Reason(Kind.BASELINE_INHERITS, self._places()[0].name))

    async def _compare(self, trial: _VariantTrial, earlier: Outputs) -> Outputs:
        pair, label = (self._trials[0], trial), self._places()[0].name
        try:
            runs = [await each.record(partial(self._poisoned, each)) for each in pair]
            outputs = self._outputs(runs, has_answer=earlier.state == "equal")
        except RunFailed as failed:
            outputs = Outputs("different", explain(Reason(Kind.RUN_RAISED, type(failed.error).__name__)))
        if outputs.state != "different":
            return outputs
        label = self._poison.skipped(trial) or label
        if (await self._recorded(pair, nullcontext)).state == "different":
            return unchecked(Reason(Kind.HELD_THE_ANSWER, label))  # they differ without the poison too
        return Outputs(
            "different",
            explain(Reason(Kind.INHERITS_ANSWER, label, outputs.detail)),
            Kind.INHERITS_ANSWER.value,
        )

    @contextmanager
    def _poisoned(self, trial: _VariantTrial) -> Iterator[None]:
        for cache in self._caches.values():
            cache.cache_clear()
        with self._poison.applied(trial):
            yield

    def _outputs(self, runs: Sequence[RealRun], *, has_answer: bool) -> Outputs:
        """Compare poisoned runs. What was poisoned counts as changed, except a memo beside another answer."""
        snapshot, filled = self._sandbox.snapshot, set(self._poison.roots(self._trials[0]))
        memos = {each.root for each in self._poison.entries.known if each.removes}
        filled, memos = (filled, memos) if has_answer else (filled | memos, set())
        slots = [i for i in range(len(snapshot)) if not isinstance(snapshot.slot(i), Binding)]
        more, less = ({i for i in slots if snapshot.root(i) in roots} for roots in (filled, memos))
        runs = [run._replace(modified=run.modified - less | more) for run in runs]
        return compare_runs(Results(self._sandbox, runs), self._options)[0]

    def _places(self) -> list[Target]:
        buffers = self._poison.buffers(self._trials[0])
        return [
            *(_target(buffer) for buffer in buffers),
            *(Target(each.root.label, each.field) for each in self._poison.entries.known),
            *map(Target, self._caches),
        ]
