"""The tracepoints give what ptrace gives, on the same cells in one real kernel."""

import os
import pickle
import socket
import subprocess
import sys
import textwrap
import threading
from pathlib import Path

import psutil
import pytest
from kernel_driver import SUPPORT, Kernel, wait_until

import perfnb
from perfnb.cli.doctor import examine

pytestmark = pytest.mark.usefixtures("tracing")

MOUNT = ["--mount", "sh", "-c", 'mount -t tracefs nodev /sys/kernel/tracing && exec "$@"', "sh"]
# What malloc and the GIL ask of the kernel depends on the process's past, not on the cell.
UNSTEADY = {"brk", "futex", "madvise", "mmap", "mprotect", "mremap", "munmap", "sched_yield"}
# Leaves the cell in a burst, so that the next call is first seen by the tracepoints.
BURST = "for _ in range(300): os.getppid()"

MAY_OPEN = """
import ctypes, os, platform, struct
try:
    tracepoint = int(open("/sys/kernel/tracing/events/raw_syscalls/sys_enter/id").read())
except OSError as error:
    raise SystemExit(print(error))
event = struct.pack("IIQQQQQ16x", 2, 64, tracepoint, 1, 1 << 10, 0, 1)
number = {"x86_64": 298, "aarch64": 241}[platform.machine()]
if ctypes.CDLL(None, use_errno=True).syscall(number, event, 0, -1, -1, ctypes.c_long(0)) < 0:
    print(os.strerror(ctypes.get_errno()))
"""
# A report names only the first effect, so all of each run's are kept here.
KEEP_EFFECTS = """
def keep_effects():
    from perfnb.collect.syscalls.tracer import SyscallTracer
    from perfnb.render.reasons import explain
    collect, kept = SyscallTracer.collect, []
    def keeping(tracer):
        traced = collect(tracer)
        kept.append(traced and list(map(explain, traced.effects)))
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
    # Not through the tracer, whose own faults must fail the tests.
    if refusal := subprocess.check_output([*prefix, sys.executable, "-c", MAY_OPEN], text=True).strip():
        pytest.skip(f"the tracepoints cannot be opened: {refusal}")
    return prefix


@pytest.fixture(scope="module")
def privileged_kernel(mounted):
    with Kernel(mounted) as kernel:
        kernel.ok(KEEP_EFFECTS)
        yield kernel


@pytest.fixture
def kernel(privileged_kernel, tmp_path):
    privileged_kernel.reset(tmp_path)
    privileged_kernel.ok("import signal; os.environ['PERFNB_SYSCALLS'] = 'perf'")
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
    io_patterns = trace.io_patterns
    return (
        rows,
        io_patterns.small_reads,
        io_patterns.small_writes,
        io_patterns.opens,
        io_patterns.missing,
        io_patterns.processes,
    )


def under_both(kernel, cell, before="", flags="--trace syscalls --max-time 1ms"):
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
for i in range(6000):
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
ARENA_CALLS = ("openat", "read", "close")  # malloc reads a system setting or two, once, in some thread
THEN_EXEC = f"import os\n{BURST}\nos.execv('/bin/true', ['true'])"
# Linux takes a process's events away when it runs a program with other privileges than its user's.
THEN_SETUID = f"""import os
{BURST}
if os.getuid() == 0: os.setresuid(65534, 0, 0)
os.execv('/bin/dd', 'dd if=/dev/zero of=out bs=1 count=300 status=none'.split())"""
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
        "line 5 moved the file position",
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
    "a program that gains privileges": (
        "open('out', 'w').close()",  # Python may list the folder, which must be the same both times
        f"os.spawnl(os.P_WAIT, sys.executable, sys.executable, '-S', '-c', {THEN_SETUID!r})",
        "line 2 wrote",
        THREAD_CALLS,
    ),
    "a fork": ("", FORK, "started a process", THREAD_CALLS),
    "threads": ("", THREADS, None, (*THREAD_CALLS, *ARENA_CALLS)),
    "a thread pool": (
        POOL.format("ThreadPoolExecutor"),
        f"{BURST}\nlist(pool.map(work, [99] * 4));",
        None,
        ("clone3", *THREAD_CALLS, *ARENA_CALLS),
    ),
    "a first import": (NEW_MODULE, f"{BURST}\nimport late\n{BURST}", None, ("getdents64",)),
    "awaiting": (
        "",
        f"{BURST}\nawait asyncio.sleep(0)\n{BURST}",
        None,
        ("epoll_wait", "epoll_ctl", "poll", "getpid"),
    ),
}


LEFT_BEHIND = (
    "sys.gettrace(), signal.getsignal(signal.SIGURG) == signal.SIG_DFL,"
    " signal.getsignal(signal.SIGINT) is signal.default_int_handler"
)


@pytest.mark.parametrize(("before", "cell", "reason", "timed"), CELLS.values(), ids=CELLS)
def test_both_see_the_same(kernel, before, cell, reason, timed):
    stopped, streamed = under_both(kernel, cell, before)
    assert trace_of(stopped).streamed == 0 < trace_of(streamed).streamed
    for ours, theirs in zip(*(steady(trace_of(reply), timed) for reply in (streamed, stopped)), strict=True):
        assert ours == theirs
    assert streamed.effects == stopped.effects
    assert reason in " ".join(streamed.effects) if reason else not streamed.effects
    assert ("--repeat" in streamed.ran_once) == bool(reason)
    assert kernel.value(LEFT_BEHIND) == (None, True, True)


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


def test_a_rerun_is_streamed_too(kernel):
    (variant,) = kernel.ok(f"%%perfcheck --trace syscalls\n{BURST}").measurement.variants
    for trace in (variant.first_syscalls, variant.syscalls):
        assert (trace.by_name()["getppid"], trace.streamed > 0) == (300, True)
    assert kernel.value(LEFT_BEHIND) == (None, True, True)


def test_an_empty_cell_makes_none(kernel):
    trace = trace_of(kernel.ok("%%perfcheck --once\npass"))
    assert (trace.backend, trace.total) == ("perf", 0)


def test_waits_and_fresh_memory_are_noted(kernel):
    cell = f"import mmap\n{BURST}\ntime.sleep(0.05)\nfor _ in range(50): mmap.mmap(-1, 12288).close()"
    for reply in under_both(kernel, cell, "import mmap", "--once --trace syscalls"):
        io_patterns = trace_of(reply).io_patterns
        (wait,) = [wait for wait in io_patterns.waits if wait.line == 4]
        assert (wait.subject, wait.count, wait.amount > 4e7) == ("clock_nanosleep", 1, True)
        assert [(each.count, each.amount) for each in io_patterns.mappings if each.line == 5] == [
            (50, 50 * 12288)
        ]


def test_the_limit_is_the_same(kernel):
    for reply in under_both(kernel, "for n in range(20_000): os.getppid()", flags="--trace-limit 5000"):
        assert (
            4990 <= calls(reply, "getppid")[2] <= trace_of(reply).total <= 5000
        )  # futex calls use up a little
        assert "limit of 5,000" in trace_of(reply).gap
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


def test_a_write_is_not_credited_to_the_next_file_with_its_number(kernel):
    kernel.ok("open('a', 'w').close()")
    write = "fd = os.open('a', os.O_WRONLY); os.write(fd, b'x'); os.close(fd)"
    cell = f"{BURST}\n{BLOCKED}; {write}; fd = os.open(os.devnull, os.O_WRONLY); {UNBLOCKED}\nos.close(fd)"
    said = kernel.ok(f"%%perfcheck\n{cell}").ran_once
    assert "line 3 may have had a side effect" in said or "line 3 wrote" in said
    assert kernel.value("os.path.getsize('a')") == 1


NATIVE_WAITS = """
import ctypes, select
libc, epoll, room = ctypes.CDLL(None), select.epoll(), bytes(64)
epoll_wait, epoll_pwait = libc.epoll_wait, libc.epoll_pwait
r, w = os.pipe()
def drain():
    select.select([r], [], [])
    time.sleep(0.15)
    with open(r, "rb") as pipe: pipe.read()
