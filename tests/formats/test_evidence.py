"""Evidence is saved whole and loads back equal."""

import json
import os
from pathlib import Path

import pandas as pd
import pytest
from builders import report, trace
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

import perfnb
from perfnb.formats import evidence, files
from perfnb.model.check import Evidence

FIXTURE = Path(__file__).parents[1] / "fixtures" / "evidence-v1.json"
HOSTILE = "</script><b>x & $y$ {{7*7}} \"é'"


def sample_report():
    return report({"old": [0.004] * 12, "new": [0.001] * 12}, expect="faster", budgets=["syscalls<=10"])


@pytest.mark.parametrize("suffix", [".json", ".html"])
def test_a_live_report_loads_back_equal(tmp_path, suffix):
    saved = perfnb.compare({HOSTILE: lambda: os.stat("."), "b": lambda: 1}, budgets=["gpu.launches<1"])
    loaded = perfnb.load(saved.save(tmp_path / "new folder" / f"report{suffix}"))
    assert loaded == saved != sample_report()
    for frame in ("metrics", "samples", "comparisons", "syscalls", "findings"):
        pd.testing.assert_frame_equal(getattr(loaded, frame), getattr(saved, frame))


def stored_report():
    """What the fixture holds. It was judged before syscall times were held to their run, in other words."""
    (check,) = sample_report().evidence.checks
    variants = tuple(replace(each, syscalls=trace()) for each in check.measurement.variants)
    claim = "it takes 0.250× the time of old (99% interval 0.250 to 0.250, 12 pairs)"
    findings = (
        replace(each, message=claim) if each.rule == "expect faster" else each for each in check.findings
    )
    check = replace(
        check, measurement=replace(check.measurement, variants=variants), findings=tuple(findings)
    )
    return perfnb.Report(Evidence((check,)))


def test_version_1_opens_whole():
    assert perfnb.load(FIXTURE) == stored_report()


def test_it_records_the_machine_and_no_secret(tmp_path, monkeypatch):
    monkeypatch.setenv("API_TOKEN", "hunter2")
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    (tmp_path / "data").write_text("private contents")
    text = perfnb.check((tmp_path / "data").read_text).save(tmp_path / "r.json").read_text()
    data = json.loads(text)
    measurement = data["checks"][0]["measurement"]
    assert (data["format"], data["status"]) == ("perfnb-evidence-v1", "pass")
    assert measurement["machine"]["environment"]["OMP_NUM_THREADS"] == "3"
    assert measurement["machine"]["libraries"]["pandas"] == pd.__version__
    assert len(measurement["variants"][0]["source"]["sha256"]) == 64
    assert "hunter2" not in text
    assert "private contents" not in text


def test_a_file_name_that_is_no_text_still_saves(tmp_path, tracing):
    saved = perfnb.check(lambda: open(os.fsencode(tmp_path) + b"/\xff\x1b[2J", "w").close())
    assert perfnb.load(saved.save(tmp_path / "r.json")) == saved
    assert "\x1b" not in repr(saved)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_as_windows_saves_it(tmp_path, encoding):
    (tmp_path / "r.json").write_text(FIXTURE.read_text("utf-8"), encoding, newline="\r\n")
    assert perfnb.load(tmp_path / "r.json") == stored_report()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"\x89PNG", "not UTF-8"),
        (b'{"format": "perfnb-evidence-v1", "checks": [', "cut short"),
        (b'{"format": "perfnb-evidence-v1" hello', "not valid JSON"),
        (b'{"format": "perfnb-evidence-v1", "checks": ' + b"[" * 100_000, "nests too deeply"),
        (b'{"other": 1}', "perfnb"),
        (b'{"nbformat": 4, "cells": [{"format": "perfnb-evidence-v1"}]}', "this is a notebook"),
        (b"<html></html>", "holds no perfnb evidence"),
        (b'{"format": "perfnb-evidence-v2"}', "upgrade perfnb"),
        (b'{"format": "perfnb-evidence-v1", "checks": [{}]}', r"damaged.*\$.checks\[0\]"),
    ],
    ids=range(10),
)
def test_a_bad_file_names_its_cause(tmp_path, content, message):
    (tmp_path / "r.json").write_bytes(content)
    with pytest.raises(perfnb.FormatError, match=f"r.json: .*{message}"):
        perfnb.load(tmp_path / "r.json")


def test_missing_and_oversized_files(tmp_path, monkeypatch):
    with pytest.raises(perfnb.FormatError, match="No such file"):
        perfnb.load(tmp_path / "missing.json")
    monkeypatch.setattr(files, "MAX_BYTES", 100)
    with pytest.raises(perfnb.FormatError, match="over the limit of 100 B"):
        perfnb.load(FIXTURE)


def places(node, path=()):
    children = (
        node.items() if isinstance(node, dict) else enumerate(node[:2]) if isinstance(node, list) else ()
    )
    for key, child in children:
        yield (*path, key)
        yield from places(child, (*path, key))


@given(
    st.sampled_from(list(places(json.loads(FIXTURE.read_bytes())))),
    st.sampled_from([None, -1, 0, "x", [], {}, ...]),
)
def test_damaged_evidence_is_refused_or_still_renders(place, replacement):
    data = parent = json.loads(FIXTURE.read_bytes())
    for key in place[:-1]:
        parent = parent[key]
    if replacement is ...:
        del parent[place[-1]]
    else:
        parent[place[-1]] = replacement
    try:
        loaded = perfnb.Report(evidence.from_data(data))
    except perfnb.FormatError:
        return
    assert loaded.status.upper() in loaded._repr_mimebundle_()["text/html"]
    assert "time" in loaded.metrics


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    path = sample_report().save(tmp_path / "r.json")

    def full(fd):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(perfnb.PerfnbError, match="No space left"):
        report({"other": [1.0]}).save(path)
    assert (perfnb.load(path), os.listdir(tmp_path)) == (sample_report(), ["r.json"])


def test_a_time_in_another_zone_is_shown_in_utc(tmp_path):
    text = FIXTURE.read_text("utf-8").replace("03:04:05.000000+00:00", "08:34:05+05:30")
    assert "+05:30" in text
    (tmp_path / "r.json").write_text(text, "utf-8")
    page = perfnb.load(tmp_path / "r.json").save(tmp_path / "r.html").read_text("utf-8")
    assert "2026-01-02 03:04 UTC" in page and "2026-01-02 08:34" not in page
