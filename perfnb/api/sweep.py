"""A sweep over input size: one whole check at each size, then more where the lead changes."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from msgspec import structs

from perfnb.api.functions import deliver, measured
from perfnb.api.project import Project
from perfnb.api.report import Report
from perfnb.api.reporting import make_report
from perfnb.api.running import without_own_frames
from perfnb.checks.plan import Plan
from perfnb.config.help import takes
from perfnb.config.options import CHECK_OPTIONS, check_name
from perfnb.judge.verdict import judge
from perfnb.model.cases import Size, Step, Sweep, size_text
from perfnb.model.check import Finding
from perfnb.model.errors import UsageError
from perfnb.model.exceptions import described
from perfnb.model.measurement import Measurement
from perfnb.model.options import Options
from perfnb.model.units import counted
from perfnb.sandbox.workload import Workload, function_workload
from perfnb.tables.crossovers import find_crossovers, next_size
from perfnb.tables.options import StatedWork, check_sizes, check_step, table_options, whole
from perfnb.tables.steps import lasting_findings, merged_findings, step_of, wrong_results


@takes(CHECK_OPTIONS)
def sweep(
    variants: Mapping[str, Callable[..., Any]],
    sizes: Iterable[float],
    inputs: Callable[[Any], Any] | None = None,
    name: str | None = None,
    *,
    label: str = "size",
    refine: int = 6,
    multiple_of: float | None = None,
    warmup: int | str = 0,
    progress: Callable[[str], object] | None = None,
    **options: Any,
) -> Report:
    """Compare functions at each of several sizes, and find where one overtakes another.

    >>> perfnb.sweep({"cpu": f, "gpu": g}, [10**3, 10**5, 10**7], np.random.rand).crossovers

    The options apply at each size. ``flops`` and ``bytes`` take a number, a function of the size, or a dict
    of those by variant.

    Args:
        variants: The functions, by name. The first is the baseline.
        sizes: Two or more numbers above zero.
        inputs: Makes the functions' argument from a size, and is not timed. A tuple is passed as several
            arguments. Without ``inputs``, the functions are called with the size.
        name: The check's name, which selects its configured budgets and its golden trace.
        label: What the card calls the size.
        refine: The most sizes to add, to narrow the crossovers.
        multiple_of: Added sizes are multiples of this. Without it, they are whole if ``sizes`` are.
        warmup: The untimed calls of each function: a number, or a time such as "50ms".
        progress: Called with a line of text before each size.

    Returns:
        The :class:`Report`, with the frames ``sweep`` and ``crossovers``.

    Raises:
        UsageError: An argument or an option is wrong.
        FormatError: The project's config file cannot be read.
        BaseException: Whatever the code raises, or an interrupt, with what had been found as ``report``.
    """
    if not isinstance(variants, Mapping) or not variants or not all(map(callable, variants.values())):
        raise UsageError('sweep takes a dict of functions, as in {"cpu": f, "gpu": g}')
    for keyword, function in (("inputs", inputs), ("progress", progress)):
        if function is not None and not callable(function):
            raise UsageError(f"{keyword} takes a function of one argument, not {type(function).__name__}")
    names, chosen = [check_name("variant", key) for key in variants], check_sizes(sizes)
    validated, work = table_options(options, names, "all", warmup)
    if validated.expect and len(names) < 2:
        raise UsageError("expect needs a baseline to compare with; give two or more functions")
    title, label = (
        check_name("check", " vs ".join(names) if name is None else name),
        check_name("size", label),
    )
    most, unit = whole("refine", refine, 0, "sizes"), check_step(multiple_of, chosen)
    for size in chosen:
        for stated in work:
            stated.given(size)  # so that a mistake shows before anything has run
    project = Project.around()
    project.options_for(title, validated, named=name is not None)
    run = _Run(
        title, name is not None, dict(variants), chosen, inputs, validated, work, project, label, progress
    )
    error: BaseException | None
    try:
        error = run.chosen_sizes() or run.narrow(most, unit)
    except KeyboardInterrupt as interrupt:
        error = without_own_frames(interrupt)
    report = run.report(error)
    if error is not None:
        kept = (
            "; the results so far are in the exception's `report`, as in sys.last_value.report"
            if report
            else ""
        )
        error.add_note(f"perfnb.sweep stopped at {run.place}{kept}")
    return deliver(report, error)


@dataclass
class _Run:
    name: str
    named: bool
    functions: dict[str, Callable[..., Any]]
    sizes: tuple[Size, ...]
    inputs: Callable[[Any], Any] | None
    options: Options
    work: list[StatedWork]
    project: Project
    label: str
    progress: Callable[[str], object] | None
    place: str = "its start"
    _done: list[tuple[Step, list[Finding], Measurement | None]] = field(default_factory=list)
    """The finished sizes. Only requested ones keep their measurement, and only until a larger one has one."""
    _refusals: list[Finding] = field(default_factory=list)

    def chosen_sizes(self) -> BaseException | None:
        for size in self.sizes:
            if error := self._measure(size, refined=False):
                return error
        return None

    def narrow(self, most: int, multiple_of: Size | None) -> BaseException | None:
        for _ in range(most):
            size = next_size([step for step, _, _ in self._done], multiple_of)
            error = None if size is None else self._measure(size, refined=True)
            if isinstance(error, Exception):  # the user never asked for this size, so it costs them nothing
                message = (
                    f"narrowing stopped at {self.place}, which raised {described(error)}; "
                    "give multiple_of for sizes that the code accepts, or refine=0"
                )
                self._refusals.append(Finding("sweep", "warn", message))
                return None
            if size is None or error:
                return error
        return None

    def report(self, error: BaseException | None) -> Report | None:
        if not self._done:
            return None
        *smaller, (_, _, largest) = done = sorted(self._done, key=lambda each: each[0].size)
        assert largest is not None
        steps = tuple(step for step, _, _ in done)
        extra = [
            *merged_findings({step.size: found for step, found, _ in smaller}, self.label),
            *self._refusals,
        ]
        if isinstance(error, Exception):
            message = f"it stopped at {self.place}, which raised {described(error)}"
            extra.append(Finding("sweep", "unmeasured", message))
        measurement = structs.replace(
            largest,
            sweep=Sweep(self.sizes, steps, find_crossovers(steps), self.label),
            interrupted=error is not None and not isinstance(error, Exception),
            # A stored trace is that of the last size, and a smaller one must not replace it.
            options=largest.options
            if error is None
            else structs.replace(largest.options, update_golden=False),
        )
        return make_report(self.project, measurement, tuple(extra))

    def _measure(self, size: Size, *, refined: bool) -> BaseException | None:
        self.place = f"{self.label} {size_text(size)}"
        try:
            if self.progress:
                self.progress(f"{'narrowing' if refined else 'measuring'} at {self.place}")
            measurement, error = measured(self._plan(size))
        except Exception as failure:
            return without_own_frames(failure)
        if measurement is not None:
            check = judge(measurement, self.project.config)
            found = lasting_findings(check, refined=refined)
            # An interrupt before any sample leaves nothing worth a step, unless a result was wrong.
            if error is None or measurement.samples.runs or wrong_results(check):
                earlier = self._done if refined else [(step, said, None) for step, said, _ in self._done]
                latest = step_of(size, check, refined=refined), found, None if refined else measurement
                self._done = [*earlier, latest]
        return error

    def _plan(self, size: Size) -> Plan:
        made = size if self.inputs is None else self.inputs(size)
        arguments = made if type(made) is tuple else (made,)
        workloads = tuple(_workload(name, function, arguments) for name, function in self.functions.items())
        options = structs.replace(self.options, variant_work=tuple(each.given(size) for each in self.work))
        plan = self.project.shape(Plan(self.name, options, workloads, named=self.named))
        if size == self.sizes[-1]:
            return plan
        # Golden traces and flamegraphs describe the largest size.
        return replace(plan, time_limits={}, options=structs.replace(plan.options, flamegraph=False))


def _workload(name: str, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Workload:
    try:
        signature = inspect.signature(function, follow_wrapped=False)
    except (TypeError, ValueError):  # a builtin that does not say
        return function_workload(name, partial(function, *arguments))
    try:
        signature.bind(*arguments)
    except TypeError as error:
        raise UsageError(
            f"{name!r} cannot take {counted(len(arguments), 'argument')} ({error}); it is called with the "
            "size, or with the value that `inputs` returns (a tuple is unpacked)"
        ) from None
    return function_workload(name, partial(function, *arguments))
