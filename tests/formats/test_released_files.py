"""Files that perfnb 0.1.0 wrote open whole. The ``.txt`` files hold the cards that it printed for them."""

import gzip
import json
import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest

import perfnb
from perfnb.formats.golden import read_baseline, write_golden
from perfnb.model.reasons import Kind
from perfnb.tuning.cache_file import read_entry, write_entry

RELEASE = Path(__file__).parents[1] / "fixtures" / "release-0.1.0"


def stored(name):
    return json.loads((RELEASE / name).read_bytes())


def assert_kept(old, new, place="$"):
    """A record may have gained fields."""
    if isinstance(old, dict):
        assert [key for key in new if key in old] == list(old), place
        for key in old:
            assert_kept(old[key], new[key], f"{place}.{key}")
    elif isinstance(old, list):
        assert len(new) == len(old), place
        for index, item in enumerate(old):
            assert_kept(item, new[index], f"{place}[{index}]")
    else:
        assert new == old, place


@pytest.fixture(scope="module")
def report():
    return perfnb.load(RELEASE / "evidence.json")


def test_evidence_keeps_every_field(report, tmp_path):
    saved = report.save(tmp_path / "r.json")
    assert_kept(stored("evidence.json"), json.loads(saved.read_bytes()))
    assert perfnb.load(saved) == report


def test_the_html_report_holds_the_same_evidence(report, tmp_path):
    (tmp_path / "r.html").write_bytes(gzip.decompress((RELEASE / "report.html.gz").read_bytes()))
    assert perfnb.load(tmp_path / "r.html") == report


def comparable(part):
    """The tables and notes of a search or a sweep have been reworded, and must keep their figures."""
    if not re.match(r"  Trials|  Crossovers|.*largest, ", part, re.DOTALL):
        return part
    return re.findall(r"\d[\d.,]*\d|\d", part.replace("99% interval", ""))


@pytest.mark.parametrize("name", ["evidence", "golden"])
def test_the_text_card_is_the_same_but_for_what_was_folded_moved_or_explained(name):
    text = repr(perfnb.load(RELEASE / f"{name}.json")) + "\n"
    now = re.sub(r"\n  (Dividing these times|CPU adds up).*(\n {8}.*)*", "", text).split("\n\n")
    then = (RELEASE / f"{name}.txt").read_text("utf-8").split("\n\n")
    may_go = r".*\n  line +syscall |  By fixed thresholds|  Ran once: no configuration was chosen"
    kept = [part for part in then if part in now or not re.match(may_go, part)]
    assert list(map(comparable, now)) == list(map(comparable, kept))


def test_every_frame_has_its_rows(report):
    rows = {
        "metrics": 23,
        "samples": 706,
        "comparisons": 8,
        "syscalls": 48,
        "first_syscalls": 49,
        "gpu": 10,
        "findings": 13,
        "trials": 22,
        "cases": 2,
        "sweep": 8,
        "crossovers": 1,
        "runs": 332,
        "stacks": 2,
    }
    assert {frame: len(getattr(report, frame)) for frame in rows} == rows
    assert (report["search"].best, report["no winner"].best) == ({"block": 256}, None)
    assert report.identity["workload"] == "total, in pair.ipynb"


def test_every_format_can_be_made(report, tmp_path):
    def saved(suffix):
        return report.save(tmp_path / f"r{suffix}").read_text("utf-8")

    page, markdown = saved(".html"), saved(".md")
    assert perfnb.load(tmp_path / "r.html") == report
    names = [check.name for check in report.checks]
    assert [case.get("name") for case in ElementTree.fromstring(saved(".xml")).iter("testcase")] == names
    for check in report.checks:
        assert f"<h2>{check.name} " in page and f"<b>{check.name}</b>" in markdown
        assert check.status.upper() in check._repr_mimebundle_()["text/html"]
    assert "Where flame spends its time" in "".join(ElementTree.fromstring(saved(".svg")).itertext())
    assert [profile["name"] for profile in json.loads(saved(".speedscope.json"))["profiles"]] == ["flame"]


def checks_by_name(report):
    return {check.name: check for check in report.evidence.checks}


def test_reasons_get_their_kinds(report):
    measured = {name: check.measurement for name, check in checks_by_name(report).items()}
    kinds = [measured[name].variants[1].outputs.kind for name in ("spent", "opaque", "faster", "different")]
    assert kinds == [Kind.NOT_UNDONE, Kind.QUOTED, "", ""]
    trials = measured["cut short"].tuning.trials
    assert [trial.kind for trial in trials] == [""] * 3 + [Kind.NOT_TRIED] * 12
    assert [trial.tried for trial in trials] == [True] * 3 + [False] * 12


def test_only_a_lack_of_memory_is_transient_in_evidence_and_in_a_cache(report, tmp_path):
    path = shutil.copy(RELEASE / "tuning-cache.json", tmp_path / f"{stored('tuning-cache.json')['key']}.json")
    searched = checks_by_name(report)["search"].measurement.tuning.trials
    for trials in (searched, read_entry(path).trials.values()):
        assert [(trial.status, trial.kind, trial.transient) for trial in trials] == [
            ("ok", "", False),
            ("error", Kind.QUOTED, True),
            ("error", Kind.QUOTED, False),
            ("wrong", Kind.QUOTED, False),
            ("ok", "", False),
        ]


def test_a_sweeps_findings_get_their_sizes(report):
    assert [finding.size for finding in checks_by_name(report)["sweep"].findings] == [1, None]


def test_a_golden_trace_keeps_every_field(tmp_path):
    write_golden(tmp_path / "plain.json", read_baseline(RELEASE / "golden.json", "plain"))
    assert_kept(stored("golden.json"), json.loads((tmp_path / "plain.json").read_bytes()))


def test_a_tuning_cache_keeps_every_field(tmp_path):
    path = shutil.copy(RELEASE / "tuning-cache.json", tmp_path / f"{stored('tuning-cache.json')['key']}.json")
    write_entry(path, read_entry(path))
    assert_kept(stored("tuning-cache.json"), json.loads(path.read_bytes()))


def test_a_search_resumes_from_the_cache_and_retries_what_ran_out_of_memory(tmp_path, monkeypatch):
    def search():
        space = {"block": [4, 7, 9, 100, 256]}
        return perfnb.tune(lambda block: 1, space, trace="none", samples=3, max_time="20s", margin="90%")

    monkeypatch.setenv("PERFNB_CACHE_DIR", str(tmp_path))
    search()
    (path,) = (tmp_path / "tuning").iterdir()  # the key depends on the machine
    path.write_text(json.dumps(stored("tuning-cache.json") | {"key": path.stem}))
    statuses = search().trials.set_index("block")["status"].to_dict()
    assert statuses == {4: "ok", 7: "ok", 9: "error", 100: "wrong", 256: "ok"}
