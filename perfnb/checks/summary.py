"""The records of a check that has ended."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from perfnb.checks.first_runs import FirstRuns
from perfnb.checks.plan import Plan
from perfnb.checks.reruns import Reruns
from perfnb.collect.host import describe_machine
from perfnb.collect.syscalls.tracer import SyscallTracer
from perfnb.model.gpu import GpuTrace
from perfnb.model.measurement import Measurement, Outputs, Place, Variant, timestamp
from perfnb.model.options import Options
from perfnb.model.reasons import Kind, Reason, because
from perfnb.model.samples import Samples
from perfnb.model.units import format_seconds
from perfnb.render.reasons import explain
from perfnb.timing.instruments import missing_collectors
from perfnb.timing.stacks import SAMPLED_ONCE, WENT_TO_PY_SPY

_NO_ROOM = "--max-time ran out before a warm run could be traced"
_SHARED_PAGES = "The time includes copying the memory that the run shared with a forked copy."
_ONLY_A_RANGE = (
    "For {} the time is a range, because a fresh forked copy starts with cold processor caches. Give it "
    "at least 50 ms of work to get a single figure."
)
_DRAWN_LATER = (
    "The figure of {} is drawn after the cell ends, so its time leaves that out. "
    "End it with plt.show() to count it."
)
_PARTLY_CHECKED = (
    "Without a syscall trace, side effects were only partly checked: "
    "by the process's I/O counters, and by what the code mentions."
)


class Ending(NamedTuple):
    """What followed the real runs."""

    outputs: list[Outputs]
    """For each variant after the baseline."""
    reruns: Reruns
    ran_once: Reason | None
    interrupt: BaseException | None
    place: Place
    cause: Reason | None
    """Why the reruns were not in the kernel."""


def summarise(
    plan: Plan, first: FirstRuns, ending: Ending, tracer: SyscallTracer | None, saving_seconds: float
) -> Measurement:
    reruns, ran_once, count = ending.reruns, ending.ran_once, len(first.runners)
    variants = tuple(_variant(index, first, ending) for index in range(count))
    unmeasured = missing_collectors(plan.options, tracer, _gpu(count - 1, first, ending))
    if unfinished := [each.first.unfinished for each in variants if each.first and each.first.unfinished]:
        unmeasured["time"] = unfinished[0]
    if first.no_baseline:
        unmeasured["baseline"] = explain(first.no_baseline)
    if plan.options.flamegraph and len(first.profiles.found) < count:
        unmeasured["flamegraph"] = _why_no_flamegraph(first, interrupted=ending.interrupt is not None)
    if first.sampled:
        unmeasured.setdefault("syscalls", WENT_TO_PY_SPY)
    if not ran_once and not all(variant.syscalls for variant in variants):
        unmeasured.setdefault("syscalls", _NO_ROOM)
    kind = Kind.RERUN_IN_COPY if ending.place == "copy" else Kind.RERUN_IN_FRESH_COPIES
    where = [explain(because(kind, ending.cause))] if ending.cause and not ran_once else []
    if ranges := [variant.name for variant in variants if variant.warm_factor != 1]:
        where.append(_ONLY_A_RANGE.format(" and ".join(ranges)))
    return Measurement(
        name=plan.name,
        created=timestamp(),
        machine=describe_machine(),
        options=plan.options,
        setup=plan.setup.source if plan.setup else None,
        variants=variants,
        samples=Samples.of(() if ran_once else reruns.samples),
        ran_once=(explain(ran_once),) if ran_once else (),
        unmeasured=unmeasured,
        notes=(*where, *reruns.notes, *_notes(plan.options, first, saving_seconds, reran=not ran_once)),
        interrupted=ending.interrupt is not None,
        second_samples=Samples.of(() if ran_once else reruns.second_samples),
        other_cores=reruns.other_cores,
        named=plan.named,
        reruns_in=None if ran_once else ending.place,
        pace=None if ran_once else reruns.pace,
    )


def _variant(index: int, first: FirstRuns, ending: Ending) -> Variant:
    workload, seen, reruns = first.runners[index].workload, first.observations[index], ending.reruns
    warm, gpu = None if ending.ran_once else reruns.traced.get(index), _gpu(index, first, ending)
    rerun = reruns.traced.get(index)
    left_work = rerun and rerun.unfinished  # the real run's may have ended in time by chance
    lines = seen.lines if ending.ran_once else reruns.lines.get(index)
    return Variant(
        workload.name,
        workload.source,
        replace(seen.run, unfinished=explain(ending.ran_once)) if ending.ran_once and left_work else seen.run,
        warm and warm.run.syscalls,
        seen.memory if ending.ran_once else reruns.memory.get(index, seen.memory),
        ending.outputs[index - 1] if index else None,
        gpu if isinstance(gpu, GpuTrace) else None,
        first.profiles.found.get(index),
        warm_factor=reruns.warm_factors()[index] if reruns.warm_factors and not ending.ran_once else 1.0,
        warm_cache=None if ending.ran_once else reruns.caches.get(index),
        compiling=rerun and rerun.run.compiling,
        lines=lines.profile(workload.source) if lines else None,
        kernel_timing=None if ending.ran_once else first.runners[index].kernels_timed,
        printing_seconds=0.0 if ending.ran_once else reruns.printing_seconds.get(index, 0.0),
        traced_runs=None if ending.ran_once else reruns.traced_runs.get(index),
    )


def _gpu(index: int, first: FirstRuns, ending: Ending) -> GpuTrace | str:
    """The trace of a warm run or of the only run, or why there is none."""
    real = first.observations[index].gpu.trace
    if ending.ran_once:
        return real
    if ending.place != "kernel":  # its real run gave a GPU no work
        return real
    if warm := ending.reruns.traced.get(index):
        return warm.gpu.trace
    return real if isinstance(real, str) else _NO_ROOM


def _why_no_flamegraph(first: FirstRuns, *, interrupted: bool) -> str:
    if first.profiles.cause or interrupted:
        return first.profiles.cause or "the check was interrupted before py-spy had finished"
    traced = any(seen.run.syscalls for seen in first.observations)
    got = (
        "was used for syscall tracing, which cannot run together with py-spy" if traced else "was not sampled"
    )
    return f"the code ran only once, and that run {got}; add --once to profile that run instead"


def _notes(options: Options, first: FirstRuns, saving_seconds: float, *, reran: bool) -> Iterator[str]:
    if first.sampled:
        yield SAMPLED_ONCE
    for runner, seen in zip(first.runners, first.observations, strict=True):
        if seen.run.draws_later:
            yield _DRAWN_LATER.format(runner.workload.name)
        if (compiling := seen.run.compiling) and not reran:
            yield f"The run of {runner.workload.name} spent {format_seconds(compiling.seconds)} compiling."
    if saving_seconds > 1:
        yield (
            f"Saving the state that the code can reach took {format_seconds(saving_seconds)}; --once "
            "skips that."
        )
    if reran and first.rerun_blockers and options.repeat:
        yield f"Rerun because of --repeat, although {explain(first.rerun_blockers[0])}."
    if not reran and (first.template or any(run.copy for run in first.results.runs)):
        yield _SHARED_PAGES
    if not options.once and any(seen.run.syscalls is None for seen in first.observations):
        yield _PARTLY_CHECKED
    for run in first.results.runs[:-1]:
        if run.irreversible:
            cause = explain(run.irreversible[0])
            yield f"What {run.workload.name} did could not be undone before the next variant ran: {cause}."
