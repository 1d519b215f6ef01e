"""Compiling is no side effect, whatever files and programs it takes, and is reported apart from running."""

import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from kernel_driver import Kernel

from perfnb.adapters import generated_by
from perfnb.state.patching import intercept

DOUBLES = str(Path(__file__).parents[1] / "gpu")
QUICK = "--max-time 600s --margin 90%"

MADE_UP = """
import concurrent.futures, subprocess, sys, tempfile, time, types
from perfnb import adapters
lib = sys.modules["made_up"] = types.ModuleType("made_up")
lib.__file__, lib.done, lib.servers = "/site-packages/made_up.py", set(), []
vars(lib).update(futures=concurrent.futures, subprocess=subprocess, tempfile=tempfile, time=time)
exec('''
def build(key):
    with tempfile.NamedTemporaryFile() as file:
        for _ in range(300):
            file.write(b"code"), file.flush()
        subprocess.run(["cat", file.name], capture_output=True)
    servers.append((subprocess.Popen(["cat"], stdin=subprocess.PIPE), futures.Future()))
    time.sleep(0.2)
    done.add(key)
''', vars(lib))
def run(key, build=lib.build):
    return key in done or build(key) or True
run = lib.run = types.FunctionType(run.__code__, vars(lib), "run", run.__defaults__)
class MadeUp(adapters.Adapter):
    compilers = ("made_up:build",)
adapters._PACKAGES += ("made_up",)
sys.modules["perfnb.adapters.made_up"] = own = types.ModuleType("perfnb.adapters.made_up")
MadeUp.__module__, own.MadeUp = own.__name__, MadeUp
"""


@pytest.fixture
def cold(tmp_path):
    """Starts a kernel whose compilers have empty caches."""
    with ExitStack() as kernels:

        def start(prefix=(), **settings):
            folders = {f"{name}_CACHE_DIR": str(tmp_path / name) for name in ("CUPY", "TRITON")}
            env = folders | {"TMPDIR": str(tmp_path)} | settings
            kernel = kernels.enter_context(Kernel(prefix, env))
            (work := tmp_path / "work").mkdir()
            kernel.reset(work)
            kernel.ok(f"import sys; sys.path.append({DOUBLES!r})")
            return kernel

        yield start


def assert_compiled_once(reply, package):
    variant = reply.measurement.variants[-1]
    assert not reply.ran_once and not variant.compiling
    assert variant.first.compiling.package == package
    assert 0 < variant.first.compiling.seconds <= variant.first.seconds
    assert f"compiling with {package}" in " ".join(reply.card["text/plain"].split())


@pytest.mark.parametrize("flags", ["--trace-limit 100", "--trace none"])
def test_a_compiler_may_use_files_programs_and_any_number_of_calls(cold, tracing, flags):
    kernel = cold()
    kernel.ok(MADE_UP)
    reply = kernel.ok(f"%%perfcheck {QUICK} {flags}\nx = run(1)")
    assert_compiled_once(reply, "made_up")
    assert reply.measurement.variants[0].first.compiling.seconds >= 0.2
    # What the cell itself does beside that still counts.
    assert kernel.ok(f"%%perfcheck {flags}\nrun(2)\nos.write(os.open('f', 65), b'x')").ran_once
    kernel.ok("for server, _ in lib.servers: server.communicate()")


def test_a_function_is_intercepted_under_every_name_and_put_back():
    offset = 1

    def add(x, y=2, *, z=3):
        return x + y + z + offset

    alias, code = add, add.__code__
    with ExitStack() as undo:
        for factor in (2, 10):
            intercept(undo, add, lambda call, k=factor: lambda *args, **kwargs: k * call(*args, **kwargs))
        assert (alias(1), alias(1, 0, z=0)) == (140, 40)
    assert alias(1) == 7 and add.__code__ is code


@pytest.mark.parametrize(
    ("file", "package"),
    [
        ("/c/7n/c7n7k7hre5ico4j7y7potispabg2h5ebjlec2rrarex3j4ibd2js.py", "torch"),
        ("/c/5u/c5ubtam4wo4mmjabwixfnxy2m3zx6ps5nfpzooqvpqmlcgaiwclv.main.so", "torch"),
        (f"/c/{'AB2' * 17}Q/__triton_launcher.cpython-311-x86_64-linux-gnu.so", "triton"),
        (f"/c/{'AB2' * 17}Q/cuda_utils.so", "triton"),
        ("/project/cuda_utils.so", None),
        ("/project/on/config.py", None),
    ],
)
def test_what_a_compiler_wrote_belongs_to_its_library(file, package):
    assert generated_by(file) == package


