"""Side effects happen once, and harmless cells are rerun."""

import pytest

pytestmark = pytest.mark.usefixtures("tracing")


@pytest.mark.parametrize("flags", ["", "--trace none", "--trace memory"])
def test_one_line_is_appended(kernel, tmp_path, flags):
    reply = kernel.ok(f"%%perfcheck {flags}\nwith open('log', 'a') as f:\n    f.write('one line')")
    assert (tmp_path / "log").read_text() == "one line"
    assert "--repeat" in reply.ran_once
    assert reply.report.samples.empty


def test_the_only_run_is_labelled_as_traced(kernel, tmp_path):
    reply = kernel.ok("%%perfcheck\nx = 1\nopen('log', 'a').close()")
    assert f"line 3 wrote {tmp_path}/log" in reply.ran_once
    assert "(traced)" in reply.card["text/plain"]
    assert "tracing added about" in reply.card["text/plain"]


def test_repeat_overrides(kernel, tmp_path):
    reply = kernel.ok("%%perfcheck --repeat\nwith open('log', 'a') as f:\n    f.write('x')")
    assert len((tmp_path / "log").read_text()) > reply.report.samples["runs"].sum() > 0


@pytest.mark.parametrize(
    "cell",
    [
        "db.execute('insert into t values (1)');",
        "insert()",
        "store.add()",
        "holder['db'][0].execute('insert into t values (1)');",
        "cursor.execute('insert into t values (1)');",
        "eval('db').execute('insert into t values (1)');",
    ],
)
def test_one_row_is_inserted(kernel, cell):
    kernel.ok("""
        import sqlite3
        db = sqlite3.connect(':memory:')
        cursor = db.execute('create table t (x)')
        holder = {'db': [db]}
        def insert(): db.execute('insert into t values (1)')
        class Store:
            def add(self): self.link.execute('insert into t values (1)')
        store = Store(); store.link = db
        """)
    reply = kernel.ok(f"%%perfcheck\n{cell}")
    assert "changed a database" in reply.ran_once or reply.measurement.reruns_in == "fresh copies"
    assert kernel.value("db.execute('select count(*) from t').fetchone()") == (1,)


ONCE = {
    "delete": ("open('a', 'w').close()", "os.remove('a')", "deleted", "os.listdir()", []),
    "rename": ("open('a', 'w').close()", "os.rename('a', 'b')", "renamed", "os.listdir()", ["b"]),
    "mkdir": ("", "os.makedirs('d', exist_ok=True)", "created", "os.listdir()", ["d"]),
    "program": ("", "os.system('echo x >> log')", "started the program", "open('log').read()", "x\n"),
    "shell escape": ("", "!echo x >> log", "started the program", "open('log').read()", "x\n"),
    "thread that writes": (
        "def write():\n    with open('log', 'a') as f: f.write('x')",
        "t = threading.Thread(target=write); t.start(); t.join()",
        "wrote",
        "open('log').read()",
        "x",
    ),
    "network": (
        "import socket; server = socket.create_server(('127.0.0.1', 0)); address = server.getsockname()",
        "socket.create_connection(address).close()",
        "used the network",
        "server.close()",
        None,
    ),
    "generator": ("g = (i for i in range(9))", "next(g)", "`g` is a generator", "next(g)", 1),
    "iterator": ("it = iter([1, 2, 3])", "next(it)", "`it` is an iterator", "next(it)", 2),
    "open file": (
        "open('a', 'w').write('1\\n2\\n'); f = open('a')",
        "f.readline()",
        "`f` is an open file",
        "f.readline()",
        "2\n",
    ),
    "raw descriptor": (
        "open('a', 'w').write('12'); fd = os.open('a', os.O_RDONLY)",
        "os.read(fd, 1)",
        "already open",
        "os.read(fd, 1)",
        b"2",
    ),
    "pipe": ("r, w = os.pipe()", "os.write(w, b'x')", "a pipe", "os.read(r, 9)", b"x"),
    "leaked descriptor": ("", "fd = os.open('.', os.O_RDONLY)", "descriptor", "os.close(fd)", None),
    "descriptor that a library leaks": (
        "import socket",
        "socket.socket().detach()",
        "every run leaves a file descriptor open",
        "len(os.listdir('/dev/fd')) < 300",
        True,
    ),
    "memory map": (
        "m = np.memmap('m', 'i4', 'w+', shape=4)[1:]",
        "m += 1",
        "a writable memory map",
        "m.tolist()",
        [1, 1, 1],
    ),
    "hash": (
        "import hashlib; h = hashlib.md5()",
        "h.update(b'a')",
        "cannot be saved",
        "h.digest() == hashlib.md5(b'a').digest()",
        True,
    ),
    "lock left held": ("lock = threading.Lock()", "lock.acquire()", "a lock", "lock.locked()", True),
    "directory": ("os.makedirs('d/d')", "os.chdir('d')", "working directory", "os.listdir()", ["d"]),
    "thread left running": (
        "gate = threading.Event()",
        "t = threading.Thread(target=gate.wait); t.start()",
        "left a thread running",
        "gate.set(), t.join()",
        (None, None),
    ),
    "task left running": (
        "",
        "task = asyncio.ensure_future(asyncio.sleep(60))",
        "asyncio task",
        "task.cancel()",
        True,
    ),
    "temporary folder": (
        "import tempfile; folder = tempfile.TemporaryDirectory(dir='.')",
        "del folder; left = os.listdir()",
        "drops the last reference to `folder`",
        "left",
        [],
    ),
    "scheduled callback": (
        "hits = []",
        "asyncio.get_running_loop().call_later(0.01, hits.append, 1)",
        "call_later",
        "await asyncio.sleep(0.1) or hits",
        [1],
    ),
    "resize": ("a = np.zeros(2)", "a.resize(3)", "resizes the array", "a.shape", (3,)),
}
IN_FRESH_COPIES = ("generator", "iterator", "open file", "hash", "lock left held")


