"""The self-test's own logic, against the doubles: it must pass when all is well and fail when it is not."""

import base64
import json
import shutil

import pytest
from doubles.machine import HERE, loads, machine  # noqa: F401

from perfnb.cli.selftest.main import run_selftest
from perfnb.collect.gpu.cuda import records

# ruff: noqa: F811 (the fixture is imported)

_MAIN = """
import pathlib, sys
sys.modules["IPython"] = None
from perfnb.cli.selftest.main import run_selftest
sys.exit(run_selftest(pathlib.Path(sys.argv[1])))
"""


def selftest(machine, *, torch=False, **settings):
    """The finished process, and each step's outcome. No step can import IPython."""
    for hidden in ("cupy", "torch", "IPython"):
        (machine.folder / f"{hidden}.py").write_text("raise ImportError('not installed')")
    if torch:
        shutil.copy(HERE / "torch_stub.py", machine.folder / "torch.py")
    del machine.environment["DOUBLE_LOG"]
    machine.environment["PYTHONDONTWRITEBYTECODE"] = "1"
    child = machine.start("-c", _MAIN, machine.folder / "out", **settings)
    assert not child.stderr
    results = machine.folder / "out/selftest.json"
    return child, json.loads(results.read_text())["steps"] if results.exists() else None


def named(steps, status):
    return [name for name, outcome in steps.items() if outcome["status"] == status]


def test_it_passes_with_no_library_and_saves_records_that_can_be_read_again(machine):
    child, steps = selftest(machine)
    assert child.returncode == 0, child.stdout
    assert named(steps, "passed") == [
        "no context",
        "copies workload",
        "kernels workload",
        "attach and detach",
    ]
    assert "torch cannot be imported" in steps["kernels against torch.profiler"]["detail"]
    assert "4 passed, 0 failed, 7 not run" in child.stdout
    assert list(steps["overhead"]["figures"]) == ["before", "attached", "after"]

    replayed = records.Records(lambda kind, function: "")
    for buffer in json.loads((machine.folder / "out/copies.cupti.json").read_text())["buffers"]:
        for offset in buffer["offsets"]:
            replayed.add(base64.b64decode(buffer["data"]), offset)
    assert [work.bytes >> 20 for work in replayed.work] == [4, 1, 2, 1, 2, 1]


def test_it_agrees_with_the_profiler_and_the_report(machine):
    child, steps = selftest(machine, torch=True)
    assert child.returncode == 0, child.stdout
    assert named(steps, "not run") == ["cupy workload", "cupy against torch.profiler"]
    assert steps["report"]["figures"]["gpu.launches"] == 10
    assert "secret" not in (machine.folder / "out/kernels.torch.json").read_text()


def test_a_disagreement_with_the_profiler_fails(machine):
    child, steps = selftest(machine, torch=True, PROFILER_MISSES_KERNELS=1)
    assert child.returncode == 1
    assert named(steps, "FAILED") == ["kernels against torch.profiler", "torch against torch.profiler"]
    assert "gpu.launches is 10, not 0, according to torch.profiler" in child.stdout


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"DROP": 1}, "gpu.launches is 0, not 10"),
        ({"ZERO_TIMES": 1}, "no time for 14 of 16 events"),
        ({"CORRUPT": 1}, "10 launches of the test kernel counted to 11"),
        ({"FAIL_cuptiSubscribe": 39}, "error 39"),
        ({"FAIL_cuptiFinalize": -1}, "its process crashed"),
    ],
)
def test_a_fault_fails_the_steps_that_meet_it(machine, settings, words):
    child, steps = selftest(machine, **settings)
    assert child.returncode == 1
    assert {"kernels workload", "attach and detach"} <= set(named(steps, "FAILED"))
    assert words in steps["kernels workload"]["detail"]


def test_a_driver_without_a_gpu_is_one_line_and_exit_2(machine):
    child, steps = selftest(machine, FAIL_cuInit=100)
    assert (child.returncode, steps, len(child.stdout.splitlines())) == (2, None, 1)
    assert "CUDA_ERROR_NO_DEVICE" in child.stdout


def test_a_folder_that_cannot_be_written_is_exit_2(machine):
    (machine.folder / "out").write_text("a file")
    child, _ = selftest(machine)
    assert child.returncode == 2 and "cannot be written" in child.stdout


@pytest.mark.skipif(loads("libcuda.so.1"), reason="this machine has a driver")
def test_no_driver_is_one_line_and_exit_2(tmp_path, capsys):
    assert run_selftest(tmp_path / "out") == 2
    (line,) = capsys.readouterr().out.splitlines()
    assert "no NVIDIA driver" in line and not (tmp_path / "out").exists()
