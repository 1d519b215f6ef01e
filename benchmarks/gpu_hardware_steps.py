"""The steps of gpu_hardware.py, each in a process of its own: gpu_hardware_steps.py STEP FOLDER."""

import json
import os
import re
import subprocess
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from perfnb.collect.gpu.cuda.probe import probe_cuda

ROOT = Path(__file__).resolve().parents[1]
sys.path.append(str(ROOT / "tests/support"))

REHEARSE = bool(os.environ.get("REHEARSE"))
DEVICE = "cpu" if REHEARSE else "cuda"
SIZE = 4096 if REHEARSE else 1 << 22
QUICKLY = "--max-time 10s"

CUPY = f"""
import cupy as cp
n = {SIZE}; x = cp.arange(n, dtype=cp.float32); y = cp.zeros_like(x)
source = '''extern "C" __global__ void scale(const float *x, float *y, int n) {{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = 2 * x[i] + 0 * TAG;
}}'''
def built(tag): return cp.RawKernel(source, "scale", options=(f"-DTAG={{tag}}",))
def launch(kernel, block): kernel((n // block,), (block,), (x, y, cp.int32(n)))
"""
TRITON = f"""
import torch, triton, triton.language as tl
n = {SIZE}; x = torch.arange(n, dtype=torch.float32, device="{DEVICE}"); y = torch.zeros_like(x)
@triton.jit
def scale(x, y, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, 2 * tl.load(x + at))
"""
TORCH = f"""
import torch
x, w = torch.randn(512, 256, device="{DEVICE}"), torch.randn(256, 256, device="{DEVICE}")
def step(parts): return torch.nn.functional.dropout(torch.cat([each @ w for each in x.chunk(parts)]), 0.5)
"""
# Either library gives a kernel that takes so many cycles.
SPIN = {
    "torch": "import torch; torch.ones(1, device='cuda')\ndef spin(cycles): torch.cuda._sleep(cycles)",
    "cupy": """
import cupy as cp
waiter = cp.RawKernel('''extern "C" __global__ void spin(long long cycles) {
    for (long long began = clock64(); clock64() - began < cycles;) {}
}''', "spin")
def spin(cycles): waiter((1,), (1,), (cp.int64(cycles),))
""",
}
PEERS = {
    "triton": """
from triton.testing import do_bench
seconds = do_bench(lambda: spin(cycles), return_mode="median") / 1e3
""",
    "cupy": """
from cupyx.profiler import benchmark
seconds = np.median(benchmark(spin, (cycles,), n_repeat=50).gpu_times)
""",
}


class NotRun(Exception):
    pass


def need(*libraries: str, gpu: bool = True) -> None:
    if gpu and isinstance(found := probe_cuda(), str):
        raise NotRun(found)
    for name in libraries:
        if not find_spec(name):
            raise NotRun(f"{name} is not installed")


def expect(holds: object, problem: object) -> None:
    if not holds:
        raise AssertionError(" ".join(str(problem).split())[:600])


@contextmanager
def notebook(before: str) -> Iterator[tuple]:
    """A real kernel, and a function that runs a magic in it and keeps the evidence as a fixture."""
    from kernel_driver import Kernel

    with Kernel(env={"TRITON_INTERPRET": "1"} if REHEARSE else {}) as kernel:

        def run(name: str, cell: str):
            reply = kernel.ok(cell)
            print(reply.report, flush=True)
            reply.report.save(FOLDER / f"{name}.json")
            return reply

        kernel.ok(before)
        yield kernel, run


def spinner() -> str:
    need()
    need(library := "torch" if find_spec("torch") else "cupy", gpu=False)
    return SPIN[library]


def judge_and_tune(
    before: str, variants: tuple[str, str], space: str, tuned: str, statuses: list[str]
) -> str:
    with notebook(before) as (_, run):
        reply = run("check", "%%perfcheck {}\n# variant: a\n{}\n# variant: b\n{}".format(QUICKLY, *variants))
        (comparison,) = reply.report.evidence.checks[0].comparisons
        expect(not reply.ran_once and comparison.pairs and comparison.outputs == "equal", reply.report)
        search = run("search", f"%%perftune {space} --max-time 40s\n{tuned}").report
        expect(search.best and list(search.trials["status"]) == statuses, search)
    return f"the verdict is {comparison.verdict}, and {search.best} won"


