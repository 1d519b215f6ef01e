"""What every adapter must do. Each function takes a package's name, and runs in that library's process."""

import ast
import inspect
import os
import re
import sys
from collections.abc import Mapping
from contextlib import ExitStack
from importlib import import_module
from operator import attrgetter
from pathlib import Path

from library_cases import CASES

import perfnb
from perfnb import adapters
from perfnb.collect.compilers import compiler_function
from perfnb.collect.gpu.watch import GpuWatch
from perfnb.collect.lines.memory import MemoryMeter
from perfnb.collect.lines.tally import Tally
from perfnb.collect.memory import NativePeak
from perfnb.equivalence.equality import Comparer
from perfnb.equivalence.numbers import Tolerance
from perfnb.equivalence.shapes import freeze
from perfnb.forking.threads import ThreadWatch
from perfnb.poisoning.uninitialised import dirty_memory
from perfnb.render.reasons import explain
from perfnb.sandbox.walk import Walk
from perfnb.state.layout import class_keys


def fails(call):
    try:
        call()
    except Exception:
        return True
    return False


_names = {"fails": fails}
_TABLES_OF_NAMES = ("file_readers", "irreversible", "only_grows", "roles", "remedies")


def load(package):
    """Load the adapter and then the library. Returns what was so before each step, and at the end."""

    def is_loaded():
        return package in [adapter.package for adapter in adapters.loaded()]

    os.environ["PERFNB_FORK"] = "0"  # a forked copy would hide what an adapter fails to put back
    seen = {"loaded unasked": is_loaded() or f"perfnb.adapters.{package}" in sys.modules}
    before = set(sys.modules)
    adapters.for_package(package)
    added = {name.partition(".")[0] for name in sys.modules.keys() - before}
    seen["imports"] = added - sys.stdlib_module_names - {"perfnb"}
    sys.path.append(str(Path(__file__).parents[1] / "gpu"))  # the doubles
    exec(CASES[package].setup, _names)
    return seen | {"loaded with the library": is_loaded()}


def _value(expression):
    return eval(expression, _names)


def _function(body):
    exec(f"def function():\n    {body}", _names)
    return _names.pop("function")


def changes_are_put_back(package):
    for prepare, change, look in CASES[package].changes:
        exec(prepare, _names)
        start = _value(look)
        exec(prepare, _names)
        exec(change, _names)
        assert _value(look) != start, f"{change} shows no change"
        exec(prepare, _names)
        # The state ends as the last variant alone would leave it.
        variants = {"changes": _function(change), "idle": lambda: None}
        report = perfnb.compare(variants, once=True, trace="none")
        assert len(report.evidence.checks[0].measurement.variants) == 2, f"{change} did not run"
        assert _value(look) == start, change
        exec(prepare, _names)


def reading_changes_nothing(package):
    for make, read in CASES[package].reads:
        _names["x"] = _value(make)
        variants = {name: _function(f"return {read}") for name in ("first", "second")}
        report = perfnb.compare(variants, margin="90%", max_time="60s", trace="none")
        measurement = report.evidence.checks[0].measurement
        assert len(measurement.variants) == 2, (read, measurement.unmeasured)
        outputs = measurement.variants[1].outputs
        assert not measurement.ran_once, (read, measurement.ran_once)
        # An input that had changed would be listed among the results.
        assert outputs.state == "equal" and "`x`" not in outputs.detail, (read, outputs)


def values_are_compared(package):
    for pairs, differ in ((CASES[package].equal, False), (CASES[package].different, True)):
        assert pairs
        for old, new in pairs:
            comparer = Comparer(Tolerance())
            found = comparer.difference(freeze(_value(old)), freeze(_value(new)), "x")
            assert (bool(found), comparer.unknown) == (differ, None), (old, new, found, comparer.unknown)


