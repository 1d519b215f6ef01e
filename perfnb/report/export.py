"""Saving evidence in the format that a file's suffix names."""

from collections.abc import Callable, Set
from pathlib import Path
from typing import NamedTuple

from perfnb.formats.evidence import to_json
from perfnb.formats.files import write_atomically
from perfnb.formats.speedscope import to_speedscope
from perfnb.model.check import Evidence, Status, failing_statuses
from perfnb.model.errors import UsageError
from perfnb.model.record import printable
from perfnb.render.flame.svg import flame_svg

SPEEDSCOPE = ".speedscope.json"


class Format(NamedTuple):
    suffix: str
    write: Callable[[Evidence, Set[Status]], str]
    """Makes the file's text from the evidence and the statuses that fail the gate."""
    needs_stacks: bool = False
    """Whether it draws flamegraphs. It is then given only the checks that have one."""
    needs_checks: bool = False
    """Whether it holds only verdicts, of which a profile has none."""


def _page(evidence: Evidence, _failing: Set[Status]) -> str:
    from perfnb.report.page import page

    return page(evidence)


def _markdown(evidence: Evidence, _failing: Set[Status]) -> str:
    from perfnb.report.markdown import markdown

    return markdown(evidence)


def _junit(evidence: Evidence, failing: Set[Status]) -> str:
    from perfnb.report.junit import junit

    return junit(evidence, failing)


FORMATS = (
    Format(".html", _page),
    Format(".json", lambda evidence, _: to_json(evidence)),
    Format(".md", _markdown),
    Format(".xml", _junit, needs_checks=True),
    Format(".svg", lambda evidence, _: flame_svg(evidence), needs_stacks=True),
    Format(SPEEDSCOPE, lambda evidence, _: to_speedscope(evidence), needs_stacks=True),
)
"""The explorer suggests the first."""


def check_destination(path: Path) -> Path:
    """Refuse what is sure to fail, before anything is measured."""
    _format_of(path)
    if path.is_dir():
        raise UsageError(f"cannot write {path}: it is a folder")
    parent = next((folder for folder in path.parents if folder.exists()), None)
    if parent and not parent.is_dir():
        raise UsageError(f"cannot write {path}: {parent} is not a folder")
    return path


def check_profile_destination(path: Path, *, has_stacks: bool) -> None:
    chosen = _format_of(path)
    if chosen.needs_checks:
        raise UsageError(f"cannot write {path}: a profile has no verdicts; use .html, .json or .md")
    if chosen.needs_stacks and not has_stacks:
        raise UsageError(
            f"cannot write {path}: there is no flamegraph; perfnb profile --flamegraph makes one"
        )


def save(evidence: Evidence, path: Path, failing: Set[Status] | None = None) -> None:
    """Write the file atomically. ``failing`` lets JUnit's counts agree with the gate's exit status."""
    chosen, evidence = _format_of(check_destination(path)), printable(evidence)
    if evidence.profile and not evidence.checks:
        check_profile_destination(path, has_stacks=evidence.profile.stacks is not None)
    elif chosen.needs_stacks:
        evidence = _with_stacks(evidence, path)
    write_atomically(path, chosen.write(evidence, failing_statuses() if failing is None else failing))


def _format_of(path: Path) -> Format:
    matching = [each for each in FORMATS if path.suffix and path.name.lower().endswith(each.suffix)]
    if not matching:
        suffixes = ", ".join(each.suffix for each in FORMATS)
        raise UsageError(f"cannot tell a format from the name {str(path)!r}; end it with {suffixes}")
    return max(matching, key=lambda each: len(each.suffix))


def _with_stacks(evidence: Evidence, path: Path) -> Evidence:
    checks = tuple(
        check
        for check in evidence.checks
        if any(variant.profile and variant.profile.samples for variant in check.measurement.variants)
    )
    if checks:
        return Evidence(checks, evidence.title, evidence.problems)
    causes = (check.measurement.unmeasured.get("flamegraph") for check in evidence.checks)
    cause = next(filter(None, causes), "ask for one with --flamegraph, or the config's enable_flamegraphs")
    raise UsageError(f"cannot write {path}: there is no flamegraph; {cause}")
