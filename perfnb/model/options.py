"""The options of a check. Each field declares its own flag."""

from typing import Annotated, Literal

from perfnb.model import flags
from perfnb.model.budgets import Budget, parse_budget
from perfnb.model.difference import ASPECTS
from perfnb.model.errors import UsageError
from perfnb.model.flags import Command, Flag
from perfnb.model.kernel_time import KERNEL_TIME
from perfnb.model.metrics import RATE_METRICS
from perfnb.model.record import Record

Claim = Literal["faster", "not-slower", "less-memory"]
Pairing = Literal["baseline", "none", "all"]

CLAIMS = ("faster", "not-slower", "less-memory")
TRACERS = ("syscalls", "gpu", "memory")

_COMPARING: tuple[Command, ...] = ("check", "tune")
_NOT_TUNING: tuple[Command, ...] = ("check", "bench", "record")


def _budgets(flag: str, value: object) -> tuple[Budget, ...]:
    return tuple(map(parse_budget, flags.strings("budgets", value)))


def _tracers(flag: str, value: object) -> tuple[str, ...]:
    words = flags.any_of("tracer", (*TRACERS, "none"))(flag, value)
    if "none" in words and len(words) > 1:
        raise UsageError(f"{flag} none cannot be combined with a tracer")
    return tuple(tracer for tracer in TRACERS if tracer in words)


class Work(Record, frozen=True):
    """What one run does, as the user states it."""

    flops: float | None = None
    bytes_moved: float | None = None

    @property
    def billions(self) -> dict[str, float]:
        """The work in billions, by rate metric. Dividing it by the time gives the rate."""
        amounts = zip(RATE_METRICS, (self.flops, self.bytes_moved), strict=True)
        return {metric: amount / 1e9 for metric, amount in amounts if amount is not None}


class Options(Record, frozen=True):
    """What shapes a measurement and its verdict. Evidence stores it, so the fields' names never change."""

    budgets: Annotated[
        tuple[Budget, ...],
        Flag(
            "--budget EXPR",
            "a limit, such as 'time<2ms' or 'syscalls.mmap<=30'",
            _budgets,
            commands=("check", "bench", "tune", "record", "run"),
            repeatable=True,
            keywords=("budgets",),
            syntax="budget",
        ),
    ] = ()
    expect: Annotated[
        tuple[Claim, ...],
        Flag(
            "--expect CLAIM",
            "fail unless each variant is faster, not-slower or less-memory, compared with the baseline",
            flags.any_of("claim", CLAIMS),
            commands=("check",),
            repeatable=True,
        ),
    ] = ()
    once: Annotated[bool, Flag("--once", "run exactly once", commands=_NOT_TUNING)] = False
    repeat: Annotated[bool, Flag("--repeat", "rerun even though the code has side effects")] = False
    max_seconds: Annotated[
        float | None,
        Flag(
            "--max-time T",
            "a cap on the time for reruns (default: about 2s)",
            flags.seconds,
            tuning_help="the time for the whole search (default: 5min)",
        ),
    ] = None
    margin: Annotated[
        float,
        Flag(
            "--margin 2%",
            "the smallest difference that matters",
            flags.percentage,
            tuning_help="the smallest gain that matters",
        ),
    ] = 0.02
    trace: Annotated[
        tuple[str, ...],
        Flag(
            "--trace LIST",
            f"what to trace: any of {','.join(TRACERS)}, or none (default: all that work here)",
            _tracers,
            commands=("check", "bench", "tune", "record"),
            repeatable=True,
        ),
    ] = TRACERS
    trace_limit: Annotated[
        int,
        Flag(
            "--trace-limit N",
            "stop tracing after this many syscalls",
            flags.count,
            commands=("check", "bench", "tune", "record", "run"),
        ),
    ] = 100_000
    copy_limit_bytes: Annotated[
        float | None,
        Flag(
            "--copy-limit SIZE", "the most memory to spend on saved inputs (default: up to 4GiB)", flags.size
        ),
    ] = None
    rtol: Annotated[
        float | None,
        Flag("--rtol X", "relative tolerance for results (default: by dtype)", flags.number, _COMPARING),
    ] = None
    atol: Annotated[
        float | None, Flag("--atol X", "absolute tolerance for results", flags.number, _COMPARING)
    ] = None
    ignore: Annotated[
        tuple[str, ...],
        Flag(
            "--ignore LIST",
            f"differences between results that do not count: any of {','.join(ASPECTS)}",
            flags.any_of("difference", ASPECTS),
            _COMPARING,
            repeatable=True,
        ),
    ] = ()
    compare: Annotated[
        tuple[str, ...],
        Flag(
            "--compare NAME",
            "compare this variable and nothing else",
            flags.variables,
            _COMPARING,
            repeatable=True,
        ),
    ] = ()
    no_compare: Annotated[bool, Flag("--no-compare", "do not compare results", commands=_COMPARING)] = False
    flush_l2: Annotated[bool, Flag("--flush-l2", "evict a CUDA device's L2 cache before each timed run")] = (
        False
    )
    update_golden: Annotated[
        bool, Flag("--update-golden", "store this result as the check's golden trace", commands=_NOT_TUNING)
    ] = False
    flamegraph: Annotated[
        bool, Flag("--flamegraph", "sample the call stacks, for a flamegraph", commands=_NOT_TUNING)
    ] = False
    native: Annotated[
        bool,
        Flag("--native", "like --flamegraph, and include the frames of compiled code", commands=_NOT_TUNING),
    ] = False
    flops: Annotated[
        float | None,
        Flag("--flops N", "the floating-point operations of one run, to show GFLOP/s", flags.number),
    ] = None
    bytes_moved: Annotated[
        float | None,
        Flag(
            "--bytes SIZE",
            "the bytes that one run moves, to show GB/s",
            flags.size,
            keywords=("bytes", "bytes_moved"),
        ),
    ] = None
    variant_work: tuple[Work, ...] = ()
    """The work of each variant, where they differ. It overrides ``flops`` and ``bytes_moved``."""
    pairing: Pairing = "baseline"
    """Which variants are timed against each other: none for named cases, and all pairs for a sweep."""
    warmup_runs: int = 0
    warmup_seconds: float = 0.0
    """Untimed runs of each variant, beyond those that every check makes."""

    def work_of(self, variant: int) -> Work:
        if variant < len(self.variant_work):
            return self.variant_work[variant]
        return Work(self.flops, self.bytes_moved)

    @property
    def time_budgets(self) -> tuple[Budget, ...]:
        """The budgets that timed samples decide."""
        sampled = ("time", "cpu", KERNEL_TIME, *RATE_METRICS)
        return tuple(budget for budget in self.budgets if budget.metric in sampled)
