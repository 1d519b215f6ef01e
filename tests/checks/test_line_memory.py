"""Memory by line in checks, in a real kernel."""

import re

import pytest

SETUP = "import numpy as np\ndef make(size):\n    return np.ones(size // 8)"
CELL = """kept = np.ones(2_000_000)
length = len(b'x' * kept.nbytes)
made = make(24_000_000)"""


def held(profile):
    """By source, the peak and what is left, in MB."""
    rows = (row for row in profile.rows if row.peak_bytes is not None)
    return {row.source: (round(row.peak_bytes / 1e6), round(row.retained_bytes / 1e6)) for row in rows}


@pytest.mark.parametrize("flags", ["--margin 50%", "--once"])
def test_each_line_has_its_peak_and_what_it_leaves(kernel, flags):
    kernel.ok(SETUP)
    (variant,) = kernel.ok(f"%%perfcheck {flags}\n{CELL}").measurement.variants
    kept, temporary, _ = CELL.splitlines()
    assert held(variant.lines) == {kept: (16, 16), temporary: (16, 0), "return np.ones(size // 8)": (24, 24)}
    assert all(row.checked for row in variant.lines.rows if row.source in (kept, temporary))
    kernel.assert_nothing_left()


def test_variants_in_forked_copies_have_their_own_memory(kernel):
    kernel.ok(f"{SETUP}\nticks = (each for each in range(10**9))")
    variants = "# variant: a\nnext(ticks); out = np.ones(2_000_000)[0]\n# variant: b\nout = np.float64(1)"
    measurement = kernel.ok(f"%%perfcheck --margin 50%\n{variants}").measurement
    assert measurement.reruns_in != "kernel"
    assert [held(each.lines) for each in measurement.variants] == [
        {"next(ticks); out = np.ones(2_000_000)[0]": (16, 0)},
        {},
    ]


def test_a_watched_cell_has_them_too(kernel):
    for cell in (
        SETUP,
        "%perfwatch on",
        f"{CELL}\nsmall = [each + 0.5 for each in [1] * 500_000]",
        "%perfwatch off",
    ):
        kernel.ok(cell)
    profile = kernel.ok("%perfreport").report.evidence.profile
    found = held(profile.lines)
    assert found.pop("small = [each + 0.5 for each in [1] * 500_000]") == pytest.approx((20, 16), rel=0.2)
    assert sorted(found.values()) == [(16, 0), (16, 16), (24, 24)]
    assert profile.cells[0].peak_bytes > 55e6


def test_memory_that_no_line_accounts_for_shows_the_figures_as_bounds(kernel):
    kernel.ok(f"{SETUP}\nimport mmap\npages = mmap.mmap(-1, 409_600_000, flags=mmap.MAP_PRIVATE)")
    reply = kernel.ok("%%perfcheck --once\nkept = np.ones(2_000_000)\npages[::4096] = bytes(100_000)")
    (row,) = reply.report.lines.dropna(subset="memory").itertuples()
    assert (row.line, row.memory_is_bound) == (2, True)
    assert re.search(r"≥ 16.\d MB +kept = np", reply.card["text/plain"])
