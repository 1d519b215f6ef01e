"""Short of memory, perfnb gives up its copies and the cell runs."""

import gc
import os
import time
import tracemalloc

import numpy as np
import pytest
from kernel_driver import Kernel

import perfnb
from perfnb.checks import low_memory
from perfnb.collect import headroom
from perfnb.collect.memory import release_free_pages
from perfnb.model.options import Options
from perfnb.model.reasons import Kind
from perfnb.sandbox import copy_budget, traversal
from perfnb.sandbox.sandbox import Sandbox
from perfnb.sandbox.workload import function_workload

MB = 2**20
QUICK = {"trace": "none", "margin": 0.9}
LIMIT = """
import resource, psutil
def limit(kind, megabytes):
    sizes = psutil.Process().memory_info()
    size = {"AS": sizes.vms, "DATA": sizes.data}[kind]
    resource.setrlimit(getattr(resource, f"RLIMIT_{kind}"), (size + megabytes * 2**20, -1))
"""


@pytest.fixture(scope="module")
def own_kernel():
    with Kernel() as kernel:
        kernel.ok("%perfcheck --once pass")
        yield kernel


@pytest.fixture
def tight(own_kernel, tmp_path):
    """A kernel in which a cell can call ``limit``."""
    own_kernel.reset(tmp_path)
    own_kernel.ok(LIMIT)
    yield own_kernel
    own_kernel.ok(
        "for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA): resource.setrlimit(kind, (-1, -1))"
    )


@pytest.mark.parametrize(("kind", "megabytes"), [("AS", 120), ("DATA", 120), ("AS", 25)])
def test_a_cell_runs_where_its_inputs_cannot_be_saved(tight, kind, megabytes):
    tight.ok(f"rows = [{{'a': i}} for i in range(500_000)]; limit({kind!r}, {megabytes})")
    assert "not enough memory" in tight.ok("%%perfcheck\ns = sum(d['a'] for d in rows)").ran_once
    assert tight.value("s") == sum(range(500_000))


@pytest.mark.parametrize("kind", ["AS", "DATA"])
def test_a_cell_that_needs_the_memory_of_the_copies_runs(tight, kind):
    tight.ok(f"data, log = np.zeros(140 * 2**17), []; limit({kind!r}, 600)")
    reply = tight.ok("%%perfcheck\nprint(1); log.append(1); data += 1; n = len(np.empty(500 * 2**17))")
    assert ("over the limit" in reply.ran_once, reply.printed) == (True, "1\n")
    assert tight.value("log, int(data.min()), int(data.max()), n") == ([1], 1, 1, 500 * 2**17)


@pytest.mark.parametrize(
    ("megabytes", "first", "last"), [(150, 0, 0), (600, 500, 0), (600, 0, 500), (600, 500, 500)]
)
def test_two_variants_that_are_short_of_memory_leave_one_run(tight, megabytes, first, last):
    tight.ok(f"data = np.zeros(140 * 2**17); limit('DATA', {megabytes})")
    a, b = (f"data += 10; n = np.empty({size} * 2**17).ndim" for size in (first, last))
    reply = tight.ok(f"%%perfcheck --max-time 1s\n# variant: a\n{a}\n# variant: b\n{b}")
    cause = "over the limit" if (first, last) == (0, 500) else "not enough memory"
    assert cause in " ".join(reply.card["text/plain"].split())
    assert tight.value("int(data.min()), int(data.max()), n") == (10, 10, 1)


def test_a_cell_that_needs_the_memory_of_copied_lists_starts_again_without_them(tight):
    tight.ok("data = [0] * (140 * 2**17); limit('AS', 600)")
    reply = tight.ok("%%perfcheck\ndata[0] += 1; n = len(np.empty(500 * 2**17))")
    assert ("not enough memory" in reply.ran_once, tight.value("data[0]")) == (True, 1)


def test_a_cell_that_needs_their_memory_after_a_side_effect_runs(tight, tmp_path):
    tight.ok("data = np.arange(140 * 2**17); limit('AS', 600)")
    tight.ok("%%perfcheck\nopen('log', 'a').write('x'); data += 1; n = len(np.empty(500 * 2**17))")
    assert (tight.value("int(data[5])"), (tmp_path / "log").read_text()) == (6, "x")


def test_copies_that_have_waited_on_disk_still_serve_the_comparison(tight):
    tight.ok("data, raw = np.arange(2**22).reshape(2, -1).T, bytearray(2**20); limit('AS', 900)")
    a, b = "data += 5; data += 5; raw[0] += 1", "data += 10; raw[0] += 1"
    reply = tight.ok(f"%%perfcheck --margin 90% --max-time 1s\n# variant: a\n{a}\n# variant: b\n{b}")
    assert (reply.measurement.variants[1].outputs.state, reply.ran_once) == ("equal", "")
    assert tight.value("int(data[1, 0]), raw[0]") == (11, 1)


def test_with_no_room_for_perfnb_itself_the_cell_runs_unchecked_and_a_claim_fails():
    cell = "log += [0]\n# variant: a\nlog += [1]\n# variant: b\nlog += [2]; n = len(bytearray(40 * 2**20))"
    with Kernel() as kernel:
        kernel.ok(f"{LIMIT}log = []; limit('AS', 50)")
        assert "ran unchecked" in kernel.ok(f"%%perfcheck\n{cell}").printed
        assert "ran unchecked" in kernel.run(f"%%perfcheck --budget time<1s\n{cell}").traceback
        assert kernel.value("log") == [0, 2, 0, 2]


