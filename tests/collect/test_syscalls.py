"""Counts are exact, and belong to the right line."""

import collections
import os
import re
import subprocess
import sys

import psutil
import pytest
from kernel_driver import Kernel, wait_until

pytestmark = pytest.mark.usefixtures("tracing")

THOUSAND = "%%perfcheck\nx = 1\nfor _ in range(1000): os.getppid()\ny = 2"


def calls(report, name):
    rows = report.syscalls[report.syscalls["syscall"] == name]
    return dict(zip(rows["line"], rows["calls"], strict=True))


def test_a_thousand_calls_on_line_3(kernel):
    report = kernel.ok(THOUSAND).report
    assert calls(report, "getppid") == {3: 1000}
    assert report.metrics[["syscalls", "syscalls.getppid", "first.syscalls"]].iloc[0].tolist() == [1000] * 3


@pytest.mark.parametrize("body", ["", "\n", "\npass", "\n# nothing"])
def test_an_empty_cell_makes_none(kernel, body):
    for _ in range(3):
        report = kernel.ok(f"%%perfcheck{body}").report
        assert report.metrics[["syscalls", "first.syscalls"]].iloc[0].tolist() == [0, 0]


def test_housekeeping_is_left_out(kernel):
    request = kernel.send("%%perfcheck --once\ntime.sleep(0.5)")
    wait_until(kernel.tracers)
    for _ in range(5):
        kernel.client.control_channel.send(kernel.client.session.msg("kernel_info_request"))
    assert kernel.wait(request).report.metrics["syscalls"].iloc[0] == 1


def test_a_user_who_is_not_root(program, tmp_path):
    # The one capability lets it read a Python that is installed under /root. It does not allow ptrace.
    caps = ["--inh-caps=+dac_override", "--ambient-caps=+dac_override"]
    prefix = [program("setpriv"), "--reuid=65534", "--regid=65534", "--clear-groups", *caps]
    with Kernel(prefix if os.geteuid() == 0 else (), {"IPYTHONDIR": str(tmp_path)}) as kernel:
        assert kernel.value("os.geteuid()") != 0
        assert calls(kernel.ok(THOUSAND).report, "getppid") == {3: 1000}


FILE_WORK = """\
with open("data", "wb", buffering=0) as f:
    for _ in range(50): f.write(b"0123456789")
with open("data", "rb", buffering=0) as f:
    while f.read(7): pass
with open("data", "rb") as f: f.read()
os.path.exists("missing")
os.rename("data", "moved"); os.listdir("."); os.remove("moved")
"""


