"""The space, the race, the cache, and what a search reports."""

import asyncio
import json
import shutil
import time
from functools import cached_property
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from unseen import notes

import perfnb
from perfnb.formats.evidence import MIME_TYPE, from_data
from perfnb.ipython.flags import parse_tune_flags
from perfnb.render.panel import Curves, HeatMap
from perfnb.tuning.cache_file import read_entry
from perfnb.tuning.panel import tuning_panel
from perfnb.tuning.space import Space

FIXTURE = Path(__file__).parents[1] / "fixtures" / "tuning-cache-v1.json"


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PERFNB_CACHE_DIR", str(tmp_path / "cache"))
    notes()["ran"] = []
    return tmp_path / "cache" / "tuning"


@pytest.fixture
def in_this_process(monkeypatch):
    """For a test that counts runs in its notes, which a forked copy would keep to itself."""
    monkeypatch.setenv("PERFNB_FORK", "0")


def tune(fn, space, **options):
    return perfnb.tune(fn, space, **{"trace": "none", "samples": 3} | options)


def said(report):
    return " ".join(report.evidence.checks[0].measurement.notes)


def napping(n):
    notes()["ran"].append(n)
    if notes().get("stop") == n:
        raise KeyboardInterrupt
    time.sleep(0 if n == 3 else 0.002)
    return 2 if n == notes().get("wrong") else 1


# The space.


@given(st.lists(st.integers(1, 5), min_size=1, max_size=4), st.integers(1, 40), st.integers(0, 9))
def test_a_space_is_listed_or_sampled_within_its_constraint(sizes, most, seed):
    space = Space(
        {f"p{i}": range(size) for i, size in enumerate(sizes)}, [lambda p: sum(p.values()) % 3 != 1]
    )
    allowed = [each.position for each in map(space.at, range(space.size)) if sum(each.labels) % 3 != 1]
    chosen, sampled = space.choose(most, seed)
    positions = [each.position for each in chosen]
    assert len(set(positions)) == min(most, len(allowed)) and set(positions) <= set(allowed)
    assert positions[0] == 0 and sampled == (len(allowed) > most)
    assert all(space.find(each.params, chosen[0]) == each for each in chosen)


def test_a_space_of_a_billion_is_sampled_without_being_listed():
    asked = []
    space = dict.fromkeys("abc", range(1000))
    report = tune(lambda a, b, c: 1, space, max_configs=20, where=lambda a: asked.append(a) or a % 2 == 0)
    frame = report.trials
    assert len(frame) == 20 and len(asked) < 200 and (frame["a"] % 2 == 0).all() and frame["c"].max() > 100
    assert "1,000,000,000" in " ".join(tuning_panel(report.evidence.checks[0]).notes)


@pytest.mark.parametrize(
    ("space", "options", "message"),
    [
        ({}, {}, "must name a parameter"),
        ({"n": []}, {}, "n has no values"),
        ({"n": "abc"}, {}, "takes a list of values"),
        ({"n": 3}, {}, "takes a list of values"),
        ({"m": [1]}, {}, "fn cannot be called with"),
        ({"n": [1]}, {"where": "n > 1"}, "no configuration among the 1"),
        ({"n": [1]}, {"where": "n >"}, "no Python expression"),
        ({"n": [1]}, {"where": "m > 1"}, "raised NameError"),
        ({"n": [1]}, {"reference": {"nn": 1}}, "did you mean 'n'"),
        ({"n": [1]}, {"reference": 3}, "--reference takes"),
        ({"n": [1]}, {"sample": 3}, "did you mean 'samples'"),
        ({"n": [1]}, {"samples": 0}, "--samples takes a whole number"),
        ({"n": [1]}, {"executor": 2}, "takes a Dask client"),
        ({"n": [1]}, {"compare": "out"}, "no such variable"),
    ],
)
def test_bad_input_names_its_cause(space, options, message):
    with pytest.raises(perfnb.UsageError, match=message):
        tune(lambda n: 1, space, **options)


def test_the_magics_line():
    line = "my a=[1, 2] b = ('x y', '#') --where a * 2 <= top and b != 'z' c=range(3) --reference a=2, c=1"
    flags, axes, keywords = parse_tune_flags(f"{line} --budget time < 2 ms --fresh -o r # b=[3]", {})
    assert axes == {"a": [1, 2], "b": ("x y", "#"), "c": range(3)}
    assert keywords == {"where": ["a * 2 <= top and b != 'z'"], "reference": {"a": 2, "c": 1}, "fresh": True}
    assert (flags.name, flags.variable, flags.options.budgets[0].limit) == ("my", "r", 0.002)


@given(st.lists(st.sampled_from([*"ab=[](),'\" #-1", "--where", "--reference", "--fresh", "-o", "a=[1]"])))
def test_any_line_is_read_or_refused_in_one_sentence(pieces):
    try:
        assert parse_tune_flags("".join(pieces), {}).axes
    except perfnb.UsageError as error:
        assert "\n" not in str(error)


# The race.


