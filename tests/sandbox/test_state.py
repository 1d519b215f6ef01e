"""Reruns start from the first run's state, and end with what it left."""

import array
import collections
import contextvars
import copy
import dataclasses
import decimal
import functools
import gc
import importlib
import io
import itertools
import json
import logging
import logging.handlers
import os
import queue
import random
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.sparse.linalg
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.cluster._hierarchical_fast import WeightedEdge
from sklearn.linear_model import SGDRegressor
from sklearn.neighbors import KNeighborsClassifier
from unseen import FromALibrary

import perfnb
from perfnb.equivalence.equality import Comparer
from perfnb.equivalence.numbers import Tolerance
from perfnb.equivalence.shapes import freeze

pytestmark = pytest.mark.filterwarnings("ignore:The inplace keyword")

QUICK = {"margin": "90%"}


def differ(old, new):
    comparer = Comparer(Tolerance(0, 0))
    return comparer.difference(freeze(old), freeze(new), "x") or comparer.unknown


def ran_once(report):
    return " ".join(report.evidence.checks[0].measurement.ran_once)


def assert_faithful(make, code, look=lambda x: x):
    """Every rerun sees what the first run saw, and the end is that of one plain run."""
    plain, checked = ({"x": make(), "np": np, "pd": pd} for _ in range(2))
    start, identity = freeze(look(plain["x"])), checked["x"]
    exec(code, plain)

    def is_fresh(x):
        assert Comparer(Tolerance(0, 0)).difference(start, freeze(look(x)), "x") is None

    checked["is_fresh"] = FromALibrary(is_fresh)
    exec("def run():\n    global x\n    is_fresh(x)\n    " + code, checked)
    report = perfnb.check(checked["run"], **QUICK)
    assert ran_once(report) == ""
    assert len(report.samples) > 0
    assert checked["x"] is identity
    assert differ(look(plain["x"]), look(checked["x"])) is None


@dataclasses.dataclass
class Account:
    entries: list
    total: int = 0


class Slotted:
    __slots__ = ("a", "b")

    def __init__(self):
        self.a = [1]


class Stack(list):
    def __init__(self):
        super().__init__([1, 2])
        self.pops = 0


class Dice(random.Random):
    def __init__(self):
        super().__init__(1)
        self.throws = []


def frame():
    data = {"a": [3.0, np.nan, 1.0], "b": [1, 2, 3], "s": ["x", "y", None], "c": pd.Categorical(list("uvu"))}
    return pd.DataFrame(data | {"n": pd.array([1, None, 3]), "t": pd.date_range("2020", periods=3, tz="UTC")})


def indexed():
    return frame().set_index(["b", "c"])


