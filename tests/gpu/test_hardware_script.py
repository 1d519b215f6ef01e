"""The script for a machine with a GPU, on the doubles."""

import json
import zipfile
from pathlib import Path

from doubles.machine import machine  # noqa: F401

# ruff: noqa: F811 (the fixture is imported)

SCRIPT = Path(__file__).parents[2] / "benchmarks/gpu_hardware.py"


def outcome(machine, *arguments, **settings):
    child = machine.start(SCRIPT, "attaching", "-o", machine.folder, *arguments, **settings)
    with zipfile.ZipFile(machine.folder / "gpu-hardware.zip") as results:
        return child.returncode, json.loads(results.read("outcomes.json"))["attaching"]["status"]


def test_only_a_step_that_ran_and_held_is_a_pass(machine):
    assert outcome(machine) == (0, "passed")
    assert outcome(machine, DEVICES=0) == outcome(machine, "--minutes", "0") == (2, "not run")
    assert outcome(machine, FAIL_cuptiActivityEnable=-1) == (1, "FAILED")
