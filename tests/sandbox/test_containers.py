"""A container that is put back keeps its order, and its iterators keep their place."""

import gc
import random
import sys
import weakref
from collections import OrderedDict, defaultdict, deque

import pytest

import perfnb
from perfnb.model.options import Options
from perfnb.model.reasons import Kind
from perfnb.sandbox.sandbox import Sandbox
from perfnb.sandbox.workload import function_workload
from perfnb.state import set_table
from perfnb.state.set_table import SetTable
from perfnb.state.slots import Mapping

QUICK = {"trace": "none", "margin": 0.9}
KEYS = [*range(0, 4000, 8), *(f"w{i}" for i in range(300)), *((i, 0.5) for i in range(50))]
SET_STEPS = (
    lambda s, keys: s.add(keys[0]),
    lambda s, keys: s.discard(keys[0]),
    lambda s, keys: s and s.pop(),
    lambda s, keys: [s.discard(key) for key in list(s)[::2]],
    set.update,
    set.difference_update,
    set.symmetric_difference_update,
    lambda s, keys: s.intersection_update([*keys, *list(s)[1:]]),
    lambda s, keys: len(keys) == 1 and s.clear(),
)


def churn(members, seed):
    """Change a set at random, and return all that could be seen of it on the way."""
    rng, seen = random.Random(seed), []
    for _ in range(rng.randrange(12)):
        rng.choice(SET_STEPS)(members, rng.sample(KEYS, rng.choice((1, 2, 3, 30, 300))))
        seen.append((list(members), members.__sizeof__()))
    return seen


def test_a_restored_set_iterates_pops_and_grows_as_its_untouched_twin():
    for seed in range(400):
        plain, checked = set(), set()
        churn(plain, seed), churn(checked, seed)
        slot = SetTable(checked)
        start = slot.read()
        churn(checked, seed + 1000)
        end = slot.read()
        for state in (start, end, start):
            churn(checked, seed + 2000)
            slot.write(state)
            assert slot.holds(state)
        del start, end, state
        assert list(checked) == list(plain) and all(key in checked for key in plain)
        assert churn(checked, seed + 3000) == churn(plain, seed + 3000)
        assert [checked.pop() for _ in range(len(plain))] == [plain.pop() for _ in range(len(plain))]


@pytest.mark.parametrize("size", [3, 300])
def test_restoring_a_set_neither_leaks_nor_frees_its_members(size):
    class Member:
        pass

    class Members(set):
        pass

    members = Members(Member() for _ in range(size))
    members.label, alive = "kept", weakref.WeakSet(members)
    one, slot = next(iter(members)), SetTable(members)
    state, references = slot.read(), sys.getrefcount(one)
    for _ in range(50):
        members.pop(), members.add(Member())
        slot.write(state)
    assert sys.getrefcount(one) == references
    del state, one
    gc.collect()
    assert (len(alive), members.label) == (size, "kept")
    members.clear()
    assert len(alive) == 0


VOCAB = "vocab, plain = ({f'w{i}' for i in range(300)} for _ in 'ab')"
EDIT = 'vocab.discard("w1"); vocab.add("<unk>"); '
INDEX = "index = {w: i for i, w in enumerate(vocab)}"


@pytest.mark.parametrize(
    ("earlier", "last"),
    [("", EDIT + INDEX), ("vocab.update(map(str, range(999))); vocab.pop()", INDEX), ("", INDEX)],
)
def test_an_index_made_from_a_set_still_follows_its_order(kernel, earlier, last):
    kernel.ok(f"{VOCAB}\nfor i in range(100, 200): vocab.remove(f'w{{i}}'); plain.remove(f'w{{i}}')")
    variants = f"# variant: a\n{earlier}\n# variant: b\n" if earlier else ""
    assert not kernel.ok(f"%%perfcheck --no-compare --margin 50%\n{variants}{last}").ran_once
    assert kernel.value("list(index) == list(vocab)")
    kernel.ok(last.replace("vocab", "plain"))
    assert kernel.value("list(vocab) == list(plain) and vocab.pop() == plain.pop()")


def test_a_set_of_unknown_layout_is_never_put_back(monkeypatch):
    monkeypatch.setattr(set_table, "is_supported", lambda: False)
    members = {1, 2}
    with Sandbox(Options()) as sandbox:
        sandbox.save([function_workload("f", lambda: members.add(3))], None, undoes_runs=True)
        members.add(3)
        sandbox.restore()
        assert "a set" in sandbox.rerun_blockers[0].detail
        assert [each.kind for each in sandbox.snapshot.obstacles] == [Kind.CHANGED_UNSAVABLE]
    assert members == {1, 2, 3}


def test_an_iterator_over_a_restored_dict_keeps_its_place():
    for seed in range(200):
        rng = random.Random(seed)
        table = dict.fromkeys(rng.sample(KEYS, rng.randrange(2, 60)))
        for key in rng.sample(list(table), rng.randrange(len(table))):
            del table[key]
        keys, taken = list(table), rng.randrange(len(table))
        iterators, slot = [iter(table), reversed(table)], Mapping(table)
        [next(each) for each in iterators for _ in range(taken)]
        state = slot.read()
        table.pop(keys[0]), table.update(dict.fromkeys(range(1, 200, 2)))
        slot.write(state)
        assert [list(each) for each in iterators] == [keys[taken:], keys[::-1][taken:]]


@pytest.mark.parametrize("make", [lambda: deque([0, 1, 2]), lambda: OrderedDict(enumerate([0, 1, 2]))])
def test_replacing_an_item_leaves_an_iterator_valid(make):
    items = make()
    iterator = iter(items.values() if isinstance(items, dict) else items)
    next(iterator)
    report = perfnb.check(lambda: items.__setitem__(2, items[2] + 10), **QUICK)
    assert not report.evidence.checks[0].measurement.ran_once
    assert list(iterator) == [1, 12]


@pytest.mark.parametrize("make", [deque, OrderedDict.fromkeys])
@pytest.mark.parametrize("iterate", [iter, reversed, lambda items: (x for x in items), list])
def test_a_change_is_not_undone_under_an_iterator_that_it_would_end(make, iterate):
    items = make(range(3))
    held = iterate(items)
    with Sandbox(Options()) as sandbox:
        sandbox.save([function_workload("f", lambda: items.clear())], None, undoes_runs=True)
        assert [each.kind for each in sandbox.rerun_blockers] == [Kind.BEING_ITERATED] * (iterate is not list)
    assert len(list(held)) == 3


def test_an_earlier_variant_does_not_end_an_iterator(kernel):
    kernel.ok("from collections import deque; jobs = deque(range(3)); pending = iter(jobs); next(pending)")
    kernel.ok("%%perfcheck --no-compare --margin 50%\n# variant: a\njobs.append(3)\n# variant: b\nlen(jobs)")
    assert kernel.value("list(pending), len(jobs)") == ([1, 2], 3)


def test_a_default_factory_is_put_back():
    counts = defaultdict(int)
    variants = {"a": lambda: setattr(counts, "default_factory", None), "b": lambda: counts["x"]}
    perfnb.compare(variants, no_compare=True, **QUICK)
    assert (counts.default_factory, counts) == (int, {"x": 0})
