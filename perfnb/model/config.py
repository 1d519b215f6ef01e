"""A project's configuration, validated. Paths are absolute; thresholds are fractions."""

import re
from fnmatch import fnmatchcase
from typing import Literal

from msgspec.structs import replace

from perfnb.model.budgets import Budget
from perfnb.model.record import Record

Severity = Literal["info", "warning", "error"]
Subject = Literal["metric", "calls", "time share", "span count", "span time", "rule", "unknown"]


class Scope(Record, frozen=True):
    """Which checks a setting applies to. The default is all of them."""

    globs: tuple[str, ...] | None = None
    pattern: str | None = None
    """A regular expression for the whole name."""

    def covers(self, name: str) -> bool:
        if self.globs is not None and not any(fnmatchcase(name, glob) for glob in self.globs):
            return False
        return self.pattern is None or name_matches(name, self.pattern)


def name_matches(name: str, pattern: str) -> bool:
    # renacer documents its patterns as regular expressions, but its users also write globs.
    return bool(re.fullmatch(pattern, name)) or fnmatchcase(name, pattern)


class Requirement(Record, frozen=True):
    """What an assertion requires, independent of the config syntax that it was written in."""

    subject: Subject
    limits: tuple[Budget, ...] = ()
    targets: tuple[str, ...] = ()
    """Syscalls' names, a glob such as "gpu_kernel:gemm*", or a built-in rule's name."""
    cause: str | None = None
    """Why perfnb cannot evaluate an "unknown" subject."""


class Assertion(Record, frozen=True):
    name: str
    kind: str
    """Its ``check`` or ``type``, as written."""
    requirement: Requirement
    scope: Scope = Scope()
    enabled: bool = True
    fail_on_violation: bool = True
    description: str | None = None


class RuleSetting(Record, frozen=True):
    """A rule's entry in the config. With ``check`` it defines a rule; without, it adjusts an existing one."""

    name: str
    check: Literal["ratio", "syscall_count"] | None = None
    syscalls: tuple[str, ...] = ()
    threshold: float | None = None
    severity: Severity | None = None
    """If unset, the rule warns, unless it is a user's rule that was registered to fail."""
    scope: Scope = Scope()
    enabled: bool = True
    description: str | None = None


class Profiling(Record, frozen=True):
    flamegraphs: bool = False
    flamegraph_dir: str | None = None
    compare_with_baseline: bool = False
    baseline_branch: str | None = None
    build_command: str | None = None


class Baseline(Record, frozen=True):
    """A file to compare one check with, instead of its own golden trace."""

    name: str
    file: str
    deviation: float | None = None


class Thresholds(Record, frozen=True):
    """Regression thresholds for particular checks, which override the project's."""

    time: float | None = None
    count: float | None = None


class Config(Record, frozen=True):
    root: str
    """The config file's folder. Without a file, the folder where the search began."""
    golden_dir: str
    path: str | None = None
    """``None`` where there is no config file, and so everything is a default."""
    budgets: dict[str, tuple[Budget, ...]] = {}  # noqa: RUF012 (msgspec copies it)
    """The budgets, by check name."""
    time_threshold: float | None = None
    count_threshold: float | None = None
    golden_format: Literal["perfnb-golden-v1", "renacer-json-v1"] = "perfnb-golden-v1"
    baselines: tuple[Baseline, ...] = ()
    fail_on_budget_exceeded: bool = True
    fail_on_regression: bool = True
    fail_on_severities: tuple[Severity, ...] = ("error",)
    report_suffixes: tuple[str, ...] = ()
    """The formats, such as ".json", that every gate run writes into ``report_dir``."""
    report_dir: str | None = None
    notes: tuple[str, ...] = ()
    """Remarks about the file itself, such as which of its tables belong to other tools."""
    assertions: tuple[Assertion, ...] = ()
    rules: tuple[RuleSetting, ...] = ()
    profiling: Profiling = Profiling()
    project_name: str | None = None
    project_version: str | None = None
    trial_timeout: float | None = None
    """The default for ``--trial-timeout``, in seconds."""
    ignore: tuple[str, ...] = ()
    """Differences to ignore in every check, as with ``--ignore``."""
    ignore_by_check: dict[str, tuple[str, ...]] = {}  # noqa: RUF012 (msgspec copies it)
    thresholds: dict[str, Thresholds] = {}  # noqa: RUF012 (msgspec copies it)
    """Overrides by check name, in which ``*`` matches any text."""

    def for_check(self, name: str) -> "Config":
        """This config with one check's thresholds, matched by exact name or else by longest pattern."""
        keys = sorted(self.threshold_keys_for(name), key=lambda key: (key != name, -len(key)))
        own = [*(self.thresholds[key] for key in keys), Thresholds(self.time_threshold, self.count_threshold)]
        return replace(
            self,
            time_threshold=next((each.time for each in own if each.time is not None), None),
            count_threshold=next((each.count for each in own if each.count is not None), None),
        )

    def threshold_keys_for(self, name: str) -> list[str]:
        # Brackets are plain text here, since the names of parametrised tests have them.
        return [key for key in self.thresholds if fnmatchcase(name, re.sub(r"[\[?]", r"[\g<0>]", key))]

    def assertions_for(self, name: str) -> list[Assertion]:
        return [each for each in self.assertions if each.enabled and each.scope.covers(name)]
