"""Sweeps and rates in a real kernel, with a real shader that must pay for its transfers."""

import pytest
from kernel_driver import Kernel

import perfnb

RIVALS = """
import perfnb, wgpu
device = wgpu.utils.get_default_device()
module = device.create_shader_module(code='''
@group(0) @binding(0) var<storage, read_write> x: array<u32>;
@compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    if (id.x < arrayLength(&x)) {
        var v = x[id.x];
        for (var i = 0; i < 40; i++) { v = (v * 75u + 74u) % 65537u; }
        x[id.x] = v;
    }
}''')
pipeline = device.create_compute_pipeline(layout='auto', compute={'module': module, 'entry_point': 'main'})
def on_cpu(seeds):
    out = seeds.tolist()
    for _ in range(40): out = [(v * 75 + 74) % 65537 for v in out]
    return np.array(out, 'u4')
def on_gpu(seeds):
    usage = wgpu.BufferUsage.STORAGE | wgpu.BufferUsage.COPY_SRC
    buffer = device.create_buffer_with_data(data=seeds, usage=usage)
    entries = [{'binding': 0, 'resource': {'buffer': buffer, 'offset': 0, 'size': buffer.size}}]
    group = device.create_bind_group(layout=pipeline.get_bind_group_layout(0), entries=entries)
    encoder = device.create_command_encoder()
    compute = encoder.begin_compute_pass()
    compute.set_pipeline(pipeline); compute.set_bind_group(0, group)
    compute.dispatch_workgroups(-(-len(seeds) // 64))
    compute.end()
    device.queue.submit([encoder.finish()])
    return np.frombuffer(device.queue.read_buffer(buffer), 'u4')
on_gpu(np.arange(2, dtype='u4'))
"""


@pytest.fixture
def gpu_kernel(wgpu_adapter, tmp_path):
    """Not the shared one, which must hold no device."""
    with Kernel() as kernel:
        kernel.reset(tmp_path)
        kernel.ok(RIVALS)
        yield kernel


def test_the_size_at_which_a_shader_pays_for_its_transfers(gpu_kernel, tmp_path):
    gpu_kernel.ok("""
        perfnb.sweep(
            {'cpu': on_cpu, 'gpu': on_gpu}, [2, 30_000], lambda n: np.arange(n, dtype='u4'),
            budgets='gpu.launches==1', trace='syscalls,gpu', refine=1,
        ).save('sweep.json')
        """)
    report = perfnb.load(tmp_path / "sweep.json")
    ((variant, overtaken, size, low, high),) = report.crossovers.to_numpy()
    assert (variant, overtaken) == ("gpu", "cpu")
    assert 2 <= low <= size <= high <= 30_000
    assert report.sweep.query("variant == 'gpu'").outputs.tolist() == ["equal"] * 3
    assert report.metrics.loc["gpu", ["gpu.h2d_bytes", "gpu.d2h_bytes"]].tolist() == [120_000] * 2
    assert report.findings.query("rule == 'budget gpu.launches==1'").status.tolist() == ["pass"]


def test_an_interrupted_sweep_is_found_where_its_note_says(kernel):
    reply = kernel.run("""
        import perfnb, signal, sys
        def square(n):
            if n == 3: signal.raise_signal(signal.SIGINT)
            return n * n
        perfnb.sweep({'square': square}, [1, 2, 3, 4], margin='90%')
        """)
    assert "KeyboardInterrupt" in reply.traceback
    assert kernel.value("sys.last_value.report.sweep['size'].tolist()") == [1, 2]
    kernel.assert_nothing_left()


def test_the_magic_takes_flops_and_bytes(kernel):
    kernel.ok("n = 64; a = np.ones((n, n))")
    report = kernel.ok("""
        %%perfcheck --flops {2*n**3} --bytes 96KiB --budget gflops>0.0001 --budget gb_per_s>1e6 --warn
        a @ a
        """).report
    row = report.metrics.iloc[0]
    assert row.gflops * row.time == pytest.approx(2 * 64**3 / 1e9)
    assert row.gb_per_s * row.time == pytest.approx(96 * 1024 / 1e9)
    assert report.findings.status.tolist()[:2] == ["pass", "fail"]
