"""The card as plain text, for terminals and logs."""

import textwrap
import unicodedata
from collections.abc import Collection, Iterator, Sequence

from perfnb.model.check import Check, Evidence, Finding
from perfnb.render.flame.profile import sampling_lines
from perfnb.render.wording import summary
from perfnb.report.abridging import abridged, short_table
from perfnb.report.card import build_card
from perfnb.report.gpu_card import LINE_COLUMNS

_WIDTH = 100
_MAX_TABLE_ROWS = 30


def evidence_text(evidence: Evidence, *, brief: bool = False) -> str:
    """``brief`` is for a notebook's output, which must stay small."""
    parts = [check_text(check, brief=brief) for check in evidence.checks]
    if len(parts) != 1 or evidence.problems:
        parts.append(closing_text(evidence))
    return "\n\n".join(parts)


def closing_text(evidence: Evidence) -> str:
    return harmless("\n".join((*evidence.problems, f"{evidence.status.upper()}  {summary(evidence)}")))


def check_text(check: Check, *, brief: bool = False) -> str:
    card = build_card(check)
    if brief:
        card = abridged(card)
    else:
        card = card._replace(tables=[short_table(table, _MAX_TABLE_ROWS) for table in card.tables])
    lines = [*_wrap(f"{card.status.upper()}  {card.name}: {card.headline}", "")]
    for finding in (*card.problems, *card.passed):
        lines += _wrap(f"{finding.status}: {finding_text(finding, several=len(check.figures) > 1)}", "  ")
    rows = [("", "time", "verdict", "results", "cpu", "memory", "syscalls", "first run")]
    rows += [
        (v.name, v.time, v.verdict, v.results, v.cpu, v.memory, v.syscalls, v.first) for v in card.variants
    ]
    dropped = {*(() if check.comparisons else (2, 3)), *((7,) if check.measurement.ran_once else ())}
    if card.variants:
        lines += [
            "",
            *_table([[cell for i, cell in enumerate(row) if i not in dropped] for row in rows], {0}),
        ]
    for panel in card.tables:
        if panel.rows and not panel.folded:
            lines += ["", *_wrap(panel.title, "  "), *_table([panel.header, *panel.rows], panel.left)]
            lines += _wrap(panel.remark, "  ")
    if card.gpu:
        lines += [
            "",
            *_wrap(f"GPU: {card.gpu.devices}", "  "),
            *_table([card.gpu.header, *card.gpu.rows], {0}),
        ]
        for detail in card.gpu.details:
            if detail.lines:
                lines += [
                    "",
                    f"  {detail.name}: GPU work by line",
                    *_table([LINE_COLUMNS, *detail.lines], {8}),
                ]
    for table in card.calls:
        if not table.first_run:
            header = ("line", "syscall", "calls", "errors", "time", "bytes", "")
            lines += ["", f"  {table.title}", *_table([header, *table.rows], {1, 6})]
            lines += _wrap(table.remark, "  ")
    for index, note in enumerate([*card.notes, *sampling_lines(check)]):
        lines += [""] * (index == 0) + _wrap(note, "  ")
    return harmless("\n".join(lines))


def finding_text(finding: Finding, *, several: bool) -> str:
    return (
        f"{finding.rule}{f' [{finding.variant}]' if several and finding.variant else ''}: {finding.message}"
    )


def harmless(text: str) -> str:
    """Show control characters as escapes, so that a user's text cannot drive the terminal."""
    return "".join(
        ascii(char)[1:-1] if unicodedata.category(char) == "Cc" and char not in "\n\t" else char
        for char in text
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


def _table(rows: Sequence[Sequence[str]], left: Collection[int]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (cell.ljust(widths[i]) if i in left else cell.rjust(widths[i]) for i, cell in enumerate(row))
        yield ("  " + "  ".join(cells)).rstrip()
