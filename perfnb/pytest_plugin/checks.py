"""What the pytest plug-in does once it is used: the fixture's object, and notebooks as tests."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from perfnb.api.functions import check_variants, run_functions
from perfnb.api.project import Project
from perfnb.api.report import Report
from perfnb.config.help import takes
from perfnb.config.options import CHECK_OPTIONS
from perfnb.model.check import Check, Evidence
from perfnb.model.errors import PerfCheckFailed, PerfnbError, UsageError
from perfnb.model.record import printable_live
from perfnb.pytest_plugin.summary import failing_statuses_of
from perfnb.render.escaping import escape_controls
from perfnb.report.outline import outline, reason

CHECKS = pytest.StashKey[list[Check]]()
"""The stash key for the checks that a test has made."""
SIDE = "perfnb-side"
"""The plug-in that is present where pytest is one side of a comparison."""

_WRITTEN = pytest.StashKey[set[Path]]()


def failure_of(config: pytest.Config, evidence: Evidence) -> PerfCheckFailed | None:
    """The exception for failing evidence, or ``None``. Its first line is the reason, for pytest's summary."""
    failing, live, report = failing_statuses_of(config), printable_live(evidence), Report(evidence)
    found = [pair for entry in outline(live) for pair in entry.problems if pair[1].status in failing]
    if not (found or live.problems):
        return None
    first = reason(*found[0]) if found else live.problems[0]
    if found and len(outline(live)) > 1:
        first = f"{found[0][0].name}: {first}"
    return PerfCheckFailed(f"{escape_controls(' '.join(first.split()))}\n\n{report!r}", report)


def measure_in_test(
    item: pytest.Item,
    name: str,
    functions: Mapping[str, Callable[[], Any]],
    options: Mapping[str, object],
    *,
    named: bool,
    show: Callable[[Any], None] = lambda value: None,
) -> Report:
    """Run a check in a test, and fail the test if the gate would. One side of a comparison only measures."""
    __tracebackhide__ = True
    if side := item.config.pluginmanager.get_plugin(SIDE):
        usual = {side.usual(key): function for key, function in functions.items()}
        return run_functions(side.usual(name), usual, options, Project.around(), named=True, show=show)
    return _enforce(item, run_functions(name, functions, options, _project_of(item), named=named, show=show))


def _project_of(item: pytest.Item) -> Project:
    updating = bool(item.config.getoption("perfnb_update"))
    return replace(Project.around(item.path.parent), updating=updating, gated=True)


def _enforce(item: pytest.Item, report: Report) -> Report:
    __tracebackhide__ = True
    item.stash.setdefault(CHECKS, []).extend(report.evidence.checks)
    if failure := failure_of(item.config, report.evidence):
        raise failure
    item.add_report_section("call", "perfnb", repr(report))
    return report


class PerfCheck:
    """What the ``perfcheck`` fixture gives: call it, or its ``check`` or ``compare``."""

    def __init__(self, item: pytest.Item) -> None:
        self._item = item
        self._pending: list[tuple[Project, Check]] = []

    @takes(CHECK_OPTIONS)
    def __call__(self, fn: Callable[[], Any], name: str | None = None, **options: Any) -> Report:
        """Measure a function as :func:`perfnb.check` does, and fail the test if the check fails.

        Args:
            fn: The function to measure, which takes no arguments.
            name: The check's name, which gives it a golden trace. The default is the test's.

        Returns:
            The :class:`perfnb.Report`.

        Raises:
            PerfCheckFailed: The check failed or is unmeasured, or under ``--perfnb-strict`` is inconclusive.
            UsageError: An argument or an option is wrong. Nothing has run.
            FormatError: The project's config file cannot be read.
        """
        __tracebackhide__ = True
        return self._run({name or self._item.name: fn}, name, options)

    check = __call__

    @takes(CHECK_OPTIONS)
    def compare(
        self, variants: Mapping[str, Callable[[], Any]], name: str | None = None, **options: Any
    ) -> Report:
        """Compare functions as :func:`perfnb.compare` does, and fail the test if the check fails.

        Args:
            variants: Two or more functions without arguments, by name. The first is the baseline.
            name: The check's name, which gives it a golden trace. The default is the test's.

        Returns:
            The :class:`perfnb.Report`.

        Raises:
            PerfCheckFailed: The check failed or is unmeasured, or under ``--perfnb-strict`` is inconclusive.
            UsageError: An argument or an option is wrong. Nothing has run.
            FormatError: The project's config file cannot be read.
        """
        __tracebackhide__ = True
        return self._run(check_variants(variants), name, options)

    def _run(
        self, functions: Mapping[str, Callable[[], Any]], name: str | None, options: Mapping[str, object]
    ) -> Report:
        __tracebackhide__ = True
        item, is_side = self._item, self._item.config.pluginmanager.has_plugin(SIDE)
        if is_side and (server := Project.around().server):
            server.keeps_reports = True  # the test may read the report's samples
        report = measure_in_test(item, name or item.name, functions, options, named=name is not None)
        if name and item.config.getoption("perfnb_update") and not is_side:
            self._pending.append((_project_of(item), report.evidence.checks[0]))
        return report

    def store_goldens(self) -> None:
        """Write the golden traces that ``--perfnb-update`` asks for. It is called once the test has passed.

        Raises:
            PerfnbError: One cannot be written, or two checks would share it.
        """
        written = self._item.config.stash.setdefault(_WRITTEN, set())
        for project, check in self._pending:
            if project.path_of(check.name) in written:
                raise UsageError(f"several checks are named {check.name!r}, and would share one golden trace")
            written.add(project.store(check))


class NotebookFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        # One item, because a notebook's checks are known only once it has run, and share its state.
        yield NotebookItem.from_parent(self, name="perfnb")


class NotebookItem(pytest.Item):
    def runtest(self) -> None:
        from perfnb.gate.run import GateRun
        from perfnb.pytest_plugin.settings import comparison_options, kernel_settings

        gate = GateRun(
            update=self.config.getoption("perfnb_update"),
            kernel=kernel_settings(self.config),
            comparison=comparison_options(self.config),
        )
        _enforce(self, Report(gate.run([self.path])))

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        is_own = isinstance(excinfo.value, PerfCheckFailed | PerfnbError)
        return super().repr_failure(excinfo, "value" if is_own else style)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.path.name
