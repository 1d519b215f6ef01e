"""What a person sees when they use the magic."""

import json
import random
import time

import pytest
from kernel_driver import wait_until

import perfnb

FAST_AND_SLOW = """
    %%perfcheck totals {flags}
    data = list(range(20_000))
    print("set-up")
    # variant: loop
    print("loop")
    out = 0
    for item in data: out += item
    only_loop = 1
    # variant: formula
    print("formula")
    out = len(data) * (len(data) - 1) // 2
"""


def test_a_comparison_end_to_end(kernel):
    reply = kernel.ok(FAST_AND_SLOW.format(flags="--budget time<5s -o report"))
    comparison = reply.report.comparisons.loc["formula"]
    assert (comparison["verdict"], comparison["outputs"]) == ("faster", "equal")
    assert comparison["low"] <= comparison["ratio"] <= comparison["high"] < 0.5
    assert reply.printed == "set-up\nformula\n"
    assert len(reply.of_type("display_data")) == 1
    assert set(reply.card) == {"text/plain", "text/html", "application/vnd.perfnb.v1+json"}
    assert reply.card["text/plain"].startswith("PASS  totals: formula is")
    assert kernel.value("report.status, [n in globals() for n in ('only_loop', 'item')]") == (
        "pass",
        [False] * 2,
    )
    assert list(reply.report.findings["variant"]) == ["formula"]


def test_the_first_run_is_a_plain_cell(kernel):
    kernel.ok("import logging, warnings; log = logging.Logger('x'); log.addHandler(logging.StreamHandler())")
    reply = kernel.ok("""
        %%perfcheck
        print('printed'); log.warning('logged'); warnings.warn('warned'); display('shown')
        n = 3
        squares = [i * n for i in range(n)]
        def uses_global(): return n
        class Point: pass
        squares
        """)
    assert not reply.ran_once
    assert [reply.printed.count(word) for word in ("printed\n", "logged\n", "UserWarning: warned")] == [
        1,
        1,
        1,
    ]
    assert len(reply.of_type("display_data")) == 2
    assert reply.values == ["[0, 3, 6]"]
    assert kernel.value("_ is squares, uses_global(), Point.__module__") == (True, 3, "__main__")


@pytest.mark.parametrize(
    ("cell", "values"),
    [
        ("%%perfcheck\n1 + 1;", []),
        ("%%perfcheck\n1 + 1  # not hidden;", ["2"]),
        ("%%perfcheck\n    x = 2\n    x", ["2"]),
        ("%%perfcheck\n'''\n# variant: in a string\n'''", [repr("\n# variant: in a string\n")]),
        ("%perfcheck {'a': 1}['a']", ["1"]),
        ("%perfcheck --once --budget time<9s -1 + 3", ["2"]),
        ("x = %perfcheck 6 * 7\nx", ["42"]),
        ("%perfcheck await asyncio.sleep(0, 5)", ["5"]),
        ("%%perfcheck\nawait asyncio.sleep(0, 5)", ["5"]),
        ("def f(k):\n    x = %perfcheck [k for _ in 'a']\n    return x\nf(2)", ["[2]"]),
        ("%%perfcheck\n'doc'\nfrom __future__ import division\n1", ["1"]),
    ],
)
def test_the_last_value(kernel, cell, values):
    reply = kernel.ok(cell)
    assert (reply.values, reply.report.status) == (values, "pass")


@pytest.mark.parametrize(
    ("setting", "values"), [("all", ["1", "2"]), ("last_expr_or_assign", ["3"]), ("none", [])]
)
def test_the_shells_display_setting_holds(kernel, setting, values):
    kernel.ok(f"get_ipython().ast_node_interactivity = {setting!r}")
    reply = kernel.run("%%perfcheck\n1\n2\nx = 3")
    kernel.ok("get_ipython().ast_node_interactivity = 'last_expr'")
    assert reply.values == values


