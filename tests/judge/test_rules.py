"""Each host rule fires on real work, on the right line, and healthy cells set off none."""

import os
import subprocess
import sys

import pytest

from perfnb.judge.host.rules import host_findings

pytestmark = pytest.mark.usefixtures("tracing")

DATA = "open('data', 'wb').write(b'x' * 3000); import subprocess, hashlib, concurrent.futures as cf"
FRAME = """
    rng = np.random.default_rng(0)
    df = pd.DataFrame({"key": rng.integers(0, 1000, 200_000), "x": rng.random(200_000)})
    df.to_csv("frame.csv"); a = rng.random((700, 700))
    from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
"""


def findings(kernel, body, flags="--once", **thresholds):
    (check,) = kernel.ok(f"%%perfcheck {flags}\n{body}").report.evidence.checks
    (variant,) = check.measurement.variants
    assert check.measurement.trace_of(variant).io_patterns
    return host_findings(check.measurement, variant, check.figures[variant.name], thresholds)


CULPRITS = {
    "byte reads": (
        "f = open('data', 'rb', buffering=0)\nwhile f.read(1): pass\nf.close()",
        ("small_io", 3, 3000, "3,000 reads of 1 B on average on data"),
    ),
    "flushed writes": (
        "with open('log', 'w') as f:\n    for _ in range(900): f.write('abcd'); f.flush()",
        ("small_io", 3, 900, "900 writes of 4 B on average on log"),
    ),
    "seek and read": (
        "with open('data', 'rb', 0) as f:\n  for i in range(2500):\n    f.seek(i)\n    f.read(2)",
        ("small_io", 5, 2500, "2,500 reads"),
    ),
    "one call": (
        "x = 1\nfor _ in range(5000): os.stat('data')",
        ("tight_syscall_loop", 3, 5000, "5,000 times"),
    ),
    "one file": (
        "for _ in range(2100):\n    with open('data') as f:\n        f.read()",
        ("repeated_open", 3, 2100, "opened data 2,100 times"),
    ),
    "one missing file": (
        "x = 1\nfor _ in range(3000): os.path.exists('nowhere')",
        ("failed_lookups", 3, 3000, "all for nowhere"),
    ),
    "many missing files": (
        "x = 1\nfor i in range(5000): os.path.exists(f'no{i}')",
        ("failed_lookups", 3, 5000, "such as no"),
    ),
    "programs": (
        "for _ in range(60):\n    subprocess.run(['cat', 'data'], capture_output=True)",
        ("subprocess_in_loop", 3, 60, "60 processes (cat)"),
    ),
}


@pytest.mark.parametrize("name", CULPRITS)
def test_one_cause_gives_one_finding_on_its_line(kernel, name):
    body, (rule, line, observed, evidence) = CULPRITS[name]
    kernel.ok(DATA)
    (found,) = findings(kernel, body)
    assert (found.rule, found.status, found.line, found.observed) == (rule, "warn", line, observed)
    assert evidence in found.message


def test_a_warm_rerun_is_judged_too(kernel):
    kernel.ok(DATA)
    (found,) = findings(kernel, "with open('data', 'rb', 0) as f:\n    while f.read(1): pass", flags="")
    assert (found.rule, found.line, found.observed) == ("small_io", 3, 3000)


def test_memory_thrashing(kernel):
    body = "x = 1\nfor _ in range({}): np.empty(10**8, 'u1')"
    (found,) = findings(kernel, body.format(400))
    assert (found.rule, found.line) == ("memory_thrashing", 3)
    assert 400 <= found.observed < 450
    assert findings(kernel, body.format(100)) == []
    (found,) = findings(kernel, body.format(100), memory_thrashing=50)
    assert (found.rule, found.line, found.limit) == ("memory_thrashing", 3, 50)


def test_the_interpreter_and_the_loader_have_no_bad_habits(kernel):
    kernel.ok("import ctypes\ndef deep(n): return n and deep(n - 1)")
    assert findings(kernel, "for _ in range(300): deep(500)") == []  # each maps pieces of the frame stack
    search = "for i in range(250):\n  try: ctypes.CDLL(f'./libnone{i}.so.1')\n  except OSError: pass"
    assert findings(kernel, search) == []


