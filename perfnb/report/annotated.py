"""The checked source, with each line's time, memory, syscalls, GPU work and findings beside it."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from perfnb.model.check import Check, Finding
from perfnb.model.gpu import GpuLine
from perfnb.model.lines import LineCost, LineProfile
from perfnb.model.measurement import Source, Variant
from perfnb.model.syscalls import SyscallTrace
from perfnb.model.units import counted, format_bytes
from perfnb.render.lines import LineRow, line_row
from perfnb.render.wording import clipped
from perfnb.report.causes import by_cause
from perfnb.report.gpu_card import line_events

_MAX_LINE_CHARACTERS = 200
_TIME_FIELDS = tuple(name for name in LineCost.__struct_fields__ if "seconds" in name)


class Line(NamedTuple):
    number: int
    code: str
    syscalls: str = ""
    gpu: str = ""
    findings: Sequence[Finding] = ()
    events: int = 0
    """Its syscalls and GPU events together."""
    hot: LineRow | None = None
    """Its time and memory, where they were measured."""

    @property
    def share(self) -> float:
        return sum(self.hot.parts) if self.hot else 0.0

    @property
    def has_cost(self) -> bool:
        return bool(self.syscalls or self.gpu or self.findings)


class Listing(NamedTuple):
    title: str
    source: Source
    lines: list[Line]
    """In order. A jump in their numbers stands for lines that were left out."""
    traced: bool = False
    on_gpu: bool = False
    """Which columns were measured, and so are shown."""
    remark: str = ""

    @property
    def is_timed(self) -> bool:
        return any(line.share for line in self.lines)

    @property
    def is_sized(self) -> bool:
        return any(line.hot and line.hot.memory for line in self.lines)


def listings(check: Check, most_lines: int | None = None) -> list[Listing]:
    """The set-up, then each variant. ``most_lines`` keeps those of each that cost most."""
    measurement = check.measurement
    found = [listing for variant in measurement.variants if (listing := listing_of(check, variant))]
    if setup := measurement.setup:
        lines = [Line(number, code) for number, code in _numbered(setup)]
        found.insert(0, Listing("set-up, not timed", setup, lines))
    return [_shortened(each, most_lines) if most_lines else each for each in found if each.lines]


def listing_of(check: Check, variant: Variant) -> Listing | None:
    if variant.source is None:
        return None
    trace, summary = check.measurement.trace_of(variant), check.gpu.get(variant.name)
    calls = _calls_by_line(trace)
    gpu = {each.line: each for each in summary.lines} if summary else {}
    findings: defaultdict[int | None, list[Finding]] = defaultdict(list)
    for finding in by_cause(check, (each for each in check.findings if each.variant in (None, variant.name))):
        findings[finding.line].append(finding)
    hot = _hot_lines(variant.lines) if variant.lines else {}
    lines = [
        Line(
            number,
            code,
            _calls_text(calls[number]),
            _gpu_text(gpu[number]) if number in gpu else "",
            findings[number],
            calls[number].total() + (line_events(gpu[number]) if number in gpu else 0),
            hot.get(number),
        )
        for number, code in _numbered(variant.source)
    ]
    shown = {line.number for line in lines}
    remarks = []
    if trace is None and variant.first:
        remarks.append("Syscalls were not measured.")
    elif elsewhere := sum(counts.total() for number, counts in calls.items() if number not in shown):
        remarks.append(f"{counted(elsewhere, 'syscall')} came from no line of this code.")
    if trace and trace.gap:
        remarks.append("The syscall counts are lower bounds.")
    if elsewhere_gpu := [_gpu_text(each) for number, each in gpu.items() if number not in shown]:
        remarks.append(f"GPU work from no line of this code: {clipped('; '.join(elsewhere_gpu), 200)}.")
    traced, on_gpu = any(line.syscalls for line in lines), any(line.gpu for line in lines)
    return Listing(variant.name, variant.source, lines, traced, on_gpu, " ".join(remarks))


def _hot_lines(profile: LineProfile) -> dict[int, LineRow]:
    """The cost of each checked line, by number. A lambda's cost is added to its line's."""
    rows: dict[int, LineCost] = {}
    for row in (each for each in profile.rows if each.checked):
        if other := rows.get(row.line):
            times = {field: getattr(row, field) + getattr(other, field) for field in _TIME_FIELDS}
            row = replace(row, peak_bytes=max(row.peak_bytes or 0, other.peak_bytes or 0), **times)
        rows[row.line] = row
    return {number: line_row(profile, row) for number, row in rows.items()}


def _numbered(source: Source) -> Iterator[tuple[int, str]]:
    """Number the lines, leaving out blank ones at either end."""
    lines = source.text.split("\n")
    filled = [index for index, code in enumerate(lines) if code.strip()]
    for index in range(filled[0], filled[-1] + 1) if filled else ():
        yield source.first_line + index, lines[index]


def _calls_by_line(trace: SyscallTrace | None) -> defaultdict[int | None, Counter[str]]:
    calls: defaultdict[int | None, Counter[str]] = defaultdict(Counter)
    for row in trace.rows if trace else ():
        if trace and trace.counts(row.syscall):
            calls[row.line][row.syscall] += row.calls
    return calls


def _calls_text(calls: Counter[str]) -> str:
    if not calls:
        return ""
    name, count = calls.most_common(1)[0]
    rest = calls.total() - count
    if count <= rest:
        return f"{calls.total():,} calls"
    return f"{count:,} {name}" + (f" + {rest:,} more" if rest else "")


def _gpu_text(line: GpuLine) -> str:
    def moved(arrow: str, copies: int, size: int | None) -> str:
        amount = "" if size is None else format_bytes(size)
        times = f"{copies:,} copies" if copies > 1 else "" if amount else "1 copy"
        return f"{arrow} {' in '.join(filter(None, (amount, times)))}" if copies else ""

    parts = (
        moved("↑", line.uploads, line.h2d_bytes),
        f"{line.launches:,} launch{'es' * (line.launches != 1)}" if line.launches else "",
        moved("↓", line.readbacks + line.scalar_syncs, line.d2h_bytes),
        counted(line.syncs, "sync") if line.syncs else "",
    )
    return ", ".join(filter(None, parts))


def _shortened(listing: Listing, most: int) -> Listing:
    by_cost = sorted(listing.lines, key=lambda line: (not line.findings, -round(line.share, 1), -line.events))
    kept = [
        line._replace(code=clipped(line.code, _MAX_LINE_CHARACTERS), findings=line.findings[:3])
        for line in sorted(by_cost[:most], key=lambda line: line.number)
    ]
    cut = f"{len(kept)} of {len(listing.lines):,} lines. " if len(kept) < len(listing.lines) else ""
    return listing._replace(lines=kept, remark=(cut + listing.remark).strip())
