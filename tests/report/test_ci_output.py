"""Markdown for a pull request and JUnit for a CI system, read back as their consumers would."""

import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from builders import report
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from msgspec.structs import replace

from perfnb.api.project import Project
from perfnb.api.reporting import make_report
from perfnb.model.check import STATUSES, Check, Evidence, Figure, Finding
from perfnb.model.gpu import GpuEvent, GpuTrace
from perfnb.model.measurement import Source, Variant
from perfnb.model.samples import Samples
from perfnb.model.syscalls import SyscallRow, SyscallTrace
from perfnb.report.junit import junit
from perfnb.report.markdown import markdown

GATE = {"fail", "unmeasured"}
PAIR = report({"old": [2e-3] * 20, "new": [1e-3] * 20}, budgets=["syscalls<=10", "time<5ms"]).evidence.checks[
    0
]
SAME = (replace(PAIR.comparisons[0], verdict="same"),)


def check(name, *statuses, message="why", notebook=None):
    findings = tuple(Finding("rule", status, message, "new", line=3) for status in statuses)
    return replace(
        PAIR, measurement=replace(PAIR.measurement, name=name, notebook=notebook), findings=findings
    )


def saying(text):
    """Evidence with ``text`` wherever a user's words can be."""
    named = report({"old": [2e-3] * 3, text: [1e-3] * 3}).evidence.checks[0]
    old, new = named.measurement.variants
    variants = (old, replace(new, source=Source(text.replace("\n", " "), 3, "")))
    measurement = replace(named.measurement, name=text, notebook=text, notes=(text,), variants=variants)
    findings = tuple(Finding(text, status, text, text, line=3) for status in ("fail", "pass"))
    return Evidence((replace(named, measurement=measurement, findings=findings),), text, (text,))


class Page(HTMLParser):
    """Rendered Markdown: its tags but for <code>, its text, and the prose where GitHub finds mentions."""

    def __init__(self, text):
        super().__init__()
        self.tags, self.text, self.prose, self.code_depth = [], "", "", 0
        self.feed(MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(text))

    def handle_starttag(self, tag, attrs):
        if tag == "code":
            self.code_depth += 1
            self.prose += " "
        else:
            self.tags.append(tag)

    def handle_endtag(self, tag):
        self.code_depth -= tag == "code"

    def handle_data(self, data):
        self.text += data
        self.prose += "" if self.code_depth else data


def test_markdown_leads_with_the_verdict_and_names_the_line():
    text = markdown(Evidence((replace(check("fine", "pass"), comparisons=SAME), PAIR), "demo.ipynb"))
    assert text.startswith("## ❌ perfnb: FAIL\n\n2 checks: 1 fail, 1 pass (demo.ipynb)")
    shown, _, folded = text.partition("<details>")
    shown, folded = Page(shown).text, Page(folded).text
    assert "new is 2.00× faster" in shown and "fine" not in shown
    failure = next(finding for finding in PAIR.findings if finding.status == "fail")
    assert f"{failure.message}line 3: f.read()" in shown
    assert "1 other check passed" in folded and "fine" in folded
    assert len(text) < 1000 and Page(text).tags.count("table") == 1


def test_markdown_that_no_gate_wrote_keeps_the_figures():
    shown, _, folded = (Page(part).text for part in markdown(Evidence((PAIR,))).partition("<details>"))
    assert "time<5ms" in folded and "time<5ms" not in shown
    assert "101 syscalls in a warm run" in folded and "Test CPU" in folded


def test_markdown_puts_a_comparison_with_its_check_and_folds_warnings():
    def compared(notebook, status):
        made = check("load vs main", status, message=f"{status} in {notebook}", notebook=notebook)
        return replace(made, measurement=replace(made.measurement, compares="load"))

    checks = (
        check("load", notebook="a"),
        compared("a", "warn"),
        check("load", notebook="b"),
        compared("b", "fail"),
    )
    first, second = re.findall(r"^\| [⚠❌].*", markdown(Evidence(checks, "run")), re.M)
    assert "(b)" in first and "fail in b" in first and "<details>" not in first
    assert "(a)" in second and "warn in a" in second.partition("<details>")[2]


@pytest.mark.parametrize(
    "evidence", [Evidence(()), Evidence((check("a", "pass"),), None, ("the kernel died",))]
)
def test_markdown_of_an_incomplete_run_is_no_pass(evidence):
    text = markdown(evidence)
    assert "UNMEASURED" in text.split("\n")[0]
    assert all(problem in text for problem in evidence.problems)


@pytest.mark.parametrize(("count", "filler"), [(400, "word"), (60, "`&" * 3000)], ids=["many", "long"])
def test_markdown_fits_a_comment_and_keeps_the_failure(count, filler):
    checks = [
        check(f"{n}{filler}", "warn", "warn", message=filler * 30, notebook=filler) for n in range(count)
    ]
    checks.append(check("last", "fail", message="the one that matters"))
    text = markdown(Evidence(tuple(checks), filler, (filler * 30,) * count))
    assert 30_000 < len(text) < 60_000
    assert "the one that matters" in text
    assert text.count("<details>") == text.count("</details>") > 0
    rows, left_out = len(re.findall(r"^\| (?:⚠️|❌)", text, re.M)), re.search(r"(\d+) more checks left", text)
    assert rows + int(left_out[1]) == count + 1


