"""Running ``%%perftune`` in one shell."""

from __future__ import annotations

import sys
from dataclasses import replace
from typing import Any, NamedTuple

from perfnb.api.progress import ProgressBar
from perfnb.api.project import Project
from perfnb.api.tuning import Searched, run_job
from perfnb.ipython.cells import split_cell, to_python
from perfnb.ipython.compiling import check_compared_names, compile_part
from perfnb.ipython.flags import Flags, parse_tune_flags
from perfnb.ipython.lifecycle import (
    UsageError,
    deferring_interrupts,
    deliver_report,
    raise_deferred_interrupt,
    with_plain_errors,
)
from perfnb.ipython.location import project_of
from perfnb.model import errors
from perfnb.model.errors import suggest
from perfnb.sandbox.bytecode import mentions
from perfnb.sandbox.walk import Walk
from perfnb.state.slots import Binding
from perfnb.timing.driving import finish_without_loop
from perfnb.tuning.job import Job
from perfnb.tuning.options import make_job
from perfnb.tuning.subjects import CellSubject, Temporaries

_READ_ANY = ("eval", "exec", "globals", "locals", "vars")


class _PreparedSearch(NamedTuple):
    flags: Flags
    job: Job
    project: Project
    bar: ProgressBar


def run_tuning(shell: Any, line: str, body: str) -> None:
    tuning = _prepare(shell, line, body)
    if tuning.job.awaits:
        raise UsageError("a search can await only at the top level of a cell, outside any other magic")
    with deferring_interrupts(shell):
        _finish(shell, tuning, finish_without_loop(run_job(tuning.job, tuning.project)))


async def run_awaiting(shell: Any, line: str, body: str) -> None:
    tuning = _prepare(shell, line, body)
    with deferring_interrupts(shell) as shield:
        _finish(shell, tuning, await run_job(tuning.job, tuning.project))
    await raise_deferred_interrupt(shell, shield)


def _prepare(shell: Any, line: str, body: str) -> _PreparedSearch:
    return with_plain_errors(shell, lambda: _plan(shell, line, body))


def _plan(shell: Any, line: str, body: str) -> _PreparedSearch:
    scope = shell.user_ns
    flags, axes, keywords = parse_tune_flags(line, scope, lambda text: str(shell.var_expand(text)))
    typed, python = to_python(shell, line, body, magic="perftune")
    cell = split_cell(shell, typed, python, is_statement=False, timed_marker=True)
    if len(cell.variants) > 1:
        raise errors.UsageError(
            "%%perftune does not take variant markers; use a parameter to choose between the variants"
        )
    (part,) = cell.variants
    if not part.statements:
        raise errors.UsageError("%%perftune needs some code to time")
    name = flags.name or f"cell {shell.displayhook.prompt_count}"
    subject = CellSubject(
        compile_part(shell, cell.filename, part, name, scope, visible=True, compared=True),
        cell.setup and compile_part(shell, cell.filename, cell.setup, "set-up", scope),
        Temporaries.of([*(cell.setup.statements if cell.setup else ()), *part.statements], axes),
    )
    job = make_job(name, subject, axes, keywords, scope, flags.options)
    _check_parameters_are_used(subject, job)
    check_compared_names(job.options, (subject.setup, subject.timed), scope)
    bar = ProgressBar(shell, name, quiet=flags.quiet)

    def show(value: Any) -> None:
        if value is not None and not cell.silent and shell.ast_node_interactivity != "none":
            sys.displayhook(value)

    return _PreparedSearch(flags, replace(job, show=show, progress=bar.update), project_of(shell), bar)


def _check_parameters_are_used(subject: CellSubject, job: Job) -> None:
    """Refuse a parameter that is misspelt or overwritten, since all configurations would then be the same."""
    parts = [part for part in (subject.setup, subject.timed) if part]
    unread = set(job.space.axes)
    for part in parts:
        for name in sorted(unread & part.names.overwritten):
            raise errors.UsageError(
                f"the cell overwrites the parameter {name} before reading it; remove that assignment"
            )
        unread -= {name for code in part.codes for name in mentions(code).loads}
    if not unread:
        return
    walk = Walk()
    try:  # the notebook's functions may read them
        for part in parts:
            part.add_to(walk)
        for values in job.space.axes.values():
            for function in () if isinstance(values, range) else filter(callable, values):
                walk.add_callable(function)
        walk.run()
        read = {slot.name for slot in walk.slots if isinstance(slot, Binding) and slot.is_input}
        is_open = walk.blockers or any(name in text for text in walk.strings for name in unread)
        is_open = is_open or not walk.libraries.isdisjoint(f"builtins.{name}" for name in _READ_ANY)
    finally:
        walk.close()
    for name in () if is_open else sorted(unread - read):
        raise errors.UsageError(f"the cell never reads the parameter {name}{suggest(name, read)}")


def _finish(shell: Any, tuning: _PreparedSearch, searched: Searched) -> None:
    report, error = searched
    tuning.bar.finish(report)
    deliver_report(
        shell, tuning.flags, report, UsageError(str(error)) if isinstance(error, errors.UsageError) else error
    )
