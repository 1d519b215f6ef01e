"""Contention on a GPU, through the real nvidia-ml-py and a double of NVML."""

import textwrap

import pytest
from doubles.machine import machine, needs  # noqa: F401

# ruff: noqa: F811 (the fixture is imported)

START = """
gpu = Gpu(0)
def launcher(ns):
    kernel = gpu.function(f"takes_{ns}")
    return lambda: gpu.call("cuLaunchKernel", kernel, 1, 1, 1, 1, 1, 1, 0, None, None, None)
"""
NOT_SUPPORTED, NO_DRIVER = 3, 9
CASES = [
    ({}, [0, [], ""]),
    ({"IDLE": 2}, [0, [], ""]),
    ({"IDLE": 1, "BUSY": 2}, [2, [], ""]),
    ({"CONTAINER": 1, "IDLE": 1}, [0, [], ""]),
    ({"CONTAINER": 1, "BUSY": 1}, [1, [], ""]),
    ({"IDLE": 1, "FAIL_nvmlDeviceGetProcessUtilization": NOT_SUPPORTED}, [1, [], ""]),
    ({"THROTTLE": 0x1 | 0x2}, [0, [], ""]),
    ({"THROTTLE": 0x4 | 0x20 | 0x40}, [0, ["heat", "its power limit"], ""]),
    ({"FAIL_nvmlInitWithFlags": NO_DRIVER}, [0, [], "NVML answered Driver Not Loaded"]),
]


@pytest.fixture(autouse=True)
def nvml():
    needs("nvidia-ml-py")


def test_what_counts_as_load(machine):
    script = f"""
        from perfnb.collect.gpu.cuda.load import LoadWatch
        def load(settings):
            for name, value in settings.items(): setting(name, value)
            watch = LoadWatch(); watch.look(); found = watch.result(); watch.close()
            for name in settings: setting(name, 0)
            return found and msgspec.structs.astuple(found)
        without_context, gpu = load({{}}), Gpu(0)
        found = [load(settings) for settings in {[settings for settings, _ in CASES]!r}]
        sys.modules["pynvml"] = None
        answer([without_context, found, load({{}})[2]])
    """
    assert machine.run(script) == [None, [load for _, load in CASES], "nvidia-ml-py is not installed"]
    assert machine.calls().count("nvmlShutdown") == len(CASES) - 1


def test_a_busy_gpu_leaves_a_modest_gain_and_a_missed_budget_undecided(machine):
    script = """
        import types, perfnb
        del os.environ["DOUBLE_LOG"]
        sys.modules["pycuda"] = types.ModuleType("pycuda")  # any CUDA library starts the collector
        def statuses():
            variants = {"old": launcher(3_000_000), "new": launcher(1_000_000)}
            budgets = ["gpu.kernel_time<0.5ms", "gpu.kernel_time<0.1ms", "gpu.kernel_time<2ms"]
            options = {"repeat": True, "trace": "gpu", "no_compare": True, "max_time": 3}
            report = perfnb.compare(variants, budgets=budgets, **options)
            by_rule = dict(zip(report.findings["rule"], report.findings["status"]))
            measurement = report.evidence.checks[0].measurement
            # Judged by the wall clock, so what the machine does to that is left out.
            claim = judge_claim("faster", measurement, GAIN, {}, 0.0).status
            return [by_rule[f"budget {each}"] for each in budgets], claim, " ".join(str(report).split())
        from perfnb.judge.claims import judge_claim
        from perfnb.model.check import Comparison
        GAIN = Comparison("new", 0.33, 0.32, 0.34, 30, "faster", "equal")
        quiet = statuses()
        setting("BUSY", 1)
        answer([quiet, statuses()])
    """
    quiet, busy = machine.run(START + textwrap.dedent(script))
    assert quiet[:2] == [["fail", "fail", "pass"], "pass"] and "While it was timed" not in quiet[2]
    assert busy[:2] == [["inconclusive", "fail", "pass"], "inconclusive"]
    assert "While it was timed, 1 other process worked on the GPU." in busy[2]
