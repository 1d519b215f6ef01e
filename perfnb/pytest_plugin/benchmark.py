"""pytest-benchmark's ``benchmark`` fixture, served by perfnb under ``--perfnb-against``."""

from __future__ import annotations

import gc
import inspect
import statistics
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import pytest

from perfnb.checks.stopping import DEFAULT_SECONDS
from perfnb.model.check import Check
from perfnb.model.errors import UsageError, choose
from perfnb.pytest_plugin.checks import measure_in_test

_MARKER_KEYS = (
    "max_time",
    "min_rounds",
    "min_time",
    "timer",
    "group",
    "disable_gc",
    "warmup",
    "warmup_iterations",
    "calibration_precision",
    "cprofile",
)


class Stats(dict[str, Any]):
    """The figures that tests read, as ``stats["mean"]`` or as ``stats.stats.mean``. Times are seconds."""

    def __init__(self, check: Check) -> None:
        data = [sample.seconds for sample in check.measurement.samples.rows()]
        if not data and (time := next(iter(check.figures.values())).get("time")):
            data = [time.value]
        if data:
            q1, median, q3 = statistics.quantiles(data, method="inclusive") if data[1:] else data * 3
            mean, stddev = statistics.fmean(data), statistics.stdev(data) if data[1:] else 0.0
            self.update(data=data, rounds=len(data), total=sum(data), min=min(data), max=max(data))
            self.update(mean=mean, stddev=stddev, ops=1 / mean, median=median, q1=q1, q3=q3, iqr=q3 - q1)

    def __getattr__(self, name: str) -> Any:
        if name == "stats":
            return self
        if name not in self:
            raise AttributeError(f"perfnb's benchmark fixture has no statistic {name!r}")
        return self[name]


class Benchmark:
    """The ``benchmark`` fixture.

    Each use is one check; perfnb chooses the rounds, and the test sees one call.
    """

    disabled, has_error, skipped = False, False, False
    enabled = True

    def __init__(self, item: pytest.Item) -> None:
        callspec, marker = getattr(item, "callspec", None), item.get_closest_marker("benchmark")
        self._item, self._settings = item, dict(marker.kwargs) if marker else {}
        for key in self._settings:
            choose("argument of the benchmark marker", key, _MARKER_KEYS)
        self.name, self.fullname, self.group = item.name, item.nodeid, self._settings.get("group")
        self.param: str | None = callspec.id if callspec else None
        self.params: dict[str, Any] | None = callspec.params if callspec else None
        self.extra_info: dict[str, Any] = {}
        self.stats: Stats | None = None
        self.undo = ExitStack()
        self._is_used = False

    def __call__(self, function_to_benchmark: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        return self._measure(function_to_benchmark, args, kwargs, may_repeat=True)

    def pedantic(
        self,
        target: Callable[..., Any],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        setup: Callable[[], Any] | None = None,
        teardown: Callable[..., Any] | None = None,
        rounds: int = 1,
        warmup_rounds: int = 0,
        iterations: int = 1,
    ) -> Any:
        """Measure as pytest-benchmark's ``pedantic`` does, but run ``setup`` and ``teardown`` once.

        Each rerun starts from the state that ``setup`` left.
        """
        __tracebackhide__ = True
        counts = {"iterations": (iterations, 1), "rounds": (rounds, 1), "warmup_rounds": (warmup_rounds, 0)}
        for name, (count, least) in counts.items():
            if not isinstance(count, int) or count < least:
                raise UsageError(f"{name} must be a whole number, {least} or more")
        if iterations > 1 and setup:
            raise UsageError("a setup function allows only one iteration")
        if made := setup and setup():
            if args or kwargs:
                raise TypeError("give no args or kwargs when setup returns the arguments")
            args, kwargs = made
        # A test that asks for repeated calls with no set-up between them implies that repeating is harmless.
        may_repeat = rounds * iterations + warmup_rounds > 1 and not (setup or teardown)
        result = self._measure(target, args, kwargs or {}, may_repeat=may_repeat)
        if teardown:
            teardown(*args, **(kwargs or {}))
        return result

    def weave(self, target: Any, **settings: Any) -> None:
        """Measure the test's next call of ``target``. As in pytest-benchmark, it needs aspectlib."""
        weave = __import__("aspectlib").weave
        self.undo.callback(weave(target, lambda function: _measuring(self, function), **settings).rollback)

    patch = weave

    def _measure(
        self,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        *,
        may_repeat: bool,
    ) -> Any:
        __tracebackhide__ = True
        if self._is_used:
            raise UsageError("the benchmark fixture can be used only once in a test")
        self._is_used = True
        if inspect.iscoroutinefunction(function):
            raise UsageError("benchmark does not await an async function; pass one that runs it in a loop")
        call = partial(function, *args, **kwargs) if args or kwargs else function
        if inspect.isgeneratorfunction(function):  # the test asks for the cost of making the generator
            call = partial(lambda made: made(), call)
        options: dict[str, object] = {"repeat": may_repeat}
        if float(self._settings.get("max_time", 0)) > DEFAULT_SECONDS:
            options["max_time"] = f"{float(self._settings['max_time'])}s"
        if marker := self._item.get_closest_marker("perfnb"):
            options |= ({"repeat": False} if marker.kwargs.get("once") else {}) | dict(marker.kwargs)
        name, values = self._item.nodeid.partition("::")[2] or self._item.name, list[Any]()
        with ExitStack() as stack:
            asked = self._item.config.getoption("benchmark_disable_gc", False)
            if self._settings.get("disable_gc", asked) and gc.isenabled():
                gc.disable()
                stack.callback(gc.enable)
            report = measure_in_test(self._item, name, {name: call}, options, named=False, show=values.append)
        self.stats = Stats(report.evidence.checks[0])
        return values[0] if values else None


def _measuring(benchmark: Benchmark, function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a function so that calling it measures it. Unlike a ``partial``, it binds ``self`` as a method."""
    return lambda *args, **kwargs: benchmark(function, *args, **kwargs)


class BenchmarkFixtures:
    """Provides the ``benchmark`` fixture. It is registered last, to override pytest-benchmark's."""

    @pytest.fixture
    def benchmark(self, request: pytest.FixtureRequest) -> Iterator[Benchmark]:
        # Where pytest-benchmark is installed, it refuses a fixture that is not of its class.
        theirs = getattr(sys.modules.get("pytest_benchmark.fixture"), "BenchmarkFixture", None)
        fixture = (type("Benchmark", (Benchmark, theirs), {}) if theirs else Benchmark)(request.node)
        with fixture.undo:
            yield fixture

    @pytest.fixture
    def benchmark_weave(self, benchmark: Benchmark) -> Callable[..., None]:
        return benchmark.weave