CASES = {
    "list": (lambda: [3, 1, 2], "x.pop()"),
    "nested": (lambda: {"k": [([1], {2})]}, "x['k'][0][0].append(1); x['k'][0][1].add(3)"),
    "dict order": (lambda: {"a": 1, "b": 2}, "x['a'] = x.pop('a')", lambda x: list(x.items())),
    "ordered dict": (lambda: collections.OrderedDict(a=1, b=2), "x.move_to_end('a')", lambda x: list(x)),
    "counter": (lambda: collections.Counter("aab"), "x.update('abc')"),
    "defaultdict": (lambda: collections.defaultdict(list), "x[1].append(2)"),
    "deque": (lambda: collections.deque([1, 2, 3], 3), "x.append(4)"),
    "bytearray": (lambda: bytearray(b"ab"), "x += b'c'"),
    "array.array": (lambda: array.array("d", [1, 2]), "x.append(3)"),
    "memoryview": (lambda: memoryview(bytearray(b"ab")), "x[0] += 1"),
    "StringIO": (
        lambda: io.StringIO("a\r\nb"),
        "x.readline(); x.write('cd')",
        lambda x: (x.tell(), x.getvalue()),
    ),
    "BytesIO": (lambda: io.BytesIO(b"abc"), "x.read(2)", lambda x: (x.tell(), x.getvalue())),
    "queue": (queue.Queue, "x.put(1)", lambda x: list(x.queue)),
    "dataclass": (lambda: Account([1]), "x.entries.append(2); x.total += 1; x.extra = 1"),
    "slots": (Slotted, "x.a.append(2); x.b = 1; del x.a"),
    "list subclass": (Stack, "x.pop(); x.pops += 1", lambda x: (list(x), x.pops)),
    "thread local": (threading.local, "x.n = getattr(x, 'n', 0) + 1", lambda x: dict(x.__dict__)),
    "Random subclass": (Dice, "x.throws.append(x.random())", lambda x: x.throws),
    "array": (lambda: np.arange(9.0)[::-1].copy(), "x.sort(); x += 1"),
    "strided view": (lambda: np.arange(24.0).reshape(4, 6)[::-1, ::2].T, "x *= 2"),
    "views of one base": (lambda: [base := np.arange(9), base[2:5]], "x[1] += 1; x[0][3] *= 2"),
    "zero-dimensional": (lambda: np.array(1.0), "x += 1"),
    "negative zero": (lambda: np.zeros(2), "x *= -1", np.signbit),
    "locked after filling": (lambda: np.zeros(2), "x += 1; x.flags.writeable = False"),
    "object array": (lambda: np.array([[1], None], object), "x[0].append(2); x[1] = 3"),
    "structured": (lambda: np.zeros(2, "i4,f8"), "x['f0'] += 1"),
    "masked": (lambda: np.ma.array([1, 2, 3], mask=[0, 1, 0]), "x[0] = np.ma.masked; x[2] += 1"),
    "generator": (lambda: np.random.default_rng(1), "x.random(3)", lambda x: x.bit_generator.state),
    "RandomState": (lambda: np.random.RandomState(1), "x.randn(3)", lambda x: x.get_state()),
    "Random": (lambda: random.Random(1), "x.gauss()", lambda x: x.getstate()),
    "new column": (frame, "x['d'] = x['a'] * 2"),
    "column update": (frame, "x['b'] += 1"),
    "cells": (frame, "x.loc[0, ['a', 'b', 'n']] += 1; x.loc[1, 's'] = 'z'; x.loc[1, 'c'] = 'u'"),
    "new row": (lambda: frame()[["a", "b"]].copy(), "x.loc[len(x)] = [1.0, 2]"),
    "drop": (frame, "x.drop(columns='a', inplace=True); del x['s']; x.pop('b')"),
    "insert": (frame, "x.insert(0, 'd', 1)"),
    "inplace methods": (frame, "x.dropna(subset='a', inplace=True); x.sort_values('a', inplace=True)"),
    "set_index": (frame, "x.set_index('b', inplace=True); x.columns = [c * 2 for c in x.columns]"),
    "index name": (frame, "x.index.name = str(x.index.name) * 2", lambda x: x.index.name),
    "level names": (
        indexed,
        "x.index.names = [n * 2 for n in x.index.names]",
        lambda x: [i.name for i in x.index.levels],
    ),
    "attrs": (frame, "x.attrs['n'] = len(x.attrs)", lambda x: x.attrs),
    "series": (lambda: pd.Series([1.0, 2.0]), "x *= 2; x[len(x)] = 3"),
    "frame and its column": (lambda: [df := frame(), df["b"]], "x[0].iloc[0, 1] += 1; x[1].iloc[1] += 5"),
    "series by mask": (lambda: pd.Series([1.0, 2.0]), "x[x > 1] *= 2"),
    **{
        f"series of {dtype}": (functools.partial(pd.Series, [1, 2], dtype=dtype), "x[0] += x[1]")
        for dtype in ("float", "Int64", "object", "timedelta64[s]")
    },
    "series of text": (lambda: pd.Series(["a", "b"]), "x[0] += 'c'"),
    "base of a view": (lambda: np.zeros(3)[:1], "x.base[:] += 1", lambda x: x.base),
    "exception": (KeyError, "x.add_note('n')", lambda x: vars(x)),
    "sparse": (lambda: scipy.sparse.eye(3, format="csr"), "x.data *= 2"),
    "estimator": (
        lambda: SGDRegressor(random_state=0).partial_fit([[1.0]], [1.0]),
        "x.partial_fit([[2.0]], [3.0])",
        lambda x: (x.coef_, x.t_),
    ),
}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_inputs_are_fresh_for_every_run(case):
    assert_faithful(*case)


@pytest.mark.large_library
def test_tensors_are_fresh_for_every_run(library):
    torch = library("torch")
    assert_faithful(lambda: torch.arange(6.0).reshape(2, 3).T, "x.mul_(2); x.t_()")
    assert_faithful(
        lambda: torch.ones(2, requires_grad=True), "(x * x).sum().backward()", lambda x: (x, x.grad)
    )


