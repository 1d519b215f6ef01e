"""What a search over configurations tried, and what it chose."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal

from msgspec import Meta

from perfnb.model.reasons import Kind
from perfnb.model.record import Record

Label = str | int | float | bool | None
"""A parameter's value, or its name if JSON cannot hold the value."""
TrialStatus = Literal["ok", "wrong", "error", "unchecked"]
Positive = Annotated[float, Meta(gt=0)]

NOT_TRIED = "not tried"
"""The key under which ``Tuning.counts`` has the configurations that never ran."""


class Trial(Record, frozen=True, omit_defaults=True):
    """One configuration. ``low`` and ``high`` are the median's 99% interval, where there is one."""

    values: tuple[Label, ...]
    status: TrialStatus
    reason: str = ""
    seconds: Positive | None = None
    low: Positive | None = None
    high: Positive | None = None
    samples: int = 0
    failed: int = 0
    """The samples that raised, and were dropped."""
    reference: bool = False
    best: bool = False
    tied: bool = False
    """Whether its time is statistically indistinguishable from the winner's."""
    kind: str = ""
    """The kind of the reason that ``reason`` describes."""
    transient: bool = False
    """Whether its error may not come again, as with a lack of memory."""

    @property
    def tried(self) -> bool:
        return self.kind != Kind.NOT_TRIED


class Confirmation(Record, frozen=True):
    """The leader's speed against the reference, measured on new pairs that played no part in choosing it."""

    name: str
    ratio: Positive
    low: Positive | None
    high: Positive | None
    pairs: int


class Tuning(Record, frozen=True):
    best: dict[str, Any] | None
    parameters: tuple[str, ...] = ()
    trials: tuple[Trial, ...] = ()
    """In the order of the search space."""
    counts: dict[str, int] = {}  # noqa: RUF012 (msgspec copies it)
    """The trials of each status, and those "not tried" or "tied". It includes any that were omitted."""
    untimed: int = 0
    """The trials that passed their check, but that the search stopped before timing."""
    omitted: int = 0
    """The trials that a notebook's saved copy leaves out."""
    size: float = 0
    """The combinations of all values, before any constraint."""
    sampled: bool = False
    challenge: Confirmation | None = None
    confirmed: bool = False
    """Whether the choice rests on a verdict, and not on an unfinished race."""
    checked_by: str = ""
    """How results were checked, as a clause."""
    trusts_first: bool = False
    """Whether the first configuration is the only source of the right answer."""
    doubt: str | None = None
    """Why the results could not be checked. In strict mode there is then no ``best``."""
    seconds: float = 0.0
    clock: str = ""
    """The name of the device's clock if the trials' times are kernel times, and otherwise ``None``."""
    why_wall: str = ""
    """Why the wall clock ranked code that launches kernels."""

    def __post_init__(self) -> None:
        if any(len(trial.values) != len(self.parameters) for trial in self.trials):
            raise ValueError("a trial's values do not match the parameters")

    def only_differs(self, trial: Trial) -> bool:
        """Whether the trial's only fault is that its results differ from the first configuration's."""
        return self.trusts_first and trial.status == "wrong" and trial.kind == Kind.DIFFERS

    def name_of(self, trial: Trial) -> str:
        return configuration_name(self.parameters, trial.values)

    def ranked(self) -> list[Trial]:
        """The trials in display order: the winner, the reference, the ties, some failures, then by time."""
        failures = [id(trial) for trial in self.trials if trial.status in ("wrong", "error")]
        shown = set(failures[:3])
        return sorted(
            self.trials,
            key=lambda t: (
                not t.best,
                not t.reference,
                not t.tied,
                id(t) not in shown,
                not t.tried,
                _time(t),
            ),
        )


def _time(trial: Trial) -> float:
    return trial.seconds or float("inf")


def configuration_name(parameters: Iterable[str], values: Iterable[Label]) -> str:
    return ", ".join(f"{name}={value}" for name, value in zip(parameters, values, strict=True))
