"""The walk names the code that is not known to be undone, and no other."""

import importlib
import importlib.util
import shutil
import sys
import textwrap

import pytest

from perfnb import adapters
from perfnb.model.reasons import Kind
from perfnb.sandbox import stdlib_modules as table
from perfnb.sandbox.walk import Walk

STRANGER = """
    import functools
    class Thing:
        pass
    def helper(*_):
        pass
    def decorate(function):
        return functools.wraps(function)(lambda: function())
"""
PANDAS = "import numpy as np, pandas as pd\n"
NEWER = (
    "_ast_unparse _hmac _opcode_metadata _py_warnings _pydatetime _pylong _pyrepl _sha2 _sysconfig _types "
    "_zstd _interpreters _remote_debugging _suggestions _colorize _wmi annotationlib compression"
)


@pytest.fixture(autouse=True)
def modules(tmp_path, monkeypatch):
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages" / "stranger.py").write_text(textwrap.dedent(STRANGER))
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "__init__.py").write_text("def go():\n    from .signal import seen\nkept = []")
    (tmp_path / "mine" / "signal.py").write_text("seen = 1")
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    monkeypatch.syspath_prepend(tmp_path)
    yield
    for name in ("stranger", "mine", "mine.signal", "mine._speedups"):
        sys.modules.pop(name, None)


def walked(setup, cell):
    scope, walk = {"__name__": "notebook"}, Walk()
    exec(setup, scope)
    walk.add_code(compile(cell, "cell", "exec"), scope)
    walk.run()
    return walk, scope


def blockers(setup, cell):
    walk, scope = walked(setup, cell)
    exec(scope.get("tidy", ""), scope)
    assert all(walk.blockers.values())
    return [(each.kind, each.subject) for each in walk.blockers]


def test_every_standard_module_is_decided_once():
    groups = (table.SAFE, table.SAFE_EXCEPT, table.UNKNOWN, table.WITH_ADAPTER)
    names = {*sys.stdlib_module_names, *NEWER.split()}
    assert [name for name in names if sum(table.public_name(name) in each for each in groups) != 1] == []


@pytest.mark.parametrize(
    ("setup", "cell", "subject"),
    [
        ("import stranger", "stranger.helper(); stranger.Thing()", "stranger"),
        ("from stranger import helper", "helper()", "stranger"),
        ("from stranger import Thing", "Thing()", "stranger"),
        ("import stranger; x = {1: [stranger.Thing()]}", "len(x)", "stranger"),
        ("", "import stranger", "stranger"),
        ("def f():\n from stranger import helper", "f()", "stranger"),
        ("import stranger\nclass A(stranger.Thing): pass\na = A()", "a", "stranger"),
        ("import stranger\n@stranger.decorate\ndef f(): pass", "f()", "stranger"),
        ("import stranger, functools; f = functools.partial(stranger.helper)", "f()", "stranger"),
        ("from markupsafe._speedups import _escape_inner as f", "f('')", "markupsafe"),
        (PANDAS + "import stranger; s = pd.Series([stranger.Thing()])", "s.sum()", "stranger"),
        (PANDAS + "import dateutil.tz", "dateutil.tz.gettz()", "dateutil"),
        (
            PANDAS + "t = pd.Series([1], [pd.Timestamp(0, tz='dateutil/UTC')]); z = t.index.tz",
            "t, z",
            "dateutil",
        ),
        (
            PANDAS + "import stranger; pd.DataFrame.odd = stranger.helper; tidy = 'del pd.DataFrame.odd'",
            "pd.read_csv('a').odd()",
            "stranger",
        ),
        (
            PANDAS + "import stranger; pd.api.extensions.register_series_accessor('odd')(stranger.Thing)\n"
            "s = pd.Series([1]); tidy = 'del pd.Series.odd; pd.Series._accessors.remove(\"odd\")'",
            "s.odd",
            "stranger",
        ),
        (PANDAS + "import stranger; np.odd = stranger.helper; tidy = 'del np.odd'", "np.odd()", "stranger"),
        ("import csv", "csv.register_dialect('a')", "csv.register_dialect"),
        ("from csv import register_dialect as f", "f('a')", "csv.register_dialect"),
        ("", "from sys import setrecursionlimit", "sys.setrecursionlimit"),
        ("", "from codecs import *; register(id)", "codecs.register"),
        ("", "import os.path; os.umask(0)", "os.umask"),
        ("import abc\nclass A(abc.ABC): pass", "A.register(int)", "abc.register"),
        ("from numbers import Number", "Number.register(str)", "abc.register"),
        ("import tempfile", "tempfile.tempdir = 'a'", "tempfile.tempdir"),
        ("import functools; f = functools.singledispatch(len)", "f.register(int, id)", "functools.register"),
        ("from importlib import import_module", "import_module('mine')", "importlib"),
        ("", "__import__('mine')", "__import__"),
        ("import signal", "signal.alarm(0)", "signal"),
        ("", "import locale", "locale"),
        ("import ctypes; f = ctypes.pythonapi.Py_GetVersion", "f()", "ctypes"),
        ("from IPython import get_ipython", "get_ipython()", "IPython"),
    ],
)
def test_unknown_code_is_a_blocker(setup, cell, subject):
    assert blockers(setup, cell) == [(Kind.UNKNOWN_LIBRARY, subject)]