@pytest.mark.large_library
def test_autograd_survives_the_reruns(library):
    torch = library("torch")
    assert_faithful(lambda: torch.from_numpy(np.zeros(3)[None]), "x += 1")
    weights, losses = torch.ones(2, requires_grad=True), []

    def step():
        with torch.no_grad():
            weights.sub_(0.5)
        losses.append((weights * weights).sum())

    assert not ran_once(perfnb.check(step, **QUICK))
    assert not ran_once(perfnb.check(lambda: losses[0].item(), **QUICK))
    losses[0].backward()
    assert weights.grad.tolist() == [1.0, 1.0]
    layer = torch.nn.Linear(2, 1)
    layer(torch.ones(2)).backward()
    assert not ran_once(perfnb.check(layer.double, **QUICK))
    variants = {
        "two": lambda: (weights * 2).sum().backward(),
        "three": lambda: (weights * 3).sum().backward(),
    }
    assert perfnb.compare(variants, once=True).comparisons.loc["three", "outputs"] == "different"


@pytest.mark.large_library
def test_polars_frames(library):
    polars = library("polars")
    assert_faithful(lambda: polars.DataFrame({"a": [1, 2]}), "x.extend(x.clone()); x[0, 'a'] += 1")
    assert_faithful(lambda: polars.Series([1, 2]), "x[0] += 1")


def test_a_state_that_refuses_to_go_back_means_one_run():
    data, views = bytearray(b"abc"), []

    def grow():
        data.extend(b"d")
        views.append(np.frombuffer(data, "u1"))

    assert "BufferError" in ran_once(perfnb.check(grow))
    assert (data, len(views)) == (b"abcd", 1)


def test_what_the_code_names_in_installed_packages_changes_once(monkeypatch):
    monkeypatch.setattr(sys, "argv", [])
    monkeypatch.setattr(pd.DataFrame, "patches", 0, raising=False)
    records, logger = queue.SimpleQueue(), logging.getLogger("perfnb-queue")
    logger.addHandler(logging.handlers.QueueHandler(records))

    def work():
        sys.argv.append("--x")
        pd.DataFrame.patches += 1
        logger.addFilter(lambda record: True)
        logger.warning("once")

    assert not ran_once(perfnb.check(work, **QUICK))
    assert (sys.argv, pd.DataFrame.patches, len(logger.filters), records.qsize()) == (["--x"], 1, 1, 1)


def test_a_rerun_cut_short_leaves_no_lock_held_and_no_work_running():
    lock, rows, tick = threading.RLock(), [], FromALibrary(itertools.count().__next__)
    started = threading.Event()

    def job(pause):
        started.set()
        time.sleep(pause)
        rows.append(1)

    def work():
        lock.acquire()
        cut_short = tick() == 3
        future = pool.submit(job, 0.3 if cut_short else 0)
        started.wait(), started.clear()
        if cut_short:
            raise KeyboardInterrupt
        future.result()
        lock.release()

    with ThreadPoolExecutor(1) as pool, pytest.raises(KeyboardInterrupt):
        perfnb.check(work, trace="none", repeat=True)
    assert (rows, lock._is_owned()) == ([1], False)


def test_objects_that_are_only_queried_are_shared():
    model = KNeighborsClassifier(1, algorithm="kd_tree").fit([[0], [1]], [0, 1])
    decoder, factors = json.JSONDecoder(), scipy.sparse.linalg.splu(scipy.sparse.eye(2, format="csc"))
    report = perfnb.check(
        lambda: (model.predict([[1]]), decoder.decode("1"), factors.solve(np.ones(2))), **QUICK
    )
    assert not ran_once(report)


def test_the_check_for_freshness_can_fail():
    counter = itertools.count()
    with pytest.raises(AssertionError):
        assert_faithful(lambda: counter, "next(x)", repr)


CONTAINERS = st.recursive(
    st.integers() | st.builds(np.ones, st.integers(0, 3)),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=3),
    max_leaves=8,
)


def scramble(value):
    if isinstance(value, np.ndarray):
        value += 1
    elif isinstance(value, list):
        value[:] = [*map(scramble, reversed(value)), len(value)]
    elif isinstance(value, dict):
        value[len(value)] = [scramble(value.pop(key)) for key in list(value)[:1]]
    return value


@settings(max_examples=25)
@given(CONTAINERS)
def test_any_nest_of_containers_ends_as_one_run_leaves_it(value):
    checked, plain = copy.deepcopy(value), scramble(copy.deepcopy(value))
    assert not ran_once(perfnb.check(lambda: scramble(checked), trace="none", **QUICK))
    assert differ(plain, checked) is None


def test_global_random_state_moves_once():
    def draw():
        return random.random(), np.random.rand()

    random.seed(1), np.random.seed(1)
    expected = [draw(), draw()][1]
    random.seed(1), np.random.seed(1)
    assert not ran_once(perfnb.compare({"a": draw, "b": draw}, **QUICK))
    assert draw() == expected


