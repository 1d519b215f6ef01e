"""The tracepoints give what ptrace gives, on the same cells in one real kernel."""

import os
import socket
import subprocess
import sys
import textwrap
import threading
from pathlib import Path

import psutil
import pytest
from kernel_driver import Kernel, wait_until

import perfnb

pytestmark = pytest.mark.usefixtures("tracing")

MOUNT = ["--mount", "sh", "-c", 'mount -t tracefs nodev /sys/kernel/tracing && exec "$@"', "sh"]
# What malloc and the GIL ask of the kernel depends on the process's past, not on the cell.
UNSTEADY = {"brk", "futex", "madvise", "mmap", "mprotect", "mremap", "munmap", "sched_yield"}
# Leaves the cell in a burst, so that the next call is first seen by the tracepoints.
BURST = "for _ in range(300): os.getppid()"

# A report names only the first effect, so all of each run's are kept here.
KEEP_EFFECTS = """
def keep_effects():
    from perfnb.collect.syscalls.tracer import SyscallTracer
    collect, kept = SyscallTracer.collect, []
    def keeping(tracer):
        traced = collect(tracer)
        kept.append(traced and traced.effects)
        return traced
    SyscallTracer.collect, sys.effects = keeping, kept
keep_effects()
"""


@pytest.fixture(scope="module")
def mounted(program):
    """A prefix for commands: tracefs is mounted for them alone."""
    prefix = [program("unshare"), *MOUNT]
    if subprocess.run([*prefix, "true"], capture_output=True).returncode:
        pytest.skip("this user cannot mount tracefs in a private namespace")
    return prefix


@pytest.fixture(scope="module")
def privileged_kernel(mounted):
    with Kernel(mounted) as kernel:
        kernel.ok(KEEP_EFFECTS)
        yield kernel


@pytest.fixture
def kernel(privileged_kernel, tmp_path):
    privileged_kernel.reset(tmp_path)
    use(privileged_kernel, "perf")
    return privileged_kernel


def use(kernel, backend):
    kernel.ok(f"os.environ['PERFNB_SYSCALLS'] = {backend!r}")


def trace_of(reply):
    return reply.measurement.variants[0].first_syscalls


def calls(reply, name):
    return {row.line: row.calls for row in trace_of(reply).rows if row.syscall == name}


def steady(trace, without=()):
    rows = {
        (row.line, row.syscall): (row.calls, row.errors, row.bytes, row.importing, row.unsteady)
        for row in trace.rows
        if row.syscall not in UNSTEADY and row.syscall not in without
    }
    habits = trace.habits
    return rows, habits.small_reads, habits.small_writes, habits.opens, habits.missing, habits.processes


def under_both(kernel, cell, before="", flags="--trace syscalls --max-time 50ms"):
    replies = []
    for backend in ("ptrace", "perf"):
        use(kernel, backend)
        kernel.ok(f"{before}\nsys.effects.clear()")
        replies.append(kernel.ok(f"%%perfcheck {flags}\n{textwrap.dedent(cell).strip()}"))
        replies[-1].effects = list(kernel.value("sys.effects[0]"))
        assert (trace_of(replies[-1]).backend, trace_of(replies[-1]).lost_events) == (backend, 0)
    return replies


