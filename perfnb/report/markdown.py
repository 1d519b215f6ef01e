"""A gate run as GitHub-flavoured Markdown, short enough for a pull-request comment."""

import html
import re
from collections.abc import Iterable, Iterator, Sequence

from perfnb.model.check import STATUSES, Check, Evidence, Finding, Status
from perfnb.model.units import counted
from perfnb.profiling.panel import ProfileCard, profile_card
from perfnb.render.advice import AdviceItem
from perfnb.render.escaping import escape_controls
from perfnb.render.flame.profile import sampling_lines
from perfnb.render.table import Table
from perfnb.render.wording import clipped, code_text, summary
from perfnb.report.card import Card, build_card

MAX_CHARACTERS = 60_000
"""GitHub refuses a comment of over 65,536; the rest is left for a workflow's own words."""

_PROBLEM_ROOM, _TABLE_ROOM, _FINDING_ROOM = 10_000, 15_000, 25_000
_MAX_ITEMS = 20
_NAME, _SENTENCE, _MESSAGE = 100, 300, 1000
_ICONS: dict[Status, str] = {
    "pass": "✅",
    "warn": "⚠️",
    "inconclusive": "❔",
    "unmeasured": "🚫",
    "fail": "❌",
}
_REORDERING = "\u202a-\u202e\u2066-\u2069"  # marks that change the direction of the text around them
_SPECIAL = re.compile(
    r"""( (?: @[\w/-]* | (?:\#|GH-)\d+ | :[a-z0-9_+-]+: )+ )   # a mention, a reference, an emoji
      | [\\`*_\[\]<>|~$&\#]
      | ^[-+] | (?<=\d)[.)](?=\ |$)                            # the start of a list
      | :(?=//) | (?<=www)\.                                   # a bare link
    """,
    re.VERBOSE | re.IGNORECASE,
)


def markdown(evidence: Evidence) -> str:
    """The verdict, the checks with the worst first, what did not pass, and then detail while it fits."""
    if evidence.profile:
        return (
            "\n\n".join(filter(None, _profile(evidence, profile_card(evidence.profile, _MAX_ITEMS)))) + "\n"
        )
    checks = sorted(evidence.checks, key=lambda check: -STATUSES.index(check.status))
    cards = [(check, build_card(check)) for check in checks]
    blocks = [f"## {_ICONS[evidence.status]} perfnb: {evidence.status.upper()}"]
    blocks.append(summary(evidence) + (f" ({_text(evidence.title, _SENTENCE)})" if evidence.title else ""))
    if evidence.problems:
        items = (f"- {_text(problem, _MESSAGE)}" for problem in evidence.problems)
        blocks.append("### What kept perfnb from its job")
        blocks.append(_fitted(items, len(evidence.problems), "problem", _PROBLEM_ROOM))
    if cards:
        rows = (
            f"| {_ICONS[card.status]} {card.status} | {_label(check)} | {_text(card.headline, _SENTENCE)} |"
            for check, card in cards
        )
        header = "| status | check | result |\n|---|---|---|\n"
        blocks.append(header + _fitted(rows, len(cards), "check", _TABLE_ROOM))
    findings = [(check, finding) for check, card in cards for finding in card.problems]
    if findings:
        # Across checks, so that one check's warnings cannot crowd out another's failure.
        findings.sort(key=lambda pair: -STATUSES.index(pair[1].status))
        items = (
            f"- {_ICONS[each.status]} {_label(check)} › {_finding(check, each)}" for check, each in findings
        )
        blocks += ["### What did not pass", _fitted(items, len(findings), "finding", _FINDING_ROOM)]
    text = "\n\n".join(blocks) + "\n\n"
    folds = (_fold(check, card) for check, card in cards)
    return (text + _fitted(folds, len(cards), "detail section", MAX_CHARACTERS - len(text))).rstrip() + "\n"


def _profile(evidence: Evidence, card: ProfileCard) -> Iterator[str]:
    yield f"## perfnb: profile of {_text(evidence.title or '', _NAME)}"
    yield _text(card.headline, _SENTENCE)
    yield _list([f"- {_ICONS['unmeasured']} {_text(problem, _MESSAGE)}" for problem in evidence.problems])
    for table in card.plain_rankings:
        yield from _table(table)
    yield _advice(card.advice)
    if card.chart:
        yield f"Memory over {card.chart.duration}: `{card.chart.sparkline}`"
        yield _text(card.chart.caption, _SENTENCE)
    if card.variables.rows:
        yield from _table(card.variables)
    yield _list([f"- {_text(note, _MESSAGE)}" for note in (*card.notes, *card.small_print)])


