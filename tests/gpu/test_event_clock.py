"""Kernel times from CUDA events, against a driver double whose kernels take a stated time."""

import textwrap

import pytest
from doubles.machine import machine  # noqa: F401

# ruff: noqa: F811 (the fixture is imported)

START = """
import time, types, perfnb
sys.modules["pycuda"] = types.ModuleType("pycuda")  # any CUDA library starts the collector
os.environ["PERFNB_CACHE_DIR"] = os.path.dirname(os.environ.pop("DOUBLE_LOG"))
gpu = Gpu(0)
kernels = {ns: gpu.function(f"takes_{ns}") for ns in (4000, 5000, 6000, 8000)}
def launch(ns, stream=None): gpu.call("cuLaunchKernel", kernels[ns], 1, 1, 1, 1, 1, 1, 0, stream, None, None)
def launcher(ns): return lambda: launch(ns)
OPTIONS = {"repeat": True, "trace": "gpu"}
def told(report):
    return report.metrics["gpu.kernel_time"].tolist(), " ".join(str(report).split())
"""


def run(machine, source, **settings):
    return machine.run(START + textwrap.dedent(source), **settings)


def test_a_short_kernel_is_timed_without_its_launch(machine):
    """The device would sit idle for 20 of every 25 µs, were it not held while the host queues a batch."""
    script = """
        report = perfnb.check(launcher(5000), flops=5000, budgets="gpu.kernel_time<5.1us", **OPTIONS)
        row = report.metrics.iloc[0].to_dict()
        answer([*told(report), row["time"], row["gflops"], list(report.findings["status"])])
    """
    (kernel,), card, wall, gflops, statuses = run(machine, script, LAUNCH_NS=20_000)
    assert kernel == pytest.approx(5e-6, rel=1e-3) and wall > 25e-6
    assert gflops == pytest.approx(1, rel=1e-3) and statuses[0] == "pass"
    assert "Kernel time: by CUDA events" in card and "Rates go by kernel time" in card


def test_a_slow_trace_does_not_cost_a_lone_kernel_its_interval(machine):
    script = """
        stop = CudaCollector.stop
        CudaCollector.stop = lambda self: time.sleep(0.3) or stop(self)
        answer(perfnb.check(launcher(5000), **OPTIONS).evidence.checks[0].figures)
    """
    (figures,) = run(machine, script).values()
    assert figures["gpu.kernel_time"]["low"] == pytest.approx(5e-6, rel=0.05)


def test_kernels_get_a_verdict_of_their_own(machine):
    script = """
        report = perfnb.compare({"old": launcher(8000), "new": launcher(4000)}, max_time=5, **OPTIONS)
        (row,) = report.comparisons.to_dict("records")
        answer([row["kernel_ratio"], row["kernel_high"], row["kernel_verdict"], told(report)[1]])
    """
    ratio, high, verdict, card = run(machine, script, LAUNCH_NS=20_000)
    assert (ratio, high, verdict) == (pytest.approx(0.5, rel=1e-3), pytest.approx(0.5, rel=0.05), "faster")
    assert "its kernels are 2.00× faster" in card
    assert "go by the wall clock" in card and "launch overhead" in card


def test_work_on_other_streams_and_devices_is_inside_the_events(machine):
    script = """
        a, b = gpu.stream(), gpu.stream()
        second = Gpu(1).context
        gpu.call("cuCtxPushCurrent_v2", gpu.context)
        def streams(): launch(4000, a); launch(4000, a); launch(5000, b)
        def devices():
            launch(4000)
            gpu.call("cuCtxPushCurrent_v2", second); launch(6000); gpu.driver.handle("cuCtxPopCurrent_v2")
        answer([told(perfnb.check(each, **OPTIONS))[0][0] for each in (streams, devices)])
    """
    assert run(machine, script) == pytest.approx([8e-6, 6e-6], rel=1e-3)


BATCH = """
    from perfnb.collect.gpu.cuda.event_clock import EventClock
    from perfnb.sandbox.workload import Step
    from perfnb.timing.driving import finish
    from perfnb.timing.kernel_stopwatch import KernelStopwatch
    from perfnb.timing.stopwatch import Device
    clock = EventClock()
    def batch(stopwatch):
        return finish(stopwatch.take(20_000), awaits=False)
"""


