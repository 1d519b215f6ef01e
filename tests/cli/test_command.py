"""Any program can be measured, and its counts are strace's."""

import collections
import os
import re
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from kernel_driver import SUPPORT

from perfnb.checks.command import measure_command
from perfnb.judge.figures import figures_of
from perfnb.judge.host.rules import host_findings
from perfnb.model.errors import UsageError
from perfnb.model.options import Options

pytestmark = pytest.mark.usefixtures("tracing")

DRIVER = """
import sys
from perfnb.checks.command import Options, measure_command
measurement, status = measure_command(sys.argv[1:], "it", Options())
print(measurement.unmeasured.get("syscalls"), status)
"""


def run(*command, **options):
    measurement, status = measure_command(command, "it", Options(**options))
    return measurement, measurement.variants[0], status


def python(code, **options):
    return run(sys.executable, "-S", "-c", code, **options)


def rules(measurement):
    return [
        f.rule for f in host_findings(measurement, measurement.variants[0], figures_of(measurement, 0), {})
    ]


@pytest.mark.parametrize(
    "command",
    [["true"], ["dd", "if=/dev/zero", "of=out", "bs=7", "count=99"], ["sh", "-c", "ls . >a; cat a >b"]],
)
def test_counts_agree_with_strace(command, program, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    subprocess.run([program("strace"), "-f", "-o", "log", *command], check=True)
    expected = collections.Counter(re.findall(r"^\d+ +(\w+)\(", Path("log").read_text(), re.MULTILINE))
    _, variant, status = run(*command)
    assert expected["execve"] == (3 if command[0] == "sh" else 1)
    assert (status, variant.first.syscalls.by_name(), variant.first.syscalls.gap) == (0, expected, None)


def test_threads_and_children_count():
    _, variant, _ = python(
        "import os, threading\ndef work(n):\n    for _ in range(n): os.getppid()\n"
        "t = threading.Thread(target=work, args=[30]); t.start(); t.join()\n"
        "if os.fork() == 0: work(400); os._exit(0)\nos.wait(); work(5)"
    )
    assert variant.first.syscalls.by_name()["getppid"] == 435


def test_the_exit_status_and_signals_are_the_programs_own():
    assert run("sh", "-c", "exit 7")[2] == 7
    assert run("sh", "-c", "kill -PIPE $$")[2] == -signal.SIGPIPE


def test_it_has_the_terminal():
    done = subprocess.run(
        [sys.executable, "-c", DRIVER, "sh", "-c", "cat; echo err >&2"], input=b"in\n", capture_output=True
    )
    assert (done.stdout, done.stderr) == (b"in\nNone 0\n", b"err\n")


def test_times():
    measurement, variant, _ = run("sleep", "1.5")
    assert variant.first.cpu_seconds < 0.3 and variant.first.seconds >= 1.5
    assert figures_of(measurement, 0)["time"].basis == "traced"
    assert set(measurement.unmeasured) == {"gpu"}
    assert rules(measurement) == ["mostly_waiting"]
    assert python("import time\nwhile time.process_time() < 0.4: sum(range(9999))")[1].first.cpu_seconds > 0.2


def test_memory_is_never_inherited():
    ballast = b"x" * 100_000_000
    small, large = run("true")[1].memory, python("b'x' * 60_000_000")[1].memory
    assert small.bytes < 20e6 < 60e6 < large.bytes < len(ballast)
    assert not small.lower_bound and not large.lower_bound
    measurement, variant, _ = run("true", trace=("memory",))
    assert (variant.memory, variant.first.syscalls) == (None, None)
    assert "inherits" in measurement.unmeasured["memory"]
    assert "--trace" in measurement.unmeasured["syscalls"]


def test_a_peak_above_our_own_needs_no_tracer():
    size = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 + 50_000_000
    assert python(f"b'x' * {size}", trace=("memory",))[1].memory.bytes >= size


def test_past_the_limit_the_program_runs_on():
    _, variant, status = python("import os\nfor _ in range(5000): os.getppid()\nos._exit(3)", trace_limit=50)
    assert (status, variant.first.syscalls.total) == (3, 50)
    assert "limit" in variant.first.syscalls.gap


def test_rules_tell_start_up_from_work():
    assert rules(run(sys.executable, "-c", "import pandas")[0]) == []
    assert rules(run("dd", "if=/dev/zero", "of=/dev/null", "bs=1", "count=999")[0]) == ["small_io"]
    assert rules(run("sh", "-c", "for i in $(seq 70); do env true; done")[0]) == ["subprocess_in_loop"]


def test_without_ptrace_it_still_runs():
    deny = [sys.executable, str(SUPPORT / "deny_ptrace.py"), "errno"]
    done = subprocess.run([*deny, sys.executable, "-c", DRIVER, "sh", "-c", "exit 5"], capture_output=True)
    assert re.fullmatch(rb"ptrace is denied .* 5\n", done.stdout)


@pytest.mark.parametrize(
    ("text", "mode", "command", "cause"),
    [
        ("", 0o644, [], "no command"),
        ("", 0o644, ["perfnb-no-such-program"], "command not found"),
        ("", 0o755, ["my-job"], r"write \./my-job"),
        ("", 0o644, ["./my-job"], "not executable"),
        ("", 0o644, ["./"], "a folder"),
        ("#!/no/such/shell\n", 0o755, ["./my-job"], "interpreter was not found"),
        ("echo hi\n", 0o755, ["./my-job"], "needs a #! line"),
    ],
)
def test_a_command_that_cannot_run(tmp_path, monkeypatch, text, mode, command, cause):
    monkeypatch.chdir(tmp_path)
    Path("my-job").write_text(text)
    Path("my-job").chmod(mode)
    before = psutil.Process().children()
    with pytest.raises(UsageError, match=cause):
        run(*command)
    assert psutil.Process().children() == before


@pytest.mark.parametrize("handler", ["SIG_DFL", "SIG_IGN"])
def test_an_interrupt_leaves_nothing_behind(handler):
    code = f"import os, signal as s; s.signal(2, s.{handler}); print(flush=True)\nwhile 1: os.getppid()"
    driver = "import signal; signal.signal(2, signal.default_int_handler)" + DRIVER
    with subprocess.Popen(
        [sys.executable, "-c", driver, sys.executable, "-c", code],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as process:
        process.stdout.readline()
        time.sleep(0.05)
        children = psutil.Process(process.pid).children()
        os.kill(process.pid, signal.SIGINT)
        assert b"KeyboardInterrupt" in process.communicate(timeout=60)[1]
    assert len(children) == 2
    assert [child for child in children if child.is_running()] == []
