"""The host rules on traces with known numbers, and users' own rules."""

import subprocess
import sys

import builders
import msgspec
import pytest
from msgspec.structs import replace

from perfnb.api.rules import custom_findings, rule
from perfnb.collect.syscalls.ptrace.io_patterns import Counts
from perfnb.judge.host.custom import custom_rule_names
from perfnb.judge.host.rules import RULE_NAMES, host_findings
from perfnb.model.check import Figure, Finding
from perfnb.model.errors import UsageError
from perfnb.model.live_text import as_live
from perfnb.model.measurement import FirstRun, Measurement, Variant
from perfnb.model.options import Options
from perfnb.model.samples import Samples
from perfnb.model.syscalls import Cores, IoPatterns, Repeat, SyscallRow, SyscallTrace

IDLE = Cores(1.0, 0.01, 0, 0.0, 0.0, None)
SLEEP = (Repeat(4, 1, "clock_nanosleep", 990_000_000),)


def row(name, calls, errors=0, moved=None, line=4, importing=0):
    return SyscallRow(line, name, calls, errors, None, moved, importing)


def live(*rows, thresholds=None, cpu=0.01, gap=None, **io_patterns):
    trace = SyscallTrace(rows, "ptrace", 0.0, gap, io_patterns=IoPatterns(**io_patterns))
    variant = Variant("v", None, FirstRun(1.0, cpu, trace), None, None, None)
    measurement = Measurement("c", "", builders.MACHINE, Options(), None, (variant,), Samples(), ("once",))
    figures = {"time": Figure(1.0, "traced"), "cpu": Figure(cpu, "traced")}
    return host_findings(measurement, variant, figures, thresholds or {})


def imported(*rows, thresholds=None):
    trace = SyscallTrace(
        tuple(replace(r, line=None, importing=None) for r in rows), "strace", 0.0, None, True
    )
    variant = Variant("v", None, None, trace if rows else None, None, None)
    measurement = Measurement("c", "", None, Options(), None, (variant,), Samples())
    return [each.rule for each in host_findings(measurement, variant, {}, thresholds or {})]


COUNTED = {
    "subprocess_in_loop": (10, lambda n, **k: live(processes=(Repeat(4, n, "ls", 1),), **k)),
    "small_io": (500, lambda n, **k: live(small_writes=(Repeat(4, n, "log", n),), **k)),
    "repeated_open": (50, lambda n, **k: live(opens=(Repeat(4, n, "data", 0),), **k)),
    "failed_lookups": (200, lambda n, **k: live(missing=(Repeat(4, n, "gone", 1),), **k)),
    "memory_thrashing": (
        200,
        lambda n, **k: live(row("mmap", n), row("munmap", n), mappings=(Repeat(4, n, "mmap", 10**9),), **k),
    ),
    "tight_syscall_loop": (2000, lambda n, **k: live(row("getppid", n), **k)),
    "thread_oversubscription": (7, lambda n, **k: live(cores=Cores(1.0, 8.0, n, 2.0, 6.0, 4), **k)),
}


@pytest.mark.parametrize("name", COUNTED)
def test_a_rule_fires_just_above_its_threshold(name):
    limit, judge = COUNTED[name]
    assert judge(limit) == []
    (found,) = judge(limit + 1)
    assert replace(found, message="") == Finding(name, "warn", "", "v", limit + 1, limit, 4)
    assert "; " in found.message and not found.message[0].isupper() and not found.message.endswith(".")
    assert judge(limit + 1, thresholds={name: limit + 1}) == []
    assert [each.limit for each in judge(limit, thresholds={name: limit - 1})] == [limit - 1]


def test_every_rule_is_covered():
    assert set(RULE_NAMES) == {*COUNTED, "mostly_waiting"}


def test_waiting_needs_three_witnesses():
    (found,) = live(waits=SLEEP, cores=IDLE)
    assert (found.rule, found.line, found.observed) == ("mostly_waiting", 4, pytest.approx(0.99))
    assert live(waits=SLEEP, cores=IDLE, thresholds={"mostly_waiting": 0.995}) == []
    assert live(waits=SLEEP, cores=replace(IDLE, runnable_seconds=0.9)) == []  # its workers queued for a core
    assert live(waits=SLEEP, cores=IDLE, cpu=0.9) == []
    assert live(waits=(Repeat(4, 1, "read", 10**6),), cores=IDLE) == []
    assert live(waits=SLEEP) == []


def test_what_only_looks_like_a_bad_habit():
    assert live(row("newfstatat", 9000, importing=8000)) == []
    assert live(row("getppid", 3000), cpu=60.0) == []
    assert live(row("read", 9000, moved=9000 * 65536)) == []
    assert live(processes=(Repeat(4, 64, "", 64),)) == []
    assert live(small_reads=(Repeat(4, 900, "pipe", 3600),)) == []
    assert live(row("mmap", 900), mappings=(Repeat(4, 900, "mmap", 10**9),)) == []


