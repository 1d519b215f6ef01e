"""A day's work in terminal IPython: on Linux, and with Linux's interfaces taken away."""

import json
import os
import subprocess
import sys

import pytest
from kernel_driver import SUPPORT

import perfnb

CELLS = [
    "%load_ext perfnb\nimport asyncio, perfnb, numpy as np\nfrom perfnb.cli.main import main",
    "v = np.random.default_rng(1).random(20_000); acc = np.ones(64)",
    "%%perfcheck sort --budget syscalls<9999 --budget memory<1GB --flamegraph --widget --export sort.json\n"
    "# variant: stable\nv.sort(kind='stable')\n# variant: quick\nv.sort()",
    "%%perfcheck log --export log.json\nwith open('log.txt', 'a') as file: file.write('x')",
    "%%perfcheck nap --update-golden --export nap.html\nawait asyncio.sleep(0.001)\nwoke = True",
    "%%perftune scale BLOCK=[8,64] --fresh\nfor i in range(0, 64, BLOCK): acc[i:i+BLOCK] *= 3",
    "%perfreport sort",
    "assert main(['doctor']) == main(['report', 'log.json', '-o', 'r.md']) == 0",
    "assert (np.diff(v) >= 0).all() and woke and (acc == 3).all()",
]
DRIVER = """
import json, sys, elsewhere
from IPython.terminal.interactiveshell import TerminalInteractiveShell
if sys.argv[1] != "linux":
    elsewhere.pretend(sys.argv[1])
shell = TerminalInteractiveShell.instance(simple_prompt=True, colors="nocolor")
for cell in json.loads(sys.argv[2]):
    shell.run_cell(cell, store_history=True).raise_error()
"""


@pytest.mark.parametrize(("platform", "system"), [("linux", None), ("darwin", "macOS"), ("win32", "Windows")])
def test_a_terminal_session(tmp_path, platform, system, tracing):
    env = os.environ | {"PYTHONPATH": str(SUPPORT), "XDG_CACHE_HOME": str(tmp_path / "cache")}
    command = [sys.executable, "-c", DRIVER, platform, json.dumps(CELLS)]
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    assert "`v` equal" in " ".join(done.stdout.split())
    assert "The explorer needs a notebook" in done.stdout
    assert "<div" not in done.stdout
    assert (tmp_path / "log.txt").read_text() == "x"
    assert perfnb.load(tmp_path / "nap.html").metrics["time"].iloc[0] >= 0.001
    report = perfnb.load(tmp_path / "sort.json")
    assert list(report.findings["status"][:2]) == (["unmeasured", "inconclusive"] if system else ["pass"] * 2)
    assert report.metrics["memory_is_bound"].tolist() == [bool(system)] * 2
    unmeasured = report.evidence.checks[0].measurement.unmeasured
    if system:
        assert system in unmeasured["syscalls"]
        assert "Linux" in unmeasured["flamegraph"]
        assert report.samples["delay"].isna().all()
        assert "only partly checked" in " ".join(done.stdout.split())
    else:
        assert len(report.stacks) > 0
