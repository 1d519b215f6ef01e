"""A disk that is full or read-only, and a timing lock that is stale or somebody else's."""

import fcntl
import os
import signal
import subprocess
import sys

import filelock
import pytest
from kernel_driver import Kernel

import perfnb
from perfnb.formats.files import append_whole
from perfnb.render.reasons import explain
from perfnb.timing import lock

NOBODY = 65534
SPOIL = {
    "No space left": "cat /dev/zero > ballast",
    "Read-only file system": "mount -o remount,ro .",
}
CELL = "%%perfcheck job --margin 50% -o report {flags}\nlog.append(1)"
PLAIN = CELL.format(flags="")


@pytest.fixture(scope="module")
def confined_kernel(program):
    """Its mounts are its own, and permission bits hold for it although it is root."""
    prefix = [program("unshare"), "--mount", program("setpriv")]
    prefix += ["--bounding-set=-dac_override,-dac_read_search,-fowner", "--inh-caps=-all"]
    if os.geteuid() or subprocess.run([*prefix, "true"], capture_output=True).returncode:
        pytest.skip("this user cannot make a private mount namespace")
    with Kernel(prefix) as kernel:
        yield kernel


@pytest.fixture
def confined(confined_kernel, tmp_path):
    confined_kernel.reset(tmp_path)
    confined_kernel.ok(f"log = []; os.environ['PERFNB_LOCK'] = {str(tmp_path / 'lock')!r}")
    return confined_kernel


@pytest.mark.parametrize("cause", SPOIL)
def test_a_disk_that_takes_no_more(confined, tmp_path, cause):
    kernel, disk = confined, tmp_path / "disk"
    kernel.ok(f"""
        import pathlib, subprocess, tempfile
        os.mkdir('disk'); subprocess.run('mount -t tmpfs -o size=1m none disk', shell=True, check=True)
        os.chdir('disk')
        os.environ |= dict(PERFNB_CACHE_DIR='{disk}/cache', PERFNB_LOCK='{disk}/lock')
        tempfile.tempdir = '{disk}'
        files = lambda: {{str(p): p.read_bytes() for p in pathlib.Path().rglob('*.json*')}}
        """)
    kernel.ok(CELL.format(flags="--update-golden --export r.json"))
    before = kernel.value("files()")
    kernel.ok(f"os.remove('lock'); subprocess.run({SPOIL[cause]!r}, shell=True, capture_output=True);")

    reply = kernel.run(CELL.format(flags="--update-golden --export r.json --export ../safe.json"))
    assert (reply.error, len(reply.traceback.splitlines())) == ("PerfnbError", 1)
    assert f"cannot write {disk}/r.json: {cause}" in reply.traceback
    assert (reply.report.status, kernel.value("report.status")) == ("unmeasured", "unmeasured")
    assert any(cause in message for message in reply.report.findings["message"])
    assert len(perfnb.load(tmp_path / "safe.json").samples) > 0
    assert any(cause in note for note in reply.measurement.notes) == cause.startswith("Read-only")

    reply = kernel.ok("%%perftune n=[1,2] --max-time 1s --margin 50%\nn; log.append(1)")
    assert any("not cached" in note and cause in note for note in reply.measurement.notes)
    reply = kernel.ok("%%perfcheck --flamegraph --once\nlog.append(1); time.sleep(0.3)")
    assert reply.measurement.variants[0].profile.samples
    assert kernel.value("files(), log") == (before, [1] * 4)
    assert kernel.value("list(map(str, pathlib.Path().rglob('*.perfnb-tmp')))") == []
    kernel.assert_nothing_left()


def test_the_gates_file_never_holds_half_a_record(tmp_path):
    path = tmp_path / "evidence"
    append_whole(path, "first\n")
    code = (
        "import pathlib, resource, sys; from perfnb.formats.files import append_whole\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (10, 10))\n"
        "append_whole(pathlib.Path(sys.argv[1]), 'too long for the limit')"
    )
    done = subprocess.run([sys.executable, "-B", "-c", code, path], capture_output=True, text=True)
    assert f"PerfnbError: cannot write {path}: File too large" in done.stderr
    assert path.read_text() == "first\n"


def test_another_users_lock_is_honoured(confined, tmp_path):
    path = tmp_path / "lock"
    path.write_text("theirs")
    path.chmod(0o644), os.chown(path, NOBODY, NOBODY)
    assert confined.value("os.access('lock', os.W_OK, effective_ids=True)") is False
    with path.open() as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        confined.send("%%perfcheck -o report\nlog.append(1)")
        while "waiting for another" not in str(
            confined.client.get_iopub_msg(timeout=60)["content"].get("data")
        ):
            pass
    notes = confined.value("report.evidence.checks[0].measurement.notes")
    assert [note[:6] for note in notes] == ["Waited"]

    path.chmod(0o600)
    reply = confined.ok(PLAIN)
    assert "without the machine-wide lock" in reply.measurement.notes[0]
    assert "Permission denied" in reply.measurement.notes[0] and len(reply.report.samples) > 0
    assert (confined.value("log"), path.read_text()) == ([1, 1], "theirs")


@pytest.mark.parametrize("kind", ["pipe", "folder", "link"])
def test_something_else_in_the_locks_place(tmp_path, monkeypatch, kind):
    path, target = tmp_path / "lock", tmp_path / "precious"
    target.write_text("kept")
    {"pipe": os.mkfifo, "folder": os.mkdir, "link": lambda path: path.symlink_to(target)}[kind](path)
    monkeypatch.setenv("PERFNB_LOCK", str(path))
    with lock.timing_turn(pytest.fail) as note:
        assert (note is not None) == (kind == "link")
    assert target.read_text() == "kept"


HOLDER = """
import os, sys
from perfnb.timing.lock import timing_turn
with timing_turn(list):
    if not os.fork(): print(flush=True)
    sys.stdin.read()
"""


def test_a_stopped_holder_is_waited_for_once_and_a_dead_one_never(kernel, monkeypatch):
    """The holder has forked, and its child outlives it."""
    with subprocess.Popen([sys.executable, "-c", HOLDER], stdin=-1, stdout=-1) as holder:
        try:
            holder.stdout.readline()
            holder.send_signal(signal.SIGSTOP)
            for patience, said in ((0.1, "lock for"), (3600, "lock since an earlier check")):
                monkeypatch.setattr(lock, "MAX_WAIT_SECONDS", patience)
                with lock.timing_turn(list) as note:
                    assert said in explain(note)
        finally:
            holder.kill(), holder.wait()
        kernel.ok("log = []")
        assert "lock" not in " ".join(kernel.ok(PLAIN).measurement.notes)
        with lock.timing_turn(pytest.fail) as note, pytest.raises(filelock.Timeout):
            assert note is None
            filelock.FileLock(lock.lock_path()).acquire(timeout=0)
