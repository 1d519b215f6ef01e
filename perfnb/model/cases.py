"""Named cases whose results differ by design, and sweeps over input size."""

from typing import Annotated, Literal

from msgspec import Meta

from perfnb.model.metrics import RATE_METRICS
from perfnb.model.record import Record

Cell = bool | int | float | str
Size = int | float
Positive = Annotated[float, Meta(gt=0)]

CASE_COLUMNS = (
    "time",
    "low",
    "high",
    "calls_per_s",
    *RATE_METRICS,
    "cpu",
    "memory",
    "memory_is_bound",
    "samples",
)
"""The built-in columns of ``Report.cases``."""


class CaseTable(Record, frozen=True):
    columns: dict[str, dict[str, Cell]]
    """The values of the user's own columns, by case. A value that could not be computed is absent."""
    headings: tuple[str, ...] = ()
    """The names of those columns, in order."""


class Reading(Record, frozen=True, omit_defaults=True):
    """One variant at one size. ``low`` and ``high`` are the median's 99% interval."""

    variant: str
    seconds: float | None
    samples: int
    """The number of samples.

    If 0, ``seconds`` is the only run's time, or ``None`` if it left work running.
    """
    low: float | None = None
    high: float | None = None
    memory: float | None = None
    rates: dict[str, float] = {}  # noqa: RUF012 (msgspec copies it)
    outputs: Literal["equal", "different", "unchecked"] | None = None
    """How its results compare with the baseline's. ``None`` for the baseline itself."""
    memory_is_bound: bool = False


class Matchup(Record, frozen=True):
    """Two variants at one size. ``ratio`` is the time of ``variant`` over that of ``against``."""

    variant: str
    against: str
    verdict: Literal["faster", "slower", "same", "inconclusive"]
    ratio: Positive | None
    low: Positive | None
    high: Positive | None

    @property
    def winner(self) -> str | None:
        return {"faster": self.variant, "slower": self.against}.get(self.verdict)


class Step(Record, frozen=True, omit_defaults=True):
    """What a sweep found at one size."""

    size: Size
    readings: tuple[Reading, ...]
    duels: tuple[Matchup, ...]
    refined: bool = False
    """Whether perfnb added this size, to narrow a crossover."""
    ran_once: str | None = None
    """Why there were no timed samples."""
    lost_share: float | None = None

    def matchup(self, variant: str, other: str) -> Matchup | None:
        return next((each for each in self.duels if (each.variant, each.against) == (variant, other)), None)


class Crossover(Record, frozen=True):
    """A change of lead: ``overtaken`` is clearly faster at size ``low``, and ``variant`` at ``high``."""

    variant: str
    overtaken: str
    size: float
    """The crossover size, interpolated between ``low`` and ``high``."""
    low: Size
    high: Size


class Sweep(Record, frozen=True):
    """A sweep over input sizes. It is stored on the measurement of its last step."""

    sizes: tuple[Size, ...]
    """The requested sizes. A sweep that stopped early has no step for the last ones."""
    steps: tuple[Step, ...]
    """In order of increasing size."""
    crossovers: tuple[Crossover, ...] = ()
    label: str = "size"

    def __post_init__(self) -> None:
        names = {tuple(reading.variant for reading in step.readings) for step in self.steps}
        if len(names) != 1 or () in names:
            raise ValueError("the sweep's steps do not hold the same variants")


def wrong_variants(steps: tuple[Step, ...]) -> list[str]:
    """The variants whose results differed from the baseline's at any size."""
    readings = (reading for step in steps for reading in step.readings)
    return list(dict.fromkeys(reading.variant for reading in readings if reading.outputs == "different"))


def size_text(size: float) -> str:
    return f"{size:,.0f}" if size == int(size) else f"{size:,.6g}"
