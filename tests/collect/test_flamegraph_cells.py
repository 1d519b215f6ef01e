"""Flamegraphs of real cells, by the real py-spy. Shares have wide margins, since samples are random."""

import json
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import psutil
import pytest
from kernel_driver import SUPPORT, Kernel, wait_until

import perfnb

SPIN = "def spin(n):\n    for _ in range(n):\n        pass\n"
QUICK = "--flamegraph --trace none --max-time 0.6s"

pytestmark = pytest.mark.usefixtures("tracing")


def lines_of(profile):
    """The samples under each line of the cell, in order."""
    lines = {}
    for path, running, waiting in profile.stacks():
        if path[0].kind == "checked":
            found = lines.setdefault(path[0].line, SimpleNamespace(line=path[0].line, running=0, waiting=0))
            found.running += running
            found.waiting += waiting
    return [lines[line] for line in sorted(lines)]


def profile_of(reply, index=-1):
    profile = reply.measurement.variants[index].profile
    assert profile, reply.measurement.unmeasured
    return profile


def samplers(kernel):
    found = []
    for child in kernel.process.children(recursive=True):
        with suppress(psutil.Error):
            found += [child] * (child.name() == "py-spy")
    return found


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def wait_for_samplers(kernel):
    wait_until(lambda: len(samplers(kernel)) == 2)
    return samplers(kernel)


def test_a_split_of_three_to_one_shows_with_no_kernel_frame(kernel):
    kernel.ok(f"{SPIN}def heavy():\n    spin(300_000)\ndef light():\n    spin(100_000)")
    reply = kernel.ok("%%perfcheck --flamegraph --export f.svg --export f.speedscope.json\nheavy()\nlight()")
    stacks = reply.report.stacks
    heavy, light = (
        stacks["samples"][stacks["stack"].str.contains(name)].sum() for name in ("heavy", "light")
    )
    assert heavy + light >= 60
    assert 0.58 < heavy / (heavy + light) < 0.9
    profile = profile_of(reply)
    assert {frame.function for frame in profile.frames} <= {"<module>", "heavy", "light", "spin"}
    assert all(frame.file.startswith("In[") for frame in profile.frames)
    assert profile.runs > 1
    assert stacks["waiting"].sum() < 0.2 * stacks["samples"].sum()
    assert "perfnb-flame" in reply.card["text/html"]
    assert "heavy" in "".join(ElementTree.parse(Path(kernel.process.cwd(), "f.svg")).getroot().itertext())
    assert json.loads(Path(kernel.process.cwd(), "f.speedscope.json").read_text())["profiles"]
    kernel.assert_nothing_left()


def test_syscalls_stacks_and_time_have_a_pass_each(kernel):
    """Every run notes who is watching it, in a place that restoring does not reach."""
    kernel.ok("""
        import functools
        @functools.cache
        def note(traced, sampled): pass
        def look():
            def read(path):
                with open(path) as file:
                    return file.read()
            def children(pid):
                return read(f"/proc/{pid}/task/{pid}/children").split()
            traced = "TracerPid:\\t0" not in read("/proc/thread-self/status")
            note(traced, any(map(children, children(os.getpid()))))
    """)
    if not Path(f"/proc/{kernel.process.pid}/task/{kernel.process.pid}/children").exists():
        pytest.skip("this Linux does not list children")
    reply = kernel.ok("%%perfcheck --flamegraph --trace syscalls --max-time 1s\nlook()\nsum(range(10**6))")
    assert reply.report.metrics["syscalls.openat"].iloc[0] >= 2
    assert len(reply.report.samples) > 0
    assert profile_of(reply).samples > 0
    kernel.ok("before = note.cache_info()\nnote(True, False), note(False, False), note(False, True)")
    assert kernel.value("before.currsize, note.cache_info().currsize") == (3, 3)


def test_a_kernel_that_strace_holds_says_so(program):
    with Kernel([program("strace"), "-o", "/dev/null", "-e", "trace=none", "-D"]) as kernel:
        reply = kernel.ok("%%perfcheck --flamegraph\nsum(range(10**4))")
    assert "another tracer (strace" in reply.measurement.unmeasured["flamegraph"]
    assert (reply.report.status, reply.ran_once) == ("pass", "")
    assert reply.report.stacks.empty


def test_native_frames_where_ptrace_is_denied():
    with Kernel([sys.executable, str(SUPPORT / "deny_ptrace.py"), "errno"]) as kernel:
        reply = kernel.ok("%%perfcheck --native --once\ntotal = sum(range(10**6))")
        assert "seccomp" in reply.measurement.unmeasured["flamegraph"]
        assert kernel.value("total") == sum(range(10**6))
        kernel.assert_nothing_left()