@pytest.mark.parametrize("opening", ["x = 1", "await asyncio.sleep(0)"])
def test_a_traceback_shows_the_users_line_only(kernel, opening):
    reply = kernel.run(f"%%perfcheck\n{opening}\nkept = 1\n1 / 0\nlost = 1")
    assert reply.error == "ZeroDivisionError"
    assert "----> 4 1 / 0" in reply.traceback
    if kernel.value("__import__('IPython').version_info[0]") >= 8:  # before, it named the cell's file
        assert f"In[{reply.content['execution_count']}], line 4" in reply.traceback
    assert not any(word in reply.traceback for word in ("perfnb", "run_cell_magic", "run_awaiting", "During"))
    assert kernel.value("kept, 'lost' in globals(), 'showtraceback' in vars(get_ipython())") == (
        1,
        False,
        False,
    )
    kernel.assert_nothing_left()


@pytest.mark.parametrize(
    ("code", "error"),
    [("next(iter(()))", "StopIteration"), ("sys.exit(3)", "SystemExit"), ("x = = 1", "SyntaxError")],
)
def test_unusual_errors_keep_their_type(kernel, code, error):
    reply = kernel.run(f"%%perfcheck\n{code}")
    assert reply.error == error
    assert "perfnb" not in reply.traceback
    assert error != "SyntaxError" or "line 2" in reply.traceback


def test_a_variant_that_raises_started_from_the_same_state(kernel):
    kernel.ok("v = [3, 1, 2]")
    assert kernel.run("%%perfcheck\n# variant: a\nv.sort()\n# variant: b\nv.nope").error == "AttributeError"
    assert kernel.value("v") == [3, 1, 2]


@pytest.mark.parametrize(
    ("flags", "body", "message"),
    [
        ("--budjet time<1s", "", "did you mean '--budget'?"),
        ("--budget tmie<1s", "", "did you mean 'time'?"),
        ("--budget syscalls.mmpa<1", "", "did you mean 'syscalls.mmap'?"),
        ("--budget time<5MB", "", "wrong unit 'MB'"),
        ("--expect fastr", "", "did you mean 'faster'?"),
        ("--expect faster", "", "needs a baseline"),
        ("--vs nobody", "", "no cell of that name has run"),
        ("--export report.pdf", "", "cannot tell a format"),
        ("--compare rann", "", "did you mean 'ran'?"),
        ("", "# variant: a\n1\n# variant: a\n2", "duplicate variant 'a', on lines 3 and 5"),
        ("", "# variant: a\n# variant: b\n2", "variant 'a' on line 3 is empty"),
        *(
            ("", f"{typo}\n1\n# variant: b\n2", f"{typo!r} on line 3 is not a valid variant marker")
            for typo in ("# varaint: a", "#variant a", "# Variants: a", "# variant 1: loop", "# variant=a")
        ),
        ("", "# variant: a\n1\n# varient: b\n2", "'# varient: b' on line 5 is not a valid variant marker"),
        ("", "# variant a\n1\n# variant b\n2", "'# variant a' on line 3 is not a valid variant marker"),
        ("", "# variant:\n1", "has no name"),
        ("", "if 1:\n    # variant: a\n    1", "inside a statement"),
    ],
)
def test_bad_input_gets_one_line_before_anything_runs(kernel, flags, body, message):
    reply = kernel.run(f"%%perfcheck {flags}\nran = True\n{body}")
    assert (reply.error, len(reply.traceback.splitlines())) == ("UsageError", 1)
    assert message in reply.traceback
    assert kernel.value("'ran' in globals()") is False


def test_a_failure_shows_the_card_and_then_raises(kernel):
    reply = kernel.run("%%perfcheck --budget time<1ns -o report\nx = sum(range(99))")
    assert [output["type"] for output in reply.outputs] == ["display_data", "error"]
    assert reply.traceback.startswith("PerfCheckFailed: cell")
    assert kernel.value("x, report.status, isinstance(sys.last_value, AssertionError)") == (
        4851,
        "fail",
        True,
    )
    assert kernel.ok("%%perfcheck --budget time<1ns --warn\nx = 1").report.status == "fail"


