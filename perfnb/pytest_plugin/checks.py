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
from perfnb.config.timeout import timeout_seconds
from perfnb.model.check import Check, Status, failing_statuses
from perfnb.model.errors import PerfCheckFailed, PerfnbError, UsageError

_WRITTEN = pytest.StashKey[set[Path]]()


def _failing(config: pytest.Config) -> set[Status]:
    return failing_statuses(
        strict=config.getoption("perfnb_strict"), allow_unmeasured=config.getoption("perfnb_allow_unmeasured")
    )


def _enforce(item: pytest.Item, report: Report) -> Report:
    __tracebackhide__ = True
    item.add_report_section("call", "perfnb", repr(report))
    found = {finding.status for check in report.evidence.checks for finding in check.findings}
    if report.evidence.problems or found & _failing(item.config):
        raise PerfCheckFailed(repr(report), report)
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
        updating = bool(self._item.config.getoption("perfnb_update"))
        project = replace(Project.around(self._item.path.parent), updating=updating, gated=True)
        report = run_functions(name or self._item.name, functions, options, project, named=name is not None)
        if name and updating:
            self._pending.append((project, report.evidence.checks[0]))
        return _enforce(self._item, report)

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
        from perfnb.kernels.kernel import KernelSettings

        kernel = KernelSettings(timeout_seconds=timeout_seconds(self.config.getoption("perfnb_timeout")))
        gate = GateRun(update=self.config.getoption("perfnb_update"), kernel=kernel)
        _enforce(self, Report(gate.run([self.path])))

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        if isinstance(excinfo.value, PerfCheckFailed | PerfnbError):
            return str(excinfo.value)
        return super().repr_failure(excinfo, style)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.path.name
