"""Comparing tests' checks with a revision, and making that part of each test's outcome."""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, NamedTuple

import pytest
from _pytest.runner import runtestprotocol
from msgspec.structs import replace

from perfnb.api.project import Project
from perfnb.api.report import Report
from perfnb.kernels.notebooks import Notebook, SavedCell
from perfnb.kernels.signals import terminable
from perfnb.model.check import Check, Evidence, Finding
from perfnb.model.errors import PerfCheckFailed, PerfnbError
from perfnb.pytest_plugin.checks import CHECKS, NotebookItem, failure_of
from perfnb.pytest_plugin.settings import comparison_options, kernel_settings
from perfnb.pytest_plugin.side import SideRequest, id_in_file
from perfnb.pytest_plugin.summary import attach
from perfnb.revisions.comparisons import Baseline, Comparisons
from perfnb.revisions.notebook_comparison import compared_with, uncompared


class _Test(NamedTuple):
    """A test that has passed so far, and has made checks."""

    item: pytest.Item
    report: pytest.TestReport
    checks: Sequence[Check]

    @property
    def names(self) -> set[str]:
        return {check.name for check in self.checks}


class Comparing:
    """Compares tests with a revision, a file at a time, since a process pair costs two starts of pytest."""

    def __init__(self, config: pytest.Config) -> None:
        self._config, self._asked = config, comparison_options(config)
        self._undo = ExitStack()
        config.add_cleanup(self._undo.close)
        self._comparisons = Comparisons(self._asked, kernel_settings(config), lambda text: None)
        self._undo.enter_context(closing(self._comparisons))
        self._baselines: dict[Path, Baseline | PerfnbError | None] = {}
        self._prepared: set[Path] = set()
        self._held: dict[pytest.Item, list[pytest.TestReport]] = {}
        self._waiting: list[_Test] = []

    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool | None:
        if not self._serves(item) or self._baseline_of(item.path) is None:
            return None
        self._prepare(item.path)
        if _must_report_at_once(item):
            return None
        self._held[item] = []
        self._held[item] = runtestprotocol(item, log=False, nextitem=nextitem)
        return True

    @pytest.hookimpl(wrapper=True, tryfirst=True, specname="pytest_runtest_protocol")
    def pytest_runtest_protocol_end(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> Generator[None, Any, Any]:
        result = yield
        may_stop = self._config.getoption("maxfail") and any(each.failed for each in self._held.get(item, ()))
        session = item.session
        if not nextitem or nextitem.path != item.path or may_stop or session.shouldfail or session.shouldstop:
            self._settle()
            held, self._held = self._held, {}
            for each, reports in held.items():
                each.ihook.pytest_runtest_logstart(nodeid=each.nodeid, location=each.location)
                for report in reports:
                    each.ihook.pytest_runtest_logreport(report=report)
                each.ihook.pytest_runtest_logfinish(nodeid=each.nodeid, location=each.location)
        return result

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, Any, pytest.TestReport]:
        report: pytest.TestReport = yield
        checks = item.stash.get(CHECKS, []) if report.when == "call" else []
        item.stash[CHECKS] = item.stash.get(CHECKS, []) if report.when == "setup" else []
        error = call.excinfo and call.excinfo.value
        if report.failed and isinstance(error, PerfCheckFailed) and isinstance(error.report, Report):
            _set_reason(report, error)
            attach(report, checks, error.report.evidence.problems)
        elif report.failed and (checks or self._serves(item) or isinstance(item, NotebookItem)):
            attach(report, checks, (f"{item.nodeid} failed in its {report.when} phase.",))
        elif report.passed and checks and not isinstance(item, NotebookItem) and self._baseline_of(item.path):
            self._waiting.append(_Test(item, report, checks))
            if item not in self._held:
                self._settle()
        elif report.passed and checks:
            attach(report, checks)
        return report

    def _serves(self, item: pytest.Item) -> bool:
        fixtures = getattr(item, "fixturenames", ())
        return "perfcheck" in fixtures or (self._asked.is_explicit and "benchmark" in fixtures)

    def _baseline_of(self, file: Path) -> Baseline | PerfnbError | None:
        """The baseline to compare a file's tests with, or ``None`` if no comparison is asked for."""
        if file not in self._baselines:
            try:
                config = Project.around(file.parent).config
                is_configured = config.profiling.compare_with_baseline and not (
                    self._asked.never or self._config.getoption("perfnb_update")
                )
                is_wanted = self._asked.is_explicit or is_configured
                self._baselines[file] = (
                    self._comparisons.baseline_of(file.resolve(), config) if is_wanted else None
                )
            except PerfnbError as error:
                self._baselines[file] = error
        return self._baselines[file]

    def _prepare(self, file: Path) -> None:
        """Copy the data for both sides, before the file's tests can write to it."""
        baseline = self._baseline_of(file)
        if isinstance(baseline, Baseline) and file not in self._prepared:
            self._prepared.add(file)
            try:
                with terminable():
                    self._comparisons.prepare(baseline, file.resolve())
            except PerfnbError as error:
                self._baselines[file] = error

    def _settle(self) -> None:
        waiting, self._waiting = self._waiting, []
        for tests in _without_shared_names(waiting):
            self._prepare(tests[0].item.path)
            for test, comparisons in zip(tests, self._compare(tests), strict=True):
                _conclude(test, comparisons)

    def _compare(self, tests: Sequence[_Test]) -> list[list[Check]]:
        """Compare each test's checks. A comparison that could not be made is included as unmeasured."""
        file = tests[0].item.path.resolve()
        baseline = self._baseline_of(tests[0].item.path)
        if not isinstance(baseline, Baseline):
            assert baseline is not None
            return [_unmeasured(test, "the baseline", baseline.for_record) for test in tests]
        if terminal := self._config.pluginmanager.get_plugin("terminalreporter"):
            terminal.write_line(f"perfnb: comparing {tests[0].report.fspath} with {baseline.name}")
            terminal.flush()
        found: list[list[Check]] = [[] for _ in tests]
        owners = {name: number for number, test in enumerate(tests) for name in test.names}
        with terminable(), tempfile.TemporaryDirectory(prefix="perfnb-") as folder:
            request = self._request(baseline, tests, folder)
            run = Notebook((SavedCell(request.statement(), kind="statement"),))
            own = [_named(check) for test in tests for check in test.checks]
            try:
                config = Project.around(file.parent).config
                for check in self._comparisons.compare(baseline, file, run, config, own):
                    if (number := owners.get(check.measurement.compares or "")) is not None:
                        found[number].append(
                            _explained(check, _failure_cause(tests[number], request, baseline))
                        )
                cause = "it did not run again"
                unfinished = [number for number, checks in enumerate(found) if not checks]
            except PerfnbError as error:
                cause, unfinished = error.for_record, list(range(len(tests)))
            failures = {number: _failure_cause(tests[number], request, baseline) for number in unfinished}
        # A test that fails in its copy stops the pairs; the other tests are then compared without it.
        innocent = [number for number in unfinished if not failures[number]] if any(failures.values()) else []
        for number in set(unfinished) - set(innocent):
            found[number] += _unmeasured(tests[number], baseline.name, failures[number] or cause)
        again = self._compare([tests[number] for number in innocent]) if innocent else []
        for number, checks in zip(innocent, again, strict=True):
            found[number] = checks
        return found

    def _request(self, baseline: Baseline, tests: Sequence[_Test], failures: str) -> SideRequest:
        invocation = self._config.invocation_params
        # The flag may have come from today's settings file, which the baseline does not have.
        asked = [f"--perfnb-against={self._asked.revision}"] * self._asked.is_explicit
        return SideRequest(
            root=str(baseline.root),
            folder=str(invocation.dir),
            arguments=(*asked, *map(str, invocation.args)),
            imports_from_folder=any(entry in ("", os.fspath(invocation.dir)) for entry in sys.path),
            file=str(tests[0].item.path),
            tests=tuple(id_in_file(test.item.nodeid) for test in tests),
            failures=failures,
        )


