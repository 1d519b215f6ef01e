"""Reading renacer's JSON and the summaries of strace and renacer, and writing the JSON."""

import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfnb.formats.syscalls import detect
from perfnb.formats.syscalls.detect import parse_syscall_trace
from perfnb.interop.renacer import to_renacer_json
from perfnb.model.errors import FormatError
from perfnb.model.syscalls import SyscallRow, SyscallTrace

SAMPLES = Path(__file__).parents[3] / "shared" / "samples" / "syscalls"
EXPECTED = json.loads((SAMPLES / "expected.json").read_bytes()) if SAMPLES.is_dir() else {}

SUMMARY = """\
% time     seconds  usecs/call     calls    errors syscall
------ ----------- ----------- --------- --------- ----------------
 75.00    0.001500          15       100           read
 25.00    0.000500         100         5         2 openat
------ ----------- ----------- --------- --------- ----------------
100.00    0.002000          19       105         2 total
"""
SUMMARY_ROWS = (
    SyscallRow(None, "openat", 5, 2, 0.0005, None),
    SyscallRow(None, "read", 100, 0, 0.0015, None),
)
CALLS = [
    {"name": "openat", "args": ["/home/ann/secret"], "result": -2, "duration_us": 7},
    {"name": "read", "args": ['"}] \\', "hunter2"], "result": 4096, "duration_us": 20},
    {"name": "read", "args": [], "result": -11, "duration_us": 5, "source": {"file": "/src/a.rs", "line": 3}},
]
CALL_ROWS = (SyscallRow(None, "openat", 1, 1, 7e-6, None), SyscallRow(None, "read", 2, 1, 25e-6, 4096))


def document(calls=CALLS, **fields):
    summary = {"total_syscalls": len(calls), "exit_code": 0}
    return {"version": "0.6.2", "format": "renacer-json-v1", "syscalls": calls, "summary": summary} | fields


JSON = json.dumps(document(), indent=2) + "\n"


def refusal(text):
    with pytest.raises(FormatError) as caught:
        parse_syscall_trace(text)
    assert str(caught.value).isprintable()
    return str(caught.value)


@pytest.mark.skipif(not EXPECTED, reason="the public samples are not beside this checkout")
@pytest.mark.parametrize(
    "path", sorted([*SAMPLES.glob("traces/*"), *SAMPLES.glob("summaries/*")]), ids=lambda path: path.name
)
def test_public_sample(path):
    expected, text = EXPECTED[path.parent.name][path.name], path.read_text("utf-8")
    if expected["status"] == "not a trace":
        message = refusal(text)
        if "no JSON" in expected["reason"]:
            assert "holds only" in message and "banner" in message and text[:25] in message
        else:
            assert ("JSON is not a trace" if "schema" in expected["reason"] else "empty") in message
        return
    trace = parse_syscall_trace(text)
    assert trace.total == expected["total_syscalls"]
    assert trace.by_name() == expected["counts"]
    assert {row.syscall: row.errors for row in trace.rows if row.errors} == expected["errors_by_name"]
    times = {row.syscall: round(row.seconds * 1e6) for row in trace.rows if row.seconds is not None}
    assert times == expected.get("time_us_by_name", {})


SAVED = {
    "as is": lambda text: text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "byte-order mark": lambda text: "\ufeff" + text,
    "no last newline": str.rstrip,
    "double spaced": lambda text: text.replace("\n", "\n\n"),
    "indented": lambda text: "\t" + text.replace("\n", "  \n\t"),
    "re-spaced": lambda text: "\n".join(" ".join(line.split()) for line in text.split("\n")),
    "coloured": lambda text: "\x1b]0;title\x07" + text.replace("read", "\x1b[1;32mread\x1b(B\x1b[m"),
    "amid output": lambda text: f'a {{"b": 1}}\n{{ "open\nname  calls\n----  ----\n{text}}} done "\n',
    "after an unfinished line": lambda text: "working..." + text,
}


@pytest.mark.parametrize("way", SAVED)
@pytest.mark.parametrize(
    ("text", "rows"), [(SUMMARY, SUMMARY_ROWS), (JSON, CALL_ROWS)], ids=["table", "json"]
)
def test_as_people_save_it(way, text, rows):
    trace = parse_syscall_trace(SAVED[way](text))
    assert (trace.rows, trace.imported, trace.overhead_seconds, trace.gap) == (rows, True, 0.0, None)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (".", ","),
        ("          19       105", "                   105"),  # an old strace leaves the average out
        ("100           read", "100         0 read"),
        ("read\n", "read\na child says 3 things\n"),
    ],
)
def test_summary_dialects(old, new):
    assert old in SUMMARY
    assert parse_syscall_trace(SUMMARY.replace(old, new)).rows == SUMMARY_ROWS


