"""How to save the standard library's types. Rules are keyed by ``package.Class``."""

import array
import collections
import gc
import io
import random
import sys
from collections.abc import Callable
from typing import Any

from perfnb.collect.threads import independent_threads
from perfnb.model.reasons import MemoryKind
from perfnb.sandbox.copy_budget import require_room
from perfnb.state import set_table
from perfnb.state.slots import DequeItems, Fields, Guarded, Items, Mapping, Value, Watched
from perfnb.state.visitor import Rule, Visitor, attributes, blocked, shared, through


class _Lock(Guarded):
    __slots__ = ()

    def repair(self, state: bool) -> None:
        # A plain lock does not know its owner, so leave it if any other thread could be that.
        if not state and (hasattr(self.target, "_is_owned") or not independent_threads()):
            while self.read():
                self.target.release()


def _items(slot_for: Callable[[Any], Items]) -> Rule:
    def rule(value: Any, visit: Visitor) -> None:
        slot = slot_for(value)
        require_room(slot.nbytes)
        visit.save(slot)
        visit.follow(slot.read())

    return rule


def _set(value: Any, visit: Visitor) -> None:
    require_room(set.__sizeof__(value))
    if set_table.is_supported():
        visit.save(set_table.SetTable(value))
    else:
        visit.block("a set, whose order cannot be restored in this interpreter", watched=True)
        visit.save(Watched(value, lambda members: list(set.__iter__(members)), "a set"))
    visit.follow(list(set.__iter__(value)))


def _mapping(base: type) -> Rule:
    def rule(value: Any, visit: Visitor) -> None:
        slot = Mapping(value, base)
        require_room(slot.nbytes)
        visit.save(slot)
        for children in slot.contents():
            visit.follow(children)
        if isinstance(value, collections.defaultdict):
            visit.save(Fields(value, [vars(collections.defaultdict)["default_factory"]]))
            visit.follow([value.default_factory], private=True)

    return rule


def _frozen(base: Any) -> Rule:
    return lambda value, visit: visit.follow(list(base.__iter__(value)))


def _put_bytes(target: bytearray | array.array, data: bytes) -> None:  # type: ignore[type-arg]
    fresh: Any = data if isinstance(target, bytearray) else array.array(target.typecode, data)
    target[:] = fresh


def _buffer(value: Any, visit: Visitor) -> None:
    visit.save(Value(value, bytes, _put_bytes, size=memoryview(value).nbytes))


def _get_stream(stream: io.BytesIO | io.StringIO) -> Any:
    return None if stream.closed else stream.__getstate__()[:-1]  # type: ignore[index]


def _put_stream(stream: Any, state: Any) -> None:
    if state is None:
        stream.close()
        return
    if isinstance(stream, io.StringIO):
        io.StringIO.__init__(stream, newline=state[1])  # also reopens a closed stream
    elif stream.closed:
        io.BytesIO.__init__(stream)
    if stream.getvalue() != state[0]:
        stream.__setstate__((*state, None))
    stream.seek(state[-1])


def _memory_stream(value: Any, visit: Visitor) -> None:
    if not value.closed:
        visit.save(Value(value, _get_stream, _put_stream, is_data=False, size=sys.getsizeof(value)))
        visit.save(Value(value, lambda stream: stream.closed or stream.getvalue(), lambda *_: None))


def _file(value: Any, visit: Visitor) -> None:
    if not any(value is stream for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__)):
        try:
            closed = value.closed
        except ValueError:  # detached
            closed = True
        if not closed:
            visit.block("an open file")


def _suspended(frame: str, what: str) -> Rule:
    return lambda value, visit: visit.block(what) if getattr(value, frame) is not None else None


def _watched(what: str, get: Any, *changers: str) -> Rule:
    """A rule for state that can be seen but not restored.

    Naming one of the ``changers`` shows a change early.
    """

    def rule(value: Any, visit: Visitor) -> None:
        visit.save(Guarded(value, get, what))
        if any(map(visit.mentions, changers)):
            visit.block(what)

    return rule


def _lock(what: str, get: Any, slot: type[Guarded] = _Lock) -> Rule:
    def rule(value: Any, visit: Visitor) -> None:
        visit.save(slot(value, get, what))
        if visit.mentions("acquire") != visit.mentions("release"):
            visit.block(what)

    return rule


def _random(value: Any, visit: Visitor) -> None:
    if not isinstance(value, random.SystemRandom):
        visit.save(Value(value, random.Random.getstate, random.Random.setstate, is_data=False))


