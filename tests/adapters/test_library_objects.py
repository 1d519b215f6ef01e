"""Pure work on the objects of NumPy, pandas, scikit-learn and matplotlib is rerun, and compared by value."""

import gc
import sys
import weakref

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from matplotlib.cbook import CallbackRegistry
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Circle
from matplotlib.transforms import Affine2D, Bbox, TransformedBbox
from matplotlib.tri import Triangulation
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV

import perfnb

QUICK = {"margin": "90%", "max_time": "60s", "trace": "none"}


def mesh():
    made = Triangulation([0, 3, 0, 3], [0, 0, 2, 3])
    made.get_trifinder()
    return made


def ran_once(report):
    return " ".join(report.evidence.checks[0].measurement.ran_once)


def outputs(old, new):
    return perfnb.compare({"old": old, "new": new}, once=True, trace="none").comparisons.loc["new", "outputs"]


# Each use gives another answer, unless what the last one did has been undone.
USES = {
    "norm": (Normalize, lambda norm: (norm.vmax, norm([2.0, 6.0]).tolist())),
    "mappable": (lambda: ScalarMappable(cmap="gray"), lambda m: (m.get_clim(), m.to_rgba([1, 5]).tolist())),
    "patch": (lambda: Circle((0, 0), 1), lambda c: c.set_radius(c.radius + 1) or c.contains_point((2.5, 0))),
    "callbacks": (CallbackRegistry, lambda registry: registry.connect("tick", lambda: None)),
    "transform": (Affine2D, lambda t: (t.translate(1, 0) + Affine2D()).transform((0, 0)).tolist()),
    "mesh": (mesh, lambda m: m.get_trifinder()([0.1], [0.1]).tolist()),
    "seeds": (lambda: np.random.default_rng(5), lambda rng: rng.spawn(1)[0].random()),
    "calendar": (np.busdaycalendar, lambda days: bool(np.is_busday("2024-03-02", busdaycal=days))),
}


@pytest.mark.parametrize(("make", "use"), USES.values(), ids=USES)
def test_it_is_rerun_from_its_start_and_left_as_after_one_run(make, use):
    plain, checked = make(), make()
    first = use(plain)

    def run():
        assert use(checked) == first

    report = perfnb.check(run, **QUICK)
    assert ran_once(report) == ""
    assert len(report.samples) > 0
    assert use(checked) == use(plain)


def test_masking_a_mesh_cannot_be_undone():
    held = mesh()
    report = perfnb.check(lambda: held.set_mask([True, False]), **QUICK)
    measurement = report.evidence.checks[0].measurement
    assert measurement.reruns_in == "fresh copies" and "mask of a triangulation" in measurement.notes[0]


def test_a_transform_built_in_a_check_stays_linked(monkeypatch):
    monkeypatch.setattr(sys, "unraisablehook", (ignored := []).append)
    base, built = Affine2D(), []
    report = perfnb.compare(dict.fromkeys("ab", lambda: built.append(base + Affine2D().scale(2))), **QUICK)
    assert report.comparisons.loc["b", "outputs"] == "equal"
    assert built[0].transform((0, 0)).tolist() == [0, 0]
    base.translate(1, 0)
    assert built[0].transform((0, 0)).tolist() == [2, 0]
    gc.collect()
    assert ignored == []


def test_a_variants_plot_settings_do_not_reach_the_next():
    with mpl.rc_context({"lines.linewidth": 1}):
        perfnb.compare({"old": lambda: mpl.rc("lines", linewidth=9), "new": lambda: mpl.rc("grid")}, **QUICK)
        assert mpl.rcParams["lines.linewidth"] == 1
        perfnb.check(lambda: mpl.rc("lines", linewidth=4), **QUICK)
        assert mpl.rcParams["lines.linewidth"] == 4


class Node:
    def __init__(self, label):
        self.label, self.parent = label, weakref.ref(self)


def search(alpha):
    return GridSearchCV(Ridge(), {"alpha": [alpha]}, cv=2).fit(np.arange(8.0)[:, None], np.arange(8.0))


MAKERS = {
    "norm": lambda n: Normalize(0, n),
    "patch": lambda n: Circle((0, 0), n),
    "transform": lambda n: Affine2D().rotate(n) + Affine2D().scale(2),
    "box": lambda n: TransformedBbox(Bbox.unit(), Affine2D().scale(n)),
    "calendar": lambda n: np.busdaycalendar(holidays=[f"2024-01-0{n}"]),
    "sparse floats": lambda n: pd.Series(pd.arrays.SparseArray([np.nan, n])),
    "sparse text": lambda n: pd.arrays.SparseArray([None, str(n)]),
    "weak link": Node,
    "search": search,
    "vectorizer": lambda n: CountVectorizer(stop_words=["of"]).fit([f"tier{n} of seats"]),
}


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_results_are_compared_without_their_bookkeeping(make):
    assert outputs(lambda: make(1), lambda: make(1)) == "equal"
    assert outputs(lambda: make(1), lambda: make(2)) == "different"


def test_filling_a_colour_table_is_no_result():
    colours = mpl.colormaps["gray"]
    assert outputs(lambda: colours(0.0), lambda: (0.0, 0.0, 0.0, 1.0)) == "equal"


def test_figures_are_not_called_different():
    assert outputs(lambda: Figure(), lambda: Figure()) == "unchecked"
