"""Reading the file's lists: assertions in both dialects, anti-pattern rules and baselines."""

import glob
from collections.abc import Iterator
from typing import Literal, NoReturn

from perfnb.formats.config.assertion_kinds import KINDS, pattern_at, span_count
from perfnb.formats.config.limits import syscalls_in
from perfnb.formats.config.table import Table, near_miss
from perfnb.model.budgets import parse_budget
from perfnb.model.config import Assertion, Baseline, Requirement, RuleSetting, Scope, Severity

SEVERITIES: dict[str, Severity] = {
    "info": "info",
    "warning": "warning",
    "error": "error",
    "critical": "error",
}

_CHECKS: dict[str, Literal["ratio", "syscall_count"]] = {"ratio": "ratio", "syscall_count": "syscall_count"}
_TYPE = ("check", "type")
_COMMON = ("name", "description", "check", "enabled", "severity", "applies_to")
_NAME_PATTERNS = ("trace_name_pattern", "process_name_pattern")
_ASSERTION = (*_COMMON, "type", "fail_on_violation", *_NAME_PATTERNS)
_RULE = (*_COMMON, "syscall", "syscalls", "threshold", "max_count", "min_ratio")


def refuse_repeats(entries: list[Table]) -> None:
    """Refuse two entries with one name, since their findings could not be told apart."""
    places: dict[str, str] = {}
    for entry in entries:
        name = entry.needed_text("name")
        if places.setdefault(name, entry.place) != entry.place:
            entry.refuse("name", f"{name!r} is also the name of {places[name]}")


def assertion_of(table: Table) -> Assertion:
    key = table.one_of(*_TYPE)
    if key not in table.values:
        _refuse_untyped(table)
    word = table.needed_text(key)
    if kind := KINDS.get(word):
        requirement = kind.read(table.only((*kind.keys, *_ASSERTION)))
    elif near := near_miss(word, KINDS):
        table.refuse(key, f"unknown kind of assertion {word!r}; did you mean {near!r}?")
    else:
        requirement = Requirement("unknown", cause=f"perfnb has no assertion of the kind {word!r}")
    table.choice("severity", "severity", SEVERITIES)  # fail_on_violation decides, as it does in renacer
    return Assertion(
        name=table.needed_text("name"),
        kind=word,
        requirement=requirement,
        scope=Scope(table.texts("applies_to"), pattern_at(table, table.one_of(*_NAME_PATTERNS))),
        enabled=table.flag("enabled", True),
        fail_on_violation=table.flag("fail_on_violation", True),
        description=table.prose("description"),
    )


def _refuse_untyped(table: Table) -> NoReturn:
    name = table.text("name")
    slips = (
        f" (for {key!r}, did you mean {near!r}?)" for key in table.values if (near := near_miss(key, _TYPE))
    )
    table.refuse(
        None,
        f"{'it' if name is None else f'the assertion {name!r}'} has no type{next(slips, '')}; "
        f"set type or check to one of {', '.join(KINDS)}",
    )


def rule_of(table: Table) -> RuleSetting:
    table.only(_RULE)
    check, syscalls = table.choice("check", "check", _CHECKS), syscalls_in(table)
    key = table.one_of("threshold", "max_count", "min_ratio")
    if check:
        own = "min_ratio" if check == "ratio" else "max_count"
        table.need(own, "threshold")
    if check == "ratio":
        table.need("syscalls", "syscall")
    if syscalls and not check:
        table.refuse(None, 'a rule that names syscalls needs check = "syscall_count" or check = "ratio"')
    is_share = key == "min_ratio" or check == "ratio" or isinstance(table.values.get(key), str)
    return RuleSetting(
        name=table.needed_text("name"),
        check=check,
        syscalls=syscalls,
        threshold=table.fraction(key, 1, capped=True)
        if is_share and key != "max_count"
        else table.number(key),
        severity=table.choice("severity", "severity", SEVERITIES),
        scope=Scope(table.texts("applies_to")),
        enabled=table.flag("enabled", True),
        description=table.prose("description"),
    )


def baseline_of(table: Table) -> Baseline:
    table.only(
        ("name", "file", "max_deviation_percent", "tolerance_percent", "required_spans", "description")
    )
    table.need("file")
    deviation = table.fraction(table.one_of("max_deviation_percent", "tolerance_percent"), 100)
    return Baseline(table.needed_text("name"), table.path("file") or "", deviation)


def required_spans(table: Table) -> Iterator[Assertion]:
    """Read a baseline's ``required_spans`` as assertions on its check."""
    name = table.needed_text("name")
    for span in table.texts("required_spans") or ():
        pattern = pattern_at(Table(table.file, table.place, {"required_spans": span}), "required_spans")
        requirement = span_count(pattern, (parse_budget("syscalls>=1"),))
        yield Assertion(f"{name} has {span}", "required_spans", requirement, Scope((glob.escape(name),)))
