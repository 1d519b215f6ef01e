"""Which of py-spy's samples a flamegraph keeps."""

import json

from perfnb.collect import threads
from perfnb.collect.stacks.collapsed import Place, RawStack
from perfnb.collect.stacks.selection import ProcessState, Selection, Target


def test_a_torn_stack_of_perfnbs_own_thread_is_no_work_of_the_cell():
    own, other = Place("BareThread._run", threads.__file__, 100), Place("loads", json.__file__, 300)
    samples = [
        RawStack(tid=tid, thread="", places=(place,), samples=count)
        for tid, place, count in ((2, own, 90), (2, other, 1), (3, other, 40), (3, own, 1))
    ]
    target = Target(json.dumps.__code__, None, None, lambda _: False)
    selection = Selection(target, ProcessState(1, (), (), {}, 0.0, {}, native=False))
    assert [running + waiting for _, running, waiting in selection.stacks(samples, samples)] == [40]
