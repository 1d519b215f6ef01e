"""The verdicts of other tools, each with its default settings.

pyperf has a test of its own. The others only give times, so they get the kindest threshold: half the change.
"""

import json
import subprocess
import sys
import tempfile
import textwrap
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from harness import fresh_kernel, run, value

SETUP = "from itertools import repeat"


class Peer(NamedTuple):
    measure: Callable[[str, Path], tuple[Any, float]]
    """Gives a result, and the seconds that it took. The path is free for its files."""
    judge: Callable[[Any, Any, float], str]


def _python(*arguments: object, cwd: Path | None = None) -> tuple[str, float]:
    began = time.perf_counter()
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], cwd=cwd, capture_output=True, text=True, check=True
    )
    return done.stdout, time.perf_counter() - began


def _timeit(code: str, _folder: Path) -> tuple[float, float]:
    with fresh_kernel(extension=False) as client:
        seconds = run(client, f"%%timeit -o -q\n{code}")[0]
        return value(client, "_.average"), seconds


def _pytest_benchmark(code: str, folder: Path) -> tuple[float, float]:
    """The median, as ``--benchmark-compare-fail=median:N%`` compares it."""
    body = textwrap.indent(code, "    ")
    test = f"{SETUP}\ndef work():\n{body}\ndef test_work(benchmark):\n    benchmark(work)\n"
    (folder / "test_work.py").write_text(test)
    seconds = _python("-m", "pytest", "-q", "--benchmark-json=out.json", cwd=folder)[1]
    return json.loads((folder / "out.json").read_text())["benchmarks"][0]["stats"]["median"], seconds


def _pyperf(code: str, folder: Path) -> tuple[Path, float]:
    out = folder / "out.json"
    return out, _python("-m", "pyperf", "timeit", "-q", "-s", SETUP, "-o", out, *code.splitlines())[1]


def _by_threshold(old: float, new: float, threshold: float) -> str:
    return "slower" if new > old * (1 + threshold) else "faster" if old > new * (1 + threshold) else "same"


def _by_pyperf(old: Path, new: Path, _threshold: float) -> str:
    said = _python("-m", "pyperf", "compare_to", old, new)[0]
    return "same" if "not significant" in said.lower() else "slower" if "slower" in said else "faster"


PEERS = {
    "two %%timeits": Peer(_timeit, _by_threshold),
    "pytest-benchmark": Peer(_pytest_benchmark, _by_threshold),
    "pyperf": Peer(_pyperf, _by_pyperf),
}


def verdicts(
    peer: Peer, work: Callable[[float], str], changes: Sequence[float], rounds: int
) -> dict[str, list[tuple[str, float]]]:
    """A round measures the old code, then each change. A verdict's time is that of its two runs."""
    found: dict[str, list[tuple[str, float]]] = {}
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as folder:
            old, old_seconds = peer.measure(work(0), Path(tempfile.mkdtemp(dir=folder)))
            for change in changes:
                new, seconds = peer.measure(work(change), Path(tempfile.mkdtemp(dir=folder)))
                verdict = peer.judge(old, new, (change or max(changes)) / 2)
                if verdict != "same":
                    verdict = "false alarm" if not change else "caught" if verdict == "slower" else "reversed"
                found.setdefault(f"{change:.0%}", []).append((verdict, old_seconds + seconds))
    return found