LINES = """
def twice(n):
    for _ in range(n):
        os.getppid()
        os.getppid()
def lazily():
    for _ in range(200): yield os.getppid()
for i in range(9000):
    os.getppid()
    if i % 1000 == 999: os.getppid()
twice(100); os.getppid()
for _ in lazily(): elsewhere()
[os.getppid() for _ in range(70)]
elsewhere()
try: twice(None)
except TypeError: os.getppid()
"""
FILES = f"""
with open("data", "wb", buffering=0) as f:
    for _ in range(200): f.write(b"0123456789")
    for _ in range(50): f.write(bytes(600))
with open("data", "rb", buffering=0) as f:
    while f.read(70): f.tell()
    for _ in range(99):
        with contextlib.suppress(OSError): os.write(f.fileno(), b"x")
for _ in range(99): os.stat("data")
for _ in range(9): os.path.exists("missing")
{BURST}
os.rename("data", "moved")
{BURST}
os.remove("moved")
pass  # a last expression runs apart, which ends a burst
"""
OLD_DESCRIPTORS = f"""
{BURST}
for _ in range(20): os.write(w, b"x"); os.read(r, 1)
os.lseek(fd, 0, 1)
os.lseek(fd, 1, 0)
os.close(fd)
pass
"""
THREADS = """
def work():
    for _ in range(99): os.getppid()
threads = [threading.Thread(target=work) for _ in range(4)]
for t in threads: t.start()
for _ in range(999): os.getuid()
for t in threads: t.join()
"""
FORK = f"""
{BURST}
if os.fork() == 0:
    for _ in range(200):
        os.getuid()
        os.getuid()
    os._exit(0)
os.wait();
"""
POOL = """
from concurrent.futures import {0}
def work(n):
    for _ in range(n): os.getuid()
if 'pool' not in dir(): pool = {0}(2)
list(pool.map(work, [1, 1]))
"""
NEW_MODULE = f"""
open('late.py', 'w').write('import os\\n{BURST}\\nopen("log", "w").close()')
sys.path.insert(0, os.getcwd()); sys.dont_write_bytecode = True
import importlib; importlib.invalidate_caches(); import late; del sys.modules['late']
"""
DATABASE = (
    "import sqlite3; db = sqlite3.connect('d'); db.execute('create table if not exists t (x)'); db.close()"
)
THREAD_CALLS = ("exit", "gettid", "rseq", "rt_sigprocmask", "set_robust_list")  # on whichever line is current
THEN_EXEC = f"import os\n{BURST}\nos.execv('/bin/true', ['true'])"
# name: (before, cell, part of the reason to run once, calls that depend on timing)
CELLS = {
    "lines": ("def elsewhere(): os.getppid()", LINES, None, ()),
    "files": ("import contextlib", FILES, "line 14 deleted", ()),
    "plain reads": (
        "open('a', 'w').write('x' * 300)",
        "with open('a', 'rb', buffering=0) as f:\n    while f.read(1): pass",
        None,
        (),
    ),
    "a database": (DATABASE, f"{BURST}\nos.close(os.open('d', os.O_RDWR | os.O_CREAT))\npass", None, ()),
    "first write in a burst": (
        "open('a', 'w').close()",
        f"fd = os.open('a', os.O_WRONLY)\n{BURST}\nos.write(fd, b'x')\nos.close(fd)",
        "line 4 wrote",
        (),
    ),
    "a memory map": (
        "import mmap; open('a', 'w').write('x')",
        f"fd = os.open('a', os.O_RDWR)\n{BURST}\nmmap.mmap(fd, 1).close()\nos.close(fd)",
        "line 4 mapped",
        (),
    ),
    "old descriptors": (
        "r, w = os.pipe(); open('a', 'w').write('xy'); fd = os.open('a', os.O_RDONLY)",
        OLD_DESCRIPTORS,
        "line 5 moved the position",
        (),
    ),
    "printing": ("", f"{BURST}\nprint('x', end='')\n{BURST}", None, ("getpid", "poll", "write", "read")),
    "a program": (
        "",
        f"{BURST}\nos.system('dd if=/dev/zero of=out bs=1 count=1000 status=none')\npass",
        "started the program",
        ("rt_sigreturn", "wait4"),
    ),
    "subprocess": (
        "import subprocess",
        f"{BURST}\nsubprocess.run(['true'])\npass",
        "started the program",
        (),
    ),
    "a program that runs another": (
        "",
        f"os.spawnl(os.P_WAIT, sys.executable, sys.executable, '-S', '-c', {THEN_EXEC!r})",
        "line 2 started the program /bin/true",
        THREAD_CALLS,
    ),
    "a fork": ("", FORK, "started a process", THREAD_CALLS),
    "threads": ("", THREADS, None, (*THREAD_CALLS, "openat", "read", "close")),
    "a thread pool": (
        POOL.format("ThreadPoolExecutor"),
        f"{BURST}\nlist(pool.map(work, [99] * 4));",
        None,
        ("clone3", *THREAD_CALLS),
    ),
    "a first import": (NEW_MODULE, f"{BURST}\nimport late\n{BURST}", None, ("getdents64",)),
    "awaiting": (
        "",
        f"{BURST}\nawait asyncio.sleep(0)\n{BURST}",
        None,
        ("epoll_wait", "epoll_ctl", "poll", "getpid"),
    ),
}