def lazy_values_are_not_compared(package):
    for make in CASES[package].lazy:
        comparer = Comparer(Tolerance())
        assert not comparer.difference(freeze(_value(make)), freeze(_value(make)), "x"), make
        assert comparer.unknown, make


class Stopped(BaseException):
    pass


def _is_stopped(package, code):
    def stop(reason):
        raise Stopped

    walk = Walk()  # a guard is only ever on while the state is saved
    walk.add_callable(_function(code))
    walk.run()
    try:
        with ExitStack() as undo:
            adapters.for_package(package).make_guard(stop)(undo)
            exec(code, _names)
    except Stopped:
        return True
    return False


def its_guard_stops_lasting_changes_before_they_happen(package):
    for prepare, change, look in CASES[package].stopped:
        exec(prepare, _names)
        start = _value(look)
        exec(prepare, _names)
        assert _is_stopped(package, change), change
        assert _value(look) == start, change
        exec(prepare, _names)
        exec(change, _names)  # the guard is gone
        assert _value(look) != start, f"{change} shows no change"
        exec(prepare, _names)
    for prepare, code in CASES[package].unstopped:
        exec(prepare, _names)
        assert not _is_stopped(package, code), code


def it_says_whether_it_survives_a_fork(package):
    assert "survives_fork" in vars(type(adapters.for_package(package)))


def what_cannot_be_saved_is_named(package):
    for make, words, memory in CASES[package].blocked:
        walk = Walk()
        walk.add_object(_value(make), "x")
        walk.run()
        assert list(map(explain, walk.blockers)) == [f"`x` is {words}"], walk.blockers
        assert [each.memory and each.memory.name for each in walk.blockers] == [memory]
    for code in CASES[package].hazardous:
        walk = Walk()
        walk.add_callable(_function(code))
        walk.run()
        assert any(walk.blockers.values()), code
    for code, reason in CASES[package].runs_once:
        measurement = perfnb.check(_function(code), trace="none").evidence.checks[0].measurement
        assert reason in " ".join(measurement.ran_once), (code, measurement.ran_once)


def buffers_are_read_and_written(package):
    from perfnb.poisoning import buffers  # and with it NumPy, which `load` must not find

    cases, adapter = CASES[package], adapters.for_package(package)
    assert cases.buffers or not adapter.buffers
    for make in cases.buffers:
        access = buffers.access_to(_value(make))
        assert access.get().tolist() == [1, 2, 3, 4], make
        access.put(access.get() * 2)
        assert access.get().tolist() == [2, 4, 6, 8], make
    for name in adapter.allocators:
        find = attrgetter(name)
        real = find(adapter.library)
        code = getattr(real, "__code__", None)
        with dirty_memory():
            make = find(adapter.library)
            assert make is not real or make.__code__ is not code, name
            made = cases.allocated and eval(cases.allocated, _names | {"make": make, "name": name})
            assert not cases.allocated or made.tolist() == [107] * 4, name
        assert find(adapter.library) is real and getattr(real, "__code__", None) is code, name


def its_compilers_exist(package):
    adapter = adapters.for_package(package)
    for name in (*adapter.compilers, *adapter.compiled_entries):
        import_module(name.partition(":")[0])
        assert compiler_function(name), name
    for name in adapter.compiler_threads:
        import_module(name)


def queued_work_is_waited_for(package):
    work, adapter = CASES[package].work, adapters.for_package(package)
    assert bool(list(adapter.waiters())) == bool(work)
    queue, is_done = work or ("", "True")
    exec(queue, _names)
    watch = GpuWatch((), trace=False)
    watch.start()
    assert _value(is_done), "earlier work would be counted in the run"
    exec(queue, _names)
    watch.wait()
    assert _value(is_done), "the run would end before its work"
    assert bool(watch.stop().waiters) == bool(work)


