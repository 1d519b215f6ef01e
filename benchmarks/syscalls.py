"""What a traced syscall costs beside strace, and how tracing grows with the work.

Run it with `make bench`. It exits 1 if a target is missed or cannot be measured. Where tracefs is not
mounted and the user may, the privileged runs mount it in a mount namespace of their own.
"""

import argparse
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
from statistics import median

from perfnb.collect.syscalls.backends import VARIABLE
from perfnb.collect.syscalls.perf.backend import perf_obstacle

# Each makes `n` calls of the name given.
LOOPS = {
    "getppid": ("getppid", "for _ in range(n):\n    os.getppid()"),
    "one-byte reads": (
        "read",
        "with open(data, 'rb', buffering=0) as f:\n    for _ in range(n):\n        f.read(1)",
    ),
}
THREADS = """
def work():
    gate.wait()
    for _ in range(50): os.getppid()
gate = threading.Event()
threads = [threading.Thread(target=work) for _ in range(n // 50)]
for t in threads: t.start()
gate.set()
for t in threads: t.join()
"""
PROGRAM = """
import json, os, sys, threading, time
n, data, name, code, traced = json.loads(sys.argv[1])
exec("def cell():\\n" + "".join("    " + line + "\\n" for line in code.splitlines()))

def peak(pid):
    with open(f"/proc/{pid}/status") as status:
        return int(status.read().partition("VmHWM:")[2].split()[0]) * 1024

if not traced:
    began = time.perf_counter()
    cell()
    print(json.dumps({"seconds": time.perf_counter() - began}))
else:
    import psutil
    from perfnb import record
    recording = record(trace="syscalls", trace_limit=10**9)
    before = time.perf_counter()
    with recording:
        began = time.perf_counter()
        cell()
        ended = time.perf_counter()
        helper_bytes = sum(peak(child.pid) for child in psutil.Process().children())
    whole = time.perf_counter() - before
    trace = recording.report.evidence.checks[0].measurement.variants[0].first_syscalls
    assert trace and not trace.gap and n <= trace.by_name()[name] < n + 5000, trace
    print(json.dumps({"seconds": ended - began, "whole": whole, "bytes": helper_bytes, "by": trace.backend}))
"""
MOUNTED = ["unshare", "--mount", "sh", "-c", 'mount -t tracefs nodev /sys/kernel/tracing && exec "$@"', "sh"]
TARGETS = {"ptrace": ("-T", 0.8), "perf": ("-c", 0.15)}
PINNED = " on one core"  # strace at its best: waking another core can cost more than all the rest
PINNED_TARGETS = {"ptrace": 1.2}
SHORT = " in a short run"  # in which opening the tracepoints weighs ten times as much
MAX_GROWTH = 12.5  # for ten times the work, with a quarter for noise


def privileged_prefix() -> list[str] | str:
    """What to put before a command so that it can use the tracepoints, or why nothing will do."""
    if not (obstacle := perf_obstacle()):
        return []
    if not shutil.which("unshare") or subprocess.run([*MOUNTED, "true"], capture_output=True).returncode:
        return f"{obstacle}, and this user cannot mount tracefs in a private namespace"
    return MOUNTED


class Runner:
    def __init__(self, data: str) -> None:
        self.data, self.privileged = data, privileged_prefix()

    def run(self, tool: str, loop: tuple[str, str], n: int) -> dict:
        """``tool`` is "plain", a back end, or strace's flag."""
        tool = tool.removesuffix(SHORT)
        prefix = ["strace", "-f", tool[:2], "-o", os.devnull] if tool.startswith("-") else []
        prefix = ["taskset", "-c", str(min(os.sched_getaffinity(0))), *prefix] if PINNED in tool else prefix
        prefix = self.privileged if tool == "perf" else prefix
        arguments = json.dumps([n, self.data, *loop, tool in TARGETS])
        # "auto" opens the tracepoints in mid-run, so that cost is in the figure.
        env = os.environ | {VARIABLE: "ptrace" if tool == "ptrace" else "auto"}
        command = [*prefix, sys.executable, "-c", PROGRAM, arguments]
        return json.loads(subprocess.run(command, env=env, stdout=subprocess.PIPE, check=True).stdout)