"""


@pytest.mark.parametrize(
    ("wait", "result"),
    [
        ("n = epoll_wait(epoll.fileno(), room, 1, 150)", 0),
        ("n = epoll_pwait(epoll.fileno(), room, 1, 150, b'\\xff' * 128)", 0),
        (f"{BLOCKED}; n = os.write(w, bytes(10**6)); {UNBLOCKED}", 10**6),
    ],
    ids=["a wait", "a wait with signals masked", "a long write with signals blocked"],
)
def test_a_burst_breaks_into_no_call(kernel, wait, result):
    kernel.ok(NATIVE_WAITS)
    kernel.ok("reader = threading.Thread(target=drain); reader.start()")
    reply = kernel.ok(f"%%perfcheck --once\n{BURST}\n{wait}\npass")
    kernel.ok("os.close(w); reader.join(); epoll.close()")
    assert (kernel.value("n"), trace_of(reply).streamed > 0) == (result, True)


@pytest.mark.parametrize(("number", "streams"), [("SIGINT", True), ("SIGALRM", False)])
def test_a_signal_that_raises_does_not_skip_an_exit(kernel, number, streams):
    """Indexing `send` leaves the signal pending for the next Python code, which was the trace function."""
    kernel.ok(f"""
        import _thread, collections, functools
        send = collections.defaultdict(functools.partial(_thread.interrupt_main, signal.{number}))
        lock = threading.Lock()
        signal.signal(signal.{number}, signal.default_int_handler)
        """)
    reply = kernel.ok(f"""
        %%perfcheck --once
        try:
            {BURST}
            with lock:
                send[0]
        except KeyboardInterrupt: held = lock.locked()
        """)
    kernel.ok("signal.signal(signal.SIGALRM, signal.SIG_DFL)")
    assert (kernel.value("held"), trace_of(reply).streamed > 0) == (False, streams)


LEAVERS = {
    "an exception": (f"{BURST}\nseen = None\n1 / 0", "seen"),
    "a generator": (f"def lazily(): yield\ng = lazily()\n{BURST}\nnext(g)\npass", "g.gi_frame.f_trace"),
    "a fork": (f"{BURST}\nif os.fork() == 0: child()\nstatus = os.wait()[1]", "status or None"),
    "one that was saved": (
        f"{BURST}\nold = sys.gettrace()\nos.umask(os.umask(0))\n{BURST}\nsys.settrace(old)",
        "old is None or None",
    ),
}


@pytest.mark.parametrize(("cell", "left"), LEAVERS.values(), ids=LEAVERS)
def test_no_trace_function_stays(kernel, cell, left):
    kernel.ok("def child(): os._exit(sys.gettrace() is not None)")
    assert kernel.run(f"%%perfcheck --once\n{cell}").error == ("ZeroDivisionError" if "/" in cell else None)
    assert kernel.value(f"repr({left}), {LEFT_BEHIND}") == ("None", None, True, True)


OVERFLOW = f"""
%%perfcheck --budget syscalls<1e6
{BURST}
{BLOCKED}; os.write(stage, b"x"); os.read(gate, 1); repeat()
os.write(stage, b"x")
"""


def overflow(kernel, folder):
    """With the signal blocked and the helper paused, nothing empties the ring, which loses the end too."""
    stage, is_in = folder / "stage", lambda *states: kernel.process.status() in states
    kernel.ok("stage, gate = os.open('stage', os.O_WRONLY | os.O_CREAT | os.O_TRUNC), os.open('gate', 2)")
    request = kernel.send(OVERFLOW)
    wait_until(lambda: stage.stat().st_size == 1 and is_in(psutil.STATUS_SLEEPING))
    (helper,) = map(psutil.Process, kernel.tracers())
    helper.suspend()
    try:
        wait_until(lambda: helper.status() == psutil.STATUS_STOPPED)
        (folder / "gate").write_text("x")
        wait_until(
            lambda: (
                is_in(psutil.STATUS_TRACING_STOP)
                or (stage.stat().st_size == 2 and is_in(psutil.STATUS_SLEEPING))
            )
        )
    finally:
        helper.resume()
        reply = kernel.wait(request)
        kernel.ok(f"{UNBLOCKED}; os.close(stage); os.close(gate)")
    return reply


def test_lost_events_make_lower_bounds(kernel, tmp_path):
    os.mkfifo(tmp_path / "gate")
    kernel.ok("def repeat():\n    for _ in range(12_000): os.getuid()")
    for _ in range(8):  # the helper may catch the thread before it is paused, and then loses nothing
        if trace_of(reply := overflow(kernel, tmp_path)).lost_events:
            break
    trace = trace_of(reply)
    missing = 12_000 - calls(reply, "getuid")[3]
    own = 1000  # the end's marker is lost too, so perfnb's own calls after the run are among them
    assert 0 < 2 * missing <= trace.lost_events <= 2 * missing + own
    assert f"lost {trace.lost_events:,} events" in trace.gap and reply.ran_once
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
    assert kernel.value(f"n >= 20_000, {LEFT_BEHIND}") == (True, None, True, True)
    kernel.assert_nothing_left()


def test_goldens_pass_under_the_other_back_end(kernel):
    kernel.ok("open('a', 'w').write('x' * 500)")
    cell = "%%perfcheck {} --once\nwith open('a', 'rb', buffering=0) as f:\n    while f.read(1): pass"
    for maker, checker in (("ptrace", "perf"), ("perf", "ptrace")):
        use(kernel, maker)
        kernel.ok(cell.format(f"{maker} --trace syscalls --update-golden"))
        use(kernel, checker)
        findings = kernel.ok(cell.format(f"{maker} --trace syscalls")).report.findings
        assert findings.set_index("rule")["status"]["golden"] == "pass"


PROBE = """
def installed():
    handlers = [signal.getsignal(number) for number in sorted(signal.valid_signals())]
    return sys.gettrace(), sys.getprofile(), handlers[: signal.SIGINT - 1] + handlers[signal.SIGINT :]
