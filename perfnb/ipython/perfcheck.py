"""Running ``%%perfcheck`` in one shell, which remembers its named cells for ``--vs``."""

from __future__ import annotations

import ast
import inspect
import os
import sys
from dataclasses import replace
from typing import Any, NamedTuple

from perfnb.api.project import Project
from perfnb.api.running import Finished, run_plan
from perfnb.checks.past_runs import PastRun
from perfnb.checks.plan import Plan
from perfnb.ipython.cells import Cell, split_cell, to_python
from perfnb.ipython.compiling import check_compared_names, compile_part
from perfnb.ipython.display import CheckDisplay
from perfnb.ipython.flags import Flags, parse_flags
from perfnb.ipython.lifecycle import (
    UsageError,
    deferring_interrupts,
    deliver_report,
    raise_deferred_interrupt,
    with_plain_errors,
)
from perfnb.ipython.location import project_of
from perfnb.model.errors import suggest
from perfnb.model.reasons import Kind, Reason, because
from perfnb.timing.driving import finish_without_loop


class NamedCell(NamedTuple):
    """A named cell that has run. It holds code only, never the user's objects."""

    cell: Cell
    side_effect: Reason | None
    setup_is_repeatable: bool
    awaits: bool
    past_run: PastRun | None


class PreparedCheck(NamedTuple):
    flags: Flags
    cell: Cell
    plan: Plan
    project: Project
    display: CheckDisplay
    returned: list[Any]
    """The statement's value, for the line magic to return."""
    pid: int


class CheckMagic:
    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._named_cells: dict[str, NamedCell] = {}

    def run(self, line: str, body: str | None, local_ns: dict[str, Any] | None) -> Any:
        check = self._prepare(line, body, local_ns)
        if check.plan.awaits:
            raise UsageError("a check can await only at the top level of a cell, outside any other magic")
        with deferring_interrupts(self._shell):
            return self._finish(check, finish_without_loop(run_plan(check.plan, check.project)))

    async def run_awaiting(self, line: str, body: str | None) -> Any:
        check = self._prepare(line, body, None)
        with deferring_interrupts(self._shell) as shield:
            value = self._finish(check, await run_plan(check.plan, check.project))
        await raise_deferred_interrupt(self._shell, shield)
        return value

    def awaits(self, line: str, body: str | None = None) -> bool:
        """Whether the check will need the event loop. Mistakes are left for ``run`` to report."""
        if "--vs" in line and any(
            earlier.awaits and name in line for name, earlier in self._named_cells.items()
        ):
            return True
        if not any(word in (line if body is None else body) for word in ("await", "async")):
            return False
        try:
            code = (
                line
                if body is not None
                else parse_flags(line, has_statement=True, expand=self._expand).statement
            )
            python = to_python(self._shell, code, body)[1]
            compiled = compile(python, "<cell>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
        except (SyntaxError, ValueError):
            return False
        return bool(self._shell.autoawait and compiled.co_flags & inspect.CO_COROUTINE)

    def _prepare(self, line: str, body: str | None, local_ns: dict[str, Any] | None) -> PreparedCheck:
        return with_plain_errors(self._shell, lambda: self._plan(line, body, self._scope(local_ns)))

    def _scope(self, local_ns: dict[str, Any] | None) -> dict[str, Any]:
        """The namespace to run in.

        Inside a function it is a new one, so that comprehensions see the locals too.
        """
        own: dict[str, Any] = self._shell.user_ns
        return own if local_ns is None or local_ns is own else {**own, **local_ns}

    def _plan(self, line: str, body: str | None, local_ns: dict[str, Any]) -> PreparedCheck:
        shell = self._shell
        flags = parse_flags(line, has_statement=body is None, expand=self._expand)
        if body is None and not flags.statement:
            raise UsageError("%perfcheck needs a statement; for a whole cell, start it with %%perfcheck")
        typed, python = to_python(shell, flags.statement if body is None else line, body)
        cell = split_cell(shell, typed, python, is_statement=body is None)
        name = flags.name or f"cell {shell.displayhook.prompt_count}"
        compared = len(cell.variants) > 1 or flags.vs is not None
        variants = tuple(
            compile_part(
                shell,
                cell.filename,
                part,
                part.name or name,
                local_ns,
                visible=part is cell.variants[-1],
                compared=compared,
            )
            for part in cell.variants
        )
        if flags.options.expect and len(variants) < 2 and flags.vs is None:
            raise UsageError("--expect needs a baseline: add `# variant: NAME` markers, or give --vs NAME")
        display = CheckDisplay(shell, name, quiet=flags.quiet)
        returned: list[Any] = []

        def show(value: Any) -> None:
            if cell.silent or value is None:
                return
            if body is None:
                returned.append(value)
            elif shell.ast_node_interactivity != "none":
                sys.displayhook(value)

        plan = Plan(
            name,
            flags.options,
            variants,
            setup=cell.setup and compile_part(shell, cell.filename, cell.setup, "set-up", local_ns),
            named=flags.name is not None,
            show=show,
            progress=display.progress,
        )
        plan = plan if flags.vs is None else self._with_baseline(plan, flags.vs, local_ns)
        check_compared_names(plan.options, (plan.setup, plan.earlier, *plan.variants), local_ns)
        project = project_of(shell)
        return PreparedCheck(flags, cell, project.shape(plan), project, display, returned, os.getpid())

    def _with_baseline(self, plan: Plan, name: str, local_ns: dict[str, Any]) -> Plan:
        if name not in self._named_cells:
            known = (
                f"; the named cells so far are {', '.join(self._named_cells)}" if self._named_cells else ""
            )
            hint = (
                suggest(name, self._named_cells)
                or known
                or f"; name one with `%%perfcheck {name}` and run it first"
            )
            raise UsageError(f"--vs {name}: no cell of that name has run{hint}")
        cell, side_effect, setup_is_repeatable, _, past_run = self._named_cells[name]
        if side_effect and not plan.options.repeat:
            cause = because(Kind.NEEDS_REPEAT, because(Kind.HAD_SIDE_EFFECTS, side_effect))
            return replace(plan, no_baseline=because(Kind.BASELINE_NOT_RERUN, cause, subject=name))
        label = f"{name} (earlier)" if any(variant.name == name for variant in plan.variants) else name
        setup = cell.setup if setup_is_repeatable else None
        return replace(
            plan,
            earlier=compile_part(
                self._shell, cell.filename, cell.variants[-1], label, local_ns, compared=True
            ),
            earlier_run=past_run,
            earlier_setup=setup and compile_part(self._shell, cell.filename, setup, "set-up", local_ns),
        )

    def _finish(self, check: PreparedCheck, finished: Finished) -> Any:
        flags, (report, outcome, error) = check.flags, finished
        if os.getpid() == check.pid:
            check.display.finish(report)
        else:  # a child that the cell forked: the card and the exports are its parent's
            report, flags = None, flags._replace(exports=())
        if outcome is not None and flags.name:
            awaits = any(part.rerun.awaits for part in (check.plan.setup, check.plan.variants[-1]) if part)
            self._named_cells[flags.name] = NamedCell(
                check.cell, outcome.side_effect, outcome.setup_is_repeatable, awaits, outcome.past_run
            )
        deliver_report(self._shell, flags, report, error)
        return check.returned[0] if check.returned else None

    def _expand(self, text: str) -> str:
        return str(self._shell.var_expand(text))
