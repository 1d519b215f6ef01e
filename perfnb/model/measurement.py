"""Everything that running a check produced, before any judgement."""

import hashlib
from datetime import UTC, datetime
from typing import Annotated, Literal

from msgspec import Meta

from perfnb.model.cases import CaseTable, Sweep
from perfnb.model.ceilings import Ceilings
from perfnb.model.gpu import GpuLoad, GpuTrace
from perfnb.model.kernel_time import KernelTiming
from perfnb.model.lines import LineProfile
from perfnb.model.machine import Machine
from perfnb.model.options import Options
from perfnb.model.record import Record, printable
from perfnb.model.revisions import Revisions
from perfnb.model.samples import Pace, Samples, TracedRuns
from perfnb.model.stacks import Profile
from perfnb.model.syscalls import SyscallTrace
from perfnb.model.tuning import Tuning

Place = Literal["kernel", "copy", "fresh copies"]
OutputState = Literal["equal", "different", "unchecked"]


def timestamp() -> str:
    """The time now, in a form that sorts."""
    return datetime.now(UTC).isoformat(timespec="microseconds")


class Source(Record, frozen=True):
    """Some code, and the number that the editor shows for its first line."""

    text: str
    first_line: int
    sha256: str

    @classmethod
    def of(cls, text: str, first_line: int) -> "Source":
        text = printable(text)
        return cls(text, first_line, hashlib.sha256(text.encode()).hexdigest())

    def line(self, number: int | None) -> str | None:
        lines = self.text.split("\n")
        index = -1 if number is None else number - self.first_line
        return lines[index] if 0 <= index < len(lines) else None


class Compiling(Record, frozen=True):
    """The time that a run spent in a just-in-time compiler."""

    package: str
    seconds: float


class WarmCache(Record, frozen=True):
    """Reruns were far quicker than the real run, because a cache answered for them."""

    cold_seconds: float
    """The real run's time, excluding tracing, first imports and compilation."""
    names: tuple[str, ...] = ()
    """The variables or functions that hold it, where they are known."""
    from_earlier_check: bool = False
    """Whether it was an earlier check of the same cell that took ``cold_seconds`` and filled the cache."""


class FirstRun(Record, frozen=True):
    """The real run. Its times include the tracer's cost where ``syscalls`` is present."""

    seconds: float
    cpu_seconds: float
    syscalls: SyscallTrace | None
    unfinished: str = ""
    """Why its times miss some of its work, if it left any running."""
    draws_later: bool = False
    """Whether it left a figure that is drawn only after the cell ends."""
    compiling: Compiling | None = None


class Memory(Record, frozen=True):
    """Peak memory above the start of a run."""

    bytes: int
    lower_bound: bool
    """True if some allocator could not be seen, or memory was not measured in a dedicated rerun."""
    gap: str = ""
    """Why a dedicated rerun gave only a lower bound."""


class Outputs(Record, frozen=True):
    """How a variant's results compare with the baseline's."""

    state: OutputState
    detail: str
    """What was compared, where it differs, or why nothing could be."""
    kind: str = ""
    """The kind of the reason or difference that ``detail`` describes."""
    remark: str = ""
    """For equal results, a difference that was ignored."""
    compared: tuple[str, ...] = ()
    """For equal results, the names under which a headline shows them."""


class Variant(Record, frozen=True):
    name: str
    source: Source | None
    first: FirstRun | None
    """``None`` in an imported trace."""
    syscalls: SyscallTrace | None
    """The trace of a warm rerun."""
    memory: Memory | None
    outputs: Outputs | None
    """``None`` for the baseline."""
    gpu: GpuTrace | None = None
    """The GPU trace of a warm rerun, or of the only run."""
    profile: Profile | None = None
    """Its sampled stacks, where a flamegraph was asked for."""
    warm_factor: Annotated[float, Meta(gt=0)] = 1.0
    """If fresh copies could not time it exactly, the true time is between the samples and this multiple."""
    warm_cache: WarmCache | None = None
    compiling: Compiling | None = None
    """The time that each rerun spent compiling."""
    lines: LineProfile | None = None
    """Where the time of a warm run went, or of the only run."""
    kernel_timing: KernelTiming | None = None
    """``None`` unless its reruns are known to launch kernels."""
    printing_seconds: float = 0.0
    """A generous allowance for the printing and displaying that its silent reruns leave out."""
    traced_runs: TracedRuns | None = None
    """In a comparison of slow code, these count towards a verdict too."""

    @property
    def first_syscalls(self) -> SyscallTrace | None:
        return self.first.syscalls if self.first else None


class Measurement(Record, frozen=True):
    name: str
    created: str
    machine: Machine | None
    """``None`` in an imported trace."""
    options: Options
    setup: Source | None
    variants: tuple[Variant, ...]
    """In the order written. Of several, the first is the baseline."""
    samples: Samples
    ran_once: tuple[str, ...] = ()
    """Why there was no rerun. Empty if there were reruns."""
    unmeasured: dict[str, str] = {}  # noqa: RUF012 (msgspec copies it)
    """For each collector that gave nothing: the cause and the remedy."""
    notes: tuple[str, ...] = ()
    interrupted: bool = False
    second_samples: Samples = Samples()
    """A second measurement, taken where the first was slower than the golden trace allows."""
    other_cores: float | None = None
    """How many cores other processes kept busy in the pause before the second measurement."""
    named: bool = True
    """False where perfnb made the name up, as for a cell without one."""
    notebook: str | None = None
    """The notebook that the gate found it in, relative to the project."""
    is_command: bool = False
    """Whether it measured another program, as ``perfnb run`` does."""
    tuning: Tuning | None = None
    cases: CaseTable | None = None
    sweep: Sweep | None = None
    revisions: Revisions | None = None
    reruns_in: Place | None = None
    """Where the reruns happened. ``None`` if there were none, or the evidence does not say."""
    compares: str | None = None
    """For a comparison with a baseline, even one that failed: the name of the check in the notebook."""
    gpu_load: GpuLoad | None = None
    """``None`` unless samples were taken on a CUDA device."""
    ceilings: Ceilings | None = None
    """The peak rates of the device that did the work, if both ``--flops`` and ``--bytes`` were given."""
    pace: Pace | None = None
    """``None`` unless a check took its own samples."""

    @property
    def gpu_slowdown(self) -> float:
        """The most that contention on a GPU may have stretched its times. 1 where none was seen."""
        return self.gpu_load.worst_slowdown if self.gpu_load else 1.0

    @property
    def judged(self) -> tuple[Variant, ...]:
        """The variants that budgets apply to: all but the baseline, the only one, or every named case."""
        return self.variants if self.cases else self.variants[1:] or self.variants

    def trace_of(self, variant: Variant) -> SyscallTrace | None:
        """The trace behind the plain metrics: a warm run's, or the only run's."""
        return variant.first_syscalls if self.ran_once else variant.syscalls


def external_measurement(
    name: str, cause: str, syscalls: SyscallTrace | None = None, gpu: GpuTrace | None = None
) -> Measurement:
    """A measurement of something that perfnb did not run. ``cause`` is why the other figures are missing."""
    present = {"syscalls": syscalls, "gpu": gpu}
    return Measurement(
        name=name,
        created=timestamp(),
        machine=None,
        options=Options(),
        setup=None,
        variants=(Variant(name, None, None, syscalls, None, None, gpu),),
        samples=Samples(),
        unmeasured={key: cause for key in ("time", "memory", "syscalls", "gpu") if present.get(key) is None},
    )
