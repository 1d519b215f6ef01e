"""A hit is never stale, and what it lends is on today's scale."""

import json
import time

import pytest
from unseen import notes

import perfnb
from perfnb.stats.paired import PairedRatio
from perfnb.tuning.selection import is_settled


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PERFNB_CACHE_DIR", str(tmp_path))
    return tmp_path / "tuning"


def tune(fn, space, **options):
    return perfnb.tune(fn, space, **{"trace": "none", "samples": 3} | options)


def said(report):
    return " ".join(report.evidence.checks[0].measurement.notes)


@pytest.mark.parametrize(
    ("source", "one", "other"),
    [
        ("data = [{}] * 100", "1", "1.5"),
        ("data = bytearray({})", "10", "20"),
        ("data = set(range({}))", "10", "20"),
        ("import pathlib; data = pathlib.PurePath({!r})", "a", "b"),
        ("import numpy; data = numpy.dtype({!r})", "U1", "U2"),
        ("import http; data = http.HTTPMethod.{}", "GET", "PUT"),
        ("def a(): return {0[0]}\ndef b(): return {0[1]}\ndata = a, b", "12", "21"),
        ("import cupy; data = cupy.RawKernel({!r}, 'k')", "a", "b"),
        ("import cupy; data = cupy.ElementwiseKernel('T x', 'T y', 'y = {}', 'k')", "x", "-x"),
        (
            "import cupy; data = cupy.ReductionKernel('T x', 'T y', '{}', 'a + b', 'y = a', '0', 'k')",
            "x",
            "-x",
        ),
    ],
)
def test_the_key_follows_every_kind_of_input(source, one, other):
    if "cupy" in source:
        pytest.importorskip("cupy")

    def is_hit(value):
        scope = {}
        exec(f"{source.format(value)}\ndef fn(n): return data is None", scope)
        return "From the cache" in said(tune(scope["fn"], {"n": [1]}))

    assert [is_hit(one), is_hit(one), is_hit(other)] == [False, True, False]


def nap(n):
    """The day is a thing that the tuner cannot see."""
    day = notes().get("day")
    if day == "crowded" and n == 0:
        raise MemoryError
    time.sleep({0: 0, 1: 0.003, 2: 0.004}[n] + 0.02 * (day == "slow") * (1 + 2 * n))
    return 1


def test_a_hit_lends_its_times_on_todays_scale_and_is_left_as_it_was(cache):
    tune(nap, {"n": [1, 0, 2]})
    (path,) = cache.iterdir()
    stored = path.read_text()
    notes()["day"] = "slow"
    report = tune(nap, {"n": [1, 0, 2]}, max_time="20s")
    then = {trial["values"][0]: trial["seconds"] for trial in json.loads(stored)["trials"].values()}
    now = report.trials.set_index("n")["time"]
    assert "From the cache" in said(report) and path.read_text() == stored
    assert now[0] > 0.019 and now[2] / now[0] == pytest.approx(then[2] / then[0])


def test_one_that_ran_out_of_memory_is_tried_again():
    notes()["day"] = "crowded"
    assert tune(nap, {"n": [1, 0]}).best == {"n": 1}
    del notes()["day"]
    assert tune(nap, {"n": [1, 0]}).best == {"n": 0}


def test_an_entry_that_has_lost_a_trial_is_damaged(cache):
    tune(nap, {"n": [1, 0]})
    (path,) = cache.iterdir()
    entry = json.loads(path.read_text())
    del entry["trials"]["0"]
    path.write_text(json.dumps(entry))
    assert "damaged cache entry was dropped (some of its trials are missing)" in said(
        tune(nap, {"n": [1, 0]})
    )


@pytest.mark.parametrize(("typical", "settled"), [(0.92, False), (0.995, True), (0.5, True)])
def test_a_gain_that_noise_hides_does_not_confirm_the_reference(typical, settled):
    pairs = [(1.0, typical * factor) for factor in (0.8, 0.9, 1.0, 1.1, 1.2) * 4]
    assert is_settled(PairedRatio(2, pairs), 0.02) is settled
