"""Results are compared by structure."""

import collections
import copy
import dataclasses
import datetime
import decimal
import re

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from comparing import difference
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays


@dataclasses.dataclass
class Fit:
    weights: object


class Ticket:
    def __init__(self, number, printed):
        self.number, self.printed = number, printed

    def __eq__(self, other):
        return self.number == other.number


class Plain:
    pass


def looped(value):
    items = [value]
    items.append(items)
    return items


NOISE = np.random.default_rng(0).standard_normal(1000)
NAN = float("nan")

EQUAL = [
    (NAN, float("nan")),
    (0.1 + 0.2, 0.3),
    (3, 3.0),
    (np.float64(3), 3),
    (np.float32(0.1), 0.1),
    (np.array([NAN, np.inf, -np.inf]), np.array([NAN, np.inf, -np.inf])),
    (NOISE.cumsum(), NOISE.sum() - (NOISE[::-1].cumsum()[::-1] - NOISE)),
    (np.array([1.0, 0.0]), np.array([1.0, 1e-17])),
    (np.float32([1.0]), np.float32([1.000001])),
    (np.arange(3, dtype="i4"), np.arange(3.0)),
    ([[1, 2], [3, 4]], np.array([[1, 2], [3, 4]])),
    ([np.float64(1), np.float64(2)], np.array([1.0, 2.0])),
    (np.array(["a"]), np.array(["a"], object)),
    (np.array(["NaT", "2020"], "M8[s]"), np.array(["NaT", "2020"], "M8[ns]")),
    (np.ma.array([1, 2], mask=[0, 1]), np.ma.array([1, 9], mask=[0, 1])),
    ({"a": 1, "b": 2}, collections.Counter(b=2, a=1)),
    ({1, 2}, frozenset({2, 1})),
    (pd.Series([1, None], dtype="Int64"), pd.Series([1.0, NAN])),
    (pd.Series(["a", None], dtype=object), pd.Series(["a", None], dtype="category")),
    (pd.Series([1], name="a"), pd.Series([1], index=pd.Index([0]), name="b")),
    (pd.DataFrame([[1, 2]], columns=[NAN, NAN]), pd.DataFrame([[1, 2]], columns=[NAN, NAN])),
    (pd.Timestamp("2020-01-01"), datetime.datetime(2020, 1, 1)),
    (pd.NA, pd.NA),
    (pd.NaT, pd.NaT),
    (decimal.Decimal("NaN"), decimal.Decimal("NaN")),
    (scipy.sparse.eye(2, format="csc"), scipy.sparse.eye(2, format="coo")),
    (Fit(np.ones(2)), Fit(np.ones(2))),
    (Ticket(1, "monday"), Ticket(1, "friday")),
    (looped(1), looped(1)),
]


@pytest.mark.parametrize(("old", "new"), EQUAL)
def test_equal(old, new):
    assert difference(old, new) is None
    assert difference(new, old) is None


