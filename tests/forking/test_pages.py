"""Prefaulting, judged by counting faults and not by the clock."""

import mmap
import resource
import sqlite3
from pathlib import Path

import numpy as np
import pytest

from perfnb.forking import pages
from perfnb.forking.confinement import confine
from perfnb.forking.copy import ForkedCopy


def array_update():
    values = np.ones(4_000_000)
    return lambda: float(np.add(values, 1, out=values).sum())


def dict_loop():
    rows = [{"a": number} for number in range(200_000)]
    return lambda: sum(row["a"] for row in rows)


def table_update():
    db = sqlite3.connect(":memory:", isolation_level=None)
    db.execute("pragma journal_mode=off")
    db.execute("create table t as select 1.5 p, zeroblob(1000) padding")
    for _ in range(14):
        db.execute("insert into t select * from t")
    return lambda: db.execute("update t set p = p + 1").execute("select sum(p) from t").fetchall()


def siblings(work):
    """The value, the faults and the kilobytes copied: of a first run, and of a prefaulted one."""

    def run(touched):
        confine()
        pages.prefault(touched)
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        value = work()
        faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before
        copied = int(Path("/proc/self/smaps_rollup").read_text().partition("Private_Dirty:")[2].split()[0])
        return value, faults, copied, pages.touched_pages()

    def template(touched):
        with ForkedCopy(run) as copy:
            return copy.call(touched)

    with ForkedCopy(template) as copies:
        *cold, touched = copies.call(b"")
        return cold, copies.call(touched)[:3]


@pytest.mark.parametrize("make", [array_update, dict_loop, table_update])
def test_a_prefaulted_run_has_few_faults_left_and_the_same_result(make):
    work = make()
    (cold_value, cold_faults, _), (value, faults, _) = siblings(work)
    assert value == cold_value == work()
    assert cold_faults > 1000 and faults < cold_faults / 10


def test_it_works_where_linux_cannot_populate_pages(monkeypatch):
    monkeypatch.setattr(pages, "_MADV_POPULATE_WRITE", 7)  # an advice that Linux does not know
    (cold_value, cold_faults, _), (value, faults, _) = siblings(array_update())
    assert value == cold_value and faults < cold_faults / 10


def test_an_input_that_is_only_read_is_not_copied():
    values = np.ones(12_000_000)
    _, (value, _, copied) = siblings(values.sum)
    assert value == len(values) and copied < values.nbytes / 1024 / 4


def test_pages_that_the_sibling_lacks_are_passed_over():
    kept = []
    _, (value, _, _) = siblings(lambda: kept.append(mmap.mmap(-1, 2**22)) or kept[0].write(bytes(2**22)))
    assert value == 2**22