def its_memory_is_seen_although_its_allocator_is_warm(package):
    takes, allocator = CASES[package].takes_16_mb, adapters.for_package(package).allocator()
    assert takes or allocator is None
    for _ in range(3 if takes else 0):
        _value(takes)
    ThreadWatch()  # waits for the threads that are still freeing
    meter = NativePeak(counts=True)
    meter.start()
    _value(takes or "None")
    peak = meter.stop().without_slack().peak
    assert not meter.unreleased and (not takes or 0.8 < peak / 16e6 < 1.2), (meter.unreleased, peak)


def its_blocks_are_charged_to_their_line(package):
    takes, allocator = CASES[package].takes_16_mb, adapters.for_package(package).allocator()
    if not takes:
        return
    code, tally = compile(takes, "takes.py", "eval"), Tally()
    eval(code, _names)
    meter = MemoryMeter(lambda _: False, namespaces=[_names])
    meter.start()
    eval(code, _names)
    meter.stop(tally)
    peak = sum(each.peak_bytes for each in tally.memory.values())
    if allocator and package not in ("polars", "pyarrow"):
        assert tally.memory_is_lower_bound
    else:
        assert 0.8 < peak / 16e6 < 1.2, tally.memory


def _named_classes(adapter):
    tables = [
        table
        for name, table in vars(type(adapter)).items()
        if isinstance(table, Mapping) and name[0] != "_" and name not in _TABLES_OF_NAMES
    ]
    return set().union(*tables, adapter.random_generators, adapter.resized_only_if_unshared)


def its_classes_exist(package):
    found, classes = {object}, [object]
    for cls in classes:
        classes += (fresh := set(type.__subclasses__(cls)) - found)
        found |= fresh
    keys = {next(class_keys(cls)) for cls in found}
    missing = _named_classes(adapters.for_package(package)) - keys - set(CASES[package].elsewhere.split())
    assert not missing, missing


def _private_names(adapter):
    """The names with a leading underscore that its file reads from other objects, or spells in a string."""
    names, own = set(), {key.partition(".")[2] for key in _named_classes(adapter)}
    own.update(adapter.dependencies, adapter.companions)
    compilers = {*adapter.compilers, *adapter.compiled_entries, *adapter.compiler_threads}  # checked above
    file = Path(inspect.getfile(type(adapter)))
    parts = file.parent.glob(f"_{file.stem}_*.py") if file.stem in ("numba", "torch") else ()
    for node in ast.walk(ast.parse("".join(each.read_text() for each in (file, *parts)))):
        match node:
            case ast.Attribute(ast.Name(holder), name) if holder == "self" or holder.startswith("_"):
                own.add(name)
            case ast.Call(ast.Attribute(_, "endswith"), [ast.Constant(suffix)]):
                own.add(suffix)
            case ast.Attribute(_, name):
                names.add(name)
            case ast.Constant(str(text)) if text not in compilers:
                names.update(re.findall(r"\w+", text))
    return {name for name in names - own if re.fullmatch(r"_[A-Za-z]\w*", name)}


def its_private_names_exist(package):
    cases, checked = CASES[package], set()
    for holder, names in cases.private:
        value = _value(holder)
        for name in names.split():
            assert hasattr(value, name), f"{holder} has no {name}"
            checked.add(name)
    used = _private_names(adapters.for_package(package))
    assert not used - checked - set(cases.elsewhere.split()), f"no case checks {used - checked}"
    assert not checked - used, f"the adapter does not use {checked - used}"


CONTRACT = (
    changes_are_put_back,
    reading_changes_nothing,
    values_are_compared,
    lazy_values_are_not_compared,
    its_guard_stops_lasting_changes_before_they_happen,
    it_says_whether_it_survives_a_fork,
    what_cannot_be_saved_is_named,
    buffers_are_read_and_written,
    queued_work_is_waited_for,
    its_memory_is_seen_although_its_allocator_is_warm,
    its_blocks_are_charged_to_their_line,
    its_compilers_exist,
    its_classes_exist,
    its_private_names_exist,
)
