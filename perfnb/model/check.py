"""A measurement together with its judgement."""

from collections.abc import Iterable
from typing import Annotated, Literal

from msgspec import Meta

from perfnb.model.advice import Advice
from perfnb.model.cells import NotebookProfile
from perfnb.model.gpu import GpuSummary
from perfnb.model.measurement import Measurement, OutputState
from perfnb.model.record import Record
from perfnb.model.revisions import Assessment

Status = Literal["pass", "warn", "inconclusive", "unmeasured", "fail"]
Verdict = Literal["faster", "slower", "same", "inconclusive"]
Ratio = Annotated[float, Meta(gt=0)]
Basis = Literal["samples", "count", "run", "traced", "lower bound", "range"]

STATUSES: tuple[Status, ...] = ("pass", "warn", "inconclusive", "unmeasured", "fail")


def worst(statuses: Iterable[Status]) -> Status:
    return max(statuses, key=STATUSES.index, default="pass")


def failing_statuses(*, strict: bool = False, allow_unmeasured: bool = False) -> set[Status]:
    """The statuses that fail a gate."""
    counted: dict[Status, bool] = {"fail": True, "unmeasured": not allow_unmeasured, "inconclusive": strict}
    return {status for status, fails in counted.items() if fails}


class Figure(Record, frozen=True):
    """A metric's value. ``low`` and ``high`` are the median's 99% interval, where there is one.

    For a ``range``, only the two ends are reliable: the value is the median of samples that may be biased.
    """

    value: float
    basis: Basis
    low: float | None = None
    high: float | None = None


class Comparison(Record, frozen=True):
    """One variant against the baseline. ``ratio`` is its time over the baseline's."""

    variant: str
    ratio: Ratio | None
    low: Ratio | None
    high: Ratio | None
    pairs: int
    verdict: Verdict
    outputs: OutputState
    from_range: bool = False
    """Whether one of the times is known only as a range, so that only the interval can be relied on."""


class Finding(Record, frozen=True):
    rule: str
    status: Status
    message: str
    variant: str | None = None
    observed: float | None = None
    limit: float | None = None
    line: int | None = None
    size: int | float | None = None
    """In a sweep, the input size that the finding is about, unless that is the largest."""
    before: float | None = None
    """For a figure that grew: what the golden trace or the baseline revision had."""


class Check(Record, frozen=True):
    measurement: Measurement
    figures: dict[str, dict[str, Figure]]
    """By variant, then by metric. A metric that was not measured is absent."""
    comparisons: tuple[Comparison, ...]
    findings: tuple[Finding, ...]
    lost_share: float | None
    """The share of the typical sample that went to other processes."""
    gpu: dict[str, GpuSummary] = {}  # noqa: RUF012 (msgspec copies it)
    """The summary of each variant's GPU trace, where it has one."""
    assessments: tuple[Assessment, ...] = ()
    """The fixed-threshold verdict on each claim or revision comparison. It does not affect the status."""
    advice: tuple[Advice, ...] = ()
    kernel_comparisons: tuple[Comparison, ...] = ()
    """The comparisons by ``gpu.kernel_time``, where both the variant and the baseline have samples of it."""

    def __post_init__(self) -> None:
        names = [variant.name for variant in self.measurement.variants]
        if not names or set(self.figures) != set(names):
            raise ValueError("the figures do not match the variants")
        for variant in self.measurement.variants:
            if variant.first and not variant.first.unfinished and "time" not in self.figures[variant.name]:
                raise ValueError("a variant that ran has no time")
            if (variant.gpu is None) == (variant.name in self.gpu):
                raise ValueError("a variant's GPU summary does not match its trace")
        compared = [] if self.measurement.cases else names[1:]
        if [comparison.variant for comparison in self.comparisons] != compared:
            raise ValueError("the comparisons do not match the variants")
        if not set(self.measurement.samples.variant) <= set(range(len(names))):
            raise ValueError("a sample belongs to no variant")

    @property
    def name(self) -> str:
        return self.measurement.name

    @property
    def status(self) -> Status:
        return worst(finding.status for finding in self.findings)


class Evidence(Record, frozen=True):
    """What a report holds: one check, all the checks of a gate run, or a notebook's profile."""

    checks: tuple[Check, ...]
    title: str | None = None
    problems: tuple[str, ...] = ()
    """The errors that kept a gate run from finishing its job."""
    profile: NotebookProfile | None = None

    @property
    def status(self) -> Status:
        statuses = [check.status for check in self.checks]
        if self.problems or not (self.checks or self.profile):
            statuses.append("unmeasured")
        return worst(statuses)