@pytest.mark.parametrize(("before", "cell", "reason", "probe", "expected"), ONCE.values(), ids=ONCE)
def test_runs_once_in_the_kernel_and_says_why(kernel, before, cell, reason, probe, expected):
    kernel.ok(before)
    reply = kernel.ok(f"%%perfcheck\n{cell}")
    in_copies = reply.measurement.reruns_in == "fresh copies"
    assert in_copies == (cell in {ONCE[name][1] for name in IN_FRESH_COPIES})
    assert reason in (reply.measurement.notes[0] if in_copies else reply.ran_once)
    assert kernel.value(probe) == expected


@pytest.mark.parametrize(
    "cell", ["plt.plot([1, 2]);", "pd.Series([1, 2]).plot();", "plt.plot([1]); plt.show()"]
)
def test_a_figure_is_drawn_once(kernel, cell):
    kernel.ok("import matplotlib.pyplot as plt")
    reply = kernel.ok(f"%%perfcheck\n{cell}")
    assert reply.measurement.reruns_in != "kernel"
    assert sum("image/png" in output["data"] for output in reply.of_type("display_data")) == 1


def test_input_is_asked_once(kernel):
    request = kernel.send("%%perfcheck\nanswer = input('name? ')", allow_stdin=True)
    assert kernel.client.get_stdin_msg(timeout=60)["content"]["prompt"] == "name? "
    kernel.client.input("x")
    assert "input()" in kernel.wait(request).ran_once
    assert kernel.value("answer") == "x"


def test_data_that_another_thread_changes_is_left_alone(kernel):
    kernel.ok("""
        events, stop, sent = [], threading.Event(), 0
        def feed():
            global sent
            while not stop.wait(0.001):
                events.append(1); sent += 1
        thread = threading.Thread(target=feed); thread.start()
        """)
    # It runs once, or in fresh copies if the thread happened to rest during the real run.
    reply = kernel.ok("%%perfcheck\nn = len(events)")
    assert reply.measurement.reruns_in in (None, "fresh copies")
    assert "another thread" in " ".join(reply.card["text/plain"].split())
    assert not kernel.ok("%%perfcheck\nsum(range(100))").ran_once
    kernel.ok("stop.set(); thread.join()")
    assert kernel.value("len(events) == sent > 0")


RERUN = {
    "console": ("", "print('a'); print('b', file=sys.stderr, flush=True); os.write(1, b'c')"),
    "device files": ("", "open('/dev/null', 'w').write('x'); open('/dev/urandom', 'rb').read(4)"),
    "reading": ("open('a', 'w').write('x')", "with open('a') as f: text = f.read()"),
    "a file left to a name": ("open('a', 'w').close()", "f = open('a')"),
    "failed delete": ("import contextlib", "with contextlib.suppress(OSError): os.remove('missing')"),
    "reading a database": (
        "import sqlite3; db = sqlite3.connect('d'); db.execute('create table t (x)'); db.close()",
        "db = sqlite3.connect('d'); db.execute('select * from t').fetchall(); db.close()",
    ),
    "first import": (
        'open(\'noisy_import.py\', \'w\').write(\'import os; open("log", "a").write("x"); os.system(":")\')',
        "import noisy_import",
    ),
    "a name that held a generator": ("g = (i for i in range(9))", "g = (i for i in range(9)); sum(g)"),
    "plotting that is switched off": (
        "import matplotlib.pyplot as plt\ndef work(plot=False):\n    if plot: plt.plot([1])",
        "work()",
    ),
    "thread pool": (
        "from concurrent.futures import ThreadPoolExecutor; pool = ThreadPoolExecutor(2)",
        "list(pool.map(abs, range(9)))",
    ),
    "lock": ("lock = threading.Lock()", "with lock: x = 1"),
    "to_thread": ("", "await asyncio.to_thread(sum, [1, 2])"),
    "read-only map": ("np.save('m', np.ones(9)); m = np.load('m.npy', mmap_mode='r')", "m.sum()"),
    "matrix product": ("a = np.ones((300, 300))", "a @ a;"),
}


