"""The options, marker and hooks of pytest-benchmark, for suites that expect them when it is not installed."""

from typing import Any

import pytest

_SWITCHES = "autosave disable disable-gc enable only quiet save-data skip verbose"
_VALUES = (
    "calibration-precision columns cprofile cprofile-loops cprofile-top group-by json max-time min-rounds "
    "min-time name precision save sort storage time-unit timer warmup-iterations"
)
_OPTIONAL_VALUES = "compare cprofile-dump histogram netrc warmup"


def stand_in(config: pytest.Config, parser: pytest.Parser) -> None:
    """Register pytest-benchmark's marker, hooks and options, which a project's ``addopts`` may use."""
    kinds: list[tuple[str, dict[str, Any]]] = [
        (_SWITCHES, {"action": "store_true"}),
        (_VALUES, {}),
        (_OPTIONAL_VALUES, {"nargs": "?"}),
        ("compare-fail", {"nargs": "+"}),
    ]
    group = parser.getgroup("perfnb")
    for names, settings in kinds:
        for name in names.split():
            group.addoption(f"--benchmark-{name}", help="accepted for pytest-benchmark's sake", **settings)
    config.pluginmanager.register(_StandIn(), "perfnb-stand-in")


class _StandIn:
    def pytest_configure(self, config: pytest.Config) -> None:
        config.addinivalue_line("markers", "benchmark: pytest-benchmark's settings for one test")

    def pytest_plugin_registered(self, plugin: object, manager: pytest.PytestPluginManager) -> None:
        # A conftest's hooks for that plug-in's reports are never called, and must not count as misspelt.
        for caller in manager.get_hookcallers(plugin) or ():
            for hook in caller.get_hookimpls() if caller.name.startswith("pytest_benchmark_") else ():
                hook.optionalhook = True  # type: ignore[misc]

    def pytest_collection_modifyitems(self, config: pytest.Config, items: list[pytest.Item]) -> None:
        only = config.getoption("benchmark_only")
        skip = config.getoption("benchmark_skip") and not only
        for item in items:
            if skip if "benchmark" in getattr(item, "fixturenames", ()) else only:
                item.add_marker(pytest.mark.skip(reason=f"--benchmark-{'only' if only else 'skip'} is given"))
