"""What saving and restoring large state costs: many small objects, large arrays, and the heap afterwards.

Each figure has its peer in the same run, in real kernels. It exits 1 if a target is missed. It needs 6 GB.
"""

import argparse
import contextlib
import statistics
import threading
from collections.abc import Iterator
from typing import Any

import psutil
from harness import Targets, checked, fresh_kernel, run, value

SLACK_BYTES = 50e6  # the card's imports and the tracer's helper, whatever the array's size
ROWS = "rows = [{'id': i, 'price': i * 0.5, 'tag': f't{i % 100}'} for i in range(300_000)]"
READERS = (
    "total = 0\nfor row in rows:\n    total += row['price']",
    "total = sum([row['price'] for row in rows])",
)
CHANGES = {
    "to the same bits": ("x *= 2\nx *= 2", "x *= 4"),
    "to within rounding": ("x *= 3\nx *= 1.1", "x *= 3 * 1.1"),
}


def versus(old: str, new: str, flags: str = "") -> str:
    return f"%%perfcheck {flags}\n# variant: old\n{old}\n# variant: new\n{new}"


def outcome(check: dict[str, Any]) -> tuple[bool, str]:
    """Whether the check took samples and found equal results, and the same in words."""
    measurement = check["measurement"]
    state, samples = measurement["variants"][1]["outputs"]["state"], len(measurement["samples"]["runs"])
    return state == "equal" and samples > 0, f"results {state}, {samples} samples"


@contextlib.contextmanager
def warm_kernel() -> Iterator[Any]:
    with fresh_kernel() as client:
        run(client, "import os, numpy as np; x = np.ones(9)")
        run(client, versus("x += 1", "x += 1", "--max-time 50ms --margin 50%"))
        yield client


def dicts(targets: Targets, _scale: float) -> None:
    with warm_kernel() as client:
        run(client, ROWS)
        checks = [checked(client, versus(*READERS))]
        theirs = sum(run(client, f"%%timeit\n{code}")[0] for code in READERS)
        checks += (checked(client, versus(*READERS)) for _ in range(2))
    ours = statistics.median(seconds for seconds, _ in checks)
    targets.show(
        "two variants that read 300,000 small dicts: at most 0.2× two %%timeits",
        ours <= 0.2 * theirs and all(outcome(check)[0] for _, check in checks),
        f"{ours / theirs:.2f}×: {ours:.1f} s against {theirs:.1f} s; {outcome(checks[0][1])[1]}",
    )


def _private_bytes(process: psutil.Process) -> int:
    """Of a child: the pages that it no longer shares with its parent."""
    with contextlib.suppress(psutil.Error):
        return int(process.memory_full_info().uss)
    return 0


@contextlib.contextmanager
def watching_memory(client: Any) -> Iterator[list[int]]:
    """Yields readings of how much the kernel and its children have grown. The last is its own exact peak."""
    kernel, done, readings = psutil.Process(value(client, "os.getpid()")), threading.Event(), []
    run(client, "with open('/proc/self/clear_refs', 'w') as file: file.write('5')")
    start = kernel.memory_info().rss

    def watch() -> None:
        while not done.wait(0.02):
            children = sum(map(_private_bytes, kernel.children(recursive=True)))
            readings.append(kernel.memory_info().rss - start + children)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield readings
    finally:
        done.set()
        watcher.join()
    with open(f"/proc/{kernel.pid}/status") as status:
        readings.append(int(status.read().partition("VmHWM:")[2].split()[0]) * 1024 - start)


def in_place(targets: Targets, scale: float) -> None:
    nbytes = int(1e9 * scale)
    for title, variants in CHANGES.items():
        with warm_kernel() as client:
            run(client, f"x = np.random.default_rng(0).random({nbytes // 8})")
            with watching_memory(client) as readings:
                seconds, check = checked(client, versus(*variants, "--copy-limit 4GiB"))
        (is_whole, said), peak = outcome(check), max(readings)
        targets.show(
            f"two variants that change {nbytes / 1e9:g} GB in place, {title}: at most 2× that, and 50 MB",
            is_whole and peak <= 2 * nbytes + SLACK_BYTES,
            f"{peak / nbytes:.2f}× in extra memory, with forked copies; {said}, in {seconds:.0f} s",
        )


def read_only(targets: Targets, scale: float) -> None:
    ours, copying, sizes = [], [], (int(2e8 * scale), int(2e9 * scale))
    for nbytes in sizes:
        with warm_kernel() as client:
            run(client, f"x = np.ones({nbytes // 8})")
            seconds, check = checked(client, "%%perfcheck --copy-limit 4GiB\nx[:1000].sum()")
            ours.append(seconds if check["measurement"]["samples"]["runs"] else float("nan"))
        with warm_kernel() as client:
            run(client, f"x = np.ones({nbytes // 8})")
            copying.append(run(client, "y = x.copy()")[0])
    targets.show(
        f"an input of {sizes[1] / 1e9:g} GB that is only read: at most 12× the time of a tenth of it",
        ours[1] <= 12 * ours[0],
        f"{ours[1] / ours[0]:.1f}×: {ours[0]:.2f} and {ours[1]:.2f} s; "
        f"one plain copy takes {copying[0]:.2f} and {copying[1]:.2f} s",
    )


def main() -> int:
    parts = {"dicts": dicts, "in-place": in_place, "read": read_only}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="of the arrays' sizes")
    parser.add_argument("--only", choices=parts)
    options, targets = parser.parse_args(), Targets()
    for name in [options.only] if options.only else parts:
        parts[name](targets, options.scale)
    return targets.exit_status


if __name__ == "__main__":
    raise SystemExit(main())
