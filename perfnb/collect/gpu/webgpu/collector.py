"""Counting wgpu's uploads, dispatches and readbacks by wrapping its methods for one run."""

from __future__ import annotations

import gc
import inspect
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial, wraps
from types import MethodType
from typing import Any

from msgspec.structs import replace

from perfnb.adapters import wgpu
from perfnb.collect.gpu.webgpu.contents import Readbacks
from perfnb.model.gpu import Direction, GpuDevice, GpuEvent, GpuTrace, Kind
from perfnb.state.patching import Method, shadow
from perfnb.state.webgpu import MAP_READ

_HOST_CLOCKED = (
    "The traced run waited after each of wgpu's transfers and submissions. "
    "Its events' times are the host's view, and include the cost of submitting."
)
_EARLY_COMMANDS = (
    "it submitted commands that were encoded before the run began; encode them inside the checked code"
)


class Call:
    """One finished call of a wrapped method: its arguments by name, its result and when it began."""

    def __init__(self, arguments: dict[str, Any], result: Any, began_ns: int) -> None:
        self.owner, self.arguments, self.result, self.began_ns = (
            arguments["self"],
            arguments,
            result,
            began_ns,
        )

    def __getitem__(self, name: str) -> Any:
        return self.arguments[name]


def start_collector(line_of: Callable[[], int | None]) -> WgpuCollector | None:
    """Start a collector, or return ``None`` while wgpu's backend is only half imported."""
    if not wgpu.api():
        return None
    collector = WgpuCollector(line_of)
    collector.start()
    return collector


