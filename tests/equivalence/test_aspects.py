"""Where the values agree, a difference says exactly what does not, and --ignore accepts just that."""

import collections
import dataclasses
import datetime
import itertools

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from comparing import difference, outputs
from hypothesis import given
from hypothesis import strategies as st

from perfnb.equivalence.equality import compare
from perfnb.equivalence.numbers import Tolerance
from perfnb.equivalence.shapes import freeze
from perfnb.model.difference import ASPECTS
from perfnb.model.live_text import as_stored

SALES = pd.DataFrame({"shop": ["b", "a", None, "a"], "units": [3, 1, 2, 1], "price": [0.3, 0.7, np.nan, 0.1]})
SUMS = SALES.groupby("shop").units.sum()
TIMES = pd.Series(pd.date_range("2024", periods=3, tz="UTC"))
SIZES = pd.Series(["s", "l"])


@dataclasses.dataclass
class Found:
    ids: list


def ranked(*order):
    return SIZES.astype(pd.CategoricalDtype(order, ordered=True))


CASES = [
    (SALES, SALES[::-1], "order", "x has the same rows in another order"),
    (SALES, SALES[::-1].reset_index(drop=True).eval("price = price * 3 / 3"), "order", "the same rows"),
    (SUMS, SUMS[::-1], "order", "the same rows"),
    (SALES, SALES.iloc[:, ::-1], "order", "the same columns"),
    ([1, "a", None, (2, 0.3)], [(2, 0.1 + 0.2), None, 1.0, "a"], "order", "the same items"),
    ([{"a": 1, "b": "x"}, {"a": 2, "b": "y"}], [{"b": "y", "a": 2}, {"a": 1, "b": "x"}], "order", "items"),
    ({"k": Found([1, 2])}, {"k": Found([2, 1])}, "order", "x['k'].ids has the same items"),
    (np.arange(6).reshape(3, 2), np.arange(6).reshape(3, 2)[::-1], "order", "the same rows"),
    (np.array(["a", "b"]), ["b", "a"], "order", "the same items"),
    ({"b": 1, "c": 2, "a": 3}, {"a": 3, "b": 1, "c": 2}, "order", "the same keys"),
    (collections.OrderedDict(a=1, b=1), collections.OrderedDict(b=1, a=1), "order", "the same keys"),
    (SALES[1:], SALES[1:].reset_index(drop=True), "index", "x.index[0] is 0, not 1"),
    (SUMS, SUMS.reset_index(), "index", "its keys in the index on one side"),
    (SALES.units, SALES.units.to_numpy(), "index", "x is a NumPy array, not a Series"),
    (SALES, SALES.set_axis(pd.MultiIndex.from_product([[1, 2], [3, 4]])), "index", "under other labels"),
    (SALES, SALES.astype({"units": float}), "dtype", "x['units'] holds float64, not int64"),
    (SALES.units > 1, (SALES.units > 1) * 1, "dtype", "x holds int64, not bool"),
    (TIMES, TIMES.dt.tz_convert("Asia/Tokyo"), "dtype", "x is in the time zone Asia/Tokyo, not UTC"),
    (TIMES[0], TIMES[0].tz_convert("Asia/Tokyo"), "dtype", "the time zone Asia/Tokyo"),
    (pd.Index(TIMES), pd.Index(TIMES).tz_convert("+09:00"), "dtype", "the time zone +09:00"),
    (TIMES.dt.tz_localize(None), TIMES.dt.date, "dtype", "x holds dates"),
    (ranked("s", "l"), ranked("l", "s"), "dtype", "x orders its categories ['l', 's'], not ['s', 'l']"),
    (ranked("s", "l"), SIZES, "dtype", "not ordered categories"),
    (SALES[1:], SALES[:0:-1].reset_index(drop=True), "order,index", "only the order and index differ"),
    (
        SALES[1:],
        SALES[:0:-1].reset_index(drop=True).astype({"units": float}),
        "order,index,dtype",
        "and dtype",
    ),
]


@pytest.mark.parametrize(("old", "new", "aspects", "words"), CASES)
def test_a_difference_names_what_would_accept_it(old, new, aspects, words):
    assert words in difference(old, new)
    assert difference(old, new).endswith(f". --ignore {aspects} accepts that")
    for count in range(4):
        for ignored in itertools.combinations(ASPECTS, count):
            assert (difference(old, new, ignore=ignored) is None) == (set(aspects.split(",")) <= set(ignored))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (SALES, SALES.assign(units=[1, 3, 2, 1])),
        (SALES, SALES[:3]),
        (SALES, SALES.iloc[[0, 1, 2, 2]]),
        (SALES, SALES.rename(columns={"units": "n"})),
        (SALES, SALES.astype({"units": str})),
        (SALES.price, SALES.price.fillna(0).astype(int)),
        (TIMES, TIMES.dt.tz_localize(None)),
        (TIMES, TIMES.dt.tz_localize(None).dt.tz_localize("Asia/Tokyo")),
        ([1, 1, 2], [1, 2, 2]),
        ((1, 2), (2, 1)),
        ([[1, 2], [3, 4]], [[2, 1], [3, 4]]),
        (np.array([[1, 2], [3, 4]]), np.array([[3, 2], [1, 4]])),
        (scipy.sparse.diags([1.0, 2.0]), scipy.sparse.diags([2.0, 1.0])),
    ],
)
def test_nothing_else_is_ignored(old, new):
    assert outputs(old, new, ignore=ASPECTS).state == "different"
    assert "--ignore" not in difference(old, new)