def _put_environment(environ: Any, saved: dict[str, str]) -> None:
    for name in environ.keys() - saved.keys():
        del environ[name]
    environ.update((name, text) for name, text in saved.items() if environ.get(name) != text)


def _thread(value: Any, visit: Visitor) -> None:
    visit.block("a thread")
    if type(value).__module__ != "threading":
        visit.follow([item for name, item in vars(value).items() if not name.startswith("_")])


def _thread_local(value: Any, visit: Visitor) -> None:
    visit.follow([value.__dict__])


def _pool_state(pool: Any) -> tuple[object, ...]:
    """Whether a pool is open, and how much work is waiting in it."""
    queue = getattr(pool, "_work_queue", None)
    jobs = list(getattr(pool, "_cache", {}).values())
    return (
        [getattr(pool, flag, None) for flag in ("_shutdown", "_shutdown_thread", "_state")],
        queue.qsize() if queue is not None else len(getattr(pool, "_pending_work_items", None) or ()),
        sum(not (hasattr(job, "ready") and job.ready()) for job in jobs),
    )


def _future(value: Any, visit: Visitor) -> None:
    if not value.done():
        visit.block("unfinished background work")
    elif not value.cancelled():
        visit.follow([getattr(value, "_result", None)])


def _memoryview(value: Any, visit: Visitor) -> None:
    if "released" not in repr(value) and not value.readonly:
        visit.follow([value.obj])


def _mmap(value: Any, visit: Visitor) -> None:
    if value.closed:
        return
    with memoryview(value) as view:
        if not view.readonly:
            visit.block("a writable memory map", memory=MemoryKind.MAPPED)
    visit.save(Value(value, type(value).tell, type(value).seek, is_data=False))


def _dict_view(value: Any, visit: Visitor) -> None:
    visit.follow([*value.mapping.keys(), *value.mapping.values()])


def _properties(*names: str, is_data: bool = True) -> Rule:
    """A rule for native objects whose state is in attributes that can be set."""

    def put(value: Any, state: list[Any]) -> None:
        for name, item in zip(names, state, strict=True):
            setattr(value, name, item)

    return lambda value, visit: visit.save(
        Value(value, lambda _: [getattr(value, name) for name in names], put, is_data=is_data)
    )


def _exception(value: Any, visit: Visitor) -> None:
    visit.save(Fields(value, [vars(BaseException)["args"]]))
    visit.follow(value.args)
    attributes(value, visit)


def _cell(value: Any, visit: Visitor) -> None:
    slot = Fields(value, [vars(type(value))["cell_contents"]])
    visit.save(slot)
    visit.follow(slot.read())


def _decimal_context(value: Any, visit: Visitor) -> None:
    _properties("prec", "rounding", "Emin", "Emax", "capitals", "clamp")(value, visit)
    for signals in (value.traps, value.flags):
        visit.save(Value(signals, dict, lambda target, old: target.update(old), is_data=False))


def _element(value: Any, visit: Visitor) -> None:
    _properties("tag", "text", "tail")(value, visit)
    visit.save(Value(value, list, lambda element, children: element.__setitem__(slice(None), children)))
    visit.follow([value.attrib, *value])


def _log_handler(value: Any, visit: Visitor) -> None:
    """The rule for log handlers. Reruns never call one, so only what the code does to it by name matters."""
    _properties("level", is_data=False)(value, visit)
    named = [item for name, item in vars(value).items() if visit.mentions(name)]
    visit.follow([item for item in named if isinstance(item, list | dict | collections.deque)], private=True)


_POOL = _watched("a pool, by closing it or leaving work in it", _pool_state)

# These describe an object's native part. Its attributes, if it has any, are saved as well.
NATIVE_RULES: dict[str, Rule] = {
    "builtins.list": _items(lambda value: Items(value, list)),
    "builtins.set": _set,
    "collections.deque": _items(DequeItems),
    "builtins.dict": _mapping(dict),
    "collections.defaultdict": _mapping(dict),
    "collections.OrderedDict": _mapping(collections.OrderedDict),
    "builtins.tuple": _frozen(tuple),
    "builtins.frozenset": _frozen(frozenset),
    "builtins.bytearray": _buffer,
    "array.array": _buffer,
    "functools.partial": through("func", "args", "keywords"),
    **dict.fromkeys((f"builtins.{name}" for name in ("object", "int", "float", "complex")), shared),
    **dict.fromkeys(("builtins.str", "builtins.bytes"), shared),
}