def selftest() -> str:
    need()
    status = subprocess.run(
        [sys.executable, "-m", "perfnb", "doctor", "--gpu-selftest", "-o", FOLDER]
    ).returncode
    expect(status == 0, f"it exited {status}; see selftest.json")
    return "every check that ran passed"


def attaching() -> str:
    need()
    from perfnb.collect.gpu.cuda.collector import CudaCollector, obstacle
    from perfnb.collect.gpu.cuda.driver import load_driver

    if cause := obstacle():
        raise NotRun(cause)
    collector = CudaCollector(lambda: None)
    collector.start()
    collector.stop()
    expect(load_driver().device_count() == 0, "attaching CUPTI initialised CUDA")
    return "CUDA was not initialised"


def warm_cupy() -> str:
    need("cupy")
    with notebook(CUPY + "cp.sqrt(x * 2 + 1)") as (_, run):
        reply = run("check", f"%%perfcheck {QUICKLY}\nz = cp.sqrt(x * 2 + 1)")
        expect(not reply.ran_once, f"it ran once: {reply.ran_once}")
    return "it was rerun"


def cold_cupy() -> str:
    """A block of 1,000 leaves the end unwritten, and one of 4,096 cannot be launched."""
    need("cupy")
    variants = ("launch(built(1), 64)", "launch(built(2), 256)")
    tuned = "kernel = built(block)\n# timed\nlaunch(kernel, block)"
    return judge_and_tune(CUPY, variants, "block=[64,256,1000,4096]", tuned, ["ok", "ok", "wrong", "error"])


def cold_triton() -> str:
    """A block of 100 does not compile."""
    need("torch", "triton", gpu=not REHEARSE)
    variants = tuple(f"scale[(n // {block},)](x, y, BLOCK={block});" for block in (256, 1024))
    tuned = "scale[(n // block,)](x, y, BLOCK=block);"
    return judge_and_tune(TRITON, variants, "block=[512,2048,100]", tuned, ["ok", "ok", "error"])


def torch_dropout() -> str:
    need("torch", gpu=not REHEARSE)
    variants = ("out = step(16)", "out = step(1)")
    return judge_and_tune(TORCH, variants, "parts=[16,4,1]", "out = step(parts)", ["ok"] * 3)


def kernel_times() -> str:
    """The target is to be within 5% or 1 µs of do_bench."""
    before, rows = spinner(), []
    peers = {name: code for name, code in PEERS.items() if find_spec(name)}
    with notebook(before) as (kernel, run):

        def measured(name: str, cycles: int) -> float:
            kernel.ok(f"cycles = {cycles}; spin(cycles)")
            reply = run(name, "%%perfcheck --max-time 3s --repeat\nspin(cycles)")
            expect(reply.measurement.samples.kernel_ns, reply.report)
            return float(reply.report.metrics["gpu.kernel_time"].iloc[0])

        per_second = 10**7 / measured("calibration", 10**7)
        for microseconds in (5, 100, 5000):
            ours = measured(f"{microseconds}us", round(per_second * microseconds / 1e6))
            theirs = {
                name: kernel.ok(code) and kernel.value("float(seconds)") for name, code in peers.items()
            }
            rows.append({"perfnb": ours, **theirs})
    (FOLDER / "times.json").write_text(json.dumps(rows, indent=1))
    table = "; ".join(
        ", ".join(f"{name} {seconds * 1e6:.2f} µs" for name, seconds in row.items()) for row in rows
    )
    if "triton" not in peers:
        raise NotRun(f"there is no do_bench to hold them against: {table}")
    expect(all(abs(row["perfnb"] - row["triton"]) <= max(1e-6, 0.05 * row["triton"]) for row in rows), table)
    return table


def launch_shape() -> str:
    need("torch", "triton")
    with notebook(TRITON + "compiled = scale[(8, 3)](x, y, BLOCK=256, num_warps=2)") as (kernel, run):
        events = run(
            "check", f"%%perfcheck {QUICKLY}\nscale[(8, 3)](x, y, BLOCK=256, num_warps=2);"
        ).report.gpu
        found = events.query("kind == 'kernel'")[["grid", "block", "registers"]].to_numpy().tolist()
        expect(found == [[(8, 3, 1), (64, 1, 1), kernel.value("compiled.n_regs")]], found)
    return f"the grid, block and registers are Triton's: {found[0]}"


