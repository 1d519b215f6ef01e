"""py-spy on the sampled code's own core."""

import json
import os

import pytest
from builders import trace

import perfnb
from perfnb.collect.stacks.core_pinning import can_share_core, one_core
from perfnb.model.samples import Sample
from perfnb.model.syscalls import SyscallRow


@pytest.mark.parametrize(
    ("cpu_ns", "delay_ns", "call", "shares"),
    [
        (100, 0, "read", True),
        (50, 50, "read", True),
        (50, 0, "read", False),
        (200, 0, "read", False),
        (100, 0, "clone3", False),
    ],
)
def test_only_one_busy_thread_shares_its_core(cpu_ns, delay_ns, call, shares):
    calls = trace([SyscallRow(2, call, 1, 0, 0, None)])
    assert can_share_core([Sample(0, 0, 1, 100, cpu_ns, delay_ns)], calls) == shares
    assert not can_share_core([], calls)


def test_the_affinity_comes_back_after_an_interrupt(tracing):
    before = os.sched_getaffinity(0)
    with pytest.raises(KeyboardInterrupt), one_core():
        assert len(os.sched_getaffinity(0)) == 1
        raise KeyboardInterrupt
    assert os.sched_getaffinity(0) == before


def test_a_quick_callee_stays_under_the_line_that_called_it(tmp_path, tracing):
    path = tmp_path / "rates.json"
    path.write_text(json.dumps({f"C{i}": i * 1.1 for i in range(40)}))

    def load():
        with open(path) as file:
            return json.load(file)

    before = os.sched_getaffinity(0)
    stacks = perfnb.check(lambda: [load() for _ in range(20)], flamegraph=True).stacks
    parsing = stacks[stacks["stack"].str.contains("json/")]
    torn = parsing[~parsing["stack"].str.contains(f"py:{load.__code__.co_firstlineno + 2}")]
    assert torn["samples"].sum() < 0.15 * parsing["samples"].sum()
    assert os.sched_getaffinity(0) == before
