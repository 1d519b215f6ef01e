"""The CUPTI collector, against a double that is built on NVIDIA's headers and parsed by NVIDIA's library."""

import shutil
from pathlib import Path

import pytest
from doubles.machine import loads, machine  # noqa: F401

import perfnb

# ruff: noqa: F811 (the fixture is imported)


def fields(trace, *names):
    events = sorted(trace.events, key=lambda event: event.line or 0)
    return [tuple(getattr(event, name) for name in names) for event in events]


def test_every_kind_of_record_becomes_an_event(machine):
    trace = machine.trace(
        """
        gpu.upload(gpu.buffer, gpu.host, 1000)
        gpu.download(pinned, gpu.buffer, 8)
        gpu.call("cuMemcpyDtoD_v2", gpu.buffer, gpu.buffer, c_size_t(30))
        gpu.call("cuMemcpyPeer", gpu.buffer, None, gpu.buffer, None, c_size_t(1 << 40))
        gpu.memset(50)
        gpu.launch("_Z5scalePfi", stream)
        gpu.call("cuStreamSynchronize", stream)
        gpu.call("cuCtxSynchronize")
        """,
        before="pinned, stream = gpu.pinned(8), gpu.stream()",
    )
    assert fields(trace, "line", "kind", "name", "direction", "bytes", "memory", "device", "stream") == [
        (1, "copy", "memcpy h2d", "h2d", 1000, "pageable", 0, 7),
        (2, "copy", "memcpy d2h", "d2h", 8, "pinned", 0, 7),
        (3, "copy", "memcpy d2d", "d2d", 30, None, 0, 7),
        (4, "copy", "memcpy peer", "d2d", 1 << 40, None, 0, 7),
        (5, "memset", "memset", None, 50, None, 0, 7),
        (6, "kernel", "scale(float*, int)", None, None, None, 0, 13),
        (7, "sync", "cuStreamSynchronize", None, None, None, 0, 13),
        (8, "sync", "cuCtxSynchronize", None, None, None, 0, None),
    ]
    assert [end - start for start, end in fields(trace, "start_ns", "end_ns")[:6]] == [1000] * 5 + [2000]
    starts = [event.start_ns for event in trace.events]
    assert starts == sorted(starts) and 0 < starts[0] < trace.run_ns < 2**61  # on the double's own clock
    assert (trace.collector, trace.submissions, trace.gap, trace.blind, trace.notes) == (
        "CUPTI",
        6,
        None,
        {},
        (),
    )
    (device,) = trace.devices
    assert (device.name, device.driver, device.memory_bytes) == ("Double 0", "CUDA 13.0", 1 << 29)


def test_it_waits_for_running_kernels_and_that_wait_is_no_event(machine):
    trace = machine.trace(
        "gpu.launch('f')\nwait()\ngpu.launch('f')",
        before="from perfnb.collect.gpu.cuda.waiting import device_waiter; wait = device_waiter()",
    )
    assert fields(trace, "kind", "name") == [("kernel", "f")] * 2
    assert None not in [event.end_ns for event in trace.events]


@pytest.mark.parametrize("same_id", [0, 1])
def test_a_runtime_wait_and_the_driver_wait_beneath_it_count_once(machine, same_id):
    trace = machine.trace(f"""
        for _ in range(2): cupti().double_runtime_sync(c_void_p(20), {same_id})
        gpu.call("cuStreamSynchronize", None)
    """)
    assert fields(trace, "name", "stream") == [
        *[("cudaStreamSynchronize", 20)] * 2,
        ("cuStreamSynchronize", 7),
    ]


def test_calls_that_do_not_block_the_host_are_no_syncs(machine):
    trace = machine.trace("gpu.call('cuStreamWaitEvent', None, None, 0); gpu.call('cuStreamQuery', None)")
    assert (trace.events, trace.submissions, trace.gap) == ((), 0, None)


def test_a_graph_launch_is_one_submission(machine):
    trace = machine.trace("cupti().double_graph_launch(gpu.function(), 5)")
    assert (fields(trace, "kind", "line"), trace.submissions) == ([("kernel", 1)] * 5, 1)


