"""What a profile's card says, as plain strings. Text, Markdown and HTML only lay it out."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from perfnb.model.cells import CellCost, Cost, NotebookProfile, Variable
from perfnb.model.lines import LineProfile
from perfnb.model.units import counted, format_bytes, format_seconds
from perfnb.profiling.memory_chart import MemoryChart, memory_chart
from perfnb.render.advice import AdviceItem, advice_items
from perfnb.render.flame.boxes import percent
from perfnb.render.lines import LineTable, line_table
from perfnb.render.table import Column, Table, TimeBar
from perfnb.render.wording import clipped, machine_text

_MIN_TRAFFIC_BYTES, _MIN_MEMORY_BYTES = 100_000, 1_000_000
_MIN_SHARE = 0.01
BRIEF_ROWS = 8
_CODE, _CODE_CHARACTERS = Column("source", "code"), 54
_MARKS = {"count": "", "estimate": "≈", "lower bound": "≥"}
_ENDINGS = {
    "raised": "{} raised an exception; its figures cover what ran before that.",
    "interrupted": "{} was interrupted; its figures cover what ran before that.",
    "unfinished": "{} never ended. Its figures are from the last checkpoint, and are lower bounds.",
}
PROFILE_METHOD = (
    "Each cell ran once. Lines were sampled. A line's time includes the libraries that it called, but not "
    "your own functions. Memory is the most that a cell or line added; kept is what was still allocated "
    "afterwards."
)


class ProfileCard(NamedTuple):
    headline: str
    rankings: list[Table | LineTable]
    chart: MemoryChart | None
    variables: Table
    notes: list[str]
    small_print: list[str]
    advice: list[AdviceItem]

    @property
    def tables(self) -> list[Table | LineTable]:
        return [
            *(table for table in self.rankings if table.rows),
            *[self.variables] * bool(self.variables.rows),
        ]

    @property
    def plain_rankings(self) -> list[Table]:
        return [table.as_table() if isinstance(table, LineTable) else table for table in self.rankings]


def profile_card(profile: NotebookProfile, rows: int | None = None) -> ProfileCard:
    """Build a profile's card. With ``rows``, each table keeps at most that many significant rows."""
    tables: list[Table | LineTable] = [
        _slowest_cells(profile, rows),
        _slowest_lines(profile.lines, rows),
        _largest_cells(profile, rows),
        _largest_lines(profile.lines, rows),
    ]
    return ProfileCard(
        _headline(profile),
        [table for table in tables if profile.cells and (table.rows or table.remark)],
        memory_chart(profile),
        _variables((profile.variables or ())[:rows]),
        [*_notes(profile), *profile.notes],
        [PROFILE_METHOD, *([machine_text(profile.machine)] if profile.machine else [])],
        advice_items(profile.advice[:rows], {None: profile.lines}),
    )


def _headline(profile: NotebookProfile) -> str:
    if not profile.cells or not profile.seconds:
        return "No cell has been profiled."
    count = len(profile.cells) + profile.omitted_cells
    text = f"{counted(count, 'cell')} took {format_seconds(profile.seconds)}"
    if len(profile.cells) > 1:
        slowest = max(profile.cells, key=lambda cell: cell.seconds)
        text += f", {percent(slowest.seconds / profile.seconds)} of it in {profile.label(slowest.number)}"
    if profile.timeline:
        text += f". Resident memory peaked at {format_bytes(max(point.bytes for point in profile.timeline))}"
    return text + "."


def _slowest_cells(profile: NotebookProfile, most: int | None) -> Table:
    ranked, total = sorted(profile.cells, key=lambda cell: -cell.seconds), profile.seconds or 1.0
    shown = ranked if most is None else [c for c in ranked if _matters(c, total)][:most] or ranked[:most]
    columns = [Column("cell", "words"), Column("time", "time"), Column("share"), Column("CPU")]
    columns += [*map(Column, ("memory", "read", "written", "to GPU", "from GPU")), _CODE]
    rows = [
        [
            profile.label(cell.number),
            "≥" * (cell.ending == "unfinished") + format_seconds(cell.seconds),
            percent(cell.seconds / total),
            format_seconds(cell.cpu_seconds),
            _size(cell.peak_bytes, _MIN_MEMORY_BYTES),
            *(_size(size, _MIN_TRAFFIC_BYTES) for size in (cell.read_bytes, cell.written_bytes)),
            *(_size(size, 1) for size in (cell.h2d_bytes, cell.d2h_bytes)),
            _opening(cell.source),
        ]
        for cell in shown
    ]
    rest = len(ranked) - len(shown) + profile.omitted_cells
    seconds = max(0.0, profile.seconds - sum(cell.seconds for cell in shown))
    remark = f"{counted(rest, 'other cell')} took {format_seconds(seconds)}." if rest else ""
    bars = _bars([cell.seconds for cell in shown])
    return _filled(Table("Cells by time", columns, rows, remark, bars=bars))


