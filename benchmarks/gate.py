"""Whether the gate stays quiet on unchanged code, and catches a real regression, on a loaded machine.

Run it with `make bench`. It exits 1 if a target is missed.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import nbformat
from harness import loaded_machine

import perfnb

SETUP = """%load_ext perfnb
import subprocess, numpy as np, pandas as pd
rng = np.random.default_rng(0)
table = pd.DataFrame({"key": rng.integers(0, 100, 200_000), "x": rng.random(200_000)})
table.head(300).to_csv("table.csv")"""
GROUP = "%%perfcheck group\ntotals = table.groupby('key')['x'].sum()"
READ = """%%perfcheck read
lines = 0
with open("table.csv", "rb"{}) as file:
    while byte := file.read(1):
        lines += byte == b"\\n"
"""
CHATTY = """%%perfcheck chatty
with open("log.txt", "w") as log:
    for step in range(40):
        print(step, flush=True), log.write("x")
numbers = subprocess.run(["seq", "200000"], capture_output=True).stdout
"""
READING_LINE = 4
CONFIG = "[regression]\ntime_threshold_percent = 10\nsyscall_threshold_percent = 15\n"


def gate(folder: Path, buffering: str, *flags: str) -> tuple[int, perfnb.Report]:
    cells = [nbformat.v4.new_code_cell(source) for source in (SETUP, GROUP, CHATTY, READ.format(buffering))]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), folder / "work.ipynb")
    command = [sys.executable, "-m", "perfnb", "check", "work.ipynb", "-o", "report.json", *flags]
    status = subprocess.run(command, cwd=folder, stdout=subprocess.DEVNULL).returncode
    return status, perfnb.load(folder / "report.json")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--load", type=int, default=1, help="the number of loading processes")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "perfnb.toml").write_text(CONFIG)
        gate(folder, "", "--update")  # on the quiet machine, which is the harder case for stored times
        with loaded_machine(options.load):
            unchanged = [gate(folder, "") for _ in range(options.runs)]
            unbuffered = [gate(folder, ", buffering=0") for _ in range(options.runs)]
    for _, report in unchanged:
        for finding in report.findings.query("status in ('fail', 'unmeasured')").itertuples():
            print(f"false alarm in {finding.check}: {finding.message}")
    passed = sum(status == 0 for status, _ in unchanged)
    warned = sum(report.status == "warn" for _, report in unchanged)
    named = f"rule == 'golden syscalls.read' and status == 'fail' and line == {READING_LINE}"
    caught = sum(status == 1 and len(report.findings.query(named)) == 1 for status, report in unbuffered)
    print(f"unchanged: {passed} of {options.runs} runs passed ({warned} with a warning)")
    print(f"unbuffered: {caught} of {options.runs} runs failed and named the line")
    return 0 if passed == caught == options.runs else 1


if __name__ == "__main__":
    raise SystemExit(main())
