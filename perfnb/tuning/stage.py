"""A configuration that has been set up, and what is known of its runs."""

from __future__ import annotations

from dataclasses import dataclass, field

from perfnb.sandbox.snapshot import Checkpoint, Snapshot
from perfnb.sandbox.walk import Walk
from perfnb.sandbox.workload import Workload
from perfnb.timing.observe import Observation
from perfnb.timing.stopwatch import Stopwatch
from perfnb.tuning.space import Configuration
from perfnb.tuning.subjects import Subject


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
