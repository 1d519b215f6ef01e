"""One table of formats decides what can be saved, and what the error offers."""

import pytest
from builders import report

import perfnb
from perfnb.report import export


def test_a_format_is_added_by_one_row(tmp_path, monkeypatch):
    names = export.Format(".names.json", lambda evidence, _: evidence.checks[0].name)
    monkeypatch.setattr(export, "FORMATS", (*export.FORMATS, names))
    demo = report({"a": [0.001] * 3})
    assert demo.save(tmp_path / "r.Names.JSON").read_text() == "demo"
    assert perfnb.load(demo.save(tmp_path / "names.json")) == demo
    with pytest.raises(perfnb.UsageError) as refusal:
        demo.save(tmp_path / "r.pdf")
    assert str(refusal.value).endswith(
        "end it with .html, .json, .md, .xml, .svg, .speedscope.json, .names.json"
    )
