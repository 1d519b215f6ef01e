"""What the benchmarks share: a loaded machine, real kernels, and a list of targets."""

import argparse
import ast
import contextlib
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from jupyter_client.manager import start_new_kernel

EVIDENCE = "application/vnd.perfnb.v1+json"
# Bursts of memory traffic and short naps, so that the load comes and goes as a real one does.
LOAD = """
import random, time
block = bytearray(32_000_000)
while True:
    until = time.perf_counter() + random.uniform(0.005, 0.3)
    while time.perf_counter() < until:
        bytes(block), sum(range(50_000))
    time.sleep(random.uniform(0, 0.03))
"""


@contextlib.contextmanager
def loaded_machine(processes: int) -> Iterator[None]:
    running = [subprocess.Popen([sys.executable, "-c", LOAD]) for _ in range(processes)]
    try:
        yield
    finally:
        for process in running:
            process.kill()
            process.wait()


@contextlib.contextmanager
def fresh_kernel(*, extension: bool = True, cwd: str | None = None) -> Iterator[Any]:
    manager, client = start_new_kernel(stderr=subprocess.DEVNULL, cwd=cwd)
    try:
        run(client, "%load_ext perfnb\n" * extension + "from itertools import repeat")
        yield client
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def run(client: Any, code: str, timeout: float = 600) -> tuple[float, list[dict[str, Any]]]:
    """The seconds from sending a cell to its reply, and its messages."""
    messages: list[dict[str, Any]] = []
    began = time.perf_counter()
    reply = client.execute_interactive(code, output_hook=messages.append, timeout=timeout)["content"]
    if reply["status"] != "ok":
        raise RuntimeError(f"{reply['ename']}: {reply['evalue']}")
    return time.perf_counter() - began, messages


def printed(messages: list[dict[str, Any]]) -> str:
    return "".join(each["content"]["text"] for each in messages if each["content"].get("name") == "stdout")


def value(client: Any, expression: str) -> Any:
    return ast.literal_eval(printed(run(client, f"print(repr(({expression})))")[1]))


def evidence_in(messages: list[dict[str, Any]]) -> dict[str, Any]:
    """The evidence of a cell's check. Empty if it showed no card."""
    bundles = (message["content"].get("data", {}) for message in messages)
    return next((data[EVIDENCE]["checks"][0] for data in bundles if EVIDENCE in data), {})


def checked(client: Any, cell: str) -> tuple[float, dict[str, Any]]:
    """The seconds that a %%perfcheck cell took, and its evidence."""
    seconds, messages = run(client, cell)
    return seconds, evidence_in(messages)


class Targets:
    def __init__(self) -> None:
        self.exit_status = 0

    def show(self, target: str, holds: bool, detail: str) -> None:
        self.exit_status |= not holds
        print(f"{'met' if holds else 'MISSED':<7}{target}\n       {detail}", flush=True)


Part = Callable[[Targets, int], None]


def run_parts(doc: str | None, parts: Mapping[str, Part], flag: str, default: int, meaning: str) -> int:
    """Run the parts that the command line names. Each is given the number that ``flag`` sets."""
    parser = argparse.ArgumentParser(description=doc)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(parts)}; by default all")
    parser.add_argument(flag, dest="count", type=int, default=default, metavar="N", help=meaning)
    options, targets = parser.parse_args(), Targets()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"there is no part {min(unknown)}; choose from {', '.join(parts)}")
    for part in options.parts or parts:
        parts[part](targets, options.count)
    return targets.exit_status