def test_markdown_of_many_variants_says_what_it_leaves_out():
    text = markdown(report({f"v{n}": [1e-3] * 3 for n in range(25)}).evidence)
    assert "| v19 |" in text and "| v20 |" not in text and "and 5 more rows" in text


PIECES = [
    *"\\`*_[]()<>|~$&#@!:-+=.\"' \n\r\t1a",
    "@ann",
    "#12",
    "&amp;",
    "<!--",
    "</details>",
    ":x:",
    "1. ",
    "]]>",
]
TRICKY = st.lists(st.sampled_from(PIECES), min_size=1, max_size=6).map("".join).filter(str.strip)
TAGS = Page(markdown(saying("plain"))).tags
UNTITLED_TAGS = Page(markdown(replace(saying("plain"), title=None))).tags


@given(TRICKY)
def test_users_text_stays_text_in_markdown(text):
    page = Page(markdown(saying(text)))
    assert not re.search(r"@|#\d|:x:", page.prose)
    one_line = " ".join(text.split())
    assert f"\n{one_line} ({one_line})\n" in page.text
    assert f"❌ {one_line} ({one_line}): {one_line}line 3" in page.text
    assert f"\n{one_line}\n" in page.text.partition("its job")[2].partition("status")[0]
    assert page.tags == TAGS
    assert Page(markdown(replace(saying(text), title=None))).tags == UNTITLED_TAGS


def test_markdown_shows_unseen_characters_and_makes_no_links():
    text = markdown(saying("\x00\x1b\u202e\udc80 https://example.com www.example.com"))
    assert r"\x00\x1b\u202e\udc80 https://example.com www.example.com" in Page(text).text
    assert not re.search(r"https://|www\.", re.sub("<summary>.*", "", text))


def suite_of(evidence, failing=GATE):
    return ElementTree.fromstring(junit(evidence, failing).encode()).find("testsuite")


def test_junit_case():
    evidence = Evidence((replace(PAIR, measurement=replace(PAIR.measurement, notebook="nb/a.ipynb")),))
    (case,) = suite_of(evidence)
    assert (case.get("classname"), case.get("name"), float(case.get("time"))) == ("nb/a.ipynb", "demo", 1e-3)
    failure = case.find("failure")
    assert "syscalls<=10" in failure.get("message")
    assert "line 3: f.read()" in failure.text and "time<5ms" not in failure.text
    assert "2.00× faster" in case.find("system-out").text


@given(
    st.lists(st.lists(st.sampled_from(STATUSES), max_size=3), max_size=4),
    st.sets(st.sampled_from(STATUSES[1:])),
    st.lists(st.just("it died"), max_size=2),
)
def test_junit_counts_agree_with_the_exit_code(runs, failing, problems):
    checks = tuple(check(f"c{n}", *statuses) for n, statuses in enumerate(runs))
    root = ElementTree.fromstring(junit(Evidence(checks, None, tuple(problems)), failing).encode())
    expected = [
        ["failure"]
        if failing & set(run)
        else ["skipped"]
        if {"unmeasured", "inconclusive"} & set(run)
        else []
        for run in runs
    ] + [["error"]] * len(problems)
    (suite,) = root
    assert [[child.tag for child in case if child.tag != "system-out"] for case in suite] == expected
    assert int(suite.get("skipped")) == expected.count(["skipped"])
    for element in (root, suite):
        counts = [int(element.get(name)) for name in ("tests", "failures", "errors")]
        assert counts == [len(expected), expected.count(["failure"]), len(problems)]


@given(TRICKY | st.text(st.characters() | st.sampled_from("\x00\x0b\ud800\uffff"), min_size=1, max_size=8))
def test_users_text_stays_text_in_junit(text):
    suite = suite_of(saying(text))
    case, problem = suite
    lost = "\ufffe\uffff" + "".join(map(chr, [*range(32), *range(0x7F, 0xA0)])).replace("\t\n", "")
    shown = "".join(ascii(c)[1:-1] if c in lost or "\ud800" <= c <= "\udfff" else c for c in text)
    assert suite.get("name") == case.get("name") == case.get("classname") == shown
    assert problem.find("error").get("message") == problem.find("error").text == shown
    assert case.find("failure").get("message") == f"{shown} [{shown}]: {shown}"


def imported(syscalls=None, gpu=None):
    variant = Variant("run", None, None, syscalls, None, None, gpu)
    return replace(PAIR.measurement, name="run", machine=None, variants=(variant,), samples=Samples())


def test_an_imported_syscall_trace_has_no_time():
    trace = SyscallTrace(
        (SyscallRow(None, "read", 7, None, None, None),), "strace summary", 0.0, imported=True
    )
    figures = {"run": {"syscalls": Figure(7, "count")}}
    evidence = Evidence((Check(imported(trace), figures, (), (Finding("rule", "fail", "why"),), None),))
    text = markdown(evidence)
    assert "7 syscalls in an imported trace" in text and "| read | 7 |" in text and "errors" not in text
    (case,) = suite_of(evidence)
    assert case.get("time") is None and case.find("failure").text == "fail: rule: why"


def test_markdown_shows_gpu_work():
    trace = GpuTrace("CUPTI", (GpuEvent("kernel", "saxpy", "imported", 0, 1000, line=3),), ())
    text = Page(markdown(make_report(Project.none(), imported(gpu=trace)).evidence)).text
    assert "GPU work by line" in text and "launches" in text
