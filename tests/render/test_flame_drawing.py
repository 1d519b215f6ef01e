"""Flamegraphs of known stacks: the record, HTML, SVG, speedscope, and zoom and search in Chromium."""

import json
import re
from xml.etree import ElementTree

import msgspec
import pytest
from builders import report
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

import perfnb
from perfnb import Report
from perfnb.api.flamegraphs import store_flamegraphs
from perfnb.model.check import Evidence
from perfnb.model.config import Config, Profiling
from perfnb.model.errors import FormatError, UsageError
from perfnb.model.stacks import Frame, Profile
from perfnb.render.flame import boxes
from perfnb.render.flame.graphs import flame_graphs, flames
from perfnb.render.flame.profile import sampling_lines

NASTY = "</script><b>x&\"'\x01"


def line(number, source):
    return Frame("checked", "<module>", "In[2]", number, source)


def function(name):
    return Frame("user", name, "In[1]", 2, "pass")


OLD = [
    ((line(2, "heavy()"), function("heavy"), function("inner")), 200, 0),
    ((line(2, "heavy()"), function("heavy")), 50, 50),
    ((line(3, "light()"), function("light")), 100, 0),
]
NEW = [((line(5, "light()"), function("light")), 200, 0), ((line(6, NASTY), function(NASTY)), 0, 200)]


def with_stacks(**variants):
    check = report({name: [0.4 / (index + 1)] * 12 for index, name in enumerate(variants)}).evidence.checks[0]
    sampled = tuple(
        replace(variant, profile=Profile(runs=5, seconds=2.2, sampler_cores=0.5).holding(stacks))
        for variant, stacks in zip(check.measurement.variants, variants.values(), strict=True)
    )
    return replace(check, measurement=replace(check.measurement, variants=sampled))


CHECK = with_stacks(old=OLD, new=NEW)
REPORT = Report(Evidence((CHECK,)))

frames = st.sampled_from([line(2, "a"), function("f"), function("g" * 99), Frame("thread", "pool")])
stack_lists = st.lists(
    st.tuples(st.lists(frames, min_size=1, max_size=6).map(tuple), st.integers(0, 50), st.integers(1, 50)),
    min_size=1,
    max_size=30,
)


@given(stack_lists, st.integers(400, 2000))
def test_folding_fits_and_loses_no_sample(stacks, max_bytes):
    whole = Profile().holding(stacks)
    small = whole.within(max_bytes)
    assert len(msgspec.json.encode(small)) <= max_bytes
    assert small.samples == sum(running + waiting for _, running, waiting in stacks)
    assert small.own_samples == whole.own_samples
    assert sum(call.waiting for call in small.calls) == sum(waiting for _, _, waiting in stacks)


@given(stack_lists, stack_lists)
def test_callees_never_outgrow_their_caller(old, new):
    for flame in flames(with_stacks(old=old, new=new)):
        for box in flame.root.walk():
            assert 0 < box.weight >= sum(child.weight for child in box.children) * (1 - 1e-9)


def test_shares_samples_and_overhead_are_stated():
    graph = flame_graphs(CHECK)[0]
    assert re.findall(r"<b>(\d+%)</b> (\w+\(\))", graph.html) == [("75%", "heavy()"), ("25%", "light()")]
    assert "300 samples, about 300 ms a run: 250 running, 50 waiting" in graph.html
    assert graph.remark == (
        "400 samples of 5 runs. Overhead: py-spy used 50% of a core, "
        "and a sampled run took 1.10× the timed median."
    )
    assert sampling_lines(CHECK)[0] == f"Flamegraph of old: {graph.remark}"


def test_the_difference_is_in_time_and_keeps_what_vanished():
    changed = {box.name: box for box in flames(CHECK)[2].root.children}
    assert changed["heavy"].detail == "300 ms in old, no sample in new"
    assert changed["heavy"].colour in boxes.FASTER
    assert changed["light"].colour == boxes.NEUTRAL  # twice the share of half the time
    assert changed[boxes.one_line(NASTY)].colour in boxes.SLOWER


def test_text_stays_text(tmp_path):
    assert not any("<b>x" in graph.html or "<script" in graph.html for graph in flame_graphs(CHECK))
    picture = ElementTree.parse(REPORT.save(tmp_path / "f.svg")).getroot()
    assert NASTY[:-1] in "".join(picture.itertext())
    assert not any(element.tag.endswith(("script", "}b")) for element in picture.iter())


@pytest.mark.parametrize("count", [1, 30])
def test_the_byte_cap_holds(count):
    wide = [((line(2, "x"), *(function(f"é{n}.{d}") for d in range(8))), n + 1, 1) for n in range(40)]
    graphs = flame_graphs(with_stacks(**{f"v{n}": wide for n in range(count)}), max_bytes=20_000)
    assert 5_000 < sum(len(graph.html.encode()) for graph in graphs) <= 20_000
    assert "narrowest frames are left out" in graphs[0].remark
    assert ("A saved report has" in graphs[-1].remark) == (count > 1)


