"""%%perftune in a real kernel."""

import signal

import pytest
from kernel_driver import Kernel, wait_until


@pytest.fixture
def kernel(kernel, tmp_path):
    kernel.ok(f"os.environ['PERFNB_CACHE_DIR'] = {str(tmp_path / 'cache')!r}")
    return kernel


def statuses(reply):
    return list(reply.report.trials["status"])


def test_scenario_8_tuning_never_corrupts_its_input(kernel):
    kernel.ok("acc = np.ones(4096); same = acc")
    cell = """
        %%perftune scale BLOCK=[64, 512] -o report
        for i in range(0, 4096, BLOCK):
            acc[i:i+BLOCK] *= 3
        """
    reply = kernel.ok(cell)
    assert kernel.value("set(acc.tolist()), acc is same, BLOCK, i") == ({3}, True, 512, 3584)
    assert kernel.value("report.best") == reply.report.best == {"BLOCK": 512}
    assert statuses(reply) == ["ok", "ok"] and "BLOCK=512" in reply.card["text/plain"]
    again = kernel.ok(cell)
    assert "From the cache" in " ".join(again.measurement.notes) and kernel.value("set(acc.tolist())") == {9}
    kernel.assert_nothing_left()


def test_only_the_winners_run_shows_and_the_progress_bar_is_replaced(kernel):
    reply = kernel.ok("""
        %%perftune pause=[0.03, 0.001] --budget time<20ms  # a comment
        print("set up", pause)
        # timed
        print("ran", pause)
        time.sleep(pause)
        6 * 7
        """)
    assert (reply.printed, reply.values) == ("set up 0.001\nran 0.001\n", ["42"])
    assert len(reply.of_type("display_data")) == 1 and "<progress" not in reply.card["text/html"]
    assert any("<progress" in old["text/html"] and "leads" in old["text/plain"] for old in reply.updates)
    assert not reply.of_type("comm_open")
    assert "budget time<20ms" in list(reply.report.findings["rule"])


def test_sizes_tiles_and_parameters_are_no_results(kernel):
    kernel.ok("x = np.arange(4096.0)")
    reply = kernel.ok("""
        %%perftune B=[64, 512, 1000] --no-cache
        blocks = len(x) // B
        total = 0.0
        for k in range(blocks):
            tile = x[k * B : (k + 1) * B]
            total += tile.sum()
        """)
    assert statuses(reply) == ["ok", "ok", "wrong"] and reply.report.trials["reason"][2].startswith(
        "total differs"
    )


def test_a_setting_beside_the_result_is_no_check(kernel):
    kernel.ok("u = np.arange(100.0)")
    cell = "%%perftune steps=[4000, 1]\ndt = 0.1\nfor _ in range(steps):\n  new = u * dt + 1\n  u = new"
    assert statuses(kernel.ok(cell)) == ["ok", "wrong"]
    report = kernel.ok("%%perftune k=[100, 1]\nn = len(u)\n_sorted = np.sort(u[: min(n, k)])").report
    assert report.best is None and "nothing to compare" in report.findings["message"][0]


def test_running_the_cell_again_hands_no_answer_on(kernel):
    kernel.ok("x = np.arange(1.0, 999); out = np.zeros_like(x)\ndef double():\n  if not skip: out[:] = 2 * x")
    for _ in range(2):
        assert statuses(kernel.ok("%%perftune skip=[False, True] --fresh\ndouble()")) == ["ok", "wrong"]
        assert statuses(kernel.ok("%%perftune skip=[False, True]\nif not skip: y = 2 * x")) == ["ok", "wrong"]


def test_the_reference_the_validator_and_constraints(kernel):
    kernel.ok("limit = 6")
    cell = "%%perftune a=range(1, 5) b=[1, 2] --where a * b <= limit {}\ntotal = a if b == 1 else 3"
    frame = kernel.ok(cell.format("--validate total == 3")).report.trials
    assert len(frame) == 7 and set(frame.query("status == 'wrong'")["a"]) == {1, 2, 4}
    frame = kernel.ok(cell.format("--reference a=9,b=2")).report.trials
    assert frame.loc[0, ["a", "reference"]].tolist() == [9, True] and (frame["status"] == "ok").sum() == 5