def test_several_devices_and_one_that_the_cell_first_uses(machine):
    trace = machine.trace("gpu.launch()\nGpu(2).launch()", DEVICES=3)
    assert fields(trace, "device") == [(0,), (2,)]
    assert [device.index for device in trace.devices] == [0, 2]


def test_peak_memory_is_above_the_start_and_leaves_out_pinned_memory(machine):
    trace = machine.trace(
        "gpu.free(old); a = gpu.allocate(500); gpu.pinned(9000)\n"
        "gpu.allocate(70); gpu.free(a); gpu.allocate(9)",
        before="old = gpu.allocate(100)",
    )
    assert trace.peak_bytes == 470


def test_lines_follow_functions_and_threads_and_are_never_guessed(machine):
    trace = machine.trace(
        """
        def inner():
            gpu.launch("in a function")
        inner()
        pool.submit(lambda: gpu.launch("in a thread")).result()
        pool.submit(gpu.launch, "outside the cell").result()
        """,
        before="""
        from concurrent.futures import ThreadPoolExecutor
        pool = ThreadPoolExecutor(1, initializer=gpu.call, initargs=("cuCtxPushCurrent_v2", gpu.context))
        """,
    )
    assert fields(trace, "line", "name") == [
        (None, "outside the cell"),
        (2, "in a function"),
        (4, "in a thread"),
    ]


def test_callbacks_run_while_the_gil_is_held(machine):
    """Python callbacks would deadlock here: this thread keeps the GIL until the worker is through."""
    trace = machine.trace("cupti(ctypes.PyDLL).double_wait_for_worker(gpu.function())")
    assert fields(trace, "kind", "line") == [("kernel", None)]
    assert trace.gap is None


def test_records_spanning_many_buffers_all_arrive(machine):
    del machine.environment["DOUBLE_LOG"]
    trace = machine.trace("for size in range(30_000): gpu.memset(size % 4096)")
    assert [event.bytes for event in trace.events] == [size % 4096 for size in range(30_000)]


def test_dropped_records_are_a_gap_of_that_run_only(machine):
    cell = "gpu.memset(1); setting('DROP', 1); gpu.memset(2); setting('DROP', 0)"
    trace = machine.trace(cell, after="assert traced('gpu.memset(3)', globals()).gap is None")
    assert fields(trace, "bytes") == [(1,)]
    assert "dropped 2 records" in trace.gap  # the memset and its call


def test_zero_timestamps_are_none_and_the_counts_stand(machine):
    trace = machine.trace("setting('ZERO_TIMES', 1); gpu.memset(1); setting('ZERO_TIMES', 0); gpu.memset(2)")
    assert [(event.bytes, event.start_ns is None, event.end_ns is None) for event in trace.events] == [
        (2, False, False),
        (1, True, True),
    ]
    assert (trace.gap, trace.notes) == (None, ("CUPTI gave no valid time for 1 event",))


def test_error_39_is_named_and_the_other_profiler_is_left_alone(machine):
    cause = machine.trace("gpu.launch()", FAIL_cuptiSubscribe=39)
    assert "error 39" in cause and "Nsight" in cause and "torch.profiler" in cause
    assert [call for call in machine.calls() if call.startswith("cupti")] == ["cuptiSubscribe"]


def test_a_nested_run_does_not_disturb_the_outer_one(machine):
    trace = machine.trace(
        "inner = CudaCollector(cell_line); inner.start(); gpu.memset(1); cause = inner.stop()\ngpu.memset(2)",
        after="assert 'error 39' in cause",
    )
    assert fields(trace, "line", "bytes") == [(1, 1), (2, 2)]


def test_a_profiler_that_takes_the_records_in_mid_run_is_noticed(machine):
    trace = machine.trace("gpu.memset(1); cupti().double_take_over(); gpu.memset(2)")
    assert fields(trace, "bytes") == [(1,)]
    assert "another profiler" in trace.gap
    assert "cuptiFinalize" not in machine.calls()