def test_a_cell_that_is_too_large_by_itself_raises_as_the_plain_one(tight):
    tight.ok("data, log = np.zeros(2**20), []; limit('AS', 400)")
    assert tight.run("%%perfcheck\nlog.append(1); np.empty(2**30)").error == "MemoryError"
    assert tight.value("log") == [1]


def test_a_result_that_fits_only_once_is_not_made_again(tight):
    tight.ok("limit('AS', 400)")
    assert "not enough memory" in tight.ok("%%perfcheck\nout = np.ones(250 * 2**17)").ran_once
    assert tight.value("len(out)") == 250 * 2**17


@pytest.fixture
def room(monkeypatch):
    """The memory that is left, as a control group would report it."""
    left = [10_000 * MB]
    for module, name in ((copy_budget, "available_bytes"), (low_memory, "resident_room")):
        monkeypatch.setattr(module, name, lambda: left[0])
    return left


def ran_once(report):
    return " ".join(report.evidence.checks[0].measurement.ran_once)


def test_no_limit_on_copies_overrides_a_lack_of_memory(room):
    data, room[0] = np.zeros(MB), 10 * MB
    assert "not enough memory" in ran_once(perfnb.check(lambda: data.sum(), copy_limit="1GB", **QUICK))


def test_copies_go_as_soon_as_a_run_is_about_to_use_up_the_memory(monkeypatch):
    data, freed = np.zeros(4 * MB), []
    release = Sandbox.release
    monkeypatch.setattr(Sandbox, "release", lambda sandbox: (release(sandbox), freed.append(1)))
    monkeypatch.setattr(low_memory, "resident_room", lambda: MB if data[0] else 200 * MB)

    def grow():
        data[0] += 1
        deadline = time.monotonic() + 30
        while not freed:
            assert time.monotonic() < deadline
            time.sleep(0.001)

    assert "not enough memory" in ran_once(perfnb.check(grow, **QUICK))
    assert data[0] == 1


def test_in_a_tight_control_group_the_copies_are_out_of_memory_before_the_run(monkeypatch):
    data, held = np.zeros(8 * MB), []
    monkeypatch.setattr(low_memory, "group_room", lambda: 200 * MB)
    tracemalloc.start()
    try:
        perfnb.check(lambda: held.append(data.size and tracemalloc.get_traced_memory()[0]), **QUICK)
    finally:
        tracemalloc.stop()
    assert held[0] < data.nbytes / 2


def test_in_a_tight_control_group_an_earlier_variant_is_killed_in_a_copy(monkeypatch):
    data, pid = np.zeros(8 * MB), os.getpid()
    monkeypatch.setattr(low_memory, "group_room", lambda: 200 * MB)

    def outgrow():
        data[0] += 10
        assert os.getpid() != pid
        os.kill(os.getpid(), 9)

    report = perfnb.compare({"a": outgrow, "b": lambda: data.__iadd__(10)}, max_time="0.5s", **QUICK)
    assert (len(report.evidence.checks[0].measurement.variants), data[0]) == (1, 10)


def test_results_are_not_compared_where_their_copies_would_not_fit(room):
    gc.collect()
    release_free_pages()  # or the results may take what earlier tests freed, and the process not grow
    room[0] = 50 * MB
    report = perfnb.compare(dict.fromkeys("ab", lambda: np.ones(5 * MB)), **QUICK)
    outputs = report.evidence.checks[0].measurement.variants[1].outputs
    assert (outputs.state, outputs.kind) == ("unchecked", Kind.LOW_MEMORY)


@pytest.mark.parametrize(
    ("line", "folder", "names"),
    [
        ("0::/pod/kernel", "pod", ("memory.max", "memory.current", "")),
        ("0::/seen/from/outside", "", ("memory.max", "memory.current", "")),
        ("4:memory:/job", "memory/job", ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_")),
    ],
)
def test_a_control_groups_room_includes_its_page_cache(monkeypatch, tmp_path, line, folder, names):
    group, (limit, used, prefix) = tmp_path / folder, names
    (group / "kernel").mkdir(parents=True)
    files = {
        limit: 9000,
        used: 8000,
        "memory.stat": f"anon 1\n{prefix}inactive_file 500",
        "kernel/memory.max": "max",
    }
    for name, text in files.items():
        (group / name).write_text(f"{text}\n")
    (tmp_path / "cgroup").write_text(f"1:cpu:/\n{line}\n")
    monkeypatch.setattr(headroom, "_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(headroom, "_GROUPS", tmp_path)
    assert headroom.available_bytes() == 1500


@pytest.mark.parametrize(
    ("make", "fits"),
    [
        (lambda: [{"a": i} for i in range(60_000)], False),
        (lambda: {i: {"a": [i]} for i in range(30_000)}, False),
        (lambda: [[[i] for i in range(100)] for _ in range(600)], False),
        (lambda: [{"a": 1}] * 200_000, True),
    ],
)
def test_too_many_objects_are_recognised_without_visiting_them(monkeypatch, make, fits):
    monkeypatch.setattr(traversal, "MAX_OBJECTS", 50_000)
    rows = make()
    with Sandbox(Options()) as sandbox:
        sandbox.save([function_workload("f", lambda: len(rows))], None, undoes_runs=True)
        assert (sandbox.snapshot_error and sandbox.snapshot_error.kind) == (
            None if fits else Kind.TOO_MANY_OBJECTS
        )
        assert len(sandbox.walk.slots) < 1000
