"""``Report.plot``, and the charts' SVG."""

import io
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from builders import report
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

import perfnb
from perfnb.judge.verdict import judge
from perfnb.model.check import Evidence
from perfnb.model.gpu import GpuEvent, GpuTrace
from perfnb.render.charts.canvas import svg_of
from perfnb.report.charts import KINDS, available

TIMES = {"old": [0.004 + i * 1e-5 for i in range(12)], "new": [0.002] * 12}


def with_gpu(events):
    measurement = report({"a": [0.001] * 12}).evidence.checks[0].measurement
    variant = replace(measurement.variants[0], gpu=GpuTrace("test", tuple(events), ()))
    return perfnb.Report(Evidence((judge(replace(measurement, variants=(variant,), unmeasured={})),)))


def test_the_charts_draw_the_numbers_with_their_units():
    made = report(TIMES, budgets=["time<4ms", "syscalls<=50", "gpu.launches<1"])
    (axes,) = made.plot("paired").axes
    dots = next(line for line in axes.lines if line.get_marker() == "o")
    assert list(dots.get_xdata()) == pytest.approx([0.002 / old for old in TIMES["old"]])
    (axes,) = made.plot("order").axes
    assert [list(line.get_xdata()) for line in axes.lines] == [list(range(1, 24, 2)), list(range(2, 25, 2))]
    assert (axes.get_ylabel(), axes.yaxis.get_major_formatter()(0.002)) == ("time per run (ms)", "2")
    assert [sum(axes.patches[0].get_data().values) for axes in made.plot("distribution").axes] == [12, 12]
    (axes,) = made.plot("syscalls", "new").axes
    assert [bar.get_width() for bar in axes.patches] == [100, 1]
    (axes,) = made.plot("budgets").axes
    assert [text.get_text() for text in axes.texts] == ["101, fail", "not measured", "2.00 ms, pass"]
    assert axes.patches[2].get_width() == 0.5


def test_an_outlier_is_counted_and_does_not_squeeze_the_rest():
    made = report({"a": [0.001 + i * 1e-6 for i in range(30)] + [5.0]})
    (axes,) = made.plot("distribution").axes
    assert (axes.get_xlim()[1] < 0.002, sum(axes.patches[0].get_data().values)) == (True, 31)
    assert made.plot("distribution").get_supxlabel() == "Far outliers (1) are counted in the end bars."
    assert max(made.plot("order").axes[0].lines[0].get_ydata()) == 5.0


def test_the_timeline_sets_copies_against_kernels_in_few_bars():
    copy = GpuEvent("copy", "c", "physical", 0, 10**6, "h2d", 8)
    kernels = [
        GpuEvent("kernel", "k", "physical", 2 * 10**6 + i * 20, 2 * 10**6 + i * 20 + 10)
        for i in range(50_000)
    ]
    (axes,) = with_gpu([copy, *kernels]).plot("gpu").axes
    assert [label.get_text() for label in axes.get_yticklabels()] == ["uploads (1)", "kernels (50,000)"]
    spans = [tuple(path.get_extents().intervalx) for each in axes.collections for path in each.get_paths()]
    assert (spans, axes.get_xlabel()) == ([(0, 0.001), pytest.approx((0.002, 0.003), rel=1e-4)], "time (ms)")
    untimed = with_gpu([copy, GpuEvent("kernel", "k", "software")]).plot("gpu")
    assert untimed.axes[0].get_xlabel() == "event, in order"


@pytest.mark.parametrize(
    ("made", "arguments", "message"),
    [
        (report({"a": []}, once="it wrote", calls=None), (), "it ran once, because it wrote"),
        (report({"a": [1.0]}), ("paired",), "no baseline"),
        (report(TIMES), ("gpu",), "there is no GPU"),
        (report(TIMES, calls=None), ("syscalls",), "ptrace is denied"),
        (report(TIMES), ("budgets",), "it has no budget"),
        (report(TIMES), ("tuning",), "tuned nothing"),
        (report(TIMES), ("pared",), "did you mean 'paired'"),
        (report(TIMES), ("order", "nwe"), "unknown variant"),
        (perfnb.Report(Evidence(report(TIMES).evidence.checks * 2)), (), r"report\['demo'\].plot"),
    ],
)
def test_a_plot_without_data_says_why(made, arguments, message):
    with pytest.raises(perfnb.UsageError, match=message):
        made.plot(*arguments)


def test_pyplot_is_left_alone():
    code = """if True:
        import sys, warnings, perfnb
        warnings.filterwarnings("ignore", module="matplotlib._(fontconfig|mathtext)")  # an old one's parsers
        import matplotlib
        report = perfnb.check(lambda: sum(range(99)), trace="none")
        matplotlib.rcParams.update({"text.usetex": True, "font.size": 31})
        before = dict(dict.items(matplotlib.rcParams))
        assert report.plot()._repr_png_()[0].startswith(b"\\x89PNG")
        assert "matplotlib.pyplot" not in sys.modules
        assert dict(dict.items(matplotlib.rcParams)) == before
        import matplotlib.pyplot as plt
        matplotlib.use("agg")
        own = plt.figure()
        report.plot("order")
        assert (plt.get_fignums(), plt.gcf()) == ([1], own)
    """
    done = subprocess.run(
        [sys.executable, "-W", "error::UserWarning", "-c", code], capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["_a $x^$ <b>", "#1f2328 漢字\x01"])
def test_names_stay_text(name):
    made = report({"old": TIMES["old"], name: TIMES["new"]})
    svg = svg_of(available(made.evidence.checks[0], ["order"])[0])
    assert name.replace("\x01", "\\x01") in [element.text for element in ElementTree.fromstring(svg).iter()]
    assert "<style" not in svg
    made.plot("order").savefig(io.BytesIO())


def test_long_names_that_differ_at_the_end_stay_apart():
    made = report({f"blocked_matmul_with_tiles_of_{side}": [0.001] for side in (16, 32, 64)})
    texts = made.plot("order").axes[0].get_legend().get_texts()
    assert [text.get_text() for text in texts] == [f"blocked_…s_of_{side}" for side in (16, 32, 64)]


@pytest.mark.filterwarnings("error")
@settings(max_examples=6)
@given(st.lists(st.tuples(*[st.floats(1e-8, 1e3)] * 2), min_size=1, max_size=15))
def test_any_samples_can_be_drawn(rounds):
    made = report(dict(zip("ab", zip(*rounds, strict=True), strict=True)), calls=None)
    found = available(made.evidence.checks[0], KINDS)
    assert len(found) == 3
    assert all("nan" not in svg_of(chart).replace("dominant", "") for chart in found)
