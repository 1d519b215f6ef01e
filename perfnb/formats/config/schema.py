"""The config file's tables, and building a ``Config`` from them."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Literal

from perfnb.formats.config import entries
from perfnb.formats.config.limits import budgets_of
from perfnb.formats.config.table import Table, near_miss
from perfnb.model.config import Config, Profiling, Thresholds
from perfnb.model.difference import ASPECTS
from perfnb.model.errors import FormatError
from perfnb.model.units import parse_quantity

_THRESHOLDS = ("time_threshold_percent", "syscall_threshold_percent")
_TABLES = {
    "project": ("name", "version"),
    "performance": ("budgets",),
    "results": ("ignore",),
    "tuning": ("trial_timeout",),
    "regression": (*_THRESHOLDS, "checks"),
    "golden_traces": ("directory", "format", "baselines"),
    "anti_patterns": ("rules",),
    "ci": ("fail_on_budget_exceeded", "fail_on_regression", "fail_on_anti_patterns"),
    "reporting": ("formats", "output_dir"),
    "profiling": (
        "enable_flamegraphs",
        "flamegraph_dir",
        "compare_with_baseline",
        "baseline_branch",
        "build_command",
    ),
}
_LISTS = ("assertions", "assertion", "golden_trace")
_STRICT_TABLES = ("performance", "regression", "anti_patterns")
_RENACER_TABLES = ("semantic_equivalence", "lamport_clock", "compression", "otlp")
_TABLE_OF_KEY = {key: table for table, keys in _TABLES.items() if table != "project" for key in keys}
del _TABLE_OF_KEY["checks"]  # other tools have tables of that name

_GOLDEN_FORMATS: dict[str, Literal["perfnb-golden-v1", "renacer-json-v1"]] = {
    "perfnb-golden-v1": "perfnb-golden-v1",
    "renacer-json-v1": "renacer-json-v1",
}
_SUFFIXES = {"json": ".json", "markdown": ".md", "junit": ".xml", "html": ".html"}


def config_of(file: Path, values: Mapping[str, object], place: str) -> Config:
    top = Table(file, place, values).shared((*_TABLES, *_LISTS), _RENACER_TABLES)
    for key in values:
        if key not in (*_TABLES, *_LISTS, *_RENACER_TABLES) and (near := near_miss(key, _TABLE_OF_KEY)):
            top.refuse(key, f"it is in the wrong place; did you mean '{_TABLE_OF_KEY[near]}.{near}'?")
    project, performance, results, tuning, regression, goldens, patterns, ci, reporting, profiling = (
        top.table(name).only(keys) if name in _STRICT_TABLES else top.table(name).shared(keys)
        for name, keys in _TABLES.items()
    )
    asserted = top.tables("assertions") + top.tables("assertion")
    baselines = goldens.tables("baselines") + top.tables("golden_trace")
    rules = patterns.tables("rules")
    severities = ci.choices("fail_on_anti_patterns", "severity", entries.SEVERITIES)
    suffixes = reporting.choices("formats", "format", _SUFFIXES) or ()
    profiled = Profiling(
        flamegraphs=profiling.flag("enable_flamegraphs", False),
        flamegraph_dir=profiling.path("flamegraph_dir"),
        compare_with_baseline=profiling.flag("compare_with_baseline", False),
        baseline_branch=profiling.text("baseline_branch"),
        build_command=profiling.text("build_command"),
    )
    ignore, ignore_by_check = _ignored(results)
    config = Config(
        root=str(file.parent),
        golden_dir=goldens.path("directory") or str(file.parent / "golden_traces"),
        path=str(file),
        budgets=budgets_of(performance.table("budgets")),
        time_threshold=regression.fraction("time_threshold_percent", 100),
        count_threshold=regression.fraction("syscall_threshold_percent", 100),
        golden_format=goldens.choice("format", "format", _GOLDEN_FORMATS) or "perfnb-golden-v1",
        baselines=tuple(map(entries.baseline_of, baselines)),
        fail_on_budget_exceeded=ci.flag("fail_on_budget_exceeded", True),
        fail_on_regression=ci.flag("fail_on_regression", True),
        fail_on_severities=("error",) if severities is None else severities,
        report_suffixes=suffixes,
        report_dir=reporting.path("output_dir")
        or (str(file.parent / "perfnb-reports") if suffixes else None),
        notes=tuple(_notes(top)),
        assertions=(
            *map(entries.assertion_of, asserted),
            *(each for baseline in baselines for each in entries.required_spans(baseline)),
        ),
        rules=tuple(map(entries.rule_of, rules)),
        profiling=profiled,
        project_name=project.text("name"),
        project_version=project.text("version"),
        trial_timeout=_trial_timeout(tuning),
        ignore=ignore,
        ignore_by_check=ignore_by_check,
        thresholds=dict(_thresholds(regression.table("checks"))),
    )
    for tables in (asserted, baselines, rules):
        entries.refuse_repeats(tables)
    return config


def _trial_timeout(tuning: Table) -> float | None:
    text = tuning.quantity("trial_timeout", "seconds", "s")
    seconds = None if text is None else parse_quantity(text, "seconds")
    if seconds == 0:
        tuning.refuse("trial_timeout", "it must be a time above zero")
    return seconds


def _ignored(results: Table) -> tuple[tuple[str, ...], dict[str, tuple[str, ...]]]:
    """Read the differences to ignore: a list for every check, or a table of lists by check name."""
    aspects: dict[str, str] = {aspect: aspect for aspect in ASPECTS}
    if not isinstance(results.values.get("ignore"), dict):
        return results.choices("ignore", "difference", aspects) or (), {}
    checks = results.table("ignore")
    return (), {name: checks.choices(name, "difference", aspects) or () for name in checks.values}


def _thresholds(checks: Table) -> Iterator[tuple[str, Thresholds]]:
    for name in checks.values:
        checks.get(name, dict, "a table, such as { time_threshold_percent = 25 }")
        entry = checks.table(name).only(_THRESHOLDS)
        entry.need(*_THRESHOLDS)
        yield name, Thresholds(*(entry.fraction(key, 100) for key in _THRESHOLDS))


def _notes(top: Table) -> Iterator[str]:
    file, unused = top.file, top.unused
    if not top.values and not top.place:  # it may have been truncated, and it hides any file above it
        yield f"{file.name} is empty, so it sets no limits."
    if any(name.strip("[]").split(".")[0] == "perfnb" for name in unused):
        raise FormatError(
            f"{file}: write the tables without the prefix `perfnb`, as in [performance.budgets]"
        )
    if unused:
        yield f"{file.name} has settings for other tools, which perfnb ignores: {', '.join(unused)}."
