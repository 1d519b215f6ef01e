"""Whether a reference that is only the first configuration is itself the wrong one."""

from __future__ import annotations

import math
from contextlib import suppress

from perfnb.measure.tuning.faults import Failed
from perfnb.measure.tuning.gate import Answer, Gate
from perfnb.measure.tuning.ledger import Ledger
from perfnb.measure.tuning.rig import Rig, SideEffect, Stage
from perfnb.measure.tuning.space import Configuration
from perfnb.model.units import counted

_MOST_ASKED, _MOST_ANSWERS = 12, 4
_SLOWER = ((1.25, 200e-6), (3.0, 20e-6))  # a factor and a gap in seconds, which noise could hardly explain

_Party = list[tuple[float, Configuration]]
"""Configurations that give one answer, with their seconds."""


async def outvoted(reference: Stage, rig: Rig, gate: Gate, ledger: Ledger) -> str | None:
    """A reason to name no winner: the reference bears a mark of skipping work.

    A vote alone proves nothing, since kernels that do nothing agree too.
    """
    wrong, right = ledger.having("wrong"), ledger.count("ok")
    if not wrong or gate.doubt:
        return None
    try:
        await gate.answer(reference)
        written, own = await gate.poison.writes(reference), await _quickest(rig, reference)
    except (Failed, SideEffect):
        return None
    has_quorum = len(wrong) >= right
    asked = wrong[:: math.ceil(len(wrong) / _MOST_ASKED)] if has_quorum or written else []
    parties: list[tuple[Answer, _Party]] = []
    for configuration in asked:
        with suppress(Failed, SideEffect):
            stage = await rig.stage(configuration)
            try:
                answer = await gate.answer(stage)
                if more := gate.poison.goes_further(await gate.poison.writes(stage), written):
                    return _reason(reference, f"{configuration.name} writes all that it does, and {more}")
                if answer and has_quorum:
                    _join(parties, answer, gate).append((await _quickest(rig, stage), configuration))
            finally:
                rig.release(stage)
    for members in (members for _, members in parties if members):
        votes, times = len(members) * len(wrong) // len(asked), [seconds for seconds, _ in members]
        name = members[0][1].name
        if votes >= right and _is_slower(min(times), own):
            others = counted(votes, "slower configuration")
            return _reason(reference, f"{others}, such as {name}, gave another answer")
        if votes > right and len(members) > 1 and not _is_slower(own, max(times)):
            return _reason(reference, f"{votes:,} against {right:,}, such as {name}, agree on another answer")
    return None


def _join(parties: list[tuple[Answer, _Party]], answer: Answer, gate: Gate) -> _Party:
    for known, members in parties:
        if gate.agree(known, answer):
            return members
    party: _Party = []
    if len(parties) < _MOST_ANSWERS:
        parties.append((answer, party))
    return party


def _is_slower(seconds: float, than: float) -> bool:
    return any(seconds > max(than * factor, than + gap) for factor, gap in _SLOWER)


def _reason(reference: Stage, evidence: str) -> str:
    return (
        f"the first configuration, {reference.configuration.name}, may be the wrong one: {evidence}; "
        "say which is right with --reference or --validate"
    )


async def _quickest(rig: Rig, stage: Stage) -> float:
    timings = [await rig.take(stage, 1) for _ in range(3)]
    return min(timing.wall_ns - (timing.delay_ns or 0) for timing in timings) / 1e9
