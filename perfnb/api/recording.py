"""One traced run of a ``with`` block."""

from __future__ import annotations

import ast
import linecache
import sys
from contextlib import ExitStack
from types import FrameType
from typing import Any

from msgspec.structs import replace

from perfnb.api.flamegraphs import KEPT_FOR_SYSCALLS
from perfnb.api.project import Project
from perfnb.api.report import Report
from perfnb.api.reporting import make_report
from perfnb.collect.host import describe_machine
from perfnb.collect.pausing import unobserved
from perfnb.collect.stacks.capture import Capture
from perfnb.collect.syscalls.tracer import SyscallTracer
from perfnb.config.help import takes
from perfnb.config.options import check_name, make_options
from perfnb.config.table import only, options_of
from perfnb.model.errors import PerfnbError, UsageError
from perfnb.model.measurement import Measurement, Source, Variant, timestamp
from perfnb.model.options import Options
from perfnb.model.reasons import Kind, Reason
from perfnb.model.samples import Samples
from perfnb.render.reasons import explain
from perfnb.timing.instruments import missing_collectors
from perfnb.timing.observe import Probe
from perfnb.timing.stacks import (
    SAMPLED_ONCE,
    WENT_TO_PY_SPY,
    Profiles,
    finish_capture,
    why_only_run_is_not_sampled,
)

_OPTIONS = options_of("record", Options)


class Recording:
    """A context manager that traces its block. :func:`record` makes one."""

    def __init__(self, name: str | None, options: Options) -> None:
        self._name, self._named = "recording" if name is None else check_name("check", name), name is not None
        self._project = Project.around()
        configured = self._project.options_for(self._name, replace(options, once=True), named=self._named)
        self._options = replace(configured, once=options.once)
        self._report: Report | None = None
        self._probe: Probe | None = None

    @property
    def report(self) -> Report:
        """The block's :class:`Report`.

        Raises:
            PerfnbError: The block has not ended, or it ended with an exception.
        """
        if self._report is None:
            raise PerfnbError("there is no report until the with block has ended without an exception")
        return self._report

    def __enter__(self) -> Recording:
        """Start tracing.

        Returns:
            This recording.

        Raises:
            UsageError: It is running already.
        """
        if self._probe is not None:
            raise UsageError("this recording is already running")
        caller, server = sys._getframe(1), self._project.server
        self._report, self._source = None, _block_source(caller)
        self._capture, tracer, self._pause = None, None, ExitStack()
        try:
            self._pause.enter_context(unobserved())
            if server and self._pause.enter_context(server.recording(self._name)):
                self._options = replace(self._options, trace=(), flamegraph=False)
            options, self._capture = self._options, self._sample(caller)
            if "syscalls" in options.trace and not self._capture:
                tracer = SyscallTracer(options.trace_limit)
            probe = Probe(tracer, options.trace, samples_lines=bool(options.trace))
            probe.prepare([caller.f_code])
            self._probe = probe
            probe.start()
        except BaseException:
            if tracer:
                tracer.close()
            if self._capture:
                self._capture.close()
            self._pause.close()
            raise
        return self

    def _sample(self, caller: FrameType) -> Capture | None:
        self._profiles = profiles = Profiles(self._options)
        if not self._options.flamegraph:
            profiles.cause = KEPT_FOR_SYSCALLS if self._project.config.profiling.flamegraphs else None
            return None
        profiles.cause = why_only_run_is_not_sampled(self._options)
        if profiles.cause:
            return None
        return profiles.start_in(caller.f_code, self._source)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        """Stop tracing, and make the report unless the block raised. An exception is never swallowed."""
        probe, self._probe = self._probe, None
        assert probe is not None
        try:
            probe.stop()
            seen = probe.finish()
            if self._capture and kind is None:
                self._profiles.keep(0, finish_capture(self._capture, self._name, 1, seen.run.seconds))
        finally:
            if self._capture:
                self._capture.close()
            if probe.tracer:
                probe.tracer.close()
            self._pause.close()
        if kind is None:
            gpu = None if isinstance(seen.gpu.trace, str) else seen.gpu.trace
            profile = self._profiles.found.get(0)
            lines = seen.lines.profile(self._source) if seen.lines else None
            unmeasured = missing_collectors(self._options, probe.tracer, seen.gpu.trace)
            if self._capture:
                unmeasured.setdefault("syscalls", WENT_TO_PY_SPY)
            if self._profiles.cause:
                unmeasured["flamegraph"] = self._profiles.cause
            measurement = Measurement(
                name=self._name,
                created=timestamp(),
                machine=describe_machine(),
                options=self._options,
                setup=None,
                variants=(
                    Variant(
                        self._name, self._source, seen.run, None, seen.memory, None, gpu, profile, lines=lines
                    ),
                ),
                samples=Samples(),
                named=self._named,
                ran_once=(explain(Reason(Kind.RECORDING)),),
                unmeasured=unmeasured,
                notes=(SAMPLED_ONCE,) if self._capture else (),
            )
            self._report = make_report(self._project, measurement)


@takes(_OPTIONS)
def record(name: str | None = None, **options: Any) -> Recording:
    """Trace a block of code as it runs, once.

    >>> with perfnb.record("load", budgets=["syscalls.read<100"]) as recording:
    ...     data = load()
    >>> recording.report.syscalls

    With ``flamegraph`` or ``native``, py-spy samples the block in place of the syscall tracer.

    Args:
        name: The check's name, which selects its configured budgets and its golden trace.

    Returns:
        A :class:`Recording`, for a ``with`` statement.

    Raises:
        UsageError: An option is wrong, or needs more than one run.
        FormatError: The project's config file cannot be read.
    """
    validated = make_options(options)
    for key in options.keys() - only(options, _OPTIONS).keys():
        raise UsageError(f"a recording is one run, so {key} does not apply; use perfnb.check")
    return Recording(name, validated)


def _block_source(frame: FrameType) -> Source | None:
    lines = linecache.getlines(frame.f_code.co_filename, frame.f_globals)
    try:
        blocks = [node for node in ast.walk(ast.parse("".join(lines))) if isinstance(node, ast.With)]
    except (SyntaxError, ValueError):
        return None
    for block in blocks:
        if block.lineno <= frame.f_lineno < max(block.body[0].lineno, block.lineno + 1):
            return Source.of("".join(lines[block.lineno - 1 : block.end_lineno]).rstrip("\n"), block.lineno)
    return None