# These describe a whole object, for the named class and all its subclasses.
RULES: dict[str, Rule] = {
    **dict.fromkeys(("_io.BytesIO", "_io.StringIO"), _memory_stream),
    "_io._IOBase": _file,
    "builtins.generator": _suspended("gi_frame", "a generator"),
    "builtins.coroutine": _suspended("cr_frame", "a coroutine"),
    "builtins.async_generator": _suspended("ag_frame", "a generator"),
    "builtins.memoryview": _memoryview,
    "mmap.mmap": _mmap,
    "_socket.socket": lambda value, visit: visit.block("a socket") if value.fileno() >= 0 else None,
    "subprocess.Popen": blocked("a child process"),
    "threading.Thread": _thread,
    "_thread._local": _thread_local,
    "_thread.lock": _lock("a lock", lambda lock: lock.locked()),
    "_thread.RLock": _lock("a lock", lambda lock: lock._is_owned()),
    "threading.Event": _watched(
        "an event that threads wait on", lambda event: event.is_set(), "set", "clear"
    ),
    "threading.Semaphore": _lock("a semaphore", lambda semaphore: semaphore._value, Guarded),
    "threading.Barrier": _watched("a barrier", lambda barrier: barrier.broken, "abort", "reset"),
    "threading.Condition": shared,
    **dict.fromkeys(("concurrent.Executor", "multiprocessing.Pool"), _POOL),
    **dict.fromkeys(("concurrent.Future", "_asyncio.Future"), _future),
    "multiprocessing.SemLock": _watched("a lock", lambda lock: lock._semlock._count()),
    **dict.fromkeys(
        (f"multiprocessing.{name}" for name in ("BaseProcess", "BaseProxy", "Queue", "SimpleQueue")),
        blocked("a link to another process"),
    ),
    **dict.fromkeys(
        (f"multiprocessing.{name}" for name in ("_ConnectionBase", "SynchronizedBase", "Event")),
        blocked("a link to another process"),
    ),
    "pathlib.PurePath": lambda value, visit: visit.follow([type(value)]),
    "builtins.BaseException": _exception,
    "builtins.cell": _cell,
    "builtins.slice": through("start", "stop", "step"),
    "decimal.Context": _decimal_context,
    "xml.Element": _element,
    "logging.Handler": _log_handler,
    "random.Random": _random,
    "os._Environ": lambda value, visit: visit.save(Value(value, dict, _put_environment, is_data=False)),
    "builtins.mappingproxy": lambda value, visit: visit.follow(list(value.values()), private=True),
    **dict.fromkeys((f"builtins.dict_{part}" for part in ("keys", "values", "items")), _dict_view),
    "weakref.ReferenceType": lambda value, visit: visit.follow([value()], private=True),
    "builtins.method": through("__func__", "__self__"),
    "builtins.method-wrapper": through("__self__"),
    "builtins.property": through("fget", "fset", "fdel"),
    **dict.fromkeys(("builtins.classmethod", "builtins.staticmethod"), through("__func__")),
    "operator.methodcaller": lambda value, visit: visit.follow(gc.get_referents(value)),
    "logging.Logger": through("filters"),  # unlike its handlers, they run in reruns too
    "functools.cached_property": through("func"),
    **dict.fromkeys(
        (
            *(
                "asyncio.AbstractEventLoop",
                "logging.Filterer",
                "enum.Enum",
            ),
            *("re.Pattern", "re.Match", "decimal.Decimal", "fractions.Fraction", "uuid.UUID"),
            *("datetime.date", "datetime.time", "datetime.timedelta", "datetime.tzinfo"),
            *("_struct.Struct", "operator.itemgetter", "operator.attrgetter"),
            *("builtins.code", "builtins.traceback", "builtins.NotImplementedType"),
            *("_json.Scanner", "_json.Encoder", "builtins.PyCapsule", "dataclasses.Field", "_abc._abc_data"),
            *("types.GenericAlias", "types.UnionType", "typing._Final", "typing.TypeVar", "typing.Union"),
            *(f"builtins.{kind}_descriptor" for kind in ("member", "getset", "method", "wrapper")),
            *("builtins.classmethod_descriptor", "_collections._tuplegetter", "collections._tuplegetter"),
            *("ctypes.CDLL", "_ctypes.CFuncPtr", "multiprocessing.BaseContext"),
        ),
        shared,
    ),
}