@pytest.mark.parametrize(("before", "cell"), RERUN.values(), ids=RERUN)
def test_harmless_cells_are_rerun(kernel, before, cell):
    kernel.ok(before)
    reply = kernel.ok(f"%%perfcheck\n{cell}")
    assert reply.ran_once == ""
    assert len(reply.report.samples) > 0


@pytest.mark.parametrize("variants", ["", "# variant: a\nf = open('o'); text = f.read()\n# variant: b\n"])
def test_rebinding_a_name_still_closes_its_file(kernel, variants):
    kernel.ok("f = open('o', 'w'); f.write('hello')")
    kernel.ok(f"%%perfcheck\n{variants}f = open('o'); text = f.read()")
    assert kernel.value("text") == "hello"


def test_a_background_task_keeps_its_voice(kernel):
    kernel.ok("""
        async def tick():
            for n in range(10):
                await asyncio.sleep(0.03); print('tick', file=log)
        log = sys.stdout
        """)
    reply = kernel.ok("""
        %%perfcheck --budget time<9s
        task = asyncio.ensure_future(tick())
        # variant: wait
        await asyncio.sleep(0.1)
        """)
    assert (reply.ran_once, reply.printed.count("tick")) == ("", 10)


def test_state_that_the_baseline_first_imports_is_put_back_and_compared(kernel, tmp_path):
    (tmp_path / "late_state.py").write_text("rows = []")
    variant = "import late_state; late_state.rows.append(1)"
    reply = kernel.ok(f"%%perfcheck --once\n# variant: a\n{variant}\n# variant: b\n{variant}")
    assert (reply.measurement.variants[1].outputs.state, kernel.value("late_state.rows")) == ("equal", [1])


def test_a_change_that_cannot_be_undone_leaves_outputs_unchecked(kernel):
    kernel.ok("g = (i for i in range(9))")
    reply = kernel.ok("%%perfcheck --repeat\n# variant: a\nsum(g)\n# variant: b\nsum(g)")
    assert reply.report.comparisons.loc["b", "outputs"] == "unchecked"
    assert "could not be undone" in " ".join(reply.card["text/plain"].split())


def test_a_rerun_that_takes_another_path_is_the_last(kernel, tmp_path):
    kernel.ok("import functools\n@functools.cache\ndef load(): return 1")
    reply = kernel.ok("%%perfcheck\nif load.cache_info().currsize: open('log', 'a').write('x')\nload()")
    assert "unlike in the first run" in reply.ran_once
    assert (tmp_path / "log").read_text() == "x"


def test_a_library_s_one_survey_of_the_machine_is_no_side_effect(kernel, tracing):
    kernel.ok("""
import sklearn.cluster, sklearn.utils.parallel, joblib.externals.loky.backend.context as loky
loky.physical_cores_cache = sklearn.utils.parallel._threadpool_controller = None
""")
    cell = (
        "from sklearn.utils import parallel as p; p.joblib.cpu_count(True); p._get_threadpool_controller();"
    )
    reply = kernel.ok(f"%%perfcheck --margin 90% --max-time 60s\n{cell}")
    assert reply.measurement.variants[0].first_syscalls.by_name()["execve"] > 0
    assert not reply.ran_once


def test_a_slow_first_import_is_no_reason_to_run_once(kernel, tmp_path, tracing):
    (tmp_path / "slow_start.py").write_text("import time\nfor _ in range(50): time.sleep(0.05)")
    kernel.ok(f"sys.path.append({str(tmp_path)!r})")
    assert kernel.ok("%%perfcheck\nimport slow_start\nx = 1").ran_once == ""
    assert "over the limit" in kernel.ok("%%perfcheck\nfor _ in range(42): time.sleep(0.05)").ran_once


def test_reading_an_open_font_is_no_side_effect(kernel, tracing):
    kernel.ok("from matplotlib.textpath import TextPath; TextPath((0, 0), 'a')")
    assert kernel.ok("%%perfcheck\npath = TextPath((0, 0), 'qwerty')").ran_once == ""
