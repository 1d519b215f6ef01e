"""The explorer's link to judges, golden traces, files and this process's history."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from perfnb.api.history import latest_runs, runs_of
from perfnb.api.project import Project
from perfnb.judge.budgets import judge_budget, unmeasured_budget
from perfnb.judge.figures import figures_of
from perfnb.judge.goldens.gating import golden_findings
from perfnb.judge.goldens.making import golden_of, refusal
from perfnb.model.budgets import Budget, parse_budget
from perfnb.model.check import Check, Evidence, Finding
from perfnb.model.errors import FormatError, UsageError
from perfnb.render.budget_bars import has_budgets
from perfnb.render.wording import is_golden
from perfnb.report import export
from perfnb.report.explorer.services import GoldenView
from perfnb.report.explorer.window import Explorer
from perfnb.tables.steps import at_smaller_sizes


def explorer_for(evidence: Evidence, start: int = 0) -> Explorer:
    if not evidence.checks:
        raise UsageError("this report holds no check to explore")
    return Explorer(evidence.checks, _Services(evidence), start)


class LiveExplorer:
    """An explorer of this process's checks, which ``catch_up`` brings to their newest runs."""

    def __init__(self, start: int) -> None:
        self._checks = _latest_checks()
        self._services = _Services(Evidence(self._checks))
        self.widget = Explorer(self._checks, self._services, start)

    def catch_up(self) -> None:
        checks = _latest_checks()
        if checks and list(map(id, checks)) != list(map(id, self._checks)):
            self._checks = checks
            self._services.serve(Evidence(checks))
            self.widget.show_runs(checks)


def _latest_checks() -> tuple[Check, ...]:
    return tuple(run.check for run in latest_runs())


class _Services:
    def __init__(self, evidence: Evidence) -> None:
        self.serve(evidence)

    def serve(self, evidence: Evidence) -> None:
        self._evidence = evidence
        # A check's project is the one that it ran in, even if the history forgets it or the folder changes.
        self._projects = {
            run.check.measurement.created: run.project
            for check in evidence.checks
            for run in runs_of(check.name)
        }

    def what_if(self, check: Check, budgets: Sequence[Budget | str]) -> list[tuple[Budget, Finding]]:
        tried = tuple(parse_budget(each) if isinstance(each, str) else each for each in budgets)
        if is_golden(check):
            raise UsageError(
                "a golden trace has no samples and omits some calls; try budgets on a run instead"
            )
        if check.measurement.revisions:
            raise UsageError(
                "budgets do not apply to a comparison of revisions; try them on the check itself"
            )
        measurement = replace(check.measurement, options=replace(check.measurement.options, budgets=tried))
        lost = check.lost_share if (check.lost_share or 0) > measurement.options.margin else None
        judged: list[tuple[Budget, Finding]] = []
        for index, variant in enumerate(measurement.variants):
            if not has_budgets(check, variant):
                continue
            figures = check.figures[variant.name]
            if any(budget.metric not in figures for budget in tried):  # a syscall that it never made is zero
                figures = figures_of(measurement, index) | figures
            causes = measurement.unmeasured | (check.gpu[variant.name].unmeasured if variant.gpu else {})
            for budget in tried:
                judged += ((budget, each) for each in at_smaller_sizes(budget, measurement, index))
                if figure := figures.get(budget.metric):
                    judged.append((budget, judge_budget(budget, measurement, variant, figure, lost or 0.0)))
                else:
                    judged.append((budget, unmeasured_budget(budget, variant, causes)))
        if self._project(check).config.fail_on_budget_exceeded:
            return judged
        return [
            (key, replace(each, status="warn") if each.status == "fail" else each) for key, each in judged
        ]

    def golden(self, check: Check) -> GoldenView:
        if check.measurement.tuning:
            raise UsageError(
                "a search has no golden trace, because its winner may change; "
                "to gate the winner, run it in a cell of its own under %%perfcheck NAME"
            )
        if not check.measurement.named:
            raise UsageError("only a named check has a golden trace; start the cell with %%perfcheck NAME")
        project, judged = self._project(check), check.measurement.judged
        current = {name: each.metrics for name, each in golden_of(check, "", None).variants.items()}
        stored, findings = {}, []
        try:
            if golden := project.golden_for(check.name):
                findings = golden_findings(check, golden, project.config, project.deviation_for(check.name))
                found = {each.name: golden.variant_for(each.name, only=len(judged) == 1) for each in judged}
                stored = {name: each.metrics for name, each in found.items() if each}
        except FormatError as error:
            findings = [Finding("golden", "unmeasured", f"the baseline cannot be used: {error}")]
        path = str(project.path_of(check.name))
        with suppress(OSError, ValueError):
            path = os.path.relpath(path)
        is_first = not (project.config.baselines or any(project.goldens()))
        return GoldenView(
            path, stored, current, findings, self._obstacle(check), self._without_golden(check), is_first
        )

    def accept(self, check: Check) -> None:
        if obstacle := self._obstacle(check):  # the file may have changed since the tab was drawn
            raise UsageError(f"this run cannot be accepted, because {obstacle}")
        self._project(check).store(_unjudged(check))

    def history(self, check: Check) -> list[Check]:
        return [run.check for run in runs_of(check.name)]

    def export(self, check: Check | None, path: Path) -> None:
        export.save(self._evidence if check is None else Evidence((check,)), path)

    def _without_golden(self, accepted: Check) -> list[str]:
        project, known = self._project(accepted), {each.name: each for each in self._evidence.checks}
        known |= {check.name: check for check in _latest_checks()}
        return [
            name
            for name, check in known.items()
            if name != accepted.name
            and check.measurement.named
            and not check.measurement.compares
            and self._project(check).config.root == project.config.root
            and not os.path.lexists(project.path_of(name))
        ]

    def _obstacle(self, check: Check) -> str | None:
        project, sweep = self._project(check), check.measurement.sweep
        if is_golden(check):
            return "it is a golden trace, not a run"
        if _has_newer_run(check):
            return "the check has run again since; accept that run in %perfreport"
        if sweep and sweep.steps[-1].size < sweep.sizes[-1]:
            return "the sweep stopped before its largest size"
        path = project.path_of(check.name)
        try:
            # One click must not overwrite a file whose content the tab could not show.
            if os.path.lexists(path) and project.golden_for(check.name) is None:
                return f"{path.name} is another project's golden trace"
        except FormatError:
            return (
                f"that would replace {path.name}, which is not a readable golden trace; move or delete it "
                "first"
            )
        return refusal(_unjudged(check))

    def _project(self, check: Check) -> Project:
        created = check.measurement.created
        ran_in = (run.project for run in runs_of(check.name) if run.check.measurement.created == created)
        return self._projects.get(created) or next(ran_in, None) or Project.around()


def _has_newer_run(check: Check) -> bool:
    runs = runs_of(check.name)
    return check.measurement.created in [run.check.measurement.created for run in runs[:-1]]


def _unjudged(check: Check) -> Check:
    """The check without its golden findings: differing from the old golden trace must not block a new one."""
    kept = (finding for finding in check.findings if finding.rule.partition(" ")[0] != "golden")
    return replace(check, findings=tuple(kept))
