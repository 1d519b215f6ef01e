"""Time and memory at the usual size and ten times that: a large input, a long notebook, a wide sweep.

Each runs in a real kernel. Time is the CPU time of the kernel and of the helpers that it ended, which
other work on the machine hardly changes. benchmarks/syscalls.py does the same for syscalls and threads.
It exits 1 if a target is missed or cannot be measured.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from typing import Any, NamedTuple

import psutil
from harness import Targets, checked, fresh_kernel, run, value

MAX_GROWTH = 12.0  # for ten times the work, with a fifth for caches and noise
SLACK_BYTES = 50e6

METERS = """
import gc, os, psutil, threading, weakref, numpy as np
def cpu(): return sum(os.times()[:4])
def status(field): return int(open('/proc/self/status').read().partition(field + ':')[2].split()[0]) * 1024
def forget_peak():
    with open('/proc/self/clear_refs', 'w') as file: file.write('5')
def descriptors():  # IPython's history writer opens and closes files of its own
    links = []
    for fd in os.listdir('/proc/self/fd'):
        try: links.append(os.readlink(f'/proc/self/fd/{fd}'))
        except OSError: pass
    return sum(not link.startswith(get_ipython().ipython_dir) for link in links)
class Item: pass
alive = weakref.WeakSet()
def held():
    gc.collect()
    threads = psutil.Process().num_threads()
    return descriptors(), threads, len(psutil.Process().children(recursive=True)), len(alive)
"""
QUICK = "--max-time 10ms --margin 50%"
NOTEBOOK = (
    f"%%perfcheck sum{{n}} {QUICK} -o report\nitem.total = item.values.sum()",
    f"%%perfcheck sort {QUICK}\n# variant: a\nitem.values.sort()\n# variant: b\nitem.values[::-1].sort(); "
    "item.values.sort()",
    f"%%perfcheck {QUICK}\nitem.values += 1",
    "%%perfcheck\nwith open('log', 'a') as file: file.write(str(item))",
)
NEW_ITEM = "item = Item(); item.values = np.arange(1000); alive.add(item)"


class Cost(NamedTuple):
    seconds: float
    bytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s and {self.bytes / 1e6:,.0f} MB"


class Meter:
    """A kernel's CPU time, and its peak memory above the start."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self._seconds, self._bytes = value(client, "forget_peak(), cpu(), status('VmRSS')")[1:]

    def read(self, field: str = "VmHWM") -> Cost:
        seconds, peak = value(self._client, f"cpu(), status({field!r})")
        return Cost(seconds - self._seconds, max(0, peak - self._bytes))


def prepare(client: Any) -> None:
    run(client, METERS)
    run(client, "%%perftune n=[1,2] --no-cache --margin 50%\nn * 0")
    for cell in NOTEBOOK:
        run(client, NEW_ITEM)
        run(client, cell.format(n=""))


def show_growth(targets: Targets, title: str, small: Cost, large: Cost) -> None:
    holds = large.seconds <= MAX_GROWTH * max(small.seconds, 0.05)  # the CPU clock ticks every 10 ms
    holds &= large.bytes <= MAX_GROWTH * max(small.bytes, SLACK_BYTES / 10)
    targets.show(f"{title}: time and memory grow at most {MAX_GROWTH:.0f}×", holds, f"{small}, then {large}")


def array_check(client: Any, making: str, cell: str) -> tuple[Cost, dict[str, Any]]:
    run(client, f"x = None; {making}")
    meter = Meter(client)
    # Nothing of the array's size is made by the cell itself, so all the growth is perfnb's.
    measurement = checked(client, cell)[1]["measurement"]
    return meter.read(), measurement