@pytest.mark.parametrize(
    ("setup", "cell"),
    [
        ("", "import mine; mine.go()"),
        ("import mine", "mine.go()"),
        ("", "import no_such_package"),
        ("", "import csv, json, re, math, os.path, sys, colorsys; csv.reader(sys.argv); os.getcwd()"),
        ("from collections import Counter, deque; from operator import add; c = Counter()", "c, deque, add"),
        ("from pathlib import Path; from time import sleep; from os.path import join", "Path, sleep, join"),
        ("import dataclasses, typing\n@dataclasses.dataclass\nclass A:\n x: typing.Any = 1\na = A()", "a, A"),
        (
            "import enum, decimal, datetime as d\nclass E(enum.Enum): a = decimal.Decimal(1)",
            "E.a, d.date.min",
        ),
        ("import functools\n@functools.cache\ndef f(n): return n and f(n - 1)", "n = 3; x = {}; x[1] = f(n)"),
        ("import logging, subprocess; log = logging.getLogger('a')", "log.info(subprocess.PIPE.signal)"),
        ("from IPython.display import HTML, display; import perfnb", "display(HTML('a')); perfnb.check"),
        ("", "import IPython.display; IPython.display.clear_output()"),
        (PANDAS + "s = pd.Series(pd.date_range('2020', periods=2, tz='dateutil/US/Eastern'))", "s.dt.hour"),
        (PANDAS + "s = pd.Series([1])", "s.plot, s.str, s.style, s.groupby(s).apply(np.linalg.norm)"),
        (
            "from scipy import signal, special, stats; from scipy.special import erf",
            "signal.welch, erf, stats.norm",
        ),
        ("from sklearn.ensemble import RandomForestClassifier as R; m = R(2)", "m.fit, R, m.set_fit_request"),
        ("import matplotlib; from mpl_toolkits.mplot3d import Axes3D", "Axes3D, matplotlib.cycler"),
        ("from concurrent.futures import ProcessPoolExecutor as P; p = P(1); p.shutdown()", "p, P"),
        ("from multiprocessing.pool import ThreadPool; p = ThreadPool(1); tidy = 'p.terminate()'", "p.map"),
    ],
)
def test_known_code_is_none(setup, cell):
    assert blockers(setup, cell) == []


def test_a_package_with_an_adapter_need_not_be_imported_yet():
    assert blockers("", f"import {', '.join(set(adapters.packages()) - {'matplotlib'})}") == []


@pytest.mark.parametrize("setup", ["", "from mine._speedups import _escape_inner as f"])
def test_the_users_compiled_extension_is_unknown(tmp_path, setup):
    shutil.copy(importlib.util.find_spec("markupsafe._speedups").origin, tmp_path / "mine")
    assert blockers(setup, "f('')" if setup else "import mine._speedups") == [(Kind.UNKNOWN_LIBRARY, "mine")]


@pytest.mark.parametrize(
    ("setup", "cell", "subject"),
    [
        ("import multiprocessing as m; p = m.Pool(1); tidy = 'p.terminate()'", "p.map", "multiprocessing"),
        ("import concurrent.futures as c; p = c.ProcessPoolExecutor(1)", "p.map", "concurrent"),
        ("from joblib import Parallel", "Parallel(2)", "joblib"),
        ("import joblib", "joblib.Parallel(2)", "joblib"),
        ("", "from joblib import Parallel", "joblib"),
    ],
)
def test_worker_processes_are_a_kind_of_their_own(setup, cell, subject):
    assert (Kind.WORKER_PROCESSES, subject) in blockers(setup, cell)


@pytest.mark.parametrize(
    ("body", "cell"),
    [
        ("return x.size", "box.size = 2; f(box)"),
        ("return scale * x", "scale = 3; f(1)"),
        ("return rates[x]", "rates[1] = 3; f(1)"),
        ("global scale; scale += 1", "f(1)"),
    ],
)
def test_a_cache_that_a_run_can_make_stale_is_a_blocker(body, cell):
    setup = "import functools\nclass B: pass\nbox, scale, rates = B(), 1, {}\n"
    setup += f"@functools.cache\ndef f(x): {body}"
    assert blockers(setup, cell) == [(Kind.HOLDS_UNSAVABLE, "f")]


def test_thread_local_data_in_a_pool_is_a_blocker():
    setup = "import threading, concurrent.futures as c; own, p = threading.local(), c.ThreadPoolExecutor(1)"
    assert blockers(setup, "p.submit(lambda: own.n)") == [(Kind.USES_UNSAVABLE, "threading.local")]


@pytest.mark.parametrize(
    ("setup", "cell"),
    [
        ("import mine", "getattr(mine, 'ke' + name).append(1)"),
        ("import mine", "vars(mine)[name].append(1)"),
        ("import mine, operator; f = operator.methodcaller('fill', mine.kept)", "f(x)"),
        (
            PANDAS + "from mine import kept; pd.Series.odd = lambda s: kept; tidy = 'del pd.Series.odd'",
            "pd.Series().odd()",
        ),
    ],
)
def test_state_that_no_name_in_the_cell_leads_to_is_saved(setup, cell):
    walk, scope = walked(setup, cell)
    exec(scope.get("tidy", ""), scope)
    assert any(slot.target is sys.modules["mine"].kept for slot in walk.slots)