def test_closures_defaults_attributes_and_classes():
    count = 0

    class Registry:
        made = 0

        def __init__(self):
            Registry.made += 1

    def work(seen=[]):  # noqa: B006
        nonlocal count
        count += 1
        seen.append(Registry())
        work.calls = getattr(work, "calls", 0) + 1

    assert not ran_once(perfnb.check(work, **QUICK))
    assert (count, len(work.__defaults__[0]), work.calls, Registry.made) == (1, 1, 1, 1)


@pytest.mark.parametrize("imported_before", [True, False])
def test_the_globals_of_the_users_modules(tmp_path, monkeypatch, imported_before):
    (tmp_path / "ledger.py").write_text(
        "unrelated = (i for i in range(3))\nrows, total = [], 0\n"
        "def add():\n    global total\n    total += 1\n    rows.append(total)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "ledger", raising=False)
    if imported_before:
        importlib.import_module("ledger")

    def work():
        import ledger

        ledger.add()

    assert not ran_once(perfnb.check(work, **QUICK))
    ledger = sys.modules.pop("ledger")
    assert (ledger.rows, ledger.total) == ([1], 1)


@pytest.mark.parametrize("size", [None, 8])
def test_caches_stay_warm_and_what_they_hold_stays_whole(size):
    @functools.lru_cache(size)
    def load():
        return [1]

    assert not ran_once(perfnb.check(lambda: len(load()), **QUICK))
    perfnb.check(lambda: load().append(2), **QUICK)
    assert (load.cache_info().misses, load()) == (1, [1, 2])


def test_cached_properties_and_pandas_lookup_tables_stay_warm():
    computed = itertools.count()
    tick = FromALibrary(computed.__next__)

    class Model:
        @functools.cached_property
        def weights(self):
            return tick()

    model, series = Model(), pd.Series([1, 2], index=["a", "b"])
    report = perfnb.check(lambda: (model.weights, series["a"]), **QUICK)
    assert not ran_once(report) and report.samples["runs"].sum() > 3
    assert (model.weights, "_engine" in series.index._cache) == (0, True)
    assert next(computed) <= 3  # the real run, and up to two that time it with its caches empty


def test_settings_change_once(monkeypatch):
    monkeypatch.setenv("PERFNB_TEST", "")
    monkeypatch.setattr(sys, "path", list(sys.path))
    logger = logging.getLogger("perfnb-test")

    def work():
        os.environ["PERFNB_TEST"] += "x"
        sys.path.append("nowhere")
        logger.addHandler(logging.NullHandler())
        decimal.getcontext().prec += 1

    with decimal.localcontext(prec=10):
        assert not ran_once(perfnb.check(work, **QUICK))
        assert decimal.getcontext().prec == 11
    assert (os.environ["PERFNB_TEST"], sys.path.count("nowhere"), len(logger.handlers)) == ("x", 1, 1)


def test_the_baselines_settings_do_not_leak():
    def baseline():
        np.seterr(all="raise"), np.set_printoptions(precision=1), gc.disable()
        logging.getLogger().setLevel(3)
        pd.set_option("display.max_rows", 3)

    def settings():
        return (
            np.geterr(),
            np.get_printoptions(),
            pd.get_option("display.max_rows"),
            gc.isenabled(),
            logging.root.level,
        )

    before = settings()
    perfnb.compare({"a": baseline, "b": lambda: None}, once=True)
    assert settings() == before


def test_a_native_object_is_shared_only_while_it_stays_the_same(monkeypatch):
    monkeypatch.setenv("PERFNB_FORK", "0")
    edge, variable = WeightedEdge(1.0, 0, 1), contextvars.ContextVar("v")
    assert not ran_once(perfnb.check(lambda: edge.weight, **QUICK))
    assert "changed a sklearn" in ran_once(perfnb.check(lambda: setattr(edge, "a", edge.a + 2)))
    assert edge.a == 2
    assert "cannot be saved" in ran_once(perfnb.check(lambda: variable.set(1)))


def test_inputs_over_the_copy_limit_run_once_unless_read_only():
    big = np.zeros(1_000_000)
    assert "--copy-limit" in ran_once(perfnb.check(lambda: big.__iadd__(1), copy_limit="1MB", repeat=True))
    assert big[0] == 1
    big.flags.writeable = False
    assert not ran_once(perfnb.check(lambda: big[0], copy_limit="1MB", **QUICK))


def test_a_rerun_that_raises_leaves_the_first_runs_state():
    rows, tick = [], FromALibrary(itertools.count().__next__)

    def work():
        rows.append(1)
        if tick() == 5:
            raise KeyError("late")
        rows.append(2)

    report = perfnb.check(work)
    assert "a rerun raised KeyError" in ran_once(report)
    assert (rows, len(report.samples)) == ([1, 2], 0)