def test_seeks_between_real_work_are_no_loop():
    assert live(row("lseek", 2500), cpu=0.3) == []
    assert [each.rule for each in live(row("lseek", 2500), cpu=0.005)] == ["tight_syscall_loop"]


def test_a_configured_mmap_count_is_applied_as_written():
    rows = row("mmap", 30, importing=30), row("mmap", 21, line=5)
    assert [(f.observed, f.line) for f in live(*rows, thresholds={"memory_thrashing": 50})] == [(51, 4)]
    assert imported(row("mmap", 51), thresholds={"memory_thrashing": 50}) == ["memory_thrashing"]


def test_separate_causes_each_get_a_finding():
    found = live(row("getppid", 3000, line=9), gap="limit", opens=(Repeat(4, 99, "data", 0),))
    assert [(each.rule, each.line) for each in found] == [("repeated_open", 4), ("tight_syscall_loop", 9)]
    assert "at least 99 times" in found[0].message


def test_an_imported_trace_is_judged_on_what_it_knows():
    assert imported() == []
    assert imported(row("read", 9000, moved=9000)) == ["small_io"]
    assert imported(row("read", 9000, errors=None)) == []
    assert imported(row("openat", 900, errors=800)) == ["failed_lookups"]
    assert imported(row("openat", 9000, errors=800)) == imported(row("openat", 900, errors=None)) == []
    assert imported(row("execve", 40)) == ["subprocess_in_loop"]
    assert imported(row("execve", 40, errors=38)) == imported(row("execve", 40, errors=None)) == []


def test_the_evidence_is_bounded_and_keeps_the_commonest():
    counts = Counts()
    for number in range(50_000):
        counts.add(1, "hot" if number % 100 == 0 else f"{number:0300}")
    assert len(counts.largest(most=10**6)) <= 4096
    assert counts.largest()[0] == (1, 500, "hot", 0)
    assert [len(subject) for _, _, subject, _ in counts.largest()] == [3, 200, 200, 200, 200]


@pytest.fixture
def report():
    """Built before the test registers anything. Only "new" is judged."""
    yield builders.report({"old": [0.004] * 12, "new": [0.001] * 12})
    for name in rule.names():
        rule.remove(name)


def test_a_users_rule_sees_one_variant(report):
    @rule
    def reads(run):
        worst = run.syscalls.sort_values("calls").iloc[-1]
        seen = f"{run.variant} {run.metrics['time']} {len(run.samples)} {len(run.syscalls)}"
        return {"message": seen, "observed": worst["calls"], "limit": float("nan"), "line": worst["line"]}

    found = custom_findings(report)
    assert found == [Finding("reads", "warn", "new 0.001 12 3", "new", 100, None, 3)]
    assert msgspec.json.decode(msgspec.json.encode(found), type=list[Finding]) == found
    assert callable(reads)


def test_rules_are_replaced_and_removed(report):
    rule("mine")(lambda run: "first")
    rule("mine", severity="error")(lambda run: "second")
    rule("quiet")(lambda run: None)
    assert custom_rule_names() == ("mine", "quiet")
    assert custom_findings(report) == [Finding("mine", "fail", "second", "new")]
    rule.remove("mine")
    assert custom_findings(report) == []


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda run: 1 / 0, "ZeroDivisionError: division by zero (line "),
        (lambda run: sys.exit(1), "SystemExit"),
        (lambda run: run.syscalls, "return None, a message"),
        (lambda run: {"mesage": "x"}, "did you mean 'message'"),
        (lambda run: {"message": "x", "line": "3"}, "line must be a number"),
        (lambda run: len(run.gpu) > 0, "there is no GPU"),
    ],
)
def test_a_rule_that_cannot_answer_is_unmeasured(report, function, cause):
    rule("mine")(function)
    (found,) = custom_findings(report)
    assert (found.rule, found.status) == ("mine", "unmeasured")
    assert cause in as_live(found.message)


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda: rule("small_io")(print), "built-in"),
        (lambda: rule("x", severity="warn"), "did you mean 'warning'"),
        (lambda: rule(lambda run: None), "no name"),
        (lambda: rule("x")(3), "plain function"),
        (lambda: rule.remove("x"), "no rule of yours"),
    ],
)
def test_mistakes_are_named(mistake, cause):
    with pytest.raises(UsageError, match=cause):
        mistake()
    assert rule.names() == ()


def test_no_rules_cost_no_pandas():
    code = "import sys, perfnb, perfnb.api.rules as r; print(r.custom_findings(perfnb.check(int, once=True)))"
    done = subprocess.run(
        [sys.executable, "-c", code + "; print('pandas' in sys.modules)"], capture_output=True
    )
    assert done.stdout.split() == [b"[]", b"False"]