@pytest.mark.parametrize("between", ["[]", "[lambda: launch(8000)]"])
def test_no_wait_lies_between_the_runs_of_a_batch_and_restoring_inputs_is_not_timed(machine, between):
    script = f"""
    def work(): launch(5000); gpu.call("cuMemsetD8_v2", gpu.buffer, 0, c_size_t(1))
    stopwatch = KernelStopwatch(Step(work, False), {between}, Device(), clock)
    os.environ["DOUBLE_LOG"] = os.environ["PERFNB_CACHE_DIR"] + "/calls.log"
    answer(batch(stopwatch))
    clock.close()
    """
    assert run(machine, BATCH + script) == pytest.approx(5000, rel=1e-3)
    calls = machine.calls()
    marks = [index for index, call in enumerate(calls) if call == "cuMemsetD8_v2"]
    assert not [call for call in calls[marks[0] : marks[31]] if call.endswith("Synchronize")]


def test_all_that_the_clock_makes_is_freed_and_no_context_is_created(machine):
    log = machine.environment["DOUBLE_LOG"]
    run(machine, f"os.environ['DOUBLE_LOG'] = {log!r}\nperfnb.check(launcher(5000), **OPTIONS)")
    count = machine.calls().count
    assert count("cuEventCreate") == count("cuEventDestroy_v2") > 0
    assert (count("cuModuleLoadData"), count("cuModuleUnload"), count("context_created")) == (1, 1, 0)


@pytest.mark.parametrize(
    ("rest", "settings", "words"),
    [
        ("gpu.call('cuCtxSynchronize')", {}, "it waits for the device"),
        ("gpu.download(gpu.host, gpu.buffer, 8)", {}, "it copies to or from the host"),
        ("time.sleep(0.06); launch(5000)", {}, "the device started before the host had queued"),
        ("None", {"FAIL_cuEventCreate": 2}, "cuEventCreate failed with CUDA_ERROR_OUT_OF_MEMORY"),
    ],
)
def test_where_events_would_time_more_than_kernels_the_card_says_so(machine, rest, settings, words):
    script = f"""
        def work(): launch(5000); {rest}
        report = perfnb.check(work, **OPTIONS)
        answer([report.evidence.checks[0].figures["work"]["gpu.kernel_time"].basis, told(report)[1]])
    """
    basis, card = run(machine, script, **settings)
    assert basis == "run" and f"Kernels were not timed by CUDA events: {words}" in card


def test_a_driver_whose_events_miss_some_streams_is_not_used(machine):
    script = """
    stopwatch = KernelStopwatch(Step(launcher(5000), False), [], Device(), clock)
    answer([finish(stopwatch.take(20_000), awaits=False), stopwatch.gap])
    """
    seconds, gap = run(machine, BATCH + script, DRIVER=12040)
    assert seconds is None and "CUDA 12.5" in gap


def test_code_that_launches_nothing_has_no_kernel_time_from_events(machine):
    script = "answer(list(perfnb.check(lambda: sum(range(99)), **OPTIONS).samples))"
    assert "kernel_seconds" not in run(machine, script)


def test_a_search_tells_apart_kernels_that_the_wall_clock_would_tie(machine):
    script = """
        def work(ns): launch(ns); return 1
        report = perfnb.tune(work, {"ns": [6000, 8000, 5000]}, **OPTIONS)
        answer([report.best, report.trials["time"].tolist(), told(report)[1]])
    """
    best, times, card = run(machine, script, LAUNCH_NS=20_000)
    assert best == {"ns": 5000} and times == pytest.approx([6e-6, 8e-6, 5e-6], rel=0.02)
    assert "1.20× faster" in card and "Ranked by kernel time, from CUDA events" in card


def test_one_configuration_that_events_cannot_time_puts_all_on_the_wall_clock(machine):
    script = """
        def work(waits): launch(5000); waits and gpu.call("cuCtxSynchronize"); return 1
        answer(told(perfnb.tune(work, {"waits": [False, True]}, **OPTIONS))[1])
    """
    card = run(machine, script)
    assert "Ranked by the wall clock, since CUDA events cannot time waits=True" in card


def test_many_launches_do_not_win_by_the_time_of_their_kernels(machine):
    script = """
        nothing = gpu.function("takes_10")
        def work(fused):
            for _ in range(0 if fused else 40):
                gpu.call("cuLaunchKernel", nothing, 1, 1, 1, 1, 1, 1, 0, None, None, None)
            launch(8000 if fused else 4000)
            return 1
        report = perfnb.tune(work, {"fused": [True, False]}, **OPTIONS)
        answer([report.best, told(report)[1]])
    """
    best, card = run(machine, script, LAUNCH_NS=5000)
    assert best == {"fused": True} and "Ranked by the wall clock, since fused=False takes" in card
