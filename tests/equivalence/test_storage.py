"""Values count, and not how they are held: dense or sparse, masked or plain, shallow or very deep."""

import ast
import dataclasses
import datetime
import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from msgspec.structs import replace

from perfnb.equivalence.equality import compare
from perfnb.equivalence.frozen import Result, outputs_of
from perfnb.equivalence.nesting import Flattened
from perfnb.equivalence.numbers import Tolerance
from perfnb.equivalence.portable import Packer, unpack
from perfnb.equivalence.shapes import freeze
from perfnb.equivalence.transfer import pickled
from perfnb.model.live_text import as_live

EYE, DEPTH = np.eye(3), 1100


def to_a_copy(node):
    return pickle.loads(pickled([Result("x", True, node)], whole=True))[0].frozen


def to_a_revision(node):
    packed = Packer("/copy").pack(node)
    return unpack(pickle.loads(pickle.dumps(Flattened(packed, [packed]), 4)))


ROUTES = pytest.mark.parametrize("send", [lambda node: node, to_a_copy, to_a_revision])


def outputs(old, new, send=lambda node: node):
    found = outputs_of(compare(send(freeze(old)), send(freeze(new)), "x", Tolerance()), "x")
    return replace(found, detail=as_live(found.detail))


@ROUTES
@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (EYE, sp.csr_matrix(EYE), None),
        (sp.dok_array(EYE), EYE.tolist(), None),
        (sp.csr_array((2, 2)), np.zeros((2, 2)), None),
        (sp.eye(3), np.ma.array(EYE), None),
        (sp.eye(99), sp.eye(99) + sp.coo_array(([1e-17], ([0], [2])), (99, 99)), None),
        (EYE, sp.csc_array(EYE + np.eye(3, k=2)), "x[0, 2] is 1.0, not 0.0"),
        (sp.eye(3), np.eye(3)[:2], "(2, 3)"),
        (sp.eye(3), np.ma.masked_equal(EYE, 0), "x[0, 1] is missing"),
        (sp.eye(3), "text", "sparse matrix"),
        (
            sp.coo_array(([1], ([5], [7])), (10**6,) * 2),
            sp.coo_array(([1], ([5], [8])), (10**6,) * 2),
            "x[5, 7]",
        ),
        (EYE, np.ma.array(EYE), None),
        (np.ma.array([1, 2], mask=False), [1, 2], None),
        (np.ma.array([1, 2], mask=[0, 1]), np.ma.array([1, 9], mask=[0, 1]), None),
        (np.ma.array([1.0, 2.0], mask=[0, 1]), np.array([1, np.nan]), None),
        (np.ma.array([(1, 2.0)], "i8,f8"), np.array([(1, 2.0)], "i8,f8"), None),
        (np.ma.masked, np.ma.masked, None),
        (np.ma.masked, 0.0, "not missing"),
        (np.ma.array([1, 2], mask=[0, 1]), np.array([1, 2]), "x[1] is 2, not missing"),
        (np.ma.array([1, 2], mask=[0, 1]), np.ma.array([1, 2]), "x[1] is 2, not missing"),
        (np.ma.array(["a", "b"], mask=[0, 1]), np.array(["a", "b"]), "x[1]"),
        ([np.ma.array(1, mask=True)], [np.int64(1)], "x[0]"),
    ],
)
def test_sparse_and_masked_arrays_are_compared_by_value(old, new, words, send):
    found = outputs(old, new, send)
    assert (found.state, (words or "") in found.detail) == ("different" if words else "equal", True), found


@given(*[arrays.arrays("i1", (2, 2), elements={"min_value": 0, "max_value": 1})] * 2)
def test_a_sparse_matrix_equals_just_what_its_dense_form_does(old, new):
    expected = "equal" if (old == new).all() else "different"
    assert {outputs(sp.coo_array(old), form(new)).state for form in (np.array, sp.csr_array)} == {expected}


class Link:
    def __init__(self, value, next):
        self.value, self.next = value, next
        if isinstance(next, Link):
            next.previous = self


