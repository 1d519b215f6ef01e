"""A gate run as GitHub-flavoured Markdown, short enough for a pull-request comment."""

import html
import re
from collections.abc import Iterable, Iterator, Sequence

from perfnb.model.check import STATUSES, Check, Evidence, Finding, Status
from perfnb.model.revisions import Revisions
from perfnb.model.units import counted, format_percent, format_seconds
from perfnb.profiling.panel import ProfileCard, profile_card
from perfnb.render.advice import AdviceItem
from perfnb.render.escaping import escape_controls
from perfnb.render.flame.profile import sampling_lines
from perfnb.render.table import Table
from perfnb.render.wording import clipped, code_text, figure_text
from perfnb.report.card import Card, build_card
from perfnb.report.causes import by_cause, paragraphs
from perfnb.report.outline import Entry, outline, tally
from perfnb.revisions.verdict import TIME_RULE

MAX_CHARACTERS = 60_000
"""GitHub refuses a comment of over 65,536; the rest is left for a workflow's own words."""

_PROBLEM_ROOM, _TABLE_ROOM = 10_000, 45_000
_MAX_ITEMS, _MAX_OPEN = 20, 4
_NAME, _SENTENCE, _FINDING, _MESSAGE = 100, 300, 500, 1000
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
    """The verdict, one table with the worst check first, and the checks that simply passed in a fold."""
    if evidence.profile:
        ranking = (
            "\n\n".join(filter(None, _profile(evidence, profile_card(evidence.profile, _MAX_ITEMS)))) + "\n"
        )
        return (
            f"{markdown(Evidence(evidence.checks, evidence.title))}\n{ranking}"
            if evidence.checks
            else ranking
        )
    entries = outline(evidence)
    title = f" ({_text(evidence.title, _SENTENCE)})" if evidence.title else ""
    blocks = [
        f"## {_ICONS[evidence.status]} perfnb: {evidence.status.upper()}",
        tally(entries) + "; the run is incomplete" * bool(evidence.problems) + title,
    ]
    if evidence.problems:
        items = (f"- {_text(problem, _MESSAGE)}" for problem in evidence.problems)
        blocks.append("### What kept perfnb from its job")
        blocks.append(_fitted(items, len(evidence.problems), "problem", _PROBLEM_ROOM))
    quiet = [entry for entry in entries if evidence.title and _is_quiet(entry)]
    if shown := [entry for entry in entries if not (evidence.title and _is_quiet(entry))]:
        header = "| status | check | time | result |\n|---|---|---|---|\n"
        blocks.append(header + _fitted(map(_row, shown), len(shown), "check", _TABLE_ROOM))
    room = MAX_CHARACTERS - sum(map(len, blocks)) - 200
    if quiet:
        others = counted(len(quiet), "other check" if shown else "check")
        body = _fitted(map(_item, quiet), len(quiet), "check", room)
        blocks.append(f"<details><summary>{others} passed</summary>\n\n{body}\n\n</details>")
    elif not evidence.title:  # no gate run, but a report that was saved for its figures
        checks = [check for entry in entries for check in entry.checks]
        blocks.append(
            _fitted(
                (_fold(check, build_card(check)) for check in checks), len(checks), "detail section", room
            )
        )
    return "\n\n".join(blocks).rstrip() + "\n"


def _is_quiet(entry: Entry) -> bool:
    """Whether a check passed with no change in speed, so that a reviewer can skip it."""
    verdicts = {each.verdict for check in entry.checks for each in check.comparisons}
    return entry.status == "pass" and verdicts.isdisjoint(("faster", "slower"))


def _row(entry: Entry) -> str:
    found = [(check, finding) for check in entry.checks for finding in by_cause(check)]
    problems = sorted(found, key=lambda pair: -STATUSES.index(pair[1].status))
    grave = [pair for pair in problems if pair[1].status != "warn"][:_MAX_OPEN]
    rest = [pair for pair in problems if pair not in grave]
    lines = [_text(headline, _SENTENCE) for headline in list(entry.headlines)[:_MAX_OPEN]]
    lines += (_problem(entry, *pair) for pair in grave)
    result = "<br>".join(lines)
    if rest:
        is_mild = all(finding.status == "warn" for _, finding in rest)
        title = counted(len(rest), "warning" if is_mild else "more finding")
        body = "<br>".join(_problem(entry, *pair) for pair in rest[:_MAX_OPEN])
        result += f"<details><summary>{title}</summary>{body}{'<br>…' * (len(rest) > _MAX_OPEN)}</details>"
    status = f"{_ICONS[entry.status]} {entry.status}"
    if entry.is_gain:
        status = "🚀 faster" if entry.status == "pass" else f"{status}, faster"
    return f"| {status} | {_label(entry.check)} | {_times(entry)} | {result} |"


def _item(entry: Entry) -> str:
    return f"- {_label(entry.check)}: {_text(entry.sentence, _SENTENCE)}"


def _times(entry: Entry) -> str:
    """A check's time, after the baseline's if it was compared with a revision."""
    check = next((each for each in entry.comparisons[::-1] if each.measurement.revisions), entry.check)
    variants = check.measurement.variants[0 if check.measurement.revisions else -1 :]
    times = [check.figures[variant.name].get("time") for variant in variants]
    return " → ".join(figure_text("time", time).replace(" ", "\xa0") for time in times) if all(times) else ""


def _problem(entry: Entry, check: Check, finding: Finding) -> str:
    is_one_of_many = check is not entry.check and len(entry.comparisons) > 1
    place = f"{_text(entry.label_of(check), _NAME)}: " * is_one_of_many
    revisions, lead = check.measurement.revisions, f"{_ICONS[finding.status]} {place}"
    if revisions and (finding.rule, finding.status) == (TIME_RULE, "fail"):  # the headline has the figures
        threshold = f"{lead}<b>time</b> is past the threshold of {format_percent(revisions.time_threshold)}"
        return "<br>".join((threshold, *_slower_lines(revisions)))
    return lead + _finding(check, finding)


def _slower_lines(revisions: Revisions) -> Iterator[str]:
    for each in (revisions.slower_lines or revisions.slower_functions)[:_MAX_OPEN]:
        place = _text(each.file + (f":{each.line}" if each.line else ""), _NAME)
        code = f": <code>{_text(each.source, _NAME)}</code>" if each.source else ""
        growth = format_seconds(each.after - each.before)
        yield f"+{growth} in {_text(each.function, _NAME)}, <code>{place}</code>{code}"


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
    is_one_of_many = len(check.figures) > 1 and not check.measurement.revisions
    variant = f" ({_text(finding.variant, _NAME)})" if is_one_of_many and finding.variant else ""
    message = "<br>".join(_text(line, _FINDING) for line in paragraphs(finding)[:_MAX_ITEMS])
    text = f"<b>{_text(finding.rule, _NAME)}</b>{variant}: {message}"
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
    yield _list([f"- pass: {_finding(check, finding)}" for finding in card.passed])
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
        rows = table._replace(rows=table.rows[:_MAX_ITEMS]).with_short_names(_NAME).rows
        lines = [[_text(cell, _NAME) for cell in row] for row in (table.header, *rows)]
        lines.insert(1, ["---"] * len(filled))
        yield "\n".join(f"| {' | '.join(cells)} |" for cells in lines) + _remainder(table.rows, "row")
    yield _text(table.remark, _MESSAGE)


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