def test_the_reference_is_kept_where_the_gain_is_inside_the_margin():
    report = tune(lambda ms: time.sleep(ms / 1000) or 1, {"ms": [4.2, 4]}, margin="90%")
    assert report.best == {"ms": 4.2} and list(report.trials["tied"]) == [False, True]
    assert report.comparisons.empty


def test_the_time_budget_leaves_configurations_untried():
    report = tune(lambda n: time.sleep(0.005) or 1, {"n": range(2000)}, max_time="300ms")
    assert report.best and report.trials["reason"].str.startswith("not tried").sum() > 1900
    assert "the time ran out" in " ".join(report.findings["message"])


def test_many_samples_stay_short():
    batches = tune(lambda n: 1, {"n": [1]}, samples=1000).samples["runs"]
    assert len(batches) == 1000 and batches.nunique() == 1


def test_a_run_that_needs_a_set_up_of_its_own_counts_as_one_run():
    def spin(spent, micros):
        end = time.perf_counter() + micros * 1e-6
        while time.perf_counter() < end:
            pass
        return sum(spent)

    report = tune(spin, {"micros": [100, 50]}, setup=lambda: (i for i in range(3)))
    assert list(report.trials["status"]) == ["ok", "ok"] and set(report.samples["runs"]) == {1}
    assert report.samples["seconds"].min() > 45e-6


def test_what_a_failed_set_up_changed_reaches_no_other_configuration():
    shared = [0]

    def setup(n):
        notes()["ran"].append(n)
        if n == 1:
            return []
        if notes()["ran"].count(2) > 4:
            shared[0] = 9
            raise ValueError("worn out")
        return (i for i in range(3))

    def read(made, n):
        notes()["seen"] = notes().get("seen", set()) | set(shared)
        return 1

    assert list(tune(read, {"n": [1, 2]}, setup=setup).trials["status"]) == ["ok", "error"]
    assert notes()["seen"] == {0} and shared == [0]


def test_a_cached_property_stays_warm_although_the_set_up_changes_data():
    class Model:
        @cached_property
        def table(self):
            time.sleep(0.05)
            return 1

    model, out = Model(), np.zeros(4)
    frame = tune(lambda n: model.table, {"n": [1, 2]}, setup=lambda n: out.fill(n)).trials
    assert list(frame["status"]) == ["ok", "ok"] and frame["time"].max() < 0.025


def test_set_up_is_outside_the_clock_and_inputs_are_fresh():
    def setup(pause):
        time.sleep(pause)
        return [3, 1, 2]

    def sort(items):
        assert items == [3, 1, 2]
        items.sort()

    frame = tune(sort, {"pause": [0.03, 0.031]}, setup=setup).trials
    assert list(frame["status"]) == ["ok", "ok"] and not frame["failed"].any() and frame["time"].max() < 0.01


# What it reports.


def test_values_come_back_as_themselves_and_survive_saving(tmp_path):
    def slow():
        time.sleep(0.002)

    def quick():
        pass

    space = {"step": [slow, quick], "dtype": [np.float32], "shape": [(2, 3)], "time": [None]}
    report = tune(lambda step, dtype, shape, time: step() or np.ones(shape, dtype), space)
    assert report.best == {"step": quick, "dtype": np.float32, "shape": (2, 3), "time": None}
    assert report.comparisons.iloc[0][["verdict", "outputs"]].tolist() == ["faster", "equal"]
    loaded = perfnb.load(report.save(tmp_path / "tuned.json"))
    assert loaded.best == {"step": "quick", "dtype": "float32", "shape": "(2, 3)", "time": None}
    assert loaded.trials.equals(report.trials) and "param_time" in loaded.trials
    panel = tuning_panel(loaded.evidence.checks[0])
    assert "step=quick" in panel.headline and "faster than step=slow" in panel.headline
    (curve,) = panel.pictures
    assert isinstance(curve, Curves) and [point.chosen for point in curve.series["time"]] == [False, True]


@pytest.mark.usefixtures("in_this_process")
def test_a_thousand_configurations_run_a_few_times_each_and_fit_on_a_card():
    class Held:
        def __del__(self):
            notes()["live"] -= 1

    def setup(a):
        notes()["ran"].append(a)
        notes()["live"] = notes().get("live", 0) + 1
        notes()["most"] = max(notes().get("most", 0), notes()["live"])
        return Held()

    report = tune(lambda held, a, b: (a, b) == (7, 7), {"a": range(40), "b": range(25)}, setup=setup)
    assert report.trials["status"].value_counts().to_dict() == {"ok": 999, "wrong": 1}
    assert len(notes()["ran"]) < 1010 and notes()["most"] < 100 and notes()["live"] == 0
    assert report.trials["samples"].median() < 10
    bundle = report._repr_mimebundle_()
    assert len(json.dumps(bundle)) < 100_000
    saved = from_data(bundle[MIME_TYPE]).checks[0].measurement.tuning
    assert saved.omitted + len(saved.trials) == 1000 and any(trial.best for trial in saved.trials)
    (heat_map,) = tuning_panel(report.evidence.checks[0]).pictures
    assert isinstance(heat_map, HeatMap) and sum(tile.chosen for row in heat_map.tiles for tile in row) == 1