def test_many_parked_threads(kernel):
    kernel.ok("""
        gate = threading.Event()
        def park():
            gate.wait()
        threads = [threading.Thread(target=park if n % 2 else gate.wait, daemon=True) for n in range(150)]
        for thread in threads:
            thread.start()
    """)
    try:
        began = time.monotonic()
        reply = kernel.ok("%%perfcheck --flamegraph --trace none --max-time 1.5s\nsum(range(10**7))")
        assert time.monotonic() - began < 60
    finally:
        kernel.ok("gate.set()\nfor thread in threads: thread.join()")
    profile = profile_of(reply)
    assert [frame.source for frame in profile.frames] == ["sum(range(10**7))"]
    assert f"{profile.samples} sample" in reply.card["text/html"]
    assert "Overhead: py-spy used" in reply.card["text/html"]


@pytest.mark.parametrize("wait", ["time.sleep(0.3)", "select.select([], [], [], 0.3)"])
def test_running_is_apart_from_waiting(kernel, wait):
    kernel.ok("import select")
    reply = kernel.ok(f"%%perfcheck --flamegraph --once\nsum(range(2 * 10**7))\n{wait}")
    summing, sleeping = lines_of(profile_of(reply))
    assert (summing.line, sleeping.line) == (2, 3)
    assert summing.running > 2 * summing.waiting
    assert sleeping.waiting > 2 * sleeping.running
    assert set(reply.report.stacks["thread"]) == {"main"}


def test_frames_show_cell_line_and_source_and_goldens_outlive_the_kernel(kernel, tmp_path):
    define, cell = "def square_all(n):\n    return [i * i for i in range(n)]", "square_all(1000);"
    flags = "squares --flamegraph --trace syscalls --max-time 0.6s"
    kernel.ok(define)
    kernel.ok(f"%%perfcheck {flags} --update-golden\n{cell}")
    with Kernel() as fresh:
        fresh.reset(tmp_path)
        number = fresh.ok(define).content["execution_count"]
        reply = fresh.ok(f"%%perfcheck {flags}\n{cell}")
    assert reply.report.findings.set_index("rule")["status"]["golden"] == "pass"
    seen = {(frame.function, frame.file, frame.line, frame.source) for frame in profile_of(reply).frames}
    assert ("square_all", f"In[{number}]", 2, "return [i * i for i in range(n)]") in seen
    assert ("<module>", f"In[{number + 1}]", 2, cell) in seen
    assert "ipykernel" not in str(seen)


def test_printing_stays_with_the_line_that_printed(kernel):
    reply = kernel.ok("%%perfcheck --flamegraph --once\nfor _ in range(3000): print()")
    assert [frame.kind for frame in profile_of(reply).frames] == ["checked"]


def test_workers_are_in_and_idle_ones_out(kernel):
    kernel.ok(f"""{SPIN}
from concurrent.futures import ThreadPoolExecutor
pool, idle = ThreadPoolExecutor(2, "busy"), ThreadPoolExecutor(2, "idle")
idle.submit(int).result()
def own():
    spin(400_000)""")
    cell = "list(pool.map(spin, [400_000] * 2))\nt = threading.Thread(target=own)\nt.start()\nt.join()"
    stacks = kernel.ok(f"%%perfcheck --flamegraph --once\nfor _ in range(20): exec({cell!r})").report.stacks
    kernel.ok("pool.shutdown(), idle.shutdown()")
    workers = stacks[stacks["thread"] != "main"]
    assert "idle" not in set(workers["thread"])
    assert workers["stack"][workers["thread"] == "busy"].str.startswith("spin (In[").any()
    assert workers["stack"].str.startswith("own (In[").any()
    assert not workers["stack"].str.contains("_bootstrap|_worker").any()


def test_every_sampled_run_has_fresh_inputs_and_restoring_is_not_counted(kernel):
    kernel.ok("v = np.random.default_rng(1).random(300_000)\nfirst = v[0]\nlog = []")
    reply = kernel.ok(f"%%perfcheck {QUICK}\nassert v[0] == first and not log\nlog.append(1)\nv.sort()")
    profile = profile_of(reply)
    assert profile.runs > 1
    assert {frame.file[:3] for frame in profile.frames} == {"In["}
    assert kernel.value("log, bool(v[0] < v[1] < v[2])") == ([1], True)


def test_an_await_is_waiting_on_its_own_line(kernel):
    kernel.ok(f"{SPIN}async def task():\n    spin(8_000_000)")
    cell = "await asyncio.sleep(0.2)\nawait asyncio.gather(task())\ndone = True"
    reply = kernel.ok(f"%%perfcheck --flamegraph --once\n{cell}")
    sleeping = lines_of(profile_of(reply))[0]
    assert sleeping.line == 2
    assert sleeping.waiting > sleeping.running
    assert reply.report.stacks["stack"].str.startswith("other asyncio tasks;task (In[").any()
    assert kernel.value("done") is True
    assert (
        kernel.run("%%perfcheck --flamegraph --once\nawait asyncio.sleep(0)\n1 / 0").error
        == "ZeroDivisionError"
    )
    kernel.assert_nothing_left()


