"""Other profilers, run on the module ``workload`` in the current folder. lines.py starts it for each.

It prints a JSON object: the seconds that the work took, and a figure for each line number.
"""

import importlib
import json
import os
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

Found = tuple[float, dict[int, float]]
SCALENE_MAIN = """import time, workload
began = time.perf_counter()
workload.work()
open("seconds", "w").write(str(time.perf_counter() - began))
"""


def _warm_work() -> Any:
    sys.path.insert(0, ".")
    module = importlib.import_module("workload")
    module.work()
    module.out = None
    return module.work


def _seconds(work: Callable[[], None]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def line_profiler() -> Found:
    from line_profiler import LineProfiler

    work = _warm_work()
    profiler = LineProfiler(work)
    with profiler:
        seconds = _seconds(work)
    timings = profiler.get_stats().timings
    return seconds, {
        line: spent for key, rows in timings.items() if key[2] == "work" for line, _, spent in rows
    }


def pyinstrument() -> Found:
    from pyinstrument import Profiler

    work = _warm_work()
    with Profiler() as profiler:
        seconds = _seconds(work)
    frames = [profiler.last_session.root_frame()]
    for frame in frames:
        frames += frame.children
    lines: Counter[int] = Counter()
    for frame in (each for each in frames if each.function == "work"):
        lines.update({int(key[1:]): spent for key, spent in frame.attributes.items() if key[0] == "l"})
    return seconds, lines


def memray() -> Found:
    """The most that each line's blocks held at once, from memray's record of every block."""
    from memray import AllocatorType, FileDestination, FileReader, Tracker

    work = _warm_work()
    with Tracker(destination=FileDestination("memray.bin", overwrite=True)):
        seconds = _seconds(work)
    blocks: dict[int, tuple[int, int]] = {}
    held: Counter[int] = Counter()
    peaks: Counter[int] = Counter()
    for record in FileReader("memray.bin").get_allocation_records():
        if record.allocator in (AllocatorType.FREE, AllocatorType.MUNMAP):
            line, size = blocks.pop(record.address, (0, 0))
            held[line] -= size
        else:
            line = next((line for _, file, line in record.stack_trace() if file.endswith("workload.py")), 0)
            blocks[record.address] = line, record.size
            held[line] += record.size
            peaks[line] = max(peaks[line], held[line])
    return seconds, peaks


def _scalene(flag: str, figure: Callable[[dict[str, Any]], float]) -> Found:
    """It profiles a whole program, so the work runs once only."""
    Path("main.py").write_text(SCALENE_MAIN)
    Path("absent").mkdir(exist_ok=True)
    for package in ("torch", "jax"):  # where it finds them it starts their profilers, which is slow
        Path("absent", f"{package}.py").write_text("raise ImportError")
    command = [sys.executable, "-m", "scalene", "run", flag, "-o", "scalene.json", "main.py"]
    subprocess.run(
        command, check=True, capture_output=True, env=os.environ | {"PYTHONPATH": os.path.abspath("absent")}
    )
    files = json.loads(Path("scalene.json").read_text())["files"]
    rows = [row for name, file in files.items() if name.endswith("workload.py") for row in file["lines"]]
    return float(Path("seconds").read_text()), {row["lineno"]: figure(row) for row in rows}


def scalene_time() -> Found:
    return _scalene(
        "--cpu-only", lambda row: row["n_cpu_percent_python"] + row["n_cpu_percent_c"] + row["n_sys_percent"]
    )


def scalene_memory() -> Found:
    return _scalene("--memory", lambda row: row["n_peak_mb"] * 2**20)


if __name__ == "__main__":
    peers = (line_profiler, pyinstrument, memray, scalene_time, scalene_memory)
    print(json.dumps({each.__name__: each for each in peers}[sys.argv[1]]()))