def test_an_async_function():
    async def wait(ms):
        await asyncio.sleep(ms / 1000)
        return 1

    assert tune(wait, {"ms": [3, 0]}).best == {"ms": 0}


# The cache.


@pytest.mark.usefixtures("in_this_process")
def test_a_hit_runs_only_the_reference_and_the_winner(cache):
    space = {"n": range(6)}
    first = tune(napping, space)
    notes()["ran"].clear()
    again = tune(napping, space)
    assert first.best == again.best == {"n": 3} and set(notes()["ran"]) == {0, 3}
    assert "From the cache" in said(again) and again.trials["time"].notna().all()
    assert "cache" not in said(tune(napping, space, fresh=True)) and set(notes()["ran"]) == set(range(6))
    assert len(list(cache.iterdir())) == 1


def test_a_hit_that_has_gone_wrong_is_not_used():
    tune(napping, {"n": [0, 3]})
    notes()["wrong"] = 3
    report = tune(napping, {"n": [0, 3]})
    assert report.best == {"n": 0} and "no longer holds" in said(report)


def test_the_key_follows_source_space_inputs_and_tolerance(cache):
    def search(data, source="a", space=(1,), body="data.size * 0", **options):
        scope = {"data": data, "source": source}
        exec(f"def helper(): return {body} + len(source)\ndef fn(n): return helper()", scope)
        return "From the cache" in said(tune(scope["fn"], {"n": space}, **options))

    assert not search(np.ones(4))
    assert search(np.zeros(4))
    assert not any([search(np.ones(5)), search(np.ones(4, "f4")), search(np.ones(4), source="b")])
    assert not any([search(np.ones(4), space=[2]), search(np.ones(4), body="data.size * 1")])
    assert not search(np.ones(4), rtol=0.1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(np, "__version__", "99")
        assert not search(np.ones(4))


@pytest.mark.usefixtures("in_this_process")
def test_an_interrupt_keeps_what_was_found_and_the_next_search_resumes():
    def quick(n):
        notes()["ran"].append(n)
        if len(set(notes()["ran"])) == notes().get("stop"):
            del notes()["stop"]
            raise KeyboardInterrupt
        return 1

    notes()["stop"] = 90
    with pytest.raises(KeyboardInterrupt) as raised:
        tune(quick, {"n": range(100)})
    report = raised.value.report
    timed = set(report.trials.dropna(subset="time")["n"])
    assert report.best["n"] in timed and len(timed) >= 8 and report.status == "inconclusive"
    notes()["ran"].clear()
    resumed = tune(quick, {"n": range(100)})
    assert "Resumed" in said(resumed) and resumed.trials["time"].notna().all()
    assert len(timed & set(notes()["ran"])) <= 9


@pytest.mark.usefixtures("in_this_process")
def test_an_interrupt_in_the_first_round_keeps_the_times_that_were_taken():
    def slow(n):
        notes()["ran"].append(n)
        if len(set(notes()["ran"])) == 5 and len(notes()["ran"]) - notes()["ran"].index(4) == 4:
            notes()["timed"] = set(notes()["ran"][-3:-1])  # all five are checked, and two more runs ended
            raise KeyboardInterrupt
        time.sleep(0.002)
        return 1

    with pytest.raises(KeyboardInterrupt) as raised:
        tune(slow, {"n": range(5)})
    report = raised.value.report
    timed = set(report.trials.dropna(subset="time")["n"])
    assert timed == notes()["timed"] and report.best["n"] in timed


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[: len(text) // 2],
        lambda text: "",
        lambda text: "[]",
        lambda text: text.replace("cache-v1", "cache-v9"),
        lambda text: text.replace('"ok"', '"fine"'),
        lambda text: text.replace('"values": [1]', '"values": [2]'),
        lambda text: text.replace('"best": true', '"best": false'),
    ],
)
def test_a_damaged_entry_is_dropped_with_a_note(cache, damage):
    tune(abs_, {"n": [1]})
    (path,) = cache.iterdir()
    path.write_text(damage(path.read_text()))
    report = tune(abs_, {"n": [1]})
    assert report.best == {"n": 1} and "damaged cache entry was dropped" in said(report)
    assert read_entry(path).complete


def abs_(n):
    return abs(n)


def test_a_cache_that_cannot_be_written_costs_only_a_note(cache):
    cache.parent.write_text("a file in the way")
    assert "was not cached" in said(tune(abs_, {"n": [1]}))


def test_the_stored_format_still_loads(tmp_path):
    entry = read_entry(shutil.copy(FIXTURE, tmp_path / f"{json.loads(FIXTURE.read_text())['key']}.json"))
    assert entry.complete and [trial.status for trial in entry.trials.values()].count("ok") == 2
    assert [trial.values for trial in entry.trials.values() if trial.best] == [(256,)]