def test_a_wrong_rewrite_fails_however_fast(kernel):
    reply = kernel.run(FAST_AND_SLOW.format(flags="--expect faster").replace("// 2", "// 3"))
    assert reply.error == "PerfCheckFailed"
    assert reply.report.comparisons.loc["formula", ["verdict", "outputs"]].tolist() == ["faster", "different"]
    assert "out is 133326666, not 199990000" in reply.traceback
    assert "--compare" in reply.traceback


@pytest.mark.parametrize(
    ("flags", "a", "b", "outputs"),
    [
        ("", "v.sort()", "v[:] = sorted(v)", "equal"),
        ("", "v.sort()", "v = sorted(v)", "equal"),
        ("", "v.sort()", "sorted(v)", "different"),
        ("", "v.sort(); len(v)", "v.reverse(); len(v)", "different"),
        ("", "tmp = 1; out = 5; out", "tmp = 2; out = 5; out", "equal"),
        ("", "tmp = 1; out = 5", "tmp = 2; out = 5", "different"),
        ("", "_tmp = 1; out = 5", "_tmp = 2; out = 5", "equal"),
        ("--compare out", "tmp = 1; out = 5", "tmp = 2; out = 5", "equal"),
        ("", "for i in range(3): out = 5", "for i in range(9): out = 5", "equal"),
        ("", "f = lambda: 1; out = f()", "f = lambda: 2 - 1; out = f()", "equal"),
        ("", "out = 1; print(out)", "out = 2; print(out)", "different"),
        ("", "x = 1", "y = 1", "unchecked"),
        ("", "out = (i for i in v)", "out = iter(v)", "unchecked"),
        ("--no-compare", "out = 1", "out = 2", "unchecked"),
        ("--rtol 0.1", "out = 1.0", "out = 1.05", "equal"),
        ("--atol 0.01", "out = 1.0", "out = 1.05", "different"),
        ("", "out = np.random.rand(3), random.random()", "out = np.random.rand(3), random.random()", "equal"),
        ("", "a.sort(); out = a[:2]", "a[:] = np.sort(a); out = a[:2].copy()", "equal"),
        ("", "a *= 2; a[:1]", "a += a; a[0] = 0; a[:1]", "different"),
    ],
)
def test_what_counts_as_a_result(kernel, flags, a, b, outputs):
    kernel.ok("v = [3, 1, 2]; a = np.array(v)")
    reply = kernel.ok(f"%%perfcheck --warn --once {flags}\n# variant: a\n{a}\n# variant: b\n{b}")
    assert reply.report.comparisons.loc["b", "outputs"] == outputs


def test_vs_reruns_the_earlier_cell_on_todays_variables(kernel):
    kernel.ok("n = 10")
    kernel.ok("%%perfcheck old\ndata = list(range(n))\n# variant: sum\nout = sum(data)\nmarker = n")
    kernel.ok("n = 50_000")
    reply = kernel.ok("%%perfcheck new --vs old\nout = n * (n - 1) // 2")
    assert list(reply.report.metrics.index) == ["old", "new"]
    assert reply.report.comparisons.loc["new", ["verdict", "outputs"]].tolist() == ["faster", "equal"]
    assert kernel.value("marker, len(data)") == (10, 10)
    again = kernel.ok("%%perfcheck new --vs new --once\nout = (n - 1) * n // 2")
    assert list(again.report.metrics.index) == ["new (earlier)", "new"]
    assert "did you mean 'old'?" in kernel.run("%%perfcheck --vs olb\n1").traceback


def test_vs_repeats_no_side_effect(kernel, tmp_path):
    kernel.ok("%%perfcheck writer\nout = open('a', 'a').write('x')")
    reply = kernel.ok("%%perfcheck --vs writer --expect faster\nout = 1")
    assert (reply.report.status, (tmp_path / "a").read_text()) == ("unmeasured", "x")
    kernel.ok("%%perfcheck prepared\nopen('b', 'a').write('x')\n# variant: pure\nout = 1")
    reply = kernel.ok("%%perfcheck new --vs prepared --once\nout = 1")
    assert (reply.report.comparisons.loc["new", "outputs"], (tmp_path / "b").read_text()) == ("equal", "x")


