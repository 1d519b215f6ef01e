"""What the user asked of a search."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NamedTuple

from perfnb.model.options import Options
from perfnb.model.reasons import Reason
from perfnb.model.tuning import Trial
from perfnb.timing import lock
from perfnb.tuning.settings import Settings
from perfnb.tuning.space import Configuration, Space
from perfnb.tuning.subjects import FunctionSubject, Subject
from perfnb.tuning.validation import Validator

DEFAULT_SECONDS = 300.0


class Progress(NamedTuple):
    """What the progress bar shows."""

    text: str
    done: int
    """The configurations that have been checked."""
    total: int
    trials: Mapping[int, Trial] = {}
    """By position: those so far."""
    share: float = 0.0
    """The estimated share of the search's time that has passed."""


@dataclass(frozen=True)
class Job:
    name: str
    subject: Subject
    space: Space
    options: Options
    settings: Settings
    configurations: list[Configuration]
    """A reference that the user chose comes first, and then the rest in the order of the space."""
    sampled: bool = False
    reference_given: bool = False
    """Whether the user chose the first configuration as the reference."""
    oracle: FunctionSubject | None = None
    """A function that gives the right answer, and is never timed."""
    validator: Validator | None = None
    executor: Any = None
    show: Callable[[Any], None] = lambda value: None
    """Called with the value of the real run."""
    progress: Callable[[Progress], None] = lambda progress: None
    timing_turn: Callable[[Callable[[], None]], AbstractContextManager[Reason | None]] = lock.timing_turn
    outside: Callable[..., Any] = operator.call
    """Calls a function that writes a file. A forked copy leaves that, like the lock, to the kernel."""

    @property
    def max_seconds(self) -> float:
        return DEFAULT_SECONDS if self.options.max_seconds is None else self.options.max_seconds

    @property
    def awaits(self) -> bool:
        return self.subject.awaits or bool(self.oracle and self.oracle.awaits)

    @property
    def trusts_first(self) -> bool:
        """Whether right means only agreeing with whichever configuration happens to come first."""
        return not (self.reference_given or self.oracle or (self.validator and self.validator.arguments < 2))

    @property
    def is_strict(self) -> bool:
        return self.settings.strict and not self.options.no_compare
