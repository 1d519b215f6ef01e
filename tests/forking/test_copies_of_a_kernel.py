"""Copies of a real ipykernel."""

import pytest
from kernel_driver import Kernel, has_ended, wait_until

SETUP = """
    from perfnb.forking.confinement import confine
    from perfnb.forking.copy import CopyFailed, ForkedCopy
    from perfnb.forking.threads import ThreadWatch, has_native_workers
"""


@pytest.mark.parametrize("confined", [False, True])
def test_the_notebook_is_untouched_by_the_worst_that_a_copy_does(kernel, confined):
    kernel.ok(SETUP)
    reply = kernel.ok(f"""
        import fcntl, logging, mmap, socket
        file = open("file", "w+b", buffering=0)
        file.write(b"abcdef"), file.seek(2), fcntl.flock(file, fcntl.LOCK_EX)
        shared, (near, far), (source, sink) = mmap.mmap(file.fileno(), 0), socket.socketpair(), os.pipe()
        far.send(b"kept"), os.write(sink, b"kept")
        deeds = [
            "print('x', flush=True); display('x'); logging.warning('x'); os.write(1, b'x')",
            "file.read()", "shared[:2] = b'xx'; shared.flush()", "fcntl.flock(file, fcntl.LOCK_UN)",
            "file.write(b'x')", "file.truncate(0)", "near.recv(9)", "near.shutdown(2)", "os.read(source, 9)",
            "os.write(sink, b'x')", "os.closerange(0, 2000)", "sys.exit()",
        ]

        def handler(deed):
            if {confined}:
                confine()
            exec(deed)

        survived = []
        for deed in deeds:
            try:
                with ForkedCopy(handler) as copy:
                    survived.append(copy.call(deed, 60) or deed)
            except CopyFailed:
                pass
    """)
    assert reply.outputs == []
    assert kernel.value("survived == deeds[:4]")
    left = kernel.value("file.read(), shared[:], near.recv(9), near.send(b'x'), os.read(source, 9)")
    assert left == (b"cdef", b"abcdef", b"kept", 1, b"kept")
    assert kernel.run("fcntl.flock(open('file'), fcntl.LOCK_EX | fcntl.LOCK_NB)").error == "BlockingIOError"
    kernel.ok("os.close(source), os.close(sink)")


def test_an_interrupt_kills_the_copy_that_is_called_and_spares_an_idle_one(kernel, tmp_path):
    kernel.ok(SETUP)
    before = set(kernel.process.children())
    kernel.ok("idle = ForkedCopy(abs)")
    request = kernel.send("ForkedCopy(lambda _: open('begun', 'w') and time.sleep(100)).call(None)")
    wait_until((tmp_path / "begun").exists)
    kernel.manager.interrupt_kernel()
    assert kernel.wait(request).error == "KeyboardInterrupt"
    assert kernel.value("idle.call(-1), idle.close()") == (1, None)
    assert set(kernel.process.children()) <= before


def test_the_kernels_own_threads_do_not_count_and_a_killed_kernel_leaves_no_copy():
    with Kernel(env={"OPENBLAS_NUM_THREADS": "1"}) as kernel:
        kernel.ok(SETUP)
        kernel.ok("""
            watch, began = ThreadWatch(), time.perf_counter()
            for number in range(100):
                print(number, flush=True)
            used = watch.stop(time.perf_counter() - began)
        """)
        assert kernel.value("used, has_native_workers()") == (False, False)
        kernel.send("ForkedCopy(lambda _: ForkedCopy(time.sleep).call(100)).call(None)")
        wait_until(lambda: len(kernel.process.children(recursive=True)) == 2)
        copies = kernel.process.children(recursive=True)
        kernel.process.kill()
        wait_until(lambda: all(map(has_ended, copies)), 20)
