"""Where reruns may happen: in the kernel, in forked copies, or nowhere."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial

from perfnb import adapters
from perfnb.equivalence.frozen import compare_frozen
from perfnb.equivalence.results import Results
from perfnb.forking.copy import CopyFailed, fork_obstacle
from perfnb.model.options import Options
from perfnb.model.reasons import Kind, MemoryKind, Reason, because
from perfnb.sandbox.sandbox import Sandbox
from perfnb.timing.forked_runner import FreshCopies, OneCopy, allowed_seconds
from perfnb.timing.instruments import Instruments
from perfnb.timing.local_runner import LocalRunner

_WITHIN_PROCESS = frozenset(
    {
        *(
            Kind.UNKNOWN_LIBRARY,
            Kind.LIBRARY_EFFECT,
            Kind.IRREVERSIBLE_CALL,
            Kind.SHARED_STATE,
            Kind.ADDS_CALLBACKS,
        ),
        *(Kind.IS_UNSAVABLE, Kind.HOLDS_UNSAVABLE, Kind.CHANGED_UNSAVABLE, Kind.RESTORE_FAILED),
        *(Kind.TOO_MANY_OBJECTS, Kind.RESIZES_ARRAY, Kind.MOVED_POSITION, Kind.CLOSED_OPEN_FILE),
        *(Kind.BEING_ITERATED, Kind.MAY_OUTLAST, Kind.LATE_STATE, Kind.IMPORT_CHANGES_STATE),
        Kind.LARGE_INPUT,
        Kind.TRACE_INCOMPLETE,  # confinement stops whatever the trace has missed
    }
)
"""The blockers that a forked copy removes. The others are effects on the world, or limits on memory."""
_ALL_SAVED = (Kind.UNKNOWN_LIBRARY, Kind.TRACE_INCOMPLETE, Kind.LARGE_INPUT)
"""The blockers that still let the sandbox reset all that the user can name."""
_NOT_SAVED = (
    *(Kind.TOO_MANY_OBJECTS, Kind.INPUTS_TOO_LARGE, Kind.CHANGES_TOO_LARGE, Kind.LOW_MEMORY),
    *(Kind.RESIZES_ARRAY, Kind.RELEASES_OBJECT),
)


def can_be_copied(blockers: Iterable[Reason]) -> bool:
    """Whether all that stands in the way of a rerun would stay inside a forked copy."""
    return all(each.kind in _WITHIN_PROCESS and each.memory is None for each in blockers)


def with_repeat_advice(*causes: Reason) -> Reason:
    """Combine the blockers into one reason, with the advice to give --repeat if that would help."""
    is_final = any(each.kind in _NOT_SAVED for each in causes)
    return because(Kind.SEVERAL if is_final else Kind.NEEDS_REPEAT, *causes)


def why_no_real_run_in_copy(blockers: Iterable[Reason]) -> Reason | None:
    for each in blockers:
        if each.memory is MemoryKind.DEVICE:
            return Reason(Kind.NEEDS_GPU)
        if each.kind is Kind.WORKER_PROCESSES:
            return Reason(Kind.NEEDS_WORKERS)
    return fork_obstacle()


def why_no_times_in_copy(sandbox: Sandbox, runners: Sequence[LocalRunner]) -> Reason | None:
    """Why a copy's times would not be the kernel's. Before the real runs it tells only part."""
    for adapter in adapters.loaded():
        if not adapter.survives_fork and sandbox.reaches(adapter.package):
            return Reason(Kind.NEEDS_OWN_THREADS, adapter.package)
    if any(runner.first and runner.first.gpu.waiters for runner in runners):
        return Reason(Kind.NEEDS_GPU)
    if any(runner.used_threads for runner in runners):
        return Reason(Kind.USED_THREADS)
    return fork_obstacle()


def open_copies(
    blockers: Sequence[Reason],
    results: Results,
    runners: Sequence[LocalRunner],
    instruments: Instruments,
    template: FreshCopies | None,
) -> OneCopy | FreshCopies:
    """Open the forked copies for reruns: just one if each run in it is the same work, else fresh ones.

    ``template`` holds the state from before the last real run. Raises ``CopyFailed``.
    """
    failure, modules = Reason(Kind.NOT_REPEATABLE), [name for runner in runners for name in runner.imported]
    if all(each.kind in _ALL_SAVED for each in blockers) and not any(runner.prelude for runner in runners):
        trial = partial(_reproduces, results, runners, instruments.options, trusting=template is None)
        copy, is_sound = OneCopy(runners, instruments, modules, trial), False
        try:
            is_sound = copy.try_out(allowed_seconds(2 * sum(runner.estimate for runner in runners)))
        except CopyFailed as error:
            failure = error.reason
        finally:
            if not is_sound:
                copy.close()
        if is_sound:
            return copy
    if template is None:
        raise CopyFailed(failure)
    template.preload(modules)
    return template


async def _reproduces(
    results: Results, runners: Sequence[LocalRunner], options: Options, *, trusting: bool
) -> bool:
    """In a copy: whether each variant's results come out the same again.

    Code with no result to show it passes only if the caller is ``trusting``, for lack of another way.
    """
    for run, runner in reversed(list(zip(results.runs, runners, strict=True))):
        seen = [results.as_they_are(run, options)] if run is results.runs[-1] else []
        while len(seen) < 2:
            runner.reset()
            seen.append(results.as_they_are(run._replace(value=await runner.run(), copy=None), options))
            runner.learn()
        state = compare_frozen(seen[0], seen[1], options).state
        if state == "different" or (state == "unchecked" and not trusting):
            return False
    return True