@pytest.mark.parametrize(("before", "cell", "reason", "timed"), CELLS.values(), ids=CELLS)
def test_both_see_the_same(kernel, before, cell, reason, timed):
    stopped, streamed = under_both(kernel, cell, before)
    assert trace_of(stopped).streamed == 0 < trace_of(streamed).streamed
    for ours, theirs in zip(*(steady(trace_of(reply), timed) for reply in (streamed, stopped)), strict=True):
        assert ours == theirs
    assert streamed.effects == stopped.effects
    assert reason in " ".join(streamed.effects) if reason else not streamed.effects
    assert ("--repeat" in streamed.ran_once) == bool(reason)
    assert kernel.value("sys.gettrace(), int(__import__('signal').getsignal(23))") == (None, 0)


def test_a_process_pool_that_was_running(kernel):
    replies = under_both(
        kernel, f"{BURST}\nlist(pool.map(work, [99] * 4));", POOL.format("ProcessPoolExecutor")
    )
    kernel.ok("pool.shutdown()")
    assert [(calls(reply, "getuid"), reply.effects) for reply in replies] == [({3: 396}, [])] * 2


def test_the_network(kernel):
    with socket.create_server(("127.0.0.1", 0)) as server:

        def serve():
            for _ in range(2):
                with server.accept()[0] as link:
                    while link.recv(4096):
                        pass

        threading.Thread(target=serve, daemon=True).start()
        cell = f"""
            link = socket.socket()
            {BURST}
            link.connect({server.getsockname()})
            for _ in range(200): link.send(b"secret")
            link.close()
            """
        stopped, streamed = under_both(kernel, cell, "import socket")
    assert steady(trace_of(streamed)) == steady(trace_of(stopped))
    assert streamed.effects == stopped.effects == ["line 4 used the network"]
    assert trace_of(streamed).streamed > 400
    assert "secret" not in repr(trace_of(streamed))


def test_an_empty_cell_makes_none(kernel):
    trace = trace_of(kernel.ok("%%perfcheck --once\npass"))
    assert (trace.backend, trace.total) == ("perf", 0)


def test_waits_and_fresh_memory_are_noted(kernel):
    cell = f"import mmap\n{BURST}\ntime.sleep(0.05)\nfor _ in range(50): mmap.mmap(-1, 12288).close()"
    for reply in under_both(kernel, cell, "import mmap", "--once --trace syscalls"):
        habits = trace_of(reply).habits
        (wait,) = [wait for wait in habits.waits if wait.line == 4]
        assert (wait.subject, wait.count, wait.amount > 4e7) == ("clock_nanosleep", 1, True)
        assert [(each.count, each.amount) for each in habits.mappings if each.line == 5] == [(50, 50 * 12288)]


def test_the_limit_is_the_same(kernel):
    for reply in under_both(kernel, "for n in range(20_000): os.getppid()", flags="--trace-limit 5000"):
        assert (
            4990 <= calls(reply, "getppid")[2] <= trace_of(reply).total <= 5000
        )  # futex calls use up a little
        assert "limit of 5,000" in reply.ran_once
    assert kernel.value("n, sys.gettrace()") == (19_999, None)


BLOCKED = "signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGURG, signal.SIGCHLD])"
UNBLOCKED = BLOCKED.replace("SIG_BLOCK", "SIG_UNBLOCK")


def test_what_cannot_be_known_means_one_run(kernel):
    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind(("127.0.0.1", 0))
        kernel.ok("import socket")
        cell = f"with socket.socket(type=2) as s:\n    {BURST}\n    s.sendto(b'x', {server.getsockname()})"
        assert "line 4 may have had a side effect" in kernel.ok(f"%%perfcheck\n{cell}").ran_once
    reply = kernel.ok(f"%%perfcheck\n{BURST}\nwith open('new', 'a'): pass")
    assert "line 3 may have created" in reply.ran_once


def test_a_cell_that_blocks_the_signal_hides_nothing(kernel):
    kernel.ok("import signal; open('a', 'w').close()")
    reply = kernel.ok(f"%%perfcheck\n{BURST}\n{BLOCKED}\nos.remove('a')\ntime.sleep(0.1)")
    kernel.ok(UNBLOCKED)
    assert "may have had a side effect" in reply.ran_once or "deleted" in reply.ran_once
    assert (calls(reply, "getppid"), sum(calls(reply, "clock_nanosleep").values())) == ({2: 300}, 1)


