"""Budgets, units, flags and the analysis of names."""

import ast
import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfnb import UsageError
from perfnb.ipython.flags import MAGIC_OPTIONS, parse_flags
from perfnb.model.budgets import parse_budget
from perfnb.model.syscall_names import syscall_table
from perfnb.model.units import format_quantity, parse_quantity
from perfnb.sandbox.names import analyse


@pytest.mark.parametrize(
    ("text", "metric", "op", "limit"),
    [
        ("time<2ms", "time", "<", 0.002),
        (" time >= 1.5 µs ", "time", ">=", 1.5e-6),
        ("first.time<.5min", "first.time", "<", 30),
        ("memory<50MB", "memory", "<", 50e6),
        ("memory<=1kib", "memory", "<=", 1024),
        ("gpu.d2h_bytes==0", "gpu.d2h_bytes", "==", 0),
        ("syscalls.mmap<=1_000", "syscalls.mmap", "<=", 1000),
        ("syscalls>1e3", "syscalls", ">", 1000),
    ],
)
def test_budgets(text, metric, op, limit):
    budget = parse_budget(text)
    assert (budget.metric, budget.op, budget.limit) == (metric, op, limit)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time", "needs a metric, a comparison and a limit"),
        ("time<2", "has no unit"),
        ("time<2m", "wrong unit 'm'"),
        ("memory<2ms", "wrong unit 'ms'"),
        ("syscalls<2MB", "a count has no unit"),
        ("time<1,5ms", "no comma"),
        ("time<-1s", "zero or more"),
        ("time<nan", "zero or more"),
        ("time<1e999s", "too large"),
        ("time=2ms", "'=' is not one of"),
        ("mem<2MB", "did you mean 'memory'?"),
        ("gpu.launch<2", "did you mean 'gpu.launches'?"),
        ("syscall.read<2", "did you mean 'syscalls.read'?"),
    ],
)
def test_bad_budgets(text, message):
    with pytest.raises(UsageError) as error:
        parse_budget(text)
    assert message in str(error.value)


@given(st.floats(1e-9, 1e9), st.sampled_from(["seconds", "bytes"]))
def test_what_is_written_reads_back(value, dimension):
    value = value if dimension == "seconds" else round(value)
    text = format_quantity(value, dimension).replace(",", "")
    assert parse_quantity(text, dimension) == pytest.approx(value, rel=0.0051)


def test_rounding_picks_the_unit():
    assert [format_quantity(value, "seconds") for value in (0.0009997, 0.0123, 1234)] == [
        "1.00 ms",
        "12.3 ms",
        "1,230 s",
    ]


@pytest.mark.parametrize(
    ("line", "budgets", "statement"),
    [
        ("--budget time<2ms --budget=memory<1MB f(x)", ["time<2ms", "memory<1MB"], "f(x)"),
        ("--budget 'time < 2 ms' f('#', \"a\")  # why", ["time<2ms"], "f('#', \"a\")  # why"),
        ("--budget time < 2 ms --once f()", ["time<2ms"], "f()"),
        ("--budget syscalls<2 s + 1", ["syscalls<2"], "s + 1"),
        ("--once -- --x", [], "--x"),
        ("-other", [], "-other"),
    ],
)
def test_the_statement_follows_the_flags_untouched(line, budgets, statement):
    flags = parse_flags(line, has_statement=True)
    assert ([budget.text for budget in flags.options.budgets], flags.statement) == (budgets, statement)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("a b", "one name"),
        ("--budget", "needs a value"),
        ("--vs --once", "needs a value"),
        ("--once=1", "takes no value"),
        ("--once --repeat", "contradict"),
        ("--compare a --no-compare", "contradict"),
        ("--margin 2", "percentage"),
        ("--margin 1% --margin 2%", "twice"),
        ("--max-time 5", "no unit"),
        ("--trace syscals", "did you mean 'syscalls'?"),
        ("--trace none,memory", "cannot be combined"),
        ("--rtol -1", "zero or more"),
        ("-o report.html", "--export"),
        ("'open", "never closed"),
    ],
)
def test_bad_flags(line, message):
    with pytest.raises(UsageError) as error:
        parse_flags(line, has_statement=False)
    assert message in str(error.value)


FLAGS = [option.name for option in MAGIC_OPTIONS["perfcheck"]]
WORDS = st.sampled_from([*FLAGS, "time<2ms", "2%", "'", "#", "=", "x.json", "1e999"]) | st.text(max_size=6)


@given(st.lists(WORDS, max_size=5), st.booleans())
def test_any_line_parses_or_gets_a_usage_error(words, has_statement):
    line = " ".join(words)
    with contextlib.suppress(UsageError):
        assert line.rstrip().endswith(parse_flags(line, has_statement=has_statement).statement)


@pytest.mark.parametrize(
    ("code", "assigned", "overwritten"),
    [
        ("a = 1; b = a", "ab", "ab"),
        ("a = a + 1; b += 1", "ab", ""),
        ("if c: a = 1\nb = a", "ab", "b"),
        ("for i in r: a = i", "a", "ia"),
        ("for i in r:\n    b = a\n    a = i", "ab", "ib"),
        ("for i in r: pass\na = i", "a", "a"),
        ("with c as f: a = f", "fa", "fa"),
        ("def f(): return a\na = f()", "a", "f"),
        ("a = [i for i in r if (b := i)]", "ab", "ab"),
        ("a = 1; a[b] = c.d = 2", "a", "a"),
        ("import m; del a", "a", "m"),
    ],
)
def test_names(code, assigned, overwritten):
    names = analyse(ast.parse(code).body)
    assert (names.assigned, names.overwritten) == (set(assigned), set(overwritten))


def test_syscall_numbers():
    x86, arm = syscall_table("x86_64"), syscall_table("aarch64")
    assert [x86[n] for n in (0, 110, 257, 334, 435)] == ["read", "getppid", "openat", "rseq", "clone3"]
    assert [arm[n] for n in (56, 63, 173, 260, 435)] == ["openat", "read", "getppid", "wait4", "clone3"]