def test_it_finalises_last_and_can_attach_again(machine):
    after = """
        assert cupti().double_is_idle() and "wait" not in vars(gpu.driver)
        gpu.memset(2)
        result = traced("gpu.memset(3)", globals())
    """
    assert fields(machine.trace("gpu.memset(1)", after=after), "bytes") == [(3,)]
    calls = [call for call in machine.calls() if call.startswith("cupti")]
    assert calls[0] == "cuptiSubscribe"
    assert calls[-3:] == ["cuptiActivityFlushAll", "cuptiEnableDomain", "cuptiFinalize"]


def test_it_finalises_only_as_a_cuda_call_returns_since_other_threads_may_be_submitting(machine):
    assert machine.trace("gpu.launch()").notes == ()
    assert "cuptiFinalize" in machine.calls() and "finalized_while_threads_may_submit" not in machine.calls()


def test_where_no_call_reaches_the_callback_cupti_stays_idle_and_says_so(machine):
    after = "assert cupti().double_is_idle(); setting('NO_EXIT_CALLBACK', 0); gpu.driver.contexts()"
    (note,) = machine.trace("gpu.launch()", after=after, NO_EXIT_CALLBACK=1).notes
    assert "could not be detached" in note and "cuptiFinalize" not in machine.calls()


LOAD_CUPTI = "traced('pass', {})\n"


def test_ticks_that_torchs_profiler_left_as_the_clock_become_nanoseconds(machine):
    before = f"import time; {LOAD_CUPTI}cupti().double_count_ticks(3); began = time.perf_counter_ns()"
    after = "assert 20e6 < result.run_ns < 1.05 * (time.perf_counter_ns() - began)"
    (kernel,) = machine.trace("time.sleep(0.05); gpu.launch()", before, after).events
    assert kernel.end_ns - kernel.start_ns == pytest.approx(2000, rel=0.05)


def test_another_profilers_buffer_is_neither_read_nor_freed(machine):
    before, after = f"{LOAD_CUPTI}cupti().double_start_kineto()", "assert cupti().double_kineto_is_intact()"
    trace = machine.trace("gpu.memset(1)", before, after)
    assert trace.events == () and "another profiler was recording" in trace.gap
    assert machine.calls().count("cuptiFinalize") == 1  # of the attachment that loaded it


def test_cupti_is_not_touched_while_torchs_profiler_records(machine):
    before = """
        from types import SimpleNamespace as Module
        sys.modules.update({"torch": Module(), "torch.autograd.profiler": Module(_is_profiler_enabled=True)})
    """
    assert "torch's profiler is recording" in machine.trace("gpu.launch()", before)
    assert not [call for call in machine.calls() if call.startswith("cupti")]


def test_past_the_limit_records_are_discarded_and_no_buffer_is_declined(machine):
    """The double crashes at a declined buffer, as CUPTI did before CUDA 12.9."""
    del machine.environment["DOUBLE_LOG"]
    before = """
        from perfnb.collect.gpu.cuda import native
        library = ctypes.CDLL(os.path.join(os.path.dirname(native.__file__), "libcallbacks.so"))
        c_size_t.in_dll(library, "perfnb_most_buffers").value = 1
    """
    after = "assert traced('gpu.memset(3)', globals()).gap is None"
    trace = machine.trace("for _ in range(30_000): gpu.memset(1)", before, after, CUPTI=26)
    assert 0 < len(trace.events) < 30_000 and "overflowed their buffer" in trace.gap


@pytest.mark.parametrize(("version", "finalised"), [(23, False), (24, True)])
def test_cupti_before_12_6_stays_attached_and_says_so(machine, version, finalised):
    trace = machine.trace("gpu.launch()", after="assert cupti().double_is_idle()", CUPTI=version)
    assert ("cuptiFinalize" in machine.calls()) == finalised
    assert any("inflated" in note for note in trace.notes) != finalised


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"REFUSE_KIND": 49}, "cuptiActivityEnable failed with CUPTI_ERROR_NOT_COMPATIBLE"),
        ({"FAIL_cuptiActivityGetNumDroppedRecords": 999}, "cuptiActivityGetNumDroppedRecords failed"),
        ({"FAIL_cuDeviceGetName": 999}, "cuDeviceGetName failed"),
    ],
)
def test_a_failure_gives_its_cause_and_leaves_nothing_attached(machine, settings, words):
    assert words in machine.trace("gpu.launch()", after="assert cupti().double_is_idle()", **settings)