NVRTC = """
import cupy as cp
from cupy.cuda import compiler, function
# All that would need a device: its architecture, and loading the binary.
compiler._get_arch_for_options_for_nvrtc = compiler._get_arch_for_options_for_nvrtc.__wrapped__
function.Module = type("Module", (), {"load": lambda *_: None, "_set_mapping": lambda *_: None})
SOURCE = 'extern "C" __global__ void k(float* x) { x[0] = %d; }'
import functools
@functools.cache
def build(n):
    return bool(compiler._compile_module_with_cache(SOURCE % n, arch="90"))
"""


@pytest.mark.large_library
def test_nvrtc(cold, library, tracing, tmp_path):
    library("cupy")
    kernel = cold()
    kernel.ok(NVRTC)
    assert_compiled_once(kernel.ok(f"%%perfcheck {QUICK}\nbuilt = build(1)"), "cupy")
    tuning = kernel.ok(f"%%perftune n=[2,3] --no-cache {QUICK}\nbuilt = build(n)").measurement.tuning
    assert tuning.best and [trial.status for trial in tuning.trials] == ["ok", "ok"]
    assert len(list((tmp_path / "CUPY").glob("*.cubin"))) == 3


TRITON = """
import functools, triton, triton.language as tl
from triton.backends.compiler import GPUTarget
@triton.jit
def twice(x):
    return x * 2
@triton.jit
def scale(x, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x + i, twice(tl.load(x + i, mask=i < n)), mask=i < n)
def compiled(kernel, block):
    types = {"x": "*fp32", "n": "i32", "BLOCK": "constexpr"}
    source = triton.compiler.ASTSource(kernel, types, {"BLOCK": block})
    return triton.compile(source, target=GPUTarget("cuda", 90, 32))
build = functools.cache(functools.partial(compiled, scale))
"""


@pytest.mark.large_library
def test_triton_and_ptxas(cold, missing, tracing):
    kernel = cold()
    if kernel.run(TRITON).error == "ModuleNotFoundError":
        missing("triton is not installed")
    assert_compiled_once(kernel.ok(f"%%perfcheck {QUICK}\nbinary = build(128)"), "triton")
    assert kernel.value("binary.asm['cubin'][:4]") == b"\x7fELF"
    reply = kernel.ok(f"%%perftune block=[32,64] --no-cache {QUICK}\nname = build(block).name")
    assert [trial.status for trial in reply.measurement.tuning.trials] == ["ok", "ok"]
    assert "compiling with triton" in " ".join(reply.card["text/plain"].split())

    reply = kernel.ok(f"%%perfcheck {QUICK}\nbinary = compiled(scale, 256)")
    assert not reply.ran_once and reply.measurement.variants[0].compiling.package == "triton"

    failed = kernel.run("%%perfcheck\nbuild(100)")
    assert failed.error == "CompilationError" and "power of 2" in failed.traceback
    assert kernel.value("triton.compile.__code__.co_argcount") > 0


INDUCTOR = """
import torch
x = torch.rand(1000)
def fill(x, n):
    out = torch.empty(1000)
    out[:n], out[n:] = x[:n] * 2, x[n:] * 2
    return out
"""


@pytest.mark.large_library
@pytest.mark.skipif(sys.platform != "linux", reason="it needs g++")
def test_torch_compile(cold, missing, program, tracing):
    program("g++")
    # The last two only spare it a minute of probing the compiler.
    settings = {"COMPILE_THREADS": "2", "VEC_ISA_OK": "1", "CPP_CACHE_PRECOMPILE_HEADERS": "0"}
    kernel = cold(**{f"TORCHINDUCTOR_{name}": value for name, value in settings.items()})
    if kernel.run(INDUCTOR).error == "ModuleNotFoundError":
        missing("torch is not installed")
    # The compiler itself is first imported in mid-run.
    kernel.ok("import functools\nget = functools.cache(lambda: torch.compile(fill))")
    assert_compiled_once(kernel.ok(f"%%perfcheck {QUICK} --trace-limit 1000\ny = get()(x, 100)"), "torch")

    kernel.ok("from torch._dynamo.utils import counters\nf = get()")
    reply = kernel.ok(f"%%perftune n=[100,200] --no-cache {QUICK}\ny = f(x, n)")
    assert [trial.status for trial in reply.measurement.tuning.trials] == ["ok", "ok"]
    assert kernel.value("counters['stats']['unique_graphs']") == 2, "a checked run compiled other code"

    kernel.ok("model = torch.compile(torch.nn.Linear(1000, 4))\nmodel(x)")
    assert_compiled_once(kernel.ok(f"%%perfcheck {QUICK}\nmodel(x).sum().backward()"), "torch")
    assert kernel.value("model.bias.grad.tolist()") == [1, 1, 1, 1]
    kernel.ok("torch._inductor.async_compile.shutdown_compile_workers()")