def interrupt_handler(): return signal.getsignal(signal.SIGINT)
"""
# Enough calls in a row for "auto" to open the tracepoints.
MANY = "for _ in range(20_000): os.getppid()\nseen.append((installed(), interrupt_handler()))"
LIST_IMPORTS = """
import perfnb.collect.syscalls.link as link
link._PROGRAM = (
    "import sys; log = open('helper-imports', 'a', buffering=1); "
    "sys.addaudithook(lambda event, args: event == 'import' and print(args[0], file=log)); "
) + link._PROGRAM
"""


@pytest.mark.parametrize("backend", [None, "", "ptrace", "perf"])
def test_only_a_user_who_asks_gets_any_of_perf(mounted, tmp_path, monkeypatch, backend):
    monkeypatch.delenv("PERFNB_SYSCALLS", raising=False)
    with Kernel(mounted, {} if backend is None else {"PERFNB_SYSCALLS": backend}) as kernel:
        kernel.ok(f"import signal; os.chdir({str(tmp_path)!r}); seen = []{PROBE}{LIST_IMPORTS}")
        kernel.ok(f"%%perfcheck --once --trace none\n{MANY}")
        reply = kernel.ok(f"%%perfcheck --once --trace syscalls\n{MANY}")
        kernel.ok("(untraced, usual), (traced, handler) = seen")
        changed = kernel.value("traced != untraced, type(handler) is not type(usual)")
        kernel.ok("from perfnb.collect.syscalls.launch import Launch; Launch(99).run('/bin/true', ['true'])")
        in_kernel = kernel.value("list(sys.modules)")
    in_helper = (tmp_path / "helper-imports").read_text().split()
    assert "perfnb.collect.syscalls.ptrace.session" in in_helper
    loaded = [any(".syscalls.perf" in name for name in names) for names in (in_kernel, in_helper)]
    assert [*changed, *loaded] == [backend == "perf"] * 4
    assert (trace_of(reply).backend, calls(reply, "getppid")) == (backend or "ptrace", {2: 20_000})


@pytest.mark.parametrize(
    ("backend", "why"), [("", "they need PERFNB_SYSCALLS=perf"), ("auto", "tracefs is not mounted")]
)
def test_the_doctor_says_why_the_tracepoints_are_unused(monkeypatch, backend, why):
    monkeypatch.setenv("PERFNB_SYSCALLS", backend)
    monkeypatch.setattr("perfnb.collect.syscalls.perf.backend.read_text", lambda _: "")
    assert any(line.startswith(f"tracepoints not used: {why};") for line in examine())


def test_with_auto_the_tracepoints_open_once_they_pay(kernel):
    use(kernel, "auto")
    few, many = (kernel.ok(f"%%perfcheck --once\nfor _ in range({n}): os.getppid()") for n in (99, 80_000))
    assert (trace_of(few).backend, trace_of(many).backend) == ("ptrace", "perf")
    assert (calls(many, "getppid"), trace_of(many).streamed > 0) == ({2: 80_000}, True)


def namespace(pid):
    try:
        return os.readlink(f"/proc/{pid}/ns/mnt")
    except OSError:
        return None


def inhabitants(mounts):
    """Those that hold the tracepoints are no children, and are known by the private mount namespace."""
    return [pid for pid in psutil.pids() if namespace(pid) == mounts]


def test_many_checks_leave_nothing(kernel):
    def held():
        return kernel.process.num_fds(), kernel.process.num_threads(), kernel.process.children(recursive=True)

    before = held()
    for backend in ("perf", "ptrace"):
        use(kernel, backend)
        kernel.ok(
            f"import perfnb\nfor _ in range(3):\n    with perfnb.record(trace='syscalls'):\n        {BURST}"
        )
    wait_until(lambda: held()[0] <= before[0])
    assert held()[1:] == before[1:]
    wait_until(lambda: inhabitants(namespace(kernel.process.pid)) == [kernel.process.pid])


KILLED = """
import os, perfnb
with perfnb.record(trace="syscalls", trace_limit=10**9):
    for _ in range(999): os.getppid()
    os.write(1, b"x")
    while True: os.getppid()
