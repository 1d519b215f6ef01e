"""Whether a reference that is only the first configuration is itself the wrong one."""

from __future__ import annotations

import math
from contextlib import suppress
from typing import NamedTuple

from perfnb.model.reasons import Kind, Reason
from perfnb.timing.sampler import Round, Sampler
from perfnb.tuning.correctness.checker import Answer, ResultChecker
from perfnb.tuning.errors import Failed, SideEffect
from perfnb.tuning.runner import ConfigurationRunner
from perfnb.tuning.shared_state import SharedState
from perfnb.tuning.trial_log import TrialLog

_MAX_ASKED, _MAX_ANSWERS = 12, 4
_SLOWER = ((1.25, 200e-6), (3.0, 20e-6))  # a factor and a gap in seconds, which noise could hardly explain

_PAIRS, _LONG_SECONDS = 5, 0.25


class _Vote(NamedTuple):
    """A configuration, and how its time stands to the reference's."""

    name: str
    is_slower: bool
    is_faster: bool


_Group = list[_Vote]
"""Those that give one answer."""


async def suspect_reference(
    reference: ConfigurationRunner, shared: SharedState, checker: ResultChecker, log: TrialLog
) -> Reason | None:
    """Look for signs that the reference skips work, and return them as a reason to name no winner.

    A majority for another answer is not enough, since kernels that do nothing agree too.
    """
    wrong, right = log.having("wrong"), log.count("ok")
    if not wrong or checker.doubt:
        return None
    try:
        await checker.answer(reference)
        written = await checker.poison.writes(reference)
    except (Failed, SideEffect):
        return None
    suspect = reference.configuration.name
    has_quorum = len(wrong) >= right
    asked = wrong[:: math.ceil(len(wrong) / _MAX_ASKED)] if has_quorum or written else []
    groups: list[tuple[Answer, _Group]] = []
    for configuration in asked:
        with suppress(Failed, SideEffect):
            runner = await ConfigurationRunner(shared, configuration).set_up()
            try:
                answer = await checker.answer(runner)
                theirs = await checker.poison.writes(runner)
                if more := checker.poison.goes_further(theirs, written):
                    return Reason(Kind.REFERENCE_WRITES_LESS, suspect, configuration.name, amount=more)
                skips = (written and not theirs) or checker.poison.goes_further(written, theirs)
                if answer and has_quorum and not skips:
                    _join(groups, answer, checker).append(await _vote(reference, runner))
            finally:
                runner.release()
    for members in (members for _, members in groups if members):
        votes, name = len(members) * len(wrong) // len(asked), members[0].name
        if votes >= right and all(each.is_slower for each in members):
            return Reason(Kind.REFERENCE_OUTVOTED_BY_SLOWER, suspect, name, amount=votes)
        if votes > right and len(members) > 1 and not all(each.is_faster for each in members):
            return Reason(Kind.REFERENCE_OUTVOTED, suspect, name, amount=votes, limit=right)
    return None


def _join(groups: list[tuple[Answer, _Group]], answer: Answer, checker: ResultChecker) -> _Group:
    for known, members in groups:
        if checker.agree(known, answer):
            return members
    group: _Group = []
    if len(groups) < _MAX_ANSWERS:
        groups.append((answer, group))
    return group


def _is_slower(seconds: float, than: float) -> bool:
    return any(seconds > max(than * factor, than + gap) for factor, gap in _SLOWER)


async def _vote(reference: ConfigurationRunner, runner: ConfigurationRunner) -> _Vote:
    """Time a configuration and the reference in turns, so that drift does not pass for a difference."""
    times: dict[ConfigurationRunner, list[float]] = {reference: [], runner: []}

    def has_enough(taken: Round[ConfigurationRunner]) -> bool:
        for each, timing in taken.timings.items():
            times[each] += [timing.own_seconds] if timing else []
        return len(times[runner]) >= _PAIRS or min(map(min, times.values())) > _LONG_SECONDS

    await Sampler[ConfigurationRunner]().run(list(times), has_enough)
    theirs, own = map(min, times.values())
    return _Vote(runner.configuration.name, _is_slower(own, theirs), _is_slower(theirs, own))