def _matters(cell: CellCost, total: float) -> bool:
    return cell.seconds >= _MIN_SHARE * total or bool(cell.h2d_bytes or cell.d2h_bytes)


def _slowest_lines(lines: LineProfile, most: int | None) -> LineTable:
    least = _MIN_SHARE if most else 0
    shown = [row for row in lines.rows if (lines.share(row) or 0) > least][:most]
    return line_table("", lines, shown)._replace(title="Lines by time")


def _largest_cells(profile: NotebookProfile, most: int | None) -> Table:
    shown = _largest(profile.cells, most)
    rows = [
        [
            profile.label(cell.number),
            _size(cell.peak_bytes, 0),
            _size(cell.retained_bytes, _MIN_MEMORY_BYTES),
            _opening(cell.source),
        ]
        for cell in shown
    ]
    columns = [Column("cell", "words"), Column("memory", "time"), Column("kept"), _CODE]
    remark = "Memory counts once it is allocated, but becomes resident only once it is used." * bool(rows)
    return Table(
        "Cells by memory", columns, rows, remark, bars=_bars([cell.peak_bytes or 0 for cell in shown])
    )


def _largest_lines(lines: LineProfile, most: int | None) -> Table:
    shown = _largest(lines.rows, most)
    rows = [
        [
            f"{row.file}:{row.line}",
            "≥" * row.memory_is_lower_bound + _size(row.peak_bytes, 0),
            _size(row.retained_bytes, _MIN_MEMORY_BYTES),
            clipped(row.source, _CODE_CHARACTERS),
        ]
        for row in shown
    ]
    columns = [Column("line", "words"), Column("memory", "time"), Column("kept"), _CODE]
    return Table("Lines by memory", columns, rows, bars=_bars([row.peak_bytes or 0 for row in shown]))


def _largest(costs: Sequence[Cost], most: int | None) -> list[Cost]:
    ranked = sorted(costs, key=lambda cost: -(cost.peak_bytes or 0))[:most]
    least = max(_MIN_MEMORY_BYTES, _MIN_SHARE * (ranked[0].peak_bytes or 0) if most and ranked else 0)
    return [cost for cost in ranked if (cost.peak_bytes or 0) >= least]


def _variables(variables: Sequence[Variable]) -> Table:
    columns = [Column("name", "identifier", html_width=40), Column("type", "words"), Column("size", "time")]
    rows = [
        [
            clipped(", ".join(each.names), 60),
            each.type,
            _MARKS[each.basis] + format_bytes(each.bytes),
            _size(each.device_bytes, 1),
        ]
        for each in variables
    ]
    remark = "Memory that two variables share counts for each." if len(rows) > 1 else ""
    if any(each.names[0][:1] == "_" and each.names[0][1:].isdigit() for each in variables):
        remark += " A name such as _3 is a cell's output, which IPython keeps; %reset out frees those."
    bars = _bars([each.bytes for each in variables])
    return _filled(Table("Largest variables", [*columns, Column("on GPU")], rows, remark.strip(), bars=bars))


def _notes(profile: NotebookProfile) -> Iterator[str]:
    for cell in [cell for cell in profile.cells if cell.ending != "finished"][-3:]:
        label = profile.label(cell.number)
        yield _ENDINGS[cell.ending].format(label[0].upper() + label[1:])
    if checked := [cell for cell in profile.cells if cell.checking_seconds]:
        names = clipped(", ".join(profile.label(cell.number) for cell in checked), 80)
        seconds = format_seconds(sum(cell.checking_seconds for cell in checked))
        yield (
            f"perfnb's checks took {seconds} of {names}, reruns included. "
            "Their own cards have their lines, memory and I/O."
        )
    if profile.variables is None and profile.cells:
        yield "The variables were not sized, because the kernel had ended."


def _opening(source: str) -> str:
    """The first line that is code, and a sign of any more."""
    lines = [line.strip() for line in source.splitlines() if line.strip()]
    code = [line for line in lines if not line.startswith(("#", "%%time", "%%capture"))] or lines or [""]
    return clipped(code[0] + " …" * (len(code) > 1), _CODE_CHARACTERS)


def _size(size: int | None, least: int) -> str:
    if size is None or abs(size) < least:
        return ""
    return "-" * (size < 0) + format_bytes(abs(size))


def _bars(values: Sequence[float]) -> list[TimeBar]:
    largest = max(values, default=0) or 1
    return [TimeBar(value / largest, "baseline") for value in values]


def _filled(table: Table) -> Table:
    """Drop a table's empty columns."""
    return table.with_columns([i for i in range(len(table.columns)) if any(row[i] for row in table.rows)])