@dataclasses.dataclass
class Cons:
    head: float
    tail: object


class Judge:
    def __init__(self, inner):
        self._inner = inner

    def __eq__(self, other):
        return self._inner == other._inner


WRAPPERS = {
    "lists": lambda inner: [0.5, inner],
    "tuples": lambda inner: (inner, "a"),
    "dicts": lambda inner: {"children": [inner, {}]},
    "doubly linked": lambda inner: Link(np.arange(2), inner),
    "dataclasses": lambda inner: Cons(1.0, inner),
    "syntax": lambda inner: ast.BinOp(inner, ast.Add(), ast.Constant(1)),
}


def nested(wrap, innermost, depth=DEPTH):
    for _ in range(depth):
        innermost = wrap(innermost)
    return innermost


@ROUTES
@pytest.mark.parametrize("kind", WRAPPERS)
def test_results_are_compared_at_any_depth(kind, send):
    old, right, wrong = (nested(WRAPPERS[kind], end) for end in (0.3, 0.1 + 0.2, 0.4))
    assert outputs(old, right, send).state == "equal"
    found = outputs(old, wrong, send)
    assert (found.state, "is 0.4, not 0.3" in found.detail, len(found.detail) < 200) == (
        "different",
        True,
        True,
    )


def test_no_level_of_a_deep_result_is_skipped():
    def marked(level):
        return nested(
            lambda inner: [0, inner], [1, nested(lambda inner: [0, inner], None, 70 - level)], level
        )

    plain = nested(lambda inner: [0, inner], None, 71)
    assert {outputs(plain, marked(level)).state for level in range(71)} == {"different"}


def test_an_own_equality_that_runs_out_of_stack_leaves_it_to_the_attributes():
    old, right, wrong = (nested(Judge, end) for end in (1, 1, 2))
    assert (outputs(old, right).state, outputs(old, wrong).state) == ("equal", "different")


def graph(order, links):
    nodes = {name: Cons(name, {}) for name in order}
    for start, end in sorted(links, key=lambda link: order.index(link[1])):
        nodes[start].tail[end % 2] = nodes[end]
    return nodes


NAMES = st.integers(0, 3)
LINKS = st.lists(st.tuples(NAMES, NAMES), unique_by=lambda link: (link[0], link[1] % 2))


@ROUTES
@settings(max_examples=30)
@given(st.permutations(range(4)), LINKS, LINKS)
def test_a_graph_is_equal_by_its_links_in_whatever_order_it_was_built(send, order, links, others):
    old = graph([0, 1, 2, 3], links)
    assert outputs(old, graph(order, links), send).state == "equal"
    assert (outputs(old, graph(order, others), send).state == "equal") == (set(links) == set(others))


class Measured(np.ndarray):
    @classmethod
    def of(cls, values, unit):
        array = np.array(values).view(cls)
        array.unit = unit
        return array


def adding(number):
    return lambda value: value + number


@pytest.mark.parametrize(
    ("old", "new", "state"),
    [
        ({0.3, 1.5, float("nan")}, {0.1 + 0.2, 1.5, float("nan")}, "equal"),
        ({0.3, 1.5}, {0.31, 1.5}, "different"),
        ({1, 2}, np.array([1, 2]), "different"),
        ([0, 1, 2], range(3), "equal"),
        (np.arange(3), range(1, 4), "different"),
        (datetime.datetime(2020, 1, 1), np.datetime64("2020-01-01", "ns"), "equal"),
        (datetime.datetime(2020, 1, 1), np.datetime64("2020-01-01T00:00:00.000000001"), "different"),
        ([adding(1)], [adding(1)], "equal"),
        ([adding(1)], [adding(2)], "unchecked"),
        ([lambda value: value + 1], [lambda value: value + 2], "unchecked"),
        (Measured.of([1], "m"), Measured.of([1], "m"), "equal"),
        (Measured.of([1], "m"), Measured.of([1], "km"), "different"),
    ],
)
def test_what_stands_in_for_a_value_is_compared_as_that(old, new, state):
    assert outputs(old, new).state == state
