"""What the user asked of a search."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from perfnb.model.options import Options
from perfnb.tuning.settings import Settings
from perfnb.tuning.space import Configuration, Space
from perfnb.tuning.subjects import FunctionSubject, Subject
from perfnb.tuning.validation import Validator

DEFAULT_SECONDS = 300.0


class Progress(NamedTuple):
    text: str
    done: int
    total: int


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
