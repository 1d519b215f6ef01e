"""From a measurement to a report: judging it by its project and the user's rules, and keeping it."""

from pathlib import Path
from typing import Any

from msgspec.structs import replace

from perfnb.api.ceilings import with_ceilings
from perfnb.api.flamegraphs import store_flamegraphs
from perfnb.api.history import remember
from perfnb.api.project import Project
from perfnb.api.report import Report
from perfnb.api.rules import custom_findings
from perfnb.formats.evidence import to_json
from perfnb.formats.files import append_whole
from perfnb.judge.verdict import judge
from perfnb.model.check import Evidence, Finding
from perfnb.model.measurement import Measurement


def make_report(
    project: Project,
    measurement: Measurement,
    extra: tuple[Finding, ...] = (),
    chosen: dict[str, Any] | None = None,
) -> Report:
    """Judge a measurement, record it, and return its report.

    ``extra`` holds the findings of a feature, such as a search's, and ``chosen`` its winner's values.
    """
    project = project if project.selects(measurement.name) else Project.none()
    config, measurement = project.config, with_ceilings(measurement)
    notes = (*measurement.notes, *(() if project.gated else config.notes))  # the gate says them once
    measurement = replace(measurement, notebook=project.relative(project.notebook), notes=notes)
    check = judge(measurement, config)
    if custom := custom_findings(Report(Evidence((check,)))):
        check = judge(measurement, config, custom)
    check = replace(check, findings=(*extra, *check.findings))
    if measurement.named and not project.updating:
        check = replace(check, findings=(*check.findings, *project.compare_with_golden(check)))
    check = store_flamegraphs(check, config)
    remember(check, project)
    if project.channel:
        append_whole(Path(project.channel), to_json(Evidence((check,))))
    return Report(Evidence((check,)), chosen)
