import compileall
import importlib.util
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings
from kernel_driver import Kernel
from unseen import notes

settings.register_profile("perfnb", derandomize=True, deadline=None, database=None, max_examples=150)
settings.load_profile("perfnb")


def pytest_configure(config):
    """Where PYTHONDONTWRITEBYTECODE is set, every kernel and helper process would compile perfnb anew."""
    if not hasattr(config, "workerinput"):
        compileall.compile_dir(Path(importlib.util.find_spec("perfnb").origin).parent, quiet=2)


def lacking(reason):
    """Skip for a user; in CI a missing system package is a failure."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


@pytest.fixture(scope="session")
def missing():
    return lacking


@pytest.fixture(scope="session")
def library():
    def load(name):
        return (
            importlib.import_module(name)
            if importlib.util.find_spec(name)
            else lacking(f"{name} is not installed")
        )

    return load


@pytest.fixture(scope="session")
def program():
    def find(*names):
        found = next(filter(None, map(shutil.which, names)), None)
        return found or lacking(f"{names[0]} is not installed")

    return find


@pytest.fixture(scope="module")
def browser(program):
    """For one module at a time, since Playwright holds the thread's event loop while it runs."""
    from playwright.sync_api import sync_playwright

    quiet = [
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--disable-quic",
    ]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium", "chromium-browser"), args=quiet)


@pytest.fixture(scope="session")
def tracing():
    """For tests that need a working syscall tracer."""
    import perfnb

    with perfnb.record() as recording:
        pass
    if cause := recording.report.evidence.checks[0].measurement.unmeasured.get("syscalls"):
        lacking(cause)


@pytest.fixture(scope="session")
def wgpu_adapter():
    """For tests that run real shaders. Asked in a child, so that this process holds no device."""
    code = "import wgpu; wgpu.utils.get_default_device()"
    if subprocess.run([sys.executable, "-c", code], capture_output=True).returncode:
        lacking("wgpu has no adapter; install mesa-vulkan-drivers")


@pytest.fixture(scope="session", autouse=True)
def private_homes(tmp_path_factory):
    """Keep the tests off the user's IPython history, and out of the queue for the timing lock."""
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("IPYTHONDIR", str(home / "ipython"))
        patch.setenv("PERFNB_LOCK", str(home / "timing.lock"))
        yield


@pytest.fixture(scope="session", autouse=True)
def interruptible():
    """A shell's background job ignores SIGINT, which some tests send."""
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="module")
def shared_kernel():
    """One for each file, since a reset keeps the imported modules, and the files come in any order."""
    with Kernel() as kernel:
        yield kernel


@pytest.fixture
def kernel(shared_kernel, tmp_path):
    """A real ipykernel with an empty namespace, working in the test's own folder."""
    shared_kernel.reset(tmp_path)
    return shared_kernel


@pytest.fixture
def new_kernel(tmp_path):
    """A kernel in which no other test has imported or run anything."""
    with Kernel() as kernel:
        kernel.reset(tmp_path)
        yield kernel


@pytest.fixture(autouse=True)
def empty_notes():
    notes().clear()
