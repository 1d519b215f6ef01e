"""The ``perfnb`` command. Each subcommand imports what it needs, so that ``--help`` is instant."""

from __future__ import annotations

import io
import os
import shlex
import sys
from argparse import Namespace
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from perfnb.cli.arguments import comparison_options, parse_arguments, run_options
from perfnb.config.timeout import timeout_seconds
from perfnb.model.errors import PerfnbError, UsageError
from perfnb.model.selection import is_selected

if TYPE_CHECKING:
    from perfnb.api.project import Project
    from perfnb.gate.run import GateRun
    from perfnb.model.check import Check, Evidence, Status

PASSED, FAILED, COULD_NOT = 0, 1, 2


def main(arguments: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")  # a console that lacks µ or × must not fail the gate
    try:
        options = parse_arguments(arguments)
        commands = {"check": _check, "profile": _profile, "run": _run, "report": _report, "doctor": _doctor}
        return commands[options.command](options)
    except PerfnbError as error:
        print(f"perfnb: {error}", file=sys.stderr)
    except KeyboardInterrupt:
        print("perfnb: interrupted", file=sys.stderr)
    return COULD_NOT


def _doctor(options: Namespace) -> int:
    if options.gpu_selftest != (options.output is not None):
        raise UsageError("--gpu-selftest and -o DIR must be given together")
    if options.gpu_selftest:
        from perfnb.cli.selftest.main import run_selftest

        return run_selftest(options.output)
    from perfnb.cli.doctor import examine

    for line in examine():
        _say(line)
    return PASSED


def _check(options: Namespace) -> int:
    from perfnb.kernels.kernel import KernelSettings

    is_selected("", options.select)  # a bad expression stops the run here
    gate = _gate(options, options.paths)
    limit = timeout_seconds(options.timeout)
    gate.kernel = KernelSettings(options.kernel, limit, _progress, select=options.select)
    gate.comparison = comparison_options(options)
    return _finish(gate.run(options.paths), options, gate.projects.values())


def _profile(options: Namespace) -> int:
    from perfnb.kernels.kernel import KernelSettings
    from perfnb.profiling.notebook import profile_notebook
    from perfnb.report.export import check_profile_destination

    _check_outputs(options, options.paths)
    for path in options.output:
        check_profile_destination(path, has_stacks=options.flamegraph)
    settings = KernelSettings(options.kernel, timeout_seconds(options.timeout), _profile_progress)
    return _finish_profile(
        profile_notebook(options.paths[0], settings, flamegraph=options.flamegraph), options
    )


def _profile_progress(cell: str) -> None:
    """Show a profile's progress.

    A log gets a line for each cell, since nothing else is printed until the end.
    """
    if sys.stderr.isatty():
        _progress(f"Profiling {cell}")
    else:
        print(f"Profiling {cell}", file=sys.stderr, flush=True)


def _finish_profile(evidence: Evidence, options: Namespace) -> int:
    from perfnb.model.record import printable_live
    from perfnb.report.text import evidence_text

    _say(evidence_text(printable_live(evidence)))
    is_saved = _save_reports(evidence, options.output)
    return PASSED if is_saved and not evidence.problems else COULD_NOT


def _save_reports(evidence: Evidence, paths: Sequence[Path], failing: set[Status] | None = None) -> bool:
    """Say of each file where it went, or why it was not written. Returns whether all were."""
    from perfnb.report.export import save

    is_saved = True
    for path in paths:
        try:
            save(evidence, path, failing)
            _say(f"Report: {path.resolve()}")
        except PerfnbError as error:  # still write the other files, which would otherwise need another run
            print(f"perfnb: {error}", file=sys.stderr)
            is_saved = False
    return is_saved


def _run(options: Namespace) -> int:
    from msgspec.structs import replace

    from perfnb.checks.command import measure_command
    from perfnb.config.options import check_name
    from perfnb.model.check import Finding

    command = options.program[options.program[:1] == ["--"] :]
    if not command:
        raise UsageError("give a command, as in: perfnb run --budget 'syscalls<200' -- ls -l")
    name = check_name("check", options.name or Path(command[0]).name)
    limits = run_options(options)
    gate = _gate(options, ())
    project = gate.project_at(Path.cwd())
    measurement, status = measure_command(command, name, limits)
    ending = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
    failure = Finding("exit status", "fail", f"the command {ending}", name, float(status), 0.0)
    gate.add_measurement(
        project, replace(measurement, named=options.name is not None), (failure,) if status else ()
    )
    return _finish(gate.finish(shlex.join(command)), options, [project])


def _report(options: Namespace) -> int:
    from perfnb.api.loading import load

    _check_outputs(options, options.paths)
    evidence = load(options.paths[0]).evidence
    if evidence.profile and not evidence.checks:
        return _finish_profile(evidence, options)
    for check in evidence.checks:
        _show(check)
    return _finish(evidence, options, ())


def _gate(options: Namespace, inputs: Sequence[Path]) -> GateRun:
    from perfnb.gate.run import GateRun

    _check_outputs(options, inputs)
    return GateRun(options.config, options.update, on_check=_show, say=_say)


def _check_outputs(options: Namespace, inputs: Sequence[Path]) -> None:
    from perfnb.report.export import check_destination

    for path in map(check_destination, options.output):
        if any(path.resolve() == source.resolve() for source in inputs):
            raise UsageError(f"{path} is also an input; write the report to another file")


def _finish(evidence: Evidence, options: Namespace, projects: Collection[Project]) -> int:
    from perfnb.model.check import failing_statuses
    from perfnb.model.record import printable_live
    from perfnb.report.text import closing_text

    _say(closing_text(printable_live(evidence)))
    failing = failing_statuses(strict=options.strict, allow_unmeasured=options.allow_unmeasured)
    configured = (
        Path(project.config.report_dir or project.config.root) / f"perfnb-report{suffix}"
        for project in projects
        for suffix in project.config.report_suffixes
    )
    paths = (*configured, *options.output)
    for path in paths:
        if any(_is_golden(path, project) for project in projects):
            raise UsageError(f"{path} is a golden trace, which only --update writes")
    is_saved = _save_reports(evidence, paths, failing)
    if evidence.problems or not is_saved:
        return COULD_NOT
    found = {finding.status for check in evidence.checks for finding in check.findings}
    return FAILED if found & failing else PASSED


def _is_golden(path: Path, project: Project) -> bool:
    return path.suffix == ".json" and any(
        path.resolve() == golden.resolve() for golden, _ in project.goldens()
    )


def _show(check: Check) -> None:
    from perfnb.model.record import printable_live
    from perfnb.report.text import check_text

    _say(check_text(printable_live(check)) + "\n")


def _say(text: str) -> None:
    from perfnb.model.live_text import as_live
    from perfnb.render.escaping import escape_controls

    _progress("")
    try:
        print(escape_controls(as_live(text)), flush=True)
    except BrokenPipeError:  # as after `| head`; the reports and the exit status are still wanted
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), sys.stdout.fileno())


def _progress(text: str) -> None:
    if sys.stderr.isatty():
        print(f"\r\x1b[K{text}", end="", file=sys.stderr, flush=True)
