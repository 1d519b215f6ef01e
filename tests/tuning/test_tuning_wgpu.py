"""Tuning real compute shaders. CI runs them on lavapipe."""

import pytest
from kernel_driver import Kernel

DEVICE = """
import perfnb, wgpu
U = wgpu.BufferUsage
device = wgpu.utils.get_default_device()
N = 16384
data = np.linspace(1, 2, N, dtype='f4')
def upload(array): return device.create_buffer_with_data(data=array, usage=U.STORAGE | U.COPY_SRC)
def fetch(buffer): return np.frombuffer(device.queue.read_buffer(buffer), 'f4')
def build(size, body, *buffers):
    code = f'''
    @group(0) @binding(0) var<storage, read> x: array<f32>;
    @group(0) @binding(1) var<storage, read_write> y: array<f32>;
    @compute @workgroup_size({size}) fn main(@builtin(global_invocation_id) id: vec3<u32>) {{
        let i = id.x; if (i < arrayLength(&x) && i < arrayLength(&y)) {{ {body} }}
    }}'''
    compute = {'module': device.create_shader_module(code=code), 'entry_point': 'main'}
    pipeline = device.create_compute_pipeline(layout='auto', compute=compute)
    entries = [{'binding': i, 'resource': {'buffer': buffer}} for i, buffer in enumerate(buffers)]
    return pipeline, device.create_bind_group(layout=pipeline.get_bind_group_layout(0), entries=entries)
def launch(pipeline, group, count):
    encoder = device.create_command_encoder()
    compute = encoder.begin_compute_pass()
    compute.set_pipeline(pipeline); compute.set_bind_group(0, group); compute.dispatch_workgroups(count)
    compute.end()
    device.queue.submit([encoder.finish()])
x = upload(data)
"""


@pytest.fixture(scope="module")
def gpu_kernel(wgpu_adapter):
    with Kernel() as kernel:
        yield kernel


@pytest.fixture
def kernel(gpu_kernel, tmp_path):
    gpu_kernel.reset(tmp_path)
    gpu_kernel.ok(f"os.environ['PERFNB_CACHE_DIR'] = {str(tmp_path)!r}\nimport gc; gc.collect()" + DEVICE)
    return gpu_kernel


def test_a_workgroup_size_is_tuned_in_place(kernel):
    """100 leaves a tail undone, and no device has 99999. Only a wait for the device shows the slow loop."""
    kernel.ok("y = upload(data); SLOW = 'var s = 0.0; for (var k = 0; k < 600; k++) { s = sin(s + x[i]); }'")
    cell = """
        %%perftune size=[64, 100, 99999] slow=[True, False] --samples 3
        body = (SLOW if slow else 'let s = 0.0;') + 'y[i] += x[i] + step(2.0, s);'
        pipeline, group = build(size, body, x, y)
        # timed
        launch(pipeline, group, N // size)
        """
    report = kernel.ok(cell).report
    assert list(report.trials["status"]) == ["ok", "ok", "wrong", "wrong", "error", "error"]
    assert report.best == {"size": 64, "slow": False} and report.comparisons["ratio"].iloc[0] < 0.5
    assert list(report.metrics["gpu.launches"]) == [1, 1]
    assert kernel.value("bool((fetch(y) == 2 * data).all())")
    assert "From the cache" in " ".join(kernel.ok(cell).measurement.notes)


@pytest.mark.parametrize("order", ["BODIES", "BODIES[::-1]"])
@pytest.mark.parametrize("kind", ["f32", "u32"])
def test_a_shader_that_does_nothing_inherits_no_answer(kernel, order, kind):
    right = {
        "f32": ("2.0 * x[i]", "2 * data"),
        "u32": ("bitcast<f32>(i + 1u)", "np.arange(1, N + 1, dtype='u4')"),
    }
    kernel.ok(f"BODIES = ['y[i] = {right[kind][0]};', '']; y = upload({right[kind][1]})")
    report = kernel.ok(f"""
        %%perftune body={order}
        pipeline, group = build(64, body, x, y)
        # timed
        encoder = device.create_command_encoder()
        launch(pipeline, group, N // 64)
        """).report
    assert dict(zip(report.trials["body"].astype(bool), report.trials["status"], strict=True)) == {
        True: "ok",
        False: "wrong",
    }, list(report.findings["message"])


def test_a_function_whose_set_up_makes_the_output_and_the_cap_on_reading_back(kernel):
    kernel.ok("""
        def prepare(size):
            out = upload(np.zeros(N, 'f4'))
            return *build(size, 'y[i] = 2.0 * x[i];', x, out), out
        def run(made, size):
            launch(*made[:2], N // size)
        space = {'size': [64, 128, 100]}
        """)
    assert kernel.value("list(perfnb.tune(run, space, setup=prepare, quiet=True).trials.status)") == [
        "ok",
        "ok",
        "wrong",
    ]
    kernel.ok("report = perfnb.tune(run, space, setup=prepare, read_limit='1kB')")
    assert kernel.value("report.best") is None and "--read-limit" in kernel.value(
        "report.findings.message[0]"
    )


def test_a_texture_cannot_be_restored_so_no_winner_is_named(kernel):
    kernel.ok("t = device.create_texture(size=(4, 4, 1), format='r32float', usage='STORAGE_BINDING')")
    report = kernel.ok("%%perftune n=[1, 2]\nwidth = t.width + 0 * n\nwidth").report
    assert report.best is None and "would inherit" in report.findings["message"][0]