def test_lost_events_make_lower_bounds(kernel):
    """With the signal blocked and the helper paused, nothing empties the ring."""
    kernel.ok("import psutil, signal")
    cell = f"""
        %%perfcheck --budget syscalls<1e6
        (helper,) = [child.pid for child in psutil.Process().children() if "helper" in child.cmdline()[-2]]
        for _ in range(9000): os.getppid()
        {BLOCKED}; os.kill(helper, signal.SIGSTOP)
        for _ in range(12_000): os.getuid()
        os.kill(helper, signal.SIGCONT); {UNBLOCKED};
        """
    for _ in range(3):  # the helper may catch the thread before it is paused, and then loses nothing
        rescue = threading.Timer(5, lambda: [psutil.Process(pid).resume() for pid in kernel.tracers()])
        rescue.start()
        reply = kernel.run(cell)
        rescue.cancel()
        if trace_of(reply).lost_events:
            break
    trace = trace_of(reply)
    missing = 12_000 - calls(reply, "getuid")[5]
    assert 2 * missing <= trace.lost_events <= 2 * missing + 20
    assert f"lost {trace.lost_events:,} events" in reply.ran_once
    assert reply.report.status == "unmeasured"


def test_a_debugger_keeps_its_trace_function(kernel):
    kernel.ok("def mine(*_): pass")
    reply = kernel.ok(
        f"%%perfcheck --once\n{BURST}\nsys.settrace(mine)\n{BURST}\nkept = sys.gettrace() is mine"
    )
    kernel.ok("sys.settrace(None)")
    assert (calls(reply, "getppid"), kernel.value("kept")) == ({2: 300, 4: 300}, True)


def test_computing_after_a_burst_is_not_logged(kernel):
    kernel.ok("def spin():\n    for _ in range(3_000_000): pass\n    return sys.gettrace() is None")
    reply = kernel.ok(f"%%perfcheck --once\n{BURST}\nfree = spin()")
    assert (trace_of(reply).streamed > 0, kernel.value("free")) == (True, True)


def test_a_functions_variables_go_when_it_returns(kernel):
    kernel.ok("import gc\nclass Held:\n    def __del__(self): os.getuid()\ngc.disable()")
    reply = kernel.ok(f"%%perfcheck --once\ndef work():\n    held = Held()\n    {BURST}\nwork()\npass")
    kernel.ok("gc.enable()")
    assert (calls(reply, "getuid"), trace_of(reply).streamed > 0) == ({5: 1}, True)


ENDLESS = """
%%perfcheck --trace-limit 1e9 --budget syscalls<5
n = 0
fd = os.open('started', os.O_WRONLY | os.O_CREAT, 0o600)
while not os.fstat(fd).st_mode & 0o100:
    n += 1
    if n == 20_000: os.write(fd, b'x')
os.close(fd)
"""


@pytest.mark.parametrize("fault", ["interrupt", "helper killed"])
def test_the_kernel_survives_a_fault_in_a_burst(kernel, tmp_path, fault):
    started, request = tmp_path / "started", kernel.send(ENDLESS)
    wait_until(lambda: started.exists() and started.stat().st_size)
    if fault == "interrupt":
        kernel.manager.interrupt_kernel()
        assert kernel.wait(request).error == "KeyboardInterrupt"
    else:
        (helper,) = kernel.tracers()
        assert psutil.Process(helper).ppid() == kernel.process.pid
        psutil.Process(helper).kill()
        started.chmod(0o700)
        assert "helper died" in kernel.wait(request).report.findings["message"][0]
    assert kernel.value("n >= 20_000, sys.gettrace()") == (True, None)
    kernel.assert_nothing_left()


def test_goldens_pass_under_the_other_back_end(kernel):
    kernel.ok("open('a', 'w').write('x' * 500)")
    cell = (
        "%%perfcheck {} --max-time 0.3s\nwith open('a', 'rb', buffering=0) as f:\n    while f.read(1): pass"
    )
    for maker, checker in (("ptrace", "perf"), ("perf", "ptrace")):
        use(kernel, maker)
        kernel.ok(cell.format(f"{maker} --trace syscalls --update-golden"))
        use(kernel, checker)
        findings = kernel.ok(cell.format(f"{maker} --trace syscalls")).report.findings
        assert findings.set_index("rule")["status"]["golden"] == "pass"


