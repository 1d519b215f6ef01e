"""What one variant's syntax says about its answers, and about the names that only lead to them."""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Iterable
from numbers import Number
from pathlib import PurePath

from perfnb.equivalence.clocks import timings
from perfnb.equivalence.dataflow import (
    DEFINITIONS,
    SHOWING,
    Dataflow,
    called_name,
    is_arithmetic,
    loads,
    nodes,
)
from perfnb.equivalence.shown import Shown, showing
from perfnb.equivalence.summaries import AxisWork, Summary, axis_work, step_of, summary_of
from perfnb.sandbox.workload import Workload

LAST_VALUE = -1
Source = str | int
"""A variable's name, the place of a recorded expression, or ``LAST_VALUE``."""
_MAX_LABEL = 40
_WRITING = re.compile("write|save|dump|export|sink|^to_|^tofile$")


class Code:
    def __init__(
        self, workload: Workload, read_by_calls: Collection[str], *, has_result: bool, has_files: bool
    ) -> None:
        """One that ``has_result`` ends in a value that can be compared. One that ``has_files`` wrote some."""
        self._has_files = has_files
        self.workload, statements = workload, workload.statements
        self.flow = Dataflow(statements, read_by_calls)
        self.shown, self.timings = showing(statements), timings(statements)
        self.ends_in_value = bool(self.shown.last) if statements else workload.has_value
        if has_files and statements and _may_write_file(statements[-1]):
            self.ends_in_value = False  # such as the number of characters that it wrote
        self.has_result = has_result and self.ends_in_value
        self.constants = self.flow.constants(arrays=_holding_data(loads(*statements), workload))
        self._helpers = self.flow.looped | self.flow.lookups | self.flow.handles
        self.scratch = self.flow.feeding(self._helpers | self.flow.constants())
        """The names that only serve to work out others, and rightly differ between variants."""
        self._recorded = self.shown.recorded()
        stored = (
            name
            for step in self.flow.steps
            if isinstance(step.node, ast.Assign | ast.AnnAssign)
            for name in sorted(step.writes & workload.names.bound)
        )
        self._private = [name for name in dict.fromkeys(stored) if name[0] == "_" and name.strip("_")]
        used = {name for step in self.flow.steps for name in step.reads - step.writes}
        self.private_ends = [
            name for name in self._private if name not in used | self.timings | self.constants
        ]
        """The names with a leading underscore that it works out, and from which it works out nothing else."""

    def source_of(self, node: ast.expr) -> Source:
        return LAST_VALUE if self.shown.last and node is self.shown.last.node else self._recorded.index(node)

    def node_of(self, source: Source) -> ast.expr | None:
        if isinstance(source, str):
            return ast.Name(source, ast.Load())
        return self._recorded[source] if source != LAST_VALUE else self.shown.last and self.shown.last.node

    def recipe(self, source: Source) -> list[str] | None:
        """The code that works it out. Empty where the syntax does not show that, and ``None`` for a size."""
        if (node := self.node_of(source)) is None:
            return []
        steps = self.flow.sources(self.flow.reads(node))
        if is_arithmetic(node) and all(step.writes <= self.constants for step in steps):
            return None if steps or not isinstance(node, ast.Name) else []
        return [*(ast.dump(step.node) for step in steps), ast.dump(node)]

    def leftovers(self, compared: Iterable[Source]) -> dict[Source, str]:
        """What it works out that goes into nothing that is compared, with labels."""
        compared, last = set(compared), self.shown.last if self.has_result else None
        read = self.flow.reads(*filter(None, map(self.node_of, compared)))
        read.update(*(step.reads for step in self.flow.steps if step.loop and step.reads & SHOWING))
        if self._has_files:
            read.update(*(step.reads for step in self.flow.steps if _may_write_file(step.node)))
        used = {name for step in self.flow.sources(read) for name in step.writes}.union(read)
        shown = [
            each.node
            for each in (*self.shown.printed, *filter(None, [last]))
            if self.source_of(each.node) not in compared and not self._only_shows(each, used)
        ]
        names = self.workload.names.assigned - used - self.timings - self.constants - set(loads(*shown))
        steps = [step for step in self.flow.steps if step.writes & names]
        ends = names - {name for step in steps for name in step.reads - step.writes}
        ordered = (name for step in steps for name in sorted(step.writes & (ends or names)))
        return {name: name for name in ordered} | {self.source_of(node): label_of(node) for node in shown}

    def summary(self, source: Source) -> Summary | None:
        """How it sums up variables that the variant works out, if that is all that it does."""
        node = self.node_of(source)
        variables = self.workload.names.assigned - self.timings - self.constants - self._helpers
        if node is None:
            return None
        if found := summary_of(self._spelt_out(node), variables):
            return found
        if (found := summary_of(self._spelt_out(node), self._private)) and found.kind == "check":
            return found
        name = getattr(node, "id", None)
        steps = [step for step in self.flow.steps if name in step.writes]
        read = set().union(*(step.reads for step in steps)) if name else set(loads(node))
        written = dict.fromkeys(each for step in self.flow.steps for each in sorted(step.writes))
        names = [each for each in written if each in read and each in variables and each != name]
        return step_of([step.node for step in steps] or [node], names)

    def formula(self, source: Source) -> ast.expr | None:
        node = self.node_of(source)
        return node and self._spelt_out(node)

    def axis_work(self, name: str) -> AxisWork | None:
        return axis_work([step.node for step in self.flow.steps if name in step.writes])

    def _spelt_out(self, node: ast.expr) -> ast.expr:
        """For a variable, the expression that it is last given, unless a loop or a later step changes it."""
        steps = [step for step in self.flow.steps if getattr(node, "id", None) in step.writes]
        match steps[-1].node if steps and not steps[-1].loop else None:
            case ast.Assign([ast.Name()], value) | ast.AnnAssign(ast.Name(), _, ast.expr() as value):
                return value
            case ast.Assign([ast.Tuple() | ast.List()], ast.Tuple() as value):
                return value
        return node

    def uncalled(self, other: Code) -> list[str]:
        """The functions and classes that it defines and never uses, unless the other defines them alike."""
        alike = {ast.dump(step.node) for step in other.flow.steps}
        defined = (step for step in self.flow.steps if isinstance(step.node, DEFINITIONS))
        used = {name for step in self.flow.steps for name in step.reads - step.writes}
        return [name for step in defined if ast.dump(step.node) not in alike for name in step.writes - used]

    def verdicts(self) -> set[str]:
        """The literals that it prints only under a condition, such as "not prime"."""
        prints = (step for step in self.flow.steps if step.reads & SHOWING)
        guarded = (step.node for step in prints if step.reads - self.flow.reads(step.node))
        literals = (node.value for node in nodes(*guarded) if isinstance(node, ast.Constant))
        return {text for text in literals if isinstance(text, str)}

    def _only_shows(self, shown: Shown, names: Collection[str]) -> bool:
        wholes = [preview.name for preview in shown.previews] or [getattr(shown.node, "id", None)]
        return isinstance(shown.node, ast.Constant) or all(n in names or n in self.constants for n in wholes)


def _may_write_file(node: ast.AST) -> bool:
    match node:
        case ast.Expr(ast.Call() as call):
            return bool(_WRITING.search(called_name(call) or ""))
    return False


def _holding_data(names: Iterable[str], workload: Workload) -> set[str]:
    """Those that hold more than a number, a text or a shape."""
    found = set()
    for name in set(names) - workload.names.overwritten:
        value = next((scope[name] for scope in workload.scopes if name in scope), None)
        parts = value if type(value) is tuple else [value]
        if not all(issubclass(type(each), Number | str | PurePath | None) for each in parts):
            found.add(name)
    return found


def label_of(node: ast.expr) -> str:
    text = ast.unparse(node)
    return text if len(text) <= _MAX_LABEL else text[: _MAX_LABEL - 1] + "…"
