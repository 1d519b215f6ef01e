"""The results that a cell's syntax shows, beyond its last value and the inputs that it changes in place."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from perfnb.equivalence.dataflow import DEFINITIONS, Dataflow, is_arithmetic, loads, nodes
from perfnb.equivalence.shown import showing
from perfnb.equivalence.summaries import summary_of
from perfnb.tuning.job import Job


class ImpliedResults:
    """Found from the syntax, so a tuned function has none. Nor has a search with a reference function."""

    def __init__(self, job: Job) -> None:
        timed, temporaries = job.subject.timed, job.subject.temporaries
        statements = () if job.oracle else timed.statements
        shown = showing(statements)
        variables = set(timed.names.assigned) - job.space.axes.keys() - temporaries.looped
        summary = shown.last and summary_of(shown.last.node, variables)
        self.terms = summary.names if summary else []
        """The variables of which the last value is only a total, an extreme or a check."""
        self.carried = sorted(variables & _read_first(statements) - timed.names.overwritten)
        """The inputs that it replaces, as in ``u = step(u)``."""
        calls = [each.node for each in shown.printed if _is_call(each.node)] if not shown.last else []
        kept = timed.names.assigned & temporaries.dependent - job.space.axes.keys()
        self.printed = {
            ast.unparse(node): shown.recorded().index(node) for node in calls if kept.isdisjoint(loads(node))
        }
        """Without a last value: the calls whose values it only prints, and their places in a recording."""

    @property
    def names(self) -> list[str]:
        return [*self.terms, *self.carried, *self.printed]


def _read_first(statements: Sequence[ast.stmt]) -> set[str]:
    """The names that are read before they are assigned."""
    read, written = set[str](), set[str]()
    for step in Dataflow(statements).steps:
        if not isinstance(step.node, DEFINITIONS):
            read |= step.reads - written
        written |= step.writes
    return read


def _is_call(node: ast.expr) -> bool:
    return any(isinstance(each, ast.Call) for each in nodes(node)) and not is_arithmetic(node)


def extent(value: object) -> object:
    """Its shape or length, if it has one."""
    return len(value) if isinstance(value, list | tuple | dict | set) else getattr(value, "shape", None)
