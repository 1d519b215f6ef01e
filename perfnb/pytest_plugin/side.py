"""pytest as one side of a comparison: it runs some of the user's tests again, in that side's copy."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Generator
from pathlib import Path
from typing import Any

import msgspec
import pytest

from perfnb.model.exceptions import exception_text
from perfnb.model.record import from_message, to_message
from perfnb.pytest_plugin.checks import SIDE
from perfnb.revisions.kernel_server import connected_server

# A side runs the tests that it is given, all of them and in its own process, and leaves no report.
_OVERRIDES = {
    **dict.fromkeys(("keyword", "markexpr"), ""),
    **dict.fromkeys(("lf", "failedfirst", "newfirst", "stepwise", "stepwise_skip", "stepwise_reset"), False),
    **dict.fromkeys(("usepdb", "trace", "pyargs", "looponfail", "distload", "forked", "perfnb"), False),
    **dict.fromkeys(("xmlpath", "htmlpath", "report_log", "log_file", "basetemp", "pastebin"), None),
    **dict.fromkeys(("maxfail", "numprocesses"), 0),
    "dist": "no",
}


class SideRequest(msgspec.Struct, frozen=True):
    root: str
    """The user's repository."""
    folder: str
    """Where the user ran pytest."""
    arguments: tuple[str, ...]
    imports_from_folder: bool
    """Whether that folder is on ``sys.path``, as under ``python -m pytest``."""
    file: str
    tests: tuple[str, ...]
    """Node ids, without the file."""
    failures: str
    """A folder in which each side says why a test did not pass."""

    def statement(self) -> str:
        return f"__import__('importlib').import_module({__name__!r}).run({to_message(self)!r})"

    def failure_of_test(self, arm: str, test: str) -> str | None:
        path = Path(self.failures, arm)
        found: dict[str, str] = json.loads(path.read_text()) if path.exists() else {}
        return found.get(test) or found.get("")


def id_in_file(nodeid: str) -> str:
    return nodeid.partition("::")[2]


def run(message: str) -> None:
    request, server = from_message(message, SideRequest), connected_server()
    assert server is not None
    side = Side(request, server.folder)
    os.chdir(side.moved(request.folder))
    if request.imports_from_folder:
        sys.path.insert(0, os.getcwd())
    for name in [name for name in os.environ if name.startswith(("PYTEST_XDIST_", "COV_CORE_"))]:
        del os.environ[name]
    status = pytest.main(list(map(side.moved, request.arguments)), plugins=[side])
    if status not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
        side.note("", f"pytest ended with status {int(status)}")


class Side:
    __name__ = SIDE

    def __init__(self, request: SideRequest, copy: str) -> None:
        self._request, self._copy = request, copy
        self._failures: dict[str, str] = {}
        self.note()

    def moved(self, argument: str) -> str:
        """Rewrite an absolute path into the repository, alone or after ``=``, to point into the copy."""
        flag, equals, path = argument.partition("=") if argument.startswith("-") else ("", "", argument)
        real = Path(os.path.realpath(path))
        if not (os.path.isabs(path) and real.is_relative_to(self._request.root)):
            return argument
        return f"{flag}{equals}{self._copy / real.relative_to(self._request.root)}"

    def usual(self, text: str) -> str:
        """Rewrite the copy's paths to those of the user's own run. A test's parameters may hold paths."""
        return text.replace(self._copy, self._request.root)

    def note(self, test: str = "", cause: str = "") -> None:
        if cause:
            self._failures.setdefault(test, self.usual(cause))
        Path(self._request.failures, os.environ["PERFNB_SIDE"]).write_text(json.dumps(self._failures))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: pytest.Config) -> Generator[None, Any, Any]:
        early_config.known_args_namespace.cov_source = []  # coverage would slow every line
        try:
            return (yield)
        except Exception as error:
            self.note("", f"a conftest raised {_described(error)}")
            raise

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, Any, Any]:
        vars(config.option).update(_OVERRIDES, tx=[])
        config.args = [self.moved(self._request.file)]
        return (yield)

    @pytest.hookimpl(tryfirst=True, optionalhook=True)
    def pytest_timeout_set_timer(self) -> bool:
        """Disable pytest-timeout's limit, since a test here also waits for the other side."""
        return True

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None, Any, Any]:
        collected = {self.usual(id_in_file(item.nodeid)): item for item in items}
        result = yield
        items[:] = (collected[test] for test in self._request.tests if test in collected)
        for test in () if self._failures else set(self._request.tests) - collected.keys():
            self.note(test, "pytest did not collect a test of this name")
        return result

    def pytest_exception_interact(
        self, node: pytest.Item | pytest.Collector, call: pytest.CallInfo[Any]
    ) -> None:
        assert call.excinfo is not None
        if isinstance(node, pytest.Item):
            self.note(
                self.usual(id_in_file(node.nodeid)), f"the test raised {_described(call.excinfo.value)}"
            )
        else:
            self.note("", f"its file raised {_described(call.excinfo.value)}")

    def pytest_collectreport(self, report: pytest.CollectReport | pytest.TestReport) -> None:
        if report.skipped:
            self.note(self.usual(id_in_file(report.nodeid)), "the test was skipped")

    pytest_runtest_logreport = pytest_collectreport


def _described(error: BaseException) -> str:
    if type(error).__module__.startswith("_pytest"):  # its wrapper round an import's error
        error = error.__cause__ or error
    return exception_text(type(error).__name__, str(error).strip().partition("\n")[0], None)
