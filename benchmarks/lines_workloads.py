"""The work that lines.py profiles. Each is a module with a function ``work``, of one statement to a line."""

from typing import NamedTuple


class Workload(NamedTuple):
    setup: str
    lines: tuple[str, ...]

    @property
    def numbers(self) -> range:
        """Of its lines, in the module."""
        first = self.setup.count("\n") + 5
        return range(first, first + 2 * len(self.lines), 2)

    @property
    def module(self) -> str:
        """A clock is read between the lines, and ``marks`` holds the last run's readings."""
        body = "".join(f"    {line}\n    marks.append(clock())\n" for line in self.lines)
        return (
            f"{self.setup}\nfrom time import perf_counter as clock; marks = []\n"
            f"def work():\n    marks[:] = [clock()]\n{body}"
        )


DATA = """import json, random, re, time, zlib
from concurrent.futures import ThreadPoolExecutor
import numpy as np, pandas as pd
rng = np.random.default_rng(0)
values = rng.random(2_000_000)
floats = values[:600_000].tolist()
frame = pd.DataFrame({"key": rng.integers(0, 50_000, 2_000_000), "x": values})
text = json.dumps([{"id": i, "name": f"user {i}", "tags": ["a", "b"]} for i in range(150_000)])"""
ENGINES = "\nimport polars as pl, pyarrow as pa, pyarrow.compute as pc"

MIXED = {
    "loop, sort and apply": Workload(
        DATA,
        (
            "total = 0",
            "for i in range(5_000_000): total += i * i",
            "for _ in range(6): ordered = np.sort(values)",
            "doubled = frame.head(60_000).apply(lambda row: row['x'] * 2, axis=1)",
            "for _ in range(2): ranked = sorted(floats)",
        ),
    ),
    "pandas": Workload(
        DATA,
        (
            "total = sum(row['x'] for _, row in frame.head(20_000).iterrows())",
            "for _ in range(4): means = frame.groupby('key')['x'].mean()",
            "ordered = frame.sort_values('x')",
            "csv = frame.head(200_000).to_csv()",
        ),
    ),
    "text, holding the GIL": Workload(
        DATA,
        (
            "records = json.loads(text)",
            "for _ in range(2): names = re.findall(r'user (\\d+)', text)",
            "for _ in range(2): again = json.dumps(records)",
            "big = 7 ** 1_200_000",
            "packed = zlib.compress(again.encode(), 9)",
        ),
    ),
    "waiting and threads": Workload(
        DATA,
        (
            "time.sleep(0.25)",
            "with ThreadPoolExecutor(2) as pool: parts = list(pool.map(np.sort, [values] * 16))",
            "count = sum(1 for each in floats * 8 if each > 0.5)",
            "for _ in range(100): time.sleep(0.002)",
        ),
    ),
    "Arrow and polars": Workload(
        DATA + ENGINES + "\ntable, array = pl.from_pandas(frame), pa.array(values)",
        (
            "for _ in range(4): ordered = table.sort('x')",
            "order = pc.sort_indices(array)",
            "rows = table.head(500_000).to_dicts()",
            "for _ in range(10): waves = np.sin(values)",
        ),
    ),
}

# What makes something of a size. A float takes 24 bytes, and its place in a list 8.
MAKERS = {
    "Python bytes": "b'x' * ({size} + zero)",
    "Python objects": "[each + 0.5 for each in repeat(1, {size} // 32)]",
    "NumPy": "values[: {size} // 8] + 1",
    "Arrow": "pc.add(array[: {size} // 8], 1)",
    "polars": "series[: {size} // 8] + 1",
}
SIZES = (10_000_000, 40_000_000)
# A few survivors keep Python's arenas, so that new objects need no new memory.
WARM = f"""from itertools import repeat
import numpy as np{ENGINES}
zero, values = 0, np.arange({max(SIZES)} // 8)
array, series = pa.array(values), pl.Series(values)
survivors = [each + 0.5 for each in range(3_000_000)][::5000]"""


class Planted(NamedTuple):
    library: str
    size: int
    is_kept: bool


PLANTED = [Planted(name, size, kept) for size in SIZES for kept in (True, False) for name in MAKERS]


def _planting(index: int, planted: Planted) -> str:
    made = MAKERS[planted.library].format(size=planted.size)
    return f"kept[{index}] = {made}" if planted.is_kept else f"length = len({made})"


ALLOCATING = Workload(
    WARM,
    ("kept = {}", *(_planting(index, each) for index, each in enumerate(PLANTED)), "globals()['out'] = kept"),
)
"""Its first and last lines allocate next to nothing."""
