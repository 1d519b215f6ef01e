"""The HTML report: one file that needs no network, and no click or script to be read."""

import base64
import hashlib
from importlib.resources import files

from markupsafe import Markup

from perfnb.formats.evidence import to_data
from perfnb.model.check import STATUSES, Evidence
from perfnb.profiling.panel import profile_card
from perfnb.render.flame.graphs import flame_script, notebook_graphs
from perfnb.render.wording import summary, utc_text
from perfnb.report import page_method
from perfnb.report.page_section import section_of
from perfnb.report.templating import templates

MAX_WITH_CHART, MAX_WITH_MORE_CHARTS = 200, 30
"""A chart takes about a tenth of a second to draw, so a long gate run has them for its worst checks."""

_PROFILE_ROWS = 15
_PROFILE_FLAME_BYTES = 2_000_000  # a graph with a limit scrolls, which the deep stacks of imports need


def page(evidence: Evidence) -> str:
    checks, profile = evidence.checks, evidence.profile
    worst_first = sorted(range(len(checks)), key=lambda index: -STATUSES.index(checks[index].status))
    ranks = {index: rank for rank, index in enumerate(worst_first)}
    sections = [
        section_of(
            check, with_chart=ranks[i] < MAX_WITH_CHART, with_more_charts=ranks[i] < MAX_WITH_MORE_CHARTS
        )
        for i, check in enumerate(checks)
    ]
    scripts = [(files("perfnb.report") / "templates/page.js").read_text("utf-8")]
    profile_flames = notebook_graphs(evidence, _PROFILE_FLAME_BYTES)
    if profile_flames or any(section.flames for section in sections):
        scripts.append(flame_script())
    hashes = (base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in scripts)
    brief = profile_card(profile, _PROFILE_ROWS) if profile else None
    shown = {table.title: len(table.rows) for table in brief.tables} if brief else {}
    whole = profile_card(profile).tables if profile else []
    return (
        templates()
        .get_template("page.html")
        .render(
            evidence=evidence,
            sections=sections,
            profile=brief,
            profile_flames=profile_flames,
            whole_tables=[table for table in whole if len(table.rows) > shown.get(table.title, 0)],
            worst_first=worst_first,
            summary=summary(evidence),
            created=utc_text(checks[-1].measurement.created)[:16] if checks else None,
            method=list(page_method.overview(evidence)),
            statements=page_method.statements(sections),
            machines=page_method.machines(evidence),
            data=to_data(evidence),
            scripts=[Markup(script) for script in scripts],
            script_sources=" ".join(f"'sha256-{digest}'" for digest in hashes),
            most_charted=MAX_WITH_MORE_CHARTS,
        )
    )