DIFFERENT = [
    (1, 2, "x is 2, not 1"),
    (10**400, 10**400 + 1, "x is 1"),
    (1e-12, 2e-12, "x is 2e-12, not 1e-12"),
    (1.0, 1.000001, "x is 1.000001"),
    (np.inf, 1e308, "not inf"),
    (NAN, 0.0, "not nan"),
    (None, 0, "x is 0, not None"),
    ("1", 1, "x is 1, not '1'"),
    (np.array([2**62]), np.array([2**62 + 1]), "x[0]"),
    (np.array([1e20, 1.0]), np.array([1e20, 2.0]), "1 of 2 values differs: x[1] is 2.0, not 1.0"),
    (np.ones(3), np.ones((3, 1)), "x has shape (3, 1), not (3,)"),
    (np.ones(3), 1.0, "x has shape (), not (3,)"),
    (np.eye(2), np.ones((2, 2)), "x[0, 1] is 1.0, not 0.0"),
    (np.array([1]), np.array(["1"]), "x[0] is '1', not 1"),
    (np.array([1]), np.array([1], "M8[ns]"), "holds datetime64"),
    (np.zeros(1, "i4,f8"), np.ones(1, "i4,f8"), "x['f0'][0]"),
    (np.ma.array([1, 2], mask=[0, 1]), np.ma.array([1, 2]), "x[1] is 2, not missing"),
    ([1, 2], (1, 2), "x is a tuple, not a list"),
    ([1, 2], [1], "x has length 1, not 2"),
    ({"a": [1, {"b": 2}]}, {"a": [1, {"b": 3}]}, "x['a'][1]['b'] is 3, not 2"),
    ({"a": 1}, {"a": 1, "b": 1}, "x has the extra key 'b'"),
    ({1, 2}, {1}, "x lacks the item 2"),
    (pd.Series([1, 2]), pd.Series([1, 2], index=[1, 0]), "x.index[0] is 1, not 0"),
    (pd.Series([1, 2]), np.array([1, 2]), "x is a NumPy array, not a Series"),
    (
        pd.DataFrame({"a": [1], "b": [2]}),
        pd.DataFrame({"b": [2], "a": [1]}),
        "the same columns in another order",
    ),
    (pd.Series([2**62, None], dtype="Int64"), pd.Series([2**62 + 1, None], dtype="Int64"), "x[0]"),
    (Fit(np.ones(2)), Fit(np.zeros(2)), "x.weights[0]"),
    (Ticket(1, ""), Ticket(2, ""), "x.number is 2, not 1"),
    (scipy.sparse.eye(2), 2 * scipy.sparse.eye(2), "x[0, 0]"),
    (
        {"revenue": 5e12, "cost": 4e12, "rate": 0.05},
        {"revenue": 5e12, "cost": 4e12, "rate": 0.9},
        "x['rate']",
    ),
    ((1.7e9, 1.7e9, 0.25), (1.7e9, 1.7e9, 0.26), "x[2]"),
    (np.float32([1e6, 2e6, 0.1]), np.float32([1e6, 2e6, 0.2]), "x[2]"),
    (np.float32([[1e6, 2e6, 0.1]] * 99), np.float32([[1e6, 2e6, 0.2]] * 99), "x[0, 2]"),
    (collections.namedtuple("A", "lo hi")(1, 2), collections.namedtuple("B", "hi lo")(1, 2), "the fields"),
    (collections.OrderedDict(a=1, b=2), collections.OrderedDict(b=2, a=1), "another order"),
    ({Plain(): 1}, {Plain(): 1}, "keys of type Plain, which does not define =="),
    (looped(1), looped(2), "x[0] is 2, not 1"),
    ([iter(()), 1], [iter(()), 2], "x[1] is 2, not 1"),
]


@pytest.mark.parametrize(("old", "new", "message"), DIFFERENT)
def test_different(old, new, message):
    assert message in difference(old, new)
    assert difference(new, old)


def test_the_users_tolerance():
    assert difference(np.array([100]), np.array([101]), rtol=0.02) is None
    assert difference([1.0], [1.5], atol=0.6) is None
    assert difference([0.1 + 0.2], [0.3], rtol=0)


def test_a_generator_is_neither_equal_nor_used_up():
    numbers = (i for i in range(3))
    assert "cannot be compared" in difference(numbers, numbers)
    assert list(numbers) == [0, 1, 2]


@pytest.mark.large_library
def test_arrow_is_compared_by_value(library):
    arrow = library("pyarrow")
    numbers = arrow.array([1, 2, None, 4])
    assert difference(numbers.take([1, 2]), numbers.slice(1, 2)) is None
    table = arrow.table({"a": arrow.chunked_array([[1], [2]])})
    assert difference(table, table.combine_chunks()) is None
    assert difference(table, arrow.table({"a": [1, 3]})) == "1 of 2 values differs: x['a'][1] is 3, not 2"


@pytest.mark.large_library
def test_tensors(library):
    torch = library("torch")
    assert difference(torch.ones(2, requires_grad=True) * 2, np.array([2.0, 2.0])) is None
    assert difference(torch.ones(2).bfloat16(), torch.ones(2) * 1.004) is None
    assert "x[0]" in difference(torch.ones(2), torch.zeros(2))


VALUES = st.recursive(
    st.none()
    | st.integers()
    | st.floats()
    | st.text(max_size=3)
    | arrays.arrays(arrays.scalar_dtypes(), arrays.array_shapes(min_dims=0, min_side=0, max_side=3))
    | st.lists(st.floats(), max_size=3).map(lambda items: pd.DataFrame({"a": items})),
    lambda inner: (
        st.lists(inner, max_size=3) | st.tuples(inner) | st.dictionaries(st.text(max_size=2), inner)
    ),
    max_leaves=6,
)


@given(VALUES)
def test_anything_equals_its_copy(value):
    assert difference(value, copy.deepcopy(value)) is None


@given(VALUES, VALUES)
def test_any_two_values_get_an_answer(old, new):
    assert re.search(r"\bx\[|^only the order", difference([old, 0], [new, 1]))


@given(arrays.arrays("f8", arrays.array_shapes(), elements=st.floats(1, 1000)), st.data())
def test_one_changed_element_is_found(old, data):
    index = data.draw(st.tuples(*(st.integers(0, side - 1) for side in old.shape)))
    new = old.copy()
    new[index] *= 1.0001
    assert f"x[{', '.join(map(str, index))}] is" in difference(old, new)
