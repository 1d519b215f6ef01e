"""A configuration that has been set up, and what is known of its runs."""

from __future__ import annotations

from dataclasses import dataclass, field

from perfnb.measure.observe import Observation
from perfnb.measure.state.snapshot import Checkpoint, Snapshot
from perfnb.measure.state.walk import Walk
from perfnb.measure.stopwatch import Stopwatch
from perfnb.measure.tuning.space import Configuration
from perfnb.measure.tuning.subjects import Subject
from perfnb.measure.workload import Workload


@dataclass(eq=False)
class Stage:
    """One configuration after its set-up."""

    configuration: Configuration
    subject: Subject
    timed: Workload = field(init=False)
    armed: Checkpoint = field(init=False)
    """The shared state as the set-up left it."""
    walk: Walk = field(init=False)
    own: Snapshot = field(init=False)
    """What the set-up made."""
    renews: bool = False
    """Whether that cannot be restored, so that every run needs a set-up of its own."""
    used: bool = False
    changed: set[int] = field(default_factory=set)
    own_changed: set[int] = field(default_factory=set)
    """The slots that its last checked run changed."""
    resets: set[int] = field(default_factory=set)
    own_resets: set[int] = field(default_factory=set)
    """The slots to put back before a timed run."""
    seen: Observation | None = None
    """Its first run."""
    effect: str | None = None
    stopwatch: Stopwatch | None = None

    @property
    def nbytes(self) -> int:
        sizes = (slot.nbytes or getattr(slot.target, "nbytes", 0) for slot in self.walk.slots)
        return 2 * sum(size for size in sizes if isinstance(size, int))
