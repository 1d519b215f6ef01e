"""What wgpu's objects do not tell of themselves: what a bind group binds, and a buffer's type."""

import subprocess
import sys

import pytest
from kernel_driver import Kernel

from perfnb.state.wgsl import declared_layouts

DEVICE = """
import numpy as np, wgpu
U = wgpu.BufferUsage
device = wgpu.utils.get_default_device(); queue = device.queue
def empty(size=256, usage=U.STORAGE | U.COPY_SRC | U.COPY_DST):
    return device.create_buffer(size=size, usage=usage)
def shader(variables, body, layout='auto'):
    code = ''.join(f'@group(0) @binding({at}) {each};' for at, each in enumerate(variables))
    code += 'struct Pair { id: u32, weight: f32 } @compute @workgroup_size(1) fn main() {' + body + '}'
    compute = {'module': device.create_shader_module(code=code), 'entry_point': 'main'}
    return device.create_compute_pipeline(layout=layout, compute=compute)
def bind(pipeline, *resources, layout=None):
    entries = [{'binding': at, 'resource': each} for at, each in enumerate(resources)]
    return device.create_bind_group(layout=layout or pipeline.get_bind_group_layout(0), entries=entries)
def launch(pipeline, group):
    encoder = device.create_command_encoder()
    step = encoder.begin_compute_pass()
    step.set_pipeline(pipeline); step.set_bind_group(0, group); step.dispatch_workgroups(1); step.end()
    queue.submit([encoder.finish()])
def first(buffer): return queue.read_buffer(buffer).cast('I')[0]
def texture(usage): return device.create_texture(size=(1, 1, 1), format='r32uint', usage=usage)
def paint(image, value):
    queue.write_texture({'texture': image}, np.uint32([value]), {'bytes_per_row': 4}, (1, 1, 1))
RW = 'var<storage, read_write>'
out, X, OUT = empty(), RW + ' x: array<u32>', RW + ' o: array<u32>'
"""
COUNTER = "count = shader([X, OUT], 'x[0] += 1u; o[0] = x[0];'); group = bind(count, {}, out)"
NEXT_COUNT = "launch(count, group) or first(out)"


@pytest.fixture(scope="module")
def gpu_kernel(wgpu_adapter):
    with Kernel() as kernel:
        yield kernel


@pytest.fixture
def kernel(gpu_kernel, tmp_path):
    gpu_kernel.reset(tmp_path)
    gpu_kernel.ok(DEVICE)
    return gpu_kernel


def variants(kernel, first, second, flags="--once"):
    return kernel.run(f"%%perfcheck {flags}\n# variant: a\n{first}\n# variant: b\n{second}")


def outputs(reply):
    return reply.report.comparisons.loc["b", "outputs"]


@pytest.mark.parametrize("resource", ["empty()", "{'buffer': empty(usage=U.STORAGE)}"])
def test_a_buffer_that_only_a_bind_group_holds_is_restored(kernel, resource):
    kernel.ok(COUNTER.format(resource))
    assert not kernel.ok("%%perfcheck\nlaunch(count, group)").ran_once
    assert kernel.value(NEXT_COUNT) == 2


def test_a_texture_that_only_a_bind_group_holds_is_written_once(kernel):
    kernel.ok("""
        body = 'let n = textureLoad(t, vec2(0)) + 1u; textureStore(t, vec2(0), n); o[0] = n.x;'
        count = shader(['var t: texture_storage_2d<r32uint, read_write>', OUT], body)
        group = bind(count, texture('STORAGE_BINDING').create_view(), out)
        """)
    assert "texture" in kernel.ok("%%perfcheck\nlaunch(count, group)").ran_once
    variants(kernel, "launch(count, group)", "launch(count, group)", "")
    assert kernel.value(NEXT_COUNT) == 3


def test_a_texture_that_the_bind_group_does_not_bind_is_no_obstacle(kernel):
    kernel.ok(COUNTER.format("empty()") + "; image = texture('STORAGE_BINDING')")
    assert not kernel.ok("%%perfcheck\nlaunch(count, group)").ran_once