"""


def test_a_process_killed_in_a_burst_leaves_nothing(mounted):
    env = os.environ | {"PERFNB_SYSCALLS": "perf"}
    command = [*mounted, sys.executable, "-c", KILLED]
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE) as victim:
        try:
            assert victim.stdout.read(1) == b"x"
            # Held open, so that no other namespace is given its number.
            with open(f"/proc/{victim.pid}/ns/mnt"):
                mounts = namespace(victim.pid)
                assert len(inhabitants(mounts)) == 3
                victim.kill()
                wait_until(lambda: not inhabitants(mounts))
        finally:
            victim.kill()


COMMAND = """
import os, pickle, sys
from perfnb.checks.command import measure_command
from perfnb.model.options import Options
command, variants = ["dd", "if=/dev/zero", "of=/dev/null", "bs=1", "count=1000", "status=none"], []
for os.environ["PERFNB_SYSCALLS"] in ("ptrace", "perf"):
    variants += measure_command(command, "dd", Options())[0].variants
pickle.dump(variants, sys.stdout.buffer)
"""


def test_a_command(mounted):
    variants = pickle.loads(subprocess.check_output([*mounted, sys.executable, "-c", COMMAND]))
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
    if os.geteuid():
        pytest.skip("only root can become another user")
    if not capability and int(Path("/proc/sys/kernel/perf_event_paranoid").read_text()) < 2:
        pytest.skip("here everyone may use the tracepoints")
    caps = [f"--{kind}-caps=+dac_override{capability}" for kind in ("inh", "ambient")]
    user = [program("setpriv"), "--reuid=65534", "--regid=65534", "--clear-groups", *caps]
    env = os.environ | {"PERFNB_SYSCALLS": "auto"}
    said = subprocess.check_output([*mounted, *user, sys.executable, "-B", "-c", RECORD], env=env, text=True)
    assert said == f"({backend!r}, 9000)\n"


@pytest.mark.parametrize("backend", ["auto", "perf"])
def test_where_perf_event_open_is_fatal(mounted, backend):
    deny = [sys.executable, str(SUPPORT / "deny_perf_events.py")]
    env = os.environ | {"PERFNB_SYSCALLS": backend}
    said = subprocess.check_output([*mounted, *deny, sys.executable, "-c", RECORD], env=env, text=True)
    assert ("('ptrace', 9000)" if backend == "auto" else "PERFNB_SYSCALLS=perf, but the tracepoints") in said


@pytest.mark.parametrize(
    ("wish", "said"),
    [("perf", "PERFNB_SYSCALLS=perf, but tracefs is not mounted"), ("ebpf", "must be auto, perf or ptrace")],
)
def test_a_wish_that_cannot_be_met_is_named(monkeypatch, wish, said):
    monkeypatch.setenv("PERFNB_SYSCALLS", wish)
    monkeypatch.setattr("perfnb.collect.syscalls.perf.backend.read_text", lambda _: "")
    with perfnb.record() as recording:
        pass
    assert said in recording.report.evidence.checks[0].measurement.unmeasured["syscalls"]
