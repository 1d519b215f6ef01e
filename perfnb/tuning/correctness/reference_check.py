"""Whether a reference that is only the first configuration is itself the wrong one."""

from __future__ import annotations

import math
from contextlib import suppress
from typing import NamedTuple

from perfnb.model.units import counted
from perfnb.tuning.correctness.checker import Answer, Gate
from perfnb.tuning.faults import Failed, SideEffect
from perfnb.tuning.race import own_ns
from perfnb.tuning.rig import Rig
from perfnb.tuning.stage import Stage
from perfnb.tuning.trial_log import Ledger

_MAX_ASKED, _MAX_ANSWERS = 12, 4
_SLOWER = ((1.25, 200e-6), (3.0, 20e-6))  # a factor and a gap in seconds, which noise could hardly explain

_PAIRS, _LONG_SECONDS = 5, 0.25


class _Vote(NamedTuple):
    """A configuration, and how its time stands to the reference's."""

    name: str
    is_slower: bool
    is_faster: bool


_Party = list[_Vote]
"""Those that give one answer."""


async def outvoted(reference: Stage, rig: Rig, gate: Gate, ledger: Ledger) -> str | None:
    """A reason to name no winner: the reference bears a mark of skipping work.

    A vote alone proves nothing, since kernels that do nothing agree too.
    """
    wrong, right = ledger.having("wrong"), ledger.count("ok")
    if not wrong or gate.doubt:
        return None
    try:
        await gate.answer(reference)
        written = await gate.poison.writes(reference)
    except (Failed, SideEffect):
        return None
    has_quorum = len(wrong) >= right
    asked = wrong[:: math.ceil(len(wrong) / _MAX_ASKED)] if has_quorum or written else []
    parties: list[tuple[Answer, _Party]] = []
    for configuration in asked:
        with suppress(Failed, SideEffect):
            stage = await rig.stage(configuration)
            try:
                answer = await gate.answer(stage)
                theirs = await gate.poison.writes(stage)
                if more := gate.poison.goes_further(theirs, written):
                    return _reason(reference, f"{configuration.name} writes all that it does, and {more}")
                skips = (written and not theirs) or gate.poison.goes_further(written, theirs)
                if answer and has_quorum and not skips:
                    _join(parties, answer, gate).append(await _vote(rig, reference, stage))
            finally:
                rig.release(stage)
    for members in (members for _, members in parties if members):
        votes, name = len(members) * len(wrong) // len(asked), members[0].name
        if votes >= right and all(each.is_slower for each in members):
            others = counted(votes, "slower configuration")
            return _reason(reference, f"{others}, such as {name}, gave another answer")
        if votes > right and len(members) > 1 and not all(each.is_faster for each in members):
            return _reason(reference, f"{votes:,} against {right:,}, such as {name}, agree on another answer")
    return None


def _join(parties: list[tuple[Answer, _Party]], answer: Answer, gate: Gate) -> _Party:
    for known, members in parties:
        if gate.agree(known, answer):
            return members
    party: _Party = []
    if len(parties) < _MAX_ANSWERS:
        parties.append((answer, party))
    return party


def _is_slower(seconds: float, than: float) -> bool:
    return any(seconds > max(than * factor, than + gap) for factor, gap in _SLOWER)


def _reason(reference: Stage, evidence: str) -> str:
    return (
        f"the first configuration, {reference.configuration.name}, may be the wrong one: {evidence}; "
        "say which is right with --reference or --validate"
    )


async def _vote(rig: Rig, reference: Stage, stage: Stage) -> _Vote:
    """The two take turns, so that a busy spell does not pass for a difference."""
    least = [math.inf, math.inf]
    for _ in range(_PAIRS):
        for index, each in enumerate((reference, stage)):
            least[index] = min(least[index], own_ns(await rig.take(each, 1)) / 1e9)
        if min(least) > _LONG_SECONDS:
            break
    return _Vote(stage.configuration.name, _is_slower(least[1], least[0]), _is_slower(*least))
