"""Each piece of advice is shown, then followed in a real kernel, and gives what it promised."""

import re
from typing import NamedTuple

import pytest

import perfnb
from perfnb.cli.main import main

QUICK = "--warn --max-time 10s --margin 90%"


class Case(NamedTuple):
    cell: str
    """A magic's line and its cell."""
    advice: str
    followed: str
    """The flags to add, or the whole new cell."""
    promise: str
    """A key of ``PROMISES``."""
    setup: str = ""
    first: str = ""
    """A cell that the advice says to run first."""


def variants(old, new, flags="", setup=""):
    return f"%%perfcheck {QUICK} {flags}\n{setup}\n# variant: a\n{old}\n# variant: b\n{new}"


def finding(check, rule):
    return next((each.status for each in check.findings if rule in each.rule), None)


PROMISES = {
    "reruns": lambda check: bool(check.measurement.samples.runs),
    "reruns in the kernel": lambda check: check.measurement.reruns_in == "kernel",
    "equal results": lambda check: check.comparisons[0].outputs == "equal",
    "no warm cache": lambda check: check.measurement.variants[0].warm_cache is None,
    "results not judged": lambda check: finding(check, "outputs") is None,
    "a flamegraph": lambda check: check.measurement.variants[0].profile is not None,
    "a whole trace": lambda check: check.measurement.variants[0].first_syscalls.gap is None,
    "a judged budget": lambda check: finding(check, "budget") == "pass",
    "a winner": lambda check: check.measurement.tuning.best is not None,
    "no failed trial": lambda check: all(each.status == "ok" for each in check.measurement.tuning.trials),
}
WRITES = "open('log', 'a').write('x')"
SEARCH = "%%perftune n=[1,2] --warn --no-cache --max-time 20s --samples 3 --margin 50%"
CLIPS, CLIPS_TOO = "x[x < 0] = 0", "x[x <= 0] = 0"
GENERATOR = "out = (n for n in range(9))"