def test_a_32_bit_table_is_added():
    second = SUMMARY.replace("openat", "open")
    trace = parse_syscall_trace(f"{SUMMARY}System call usage summary for 32 bit mode:\n{second}")
    assert trace.by_name() == {"read": 200, "openat": 5, "open": 5}
    assert trace.rows[-1].seconds == 0.003


def test_an_imported_total_keeps_futex():
    assert parse_syscall_trace(SUMMARY.replace("read", "futex")).total == 105


@pytest.mark.parametrize(
    "flags", ["-c", "-C", "-c -w -S name", "-c -U name,errors,max-time,calls", "-c -U calls"]
)
def test_real_strace(program, tmp_path, flags):
    code = "import os\nfor _ in range(37): os.getppid()\nfor _ in range(4): os.access('absent', os.R_OK)"
    command = [program("strace"), *flags.split(), sys.executable, "-IS", "-c", code + "\nprint(end='bye')"]
    run = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, cwd=tmp_path)
    assert run.returncode == 0, run.stdout
    rows = {row.syscall: row for row in parse_syscall_trace(run.stdout).rows}
    assert rows["getppid"].calls == 37
    assert (rows["getppid"].seconds is None) == ("-U" in flags)
    if flags == "-c -U calls":
        assert rows["getppid"].errors is None
    else:
        assert rows["getppid"].errors == 0
        assert (rows.get("access") or rows["faccessat"]).errors >= 4


@pytest.mark.parametrize(
    ("calls", "row"),
    [
        ([{"result": 3}], (0, None, 3)),
        ([{"result": 3, "duration_us": 0}], (0, None, 3)),
        ([{"result": 3, "duration_us": 5}, {"result": 0}], (0, None, 3)),
        ([{"result": 3, "duration_us": 5}, {"duration_us": 1}], (None, 6e-6, None)),
    ],
)
def test_what_the_json_lacks_is_not_zero(calls, row):
    text = json.dumps(document([{"name": "write", **call} for call in calls]))
    assert parse_syscall_trace(text).rows == (SyscallRow(None, "write", len(calls), *row),)


