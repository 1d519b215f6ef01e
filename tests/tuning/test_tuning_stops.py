"""What a search shows while it runs, and after it has been stopped."""

import time
from itertools import pairwise

import pytest
from unseen import notes

import perfnb
from perfnb.api.progress import ProgressBar
from perfnb.tuning import search
from perfnb.tuning.panel import tuning_panel
from perfnb.tuning.progress import ProgressMeter


@pytest.fixture(autouse=True)
def in_this_process(tmp_path, monkeypatch):
    monkeypatch.setenv("PERFNB_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("PERFNB_FORK", "0")
    notes()["ran"] = []


def stopped(count, is_due, **options):
    def nap(n):
        notes()["ran"].append(n)
        if "stopped" not in notes()["ran"] and is_due(notes()["ran"]):
            notes()["ran"].append("stopped")
            raise KeyboardInterrupt
        time.sleep(0.001 if n == 1 else 0.004)
        return 1

    with pytest.raises(KeyboardInterrupt) as raised:
        perfnb.tune(nap, {"n": range(count)}, **options)
    return raised.value.report


def test_the_leader_leads_only_those_that_were_timed():
    report = stopped(100, lambda ran: len(set(ran)) == 67, trace="none")
    timed = report.trials["time"].notna().sum()
    panel = tuning_panel(report.evidence.checks[0])
    assert timed < 66 and f"among the {timed} that were timed, of 66 tried" in panel.headline
    assert [row[-1] for row in panel.tables[0].rows].count("not timed") == 66 - timed


@pytest.mark.parametrize("runs", [3, 6])
def test_a_stopped_leader_has_the_time_of_its_samples_and_not_of_its_traced_run(runs):
    check = stopped(3, lambda ran: ran.count(1) == runs).evidence.checks[0]
    (figures,) = check.figures.values()
    assert figures["time"].basis == "samples"


@pytest.mark.parametrize(
    ("options", "resumes"), [({}, True), ({"cache": False}, False), ({"fresh": True}, False)]
)
def test_only_a_search_that_would_resume_says_so(options, resumes):
    said = " ".join(stopped(3, lambda ran: ran.count(1) == 5, **options).findings["message"])
    assert "not confirmed" in said and ("again to continue" in said) == resumes


def test_the_bar_follows_the_time_and_not_the_checks(monkeypatch):
    """By a clock that counts runs, so that a busy machine does not matter."""
    shown = []
    monkeypatch.setattr(ProgressBar, "update", lambda _, progress: shown.append(progress))
    read = ProgressMeter.read
    monkeypatch.setattr(ProgressMeter, "read", lambda *given: read(*given[:3], len(notes()["ran"]) / 1000))
    monkeypatch.setattr("perfnb.tuning.progress._sample_seconds", lambda _: 0.001)
    monkeypatch.setattr(search, "_PROGRESS_AFTER_SECONDS", 0)
    monkeypatch.setattr(search, "_PROGRESS_EVERY_SECONDS", 0)
    perfnb.tune(lambda n: notes()["ran"].append(n) or time.sleep(0.002) or 1, {"n": range(6)}, trace="none")
    shares = [each.share for each in shown if each.done == 6]
    assert shares[0] < 0.3 and 0.7 < shares[-1] < 1 and all(a <= b for a, b in pairwise(shares))
    assert any("timing 6 configurations, round 1" in each.text for each in shown)
