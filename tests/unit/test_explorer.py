"""The explorer's logic. tests/browser clicks through it."""

import html
import re

import pytest
from builders import report

import perfnb
from perfnb.api import history
from perfnb.model.check import Evidence
from perfnb.notebook.exploring import open_explorer
from perfnb.render.explorer.window import TABS

TIMES = {"old": [0.004] * 12, "new": [0.002] * 12}


@pytest.fixture(autouse=True)
def fresh_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(history, "_runs", {})


def text(widget):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", getattr(widget, "body", widget).value)).split())


def test_tabs_draw_when_opened_and_follow_the_pickers():
    checks = (
        report(TIMES).evidence.checks + report({"only": [0.001]}, name="other", calls=None).evidence.checks
    )
    explorer = perfnb.Report(Evidence(checks)).widget()
    assert [bool(pane.children) for pane in explorer.tabs.children] == [True] + [False] * (len(TABS) - 1)
    source = explorer.go_to("Source")
    assert "'new'" in text(source).replace(" ", "")
    explorer.variant_picker.value = 0
    assert "'old'" in text(source).replace(" ", "")
    explorer.check_picker.value = 1
    assert "'only'" in text(source).replace(" ", "")
    assert "only takes 1.00 ms" in text(explorer.go_to("Summary"))


def test_a_tab_without_data_says_why():
    explorer = report({"a": []}, once="it wrote a file", calls=None).widget()
    reasons = {
        "Timing": "it wrote a file",
        "Syscalls": "ptrace is denied",
        "GPU": "there is no GPU",
        "Budgets": "no budget",
        "Golden": "no golden trace yet",
        "Flamegraph": "--flamegraph",
        "History": "has not run",
    }
    assert {
        title: reason for title, reason in reasons.items() if reason not in text(explorer.go_to(title))
    } == {}


def test_syscalls_sort_and_filter():
    tab = report(TIMES).widget().go_to("Syscalls")

    def names():
        return re.findall(r"\b(openat|read|futex)\b(?!\()", text(tab))

    assert names() == ["read", "openat", "futex"]
    for order in ("line", "name"):
        tab.order.value = order
        assert names() == ["openat", "read", "futex"]
    for wanted, found in [("READ", ["read"]), ("2", ["openat"]), ("'new'", ["openat"]), ("[", [])]:
        tab.filter.value = wanted
        assert names() == found
    assert "0 of 101 syscalls match" in text(tab)


def test_what_if_judges_as_a_real_budget_would():
    made = report(TIMES, budgets=["time<3ms"])
    tab = made.widget().go_to("Budgets")
    assert "PASS time < 3.00 ms 2.00 ms" in text(tab)
    tab.scale.value = 50
    assert "FAIL time < 1.50 ms 2.00 ms" in text(tab)
    for budget, shown in [
        ("syscalls.mmap == 0", "PASS syscalls.mmap == 0 0"),
        ("gpu.launches<1", "UNMEASURED gpu.launches < 1 not measured"),
        ("tme<1s", "did you mean 'time'"),
    ]:
        tab.trial.value = budget
        assert shown in text(tab)
    assert made.status == "pass"


def test_a_regression_can_be_accepted_but_a_broken_budget_cannot(tmp_path, monkeypatch, tracing):
    def check(times, **keywords):
        return perfnb.check(
            lambda: [tmp_path.stat() for _ in range(times)] and None, name="stats", **keywords
        )

    check(1, update_golden=True)
    refused = check(50, budgets="syscalls<9").widget().go_to("Golden")
    assert (refused.accept.disabled, "cannot be accepted" in text(refused)) == (True, True)
    explorer = check(50).widget()
    (tmp_path / "elsewhere").mkdir()
    with monkeypatch.context() as patch:
        patch.chdir(tmp_path / "elsewhere")
        tab = explorer.go_to("Golden")
        assert "syscalls 1 50 50.0×" in text(tab)
        tab.accept.click()
    assert "no count has grown" in text(tab)
    assert check(50).status in ("pass", "warn")
    assert re.findall(r"\d\d:\d\d:\d\d (fail)?", text(explorer.go_to("History"))) == ["", "fail", "fail", ""]


def test_export_asks_before_it_replaces_and_says_what_went_wrong(tmp_path):
    made = report(TIMES, name="../a b")
    exporter = made.widget().exporter
    assert exporter.file.value == "a-b.html"
    (tmp_path / "r.json").write_text("mine")
    exporter.file.value = "r.json"
    exporter.button.click()
    assert (exporter.button.description, (tmp_path / "r.json").read_text()) == ("Replace", "mine")
    exporter.button.click()
    assert perfnb.load("r.json") == made
    for name, cause in [("r.txt", "cannot tell a format"), ("r.json/x.md", "no folder"), ("", "Not saved")]:
        exporter.file.value = name
        exporter.button.click()
        assert cause in text(exporter.outcome)


def test_perfreport_names_its_mistakes_and_prints_in_a_terminal(capsys):
    shell = object()  # it has no kernel
    with pytest.raises(perfnb.UsageError, match="no check has run"):
        open_explorer(shell, "")
    perfnb.check(int, name="load", trace="none")
    with pytest.raises(perfnb.UsageError, match="did you mean 'load'"):
        open_explorer(shell, "laod")
    open_explorer(shell, "'load'  # a comment")
    assert "load takes" in capsys.readouterr().out