def roofline() -> str:
    """A large sum in place is bound by memory, so it should come close to that roof, and not pass it."""
    need("torch", gpu=not REHEARSE)
    with notebook(f"import torch; x = torch.ones(1 << 26, device='{DEVICE}'); x.add_(1);") as (_, run):
        reply = run("check", f"%%perfcheck --flops {1 << 26} --bytes 512MiB {QUICKLY}\nx.add_(1);")
    expect(ceilings := reply.measurement.ceilings, reply.report)
    share = reply.report.metrics["gb_per_s"].iloc[0] * 1e9 / ceilings.bytes_per_second
    text = f"a sum reaches {share:.0%} of the memory roof; {ceilings}"
    expect(REHEARSE or 0.6 < share < 1.15, text)
    return text


def contention() -> str:
    need("pynvml")
    before, cell = spinner(), "%%perfcheck --max-time 4s --repeat --margin 0.01%\nspin(10**8)"
    neighbour = f"{before}\nfrom time import sleep\nspin(1); print(flush=True)\n"
    neighbour += "for _ in range(2000): spin(10**7); sleep(0.01)"
    with notebook(before) as (_, run):
        alone = run("alone", cell).measurement.gpu_load
        with subprocess.Popen([sys.executable, "-c", neighbour], stdout=subprocess.PIPE) as other:
            try:
                other.stdout.readline()
                shared = run("shared", cell).measurement.gpu_load
            finally:
                other.kill()
    text = f"alone {alone}; beside another process {shared}"
    expect(alone and shared and not alone.gap and shared.others > alone.others, text)
    return text


def hardware_tests() -> str:
    need("pytest", "hypothesis")
    tests = [ROOT / "tests/gpu/test_on_hardware.py", "-k", "not selftest", "-p", "no:cacheprovider"]
    done = subprocess.run([sys.executable, "-m", "pytest", "-q", *tests], capture_output=True, text=True)
    print(done.stdout, done.stderr)
    last = done.stdout.strip().rpartition("\n")[2]
    expect(done.returncode == 0, last)
    if "passed" not in last:
        raise NotRun(last)
    return last


def lessons() -> str:
    need("nbclient", gpu=not REHEARSE)
    import nbformat
    from nbclient import NotebookClient

    on_arrays = "wgpu" if REHEARSE else "cupy"
    libraries = {"gpu_transfers": on_arrays, "tuning_gpu": on_arrays, "tuning_triton": "triton"}
    paths = [ROOT / f"notebooks/{name}.ipynb" for name, library in libraries.items() if find_spec(library)]
    for path in paths:
        lesson, cards = nbformat.read(path, as_version=4), FOLDER / f"{path.stem}.txt"
        NotebookClient(lesson, store_widget_state=False).execute()
        outputs = (output for cell in lesson.cells for output in cell.get("outputs", ()))
        cards.write_text(
            "\n".join(each.get("text") or each.get("data", {}).get("text/plain", "") for each in outputs)
        )
    if missing := sorted({library for library in libraries.values() if not find_spec(library)}):
        raise NotRun(f"only {len(paths)} of {len(libraries)} ran, for lack of {' and '.join(missing)}")
    return f"{', '.join(libraries)} ran to the end; their cards say on what"


if __name__ == "__main__":
    FOLDER = Path(sys.argv[2])
    try:
        outcome = {"detail": globals()[sys.argv[1]](), "status": "rehearsed" if REHEARSE else "passed"}
    except NotRun as cause:
        outcome = {"status": "not run", "detail": str(cause)}
    except Exception as error:
        traceback.print_exc()
        last_line = re.sub(r"\x1b\[[0-9;]*m", "", str(error)).strip().rpartition("\n")[2]
        outcome = {"status": "FAILED", "detail": f"{type(error).__name__}: {last_line}"}
    (FOLDER / "outcome.json").write_text(json.dumps(outcome))
