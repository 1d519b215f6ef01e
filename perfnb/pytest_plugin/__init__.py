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


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if file_path.suffix != ".ipynb" or not parent.config.getoption("perfnb"):
        return None
    from perfnb.pytest_plugin.checks import NotebookFile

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

    return PerfCheck(request.node)
