"""What the explorer needs from the layers above it, which judge and keep files."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from perfnb.model.budgets import Budget
from perfnb.model.check import Check, Finding


class GoldenView(NamedTuple):
    path: str
    stored: dict[str, dict[str, float]]
    current: dict[str, dict[str, float]]
    """By variant, then by metric: what the file holds, and what accepting would put there."""
    findings: Sequence[Finding]
    obstacle: str | None
    """Why it cannot be accepted."""
    others_without: Sequence[str]
    """The other named checks of its project that are known to have no golden trace."""
    is_first: bool
    """Whether the project has no golden trace yet. Once it has one, every named check needs its own."""


class Services(Protocol):
    """The explorer's access to judges and files. It shows the message of any ``PerfnbError``."""

    def what_if(self, check: Check, budgets: Sequence[Budget | str]) -> list[tuple[Budget, Finding]]: ...

    def golden(self, check: Check) -> GoldenView: ...

    def accept(self, check: Check) -> None: ...

    def history(self, check: Check) -> list[Check]:
        """This kernel's runs of the check, oldest first."""

    def export(self, check: Check | None, path: Path) -> None:
        """Save one check, or all of them if ``check`` is ``None``."""
