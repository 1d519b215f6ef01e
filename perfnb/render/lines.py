"""Time and memory by line, as a table that text, Markdown and HTML each lay out."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from perfnb.model.lines import MAX_SHARE_ERROR, MIN_SAMPLES, LineCost, LineProfile
from perfnb.model.units import counted, format_bytes, format_seconds
from perfnb.render.table import Column, Table
from perfnb.render.wording import clipped

KINDS = ("Python", "native", "waiting", "GC")
_MIN_TIME_SHARE, _MIN_MEMORY_SHARE, _MIN_KIND_SHARE = 0.05, 0.1, 0.25
_MIN_BYTES = 1_000_000
_MAX_FOR_TIME, _MAX_FOR_MEMORY = 5, 3
_BAR_CELLS, _SOURCE_CHARACTERS = 10, 48
_RANGES = " The shares are ranges, since tracing syscalls slowed the run. For exact ones, add --trace memory."


class LineRow(NamedTuple):
    where: str
    source: str
    share: str
    time: str
    kind: str
    """What most of its time went to."""
    memory: str
    parts: tuple[float, ...]
    """The share of the run for each of ``KINDS``."""


class LineTable(NamedTuple):
    title: str
    rows: Sequence[LineRow]
    remark: str

    @property
    def has_time(self) -> bool:
        return any(row.share for row in self.rows)

    @property
    def has_memory(self) -> bool:
        return any(row.memory for row in self.rows)

    def as_table(self) -> Table:
        """The same rows as a plain table, for text and Markdown."""
        columns = [Column("line", "words"), Column("share"), Column("", "words"), Column("time")]
        columns += Column("in", "words"), Column("memory"), Column("code", "code", text_heading="")
        rows = [
            (
                r.where,
                r.share,
                _bar(sum(r.parts)),
                r.time,
                r.kind,
                r.memory,
                clipped(r.source, _SOURCE_CHARACTERS),
            )
            for r in self.rows
        ]
        filled = [index for index in range(len(columns)) if any(row[index] for row in rows)]
        return Table(self.title, columns, rows, self.remark).with_columns(filled)


def main_rows(profile: LineProfile) -> list[LineCost]:
    """The few lines that take a real share of the time or the memory, the slowest first."""
    ranked = sorted(profile.rows, key=lambda row: -_highest_share(profile, row))[:_MAX_FOR_TIME]
    slow = [row for row in ranked if _highest_share(profile, row) >= _MIN_TIME_SHARE]
    by_memory = sorted(profile.rows, key=lambda row: -(row.peak_bytes or 0))[:_MAX_FOR_MEMORY]
    least = max([_MIN_BYTES, *(_MIN_MEMORY_SHARE * (row.peak_bytes or 0) for row in by_memory)])
    return slow + [row for row in by_memory if (row.peak_bytes or 0) >= least and row not in slow]


def line_table(name: str, profile: LineProfile, shown: Sequence[LineCost]) -> LineTable:
    """The table of the rows ``shown``, with a remark on the profile's other rows."""
    rows = [line_row(profile, row) for row in shown]
    has_memory = any(row.memory for row in rows)
    what = "memory" if not profile.has_enough_samples and has_memory else "time" + " and memory" * has_memory
    if not profile.has_enough_samples:
        return LineTable(f"{name}: {what} by line", rows, too_few_samples(profile))
    remark = counted(profile.samples, "sample") + f" in {profile.runs:,} runs" * (profile.runs > 1)
    if rest := len(profile.rows) - len(shown):
        share = (
            sum(row.seconds for row in profile.rows) - sum(row.seconds for row in shown)
        ) / profile.seconds
        remark += f"; {counted(rest, 'more line')} in report.lines took {_percent(share)}"
    return LineTable(f"{name}: {what} by line", rows, f"{remark}." + _RANGES * profile.has_ranges)


def too_few_samples(profile: LineProfile) -> str:
    return f"Too few samples for time by line: {profile.samples:,}, and it takes {MIN_SAMPLES}."


def line_row(profile: LineProfile, row: LineCost) -> LineRow:
    where = str(row.line) if row.checked else f"{row.file}:{row.line}"
    if not row.checked and row.function != "<module>":
        where += f" {row.function.rpartition('<locals>.')[2]}"
    memory = "≥ " * row.memory_is_lower_bound + format_bytes(row.peak_bytes) if row.peak_bytes else ""
    share, ends = profile.share(row) or 0.0, profile.share_range(row)
    if not (share or ends):
        return LineRow(where, row.source, "", "", "", memory, ())
    times = row.python_seconds, row.native_seconds, row.waiting_seconds, row.gc_seconds
    ranked = sorted(zip(times, KINDS, strict=True), reverse=True)[:2]
    kind = ", ".join(kind for seconds, kind in ranked if seconds >= _MIN_KIND_SHARE * row.seconds)
    parts = tuple(seconds and share * seconds / row.seconds for seconds in times)
    shown, time = _percent(share), format_seconds(row.seconds)
    if ends:
        shown = f"{100 * ends[0]:.0f}–{ends[1]:.0%}"
        if max(row.seconds_below, row.seconds_above) > MAX_SHARE_ERROR * row.seconds:
            time, kind = f"≤ {format_seconds(row.seconds_range[1])}", ""
    return LineRow(where, row.source, shown, time, kind, memory, parts)


def _highest_share(profile: LineProfile, row: LineCost) -> float:
    return ends[1] if (ends := profile.share_range(row)) else profile.share(row) or 0.0


def _percent(share: float) -> str:
    return "<1%" if share < 0.005 else f"{share:.0%}"


def _bar(share: float) -> str:
    full, half = divmod(round(2 * _BAR_CELLS * share), 2)
    return "█" * full + "▌" * half