def costs(runner: Runner, backends: list[str], trials: int, calls: int) -> bool:
    peers = [TARGETS[backend][0] + where for backend in backends for where in ("", PINNED)]
    tools = ["plain", *backends, *peers, *(["perf" + SHORT] if "perf" in backends else [])]
    sizes = dict.fromkeys(peers, calls // 5) | {"plain": 10 * calls, "ptrace": calls, "perf": 10 * calls}
    sizes["perf" + SHORT] = calls
    holds = True
    for title, loop in LOOPS.items():
        seen: dict[str, list[float]] = {tool: [] for tool in tools}
        for _ in range(trials):
            for tool in random.sample(tools, len(tools)):
                result = runner.run(tool, loop, sizes[tool])
                if not tool.startswith(result.get("by", tool)):
                    raise SystemExit(f"not measured: {result['by']} was used for {tool}; raise --calls")
                seen[tool].append(1e6 * result["seconds"] / sizes[tool])
        added = {tool: [each - median(seen["plain"]) for each in seen[tool]] for tool in tools}
        print(f"{title}, {median(seen['plain']):.2f} µs a call untraced")
        for backend in backends:
            flag, target = TARGETS[backend]
            ours, theirs = (
                f"{median(added[tool]):.1f} µs ({min(added[tool]):.1f} to {max(added[tool]):.1f})"
                for tool in (backend, flag)
            )
            ratio = median(added[backend]) / median(added[flag])
            holds &= ratio <= target
            print(
                f"  {backend:<6} adds {ours} over {sizes[backend]:,} calls; strace -f {flag} adds {theirs}: "
                f"{ratio:.2f}× (target {target}×{'' if ratio <= target else ', MISSED'})"
            )
            best = median(added[flag + PINNED])
            against_best, most = median(added[backend]) / best, PINNED_TARGETS.get(backend)
            is_met = most is None or against_best <= most
            holds &= is_met
            print(
                f"         held to one core, strace adds {best:.1f} µs: {against_best:.2f}×"
                + (f" (target {most}×{'' if is_met else ', MISSED'})" if most else "")
            )
            if short := added.get(backend + SHORT):
                cost, share = median(short), median(short) / median(added[flag])
                print(f"         over {calls:,} calls it adds {cost:.1f} µs: {share:.2f}× unpinned strace")
    return holds


def growth(runner: Runner, backend: str, title: str, loop: tuple[str, str], n: int, unit: int = 1) -> bool:
    small, large = (runner.run(backend, loop, size * unit) for size in (n, 10 * n))
    slower, larger = large["whole"] / small["whole"], large["bytes"] / small["bytes"]
    holds = max(slower, larger) <= MAX_GROWTH
    print(
        f"  {backend:<6} {n:,} and {10 * n:,} {title}: {small['whole']:.1f} and {large['whole']:.1f} s "
        f"({slower:.1f}×); the helper's peak {small['bytes'] / 1e6:.0f} and {large['bytes'] / 1e6:.0f} MB"
        + "; the tracepoints never opened" * (large["by"] != backend)
        + ", MISSED" * (not holds)
    )
    return holds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=3)
    parser.add_argument(
        "--calls", type=int, default=100_000, help="under ptrace; perf gets ten times as many"
    )
    parser.add_argument("--threads", type=int, default=200)
    parser.add_argument(
        "--full", action="store_true", help="grow ptrace as far as perf, for five minutes more"
    )
    parser.add_argument("--only", choices=("costs", "growth"))
    parser.add_argument("--backend", choices=TARGETS, help="measure only this one")
    options = parser.parse_args()
    if not shutil.which("strace"):
        print("not measured: strace is not installed")
        return 1
    with tempfile.NamedTemporaryFile() as data:
        data.truncate(10 * options.calls)
        runner = Runner(data.name)
        backends, results = [options.backend] if options.backend else list(TARGETS), []
        if "perf" in backends and isinstance(runner.privileged, str):
            print(f"perf is not measured: {runner.privileged}")
            backends.remove("perf")
            results.append(False)
        if options.only != "growth":
            results.append(costs(runner, backends, options.trials, options.calls))
        if options.only != "costs":
            print("ten times the work")
            for backend in backends:
                calls = options.calls * (10 if backend == "perf" or options.full else 1)
                results.append(growth(runner, backend, "calls", LOOPS["getppid"], calls))
                results.append(growth(runner, backend, "threads", ("getppid", THREADS), options.threads, 50))
    return 0 if all(results) else 1


if __name__ == "__main__":
    raise SystemExit(main())