REFUSALS = {
    "the file is empty": " \n\x1b[0m\n",
    "only renacer's banner, and no trace: '[renacer: loaded]'": "[renacer: loaded]\n",
    "only a banner or program output, and no trace: 'Demo' and 2 more lines": "\x1b[1mDemo\n====\nok\n",
    "renacer-json-v1, strace -c summaries, PyTorch profiler traces and Nsight SQLite": "a,b\n1,2\n",
    "only a message from strace: 'strace: attach: denied'": "strace: attach: denied\n",
    "call-by-call log with no summary table": '[pid 12] read(3, "private", 7) = 7\n',
    "JSON is not a trace, with the keys 'spans'": '{"spans": []}',
    'no "format": "renacer-json-v1"': '{"syscalls": []}',
    "this is renacer-json-v2": JSON.replace("-v1", "-v2"),
    "the JSON is cut short at line 2": JSON[:15],
    "truncated: its JSON is cut short at line 6": JSON[: JSON.index("penat")],
    "truncated: the start of the JSON at line 2 is missing": JSON[2:],
    "not valid at line 10": JSON.replace('"result": -2', 'warning\n"result": -2'),
    "a string is left open at line 6": JSON.replace('"openat"', '"openat'),
    "$.syscalls[0].duration_us": JSON.replace('us": 7', 'us": -7'),
    "'/etc/x' is not the name of a syscall": JSON.replace("openat", "/etc/x"),
    "lists 3 calls, and its total_syscalls is 4": json.dumps(document(summary={"total_syscalls": 4})),
    "a second trace": JSON + JSON,
    "limit of 64 levels": JSON.replace('"args": []', '"args": ' + "[" * 62 + "]" * 62),
    "nests too deeply": "[" * 100_000,
    "at line 6: 104 calls against 105": SUMMARY.replace("100           read", " 99           read"),
    "1 errors against 2": SUMMARY.replace("2 openat", "1 openat"),
    "0.003000 seconds against 0.002000": SUMMARY.replace("0.001500", "0.002500"),
    "5 calls against 105; line 3 is not a table row": SUMMARY.replace(
        "100           read", "1OO           read"
    ),
    "truncated: the table at line 1 has no total row": SUMMARY[:-4],
    "truncated: it ends at line 1, before any row": SUMMARY[:30],
    "header at line 1 does not fit the 6 columns": SUMMARY.replace("usecs/call", ""),
    "'READ' is not the name of a syscall": JSON.replace("read", "READ"),
    "has lost its header": SUMMARY[100:],
    "a second summary at line 7": SUMMARY + SUMMARY,
    "no calls column": "seconds syscall\n------- -------\n0.1 read\n------- -------\n0.1 total\n",
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_refusal_names_the_cause(cause):
    assert cause in refusal(REFUSALS[cause])


def test_a_long_banner_is_quoted_briefly():
    assert len(refusal("x" * 10**6)) < 300


def test_size_limit(monkeypatch):
    monkeypatch.setattr(detect, "MAX_CHARACTERS", 100)
    assert "limit of 100 characters" in refusal(SUMMARY)


NAMES = st.sampled_from(["read", "openat", "futex", "_llseek", "syscall_0x1c3", "unknown"])
OUTPUT = st.text(st.sampled_from('{}[]"\\:, \n-%.09az✓'), max_size=30)
TITLES = ["% time", "seconds", "usecs/call", "errors", "longest", "wall-total"]


@given(
    st.dictionaries(
        NAMES, st.tuples(st.integers(1, 10**11), st.integers(0, 3), st.integers(0, 10**9)), min_size=1
    ),
    st.lists(st.sampled_from(TITLES), unique=True).flatmap(
        lambda rest: st.permutations([*rest, "calls", "syscall"])
    ),
    st.sampled_from(".,"),
    OUTPUT,
)
def test_any_table_reads_back(figures, columns, point, output):
    def line(name, calls, errors, micros):
        cells = {"syscall": name, "calls": calls, "errors": errors or "", "usecs/call": micros // calls}
        cells["seconds"] = f"{micros / 1e6:.6f}".replace(".", point)
        return " ".join(f"{cells.get(column, f'1{point}50'):>11}" for column in columns)

    rule = " ".join("-" * 11 for _ in columns)
    total = line("total", *map(sum, zip(*figures.values(), strict=True)))
    lines = [
        output,
        "  ".join(columns),
        rule,
        *(line(name, *row) for name, row in figures.items()),
        rule,
        total,
    ]
    assert parse_syscall_trace("\n".join([*lines, output])).rows == tuple(
        SyscallRow(
            None,
            name,
            calls,
            errors if "errors" in columns else None,
            micros / 1e6 if "seconds" in columns else None,
            None,
        )
        for name, (calls, errors, micros) in sorted(figures.items())
    )


@given(
    st.lists(
        st.fixed_dictionaries({"name": NAMES, "args": st.lists(OUTPUT), "result": st.integers(-9, 9)}),
        max_size=6,
    ),
    st.permutations(list(document())),
    st.sampled_from([None, 2]),
    OUTPUT,
    OUTPUT,
)
def test_any_json_reads_back_from_amid_output(calls, keys, indent, before, after):
    text = json.dumps({key: document(calls)[key] for key in keys}, indent=indent)
    trace = parse_syscall_trace(before + text + after)
    assert trace.by_name() == Counter(call["name"] for call in calls)
    assert sum(row.errors for row in trace.rows) == sum(call["result"] < 0 for call in calls)


@pytest.mark.parametrize("text", [SUMMARY, JSON], ids=["table", "json"])
def test_no_cut_passes_for_a_trace(text):
    for length in range(len(text.rstrip())):
        refusal(text[:length])


@given(st.sampled_from([SUMMARY, JSON]), st.integers(0, 600), st.integers(0, 9), OUTPUT | st.text(max_size=5))
def test_damage_is_refused_in_one_line_or_keeps_the_total(text, at, lost, inserted):
    at %= len(text)
    try:
        trace = parse_syscall_trace(text[:at] + inserted + text[at + lost :])
    except FormatError as error:
        assert "\n" not in str(error)
    else:
        assert trace.total == parse_syscall_trace(text).total


@given(st.lists(st.tuples(st.integers(1, 9), NAMES, st.integers(1, 30))), st.booleans(), st.text())
def test_written_json_reads_back(calls, imported, note):
    rows = tuple(SyscallRow(line, name, count, 1, 0.5, 9) for line, name, count in calls)
    trace = SyscallTrace(rows, "ptrace", 0.1, imported=imported)
    extra = {"note": note, "format": "renacer-json-v1", "figures": {"memory": 5}}
    text = to_renacer_json(trace, extra)
    back = parse_syscall_trace(text)
    assert back.by_name() == {name: n for name, n in trace.by_name().items() if imported or name != "futex"}
    assert {(row.errors, row.seconds, row.bytes) for row in back.rows} <= {(None, None, None)}
    data = json.loads(text)
    assert data["perfnb"] == extra
    assert data["summary"]["total_syscalls"] == len(data["syscalls"]) == trace.total
    assert all(call.keys() == {"name", "args", "result"} for call in data["syscalls"])
    reordered = SyscallTrace(rows[::-1], "ptrace", 0.2, imported=imported)
    assert to_renacer_json(reordered, dict(reversed(extra.items()))) == text


def test_writing_has_a_limit():
    trace = SyscallTrace((SyscallRow(None, "read", 10**9, 0, None, None),), "ptrace", 0.0)
    with pytest.raises(FormatError, match="over the limit of 1,000,000"):
        to_renacer_json(trace, {})