def test_vs_never_costs_this_cell_its_run(kernel):
    kernel.ok("data = [1, 2]")
    kernel.ok("%%perfcheck old\nout = sum(data)")
    kernel.ok("data = iter([1, 2])")
    assert "an iterator" in repr(kernel.ok("%%perfcheck --vs old --max-time 1s\nout = sum(data)").report)
    kernel.ok("del data")
    assert "NameError" in kernel.ok("%%perfcheck --vs old\nagain = out").report.findings["message"][0]
    assert kernel.value("again") == 3


def test_vs_an_awaiting_cell(kernel):
    kernel.ok("%%perfcheck slow\nout = await asyncio.sleep(0.005, 1)")
    assert (
        kernel.ok("%%perfcheck quick --vs slow\nout = 1").report.comparisons.loc["quick", "verdict"]
        == "faster"
    )


def test_a_cell_that_raises_says_that_its_export_was_not_written(kernel, tmp_path):
    (tmp_path / "r.json").write_text("old")
    reply = kernel.run("%%perfcheck --export r.json\n1 / 0")
    said = reply.of_type("display_data")[-1]["data"]["text/plain"]
    assert said.startswith(f"{tmp_path / 'r.json'} was not written") and "an older one" in said
    assert (reply.error, (tmp_path / "r.json").read_text()) == ("ZeroDivisionError", "old")


def test_perfreport_exports_the_latest_run_of_every_check_with_the_ranking(kernel, tmp_path):
    kernel.ok("__import__('perfnb.api.history').api.history._runs.clear()")
    assert "no check has run" in kernel.run("%perfreport --export all.html").content["evalue"]
    for line in ("first --budget time<9s", "second", "first --budget time<1ns"):
        kernel.run(f"%%perfcheck {line} --once\nx = 1")
    (said,) = kernel.ok("%perfreport --export all.json").outputs
    assert said["data"]["text/plain"] == f"Saved {tmp_path / 'all.json'}"
    checks = perfnb.load(tmp_path / "all.json").checks
    assert [each.name for each in checks] == ["second", "first"] and checks[1].status != "pass"
    for cell in ("%perfwatch on", "watched = 1", "%perfwatch off"):
        kernel.ok(cell)
    kernel.ok("%perfreport --export all.html --export all.md --export all.xml")
    both = perfnb.load(tmp_path / "all.html")
    assert (len(both.checks), list(both.cells["source"])) == (2, ["watched = 1"])
    for text in (repr(both), (tmp_path / "all.md").read_text()):
        assert "first" in text and "watched = 1" in text
    assert (tmp_path / "all.xml").read_text().count("<testcase") == 2


def test_export_quiet_and_expansion(kernel, tmp_path):
    kernel.ok("limit = '9s'")
    reply = kernel.ok(
        "%%perfcheck 'a b' --quiet --budget time<{limit} --export r.json --export=r.html\nx = 1"
    )
    said = [output["data"]["text/plain"] for output in reply.outputs]
    assert said == [f"Saved {tmp_path / name}" for name in ("r.json", "r.html")]
    report = perfnb.load(tmp_path / "r.json")
    assert (report.name, report.findings["limit"][0]) == ("a b", 9.0)
    assert perfnb.load(tmp_path / "r.html") == report


@pytest.mark.parametrize(
    ("magic", "example"), [("perfcheck", "# variant: bincount"), ("perftune", "# timed")]
)
def test_help_has_examples_and_every_flag(kernel, magic, example):
    from perfnb.ipython.flags import MAGIC_OPTIONS

    text = kernel.ok(f"%%{magic}?").content["payload"][0]["data"]["text/plain"]
    assert example in text
    assert [option.name for option in MAGIC_OPTIONS[magic] if f" {option.name} " not in text] == []


