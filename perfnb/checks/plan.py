"""What a check is to run, and what comes of it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from perfnb.checks.observer import Observer
from perfnb.checks.past_runs import PastRun
from perfnb.model.measurement import Measurement
from perfnb.model.options import Options
from perfnb.model.reasons import Reason
from perfnb.sandbox.workload import Workload


@dataclass(frozen=True)
class Plan:
    name: str
    options: Options
    variants: tuple[Workload, ...]
    setup: Workload | None = None
    named: bool = False
    """Whether the cell has a name, and so may be the baseline of a later --vs."""
    time_limits: Mapping[str, float] = field(default_factory=dict)
    """By variant: a time past this calls for a second measurement."""
    has_stored_memory: bool = False
    """Whether a golden trace holds a figure for memory, which a lower bound could not be compared with."""
    earlier: Workload | None = None
    """The baseline that --vs names, and the set-up to run before it."""
    earlier_setup: Workload | None = None
    earlier_run: PastRun | None = None
    """What that baseline did when it ran as a cell."""
    no_baseline: Reason | None = None
    """Why the baseline that --vs names cannot run."""
    show: Callable[[Any], None] = lambda value: None
    """Called with the last variant's value, as soon as its real run ends."""
    progress: Callable[[str], None] = lambda text: None
    observer: Observer | None = None

    @property
    def needs_samples(self) -> bool:
        return self.observer is None or self.observer.needs_samples

    @property
    def awaits(self) -> bool:
        parts = (self.setup, self.earlier, self.earlier_setup, *self.variants)
        return any(part.rerun.awaits for part in parts if part)


class Outcome(NamedTuple):
    measurement: Measurement
    side_effect: Reason | None
    """A side effect that the last variant had, or may have had."""
    setup_is_repeatable: bool
    interrupt: BaseException | None
    """An interrupt that came during the reruns. The caller reports what there is, then raises it."""
    past_run: PastRun | None = None
    """What a named cell did, for a later --vs."""
