"""The notebooks, run in a clean environment that is built from binder/ as repo2docker would build it."""

import json
import os
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import nbformat
import pytest

from perfnb.formats.evidence import MIME_TYPE, from_data

ROOT = Path(__file__).parents[2]
NOTEBOOKS = sorted(path.name for path in (ROOT / "notebooks").glob("*.ipynb"))


class Image:
    def __init__(self, folder):
        self.repository, self.home, self.prefix = folder / "repository", folder / "home", folder / "env"
        self.home.mkdir()
        for name in ("binder", "notebooks", "perfnb"):
            shutil.copytree(ROOT / name, self.repository / name, ignore=shutil.ignore_patterns("__pycache__"))
        for name in ("pyproject.toml", "hatch_build.py", "README.md", "LICENSE"):
            shutil.copy(ROOT / name, self.repository)
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", self.prefix], check=True)

    def install(self):
        pip = [sys.executable, "-m", "pip", "--python", self.prefix / "bin/python", "install", "--no-compile"]
        command = [*pip, "--quiet", "--retries=2", "-r", "binder/requirements.txt"]
        return subprocess.run(command, cwd=self.repository, capture_output=True, text=True)

    def run(self, *command):
        kept = {
            name: text
            for name, text in os.environ.items()
            if not name.startswith(("XDG_", "JUPYTER", "PYTHON"))
        }
        env = kept | {
            "HOME": str(self.home),
            "PATH": f"{self.prefix / 'bin'}{os.pathsep}{os.environ['PATH']}",
        }
        done = subprocess.run(
            ["binder/start", *command],
            cwd=self.repository,
            env=env,
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert done.returncode == 0, done.stderr[-4000:]
        return done.stdout


@pytest.fixture(scope="module")
def image(tmp_path_factory, missing):
    image = Image(tmp_path_factory.mktemp("binder"))
    if (done := image.install()).returncode:
        missing(f"pip could not install binder/requirements.txt: {done.stderr[-1000:]}")
    image.run("binder/postBuild")
    return image


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", ())]


def checks(notebook):
    bundles = (output.get("data", {}) for output in outputs(notebook))
    return [check for data in bundles if MIME_TYPE in data for check in from_data(data[MIME_TYPE]).checks]


def test_the_image_has_its_own_perfnb_and_opens_at_the_quickstart(image):
    assert image.run("python", "-I", "-c", "import perfnb; print(perfnb.__file__)").startswith(
        str(image.prefix)
    )
    config = json.loads(image.run("jupyter", "lab", "--show-config-json"))
    assert (image.repository / config["LabApp"]["default_url"].removeprefix("/lab/tree/")).is_file()
    assert (ROOT / "binder/runtime.txt").read_text() == "python-3.11\n"
    assert all(
        package in (ROOT / ".ci/run").read_text() for package in (ROOT / "binder/apt.txt").read_text().split()
    )


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_each_lesson_runs_and_leaves_nothing_behind(image, name, tracing, wgpu_adapter):
    folder = image.repository / "notebooks"
    before = set(folder.rglob("*"))
    image.run("python", "notebooks/refresh.py", folder / name)
    assert set(folder.rglob("*")) == before
    fresh, committed = (nbformat.read(each / name, as_version=4) for each in (folder, ROOT / "notebooks"))
    assert [check.name for check in checks(fresh)] == [check.name for check in checks(committed)] != []
    # A saved widget reopens as "Error displaying widget".
    assert not any("widget" in kind for output in outputs(fresh) for kind in output.get("data", {}))
    failed = [[check.name for check in checks(each) if check.status == "fail"] for each in (fresh, committed)]
    assert failed[0] == failed[1]
    if "triton" in name:
        assert "No Triton" in "".join(output.get("text", "") for output in outputs(fresh))
    if "gpu" in name:
        assert re.search("Using (wgpu|CuPy)", "".join(output.get("text", "") for output in outputs(fresh)))


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_each_lesson_is_committed_with_static_output_only(name):
    text = (ROOT / "notebooks" / name).read_text()
    notebook = nbformat.reads(text, as_version=4)
    assert all(cell.execution_count for cell in notebook.cells if cell.cell_type == "code")
    assert "widgets" not in notebook.metadata
    assert not re.search(r"jupyter\.widget|<script|\.venv|/home/|/root/", text)
    assert all(output.output_type != "error" for output in outputs(notebook))


@pytest.mark.large_library
def test_the_triton_lesson_refuses_the_wrong_block_with_the_real_triton(tmp_path, missing, tracing):
    if not (find_spec("triton") and find_spec("torch")):
        missing("triton or torch is not installed")
    lesson = Path(shutil.copy(ROOT / "notebooks/tuning_triton.ipynb", tmp_path))
    env = os.environ | {"TRITON_CACHE_DIR": str(tmp_path / "cache")}
    subprocess.run([sys.executable, ROOT / "notebooks/refresh.py", lesson], env=env, check=True, timeout=600)
    notebook = nbformat.read(lesson, as_version=4)
    printed = "".join(output.get("text", "") for output in outputs(notebook))
    assert re.search("Using Triton on|using Triton's interpreter", printed) and "compiling" in printed
    search, fix = (check.measurement for check in checks(notebook))
    assert {trial.values[0] for trial in search.tuning.trials if trial.status == "wrong"} == {1024}
    assert search.tuning.best and fix.variants[1].outputs.state == "equal"