CASES = {
    "side effects": Case(f"%%perfcheck {QUICK}\n{WRITES}", "--repeat reruns it", "--repeat", "reruns"),
    "a slow run": Case(
        "%%perfcheck --max-time 10ms\ntime.sleep(0.05)",
        "a larger --max-time allows reruns",
        f"%%perfcheck {QUICK}\ntime.sleep(0.05)",
        "reruns",
    ),
    "large inputs": Case(
        f"%%perfcheck {QUICK} --copy-limit 1kB\nx += 1",
        "raise --copy-limit",
        f"%%perfcheck {QUICK} --copy-limit 100MB\nx += 1",
        "reruns in the kernel",
        "x = np.ones(100_000)",
    ),
    "large read-only inputs": Case(
        f"%%perfcheck {QUICK} --copy-limit 10kB\nx.sum()",
        "make the arrays read-only",
        f"%%perfcheck {QUICK} --copy-limit 10kB\nfrozen.sum()",
        "reruns in the kernel",
        "x, frozen = np.ones(100_000), np.ones(100_000); frozen.flags.writeable = False",
    ),
    "work left running": Case(
        f"%%perfcheck {QUICK}\nt = threading.Thread(target=time.sleep, args=(0.1,)); t.start()",
        "wait for it in the checked code",
        f"%%perfcheck {QUICK}\nt = threading.Thread(target=time.sleep, args=(0.01,)); t.start(); t.join()",
        "reruns",
    ),
    "a difference that is no result": Case(
        variants("out, how = 1, [1]; (out, how)", "out, how = 1, [2]; (out, how)"),
        "--compare NAME",
        "--compare out",
        "equal results",
    ),
    "rounding": Case(variants("1.0", "1.0001"), "--rtol or --atol", "--rtol 1e-3", "equal results"),
    "rounding near zero": Case(variants("0.0", "1e-4"), "--rtol or --atol", "--atol 1e-3", "equal results"),
    "another order": Case(
        variants("[1, 2, 3]", "[3, 1, 2]"), "--ignore order", "--ignore order", "equal results"
    ),
    "no shared result": Case(
        variants("pass", "pass"), "--no-compare to judge speed alone", "--no-compare", "results not judged"
    ),
    "a lazy result": Case(
        variants(GENERATOR, GENERATOR),
        "pass it to list()",
        variants("out = list(n for n in range(9))", "out = list(range(9))"),
        "equal results",
    ),
    "abridged output": Case(
        variants("sys.stdout.write(str(x * 2)); pass", "sys.stdout.write(str(x + x)); pass"),
        "assign the answer to a variable",
        variants("out = x * 2; print(out)", "out = x + x; print(out)"),
        "equal results",
        "x = np.arange(5000)",
    ),
    "an answer that was there before": Case(
        variants(CLIPS, CLIPS_TOO),
        "create `x` in the set-up",
        variants(CLIPS, CLIPS_TOO, setup="x = np.arange(-9, 9)"),
        "equal results",
        "x = np.arange(9)",
    ),
    "a flamegraph of one run": Case(
        f"%%perfcheck {QUICK} --flamegraph\n{WRITES}; time.sleep(0.3)", "add --once", "--once", "a flamegraph"
    ),
    "a cut trace": Case(
        "%%perfcheck --once --trace-limit 10\nfor _ in range(99): os.getppid()",
        "--trace-limit raises it",
        "%%perfcheck --once --trace-limit 1000\nfor _ in range(99): os.getppid()",
        "a whole trace",
    ),
    "a rate without work": Case(
        f"%%perfcheck {QUICK} --budget gflops>0\nsum(range(99))", "--flops", "--flops 99", "a judged budget"
    ),
    "a search with side effects": Case(f"{SEARCH}\n{WRITES}; n > 0", "--repeat", "--repeat", "a winner"),
    "a search with no result": Case(f"{SEARCH}\nassert n", "--no-strict", "--no-strict", "a winner"),
    "a wrong first configuration": Case(
        SEARCH.replace("[1,2]", "[1,2,3,4]") + "\ntime.sleep(0.005 * (n > 1)); out = min(n, 2)",
        "--reference",
        "--reference n=2",
        "a winner",
    ),
    "a wrong first configuration, and a test": Case(
        SEARCH.replace("[1,2]", "[1,2,3,4]") + "\ntime.sleep(0.005 * (n > 1)); out = min(n, 2)",
        "--validate",
        "--validate out == 2",
        "a winner",
    ),
    "a validator with no answer": Case(
        f"{SEARCH} --validate says_nothing\nn > 0",
        "return a bool",
        f"{SEARCH} --validate says_yes\nn > 0",
        "a winner",
        "says_nothing, says_yes = lambda value: None, lambda value: value is True",
    ),
    "a slow trial": Case(
        f"{SEARCH} --trial-timeout 200ms\ntime.sleep(0.4 * (n == 2)); out = 1",
        "--trial-timeout allows more",
        f"{SEARCH} --trial-timeout 1min\ntime.sleep(0.4 * (n == 2)); out = 1",
        "no failed trial",
    ),
    "a baseline with no work left": Case(
        f"%%perfcheck {QUICK} --vs old\n{CLIPS_TOO}",
        "create `x` again first",
        "",
        "equal results",
        f"x = np.arange(-9, 9)\nget_ipython().run_cell_magic('perfcheck', 'old --quiet {QUICK}', {CLIPS!r})",
        "x = np.arange(-9, 9)",
    ),
    "a warm cache": Case(
        f"%%perfcheck {QUICK}\nf(1)",
        "clear the cache in the variant",
        f"%%perfcheck {QUICK}\nf.cache_clear(); f(1)",
        "no warm cache",
        "from functools import cache\nf = cache(lambda n: sum(range(2_000_000)))",
    ),
    "a cached parameter": Case(
        f"{SEARCH}\nout = f()",
        "pass `n` as an argument",
        f"{SEARCH}\nout = g(n)",
        "a winner",
        "from functools import cache\nf, g = cache(lambda: n * 0), cache(lambda n: n * 0)\nn = 1; f()",
    ),
}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_following_the_advice_gives_what_it_promised(kernel, tracing, case):
    def run(cell, first=""):
        kernel.ok(f"{case.setup}\n{first}\npass")
        reply = kernel.ok(cell)
        return " ".join(reply.card["text/plain"].split()), reply.report.evidence.checks[0]

    card, check = run(case.cell)
    assert case.advice in card and not PROMISES[case.promise](check), card
    line, _, body = case.cell.partition("\n")
    cell = case.followed if case.followed.startswith("%") else f"{line} {case.followed}\n{body}"
    card, check = run(cell, case.first)
    assert PROMISES[case.promise](check) and case.advice not in card, card


