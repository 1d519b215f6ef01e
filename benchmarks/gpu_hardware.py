"""All that only an NVIDIA GPU can show, in one run that needs no network.

With a network, and the same Python:  python benchmarks/gpu_hardware.py --pack wheels
On the machine with the GPU:          python benchmarks/gpu_hardware.py --wheels wheels -o results

That machine's own CuPy, PyTorch and Triton are used, and nothing is installed into its environment. Each step
has a process of its own. The results, logs and fixtures go into results/gpu-hardware.zip after every step.
It exits 1 if a step failed, 2 if none failed but some did not run, and otherwise 0.
"""

import argparse
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import tomllib
from collections import Counter
from contextlib import suppress
from importlib import metadata
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# The most telling come first, in case the time runs out.
STEPS = (
    *("selftest", "attaching", "warm_cupy", "cold_cupy", "cold_triton", "torch_dropout", "kernel_times"),
    *("launch_shape", "roofline", "contention", "hardware_tests", "lessons"),
)
TOOLS = ("nbclient", "nvidia-ml-py", "pytest", "hypothesis")
NATIVE = ("gpu/cuda/libcallbacks.so", "malloc/libcounter.so", "lines/libpeeker.so")
STEP_SECONDS = 180
MAX_FILE_BYTES = 1_000_000


def build_native() -> list[str]:
    """Git ignores the compiled helpers. Returns those that are still missing."""
    missing = []
    for library in (ROOT / "perfnb/collect" / name for name in NATIVE):
        if not library.exists():
            compiler = [os.environ.get("CC") or "cc", "-O2", "-shared", "-fPIC", "-pthread"]
            with suppress(OSError):
                subprocess.run([*compiler, "-o", library, *library.parent.glob("*.c"), "-ldl"])
            missing += [library.name] * (not library.exists())
    return missing


def pack(folder: Path) -> int:
    needs = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    command = [sys.executable, "-m", "pip", "download", "-q", "--only-binary=:all:", "-d", folder]
    status = subprocess.run([*command, *needs, *TOOLS]).returncode
    print(
        f"{sum(each.stat().st_size for each in folder.glob('*.whl')) / 1e6:.0f} MB of wheels are in {folder}."
    )
    print(
        "Delete those that the other machine has. Without a C compiler there, also bring perfnb's .so files."
    )
    return status or bool(build_native())


def unpack(wheels: Path, site: Path) -> None:
    """Only what this Python lacks, so that its NumPy stays the one that its GPU libraries were built for."""

    def is_installed(wheel: Path) -> bool:
        return any(True for _ in metadata.distributions(name=wheel.name.partition("-")[0]))

    for wheel in sorted(wheels.glob("*.whl")):
        if not is_installed(wheel):
            shutil.unpack_archive(wheel, site, "zip")


def run_step(name: str, folder: Path, environment: dict[str, str], seconds: float) -> dict[str, object]:
    folder.mkdir(parents=True)
    command = [sys.executable, Path(__file__).with_name("gpu_hardware_steps.py"), name, folder]
    began, answer = time.monotonic(), folder / "outcome.json"
    with (folder / "log.txt").open("wb") as log, tempfile.TemporaryDirectory() as scratch:
        # Empty caches make every compilation a cold one, as on a new machine.
        caches = (
            "CUPY_CACHE_DIR",
            "TRITON_CACHE_DIR",
            "TORCHINDUCTOR_CACHE_DIR",
            "PERFNB_CACHE_DIR",
            "IPYTHONDIR",
        )
        environment = environment | {each: os.path.join(scratch, each) for each in caches}
        streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        child = subprocess.Popen(command, env=environment, cwd=scratch, start_new_session=True, **streams)
        try:
            outcome = {
                "status": "FAILED",
                "detail": f"its process ended with {child.wait(seconds)}; see its log",
            }
        except subprocess.TimeoutExpired:
            outcome = {"status": "FAILED", "detail": f"it did not finish within {seconds:.0f} s"}
        finally:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()
    if answer.exists():
        outcome = json.loads(answer.read_text())
        answer.unlink()
    for path in folder.rglob("*"):
        if path.is_file() and path.stat().st_size > MAX_FILE_BYTES:
            outcome.setdefault("too large to keep", []).append(path.name)
            path.unlink()
    return outcome | {"seconds": round(time.monotonic() - began, 1)}


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("steps", nargs="*", metavar="STEP", help=f"only these, of {', '.join(STEPS)}")
    parser.add_argument("-o", type=Path, default=Path("reports"), metavar="DIR", help="default: reports")
    parser.add_argument("--pack", type=Path, metavar="DIR", help="download the wheels to bring, and stop")
    parser.add_argument("--wheels", type=Path, metavar="DIR", help="take missing packages from these wheels")
    parser.add_argument("--minutes", type=float, default=9, help="for all the steps together (default: 9)")
    parser.add_argument("--rehearse", action="store_true", help="try the steps that can run on a CPU there")
    options = parser.parse_args()
    if unknown := set(options.steps).difference(STEPS):
        parser.error(f"there is no step {min(unknown)!r}")
    if options.wheels and not any(options.wheels.glob("*.whl")):
        parser.error(f"{options.wheels} holds no wheels")
    if options.pack:
        return pack(options.pack)
    deadline, outcomes = time.monotonic() + 60 * options.minutes, {}
    if missing := build_native():
        print(f"Could not compile {', '.join(missing)}; set CC, or bring them.")
    archive = options.o.resolve() / "gpu-hardware"
    with tempfile.TemporaryDirectory() as scratch:
        site, results = Path(scratch, "site"), Path(scratch, "results")
        results.mkdir()
        if options.wheels:
            unpack(options.wheels, site)
        path = os.pathsep.join(filter(None, (str(ROOT), str(site), os.environ.get("PYTHONPATH"))))
        environment = os.environ | {"PYTHONPATH": path, "REHEARSE": "1" * options.rehearse}
        for name in dict.fromkeys(options.steps or STEPS):
            left = min(STEP_SECONDS, deadline - time.monotonic())
            no_time = {"status": "not run", "detail": "the time ran out"}
            outcomes[name] = outcome = (
                run_step(name, results / name, environment, left) if left > 5 else no_time
            )
            print(f"{outcome['status']:<9} {name}: {outcome['detail']}", flush=True)
            (results / "outcomes.json").write_text(json.dumps(outcomes, indent=1))
            shutil.make_archive(str(archive), "zip", results)
    tally = Counter(outcome["status"] for outcome in outcomes.values())
    print(f"{', '.join(f'{count} {status}' for status, count in tally.items())}; see {archive}.zip")
    return 1 if tally["FAILED"] else 0 if tally["passed"] == len(outcomes) else 2


if __name__ == "__main__":
    sys.exit(main())
