"""The evidence report: one HTML file that needs no network."""

import base64
import hashlib
from importlib.resources import files
from typing import NamedTuple

from markupsafe import Markup

from perfnb.formats.evidence import to_data
from perfnb.model.check import STATUSES, Check, Evidence
from perfnb.model.units import format_bytes
from perfnb.profiling.panel import profile_card
from perfnb.render.devices import device_text
from perfnb.render.flame.graphs import Graph, flame_graphs, flame_script, notebook_graphs
from perfnb.render.lines import LineTable
from perfnb.render.wording import summary, utc_text
from perfnb.report.annotated import Listing, listings
from perfnb.report.card import Card, build_card
from perfnb.report.charts import available
from perfnb.report.html import inline_curves, profile_html
from perfnb.report.line_tables import all_lines
from perfnb.report.templating import inline_charts, templates

MAX_CHARTED = 30
"""A check's charts take most of a second to draw, so a long gate run has them for its worst checks."""

_PROFILE_ROWS = 15
_PROFILE_FLAME_BYTES = 2_000_000  # a graph with a limit scrolls, which the deep stacks of imports need
_KINDS = ("paired", "distribution", "order", "syscalls", "budgets", "gpu")


class Section(NamedTuple):
    check: Check
    card: Card
    curves: Markup
    charts: Markup | None
    """``None`` where they were left out."""
    lines: list[LineTable]
    listings: list[Listing]
    flames: list[Graph]
    identity: list[tuple[str, str]]


def page(evidence: Evidence) -> str:
    checks = evidence.checks
    worst_first = sorted(range(len(checks)), key=lambda index: -STATUSES.index(checks[index].status))
    charted = set(worst_first[:MAX_CHARTED])
    sections = [_section(check, charted=index in charted) for index, check in enumerate(checks)]
    scripts = [(files("perfnb.report") / "templates/page.js").read_text("utf-8")]
    whole = notebook_graphs(evidence, _PROFILE_FLAME_BYTES)
    if whole or any(section.flames for section in sections):
        scripts.append(flame_script())
    hashes = (base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in scripts)
    return (
        templates()
        .get_template("page.html")
        .render(
            evidence=evidence,
            sections=sections,
            profile=evidence.profile and profile_html(evidence, _PROFILE_ROWS, whole),
            whole_tables=profile_card(evidence.profile).tables if evidence.profile else [],
            worst_first=worst_first,
            summary=summary(evidence),
            created=utc_text(checks[-1].measurement.created)[:16] if checks else None,
            data=to_data(evidence),
            scripts=[Markup(script) for script in scripts],
            script_sources=" ".join(f"'sha256-{digest}'" for digest in hashes),
            most_charted=MAX_CHARTED,
        )
    )


def _section(check: Check, *, charted: bool) -> Section:
    card = build_card(check)
    charts = inline_charts(available(check, _KINDS)) if charted else None
    lines = [each for each in all_lines(check.measurement.variants) if each.rows]
    return Section(
        check,
        card,
        inline_curves(card),
        charts,
        lines,
        listings(check),
        flame_graphs(check),
        _identity(check),
    )


def _identity(check: Check) -> list[tuple[str, str]]:
    measurement = check.measurement
    facts = {"notebook": measurement.notebook or ""}
    if machine := measurement.machine:
        facts |= {
            "measured": f"{utc_text(measurement.created)} UTC",
            "processor": f"{machine.cpu}; logical cores: {machine.cores}",
            "memory": format_bytes(machine.memory_bytes),
            "system": f"{machine.system} {machine.release} {machine.architecture}",
            "interpreter": machine.interpreter,
            "libraries": ", ".join(f"{name} {version}" for name, version in machine.libraries.items()),
            "environment": ", ".join(f"{name}={value}" for name, value in machine.environment.items()),
        }
    gpus = [variant.gpu for variant in measurement.variants if variant.gpu]
    traces = [trace for variant in measurement.variants if (trace := measurement.trace_of(variant))]
    facts["GPU"] = "; ".join(dict.fromkeys(device_text(device) for gpu in gpus for device in gpu.devices))
    collectors = (*(trace.backend for trace in traces), *(gpu.collector for gpu in gpus))
    facts["collectors"] = ", ".join(dict.fromkeys(collectors))
    return [(name, text) for name, text in facts.items() if text]
