"""The end of a pytest run: each comparison's verdict, and the report files."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pytest
from msgspec.structs import replace

from perfnb.formats.evidence import from_text, to_json
from perfnb.model.check import Check, Evidence, Status, failing_statuses
from perfnb.model.errors import PerfnbError
from perfnb.model.record import printable
from perfnb.render.escaping import escape_controls
from perfnb.report.export import check_destination, save
from perfnb.report.outline import Entry, outline, tally

_COLOURS = {"fail": "red", "unmeasured": "red", "pass": "green"}
_NOTHING_COMPARED = (
    "Nothing was compared, which is not a pass. --perfnb-against needs a test that passes and that calls "
    "the benchmark or perfcheck fixture."
)


def failing_statuses_of(config: pytest.Config) -> set[Status]:
    return failing_statuses(
        strict=config.getoption("perfnb_strict"), allow_unmeasured=config.getoption("perfnb_allow_unmeasured")
    )


def report_paths(config: pytest.Config) -> list[Path]:
    return [check_destination(config.invocation_params.dir / name) for name in config.option.perfnb_report]


def attach(report: pytest.TestReport, checks: Iterable[Check], problems: tuple[str, ...] = ()) -> None:
    """Keep a test's evidence on its report as text, which pytest-xdist carries from its workers."""
    placed = (replace(each, measurement=replace(each.measurement, notebook=report.fspath)) for each in checks)
    vars(report)["perfnb_evidence"] = to_json(printable(Evidence(tuple(placed), None, problems)))


def sum_up(session: pytest.Session, texts: Iterable[str]) -> None:
    """Summarise the evidence that ``attach`` kept. A run that could not do what was asked exits non-zero."""
    config, parts = session.config, list(map(from_text, texts))
    checks = tuple(check for part in parts for check in part.checks)
    is_vain = config.getoption("perfnb_against") is not None and not any(
        check.measurement.compares for check in checks
    )
    has_ended = session.exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)
    lines = [_NOTHING_COMPARED] * (is_vain and has_ended)
    problems = [*(problem for part in parts for problem in part.problems), *lines]
    if not has_ended:
        problems.append(f"pytest ended with status {int(session.exitstatus)}.")
    elif session.shouldfail:
        problems.append("pytest stopped early, at a failure.")
    evidence, is_whole = Evidence(checks, "pytest", tuple(problems)), not is_vain
    for path in report_paths(config):
        try:
            save(evidence, path, failing_statuses_of(config))
            lines.append(f"Report: {path}")
        except PerfnbError as error:
            lines.append(str(error))
            is_whole = False
    if not is_whole:
        session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED
    entries = [entry for entry in outline(evidence) if entry.comparisons]
    if entries or lines:
        config.pluginmanager.register(_TerminalSummary(entries, lines))


class _TerminalSummary:
    def __init__(self, entries: list[Entry], lines: list[str]) -> None:
        self._entries, self._lines = entries, lines

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        terminalreporter.write_sep("-", f"perfnb: {tally(self._entries)}" if self._entries else "perfnb")
        for entry in self._entries:
            status = "faster" if entry.is_gain and entry.status == "pass" else entry.status
            terminalreporter.write(f"{status.upper():<13}", **{_COLOURS.get(entry.status, "yellow"): True})
            terminalreporter.line(escape_controls(f"{entry.name}: {entry.sentence}"))
        for line in self._lines:
            terminalreporter.line(escape_controls(line))
