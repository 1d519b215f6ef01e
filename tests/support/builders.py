"""Measurements with known numbers, for the judges, the formats and the renderers."""

from perfnb import Report
from perfnb.config.options import make_options
from perfnb.judge.verdict import judge
from perfnb.model.check import Evidence
from perfnb.model.machine import Machine
from perfnb.model.measurement import FirstRun, Measurement, Memory, Outputs, Source, Variant
from perfnb.model.samples import Sample, Samples
from perfnb.model.syscalls import SyscallRow, SyscallTrace

MACHINE = Machine("Linux", "6.1", "x86_64", "Test CPU", 2, 8 * 10**9, "CPython 3.11.7", {"numpy": "2.0"}, {})
ROWS = (
    SyscallRow(2, "openat", 1, 0, 1e-5, None),
    SyscallRow(3, "read", 100, 1, 1e-4, 99),
    SyscallRow(None, "futex", 7, 0, 1e-3, None),
)


def trace(rows=ROWS, overhead=0.0, gap=None):
    return SyscallTrace(rows, "ptrace", overhead, gap)


def report(
    times,
    *,
    name="demo",
    outputs="equal",
    calls=ROWS,
    memory=None,
    lost=0.0,
    first=None,
    once=None,
    **options,
):
    """``times`` maps each variant to its samples in seconds. ``calls=None`` means that no tracer worked."""
    warm = None if calls is None else calls if isinstance(calls, SyscallTrace) else trace(calls)
    variants = tuple(
        Variant(
            variant,
            Source.of(f"f = open({variant!r})\nf.read()", 2),
            FirstRun(first or 0.5, 0.25, warm),
            None if once else warm,
            Memory((memory or {}).get(variant, 1000), lower_bound=bool(once)),
            Outputs(outputs, "`out`") if index else None,
        )
        for index, variant in enumerate(times)
    )
    samples = [
        Sample(index, turn, 2, round(2e9 * seconds), round(1e9 * seconds), round(2e9 * seconds * lost))
        for turn, taken in enumerate(zip(*times.values(), strict=True))
        for index, seconds in enumerate(taken)
    ]
    unmeasured = {"gpu": "there is no GPU"} | ({} if warm else {"syscalls": "ptrace is denied"})
    measurement = Measurement(
        name,
        "2026-01-02T03:04:05.000000+00:00",
        MACHINE,
        make_options(options),
        None,
        variants,
        Samples.of(samples),
        (once,) if once else (),
        unmeasured,
    )
    return Report(Evidence((judge(measurement),)))
