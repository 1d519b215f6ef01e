"""Whether the GPU analysis and rules take time and memory in proportion to the number of events.

Run it while nothing else is using the machine. It exits 1 if either grows worse than about linearly.
"""

import argparse
import random
import sys
import time
import tracemalloc

from perfnb.judge.gpu.analysis import analyse
from perfnb.judge.gpu.rules import gpu_findings
from perfnb.model.gpu import GpuDevice, GpuEvent, GpuTrace

SIZES = (100_000, 1_000_000)
# Over ten times the events, linear growth is 10, n log n is 12 and quadratic is 100. A million events also
# outgrow the CPU's caches, which costs time but no memory.
MAX_TIME_GROWTH = 15
MAX_MEMORY_GROWTH = 12


def make_trace(count: int) -> GpuTrace:
    """Overlapping work of every kind on 8 streams, with more lines and ranges than a summary keeps."""
    dice, events, now = random.Random(0), [], 0
    for _ in range(count):
        now += dice.randrange(12_000) if dice.random() < 0.999 else 5_000_000
        kind = dice.choices(("kernel", "copy", "memset", "sync"), (60, 30, 5, 5))[0]
        fields = {"device": dice.randrange(2), "stream": dice.randrange(4), "line": dice.randrange(2, 200)}
        if kind == "copy":
            fields |= {
                "direction": dice.choice(("h2d", "d2h", "d2d")),
                "bytes": dice.choice((8, 4096, 2_000_000)),
                "memory": dice.choice(("pageable", "pinned")),
                "buffer": f"buffer {dice.randrange(500)}",
                "offset": dice.randrange(10**10),
            }
        duration_ns = dice.randrange(1000, 4000 if kind == "kernel" else 12_000)
        events.append(GpuEvent(kind, kind, "physical", now, now + duration_ns, **fields))
    devices = tuple(GpuDevice(index, "Synthetic", "CUDA", "physical") for index in range(2))
    return GpuTrace("benchmark", tuple(events), devices)


def judge(trace: GpuTrace) -> None:
    analyse(trace)
    gpu_findings(trace, "benchmark")


def cpu_seconds(trace: GpuTrace) -> float:
    start = time.process_time()
    judge(trace)
    return time.process_time() - start


def peak_bytes(trace: GpuTrace) -> int:
    """Beyond the trace itself, in a pass of its own, since tracemalloc slows what it watches."""
    tracemalloc.start()
    try:
        judge(trace)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="the fastest of this many counts")
    rounds = parser.parse_args().rounds
    traces = [make_trace(size) for size in SIZES]
    # The sizes take turns, so that a change in the machine's load reaches both.
    samples = [[cpu_seconds(trace) for trace in traces] for _ in range(rounds)]
    seconds = [min(column) for column in zip(*samples, strict=True)]
    peaks = [peak_bytes(trace) for trace in traces]
    for size, spent, peak in zip(SIZES, seconds, peaks, strict=True):
        print(f"{size:>9,} events: {spent:6.2f} s of CPU, {peak / 1e6:6.1f} MB at the peak")
    missed = False
    for name, (small, large), most in (
        ("time", seconds, MAX_TIME_GROWTH),
        ("memory", peaks, MAX_MEMORY_GROWTH),
    ):
        growth = large / small
        missed |= growth > most
        print(f"{name} grew {growth:.1f}× for {SIZES[1] // SIZES[0]}× the events (target: at most {most}×)")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
