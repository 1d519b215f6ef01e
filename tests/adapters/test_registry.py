"""Adapters are found by their file's name, and are used from the moment that their library is imported."""

import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import perfnb
from perfnb import adapters

LIBRARY = "options = {'unit': 'm'}"
ADAPTER = """
from perfnb.adapters import Adapter

class Ruler(Adapter):
    def settings(self):
        yield self.library.options
"""


def run(code, folder):
    subprocess.run([sys.executable, "-c", textwrap.dedent(code)], cwd=folder, check=True)


def test_only_a_library_with_a_file_has_an_adapter():
    assert adapters.has_adapter("torch")
    assert not any(map(adapters.has_adapter, ("json", "_base", "torch.nn", "")))


def test_one_new_file_adds_a_library(tmp_path):
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages/ruler.py").write_text(f"{LIBRARY}\ndef use(unit): options['unit'] = unit")
    shutil.copytree(Path(perfnb.__file__).parent, tmp_path / "perfnb")
    code = """
        import os, sys; sys.path.append("site-packages"); os.environ["PERFNB_FORK"] = "0"
        import perfnb, ruler
        report = perfnb.compare({"a": lambda: ruler.use("ft"), "b": lambda: None}, once=True, trace="none")
        assert ruler.options == {"unit": "m"}
        assert len(report.evidence.checks[0].measurement.variants) == %d
    """
    run(code % 1, tmp_path)  # it could not be undone, so it was left out
    (tmp_path / "perfnb/adapters/ruler.py").write_text(ADAPTER)
    run(code % 2, tmp_path)


def test_a_check_loads_only_the_adapters_of_imported_libraries(tmp_path):
    code = """
        import sys, perfnb
        from perfnb import adapters
        sys.modules["torch"] = None  # the usual way to block an import
        perfnb.check(lambda: 1, once=True, trace="none")
        for package in adapters.packages():
            assert f"perfnb.adapters.{package}" not in sys.modules or sys.modules.get(package), package
    """
    run(code, tmp_path)


def test_a_library_that_a_variant_first_imports_is_picked_up(tmp_path):
    code = """
        import os, sys, perfnb
        os.environ.update(MPLBACKEND="agg", PERFNB_FORK="0")

        def draws():
            import matplotlib.pyplot as plt
            plt.figure()

        assert "matplotlib" not in sys.modules
        report = perfnb.compare({"draws": draws, "idle": lambda: None}, trace="none")
        assert sys.modules["matplotlib.pyplot"].get_fignums() == []
        assert any("drew on a pyplot figure" in why for why in report.evidence.checks[0].measurement.ran_once)
    """
    run(code, tmp_path)


@pytest.mark.large_library
def test_numbas_stream_is_put_back_although_its_first_compilation_imports(library, tmp_path):
    library("numba")
    code = """
        import numba, numpy as np, perfnb
        draw = numba.njit(lambda: np.random.rand())
        report = perfnb.compare({"a": lambda: draw(), "b": lambda: draw()}, once=True, trace="none")
        assert report.comparisons.loc["b", "outputs"] == "equal"
    """
    run(code, tmp_path)