def _must_report_at_once(item: pytest.Item) -> bool:
    """Whether a test's report cannot be held back: in an xdist worker, or if another plug-in may rerun it."""
    is_retried = item.config.getoption("reruns", None) or item.get_closest_marker("flaky")
    return bool(is_retried) or hasattr(item.config, "workerinput")


def _without_shared_names(tests: Sequence[_Test]) -> list[list[_Test]]:
    """Keep check names unique. The sides match checks by name, so a duplicate could be paired wrongly."""
    groups: list[list[_Test]] = []
    for test in tests:
        free = (group for group in groups if all(test.names.isdisjoint(each.names) for each in group))
        if (group := next(free, None)) is None:
            groups.append(group := [])
        group.append(test)
    return groups


def _failure_cause(test: _Test, request: SideRequest, baseline: Baseline) -> str | None:
    """Why the test did not pass in the latest pair."""
    sides = {"candidate": "the working tree's copy", "baseline": baseline.name}
    causes = (
        (name, request.failure_of_test(arm, id_in_file(test.item.nodeid))) for arm, name in sides.items()
    )
    return next((f"in {name}, {cause}" for name, cause in causes if cause), None)


def _explained(check: Check, cause: str | None) -> Check:
    is_missing = check.measurement.revisions is None and check.status == "unmeasured"
    return replace(check, findings=(_not_compared(cause),)) if cause and is_missing else check


def _named(check: Check) -> Check:
    """Mark a check as named, as it is in a side, where the test's name serves as its name."""
    return replace(check, measurement=replace(check.measurement, named=True))


def _unmeasured(test: _Test, baseline: str, cause: str) -> list[Check]:
    finding = _not_compared(cause)
    return [
        compared_with(uncompared(f"{name} vs {baseline}", None, finding), name) for name in sorted(test.names)
    ]


def _not_compared(cause: str) -> Finding:
    return Finding("against", "unmeasured", f"not compared: {cause}")


def _conclude(test: _Test, comparisons: Sequence[Check]) -> None:
    item, report = test.item, test.report
    attach(report, (*test.checks, *comparisons))
    if failure := failure_of(item.config, Evidence(tuple(comparisons))):
        call = pytest.CallInfo.from_call(lambda: pytest.fail(str(failure), pytrace=False), "call")
        report.longrepr = pytest.TestReport.from_item_and_call(item, call).longrepr
        _set_reason(report, failure)
        report.outcome = "skipped" if hasattr(report, "wasxfail") else "failed"


def _set_reason(report: pytest.TestReport, failure: PerfCheckFailed) -> None:
    """Put the reason in pytest's summary line, which would otherwise be filled by the exception's name."""
    if crash := getattr(report.longrepr, "reprcrash", None):
        crash.message = str(failure).partition("\n")[0]