def test_native_frames(kernel):
    kernel.ok("v = np.random.default_rng(1).random(10**6)\ngate = threading.Event()")
    kernel.ok("parked = threading.Thread(target=lambda: gate.wait())\nparked.start()")
    cell = "for _ in range(8): np.sort(v, kind='stable')\ntime.sleep(0.5)"
    reply = kernel.ok(f"%%perfcheck --native --once\n{cell}")
    kernel.ok("gate.set(), parked.join()")
    profile = profile_of(reply)
    assert any(frame.kind == "native" and "multiarray" in frame.file for frame in profile.frames)
    assert all(path[0].kind == "checked" for path, _, _ in profile.stacks())
    assert lines_of(profile)[-1].waiting > lines_of(profile)[-1].running
    kernel.assert_nothing_left()


@pytest.mark.parametrize(
    ("flags", "missing", "cause"),
    [
        ("", "flamegraph", "cannot run together with py-spy; add --once"),
        ("--once --budget syscalls<99", "flamegraph", "syscall tracing, which syscalls<99 needs"),
        ("--once --native --budget time<9s", "flamegraph", "--native would slow"),
        ("--once", "syscalls", "used for the flamegraph"),
    ],
)
def test_a_cell_with_side_effects_runs_once_and_names_its_tracer(kernel, tmp_path, flags, missing, cause):
    cell = "with open('log', 'a') as f:\n    f.write('x')\ntime.sleep(0.2)"
    reply = kernel.ok(f"%%perfcheck --flamegraph {flags}\n{cell}")
    assert (tmp_path / "log").read_text() == "x"
    assert cause in reply.measurement.unmeasured[missing]
    assert cause in " ".join(reply.card["text/plain"].split())
    variant = reply.measurement.variants[0]
    assert (variant.profile is None, variant.first_syscalls is None) == (
        missing != "syscalls",
        missing == "syscalls",
    )


def test_a_cell_too_slow_to_time_again_is_still_sampled(kernel):
    kernel.ok("log = []")
    reply = kernel.ok("%%perfcheck --flamegraph\nlog.append(1)\nprint('hello')\ntime.sleep(2.05)")
    assert "over the limit" in reply.ran_once
    assert (profile_of(reply).runs, reply.printed, kernel.value("log")) == (1, "hello\n", [1])
    assert reply.measurement.variants[0].first_syscalls


@pytest.mark.parametrize("victim", ["py-spy", "supervisor"])
def test_the_cell_outlives_its_sampler(kernel, tmp_path, victim):
    cell = "open('begun', 'w').close()\nwhile not os.path.exists('go'): time.sleep(0.01)\ndone = True"
    request = kernel.send(f"%%perfcheck --native --once\n{cell}")
    wait_until((tmp_path / "begun").exists)
    spies = wait_for_samplers(kernel)
    (spies[0] if victim == "py-spy" else spies[0].parent()).send_signal(signal.SIGKILL)
    (tmp_path / "go").touch()
    reply = kernel.wait(request)
    assert "killed" in reply.measurement.unmeasured["flamegraph"]
    assert (reply.status, kernel.value("done")) == ("ok", True)
    wait_until(lambda: all(map(is_gone, spies)))
    kernel.assert_nothing_left()


@pytest.mark.parametrize("flags", ["--flamegraph", "--native --once"])
def test_an_interrupt_leaves_no_sampler(kernel, flags):
    kernel.ok("log = []")
    request = kernel.send(
        f"%%perfcheck {flags}\nlog.append(1)\ntime.sleep({30 if 'once' in flags else 0.01})"
    )
    spies = wait_for_samplers(kernel)
    time.sleep(0.5)
    kernel.manager.interrupt_kernel()
    reply = kernel.wait(request)
    assert reply.error == "KeyboardInterrupt"
    assert all(map(is_gone, spies))
    kernel.assert_nothing_left()
    if flags == "--flamegraph":
        assert kernel.value("log") == [1]
        assert len(reply.report.samples) > 0
        assert "interrupted" in reply.measurement.unmeasured["flamegraph"]


def test_a_killed_kernel_leaves_no_sampler():
    with Kernel() as kernel:
        kernel.send("%%perfcheck --native --once\ntime.sleep(60)")
        spies = wait_for_samplers(kernel)
        spies.append(spies[0].parent())
        kernel.process.kill()
        wait_until(lambda: all(map(is_gone, spies)))


def test_the_configs_switch_and_folder(kernel, tmp_path):
    (tmp_path / "perfnb.toml").write_text('[profiling]\nenable_flamegraphs = true\nflamegraph_dir = "out"\n')
    cell = "# variant: old\ntime.sleep(0.02)\n# variant: new\ntime.sleep(0.01)"
    reply = kernel.ok(f"%%perfcheck v1.2 --max-time 1s --export r.json\n{cell}")
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["v1.2.speedscope.json", "v1.2.svg"]
    assert "What changed from old to new" in (tmp_path / "out/v1.2.svg").read_text()
    assert any("out/v1.2.svg" in note for note in reply.measurement.notes)
    assert set(perfnb.load(tmp_path / "r.json").stacks["variant"]) == {"old", "new"}
    once = kernel.ok("%%perfcheck --once\nos.getppid()")
    assert once.report.metrics["syscalls"].iloc[0] == 1
    assert "the only run was used for syscall tracing" in once.measurement.unmeasured["flamegraph"]