def test_a_bind_group_from_before_perfnb_was_imported_runs_once(wgpu_adapter, tmp_path):
    script = f"""{DEVICE}{COUNTER.format("empty()")}
import perfnb
for _ in range(2):
    print(perfnb.check(lambda: launch(count, group)).evidence.checks[0].measurement.ran_once, {NEXT_COUNT})
    group = bind(count, empty(), out)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    before, after = done.stdout.splitlines()
    assert "made before perfnb was imported" in before and before.endswith(" 2")
    assert after == "() 2"


@pytest.mark.parametrize("flags", ["", "--trace none"])
def test_an_earlier_variant_leaves_a_texture_as_it_was(kernel, flags):
    kernel.ok("image = texture('COPY_SRC|COPY_DST'); paint(image, 1)")
    reply = variants(kernel, "paint(image, 7); n = 1", "n = 1", flags)
    read = "queue.read_texture({'texture': image}, {'bytes_per_row': 4}, (1, 1, 1)).cast('I')[0]"
    assert kernel.value(read) == 1
    assert "a write to a wgpu texture cannot be undone" in " ".join(reply.card["text/plain"].split())
    assert "copying the memory" not in reply.card["text/plain"]  # as a forked copy would
    assert kernel.ok(f"%%perfcheck {flags}\npaint(image, {read} + 1)").ran_once
    assert kernel.value(read) == 2


def test_an_earlier_variant_destroys_no_buffer(kernel):
    variants(kernel, "out.destroy(); n = 1", "n = 1", "")
    assert kernel.value("first(out)") == 0


def test_an_earlier_variant_unmaps_no_buffer(kernel):
    kernel.ok("staging = empty(usage=U.MAP_READ | U.COPY_DST); staging.map_sync('READ')")
    variants(kernel, "staging.unmap(); n = 1", "n = 1", "")
    assert kernel.value("staging.map_state") == "mapped"


def test_a_search_may_write_to_a_texture_that_its_set_up_makes(kernel):
    cell = "%%perftune n=[1, 2] --no-cache\nimage = texture('COPY_DST')\n# timed\npaint(image, n); 1"
    assert kernel.ok(cell).report.best


@pytest.mark.parametrize("words", [1, 3, 8])
def test_a_uniform_buffer_is_restored(kernel, words):
    kernel.ok(f"""
        kind = {{1: 'u32', 3: 'vec3u', 8: 'array<vec4u, 2>'}}[{words}]
        last = {{1: 'p', 3: 'p.z', 8: 'p[1].w'}}[{words}]
        show = shader([f'var<uniform> p: {{kind}}', OUT], f'o[0] = {{last}};')
        numbers = np.arange({words}, dtype='u4') + 1
        params = device.create_buffer_with_data(data=numbers, usage=U.UNIFORM | U.COPY_DST)
        """)
    reply = variants(kernel, "queue.write_buffer(params, 0, numbers * 9); n = 1", "n = 1", "")
    assert (reply.ran_once, outputs(reply)) == ("", "equal")
    assert kernel.value("launch(show, bind(show, params, out)) or first(out)") == words


IDS, FLOATS = "np.arange(64, dtype='u4') * 100000 + 1_100_000_000", "np.linspace(1, 2, 64, dtype='f4')"


@pytest.mark.parametrize(
    ("numbers", "form", "flags", "expected"),
    [
        (IDS, "", "", "different"),
        (IDS, "", "--trace none", "different"),
        (IDS, ".tobytes()", "", "unchecked"),
        (FLOATS, "", "", "equal"),
        (FLOATS, ".tobytes()", "--rtol 1e-5", "equal"),
        (FLOATS + ".astype('f2')", "", "", "equal"),
    ],
)
def test_the_data_that_was_written_tells_the_type(kernel, numbers, form, flags, expected):
    kernel.ok(f"old = {numbers}; new = (old.view('u4') + 1).view(old.dtype)")
    cells = (f"queue.write_buffer(out, 0, {name}{form})" for name in ("old", "new"))
    reply = variants(kernel, *cells, f"--once {flags}")
    assert outputs(reply) == expected
    assert expected != "unchecked" or "--rtol" in reply.card["text/plain"]


@pytest.mark.parametrize("is_explicit", [False, True])
@pytest.mark.parametrize(
    ("kind", "first", "second", "expected"),
    [
        ("u32", "x[1] = 1100000000u;", "x[1] = 1100000001u;", "different"),
        ("f32", "x[1] = 1.0;", "x[1] = 1.0000001;", "equal"),
        ("f32", "x[1] = 1.0;", "x[1] = 1.1;", "different"),
        ("Pair", "x[3] = Pair(1100000000u, 1.0);", "x[3] = Pair(1100000000u, 1.0000001);", "equal"),
        ("Pair", "x[3] = Pair(1100000000u, 1.0);", "x[3] = Pair(1100000001u, 1.0);", "different"),
    ],
)
def test_the_shader_tells_the_type(kernel, kind, first, second, expected, is_explicit):
    kernel.ok(f"""
        own, layout = None, 'auto'
        if {is_explicit}:
            entry = {{'binding': 0, 'visibility': 'COMPUTE', 'buffer': {{'type': 'storage'}}}}
            own = device.create_bind_group_layout(entries=[entry])
            layout = device.create_pipeline_layout(bind_group_layouts=[own])
        a, b = (shader([RW + ' x: array<{kind}>'], body, layout) for body in {first, second})
        """)
    cells = (f"launch({name}, bind({name}, out, layout=own))" for name in "ab")
    assert outputs(variants(kernel, *cells)) == expected


def test_integers_in_a_buffer_that_a_shader_takes_for_floats_are_not_equal(kernel):
    kernel.ok(f"ids = {IDS}; bind(shader([RW + ' x: array<f32>'], 'x[0] = 1.0;'), out)")
    reply = variants(kernel, "queue.write_buffer(out, 0, ids)", "queue.write_buffer(out, 0, ids + 1)")
    assert outputs(reply) == "unchecked"


@pytest.mark.parametrize(
    ("kind", "head", "repeated"),
    [
        ("array<vec3f>", "", "fff."),
        ("array< atomic<u32> , N >", "ii", ""),
        ("mat2x3<f32>", "fff.fff.", ""),
        ("array<array<Real, 2>>", "", "ff"),
        ("Scene", "i...fffi", "f.ii"),
        ("Spaced", "f...i...", ""),
        ("array<f32, N * 2>", None, None),
        ("Loop", None, None),
    ],
)
def test_layouts_follow_wgsls_rules(kind, head, repeated):
    code = f"""
        const N: u32 = 2u; alias Real = f32; alias Loop = Loop;
        struct Item {{ weight: Real, place: vec2<i32>, }}
        struct Spaced {{ @size(8) a: f32, @align(16) b: array<u32, 1> }}
        struct Scene {{
            count: u32,  // ignored: f32,
            origin: vec3<f32>, /* and this; */ id: u32,
            items: array<Item>
        }}
        @group(0) @binding(2) var<uniform> other: u32;
        @binding(N) @group(1)
        var<storage, read_write> x : {kind};
        """
    (layout,) = declared_layouts(code, 1, 2)
    found = (layout.head[::4].decode(), layout.repeated[::4].decode()) if layout else (None, None)
    assert found == (head, repeated)
