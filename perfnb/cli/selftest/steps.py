"""The steps of the self-test. Each runs in a process of its own, so a crash fails that step alone."""

import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from perfnb.cli.selftest import profiler
from perfnb.cli.selftest.outcome import Outcome, differences, judged
from perfnb.cli.selftest.workloads import WORKLOADS, Job, Unavailable, launcher, library
from perfnb.collect.gpu.cuda.children import reply
from perfnb.collect.gpu.cuda.collector import CudaCollector
from perfnb.collect.gpu.cuda.cupti import Capture
from perfnb.collect.gpu.cuda.driver import CudaError, Driver
from perfnb.collect.gpu.cuda.workbench import Workbench, started_driver, workbench
from perfnb.judge.gpu.analysis import analyse
from perfnb.model.gpu import GpuTrace
from perfnb.model.units import format_seconds

CYCLES = 20
_BATCHES, _BATCH_LAUNCHES = 15, 200


def _driver() -> Driver:
    driver = started_driver()
    if isinstance(driver, str):
        raise Unavailable(driver)
    return driver


@contextmanager
def _warm(name: str) -> Iterator[Job]:
    with workbench(_driver(), 0) as bench:
        job = WORKLOADS[name].prepare(bench)
        job()  # compiling and loading make copies of their own
        yield job


def _traced(job: Job) -> tuple[GpuTrace, Capture]:
    collector = CudaCollector(lambda: None, [job.__code__], keep_raw=True)
    collector.start()
    try:
        job()
    finally:
        trace = collector.stop()
    if isinstance(trace, str) or collector.capture is None:
        raise CudaError(trace if isinstance(trace, str) else str(trace.gap))
    return trace, collector.capture


def _audit(name: str, trace: GpuTrace) -> tuple[list[str], dict[str, float]]:
    """What is wrong with a workload's trace, and its metrics."""
    figures = {metric: figure.value for metric, figure in analyse(trace)[0].items()}
    problems = [*differences(figures, WORKLOADS[name].expected), *filter(None, [trace.gap])]
    for what, field in (("time", "start_ns"), ("source line", "line")):
        if lacking := sum(getattr(event, field) is None for event in trace.events):
            problems.append(f"no {what} for {lacking} of {len(trace.events)} events")
    return problems, figures


def devices(_: Path) -> Outcome:
    driver = _driver()
    found = [driver.describe(device) for device in range(driver.device_count())]
    return Outcome("measured", f"{', '.join(device.name for device in found)}; driver for {found[0].driver}")


def untouched(_: Path) -> Outcome:
    """Check that attaching creates no CUDA context, either before or after CUDA has started."""
    for _attempt in ("before", "after"):
        collector = CudaCollector(lambda: None)
        collector.start()
        collector.stop()
        contexts = _driver().contexts()
    return judged(["tracing nothing created a CUDA context"] if contexts else [], "no context was created")


def counts(folder: Path, name: str) -> Outcome:
    with _warm(name) as job:
        trace, capture = _traced(job)
    fixture = {
        "buffers": [buffer._asdict() for buffer in capture.raw],
        "kernel_names": capture.records.kernel_names,
        "calls": capture.records.calls,
        "lines": capture.lines,
        "dropped": capture.dropped,
        "expected": WORKLOADS[name].expected,
        "trace": trace,
    }
    (folder / f"{name}.cupti.json").write_bytes(msgspec.json.encode(fixture))
    problems, figures = _audit(name, trace)
    return judged(
        problems,
        f"{len(trace.events)} events with the expected counts, each with a time and a source line",
        figures,
    )


def torch_profiler(folder: Path, name: str) -> Outcome:
    """Measure a workload with torch.profiler. The parent process compares the figures with perfnb's."""
    torch = library("torch")
    torch.cuda.synchronize()  # PyTorch starts outside the profile
    with _warm(name) as job:
        events = profiler.profiled(torch, job)
    (folder / f"{name}.torch.json").write_bytes(msgspec.json.encode({"traceEvents": events}))
    return Outcome("measured", "", profiler.counts_of(events))


def report(folder: Path) -> Outcome:
    """Check the whole path from a ``with`` block to a report's metrics."""
    from perfnb.api.recording import record

    name = "cupy" if _usable("cupy") else "torch"  # a recording looks for CUDA only beside such a library
    with _warm(name) as job, record(f"selftest-{name}") as recording:
        job()
    recording.report.save(folder / "report.json")
    figures = {
        str(metric): float(value) for metric, value in recording.report.metrics.iloc[0].dropna().items()
    }
    return judged(list(differences(figures, WORKLOADS[name].expected)), f"the counts of {name}", figures)


def _usable(name: str) -> bool:
    try:
        library(name)
    except Unavailable:
        return False
    return True


def reattach(_: Path) -> Outcome:
    with _warm("kernels") as job:
        for cycle in range(1, CYCLES + 1):
            problems, _figures = _audit("kernels", _traced(job)[0])
            if problems:
                return judged([f"in attachment {cycle}, {problem}" for problem in problems], "")
            job()  # detached, as a timed run is
    return judged([], f"{CYCLES} attachments gave the same counts")


def overhead(_: Path) -> Outcome:
    with workbench(_driver(), 0) as bench:
        measure, figures = _launch_timer(bench), {}
        figures["before"] = measure()
        trace, _capture = _traced(lambda: figures.update(attached=measure()))
        figures["after"] = measure()
    times = ", ".join(f"{format_seconds(seconds)} {when}" for when, seconds in figures.items())
    left = f"a launch takes {times}: {figures['after'] / figures['before'] - 1:+.0%} after detaching"
    return Outcome("measured", "; ".join([left, *trace.notes]), figures)


def _launch_timer(bench: Workbench) -> Callable[[], float]:
    launch, _ = launcher(bench)

    def batch() -> float:
        start = time.perf_counter()
        for _ in range(_BATCH_LAUNCHES):
            launch(None)
        bench.driver.call("cuCtxSynchronize")
        return (time.perf_counter() - start) / _BATCH_LAUNCHES

    return lambda: statistics.median([batch() for _ in range(_BATCHES + 1)][1:])


def _run(step: str, folder: str, *arguments: str) -> Outcome:
    steps: list[Callable[..., Outcome]] = [
        devices,
        untouched,
        counts,
        torch_profiler,
        report,
        reattach,
        overhead,
    ]
    try:
        return next(known for known in steps if known.__name__ == step)(Path(folder), *arguments)
    except Unavailable as reason:
        return Outcome("not run", str(reason))
    except CudaError as error:
        return Outcome("FAILED", str(error))


if __name__ == "__main__":
    reply(_run(*sys.argv[1:-1]))