def test_thread_oversubscription(kernel):
    # Hashing releases the GIL, so all 24 threads want the one core that they are given.
    kernel.ok(DATA + "\ncores = os.sched_getaffinity(0); os.sched_setaffinity(0, {min(cores)})")
    try:
        found = findings(
            kernel,
            "threads = [threading.Thread(target=hashlib.pbkdf2_hmac, args=('sha256', b'', b'', 300_000))"
            " for _ in range(24)]\nfor t in threads: t.start()\nfor t in threads: t.join()",
        )
    finally:
        kernel.ok("os.sched_setaffinity(0, cores)")
    assert [(each.rule, each.line, each.limit) for each in found] == [("thread_oversubscription", 3, 6)]


def test_mostly_waiting(kernel):
    (found,) = findings(kernel, "x = 1\ntime.sleep(1.5)\ny = 2")
    assert (found.rule, found.line) == ("mostly_waiting", 3)
    assert "clock_nanosleep on line 3 (1 call" in found.message


HEALTHY = {
    "groupby": "df.groupby('key')['x'].agg(['sum', 'mean', 'median'])",
    "merge": "df.merge(df.drop_duplicates('key'), on='key').sort_values('x_x')",
    "read_csv": "pd.read_csv('frame.csv')",
    "to_csv": "df.to_csv('out.csv')",
    "matmul": "for _ in range(10): a @ a\nnp.linalg.svd(a[:200])",
    "big temporaries": "v = np.ones(6_000_000)\nfor _ in range(10): v = (v * 2 + v) / 3",
    "many objects": "for _ in range(20): rows = [(i, str(i)) for i in range(200_000)]; del rows",
    "a first import and a fit": (
        "from sklearn.ensemble import RandomForestRegressor\nfrom sklearn.cluster import KMeans\n"
        "RandomForestRegressor(20, n_jobs=2).fit(a[:100, :9], a[:100, 9]); KMeans(3).fit(a)"
    ),
    "printing": "for i in range(200): print('line', i)",
    "a thread pool": "with ThreadPoolExecutor(4) as pool: list(pool.map(np.sort, [a] * 60))",
    "threads that share the GIL": "with ThreadPoolExecutor(16) as p: list(p.map(sum, [range(10**6)] * 32))",
    "a process pool": "with ProcessPoolExecutor(12) as pool: list(pool.map(abs, range(600)))",
    "one child that imports": "import subprocess; subprocess.run([sys.executable, '-c', 'import numpy'])",
    "many small files": (
        "for i in range(700): open(f'f{i}', 'w').write('x')\nfor i in range(700): open(f'f{i}').read()"
    ),
}


@pytest.fixture(scope="module")
def load():
    """Spinners on two of the cores, so that the healthy cells have to queue."""
    code = "import os, sys; core, parent = map(int, sys.argv[1:]); os.sched_setaffinity(0, {core})\n"
    code += "while os.getppid() == parent: pass"
    cores = sorted(os.sched_getaffinity(0))[:2]
    spinners = [subprocess.Popen([sys.executable, "-c", code, str(core), str(os.getpid())]) for core in cores]
    yield
    for spinner in spinners:
        spinner.kill()
        spinner.wait()


def test_wgpu_work_is_healthy(kernel, wgpu_adapter):
    body = """import wgpu
device = wgpu.utils.get_default_device()
buffer = device.create_buffer_with_data(data=np.ones(10**6, "f4"), usage="STORAGE|COPY_SRC")
for _ in range(20): device.queue.read_buffer(buffer)"""
    assert findings(kernel, body) == []


def test_healthy_cells_are_quiet_even_under_load(kernel, load):
    kernel.ok(FRAME)
    found = {name: findings(kernel, body) for name, body in HEALTHY.items()}
    assert {name: each for name, each in found.items() if each} == {}


def test_a_first_import_is_told_from_the_cells_own_calls(kernel, tmp_path):
    (tmp_path / "noisy.py").write_text(
        "import os\ndef look():\n  for _ in range(3000): os.access('no', 0)\nlook()"
    )
    kernel.ok("sys.path.insert(0, os.getcwd())")
    try:
        assert findings(kernel, "import noisy") == []
        assert [each.rule for each in findings(kernel, "noisy.look()")] == ["failed_lookups"]
    finally:
        kernel.ok("del sys.path[0], sys.modules['noisy']")