def test_a_faulted_kernel_is_a_gap(machine):
    assert "faulted" in machine.trace("gpu.launch(); setting('FAIL_cuCtxSynchronize', 700)").gap


def test_a_forked_child_leaves_cupti_alone(machine):
    script = """
        gpu, collector = Gpu(0), CudaCollector(cell_line)
        collector.start()
        if os.fork() == 0:
            answer(collector.stop())
        else:
            os.wait()
    """
    assert "forked" in machine.run(script)
    assert not {"cuptiActivityDisable", "cuptiActivityFlushAll", "cuptiFinalize"} & set(machine.calls())


def test_it_neither_initialises_cuda_nor_creates_a_context(machine):
    assert "nothing in this process has started CUDA" in machine.run("answer(traced('pass', {}))")
    assert "cuInit" not in machine.calls()
    assert machine.run("started_driver(); answer(traced('pass', {}).devices)") == []
    assert "context_created" not in machine.calls()


def test_cuda_may_start_in_mid_run(machine):
    assert machine.run("answer([e.line for e in traced('Gpu(0).launch()', globals()).events])") == [1]


@pytest.mark.skipif(loads("libcuda.so.1"), reason="this machine has a driver")
def test_without_a_driver_cupti_is_not_even_loaded(machine):
    del machine.environment["LD_LIBRARY_PATH"]
    cause, obstacle = machine.run("""
        from perfnb.collect.gpu.cuda.collector import obstacle
        cause = traced("pass", {})
        assert "libcupti" not in open("/proc/self/maps").read()
        answer([cause, obstacle()])
    """)
    assert cause == obstacle and cause.startswith("there is no NVIDIA driver")


@pytest.mark.parametrize(
    ("settings", "words"),
    [({"FAIL_cuDriverGetVersion": 34}, "stubs"), ({"DRIVER": 11080}, "older than CUDA 12")],
)
def test_a_stub_or_an_old_driver_gets_no_cupti_call(machine, settings, words):
    assert words in machine.run("answer(traced('started_driver()', globals()))", **settings)
    assert not [call for call in machine.calls() if call.startswith("cupti")]


def test_a_cupti_newer_than_the_driver_is_not_used(machine):
    before = f"ctypes.CDLL('{machine.doubles}/site/nvidia/cu13/lib/libcupti.so.13')"
    assert "has loaded CUPTI 13" in machine.trace("pass", before=before, DRIVER=12040)


@pytest.mark.skipif(
    loads("libcupti.so.12") or any(Path("/usr/local").glob("cuda/**/libcupti.so.12")),
    reason="a toolkit is here",
)
def test_a_missing_or_broken_cupti_names_the_extra_for_this_driver(machine):
    remedy = "; install it with pip install 'perfnb[cuda12]'"
    assert machine.trace("pass", DRIVER=12040) == f"libcupti was not found{remedy}"
    broken = machine.folder / "nvidia/cuda_cupti/lib/libcupti.so.12"
    broken.parent.mkdir(parents=True)
    broken.write_text("not a library")
    cause = machine.trace("pass", DRIVER=12040)
    assert str(broken) in cause and cause.endswith(remedy)


def test_an_install_without_the_callbacks_names_the_compiler(machine):
    package = Path(perfnb.__file__).parent
    shutil.copytree(package, machine.folder / "perfnb", ignore=shutil.ignore_patterns("*.so", "__pycache__"))
    machine.environment["PYTHONSAFEPATH"] = "1"
    assert "install a C compiler" in machine.trace("gpu.launch()")
