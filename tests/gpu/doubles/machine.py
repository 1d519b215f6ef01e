"""A pretend NVIDIA machine: child processes that find the doubles by ordinary library lookup."""

import importlib.metadata
import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import msgspec
import pytest

import perfnb
from perfnb.model.gpu import GpuTrace

HERE = Path(__file__).parent
_built = []


def needs(distribution):
    """The folder that it is installed in. Skips for a user; in CI a missing one is a failure."""
    try:
        return Path(importlib.metadata.distribution(distribution).locate_file(""))
    except importlib.metadata.PackageNotFoundError:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{distribution} is not installed")


def loads(library):
    """Whether this machine has it. A child finds out, so that this process stays as it is."""
    command = [sys.executable, "-c", f"import ctypes; ctypes.CDLL({library!r})"]
    return subprocess.run(command, capture_output=True).returncode == 0


def _build(gcc, folder):
    for wheel in ("nvidia-cuda-crt", "nvidia-cuda-runtime"):
        needs(wheel)
    cuda = needs("nvidia-cuda-cupti") / "nvidia/cu13"
    library = Path(perfnb.__file__).parent / "collect/gpu/cuda/libcallbacks.so"
    assert library.exists(), "perfnb was installed before gcc was: pip install -e . again"
    source = library.with_name("callbacks.c")
    if source.stat().st_mtime > library.stat().st_mtime:  # an editable install keeps its first build
        fresh = library.with_name(f"{os.getpid()}.so")
        subprocess.run([gcc, "-O2", "-shared", "-fPIC", "-pthread", "-o", fresh, source], check=True)
        fresh.replace(library)

    def link(source, target, *flags):
        target.parent.mkdir(parents=True)
        command = [gcc, "-shared", "-fPIC", "-pthread", "-Wall", "-Werror", "-isystem", cuda / "include"]
        subprocess.run(
            [*command, f"-Wl,-soname,{target.name}", "-o", target, HERE / source, *flags], check=True
        )

    driver = folder / "driver/libcuda.so.1"
    link("libcuda.c", driver)
    link("libnvml.c", folder / "nvml/libnvidia-ml.so.1")
    real = f'-DREAL_CUPTI="{cuda}/lib/libcupti.so.13"'
    link("libcupti.c", folder / "site/nvidia/cu13/lib/libcupti.so.13", real, driver, "-ldl")
    return folder


class Machine:
    def __init__(self, doubles, folder):
        self.doubles, self.folder = doubles, folder
        self.environment = {
            "LD_LIBRARY_PATH": os.pathsep.join(str(doubles / name) for name in ("driver", "nvml")),
            "PYTHONPATH": os.pathsep.join(map(str, (folder, doubles / "site", HERE))),
            "DOUBLE_LOG": str(folder / "calls.log"),
        }

    def start(self, *arguments, **settings):
        """Keywords are the doubles' settings: ``DROP=1`` sets ``DOUBLE_DROP``."""
        environment = os.environ | self.environment | {f"DOUBLE_{k}": str(v) for k, v in settings.items()}
        command = [sys.executable, *map(str, arguments)]
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)

    def run(self, source, **settings):
        """Run a script that has the names of ``script.py``, and return what it passed to ``answer``."""
        child = self.start("-c", f"from script import *\n{textwrap.dedent(source)}", **settings)
        assert child.returncode == 0, child.stderr
        return json.loads(child.stdout or "null")

    def trace(self, cell, before="", after="", **settings):
        """Trace ``cell`` with a context on device 0. Its first line is line 1."""
        cell = textwrap.dedent(cell).lstrip("\n")
        parts = ("gpu = Gpu(0)", before, f"result = traced({cell!r}, globals())", after, "answer(result)")
        result = self.run("\n".join(map(textwrap.dedent, parts)), **settings)
        return msgspec.convert(result, GpuTrace | str)

    def calls(self):
        log = self.folder / "calls.log"
        return log.read_text().split() if log.exists() else []


@pytest.fixture
def machine(program, tmp_path_factory, tmp_path):
    if sys.platform != "linux":
        pytest.skip("the doubles are for Linux")
    if not _built:
        _built.append(_build(program("gcc"), tmp_path_factory.mktemp("doubles")))
    return Machine(_built[0], tmp_path)
