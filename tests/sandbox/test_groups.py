"""Many small containers are saved in groups, which must behave as a slot for each would."""

import copy
import random
import threading
from dataclasses import dataclass
from functools import cached_property

import pytest

import perfnb
from perfnb.model.options import Options
from perfnb.sandbox.sandbox import Sandbox
from perfnb.sandbox.workload import function_workload

QUICK = {"trace": "none", "margin": 0.9, "max_time": 0.2}
ROWS = 1200
DICT_STEPS = (
    lambda row, rng: row.update(a=rng.random()),
    lambda row, rng: row.update(a=True),  # equal to the 1 that it replaces
    lambda row, rng: row.setdefault(rng.randrange(3), []),
    lambda row, rng: row.pop("b", None),
    lambda row, rng: row.update(a=row.pop("a", 0)),
    lambda row, rng: row.get("c", []).append(0),
    lambda row, rng: row.clear(),
)
LIST_STEPS = (
    lambda row, rng: row.append(1.0),
    lambda row, rng: row.reverse(),
    lambda row, rng: row and row.pop(0),
)


@dataclass
class Row:
    a: object

    def __repr__(self):
        return repr(vars(self))

    @cached_property
    def twice(self):
        return 2 * self.a


def mixed_rows():
    makers = (
        lambda i: {"a": 1, "b": i, "c": [i]},
        lambda i: [i, 1],
        lambda i: (i, {"a": 1}),
        lambda i: {i},
        Row,
    )
    rows = [makers[i % 5](i) for i in range(5 * ROWS)]
    return [*rows, rows[0], dict.fromkeys(range(500))]


def churn(rows, seed):
    rng = random.Random(seed)
    for row in rng.sample(rows, rng.choice((1, 30, 3000))):
        row = row[1] if type(row) is tuple else row
        row = vars(row) if type(row) is Row else row
        if type(row) is not set:
            rng.choice((DICT_STEPS if type(row) is dict else LIST_STEPS)[: 1 + seed % 7])(row, rng)


def saved(rows):
    sandbox = Sandbox(Options())
    sandbox.save([function_workload("f", lambda: rows)], None, undoes_runs=True)
    return sandbox


def test_rows_go_back_to_any_checkpoint():
    rows = mixed_rows()
    for seed in range(14):
        with saved(rows) as sandbox:
            start, ids = repr(rows), list(map(id, rows))
            churn(rows, seed)
            end, checkpoint = repr(rows), sandbox.checkpoint()
            for state, expected in (({}, start), (checkpoint, end), ({}, start), (checkpoint, end)):
                churn(rows, seed + 100)
                sandbox.restore(state)
                assert repr(rows) == expected and list(map(id, rows)) == ids
                assert not sandbox.snapshot.differences(state)


@pytest.mark.parametrize("make", [lambda i: {"a": i}, lambda i: [i], lambda i: (i, [i]), Row])
def test_they_take_few_slots(make):
    with saved([]) as none, saved([make(i) for i in range(20_000)]) as many:
        assert len(many.snapshot) - len(none.snapshot) < 200


def test_a_filled_cache_in_a_row_is_no_change_of_data():
    rows = list(map(Row, range(ROWS)))
    with saved(rows) as sandbox:
        assert rows[0].twice == 0
        rows[-1].a = None
        changed = sandbox.snapshot.differences({})
        assert len(changed) == 2 and sandbox.snapshot.warmed(changed) == {changed[0]}


def test_an_iterator_over_a_row_with_gaps_keeps_its_place():
    rows = [dict.fromkeys("abcd") for _ in range(ROWS)]
    del rows[700]["a"]
    keys = iter(rows[700])
    next(keys)
    with saved(rows) as sandbox:
        rows[700].clear()
        sandbox.restore()
    assert list(keys) == ["c", "d"]


def test_a_thread_s_row_does_not_keep_its_neighbours_from_going_back():
    rows, done = [{"a": i} for i in range(ROWS)], threading.Event()
    thread = threading.Thread(target=lambda row: done.wait() and row, args=(rows[5],))
    thread.start()
    try:
        with saved(rows) as sandbox:
            rows[5]["a"] = rows[6]["a"] = None
            sandbox.restore()
            assert sandbox.rerun_blockers and (rows[5], rows[6]) == ({"a": None}, {"a": 6})
    finally:
        done.set()
        thread.join()


@pytest.mark.parametrize(("count", "state"), [(ROWS, "equal"), (ROWS - 1, "different")])
@pytest.mark.parametrize("has_answer", [False, True])
def test_a_rewrite_that_skips_a_row_is_caught(count, state, has_answer):
    rows = [{"a": i, **({"twice": 2 * i} if has_answer else {})} for i in range(1, ROWS + 1)]

    def old():
        for row in rows:
            row["twice"] = 2 * row["a"]

    def new():
        for row in rows[:count]:
            row["twice"] = row["a"] + row["a"]

    before = copy.deepcopy(rows)
    report = perfnb.compare({"old": old, "new": new}, **QUICK)
    assert report.comparisons.loc["new", "outputs"] == state
    assert rows == [*({"a": i, "twice": 2 * i} for i in range(1, count + 1)), *before[count:]]
