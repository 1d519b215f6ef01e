"""A wgpu adapter's ceilings."""

from importlib import import_module
from typing import Any

from perfnb.adapters.wgpu import describe, wait_for
from perfnb.collect.ceilings.rates import best_rate
from perfnb.model.ceilings import Ceilings
from perfnb.state.webgpu import COPY_DST, COPY_SRC, STORAGE

_CHAINS, _UNROLL, _TURNS, _THREADS = 8, 8, 256, 128
_COPY_BYTES = 2**28
# No compiler can shorten x = x * x + 0.1. The sum is stored only if it is negative, which it never is.
_SHADER = f"""
@group(0) @binding(0) var<storage, read_write> out: f32;
@compute @workgroup_size({_THREADS})
fn main(@builtin(global_invocation_id) id: vec3<u32>) {{
    {"".join(f"var x{n} = f32(id.x % 251u) * {(n + 1) / 10_000:.4f};" for n in range(_CHAINS))}
    for (var turn = 0; turn < {_TURNS}; turn++) {{
        {"".join(f"x{n} = fma(x{n}, x{n}, 0.1);" for n in range(_CHAINS)) * _UNROLL}
    }}
    let sum = {" + ".join(f"x{n}" for n in range(_CHAINS))};
    if sum < 0.0 {{ out = sum; }}
}}
"""


def measure(name: str, api: str) -> Ceilings:
    for adapter in import_module("wgpu").gpu.enumerate_adapters_sync():
        found = describe(adapter, 0)
        if (found.name, found.api) == (name, api):
            device = adapter.request_device_sync()
            method = "a shader of multiply-adds, and a copy between buffers"
            return Ceilings(name, {"float32": _arithmetic(device)}, _bandwidth(device), method)
    raise LookupError(f"wgpu lists no adapter called {name}")


def _arithmetic(device: Any) -> float:
    module, out = device.create_shader_module(code=_SHADER), device.create_buffer(size=4, usage=STORAGE)
    pipeline = device.create_compute_pipeline(
        layout="auto", compute={"module": module, "entry_point": "main"}
    )
    entries = [{"binding": 0, "resource": {"buffer": out}}]
    group = device.create_bind_group(layout=pipeline.get_bind_group_layout(0), entries=entries)

    def dispatch(groups: int) -> float:
        encoder = device.create_command_encoder()
        step = encoder.begin_compute_pass()
        step.set_pipeline(pipeline)
        step.set_bind_group(0, group)
        step.dispatch_workgroups(groups)
        step.end()
        device.queue.submit([encoder.finish()])
        wait_for(device)
        return 2.0 * groups * _THREADS * _TURNS * _UNROLL * _CHAINS

    return best_rate(dispatch, 2**15)


def _bandwidth(device: Any) -> float:
    size = min(_COPY_BYTES, device.limits["max-buffer-size"])
    source, target = (device.create_buffer(size=size, usage=COPY_SRC | COPY_DST) for _ in range(2))

    def copy(times: int) -> float:
        encoder = device.create_command_encoder()
        for _ in range(times):
            encoder.copy_buffer_to_buffer(source, 0, target, 0, size)
        device.queue.submit([encoder.finish()])
        wait_for(device)
        return 2.0 * size * times

    return best_rate(copy, 64)