def test_a_cell_that_awaits(kernel):
    reply = kernel.ok("%%perftune ms=[4, 0]\nawait asyncio.sleep(ms / 1000)\nready = True")
    assert reply.report.best == {"ms": 0} and kernel.value("ready")


def test_a_cell_with_a_side_effect_runs_once(kernel, tmp_path, tracing):
    reply = kernel.ok("%%perftune n=range(50)\nwith open('log', 'a') as f: f.write(str(n))\ndone = n")
    assert (tmp_path / "log").read_text() == "0" and kernel.value("done") == 0
    assert (reply.report.best, reply.report.status) == (None, "unmeasured")


def test_if_all_fail_the_cell_fails_and_the_notebook_is_as_it_was(kernel):
    kernel.ok("y = 'old'")
    reply = kernel.run("%%perftune n=[1, 2]\ny = n\nraise ValueError(f'bad {n}')")
    assert reply.error == "TuningError" and "bad 2" in reply.content["evalue"]
    assert statuses(reply) == ["error", "error"] and kernel.value("y, 'n' in globals()") == ("old", False)


def test_an_interrupt_keeps_the_leader(kernel, tmp_path):
    kernel.ok("acc = np.ones(8)")
    request = kernel.send("%%perftune n=range(4000)\nacc *= 3\ntime.sleep(0.001 + n / 1e9)")
    wait_until(lambda: any('"seconds"' in path.read_text() for path in tmp_path.glob("cache/*/[!.]*.json")))
    kernel.process.send_signal(signal.SIGINT)
    reply = kernel.wait(request)
    assert reply.error == "KeyboardInterrupt" and reply.measurement.interrupted
    assert kernel.value("set(acc.tolist()), n") == ({3}, reply.report.best["n"])
    kernel.assert_nothing_left()


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("%%perftune\nx = 1", "needs a parameter"),
        ("%%perftune n=[1] --frsh\nx = n", "did you mean '--fresh'"),
        ("%%perftune n=[fast]\nx = n", "put text in quotes"),
        ("%%perftune n=[1\nx = n", "brackets"),
        ("%%perftune BLOK=[1]\nx = BLOCK", "never reads the parameter BLOK"),
        ("%%perftune n=[1]\nn = 4\nx = n", "overwrites the parameter n"),
        ("%%perftune n=[1] --compare z\nx = n", "no such variable"),
        ("%%perftune n=[1]\n# variant: a\nx = n\n# variant: b\nx = n", "does not take variant markers"),
    ],
)
def test_mistakes_are_named(kernel, cell, message):
    reply = kernel.run(cell)
    assert reply.error == "UsageError" and message in reply.content["evalue"]
    assert kernel.value("'x' in globals()") is False


@pytest.mark.parametrize("has_device", [False, True])
def test_a_cell_goes_to_a_process_pool_with_the_functions_that_it_calls(kernel, has_device, request):
    if has_device:  # a forked worker inherits it, and must not wait for it
        request.getfixturevalue("wgpu_adapter")
        kernel = Kernel().__enter__()
        request.addfinalizer(kernel.__exit__)
        kernel.ok("import wgpu; wgpu.utils.get_default_device().queue.submit([])")
    kernel.ok("""
        from concurrent.futures import ProcessPoolExecutor
        pool = ProcessPoolExecutor(1)
        acc = np.ones(4096)
        def scale():
            for i in range(0, 4096 // BLOCK * BLOCK, BLOCK):
                acc[i:i+BLOCK] *= 3
        """)
    try:
        reply = kernel.ok("%%perftune BLOCK=[16, 1024, 3000] --executor pool\nscale()")
    finally:
        kernel.ok("pool.shutdown()")
    assert statuses(reply) == ["ok", "ok", "wrong"] and reply.report.best == {"BLOCK": 1024}
    assert kernel.value("set(acc.tolist())") == {3}
