"""The native helpers are an optional part of the package."""

import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
LIBRARIES = ("perfnb/collect/gpu/cuda/libcallbacks.so", "perfnb/collect/malloc/libcounter.so")

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the helpers are built on Linux only")


def build(project, target, compiler):
    command = [sys.executable, "-m", "hatchling", "build", "-t", target]
    subprocess.run(command, cwd=project, env=os.environ | {"CC": compiler}, check=True, capture_output=True)
    (built,) = (project / "dist").iterdir()
    return built


@pytest.fixture
def project(tmp_path):
    """An unpacked sdist, made from a checkout in which the library had been built."""
    checkout = tmp_path / "checkout"
    shutil.copytree(ROOT / "perfnb", checkout / "perfnb", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "hatch_build.py", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, checkout)
    for library in LIBRARIES:
        (checkout / library).write_text("for another machine")
    with tarfile.open(build(checkout, "sdist", "false")) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(tmp_path / "sdist")
    (unpacked,) = (tmp_path / "sdist").iterdir()
    assert not any((unpacked / library).exists() for library in LIBRARIES)
    return unpacked


def test_with_a_compiler_the_wheel_holds_the_libraries(project, program):
    wheel = build(project, "wheel", program("gcc"))
    assert "-py3-none-linux_" in wheel.name
    assert all(zipfile.ZipFile(wheel).read(library).startswith(b"\x7fELF") for library in LIBRARIES)


def test_building_a_wheel_leaves_the_sources_alone(project, program):
    def sources():
        return {path: path.stat().st_mtime_ns for path in (project / "perfnb").rglob("*")}

    (project / LIBRARIES[0]).write_text("from an editable install")
    before = sources()
    wheel = zipfile.ZipFile(build(project, "wheel", program("gcc")))
    assert sources() == before
    assert wheel.namelist().count(LIBRARIES[0]) == 1 and wheel.read(LIBRARIES[0]).startswith(b"\x7fELF")


@pytest.mark.parametrize("compiler", ["false", "true", "no-such-compiler"])
def test_without_one_the_wheel_is_pure(project, compiler):
    wheel = build(project, "wheel", compiler)
    assert wheel.name.endswith("-py3-none-any.whl")
    assert set(LIBRARIES).isdisjoint(zipfile.ZipFile(wheel).namelist())