def arrays(targets: Targets, nbytes: int) -> None:
    # the title, what is done to the array first, the cell's body, and the copies that it needs
    kinds = (
        ("a read-only input", "x.flags.writeable = False", "x[:1000].sum()", 0),
        ("an input that is only read", "", "x[:1000].sum()", 1),
        ("an input changed in place", "", "x[:1000] += 1", 2),
    )
    size = f"{nbytes / 1e9:g} GB"
    if psutil.virtual_memory().available < 4 * nbytes:
        targets.show(f"an input of {size}", False, f"not measured: it needs {4 * nbytes / 1e9:g} GB free")
        return
    with fresh_kernel() as client:
        prepare(client)
        for title, locking, body, copies in kinds:
            costs, cell = [], f"%%perfcheck --copy-limit 4GiB\n{body}"  # the default, given 16 GiB free
            for each in (nbytes // 10, nbytes):
                cost, measurement = array_check(client, f"x = np.ones({each // 8}); {locking}", cell)
                costs.append(cost)
            show_growth(targets, f"{title}, of {nbytes / 1e10:g} and {size}", *costs)
            samples = len(measurement["samples"]["runs"])
            targets.show(
                f"{title} of {size} is rerun, in the memory of {copies} copies",
                samples > 0 and cost.bytes <= copies * nbytes + SLACK_BYTES,
                f"{cost.bytes / nbytes:.2f} copies for {samples} samples",
            )
        # Pages that are never written take no memory, so this fits where ten times the data would not.
        huge = f"x = np.frombuffer(mmap.mmap(-1, {10 * nbytes}, mmap.MAP_PRIVATE | 0x4000))"  # NORESERVE
        cell = "%%perfcheck\nx[:1000].sum()"
        cost, measurement = array_check(client, f"import mmap; {huge}; x.flags.writeable = False", cell)
        targets.show(
            f"a read-only input of {nbytes / 1e8:g} GB is rerun, and not copied",
            not measurement["ran_once"] and cost.bytes <= SLACK_BYTES,
            str(cost),
        )
        cell = f"%%perfcheck --copy-limit {nbytes // 2}B\nx[:1000] += 1"
        cost, measurement = array_check(client, f"x = np.ones({nbytes // 8})", cell)
        said = " ".join(measurement["ran_once"])
        targets.show(
            "past the cap on copies, the cell runs once and says so",
            "--copy-limit" in said and value(client, "float(x[0])") == 2 and cost.bytes <= SLACK_BYTES,
            f"{cost}: {said}",
        )


def notebook(targets: Targets, checks: int) -> None:
    middle = checks * 5 // 2
    with fresh_kernel() as client:
        prepare(client)
        before, meter, costs = value(client, "held()"), Meter(client), []
        for done in range(1, 10 * checks + 1):
            run(client, NEW_ITEM)
            run(client, NOTEBOOK[done % len(NOTEBOOK)].format(n=done))
            if done in (checks, 10 * checks):
                costs.append(meter.read("VmRSS"))
            if done in (middle, 10 * checks):
                after = value(client, "held()")
                targets.show(
                    f"after {done:,} checks, no more descriptors, threads, children or user objects",
                    all(now <= then for now, then in zip(after, before, strict=True)),
                    f"{before} before, {after} after",
                )
    show_growth(targets, f"a notebook of {checks:,} and {10 * checks:,} checks", *costs)


def sweep(targets: Targets, configurations: int) -> None:
    costs = []
    for count in (configurations, 10 * configurations):
        with fresh_kernel() as client:
            prepare(client)
            meter = Meter(client)
            # The same spread of times at both sizes, with one clear winner in the middle.
            flags = f"n=range({count}) --max-configs {count} --max-time 30min --fresh -o report"
            body = f"for _ in range(500 if n == {count // 2} else 2000 + n % 100 * 20): pass\nout = 1"
            tuning = checked(client, f"%%perftune {flags}\n{body}")[1]["measurement"]["tuning"]
            costs.append(meter.read())
            best = value(client, "report.best")
        targets.show(
            f"a sweep of {count:,} configurations tries them all and finds the best",
            tuning["counts"].get("ok") == count and best == {"n": count // 2},
            f"{tuning['counts']}, best {best}",
        )
    show_growth(targets, f"a sweep of {configurations:,} and {10 * configurations:,} configurations", *costs)


def main() -> int:
    parts = {"arrays": (arrays, 2 * 10**9), "notebook": (notebook, 200), "sweep": (sweep, 1000)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a tenth of every size")
    parser.add_argument("--only", choices=parts)
    options, targets, script = parser.parse_args(), Targets(), os.path.abspath(__file__)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ |= {"PERFNB_CACHE_DIR": folder, "IPYTHONDIR": os.path.join(folder, "ipython")}
        os.environ["PERFNB_LOCK"] = os.path.join(folder, "lock")
        beside = None
        if options.only is None:  # the longest part gets a core of its own
            command = [sys.executable, script, "--only", "notebook", *["--quick"] * options.quick]
            beside = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        try:
            for name in [options.only] if options.only else ["arrays", "sweep"]:
                part, size = parts[name]
                part(targets, size // 10 if options.quick else size)
        finally:
            if beside:
                print(beside.communicate()[0], end="")
                targets.exit_status |= beside.returncode != 0
    return targets.exit_status


if __name__ == "__main__":
    raise SystemExit(main())
