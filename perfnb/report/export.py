"""Saving evidence in the format that a file's suffix names."""

from collections.abc import Set
from pathlib import Path

from perfnb.formats.evidence import to_data, to_json
from perfnb.formats.files import write_atomically
from perfnb.model.check import Check, Evidence, Status, failing_statuses
from perfnb.model.errors import UsageError
from perfnb.model.record import printable

SPEEDSCOPE = ".speedscope.json"

_SUFFIXES = (".html", ".json", ".md", ".xml", ".svg", SPEEDSCOPE)


def check_destination(path: Path) -> Path:
    """Refuse what is sure to fail, before anything is measured."""
    if path.suffix.lower() not in _SUFFIXES:
        raise UsageError(
            f"cannot tell a format from the name {str(path)!r}; end it with {', '.join(_SUFFIXES)}"
        )
    if path.is_dir():
        raise UsageError(f"cannot write {path}: it is a folder")
    parent = next((folder for folder in path.parents if folder.exists()), None)
    if parent and not parent.is_dir():
        raise UsageError(f"cannot write {path}: {parent} is no folder")
    return path


def save(evidence: Evidence, path: Path, failing: Set[Status] | None = None) -> None:
    """``failing`` is for JUnit, whose counts must agree with the gate's exit status."""
    suffix, evidence = check_destination(path).suffix.lower(), printable(evidence)
    if suffix == ".html":
        from perfnb.report.page import page

        text = page(evidence, to_data(evidence))
    elif suffix == ".md":
        from perfnb.report.markdown import markdown

        text = markdown(evidence)
    elif suffix == ".xml":
        from perfnb.report.junit import junit

        text = junit(evidence, failing_statuses() if failing is None else failing)
    elif suffix == ".svg":
        from perfnb.render.flame.svg import flame_svg

        text = flame_svg(_sampled(evidence, path))
    elif path.name.lower().endswith(SPEEDSCOPE):
        from perfnb.formats.speedscope import to_speedscope

        text = to_speedscope(_sampled(evidence, path))
    else:
        text = to_json(evidence)
    write_atomically(path, text)


def _sampled(evidence: Evidence, path: Path) -> list[Check]:
    checks = [
        check
        for check in evidence.checks
        if any(variant.profile and variant.profile.samples for variant in check.measurement.variants)
    ]
    if checks:
        return checks
    causes = (check.measurement.unmeasured.get("flamegraph") for check in evidence.checks)
    cause = next(filter(None, causes), "ask for one with --flamegraph, or the config's enable_flamegraphs")
    raise UsageError(f"cannot write {path}: there is no flamegraph; {cause}")
