"""The input of a host rule: a syscall trace, the run's figures, and the earlier rules' hits."""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from perfnb.judge.rule_hit import RuleHit
from perfnb.model.check import Figure
from perfnb.model.syscalls import Repeat, SyscallRow, SyscallTrace


class RuleContext(NamedTuple):
    trace: SyscallTrace
    figures: Mapping[str, Figure]
    cores: int | None
    used_gpu: bool
    earlier: tuple[RuleHit, ...] = ()
    """The hits of the rules that ran earlier, so that one cause gives one finding."""

    def is_unexplained(self, line: int | None, call: str = "") -> bool:
        """Whether no earlier rule accounts for this call on this line."""
        return not any(call in each.calls or (each.whole_line and each.line == line) for each in self.earlier)

    def largest(self, repeats: Iterable[Repeat]) -> Repeat | None:
        return max((each for each in repeats if self.is_unexplained(each.line)), key=_count, default=None)

    def rows(self, calls: Collection[str]) -> list[SyscallRow]:
        return [
            row
            for row in self.trace.rows
            if row.syscall in calls and self.is_unexplained(row.line, row.syscall)
        ]

    def number(self, count: int) -> str:
        return f"{'at least ' if self.trace.gap else ''}{count:,}"


def own_calls(row: SyscallRow) -> int:
    """How many of a row's calls the code itself made, excluding first imports and timing-dependent calls."""
    return row.calls - (row.importing or 0) - (row.unsteady or 0)


def or_default(threshold: float | None, default: float) -> float:
    return default if threshold is None else threshold


def _count(repeat: Repeat) -> int:
    return repeat.count
