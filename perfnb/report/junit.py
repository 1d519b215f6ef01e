"""A gate run as JUnit XML, for a CI system's test tab."""

from collections.abc import Sequence, Set
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from perfnb.model.check import Check, Evidence, Finding, Status
from perfnb.render.escaping import escape_controls
from perfnb.report.causes import by_cause
from perfnb.report.markdown import code_of
from perfnb.report.text import check_text, finding_text

_UNDECIDED: frozenset[Status] = frozenset({"unmeasured", "inconclusive"})
_COUNTED = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def junit(evidence: Evidence, failing: Set[Status]) -> str:
    """A case for each check and each problem. ``failing`` holds the statuses that fail the gate."""
    cases = [_check_case(check, failing) for check in evidence.checks]
    cases += (_problem_case(number, problem) for number, problem in enumerate(evidence.problems, 1))
    counts = {"tests": str(len(cases))} | {
        attribute: str(sum(case.find(tag) is not None for case in cases))
        for attribute, tag in _COUNTED.items()
    }
    suite = _element("testsuite", name=evidence.title or "perfnb", **counts)
    suite.extend(cases)
    del counts["skipped"]  # Jenkins' schema has it on a suite only
    root = _element("testsuites", name="perfnb", **counts)
    root.append(suite)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'


def _check_case(check: Check, failing: Set[Status]) -> Element:
    case = _element("testcase", classname=check.measurement.notebook or "perfnb", name=check.name)
    if time := check.figures[check.measurement.variants[-1].name].get("time"):
        case.set("time", f"{time.value:.9f}")
    if failed := by_cause(check, (finding for finding in check.findings if finding.status in failing)):
        case.append(_outcome("failure", check, failed))
    elif undecided := by_cause(
        check, (finding for finding in check.findings if finding.status in _UNDECIDED)
    ):
        case.append(_outcome("skipped", check, undecided))
    case.append(_element("system-out", check_text(check)))
    return case


def _outcome(tag: str, check: Check, findings: Sequence[Finding]) -> Element:
    several = len(check.figures) > 1
    lines = []
    for finding in findings:
        lines.append(f"{finding.status}: {finding_text(finding, several=several)}")
        if finding.line:
            lines.append(f"    line {finding.line}: {code_of(check, finding)}".rstrip(": "))
    message = finding_text(findings[0], several=several)
    return _element(tag, "\n".join(lines), type=findings[0].status, message=message)


def _problem_case(number: int, problem: str) -> Element:
    case = _element("testcase", classname="perfnb", name=f"problem {number}")
    case.append(_element("error", problem, type="problem", message=problem))
    return case


def _element(tag: str, text: str = "", /, **attributes: str) -> Element:
    element = Element(tag, {name: escape_controls(value) for name, value in attributes.items()})
    element.text = escape_controls(text)
    return element
