"""What a check was given is freed when it ends, with no wait for the garbage collector."""

import gc
import weakref
from functools import partial

import numpy as np
import pytest

import perfnb

QUICK = {"margin": 0.9, "max_time": 1}
WAYS = {
    "check": lambda work: perfnb.check(work, **QUICK),
    "once": lambda work: perfnb.check(work, once=True),
    "flamegraph": lambda work: perfnb.check(work, flamegraph=True, **QUICK),
    "compare": lambda work: perfnb.compare({"a": work, "b": work}, **QUICK),
    "bench": lambda work: perfnb.bench({"a": work, "b": work}, **QUICK),
    "sweep": lambda work: perfnb.sweep({"a": lambda size: work()}, [1, 2], **QUICK),
    "tune": lambda work: perfnb.tune(lambda n: work(), {"n": [1, 2]}, cache=False, margin=0.9),
}


@pytest.fixture
def uncollected():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


@pytest.mark.usefixtures("uncollected")
@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_an_input_is_freed_at_once(way):
    values = np.arange(100)
    held = weakref.ref(values)
    report = way(partial(np.sum, values))
    del values
    assert (report.status, held()) == ("pass", None)