def test_by_default_the_tracepoints_open_once_they_pay(kernel):
    use(kernel, "auto")
    few, many = (kernel.ok(f"%%perfcheck --once\nfor _ in range({n}): os.getppid()") for n in (99, 40_000))
    assert (trace_of(few).backend, trace_of(many).backend) == ("ptrace", "perf")
    assert (calls(many, "getppid"), trace_of(many).streamed > 0) == ({2: 40_000}, True)


def test_many_checks_leave_nothing(kernel):
    def held():
        return kernel.process.num_fds(), kernel.process.num_threads(), kernel.process.children(recursive=True)

    def holders():
        """They are no children, and are known by the mount namespace, which is this kernel's alone."""
        return [pid for pid in psutil.pids() if namespace(pid) == namespace(kernel.process.pid)]

    def namespace(pid):
        try:
            return os.readlink(f"/proc/{pid}/ns/mnt")
        except OSError:
            return None

    before = held()
    for backend in ("perf", "ptrace"):
        use(kernel, backend)
        kernel.ok(
            f"import perfnb\nfor _ in range(8):\n    with perfnb.record(trace='syscalls'):\n        {BURST}"
        )
    wait_until(lambda: held()[0] <= before[0])
    assert held()[1:] == before[1:]
    wait_until(lambda: holders() == [kernel.process.pid])


def test_a_command(mounted, tmp_path):
    command = ["dd", "if=/dev/zero", "of=/dev/null", "bs=1", "count=1000", "status=none"]
    variants = []
    for backend in ("ptrace", "perf"):
        run = [*mounted, sys.executable, "-m", "perfnb", "run", "-o", "out.json", "--", *command]
        env = os.environ | {"PERFNB_SYSCALLS": backend}
        subprocess.run(run, env=env, cwd=tmp_path, check=True, capture_output=True)
        variants.append(perfnb.load(tmp_path / "out.json").evidence.checks[0].measurement.variants[0])
    stopped, streamed = (variant.first_syscalls for variant in variants)
    assert steady(streamed) == steady(stopped)
    assert (streamed.backend, streamed.streamed > 1800) == ("perf", True)
    assert not variants[1].memory.lower_bound


RECORD = """
import os, perfnb
with perfnb.record() as recording:
    for _ in range(9000): os.getppid()
measurement = recording.report.evidence.checks[0].measurement
trace = measurement.variants[0].first_syscalls
print(measurement.unmeasured.get("syscalls") or (trace.backend, trace.by_name()["getppid"]))
"""


@pytest.mark.parametrize(("capability", "backend"), [(",+perfmon", "perf"), ("", "ptrace")])
def test_a_user_who_is_not_root(mounted, program, capability, backend):
    if not capability and int(Path("/proc/sys/kernel/perf_event_paranoid").read_text()) < 2:
        pytest.skip("here everyone may use the tracepoints")
    caps = [f"--{kind}-caps=+dac_override{capability}" for kind in ("inh", "ambient")]
    user = [program("setpriv"), "--reuid=65534", "--regid=65534", "--clear-groups", *caps]
    env = os.environ | {"PERFNB_SYSCALLS": "auto"}
    said = subprocess.check_output([*mounted, *user, sys.executable, "-B", "-c", RECORD], env=env, text=True)
    assert said == f"({backend!r}, 9000)\n"


@pytest.mark.parametrize("backend", ["auto", "perf"])
def test_where_perf_event_open_is_fatal(mounted, backend):
    deny = [sys.executable, str(Path(__file__).with_name("deny_perf_events.py"))]
    env = os.environ | {"PERFNB_SYSCALLS": backend}
    said = subprocess.check_output([*mounted, *deny, sys.executable, "-c", RECORD], env=env, text=True)
    assert ("('ptrace', 9000)" if backend == "auto" else "PERFNB_SYSCALLS=perf, but the tracepoints") in said


@pytest.mark.parametrize(
    ("wish", "said"),
    [("perf", "PERFNB_SYSCALLS=perf, but tracefs is not mounted"), ("ebpf", "must be auto, perf or ptrace")],
)
def test_a_wish_that_cannot_be_met_is_named(monkeypatch, wish, said):
    monkeypatch.setenv("PERFNB_SYSCALLS", wish)
    monkeypatch.setattr("perfnb.collect.syscalls.backends.read_text", lambda _: "")
    with perfnb.record() as recording:
        pass
    assert said in recording.report.evidence.checks[0].measurement.unmeasured["syscalls"]