def _advice(items: Sequence[AdviceItem]) -> str:
    return _list([f"- 💡 {_text(item.sentence, _MESSAGE)}" for item in items])


def code_of(check: Check, finding: Finding) -> str:
    """The source of the line that a finding names, or nothing where it is not known."""
    measurement = check.measurement
    sources = [variant.source for variant in measurement.variants if finding.variant in (None, variant.name)]
    return next(filter(None, (code_text(each, finding.line) for each in (*sources, measurement.setup))), "")


def _fitted(items: Iterable[str], count: int, noun: str, room: int) -> str:
    """Whole items while they fit, so that no table row or fold is ever cut in two."""
    kept: list[str] = []
    room -= 200  # for the remark
    for item in items:
        room -= len(item) + 1
        if room < 0:
            more = counted(count - len(kept), f"more {noun}")
            kept.append(f"\n*{more} left out for length; the HTML and JSON reports hold everything.*")
            break
        kept.append(item)
    return "\n".join(kept)


def _label(check: Check) -> str:
    notebook = check.measurement.notebook
    return f"<b>{_text(check.name, _NAME)}</b>" + (f" ({_text(notebook, _NAME)})" if notebook else "")


def _finding(check: Check, finding: Finding) -> str:
    variant = f" ({_text(finding.variant, _NAME)})" if len(check.figures) > 1 and finding.variant else ""
    text = (
        f"{finding.status}: <b>{_text(finding.rule, _NAME)}</b>{variant}: {_text(finding.message, _MESSAGE)}"
    )
    if finding.line:
        code = code_of(check, finding)
        text += f"<br>line {finding.line}" + (f": <code>{_text(code, _NAME)}</code>" if code else "")
    return text


def _fold(check: Check, card: Card) -> str:
    # Markdown is not read within <summary>, and GitHub leaves mentions within <code> alone.
    title = f"<code>{html.escape(_visible(card.name, _NAME))}</code>: {card.status}"
    body = "\n\n".join(filter(None, _details(check, card)))
    return f"<details><summary>{title}</summary>\n\n{body}\n\n</details>\n"


def _details(check: Check, card: Card) -> Iterator[str]:
    yield from _table(card.variants)
    yield _list([f"- {_finding(check, finding)}" for finding in card.passed])
    gpu = card.gpu.tables[: 1 + _MAX_ITEMS] if card.gpu else []
    calls = [table for table in card.calls if not table.folded][:_MAX_ITEMS]
    lines = [each.as_table() for each in card.lines[:_MAX_ITEMS]]
    for table in (*card.tables, *lines, *gpu, *calls):
        yield from _table(table)
    yield _advice(card.advice)
    yield _list(
        [f"- {_text(note, _MESSAGE)}" for note in (*card.notes, *sampling_lines(check), *card.small_print)]
    )


def _list(items: Sequence[str]) -> str:
    return "\n".join(items[:_MAX_ITEMS]) + _remainder(items, "item")


def _table(table: Table) -> Iterator[str]:
    """Its title, its rows without the columns that are empty, and its remark."""
    yield _text(table.full_title, _SENTENCE)
    if table.rows:
        filled = [i for i in range(len(table.columns)) if i == 0 or any(row[i] for row in table.rows)]
        table = table.with_columns(filled)
        lines = [[_text(cell, _NAME) for cell in row] for row in (table.header, *table.rows[:_MAX_ITEMS])]
        lines.insert(1, ["---"] * len(filled))
        yield "\n".join(f"| {' | '.join(cells)} |" for cells in lines) + _remainder(table.rows, "row")
    yield _text(table.remark, _SENTENCE)


def _remainder(items: Sequence[object], noun: str) -> str:
    return f"\n\n*and {counted(len(items) - _MAX_ITEMS, f'more {noun}')}*" if len(items) > _MAX_ITEMS else ""


def _text(text: str, most: int) -> str:
    """A user's text as Markdown that shows it and does nothing else."""
    return _SPECIAL.sub(_inert, _visible(text, most))


def _inert(match: re.Match[str]) -> str:
    # GitHub looks for mentions after it has undone the escapes, everywhere but in code.
    if match[1]:
        return f"`{match[1]}`"
    return {"`": "&#96;", "\\": "&#92;"}.get(match[0], "\\" + match[0])


def _visible(text: str, most: int) -> str:
    return clipped(escape_controls(" ".join(text.split()), _REORDERING), most)