def test_the_time_zone_of_an_index_counts():
    daily = SIZES.set_axis(TIMES[:2])
    assert "x.index is in the time zone Asia/Tokyo" in difference(daily, daily.tz_convert("Asia/Tokyo"))


def test_values_under_the_wrong_labels_are_no_matter_of_order():
    wrong = SUMS[::-1].set_axis(SUMS.index)
    assert difference(SUMS, wrong, ignore=("order",)).startswith(
        "2 of 2 values differ: x.loc['a'] is 3, not 2"
    )


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (TIMES, TIMES.dt.tz_convert(datetime.timezone(datetime.timedelta(0))).dt.as_unit("s")),
        (TIMES.dt.tz_convert("Asia/Tokyo"), TIMES.dt.tz_convert("dateutil/Asia/Tokyo")),
        (TIMES.dt.tz_convert("Asia/Tokyo"), TIMES.dt.tz_convert("Asia/Tokyo").astype(object)),
        (SALES, SALES.convert_dtypes()),
        (SALES, SALES.astype("category")),
        (SALES, SALES.astype(object)),
        (SALES[:0], SALES[:0].astype(float)),
        ({"a": 3, "b": 1, "c": 2}, {"c": 2, "b": 1, "a": 3}),
        ({"a": 1, "b": 1, "c": 2}, {"b": 1, "a": 1, "c": 2}),
    ],
)
def test_storage_is_no_difference(old, new):
    assert difference(old, new) is None
    assert difference(new, old) is None


def test_a_difference_counts_the_values_and_shows_the_first_few():
    assert difference(np.zeros(1200, int), np.arange(1200) // 1000) == (
        "200 of 1,200 values differ: x[1000] is 1, not 0; x[1001] is 1, not 0; x[1002] is 1, not 0; …"
    )
    assert difference(SALES, SALES.replace({"b": "c", 2: 9})) == (
        "2 of 12 values differ: x['shop'][0] is 'c', not 'b'; x['units'][2] is 9, not 2"
    )
    assert difference({"a": 1, "b": 2}, {"a": 2, "c": 2}) == (
        "3 differences: x lacks the key 'b'; x has the extra key 'c'; x['a'] is 2, not 1"
    )


def test_with_order_ignored_only_the_wrong_row_is_shown():
    shuffled = SALES[::-1].replace({0.7: 0.8}).reset_index(drop=True)
    found = difference(SALES, shuffled, ignore=("order",))
    assert found == "1 of 12 values differs: x['price'][2] is 0.8, not 0.7"


@pytest.mark.parametrize(
    ("old", "new", "stored"),
    [
        ("hunter2", "hunter3", "x differs"),
        (4711, 4712, "x differs"),
        ({"ann": [1, "a"]}, {"ann": [1, "b"]}, "1 of 2 values differs: x[<key 0>][1]"),
        ({"ann"}, {"bob"}, "2 differences: x lacks one item; x has an extra item"),
        (SUMS.to_frame(), SUMS.to_frame().replace(3, 4), "1 of 2 values differs: x[<column 0>].iloc[1]"),
        (SALES, SALES.drop(columns="price"), "x lacks one column"),
        (
            SUMS,
            SUMS.rename({"b": "bob"}),
            "only the index differs: x.index[1] differs. --ignore index accepts that",
        ),
        (
            ranked("s", "l"),
            ranked("l", "s"),
            "only the dtype differs: x orders its categories differently. --ignore dtype accepts that",
        ),
    ],
)
def test_what_is_stored_holds_none_of_the_data(old, new, stored):
    assert as_stored(outputs(old, new).detail) == stored


ROWS = st.lists(
    st.tuples(st.sampled_from(["a", "b", None]), st.integers(0, 2), st.sampled_from([0.1, 0.3, 7.7, np.nan])),
    min_size=1,
    max_size=8,
)


@given(ROWS, st.data())
def test_any_shuffle_is_recognised_and_any_change_in_it_is_found(rows, data):
    moved = [(key, count, share * 7 / 7) for key, count, share in data.draw(st.permutations(rows))]
    changed = [(moved[0][0], 5, moved[0][2]), *moved[1:]]
    for make in (list, pd.DataFrame):
        assert difference(make(rows), make(moved), ignore=("order",)) is None
        assert difference(make(rows), make(changed), ignore=ASPECTS)


@given(st.lists(st.tuples(*[st.sampled_from([0, 1, 0.3, 0.1 + 0.2, 7.5, np.nan, "a", "b", None])] * 2)))
def test_the_count_is_of_the_values_that_differ_alone(pairs):
    found = compare(
        freeze([old for old, _ in pairs]), freeze([new for _, new in pairs]), "x", Tolerance()
    ).difference
    count = sum(bool(difference(*pair)) for pair in pairs)
    assert bool(found) == bool(count)
    if found and not found.aspects:
        assert (found.count, found.total) == (count, len(pairs))
