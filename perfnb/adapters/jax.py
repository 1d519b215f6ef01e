"""JAX: arrays, jitted functions, which stay compiled, its configuration, and its asynchronous work."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import cache
from typing import Any, NamedTuple

from perfnb.adapters import Adapter
from perfnb.state.freezer import Freezer, grid
from perfnb.state.layout import entries, instance_dict
from perfnb.state.narrow_floats import NARROW_FLOATS
from perfnb.state.nodes import Grid, Unknown
from perfnb.state.patching import Method, override, shadow
from perfnb.state.sizes import Size
from perfnb.state.slots import Setting, Slot
from perfnb.state.visitor import Visitor, blocked, shared, through

_PXLA, _TRANSFERS = "jax._src.interpreters.pxla", ("batched_device_put", "shard_args")


def _copy(array: Any) -> Any:
    jax = sys.modules["jax"]
    try:
        return jax.device_put(array, may_alias=False).block_until_ready()
    except jax.errors.JaxRuntimeError as error:
        raise MemoryError(str(error)) from None


class _Array(Slot):
    """An array's saved state.

    Its elements never change, but it can be deleted, or donated to a computation.
    """

    __slots__ = ()
    is_data = False

    @property
    def nbytes(self) -> int:
        return int(self.target.nbytes)

    def read(self) -> Any:
        return None if self.target.is_deleted() else _copy(self.target)

    def holds(self, state: Any) -> bool:
        return bool(self.target.is_deleted() == (state is None))

    def write(self, state: Any) -> None:
        if not self.holds(state):
            self.target.delete() if state is None else self.target._replace_with(_copy(state))


def _transformed(value: Any, visit: Visitor) -> None:
    """Follow a transformed function to what it wraps: user code there runs whenever JAX traces it."""
    visit.follow([item for item in (instance_dict(value) or {}).values() if callable(item)], private=True)


def _set_options(config: Any, saved: dict[str, Any]) -> None:
    for name, value in config.values.items():
        if name in saved and saved[name] != value:
            config.update(name, saved[name])


def _freeze_array(value: Any, freezer: Freezer) -> Any:
    jax, numpy = sys.modules["jax"], sys.modules["numpy"]
    if value.is_deleted():
        return Unknown("deleted JAX array")
    if any(device.platform != "cpu" for device in value.devices()):
        freezer.reading(value.nbytes)
    values = numpy.array(_copy(value))  # a view of its own buffer would keep it from being donated
    if values.dtype.name in NARROW_FLOATS or (values.dtype.kind in "biufc" and values.dtype.isbuiltin == 1):
        return grid(values, freezer)
    is_float = jax.dtypes.issubdtype(values.dtype, numpy.floating)
    return Grid(values.astype("f4"), "bfloat16") if is_float else grid(values.astype("i1"), freezer)


_transfers: list[Any] = []
"""The arrays that are being copied to a device. No computation waits for those that it does not read."""


def _keeping_transfers(original: Method) -> Method:
    def put(*args: Any, **kwargs: Any) -> Any:
        made = original(*args, **kwargs)
        arrays = (*_transfers, *(made if isinstance(made, list) else [made]))
        _transfers[:] = [each for each in arrays if hasattr(each, "is_ready") and _is_pending(each)]
        return made

    return put


def _is_pending(array: Any) -> bool:
    return not (array.is_deleted() or array.is_ready())


@cache
def _fence(devices: tuple[Any, ...]) -> Callable[[], None]:
    """Wait for devices by queueing one more computation, which ends after all others, even dropped ones."""
    jax, numpy = sys.modules["jax"], sys.modules["numpy"]
    step = jax.jit(lambda flag: ~flag)
    flags = [jax.device_put(numpy.zeros((), bool), device) for device in devices]
    calls = [(step.lower(flag).compile(), flag) for flag in flags]

    def wait() -> None:
        for call, flag in calls:
            call(flag).block_until_ready()
        while _transfers:
            if not (array := _transfers.pop()).is_deleted():
                array.block_until_ready()
        jax.effects_barrier()

    wait()
    return wait


class _Stage(NamedTuple):
    """One timed stage of compilation: tracing, lowering or compiling."""

    start: float
    end: float


def _remove_hook(get: Callable[[], object], put: Method, ours: object, earlier: object) -> None:
    if get() is ours:
        put(earlier)


def _size(array: Any) -> Size:
    if array.is_deleted():
        return Size()
    on_host = all(device.platform == "cpu" for device in array.devices())
    return Size(array.nbytes) if on_host else Size(device_bytes=array.nbytes)


class Jax(Adapter):
    rules = {
        "jaxlib.ArrayImpl": lambda value, visit: visit.save(_Array(value)),
        "jax.PRNGKeyArray": through("_base_array"),
        "jax.Ref": blocked("a mutable JAX reference"),
        "jax.Stage": blocked("a function that JAX compiled ahead of time, whose callbacks are hidden"),
        "jaxlib.PjitFunction": _transformed,
        **entries("jax", "custom_jvp custom_vjp", _transformed),
        **entries("jax", "Config Mesh P PartitionSpec Primitive ShapeDtypeStruct ufunc", shared),
        **entries("jaxlib", "Client Device PyTreeDef Sharding", shared),
    }
    irreversible = {
        "JAX's list of tree types": (
            "register_dataclass register_pytree_node register_pytree_node_class register_pytree_with_keys "
            "register_pytree_with_keys_class register_static"
        ),
        "JAX's profiler": "start_trace stop_trace",
    }
    sizes = {"jaxlib.ArrayImpl": _size}
    converters = {
        "jaxlib.ArrayImpl": _freeze_array,
        "jax.PRNGKeyArray": lambda value, freezer: freezer.parts("random key", data=value._base_array),
    }
    is_result = {"jaxlib.PjitFunction": False, "jax.Stage": False}
    freezes_globals = ("jaxlib.PjitFunction",)
    companions = ("jaxlib",)
    dependencies = ("ml_dtypes", "opt_einsum")
    compilers = ("jax._src.compiler:compile_or_get_cached",)  # it fills the cache on disk
    survives_fork = False

    def owns(self, cls: type) -> bool:
        return str(cls.__module__).partition(".")[0] in ("jax", "jaxlib")

    def settings(self) -> Iterator[Slot]:
        yield Setting(getattr(self.library, "config", None), lambda config: config.values, _set_options)

    def waiters(self) -> Iterator[Callable[[], None]]:
        bridge: Any = sys.modules.get("jax._src.xla_bridge")
        # Starting its back ends would fix settings that the user may still want to make.
        if hasattr(self.library, "effects_barrier") and bridge.backends_are_initialized():
            yield _fence(
                tuple(each for client in bridge.backends().values() for each in client.local_devices())
            )

    def watch_compiling(self, undo: ExitStack) -> Callable[[], float] | None:
        monitoring: Any = sys.modules.get("jax.monitoring")
        if not hasattr(monitoring, "unregister_event_time_span_listener"):  # half imported, or an old release
            return None
        stages: list[_Stage] = []
        compiled: list[bool] = []

        def note(event: str, start: float, end: float, **_: object) -> None:
            if event.startswith("/jax/core/compile/"):
                while stages and stages[-1].start >= start:  # those inside it
                    stages.pop()
                stages.append(_Stage(start, end))
                compiled.append(event.endswith("backend_compile_duration"))

        monitoring.register_event_time_span_listener(note)
        undo.enter_context(suppress(AssertionError, ValueError))  # the run may clear all listeners
        undo.callback(monitoring.unregister_event_time_span_listener, note)
        # Tracing alone is how `grad` and `vmap` always work.
        return lambda: sum(each.end - each.start for each in stages) if any(compiled) else 0.0

    def track_work(self, undo: ExitStack) -> None:
        undo.callback(_transfers.clear)
        for name in _TRANSFERS:
            shadow(undo, sys.modules.get(_PXLA), name, _keeping_transfers)

    def watch_work(self, undo: ExitStack) -> Callable[[], bool]:
        """Detect queued work.

        A computation's first call goes through Python, and later ones only call a hook.
        """
        seen: set[bool] = set()

        def noting(original: Method | None) -> Method:
            def call(*args: Any, **kwargs: Any) -> Any:
                seen.add(True)
                return original and original(*args, **kwargs)

            return call

        self.track_work(undo)
        for name in _TRANSFERS:
            shadow(undo, sys.modules.get(_PXLA), name, noting)
        with suppress(AttributeError, KeyError):  # half imported, or a release without these
            hook = sys.modules["jax._src.api"]._post_hook_state
            override(undo, sys.modules[_PXLA].ExecuteReplicated, "__call__", noting)
            ours = noting(hook.value)
            for get, put in ((hook.get_global, hook.set_global), (hook.get_local, hook.set_local)):
                undo.callback(_remove_hook, get, put, ours, get())
                put(ours)
            return lambda: bool(seen) or hook.value is not ours  # some of its own functions clear the hook
        return lambda: True
