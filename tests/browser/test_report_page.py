"""The exported HTML report, in Chromium."""

import json
import re
from pathlib import Path

import builders
import pytest
from msgspec.structs import replace

import perfnb
from perfnb.model.check import Evidence, Finding
from perfnb.model.lines import LineCost, LineProfile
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
    page.evaluate("document.querySelectorAll('details:not(.samples)').forEach(each => each.open = true)")
    folds = ["Flamegraphs", "More charts", "All lines", "Syscalls by line"]
    assert page.locator(".more summary").all_inner_texts()[:4] == folds
    charts = page.locator("figure svg").evaluate_all("all => all.map(each => each.ariaLabel)")
    assert charts == [
        "Time per run",
        "Paired differences",
        "Distribution",
        "Samples in order",
        "Syscalls",
        "Budgets",
    ]
    assert page.get_by_text("need scripts").count() == 0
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
    monkeypatch.setattr(page_module, "MAX_WITH_MORE_CHARTS", 1)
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
    assert [page.locator(f"#check-{index} figure").count() for index in range(3)] == [1, 5, 1]
    source = page.locator("#check-0").get_by_text(re.compile("in a warm run")).first
    assert not source.is_visible()
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert source.is_visible()
    assert page.pdf().startswith(b"%PDF")
    assert page.seen == []


@pytest.fixture(scope="module")
def gate_run(report, tmp_path_factory):
    """A check that passes, with a hot line, and a real one that fails."""
    times = {"old": [0.004] * 12, "new": [0.001] * 12}
    (check,) = builders.report(times, expect="faster", lost=0.1).evidence.checks
    hot = LineProfile((LineCost("In[1]", 3, "<module>", "f.read()", 0.0037, checked=True),), 0.004, 100)
    old, new = check.measurement.variants
    measurement = replace(check.measurement, variants=(replace(old, lines=hot), new))
    passing = [
        replace(check, measurement=replace(measurement, name=name), findings=(Finding("r", "pass", "m"),))
        for name in "ab"
    ]
    evidence = Evidence((*passing, *report.evidence.checks), "run")
    return perfnb.Report(evidence).save(tmp_path_factory.mktemp("gate") / "r.html")


def test_it_needs_no_click_or_script_and_states_the_method_once(browser, gate_run):
    page = opened(browser, gate_run, java_script_enabled=False)
    for index in (0, 1):
        section = page.locator(f"#check-{index}")
        shown = section.inner_text()
        assert all(text in shown for text in ("PASS", "4.00× faster", "f = open('old')", "f = open('new')"))
        assert section.locator(".line.hot").inner_text().split()[:5] == ["3", "f.read()", "92%", "3.70", "ms"]
        assert section.locator("figure:visible").count() == 1
    shown = page.inner_text("body")
    assert [shown.count(text) for text in ("Test CPU", "Variants are timed in turns", "there is no GPU")] == [
        1
    ] * 3
    assert "Fixed limits give no opinion on new, because the machine was busy" in page.inner_text("#method")
    assert "uncontended" not in shown
    page.get_by_text("Flamegraphs").click()
    assert page.get_by_text("Zoom and search need scripts").is_visible()


WORST_CONTRAST = """() => {
  const rgba = (text) => [...text.match(/[\\d.]+/g).map(Number), 1].slice(0, 4);
  const over = (top, alpha, below) => below.map((each, i) => top[i] * alpha + each * (1 - alpha));
  const light = (colour) => colour.map((each) => each / 255)
    .map((each) => each <= 0.04045 ? each / 12.92 : ((each + 0.055) / 1.055) ** 2.4)
    .reduce((sum, each, i) => sum + each * [0.2126, 0.7152, 0.0722][i], 0.05);
  const found = [];
  for (const element of document.querySelectorAll("body *:not(script)")) {
    const texts = [...element.childNodes].filter((node) => node.nodeType === Node.TEXT_NODE);
    if (!texts.some((node) => node.data.replace("■", "").trim())) continue;
    let ground = [255, 255, 255], opacity = 1;
    const chain = [];
    for (let each = element; each; each = each.parentElement) chain.unshift(getComputedStyle(each));
    for (const style of chain) {
      opacity *= style.opacity;
      ground = over(rgba(style.backgroundColor), rgba(style.backgroundColor)[3] * opacity, ground);
    }
    const { fill, color } = chain.at(-1);
    const ink = over(rgba(element.closest("svg") && fill !== "currentcolor" ? fill : color), opacity, ground);
    found.push([Math.max(light(ink) / light(ground), light(ground) / light(ink)), element.textContent]);
  }
  return found.sort((a, b) => a[0] - b[0])[0];
}"""


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_all_its_text_has_the_contrast_that_wcag_asks(browser, gate_run, scheme):
    ratio, text = opened(browser, gate_run, color_scheme=scheme).evaluate(WORST_CONTRAST)
    assert ratio >= 4.5, text


def test_a_long_search_shows_its_best_trials_and_its_code_once(browser, tmp_path):
    searched = perfnb.load(Path(__file__).parents[1] / "fixtures/release-0.1.0/evidence.json")["search"]
    (check,) = searched.evidence.checks
    tuning = replace(check.measurement.tuning, trials=check.measurement.tuning.trials * 20)
    long = replace(check, measurement=replace(check.measurement, tuning=tuning))
    page = opened(browser, perfnb.Report(Evidence((long,))).save(tmp_path / "r.html"))
    shown = page.inner_text("main")
    assert "The first 12 of 100 rows" in shown and "Trials: all 100" in shown
    assert shown.count("def blocked(block):") == 1
