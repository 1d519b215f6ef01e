"""The explorer's logic. tests/browser clicks through it."""

import html
import re

import pytest
from builders import report
from msgspec.structs import replace

import perfnb
from perfnb.api import history
from perfnb.api.explorer import LiveExplorer
from perfnb.ipython.explorer import open_explorer
from perfnb.ipython.flags import MAGIC_OPTIONS
from perfnb.model.check import Evidence
from perfnb.report.explorer.window import TABS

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
    for name in ("missing/../r.json", "r.json"):
        exporter.file.value = name
        assert exporter.confirm.layout.display == "none"
        exporter.button.click()
        exporter.button.click()  # a double click is no answer
        assert (exporter.confirm.layout.display, (tmp_path / "r.json").read_text()) == (None, "mine")
    exporter.confirm.click()
    assert perfnb.load("r.json") == made
    for name, cause in [
        ("r.txt", "cannot tell a format"),
        ("r.json/x.md", "not a folder"),
        ("", "Not saved"),
    ]:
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


def test_checks_and_variants_with_like_labels_can_each_be_picked():
    long = "x" * 70
    checks = [report({long + "1": [seconds], long + "2": [seconds]}).evidence.checks[0] for seconds in (1, 2)]
    made = perfnb.Report(Evidence(tuple(checks)))
    explorer = made.widget()
    for index in (1, 0):
        explorer.check_picker.index = explorer.variant_picker.index = index  # as the front end does
        tab = explorer.go_to("Source")
        assert (tab.check, tab.variant.name) == (checks[index], f"{long}{index + 1}")
    with pytest.raises(KeyError, match="2 checks are named 'demo'"):
        made["demo"]
    placed = [
        replace(each, measurement=replace(each.measurement, notebook=name))
        for each, name in zip(checks, "ab", strict=True)
    ]
    assert perfnb.Report(Evidence(tuple(placed))).widget().check_picker.label == "demo, a (inconclusive)"


def test_what_if_spares_the_baseline_and_follows_the_config(tmp_path):
    (tmp_path / "perfnb.toml").write_text("[ci]\nfail_on_budget_exceeded = false\n")
    explorer = report(TIMES).widget()
    tab = explorer.go_to("Budgets")
    tab.trial.value = "time<1ms"
    assert "WARN time < 1.00 ms" in text(tab)
    explorer.variant_picker.value = 0
    assert text(tab) == "Budgets do not apply to the baseline, old."


@pytest.mark.parametrize("theirs", ["my notes", "<<<<<<< HEAD", "another project's"])
def test_accepting_replaces_only_this_project_s_golden_trace(tmp_path, theirs):
    tab = report(TIMES).widget().go_to("Golden")
    tab.accept.click()
    path = tmp_path / "golden_traces" / "demo.json"
    if "project" in theirs:
        theirs = path.read_text().replace('"project": ".."', '"project": "../other"')
        assert "../other" in theirs
    path.write_text(theirs)
    tab.accept.click()  # the file has changed since the tab was drawn
    assert (path.read_text(), tab.accept.disabled, "Nothing changed" in text(tab)) == (theirs, True, True)


@pytest.mark.parametrize(
    ("keywords", "held"), [({}, ", 101 syscalls"), ({"calls": None}, "")], ids=["traced", "untraced"]
)
def test_an_opened_golden_trace_is_no_run(tmp_path, keywords, held):
    report(TIMES, **keywords).widget().go_to("Golden").accept.click()
    opened = perfnb.load("golden_traces/demo.json")
    assert f"a golden trace: 2.00 ms a run, 1.00 kB of memory{held}\n" in repr(opened) + "\n"
    explorer = opened.widget()
    assert explorer.go_to("Golden").accept.disabled
    tab = explorer.go_to("Budgets")
    tab.trial.value = "syscalls.futex==0"  # the run made 7, which no golden trace keeps
    assert ("PASS" in text(tab), "try budgets on a run" in text(tab)) == (False, True)


def opening(count):
    def work():
        for _ in range(count):
            open("data", "rb").close()

    return perfnb.check(work, name="load", trace="syscalls", max_time=30, margin="90%")


def test_an_open_explorer_accepts_and_exports_the_newest_run(tmp_path, tracing):
    (tmp_path / "data").touch()
    old, live = opening(5).widget(), LiveExplorer(0)
    golden, exporter = live.widget.go_to("Golden"), live.widget.exporter
    golden.accept.click()
    assert opening(50).status == "fail"
    perfnb.check(int, name="another", trace="none")
    live.catch_up()
    assert "syscalls.openat 5 50" in text(golden)
    exporter.button.click()
    assert perfnb.load(tmp_path / "load.html").status == "fail"
    stale = old.go_to("Golden")
    assert stale.accept.disabled and "has run again since" in text(stale)


def test_a_what_if_that_passes_by_counting_nothing_says_what_it_missed():
    tab = report(TIMES).widget().go_to("Budgets")
    tab.trial.value = "syscalls.open<1"
    assert "1 openat call, which this budget does not count" in text(tab)


def test_accept_names_the_checks_that_it_leaves_without_a_golden_trace():
    for name in ("load", "parse", "save"):
        perfnb.check(int, name=name, trace="memory", margin="90%")
    explorer = LiveExplorer(0).widget
    tab = explorer.go_to("Golden")
    assert "Accepting this one leaves these without: parse, save." in text(tab)
    tab.accept.click()
    assert "UNMEASURED until you accept each: parse, save." in text(tab)
    for index in (1, 2):
        explorer.check_picker.index = index
        tab.accept.click()
    assert "UNMEASURED until" not in text(tab)
    assert perfnb.check(int, name="later", trace="memory", margin="90%").status == "unmeasured"


def test_the_tabs_of_a_search_advise_only_what_perftune_takes():
    explorer = perfnb.tune(lambda n: 1, {"n": [1, 2]}, trace="none", cache=False, margin="90%").widget()
    explorer.go_to("Budgets").trial.value = "time<1s"
    texts = {tab.title: text(explorer.go_to(tab.title)) for tab in TABS}
    assert "A search has no golden trace" in texts["Golden"]
    for_the_search = re.sub(r"under %%perfcheck \S+", "", " ".join(texts.values()))
    advised = set(re.findall(r"(?<!\w)--[a-z][\w-]+|%%\w+", for_the_search))
    assert "--budget" in advised and advised <= {option.name for option in MAGIC_OPTIONS["perftune"]}