def test_a_file_workload_agrees_with_strace(kernel, program, tmp_path):
    script = f"import os\nos.getppid()\n{FILE_WORK}os.getppid()"
    log = subprocess.run(
        [program("strace"), "-f", sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    ).stderr.split("\ngetppid()")[1]
    expected = collections.defaultdict(lambda: [0, 0, 0])
    for name, result in re.findall(r"^(\w+)\(.*\) += (-?\w+)", log, re.MULTILINE):
        expected[name][0] += 1
        expected[name][1] += result == "-1"
        expected[name][2] += int(result) if name in ("read", "write", "getdents64") else 0
    frame = kernel.ok(f"%%perfcheck\n{FILE_WORK}").report.syscalls
    seen = frame.groupby("syscall")[["calls", "errors", "bytes"]].sum()
    # What malloc and the GIL ask of the kernel depends on the process's past, not on the workload.
    unsteady = {"brk", "futex", "mmap", "munmap"}
    assert {name: row.tolist() for name, row in seen.iterrows() if name not in unsteady} == {
        name: row for name, row in expected.items() if name not in unsteady
    }
    assert expected["read"] == [75, 0, 1000]
    assert frame[frame["syscall"] == "write"]["line"].tolist() == [3]


def test_lines_inside_functions_and_threads(kernel):
    kernel.ok("def elsewhere(): os.getuid()")
    report = kernel.ok("""
        %%perfcheck

        def work():
            for _ in range(10): os.getppid()
        threads = [threading.Thread(target=work) for _ in range(5)]
        for t in threads: t.start()
        for t in threads: t.join()
        elsewhere()
        os.getgid()
        """).report
    assert [calls(report, name) for name in ("getppid", "getuid", "getgid")] == [{4: 50}, {8: 1}, {9: 1}]
    totals = report.syscalls.groupby("syscall")["calls"].sum()
    assert totals["futex"] > 0
    assert report.metrics["syscalls"].iloc[0] == totals.drop(["futex", "sched_yield"], errors="ignore").sum()


@pytest.mark.parametrize("kind", ["ThreadPoolExecutor", "ProcessPoolExecutor"])
def test_pools_that_were_already_running(kernel, kind):
    kernel.ok(f"""
        from concurrent.futures import {kind}
        def work(n):
            for _ in range(n): os.getppid()
        pool = {kind}(2); list(pool.map(work, [1, 1]))
        """)
    reply = kernel.ok("%%perfcheck\nx = 1\nlist(pool.map(work, [100] * 4));")
    kernel.ok("pool.shutdown()")
    assert calls(reply.report, "getppid") == {3: 400}


def test_child_processes(kernel):
    report = kernel.ok("""
        %%perfcheck
        import subprocess
        subprocess.run([sys.executable, "-S", "-c", "import os\\nfor _ in range(77): os.getppid()"])
        if os.fork() == 0:
            os.getppid(); os._exit(0)
        os.wait()
        """).report
    assert calls(report, "getppid") == {3: 77, 5: 1}


def test_a_child_that_is_left_running_is_let_go(kernel):
    kernel.ok("%%perfcheck\nimport subprocess\nchild = subprocess.Popen(['cat'], stdin=-1, stdout=-1)")
    with open(f"/proc/{kernel.value('child.pid')}/status") as status:
        assert "TracerPid:\t0\n" in status.read()
    assert kernel.value("child.communicate(b'alive')[0]") == b"alive"


def test_an_awaiting_cell_keeps_its_lines(kernel):
    report = kernel.ok("%%perfcheck\nx = 1\nawait asyncio.sleep(0.01)\nos.getppid()").report
    assert calls(report, "getppid") == {4: 1}
    assert set(report.syscalls[report.syscalls["syscall"].str.startswith("epoll")]["line"]) == {3}


def test_time_in_a_call_is_measured(kernel):
    frame = kernel.ok("%%perfcheck --once\ntime.sleep(0.2)").report.syscalls.set_index("syscall")
    assert 0.15 < frame.loc["clock_nanosleep", "seconds"] < 20
    assert frame["bytes"].isna().all()


def test_counts_past_the_limit_are_lower_bounds(kernel):
    reply = kernel.run(
        "%%perfcheck --trace-limit 100 --budget syscalls<50 --budget syscalls<5000\n"
        "for n in range(1000): os.getppid()"
    )
    assert list(reply.report.findings["status"]) == ["fail", "unmeasured"]
    calls = reply.measurement.variants[0].first_syscalls.by_name()
    handovers = calls["futex"] + calls["sched_yield"]  # each uses up a tenth of a call
    assert f"≥ {(1000 - handovers) // 10}" in reply.card["text/plain"]
    assert kernel.value("n") == 999


def test_the_cell_never_sees_its_affinity_narrowed(kernel):
    kernel.ok("""
        cores = os.sched_getaffinity(0)
        def same(): assert os.sched_getaffinity(0) == cores
        """)
    reply = kernel.ok(
        "%%perfcheck\nfor _ in range(99): os.getppid()\nsame()\nfor _ in range(99): os.getppid()"
    )
    assert not reply.ran_once
    kernel.ok("same()")


def test_a_cell_that_has_stopped_calling_is_free_to_move(kernel, tmp_path):
    cores = kernel.process.cpu_affinity()
    kernel.ok("import mmap; file = open('flag', 'w+b'); file.write(b'00'); file.flush()")
    kernel.ok("flag = mmap.mmap(file.fileno(), 2); import multiprocessing")  # a thread then polls for workers
    request = kernel.send("%%perfcheck --once\nos.getppid()\nflag[0] = 49\nwhile flag[1] == 48: pass")
    with (tmp_path / "flag").open("r+b", buffering=0) as file:
        try:
            wait_until(lambda: os.pread(file.fileno(), 1, 0) == b"1")
            wait_until(lambda: kernel.process.cpu_affinity() == cores)
        finally:
            os.pwrite(file.fileno(), b"1", 1)
    assert kernel.wait(request).status == "ok"


def test_a_descriptor_number_that_an_untraced_thread_frees_is_fresh(kernel):
    kernel.ok("""
        open('a', 'w').close(); held = os.open('a', os.O_RDONLY); open('b', 'w').close()
        def housekeeping(): time.sleep(0.3); os.close(held); os.mkdir('closed')
        housekeeping.__module__ = 'ipykernel'
        """)
    reply = kernel.ok("""
        %%perfcheck
        threading.Thread(target=housekeeping).start()
        # variant: read
        while not os.path.exists('closed'): time.sleep(0.01)
        with open('b') as f: f.read()
        """)
    assert reply.ran_once == ""


def test_signals_reach_the_cell(kernel):
    kernel.ok("""
        import signal
        got = []; old = signal.signal(signal.SIGUSR1, lambda *_: got.append(1))
        """)
    kernel.ok("%%perfcheck\nos.kill(os.getpid(), signal.SIGUSR1); time.sleep(0.2)")
    assert kernel.value("got") == [1]


def test_the_kernel_outlives_its_helper(kernel, tmp_path):
    cores = kernel.process.cpu_affinity()
    request = kernel.send("""
        %%perfcheck --trace-limit 1e9 --budget syscalls<5
        open('started', 'a').write('x')
        while not os.path.exists('go'): pass
        done = True
        """)
    wait_until((tmp_path / "started").exists)
    (helper,) = kernel.tracers()
    assert psutil.Process(helper).ppid() == kernel.process.pid
    psutil.Process(helper).kill()
    (tmp_path / "go").touch()
    reply = kernel.wait(request)
    assert (reply.status, reply.report.status) == ("ok", "unmeasured")
    assert "helper died" in reply.report.findings["message"][0]
    assert (kernel.value("done"), (tmp_path / "started").read_text()) == (True, "x")
    assert kernel.process.cpu_affinity() == cores
    kernel.assert_nothing_left()


def test_many_threads_keep_their_own_lines(kernel):
    """Several threads start them at once, and some end while others start."""
    report = kernel.ok("""
        %%perfcheck --once
        def brief(): os.getuid()
        def lasting(): gate.wait(); os.getgid()
        def start(targets):
            threads = [threading.Thread(target=target) for target in targets]
            for t in threads: t.start()
            return threads
        gate, started = threading.Event(), []
        for t in start([lambda: started.extend(start([brief, lasting] * 25))] * 4): t.join()
        gate.set()
        for t in started: t.join()
        """).report
    assert (calls(report, "getuid"), calls(report, "getgid")) == ({2: 100}, {3: 100})
