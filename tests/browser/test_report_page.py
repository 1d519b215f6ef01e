"""The exported HTML report, in Chromium."""

import json
import re

import pytest
from msgspec.structs import replace

import perfnb
from perfnb.model.check import Evidence, Finding
from perfnb.report import page as page_module

HOSTILE = "</script><b>x"


def read_bytewise(path):
    with open(path, "rb", buffering=0) as file:  # </pre><b>x
        return sum(1 for _ in iter(lambda: file.read(1), b""))


@pytest.fixture(scope="module")
def report(tmp_path_factory, tracing):
    path = tmp_path_factory.mktemp("page") / "data"
    path.write_bytes(bytes(500))
    variants = {"$a$ <b>x": lambda: read_bytewise(path), HOSTILE: lambda: len(path.read_bytes())}
    return perfnb.compare(
        variants, name=HOSTILE, budgets=["syscalls.read<2", "gpu.launches<1"], flamegraph=True
    )


def opened(browser, path, **options):
    page = browser.new_page(**options)
    page.seen = []
    page.on(
        "request", lambda request: page.seen.append(request.url) if request.url != path.as_uri() else None
    )
    page.on("console", lambda message: page.seen.append(message.text))
    page.on("pageerror", lambda error: page.seen.append(str(error)))
    page.goto(path.as_uri())
    return page


def test_it_is_whole_offline_and_shows_names_as_typed(browser, report, tmp_path):
    path = report.save(tmp_path / "r.html")
    assert perfnb.load(path) == report
    page = opened(browser, path, viewport={"width": 390, "height": 800})
    assert page.inner_text("h1") == HOSTILE
    assert not [text for text in page.locator("b").all_text_contents() if text.startswith("x")]
    titles = [
        "Charts",
        "All lines",
        "Source and its costs",
        "Flamegraphs",
        "Syscalls by line",
        "What was not measured",
        "Method",
    ]
    assert page.locator("h3").all_inner_texts()[:8] == [*titles, "Machine"]
    charts = page.locator("figure svg").evaluate_all("all => all.map(each => each.ariaLabel)")
    assert charts == ["Paired differences", "Distribution", "Samples in order", "Syscalls", "Budgets"]
    assert {"$a$ <b>x", HOSTILE} <= set(page.locator("svg text").all_text_contents())
    assert page.evaluate("document.documentElement.scrollWidth") <= 390

    page.get_by_text("Every sample").click()
    page.wait_for_selector(".samples tbody tr")
    assert page.locator(".samples tbody td:nth-child(3)").all_inner_texts() == list(report.samples["variant"])
    number, unit = page.locator(".samples tbody td:nth-child(5)").first.inner_text().split()
    seconds = float(number) * {"ms": 1e-3, "µs": 1e-6, "ns": 1e-9}[unit]
    assert seconds == pytest.approx(report.samples["seconds"][0], rel=1e-3)
    with page.expect_download() as download:
        page.get_by_role("button", name="Save it as JSON").click()
    assert json.loads(download.value.path().read_text())["status"] == "fail"
    assert page.seen == []


def test_a_gate_run_has_an_index_with_the_worst_first_and_prints_unfolded(
    browser, report, tmp_path, monkeypatch
):
    monkeypatch.setattr(page_module, "MAX_CHARTED", 1)
    (check,) = report.evidence.checks
    checks = tuple(
        replace(
            check, measurement=replace(check.measurement, name=status), findings=(Finding("r", status, "m"),)
        )
        for status in ("pass", "fail", "warn")
    )
    page = opened(
        browser, perfnb.Report(Evidence(checks, "run", ("b.ipynb died",))).save(tmp_path / "r.html")
    )
    assert page.locator("nav b").all_inner_texts() == ["fail", "warn", "pass"]
    assert "b.ipynb died" in page.inner_text("header")
    assert [page.locator(f"#check-{index} figure").count() > 0 for index in range(3)] == [False, True, False]
    source = page.locator("#check-0").get_by_text(re.compile("path.read_bytes")).first
    assert not source.is_visible()
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert source.is_visible()
    assert page.pdf().startswith(b"%PDF")
    assert page.seen == []
