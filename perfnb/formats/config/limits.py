"""Reading ``[performance.budgets]``, and the keys that name a limit or a syscall."""

from functools import cache
from typing import NamedTuple

from perfnb.formats.config.table import Table
from perfnb.model.budgets import Budget, parse_budget
from perfnb.model.errors import UsageError, suggest
from perfnb.model.metrics import METRICS, dimension_of
from perfnb.model.syscall_names import all_syscall_names

_SUFFIXES = {
    "seconds": {"_ms": "ms", "_us": "us", "_s": "s", "": ""},
    "bytes": {"_bytes": "B", "_kb": "kB", "_mb": "MB", "_gb": "GB", "": ""},
    "count": {"": ""},
}
_EXPRESSIONS = "budgets"
_HELP = 'write a key as max_ or min_ followed by a metric, such as max_time_ms, or use budgets = ["time<2ms"]'

known_syscalls = cache(all_syscall_names)


class _Key(NamedTuple):
    metric: str
    unit: str


def budgets_of(checks: Table) -> dict[str, tuple[Budget, ...]]:
    return {name: _budgets(checks, name) for name in checks.values}


def limit_at(table: Table, key: str, metric: str, unit: str = "") -> tuple[Budget, ...]:
    """The inclusive limit that a ``max_`` or ``min_`` key sets, if it is there."""
    amount = table.quantity(key, dimension_of(metric), unit)
    if amount is None:
        return ()
    return (parse_budget(f"{metric}{'<=' if key.startswith('max_') else '>='}{amount}"),)


def syscalls_in(table: Table) -> tuple[str, ...]:
    """Read a list of syscall names and validate each: a misspelt one would count as zero, and pass."""
    key = table.one_of("syscall", "syscalls")
    names = table.texts(key)
    if names == ():
        table.refuse(key, "the list is empty")
    for name in names or ():
        if name not in known_syscalls():
            table.refuse(key, f"unknown syscall {name!r}{suggest(name.lower(), sorted(known_syscalls()))}")
    return names or ()


def _budgets(checks: Table, name: str) -> tuple[Budget, ...]:
    if name in _keys() and not isinstance(checks.values[name], dict):
        checks.refuse(name, f"a limit goes under a check's name, as in load = {{ {name} = ... }}")
    if isinstance(checks.values[name], list | str):
        return _expressions(checks, name)
    table = checks.table(name).only(_keys(), _HELP)
    budgets: list[Budget] = []
    for key in table.values:
        budgets += _expressions(table, key) if key == _EXPRESSIONS else limit_at(table, key, *_keys()[key])
    return tuple(dict.fromkeys(budgets))


def _expressions(table: Table, key: str) -> tuple[Budget, ...]:
    texts = table.texts(key) or ()
    try:
        return tuple(parse_budget(" ".join(text.split())) for text in texts)
    except UsageError as error:
        table.refuse(key, str(error))


@cache
def _keys() -> dict[str, _Key]:
    """The limit keys, generated from the metrics' names so that a new metric gets its keys automatically."""
    calls = [f"{family}.{name}" for family in ("syscalls", "first.syscalls") for name in known_syscalls()]
    return {_EXPRESSIONS: _Key("", "")} | {
        f"{bound}_{metric.replace('.', '_').removesuffix('_bytes')}{suffix}": _Key(metric, unit)
        for metric in (*METRICS, *calls)
        for suffix, unit in _SUFFIXES[dimension_of(metric)].items()
        for bound in ("max", "min")
    }
