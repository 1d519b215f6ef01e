"""Values are compared, whichever library holds them and however it stores them."""

import collections.abc
import datetime
import itertools
import pickle
import textwrap
import threading

import numpy as np
import pandas as pd
import pytest
from comparing import difference, outputs
from sklearn import cluster, ensemble, linear_model, neighbors, pipeline, preprocessing

from perfnb.equivalence.equality import compare
from perfnb.equivalence.frozen import outputs_of
from perfnb.equivalence.numbers import Tolerance
from perfnb.equivalence.portable import Packer, unpack
from perfnb.equivalence.shapes import freeze

FRAME = pd.DataFrame(
    {
        "id": [2**60, 2, 3],
        "gaps": pd.array([1, None, 3], "Int64"),
        "x": [0.5, np.nan, 1.5],
        "small": np.float32([0.1, 0.2, 0.3]),
        "flag": [True, False, True],
        "text": ["a", None, "c"],
        "kind": pd.Categorical(["u", "v", None]),
        "when": pd.to_datetime(["2024-01-01", None, "2024-07-01"]).tz_localize("Asia/Tokyo"),
        "took": pd.to_timedelta([1, 2, None], "s"),
        "day": [datetime.date(2024, 1, 1), None, datetime.date(2024, 1, 3)],
        "tags": [[1], [2, 3], None],
        "none": [None] * 3,
    }
)
X = np.random.default_rng(0).random((40, 3))
Y = X.sum(1) > 1.5


@pytest.fixture
def tables(library):
    polars, arrow = library("polars"), library("pyarrow")
    return [
        lambda frame: frame,
        polars.from_pandas,
        lambda frame: arrow.Table.from_pandas(frame, preserve_index=False),
        lambda frame: arrow.Table.from_pandas(frame, preserve_index=False).to_pandas(),
        lambda frame: arrow.Table.from_pandas(frame, preserve_index=False).to_pandas(
            types_mapper=pd.ArrowDtype
        ),
    ]


@pytest.mark.large_library
def test_a_table_is_the_same_in_every_library(tables):
    for one, other in itertools.product(tables, repeat=2):
        assert difference(one(FRAME), other(FRAME)) is None
        assert difference(one(FRAME[:0]), other(FRAME[:0])) is None
        backwards = other(FRAME[::-1].reset_index(drop=True))
        assert difference(one(FRAME), backwards).startswith("only the order differs")
        for name in FRAME.columns[:-1]:
            changed = FRAME.assign(**{name: FRAME[name].array.take([0, 0, 2])})
            assert f"x['{name}'][1]" in difference(one(FRAME), other(changed))
            assert difference(one(FRAME)[name], other(FRAME)[name]) is None


@pytest.mark.large_library
def test_a_groups_keys_may_be_in_the_index(library):
    polars = library("polars")
    frame = pd.DataFrame({"k": ["a", "b", "a"], "n": [1, 2, 4]})
    theirs = polars.from_pandas(frame).group_by("k").agg(total=polars.col("n").sum()).sort("k")
    assert difference(frame.groupby("k").n.sum(), theirs) is None
    assert "x['total'][0] is 5, not 4" in difference(frame.groupby("k").n.max(), theirs)
    assert "--ignore index" in difference(frame[1:], polars.from_pandas(frame)[1:])


@pytest.mark.large_library
def test_a_column_without_an_index_equals_a_list_or_an_array(library):
    polars, arrow = library("polars"), library("pyarrow")
    noon = datetime.datetime(2024, 1, 1, 12)
    for make in (polars.Series, arrow.array):
        for items in ([1, None], [0.5, None], ["a", None], [[1], [2, 3]], [[1], [2]], [{"a": 1}], [noon], []):
            assert difference(make(items), items) is None
        assert (
            difference([noon.replace(tzinfo=datetime.UTC)], make([noon.replace(tzinfo=datetime.UTC)])) is None
        )
        assert difference(make([0.5, 2.0]), np.array([0.5, 2])) is None
        assert "x[1] is nan, not missing" in difference(make([0.5, None]), make([0.5, np.nan]))
    assert difference(arrow.scalar(3), 3) is None


@pytest.mark.large_library
def test_an_array_is_the_same_in_every_library(library):
    makers = (np.array, np.ndarray.tolist, library("jax.numpy").asarray, library("torch").tensor)
    for one, other in itertools.product(makers, repeat=2):
        assert difference(one(X), other(X / 3 * 3)) is None
        assert difference(one(X), other(X + 0.001)).startswith("120 of 120 values differ: x[0")


@pytest.mark.large_library
def test_a_labelled_array(library):
    array = library("xarray").DataArray([[1, 2]], {"lon": [5, 6]}, ("lat", "lon"))
    assert "--ignore index" in difference(array, array.values)
    assert difference(array, array.copy(data=[[2, 1]]), ignore=("order",)).startswith("2 of")
    assert difference(array[0], array[0].copy(data=[2, 1]), ignore=("order",)).startswith("2 of")


