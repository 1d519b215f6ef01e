"""The card as plain text, for terminals and logs."""

import textwrap
from collections.abc import Iterator

from msgspec.structs import replace

from perfnb.model.check import Check, Evidence, Finding
from perfnb.profiling.panel import BRIEF_ROWS, ProfileCard, profile_card
from perfnb.render.advice import AdviceItem
from perfnb.render.escaping import escape_controls
from perfnb.render.flame.profile import sampling_lines
from perfnb.render.table import Table
from perfnb.render.wording import summary
from perfnb.report.abridging import abridged, short_table
from perfnb.report.card import build_card
from perfnb.report.causes import paragraphs

_WIDTH = 100
_MAX_TABLE_ROWS = 30


def evidence_text(evidence: Evidence, *, brief: bool = False) -> str:
    """The evidence as plain text. ``brief`` is for a notebook's output, which must stay small."""
    if evidence.profile:
        ranking = _profile_text(evidence, profile_card(evidence.profile, BRIEF_ROWS))
        return (
            f"{ranking}\n\n{evidence_text(Evidence(evidence.checks), brief=brief)}"
            if evidence.checks
            else ranking
        )
    parts = [check_text(check, brief=brief) for check in evidence.checks]
    if len(parts) != 1 or evidence.problems:
        parts.append(closing_text(evidence))
    return "\n\n".join(parts)


def closing_text(evidence: Evidence) -> str:
    return escape_controls("\n".join((*evidence.problems, f"{evidence.status.upper()}  {summary(evidence)}")))


def check_text(check: Check, *, brief: bool = False) -> str:
    card = build_card(check)
    if brief:
        card = abridged(card)
    else:
        card = card._replace(tables=[short_table(table, _MAX_TABLE_ROWS) for table in card.tables])
    lines = [*_wrap(f"{card.status.upper()}  {card.name}: {card.headline}", "")]
    for finding in (*card.problems, *card.passed):
        own, *others = paragraphs(finding)
        text = finding_text(replace(finding, message=own), several=len(check.figures) > 1)
        lines += _wrap(f"{finding.status}: {text}", "  ")
        lines += (line for paragraph in others for line in _wrap(paragraph, "    "))
    by_line, calls = [each.as_table() for each in card.lines], card.calls if card.unfolds_calls else []
    for table in (card.variants, *card.tables, *by_line, *(card.gpu.tables if card.gpu else ()), *calls):
        if table.rows and not table.folded:
            lines += ["", *_table(table)]
    lines += _advice(card.advice)
    for index, note in enumerate([*card.notes, *sampling_lines(check)]):
        lines += [""] * (index == 0) + _wrap(note, "  ")
    return escape_controls("\n".join(lines))


def _profile_text(evidence: Evidence, card: ProfileCard) -> str:
    lines = _wrap(f"Profile of {evidence.title}: {card.headline}", "")
    for table in card.plain_rankings:
        lines += ["", *_table(table)]
    lines += _advice(card.advice)
    if card.chart:
        lines += ["", f"  Memory over {card.chart.duration}", f"  {card.chart.sparkline}"]
        lines += _wrap(card.chart.caption, "  ")
    if card.variables.rows:
        lines += ["", *_table(card.variables)]
    for index, note in enumerate(card.notes):
        lines += [""] * (index == 0) + _wrap(note, "  ")
    for problem in evidence.problems:
        lines += ["", f"The profile is incomplete: {problem}"]
    return escape_controls("\n".join(lines))


def _advice(items: list[AdviceItem]) -> Iterator[str]:
    for index, item in enumerate(items):
        yield from [""] * (index == 0) + _wrap(f"advice: {item.sentence}", "  ")


def finding_text(finding: Finding, *, several: bool) -> str:
    return (
        f"{finding.rule}{f' [{finding.variant}]' if several and finding.variant else ''}: {finding.message}"
    )


def _wrap(text: str, indent: str) -> list[str]:
    return textwrap.wrap(
        text,
        _WIDTH,
        initial_indent=indent,
        subsequent_indent=indent + "      ",
        break_long_words=False,
        break_on_hyphens=False,
    )


def _table(table: Table) -> Iterator[str]:
    table = table.without_redundant()
    header = [each.heading if each.text_heading is None else each.text_heading for each in table.columns]
    widths = [max(map(len, cells)) for cells in zip(header, *table.rows, strict=True)]
    yield from _wrap(table.full_title, "  ")
    for row in (header, *table.rows) if header else ():
        cells = (
            cell.ljust(width) if column.is_left_aligned else cell.rjust(width)
            for cell, column, width in zip(row, table.columns, widths, strict=True)
        )
        yield ("  " + "  ".join(cells)).rstrip()
    yield from _wrap(table.remark, "  ")