def test_a_progress_line_becomes_the_card(kernel):
    reply = kernel.ok(
        "%%perfcheck --no-compare\n# variant: a\ntime.sleep(0.05)\n# variant: b\ntime.sleep(0.1)"
    )
    assert any(update["text/plain"].startswith("perfcheck cell") for update in reply.updates)
    assert [output["type"] for output in reply.outputs] == ["display_data"]
    assert reply.report.comparisons.loc["b", "pairs"] >= 10


def test_the_card_stays_small(kernel):
    reply = kernel.ok("%%perfcheck --margin 0.0001% --max-time 3s\n# variant: a\nx = 1\n# variant: b\nx = 1")
    assert len(json.dumps(reply.card)) < 100_000


def test_an_interrupt_keeps_the_samples_so_far(kernel):
    kernel.ok("jobs = [1, 2, 3]")
    request = kernel.send("""
        %%perfcheck --max-time 5min --margin 0.00001% --trace none -o report
        jobs.pop(); time.sleep(0.01 * random.SystemRandom().random())
        """)
    while "timing:" not in str(kernel.client.get_iopub_msg(timeout=60)["content"].get("data")):
        pass
    kernel.manager.interrupt_kernel()
    assert kernel.client.get_shell_msg(timeout=60)["content"]["ename"] == "KeyboardInterrupt", request
    assert kernel.value("jobs, report.status, len(report.samples) > 0") == ([1, 2], "inconclusive", True)


@pytest.mark.parametrize("pause", ["time.sleep(0.002)", "await asyncio.sleep(0.002)"])
def test_an_interrupt_at_any_stage_leaves_a_whole_state(kernel, tmp_path, tracing, pause):
    moments = random.Random(1)
    for attempt in range(12):
        kernel.ok("v = np.arange(300_000)[::-1].copy(); jobs = [1, 2, 3]; stdout = sys.stdout.write")
        request = kernel.send(f"""
            %%perfcheck --max-time 5min --margin 0.00001% --budget time==2ms --no-compare
            open('started{attempt}', 'w').close()
            # variant: a
            v.sort(); {pause}; jobs.pop()
            # variant: b
            v.sort(); {pause}; jobs.pop()
            """)
        wait_until((tmp_path / f"started{attempt}").exists)
        time.sleep(moments.random() * 0.02 * 1.3**attempt)
        kernel.manager.interrupt_kernel()
        reply = kernel.wait(request)
        assert reply.error in ("KeyboardInterrupt", "CancelledError")
        state = kernel.value("int(v[0]), jobs, bool((np.sort(v) == np.arange(300_000)).all())")
        # Untouched, a real run cut short, or a real run finished. A report means that it finished.
        possible = [(299_999, [1, 2, 3], True), (0, [1, 2, 3], True), (0, [1, 2], True)]
        assert state in (possible[-1:] if reply.of_type("display_data") else possible)
        kernel.assert_nothing_left()


def test_nothing_of_the_users_is_kept(kernel):
    kernel.ok("""
        import gc, weakref
        class Big: pass
        big = Big(); ref = weakref.ref(big); gc.disable()
        def resources():  # IPython's history writer opens and closes files of its own
            links = [os.path.realpath(f'/proc/self/fd/{fd}') for fd in os.listdir('/proc/self/fd')]
            kept = [link for link in links if 'ipython' not in link and not link.split('/')[-1].isdigit()]
            return len(kept), threading.active_count()
        """)
    kernel.ok("%%perfcheck warm\n1;")
    before = kernel.value("resources()")
    kernel.ok("%%perfcheck named -o report --margin 50%\n# variant: a\nbig.x = 1\n# variant: b\nbig.x = 1")
    kernel.ok("del big")
    assert kernel.value("ref() is None, gc.enable(), resources()") == (True, None, before)


def test_comments_that_only_resemble_markers_are_left_alone(kernel):
    comments = "# variance: of x\n# variable x\n# variant calling comes next\n# invariant: x > 0"
    reply = kernel.ok(f"%%perfcheck --once\n{comments}\n# variant: a\nx = 1\n# variant: b\nx = 1")
    assert [each.name for each in reply.measurement.variants] == ["a", "b"]
