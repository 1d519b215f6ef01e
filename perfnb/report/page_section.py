"""What the HTML report shows of one check: first what needs no click, then the detail."""

from typing import NamedTuple

from markupsafe import Markup

from perfnb.model.check import Check
from perfnb.render.charts.canvas import Chart
from perfnb.render.charts.overview import overview
from perfnb.render.flame.graphs import Graph, flame_graphs
from perfnb.render.lines import LineTable, line_table, main_rows
from perfnb.render.panel import Curves
from perfnb.render.table import Table
from perfnb.report.abridging import short_table
from perfnb.report.annotated import Listing, listings
from perfnb.report.card import RERUN_IN_KERNEL, Card, build_card
from perfnb.report.charts import available
from perfnb.report.discrepancies import line_memory_remark
from perfnb.report.html import inline_curves
from perfnb.report.line_tables import all_lines
from perfnb.report.templating import inline_charts

_KINDS = ("paired", "distribution", "order", "syscalls", "budgets", "gpu")
_NEEDS_SAMPLES = ("distribution", "order")
_MIN_SAMPLES, _MAX_OPEN_LINES, _MAX_OPEN_ROWS = 5, 40, 12


class Section(NamedTuple):
    check: Check
    card: Card
    chart: Markup
    is_chart_wide: bool
    code: list[Listing]
    """Of long code, the lines that cost most."""
    lines_elsewhere: list[LineTable]
    """The hot lines of the functions that the code calls."""
    more_charts: Markup | None
    """``None`` where they were left out."""
    whole_code: list[Listing]
    """Empty unless ``code`` leaves lines out."""
    lines: list[LineTable]
    flames: list[Graph]


def section_of(check: Check, *, with_chart: bool, with_more_charts: bool) -> Section:
    card = build_card(check)
    notes = (*card.notes, *map(line_memory_remark, check.measurement.variants))
    card = card._replace(notes=[note for note in notes if note not in ("", RERUN_IN_KERNEL)])
    card = card._replace(tables=[part for table in card.tables for part in _opening_and_whole(table)])
    chart = _main_chart(check, card) if with_chart and not card.pictures else None
    has_samples = len(check.measurement.samples.runs) >= _MIN_SAMPLES
    kinds = [kind for kind in _KINDS if has_samples or kind not in _NEEDS_SAMPLES]
    others = (each for each in available(check, kinds) if not chart or each.title != chart.title)
    whole = listings(check)
    return Section(
        check,
        card,
        inline_charts([chart]) if chart else inline_curves(card),
        chart.wide if chart else sum(isinstance(each, Curves) for each in card.pictures) > 1,
        _without_repeats(listings(check, _MAX_OPEN_LINES)),
        _lines_elsewhere(check),
        inline_charts(others) if with_more_charts else None,
        whole if any(len(each.lines) > _MAX_OPEN_LINES for each in whole) else [],
        [each for each in all_lines(check.measurement.variants) if each.rows],
        flame_graphs(check),
    )


def _opening_and_whole(table: Table) -> list[Table]:
    """Split a long table into its first rows and a folded whole, to keep the code in sight."""
    if table.folded or len(table.rows) <= 2 * _MAX_OPEN_ROWS:
        return [table]
    whole = table._replace(title=f"{table.title}: all {len(table.rows):,}", folded=True)
    return [short_table(table, _MAX_OPEN_ROWS), whole]


def _without_repeats(code: list[Listing]) -> list[Listing]:
    """Merge listings with the same code and costs, as a search's configurations have."""
    kept: list[Listing] = []
    for each in code:
        if kept and (kept[-1].lines, kept[-1].remark) == (each.lines, each.remark):
            kept[-1] = each._replace(title=f"{kept[-1].title} · {each.title}")
        else:
            kept.append(each)
    return kept


def _main_chart(check: Check, card: Card) -> Chart | None:
    """The chart that shows what the check is about."""
    if check.comparisons and (chart := overview(check)):
        return chart
    kinds = ["gpu"] * bool(card.gpu) + ["syscalls"] * card.unfolds_calls
    return next(iter(available(check, kinds)), None) or overview(check)


def _lines_elsewhere(check: Check) -> list[LineTable]:
    tables = []
    for variant in check.measurement.variants:
        rows = main_rows(variant.lines) if variant.lines else []
        rows = [row for row in rows if not (row.checked and variant.source and variant.source.line(row.line))]
        if variant.lines and rows:
            table = line_table(variant.name, variant.lines, rows)
            tables.append(
                table._replace(title=f"{variant.name}: hot lines in the code that it calls", remark="")
            )
    return tables
