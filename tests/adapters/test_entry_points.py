"""The adapter of docs/reference/adapters.md, installed as a distribution with a real entry point."""

import os
import re
import subprocess
import sys
import textwrap
import tomllib
from pathlib import Path

import pytest

PAGE = (Path(__file__).parents[2] / "docs/reference/adapters.md").read_text()
FILES = dict(re.findall(r"```\w+\n# (\S+)\n(.*?)```", PAGE, re.DOTALL))
START = """
import perfnb, tally
counter = tally.Counter()
def measure(**variants):
    return perfnb.compare(variants, trace="none", margin="90%", max_time="60s").evidence.checks[0].measurement
"""


@pytest.fixture
def run(tmp_path):
    folder = tmp_path / "site-packages"
    (metadata := folder / "tally-1.0.dist-info").mkdir(parents=True)
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: tally\nVersion: 1.0\n")
    ((group, points),) = tomllib.loads(FILES["pyproject.toml"])["project"]["entry-points"].items()
    lines = (f"{name} = {value}\n" for name, value in points.items())
    (metadata / "entry_points.txt").write_text(f"[{group}]\n{''.join(lines)}")
    (folder / "tally.py").write_text(FILES["tally.py"])

    def run(code, adapter=FILES["tally_perfnb.py"]):
        if adapter:
            (folder / "tally_perfnb.py").write_text(adapter)
        path = os.pathsep.join(filter(None, (str(folder), os.environ.get("PYTHONPATH"))))
        env = os.environ | {"PYTHONPATH": path, "PERFNB_FORK": "0"}
        subprocess.run(
            [sys.executable, "-c", START + textwrap.dedent(code)], cwd=tmp_path, env=env, check=True
        )

    return run


def test_the_documented_adapter_works(run):
    run(
        FILES["check.py"]
        + textwrap.dedent("""
        import random
        stream = random.Random(); stream.setstate(tally._stream.getstate())
        seen = measure(a=lambda: counter.add(9), b=lambda: counter.add(9))
        assert not seen.ran_once and seen.variants[1].outputs.state == "equal", seen
        assert counter.value() == 2 + stream.randint(0, 9)

        assert measure(a=tally.Query, b=tally.Query).variants[1].outputs.state == "unchecked"

        seen = measure(a=lambda: counter.publish(), b=lambda: counter.publish())
        assert "it publishes a count" in seen.ran_once[0] and len(tally._published) == 1, seen.ran_once

        seen = measure(a=lambda: tally.register_unit("a", 1), b=lambda: tally.register_unit("b", 1))
        assert "tally's list of units" in seen.ran_once[0] and tally._units == {"b": 1}, seen.ran_once
        """)
    )


def _broken(old, new):
    assert old in FILES["tally_perfnb.py"]
    return FILES["tally_perfnb.py"].replace(old, new)


@pytest.mark.parametrize(
    ("adapter", "error"),
    [
        (None, "ModuleNotFoundError"),
        ("class Tally: pass", "TypeError: it is not a subclass of perfnb.Adapter"),
        (
            _broken("    irreversible =", "    dependencies = 'numpy'\n    irreversible ="),
            "TypeError: dependencies",
        ),
        (_broken("library._stream", "library._gone"), "AttributeError"),
        (_broken('_options["step"]', '_options["gone"]'), "KeyError"),
        (_broken("lambda it: it._count", "lambda it: 1 / 0"), "ZeroDivisionError"),
        (_broken("library.Counter", "library.Gone"), "AttributeError"),
    ],
    ids=["missing", "no subclass", "table", "method", "setting", "slot", "guard"],
)
def test_a_broken_adapter_costs_only_its_librarys_trust(run, adapter, error):
    code = f"""
        seen = measure(a=lambda: counter.add(), b=lambda: counter.add())
        assert counter.value() == 1
        assert "tally_perfnb:Tally failed with {error}" in seen.ran_once[0], seen.ran_once
        seen = measure(a=lambda: tally.set_step(2), b=lambda: 1)
        assert tally._options == {{"step": 1}}
        assert "tally_perfnb:Tally failed with {error}" in seen.ran_once[0], seen.ran_once
        assert not measure(a=lambda: sum(range(9)), b=lambda: 36).ran_once
    """
    run(code, adapter)


def test_metadata_is_parsed_only_where_some_distribution_declares_an_adapter(tmp_path):
    code = """
        import sys, perfnb
        assert "perfnb.adapters" not in sys.modules
        assert perfnb.Adapter.__name__ == "Adapter"
        from perfnb import adapters
        assert not adapters.has_adapter("tally") and "importlib.metadata" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", textwrap.dedent(code)], cwd=tmp_path, check=True)


@pytest.mark.parametrize(
    ("allocator", "is_bound"),
    [(None, True), ("None", False), ("Allocator(lambda: True)", False), ("Allocator(lambda: 1 / 0)", True)],
)
def test_an_adapter_must_vouch_for_its_librarys_native_memory(run, allocator, is_bound):
    method = f"\n    def allocator(self):\n        return {allocator}\n" * bool(allocator)
    code = f"""
        import ctypes
        def is_bound():
            return perfnb.check(counter.value, trace="memory").metrics["memory_is_bound"].item()
        assert not is_bound() or {"/" in method}, "pure Python needs no allocator"
        tally._native = ctypes.CDLL(None)
        assert is_bound() == {is_bound}
    """
    run(code, f"from perfnb.adapters import Allocator\n{FILES['tally_perfnb.py']}{method}")
