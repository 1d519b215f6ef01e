"""The collectors give each side effect as a kind, a subject and a line."""

import os
import subprocess

import pytest

from perfnb.collect.counters import CounterWatch
from perfnb.collect.syscalls.ptrace import effect_kinds
from perfnb.collect.syscalls.tracer import SyscallTracer
from perfnb.model.reasons import Kind, Reason
from perfnb.render.reasons import explain


def test_each_kind_that_the_helper_sends_is_the_models():
    sent = {name: value for name, value in vars(effect_kinds).items() if name.isupper()}
    assert sent == {name: Kind[name].value for name in sent}
    assert all(explain(Reason(Kind(value), line=3)).startswith("line 3 ") for value in sent.values())


@pytest.mark.usefixtures("tracing")
def test_the_tracer_names_the_kind_the_subject_and_the_line(tmp_path):
    folder = str(tmp_path.resolve() / "new")
    code = compile("os.mkdir(folder)\nos.rmdir(folder)\nsubprocess.run(['/bin/true'])", "cell", "exec")
    tracer = SyscallTracer(10_000)
    try:
        assert tracer.attach([code], [], [])
        tracer.begin()
        exec(code, {"os": os, "subprocess": subprocess, "folder": folder})
        traced = tracer.collect()
    finally:
        tracer.close()
    assert traced.effects[:3] == (
        Reason(Kind.CREATED, folder, line=1),
        Reason(Kind.DELETED, folder, line=2),
        Reason(Kind.STARTED_PROGRAM, "/bin/true", line=3),
    )


def test_the_counters_see_that_a_program_ran(program):
    true, watch = program("true"), CounterWatch()
    watch.start()
    subprocess.run([true])
    assert watch.stop() == [Reason(Kind.RAN_SOME_PROGRAM)]