def test_a_regression_is_accepted_as_its_message_says(kernel, tracing):
    cell = "%%perfcheck calls {}\nfor _ in range({}): os.getppid()"
    kernel.ok(cell.format(f"{QUICK} --update-golden", 1))
    assert "accept it with --update-golden" in kernel.ok(cell.format(QUICK, 500)).card["text/plain"].replace(
        "\n", " "
    )
    kernel.ok(cell.format(f"{QUICK} --update-golden", 500))
    assert finding(kernel.ok(cell.format(QUICK, 500)).report.evidence.checks[0], "golden") == "pass"


def test_python_is_told_the_keyword_for_a_flag(tmp_path):
    def append(n=0):
        with open(tmp_path / "log", "a") as file:
            return file.write("x")

    def search(**options):
        return perfnb.tune(append, {"n": [1, 2]}, cache=False, samples=3, margin=0.5, quiet=True, **options)

    assert "In Python, --repeat is `repeat=True`." in repr(perfnb.check(append))
    assert "--repeat is `repeat=True`" in " ".join(repr(search()).split())
    assert len(perfnb.check(append, repeat=True, max_time=10).samples)
    assert search(repeat=True).best


@pytest.fixture
def failing_advice(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (path := tmp_path / "perfnb.toml").write_text(
        "[[anti_patterns.rules]]\nname = 'row_loop'\nseverity = 'error'\n"
    )
    return path


def test_a_rule_on_python_lines_does_not_apply_where_there_are_none(failing_advice, tracing, program, capsys):
    assert main(["run", "--", program("sleep"), "0.05"]) == 0
    (summary := failing_advice.with_name("strace.txt")).write_text(
        "% time     seconds  usecs/call     calls    errors syscall\n"
        "------ ----------- ----------- --------- --------- ----------------\n"
        "100.00    0.000010           1        10           read\n"
        "------ ----------- ----------- --------- --------- ----------------\n"
        "100.00    0.000010           1        10           total\n"
    )
    assert main(["check", str(summary)]) == 0
    assert "row_loop" not in capsys.readouterr().out
    report = perfnb.tune(lambda n: sum(range(500_000)), {"n": [1, 2]}, cache=False, max_time=1, quiet=True)
    assert "row_loop" not in set(report.findings["rule"])


def test_a_rule_on_lines_that_were_not_sampled_says_how_to_settle_it(failing_advice):
    def check():
        return perfnb.check(lambda: sum(range(1_000_000)), "summing", trace="none", once=True)

    assert check().status == "unmeasured" and "applies_to" in check().findings["message"].item()
    failing_advice.write_text(failing_advice.read_text() + "applies_to = 'other'\n")
    assert check().status == "pass"


def test_a_wider_tolerance_is_not_advised_for_values_that_were_never_written(kernel):
    kernel.ok("x = np.full(50, 2.0)")
    findings = kernel.ok(variants("x[:] = 2", "x[:9] = 2")).report.findings.set_index("rule")["message"]
    assert "held the answer" in findings["outputs"] and "--rtol" not in findings["outputs"]


def test_the_time_that_a_message_asks_for_allows_reruns(kernel):
    cell = variants("time.sleep(0.05); 1", "time.sleep(0.01); 1").replace(QUICK, "--warn --max-time {}")
    (asked,) = re.findall(r"--max-time (\S+) gives", kernel.ok(cell.format("10ms")).ran_once)
    assert kernel.ok(cell.format(asked)).measurement.samples.runs