@pytest.mark.large_library
def test_a_network_differs_by_its_layers_names(library):
    torch = library("torch")
    old, new = (torch.nn.Sequential(collections.OrderedDict(out=torch.nn.Linear(1, 1))) for _ in "ab")
    assert "x.out.weight[0, 0]" in difference(old, new)
    new.load_state_dict(old.state_dict())
    assert difference(old, new) is None


@pytest.mark.parametrize(
    ("model", "harmless", "harmful"),
    [
        (ensemble.RandomForestClassifier(3, random_state=0), {"n_jobs": 2}, {"random_state": 1}),
        (linear_model.Ridge(), {"solver": "svd", "copy_X": False}, {"alpha": 2}),
        (neighbors.KNeighborsClassifier(), {"algorithm": "brute"}, {"n_neighbors": 3}),
        (cluster.KMeans(2, random_state=0), {"algorithm": "elkan"}, {"n_clusters": 3}),
        (
            pipeline.make_pipeline(preprocessing.StandardScaler(), linear_model.LinearRegression()),
            {"linearregression__n_jobs": 2},
            {"standardscaler__with_std": False},
        ),
    ],
)
def test_a_fitted_model_is_what_it_has_learnt(model, harmless, harmful):
    from sklearn.base import clone

    plain, same, other = (
        clone(model).set_params(**each).fit(X.copy(), Y) for each in ({}, harmless, harmful)
    )
    assert difference(plain, same) is None
    assert outputs(plain, other).state == "different"


def test_an_unfitted_model_is_its_parameters():
    assert "x.solver" in difference(linear_model.Ridge(), linear_model.Ridge(solver="svd"))


class Name:
    def __init__(self, text):
        self.text, self.lock = text, threading.Lock()

    def __eq__(self, other):
        return np.bool_(self.text.lower() == getattr(other, "text", other).lower())


class Headers(collections.UserDict):
    def __eq__(self, other):
        return {key.lower() for key in self} == {key.lower() for key in other}


def test_a_class_is_compared_by_its_own_equality():
    assert difference(Name("Ann"), Name("ANN")) is None
    assert difference(Name("Ann"), "ann") is None
    assert difference(Name("Ann"), Name("Bob")) == "x.text is 'Bob', not 'Ann'"
    assert difference(Headers(Host=1), Headers(HOST=1)) is None


LAZY = {
    "(n for n in [1])": "pass it to list()",
    "frame.groupby('a')": "call .sum(), .agg() or the like",
    "frame.rolling(1)": "call .sum(), .agg() or the like",
    "polars.LazyFrame(frame)": "call .collect()",
    "polars.DataFrame(frame).group_by('a')": "call .agg()",
    "library('dask.array').ones(3)": "call .compute()",
    "library('dask').delayed(abs)(1)": "call .compute()",
    "library('xarray').DataArray([1]).chunk()": "call .compute()",
    "library('duckdb').sql('select 1')": "call .df() or .fetchall()",
    "library('pyarrow.dataset').dataset(polars.DataFrame(frame).to_arrow())": "call .to_table()",
    "polars.DataFrame(frame).to_arrow().to_reader()": "call .read_all()",
}


@pytest.mark.large_library
@pytest.mark.parametrize("code", LAZY)
def test_a_lazy_result_says_how_to_compute_it(library, code):
    lazy = eval(code, {"library": library, "polars": library("polars"), "frame": pd.DataFrame({"a": [1]})})
    for pair in ((lazy, lazy), ([1], lazy)):
        found = outputs(*pair)
        assert found.state == "unchecked"
        assert found.detail.endswith(f"; {LAZY[code]} in each variant")


def revision(body):
    """A class as one revision defines it."""
    exec(f"class Money:\n{textwrap.indent(body, '    ')}", names := {"__name__": "shop"})
    return names["Money"]


MONEY = """
def __init__(self, cents, hits=0): self.{0}, self._hits = cents, hits
cents = property(lambda self: self.{0})
def __eq__(self, other): return isinstance(other, Money) and self.cents == other.cents
"""


@pytest.mark.parametrize(
    ("attribute", "arguments", "state"),
    [
        ("_cents", (5,), "equal"),
        ("_cents", (6,), "different"),
        ("_cents", (5, 99), "unchecked"),
        ("_amount", (5,), "unchecked"),
        ("_amount", (6,), "unchecked"),
    ],
)
def test_across_revisions_only_what_equality_reads_can_differ(attribute, arguments, state):
    old, new = revision(MONEY.format("_cents"))(5), revision(MONEY.format(attribute))(*arguments)
    sides = (unpack(pickle.loads(pickle.dumps(Packer("/copy").pack(freeze(side))))) for side in (old, new))
    assert outputs_of(compare(*sides, "x", Tolerance()), "").state == state
    assert outputs(old, new).state == state  # as where each variant defines the class


class Price:
    def __init__(self, cents):
        self._cents = cents

    def __repr__(self):
        return f"${self._cents / 100}"


def test_an_object_with_only_private_attributes_shows_itself():
    assert difference(Price(150), Price(175)) == "x is $1.75, not $1.5"