def test_a_very_deep_stack_is_drawn(tmp_path):
    deep = [(tuple(function(f"f{depth}") for depth in range(3000)), 5, 0)]
    assert "f200" in Report(Evidence((with_stacks(a=deep, b=deep),))).save(tmp_path / "f.svg").read_text()


def test_search_without_a_script():
    graph = flame_graphs(CHECK, search=" HEAVY ")[0]
    assert graph.remark.startswith("“HEAVY” is in 75% of the graph.")
    assert graph.html.count("opacity:.4") == 3


def test_speedscope(tmp_path):
    data = json.loads(REPORT.save(tmp_path / "f.speedscope.json").read_text())
    names = [frame["name"].split()[0] for frame in data["shared"]["frames"]]
    old = data["profiles"][0]
    assert (old["name"], old["unit"], old["endValue"]) == ("demo: old", "seconds", pytest.approx(0.4))
    weights = {tuple(names[i] for i in s): w for s, w in zip(old["samples"], old["weights"], strict=True)}
    assert weights["heavy()", "heavy", "(waiting)"] == pytest.approx(0.05)


def test_the_frame():
    top = REPORT.stacks.iloc[0]
    assert list(top[["variant", "line", "function", "location", "samples"]]) == [
        "old",
        2,
        "inner",
        "In[1]:2",
        200,
    ]
    assert list(top[["share", "seconds"]]) == pytest.approx([0.5, 0.2])
    assert list(report({"v": [1.0]}).stacks.columns) == list(REPORT.stacks.columns)


@pytest.mark.parametrize("name", ["r.json", "r.html"])
def test_stacks_survive_saving(tmp_path, name):
    assert perfnb.load(REPORT.save(tmp_path / name)).stacks.equals(REPORT.stacks)


@pytest.mark.parametrize("call", [[0, 0, 1, 0], [-1, 99, 1, 0], [-1, 0, -1, 0]])
def test_damaged_stacks_are_refused(tmp_path, call):
    path = REPORT.save(tmp_path / "r.json")
    data = json.loads(path.read_text())
    data["checks"][0]["measurement"]["variants"][0]["profile"]["calls"][0] = call
    path.write_text(json.dumps(data))
    with pytest.raises(FormatError, match="damaged"):
        perfnb.load(path)


@pytest.mark.parametrize("name", ["f.svg", "f.speedscope.json"])
def test_no_file_is_written_without_stacks(tmp_path, name):
    with pytest.raises(UsageError, match="no flamegraph; ask for one with --flamegraph"):
        report({"v": [1.0]}).save(tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_the_folder_takes_any_name_and_may_be_unwritable(tmp_path):
    config = Config(str(tmp_path), str(tmp_path), profiling=Profiling(flamegraph_dir=str(tmp_path / "out")))
    (tmp_path / "out").touch()
    assert "was not stored" in store_flamegraphs(CHECK, config).measurement.notes[-1]
    (tmp_path / "out").unlink()
    store_flamegraphs(replace(CHECK, measurement=replace(CHECK.measurement, name="../up")), config)
    assert [path.parent.name for path in tmp_path.rglob("*.svg")] == ["out"]


def test_zoom_and_search_in_chromium(tmp_path, program):
    from playwright.sync_api import sync_playwright

    problems = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=program("chromium", "chromium-browser", "google-chrome")
        )
        page = browser.new_page()
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", problems.append)
        page.goto(REPORT.save(tmp_path / "r.html").as_uri())
        page.get_by_text("Flamegraphs", exact=True).click()
        graph = page.locator(".perfnb-flame").first
        bars = {name: graph.locator(f"[title^='{name} ']") for name in ("old", "heavy", "inner", "light")}

        def share(name):
            return round(bars[name].bounding_box()["width"] / bars["old"].bounding_box()["width"], 2)

        assert (share("heavy"), share("inner"), share("light")) == (0.75, 0.5, 0.25)
        assert bars["heavy"].bounding_box()["y"] == bars["light"].bounding_box()["y"]
        bars["heavy"].click()
        assert (share("heavy"), share("inner"), bars["light"].is_visible()) == (1, 0.67, False)
        page.keyboard.press("ArrowDown")
        page.keyboard.press("Enter")
        assert share("inner") == 1
        graph.get_by_role("button", name="Reset zoom").click()
        assert share("light") == 0.25
        graph.get_by_role("searchbox").fill("LIGHT")
        assert graph.get_by_role("status").inner_text() == "25.0% of the whole graph"
        assert [bars[name].evaluate("bar => bar.style.opacity") for name in ("light", "heavy")] == ["", "0.4"]
        assert NASTY[:-1] in page.locator(".perfnb-flame").nth(1).inner_text()
        browser.close()
    assert problems == []


def test_a_traced_time_is_not_shared_out_among_untraced_stacks():
    profile = Profile(runs=1, seconds=0.2).holding(OLD)
    (check,) = report({"a": []}, first=0.5, once="it is slow").evidence.checks
    variant = replace(check.measurement.variants[0], profile=profile)
    check = replace(check, measurement=replace(check.measurement, variants=(variant,)))
    assert Report(Evidence((check,))).stacks["seconds"].sum() == pytest.approx(0.2)
