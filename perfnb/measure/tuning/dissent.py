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
_SLOWER, _SLOWER_SECONDS = 1.25, 200e-6


async def outvoted(reference: Stage, rig: Rig, gate: Gate, ledger: Ledger) -> str | None:
    """A reason to name no winner: as many agree on another answer, and they take longer to reach it.

    That is the mark of a reference that skips work. A vote alone proves nothing, since kernels that
    do nothing agree too.
    """
    wrong, right = ledger.having("wrong"), ledger.count("ok")
    if len(wrong) < max(1, right) or gate.doubt:
        return None
    asked = wrong[:: math.ceil(len(wrong) / _MOST_ASKED)]
    parties: list[tuple[Answer, list[tuple[float, Configuration]]]] = []
    for configuration in asked:
        with suppress(Failed, SideEffect):
            stage = await rig.stage(configuration)
            try:
                answer, seconds = await gate.answer(stage), await _quickest(rig, stage)
            finally:
                rig.release(stage)
            party = next(
                (members for known, members in parties if answer and gate.agree(known, answer)), None
            )
            if party is not None:
                party.append((seconds, configuration))
            elif answer and len(parties) < _MOST_ANSWERS:
                parties.append((answer, [(seconds, configuration)]))
    with suppress(Failed):
        own = await _quickest(rig, reference)
        for _, members in parties:
            seconds, rival = min(members, key=lambda member: member[0])
            votes = len(members) * len(wrong) // len(asked)
            if votes >= right and seconds > max(own * _SLOWER, own + _SLOWER_SECONDS):
                return (
                    f"the first configuration, {reference.configuration.name}, may be the wrong one: "
                    f"{counted(votes, 'slower configuration')}, such as {rival.name}, gave another answer; "
                    "say which is right with --reference or --validate"
                )
    return None


async def _quickest(rig: Rig, stage: Stage) -> float:
    timings = [await rig.take(stage, 1) for _ in range(3)]
    return min(timing.wall_ns - (timing.delay_ns or 0) for timing in timings) / 1e9