class WgpuCollector:
    def __init__(self, line_of: Callable[[], int | None]) -> None:
        self._line_of = line_of
        self._undo = ExitStack()
        self._inside = threading.local()
        self._events: list[GpuEvent] = []
        self._submissions = 0
        self._gap: str | None = None
        self._devices: dict[Any, GpuDevice] = {}
        self._used: dict[Any, None] = {}
        """The devices that were given work."""
        # Encoded commands count when they are submitted. A pass shares its encoder's list.
        self._encoded: dict[int, list[tuple[GpuEvent, Any]]] = {}
        self._pipelines: dict[int, str] = {}
        self._buffer_names: dict[int, str] = {}
        self._allocated: dict[int, int] = {}
        self._bytes = self._peak = 0
        self._readbacks = Readbacks()
        self._new_uploads: list[int] = []

    def start(self) -> None:
        api = wgpu.api()
        watchers: dict[str, dict[str, Callable[[Call], None]]] = {
            "GPUQueue": {
                "submit": self._submit,
                "write_buffer": self._write_buffer,
                "write_texture": self._write_texture,
                "read_buffer": self._read_buffer,
                "read_texture": self._read_texture,
                "on_submitted_work_done_async": self._wait,
            },
            "GPUBuffer": {
                "map_async": self._map,
                "read_mapped": self._saw_readback,
                "write_mapped": self._write_mapped,
                "destroy": self._free,
            },
            "GPUTexture": {"destroy": self._free},
            "GPUDevice": {
                "create_buffer": self._allocate,
                "create_texture": self._allocate,
                "create_command_encoder": self._begin_encoding,
            },
            "GPUCommandEncoder": {
                **dict.fromkeys(("begin_compute_pass", "finish"), self._pass_on_commands),
                **dict.fromkeys(("copy_buffer_to_buffer", "copy_buffer_to_texture"), self._copy),
                **dict.fromkeys(("copy_texture_to_buffer", "copy_texture_to_texture"), self._copy),
                "clear_buffer": self._clear,
            },
            "GPUComputePassEncoder": {
                "set_pipeline": self._set_pipeline,
                **dict.fromkeys(("dispatch_workgroups", "dispatch_workgroups_indirect"), self._dispatch),
            },
        }
        originals = [
            getattr(getattr(api, cls), name, None) for cls, names in watchers.items() for name in names
        ]
        for held in gc.get_referrers(*map(inspect.unwrap, filter(None, originals))):
            if type(held) is MethodType:
                self._gap = (
                    f"calls through a saved reference to wgpu's {held.__name__} are not seen; "
                    "call it on its object"
                )
        for class_name, methods in watchers.items():
            for name, watcher in methods.items():
                shadow(self._undo, getattr(api, class_name), name, self._wrapper(watcher))
        wgpu.on_release(self._undo, self._released)
        self._origin_ns = time.perf_counter_ns()

    def waiters(self) -> list[Callable[[], None]]:
        """A wait function for each device that the run has used."""
        return [partial(wgpu.wait_for, device) for device in self._used]

    def wait(self) -> None:
        """Wait for the devices that the run used, leaving no event."""
        self._inside.call = True
        try:
            for wait in self.waiters():
                wait()
        finally:
            self._inside.call = False

    def stop(self) -> GpuTrace | str:
        run_ns = time.perf_counter_ns() - self._origin_ns
        self._undo.close()
        for device in () if self._used else wgpu.live_devices():
            self._device(device)
        devices = tuple(self._devices.values())
        if not devices:
            return "wgpu has no device in this process"
        timed = any(event.end_ns is not None for event in self._events)
        return GpuTrace(
            "wgpu",
            tuple(self._events),
            devices,
            run_ns=run_ns,
            submissions=self._submissions,
            peak_bytes=self._peak,
            gap=self._gap,
            new_uploads=tuple(self._new_uploads),
            notes=(_HOST_CLOCKED,) if timed else (),
        )

    def _wrapper(self, watcher: Callable[[Call], None]) -> Callable[[Method], Method]:
        def wrap(original: Method) -> Method:
            signature = inspect.signature(original)

            @wraps(original)
            def method(*args: Any, **kwargs: Any) -> Any:
                if getattr(self._inside, "call", False):  # read_buffer itself copies, submits and maps
                    return original(*args, **kwargs)
                self._inside.call = True
                try:
                    began = time.perf_counter_ns() - self._origin_ns
                    result = original(*args, **kwargs)
                    try:
                        bound = signature.bind(*args, **kwargs)
                        bound.apply_defaults()
                        watcher(Call(bound.arguments, result, began))
                    except (AttributeError, KeyError, TypeError, ValueError) as error:
                        self._gap = (
                            f"this version of wgpu's {original.__name__} was not understood ({error!r})"
                        )
                    return result
                finally:
                    self._inside.call = False

            return method

        return wrap

    def _released(self, uid: int) -> None:
        self._bytes -= self._allocated.pop(uid, 0)

    # Making events.

    def _device(self, device: Any) -> GpuDevice:
        if device not in self._devices:
            self._devices[device] = wgpu.describe(device.adapter, len(self._devices))
        return self._devices[device]

    def _event(self, kind: Kind, name: str, call: Call, buffer: Any = None, **fields: Any) -> GpuEvent:
        device = self._device(wgpu.device_of(call.owner))
        if buffer is not None:
            label = f"{buffer.label or 'buffer'} #{len(self._buffer_names) + 1}"
            fields["buffer"] = self._buffer_names.setdefault(wgpu.uid(buffer), label)
        return GpuEvent(
            kind, name, device.source, device=device.index, stream=0, line=self._line_of(), **fields
        )

    def _happened(self, call: Call, events: list[tuple[GpuEvent, Any]]) -> None:
        """Record events, each with the object that it writes to. One call's events share its interval."""
        device = wgpu.device_of(call.owner)
        self._used[device] = None
        ended = None
        if self._device(device).source == "physical":
            wgpu.wait_for(device)
            ended = time.perf_counter_ns() - self._origin_ns
        kernels = any(event.kind == "kernel" for event, _ in events)
        for event, target in events:
            timed = event.kind == "kernel" or not kernels
            self._events.append(replace(event, start_ns=call.began_ns, end_ns=ended if timed else None))
            if target is not None:
                wgpu.host_writes[target] = wgpu.host_writes.get(target, 0) + 1

    def _transfer(
        self, call: Call, name: str, direction: Direction, size: int, item: Any, offset: int | None
    ) -> None:
        buffer = None if offset is None else item
        event = self._event("copy", name, call, buffer, direction=direction, bytes=int(size), offset=offset)
        if direction == "h2d":
            start = call.arguments.get("data_offset") or call.arguments.get("data_layout", {}).get("offset")
            if self._readbacks.are_unrelated_to(call["data"], int(start or 0), int(size)):
                self._new_uploads.append(call.began_ns)
        elif name != "map":
            self._saw_readback(call)
        self._happened(call, [(event, item if direction == "h2d" else None)])

    def _saw_readback(self, call: Call) -> None:
        self._readbacks.add(call.result)

    # The watchers.

    def _write_buffer(self, call: Call) -> None:
        size = call["size"] or memoryview(call["data"]).nbytes - call["data_offset"]
        self._transfer(call, "write_buffer", "h2d", size, call["buffer"], int(call["buffer_offset"]))

    def _write_mapped(self, call: Call) -> None:
        offset = wgpu.mapped_offset(call.owner) if call["buffer_offset"] is None else call["buffer_offset"]
        self._transfer(call, "write_mapped", "h2d", memoryview(call["data"]).nbytes, call.owner, int(offset))

    def _write_texture(self, call: Call) -> None:
        size = memoryview(call["data"]).nbytes - (call["data_layout"].get("offset") or 0)
        self._transfer(call, "write_texture", "h2d", size, call["destination"]["texture"], None)

    def _read_buffer(self, call: Call) -> None:
        self._transfer(
            call, "read_buffer", "d2h", call.result.nbytes, call["buffer"], int(call["buffer_offset"])
        )

    def _read_texture(self, call: Call) -> None:
        self._transfer(call, "read_texture", "d2h", call.result.nbytes, None, None)

    def _map(self, call: Call) -> None:
        mode, offset = call["mode"], int(call["offset"] or 0)
        if "READ" in mode.upper() if isinstance(mode, str) else mode & MAP_READ:
            self._transfer(call, "map", "d2h", call["size"] or call.owner.size - offset, call.owner, offset)
        else:
            self._happened(call, [(self._event("sync", "map", call), None)])

    def _wait(self, call: Call) -> None:
        self._happened(call, [(self._event("sync", "on_submitted_work_done", call), None)])

    def _submit(self, call: Call) -> None:
        self._submissions += 1
        encoded = [self._encoded.pop(wgpu.uid(commands), None) for commands in call["command_buffers"]]
        if None in encoded:
            self._gap = _EARLY_COMMANDS
        self._happened(call, [command for commands in encoded for command in commands or ()])

    def _begin_encoding(self, call: Call) -> None:
        self._encoded[wgpu.uid(call.result)] = []

    def _pass_on_commands(self, call: Call) -> None:
        if (commands := self._encoded.get(wgpu.uid(call.owner))) is not None:
            self._encoded[wgpu.uid(call.result)] = commands

    def _encode(self, call: Call, event: GpuEvent, target: Any = None) -> None:
        self._encoded.get(wgpu.uid(call.owner), []).append((event, target))

    def _set_pipeline(self, call: Call) -> None:
        self._pipelines[wgpu.uid(call.owner)] = call["pipeline"].label

    def _dispatch(self, call: Call) -> None:
        self._encode(
            call, self._event("kernel", self._pipelines.get(wgpu.uid(call.owner)) or "dispatch", call)
        )

    def _copy(self, call: Call) -> None:
        target = call["destination"]
        if "destination_offset" in call.arguments:
            size = call["source"].size - call["source_offset"] if call["size"] is None else call["size"]
            where = {"bytes": int(size), "offset": int(call["destination_offset"])}
            self._encode(
                call,
                self._event("copy", "copy_buffer_to_buffer", call, target, direction="d2d", **where),
                target,
            )
        else:
            event = self._event("copy", "texture copy", call, direction="d2d")
            self._encode(call, event, target.get("texture") or target.get("buffer"))

    def _clear(self, call: Call) -> None:
        buffer, offset = call["buffer"], int(call["offset"])
        size = buffer.size - offset if call["size"] is None else int(call["size"])
        self._encode(
            call, self._event("memset", "clear_buffer", call, buffer, bytes=size, offset=offset), buffer
        )

    def _allocate(self, call: Call) -> None:
        self._allocated[wgpu.uid(call.result)] = size = wgpu.allocated_bytes(call.result)
        self._bytes += size
        self._peak = max(self._peak, self._bytes)

    def _free(self, call: Call) -> None:
        self._released(wgpu.uid(call.owner))
        wgpu.host_writes[call.owner] = wgpu.host_writes.get(call.owner, 0) + 1
