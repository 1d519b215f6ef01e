"""The pytest plug-in. pytest loads it in every run, so it imports nothing of perfnb's until it is used."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from perfnb.pytest_plugin.checks import PerfCheck


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("perfnb")
    group.addoption("--perfnb", action="store_true", help="collect notebooks, and gate their checks")
    group.addoption("--perfnb-update", action="store_true", help="store the results as the golden traces")
    group.addoption("--perfnb-strict", action="store_true", help="also fail on an inconclusive check")
    group.addoption(
        "--perfnb-allow-unmeasured", action="store_true", help="do not fail on an unmeasured check"
    )
    group.addoption("--perfnb-timeout", default="30min", metavar="T", help="the limit for each notebook cell")
    group.addoption(
        "--perfnb-against",
        metavar="REF",
        help="compare notebooks, and tests that use perfcheck or benchmark, with that git revision",
    )
    group.addoption(
        "--perfnb-no-against", action="store_true", help="run no comparison, even if the config asks for one"
    )
    group.addoption("--perfnb-build", metavar="COMMAND", help="a shell command that builds each side")
    group.addoption("--perfnb-pairs", type=int, metavar="N", help="use exactly N process pairs")
    group.addoption(
        "--perfnb-report",
        action="append",
        default=[],
        metavar="FILE",
        help="write the checks as .md, .html, .json or .xml; repeatable",
    )


def pytest_load_initial_conftests(early_config: pytest.Config, parser: pytest.Parser) -> None:
    known = early_config.known_args_namespace
    if getattr(known, "perfnb_against", None) is not None and not hasattr(known, "benchmark_only"):
        from perfnb.pytest_plugin.stand_in import stand_in

        stand_in(early_config, parser)


@pytest.hookimpl(trylast=True)
def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "perfnb(**options): perfnb.check's options, for a benchmark's test")
    if config.getoption("perfnb_against") is not None:
        from perfnb.pytest_plugin.benchmark import BenchmarkFixtures

        config.pluginmanager.register(BenchmarkFixtures(), "perfnb-benchmark")
    if not (hasattr(config, "workerinput") or config.pluginmanager.has_plugin("perfnb-side")):
        config.pluginmanager.register(_Evidence(), "perfnb-evidence")
    if _is_asked(config) and not config.getoption("help", False):
        _activate(config)


def pytest_collection_finish(session: pytest.Session) -> None:
    # The project's config may ask for a comparison.
    if any("perfcheck" in getattr(item, "fixturenames", ()) for item in session.items):
        _activate(session.config)


def _is_asked(config: pytest.Config) -> bool:
    return config.getoption("perfnb_against") is not None or bool(config.getoption("perfnb_report"))


def _activate(config: pytest.Config) -> None:
    plugins = config.pluginmanager
    if plugins.has_plugin("perfnb-comparing") or plugins.has_plugin("perfnb-side"):
        return
    from perfnb.model.errors import PerfnbError
    from perfnb.pytest_plugin.comparing import Comparing
    from perfnb.pytest_plugin.settings import check_settings

    try:
        check_settings(config)
    except PerfnbError as error:
        raise pytest.UsageError(f"perfnb: {error}") from None
    plugins.register(Comparing(config), "perfnb-comparing")


class _Evidence:
    """Gathers the tests' checks, also from pytest-xdist's workers."""

    def __init__(self) -> None:
        self._texts: list[str] = []

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._texts += filter(None, [getattr(report, "perfnb_evidence", None)])

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if (self._texts or _is_asked(session.config)) and not session.config.getoption("collectonly"):
            from perfnb.pytest_plugin.summary import sum_up

            sum_up(session, self._texts)


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if file_path.suffix != ".ipynb" or not parent.config.getoption("perfnb"):
        return None
    from perfnb.pytest_plugin.checks import NotebookFile

    _activate(parent.config)
    return NotebookFile.from_parent(parent, path=file_path)


@pytest.hookimpl(trylast=True)
def pytest_runtest_call(item: pytest.Item) -> None:
    # pytest's own hook runs the test first, and its failure keeps this one from being called.
    store = getattr(getattr(item, "funcargs", {}).get("perfcheck"), "store_goldens", None)
    if store:
        store()


@pytest.fixture
def perfcheck(request: pytest.FixtureRequest) -> PerfCheck:
    """Check performance in a test: ``perfcheck(fn, budgets="time<2ms")`` or ``perfcheck.compare({...})``.

    Both take the arguments of :func:`perfnb.check` and :func:`perfnb.compare`, and return the report.

    Returns:
        The object to call. Its calls raise ``PerfCheckFailed``, and so fail the test, where a check fails.
    """
    from perfnb.pytest_plugin.checks import PerfCheck

    _activate(request.config)
    return PerfCheck(request.node)
