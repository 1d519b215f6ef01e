"""Real compute shaders under %%perfcheck. CI runs them on lavapipe, Mesa's software adapter."""

import json
import math

import pytest
from kernel_driver import Kernel

import perfnb

DEVICE = """
import wgpu
U = wgpu.BufferUsage
device = wgpu.utils.get_default_device(); queue = device.queue
FULL = U.STORAGE | U.COPY_SRC | U.COPY_DST
def shader(body, label='step'):
    code = '@group(0) @binding(0) var<storage, read_write> x: array<f32>;'
    code += '@compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3<u32>) {'
    code += 'let i = id.x; if (i < arrayLength(&x)) {' + body + '}}'
    compute = {'module': device.create_shader_module(code=code), 'entry_point': 'main'}
    return device.create_compute_pipeline(label=label, layout='auto', compute=compute)
def upload(usage=FULL, n=1024):
    return device.create_buffer_with_data(data=np.ones(n, 'f4'), usage=usage)
def bind(pipeline, buffer):
    entries = [{'binding': 0, 'resource': {'buffer': buffer, 'offset': 0, 'size': buffer.size}}]
    return device.create_bind_group(layout=pipeline.get_bind_group_layout(0), entries=entries)
def launch(pipeline, group, times=1):
    encoder = device.create_command_encoder()
    compute = encoder.begin_compute_pass()
    compute.set_pipeline(pipeline); compute.set_bind_group(0, group)
    for _ in range(times): compute.dispatch_workgroups(16)
    compute.end()
    queue.submit([encoder.finish()])
def fetch(buffer): return np.frombuffer(queue.read_buffer(buffer), 'f4')
add = shader('x[i] += 1.0;')
buf = upload(); group = bind(add, buf); data = np.ones(1024, 'f4')
"""
COUNTS = ["h2d_bytes", "d2h_bytes", "launches", "submissions", "readbacks", "scalar_syncs", "syncs"]


@pytest.fixture(scope="module")
def gpu_kernel(wgpu_adapter):
    with Kernel() as kernel:
        yield kernel


@pytest.fixture
def kernel(gpu_kernel, tmp_path):
    gpu_kernel.reset(tmp_path)
    gpu_kernel.ok("import gc; gc.collect();" + DEVICE)
    return gpu_kernel


def counts(report, variant=-1):
    row = report.metrics.iloc[variant]
    return {name: row[f"gpu.{name}"] for name in COUNTS if row[f"gpu.{name}"] != 0}


def test_exact_counts_by_line(kernel):
    reply = kernel.ok("""
        %%perfcheck --budget gpu.launches==3 --budget gpu.h2d_bytes<=4kB --warn
        queue.write_buffer(buf, 0, data)
        launch(add, group, 3)
        queue.read_buffer(buf, 8, 4)
        out = fetch(buf)
        queue.on_submitted_work_done_sync()
        """)
    report = reply.report
    assert counts(report) == dict(zip(COUNTS, [4096, 4100, 3, 1, 1, 1, 1], strict=True))
    assert report.gpu[["kind", "line"]].to_numpy().tolist() == [
        ["copy", 2],
        *[["kernel", 3]] * 3,
        ["copy", 4],
        ["copy", 5],
        ["sync", 6],
    ]
    assert report.gpu.loc[4, ["direction", "offset", "bytes"]].tolist() == ["d2h", 8, 4]
    assert report.gpu.loc[1, "name"] == "step"
    assert report.findings[["status", "line"]].to_numpy().tolist()[:2] == [["pass", 3], ["fail", 2]]
    assert (reply.ran_once, kernel.value("float(out[0])")) == ("", 4.0)


def test_a_chain_shows_no_readback_until_it_is_fetched(kernel):
    chain = "%%perfcheck\nfor _ in range(5): launch(add, group)\n"
    assert counts(kernel.ok(chain).report) == {"launches": 5, "submissions": 5}
    fetched = kernel.ok(chain + "out = fetch(buf)").report
    assert counts(fetched) == {"launches": 5, "submissions": 5, "readbacks": 1, "d2h_bytes": 4096}
    assert (fetched.status, kernel.value("float(out[0])")) == ("pass", 11.0)


def test_a_scalar_in_a_loop_is_named(kernel):
    report = kernel.ok("""
        %%perfcheck
        for _ in range(40):
            launch(add, group)
            loss = queue.read_buffer(buf, 0, 4).cast('f')[0]
        """).report
    finding = report.findings.set_index("rule").loc["scalar_sync_loop"]
    assert (report.status, finding["line"], counts(report)["scalar_syncs"]) == ("warn", 4, 40)


@pytest.mark.parametrize(
    ("upload", "is_round_trip"),
    [
        ("batch", False),
        ("np.full(1024, 3 * step, 'f4')", False),
        ("rng.integers(0, 3, 1024).astype('f4')", False),
        ("result", True),
        ("np.maximum(result, 0) * 2", True),
        ("1 - result**2", True),
    ],
)
def test_a_round_trip_is_told_from_the_next_batch_by_its_data(kernel, upload, is_round_trip):
    kernel.ok("rng = np.random.default_rng(0); batches = rng.normal(size=(4, 1024)).astype('f4')")
    report = kernel.ok(f"""
        %%perfcheck --once
        result = batches[-1]
        for step, batch in enumerate(batches):
            queue.write_buffer(buf, 0, {upload})
            launch(add, group)
            result = fetch(buf)
        """).report
    assert ("transfer_round_trip" in set(report.findings["rule"])) == is_round_trip


def test_mapping_staging_and_device_memory(kernel):
    kernel.ok("staging = device.create_buffer(size=4096, usage=U.MAP_READ | U.COPY_DST)")
    reply = kernel.ok("""
        %%perfcheck
        upload(n=2048).destroy()
        fresh = upload()
        encoder = device.create_command_encoder()
        encoder.clear_buffer(fresh, 0, 16)
        encoder.copy_buffer_to_buffer(fresh, 0, staging, 0, 4096)
        never = device.create_command_encoder(); never.clear_buffer(fresh); never.finish()
        queue.submit([encoder.finish()])
        staging.map_sync('READ'); out = staging.read_mapped(); staging.unmap()
        """)
    assert counts(reply.report) == {"h2d_bytes": 12288, "d2h_bytes": 4096, "submissions": 1, "readbacks": 1}
    assert list(reply.report.gpu["name"])[2:] == ["clear_buffer", "copy_buffer_to_buffer", "map"]
    assert (reply.report.metrics["gpu.memory"].iloc[0], reply.ran_once) == (8192, "")


def test_textures(kernel):
    report = kernel.ok("""
        %%perfcheck
        image = device.create_texture(size=(8, 8, 1), format='r32float', usage='COPY_SRC|COPY_DST')
        queue.write_texture({'texture': image}, data[:64], {'bytes_per_row': 32}, (8, 8, 1))
        out = queue.read_texture({'texture': image}, {'bytes_per_row': 32}, (8, 8, 1))
        """).report
    assert counts(report) == {"h2d_bytes": 256, "d2h_bytes": 256, "readbacks": 1}


@pytest.mark.parametrize("usage", ["FULL", "U.STORAGE | U.COPY_SRC"])
@pytest.mark.parametrize("flags", ["", "--trace none"])
def test_a_buffer_behind_a_bind_group_is_fresh_for_every_run(kernel, usage, flags):
    kernel.ok(f"buf = upload({usage}); group = bind(add, buf); peek = [buf]; del buf")
    reply = kernel.ok(f"%%perfcheck {flags}\nlaunch(add, group)")
    assert (reply.ran_once, kernel.value("set(fetch(peek[0]).tolist())")) == ("", {2.0})
    assert not kernel.ok("%%perfcheck\nassert fetch(peek[0])[-1] == 2\nlaunch(add, group)").ran_once


def test_a_buffer_that_only_copies_reach_is_restored(kernel):
    kernel.ok("plain = upload(U.COPY_SRC | U.COPY_DST)")
    assert not kernel.ok("%%perfcheck\nqueue.write_buffer(plain, 0, fetch(plain) + 1)").ran_once
    assert kernel.value("float(fetch(plain)[0])") == 2.0


@pytest.mark.parametrize(
    ("before", "cell", "reason"),
    [
        ("params = upload(U.VERTEX | U.COPY_DST)", "queue.write_buffer(params, 0, data)", "lacks COPY_SRC"),
        ("", "buf.destroy()", "destroying"),
        ("staging = upload(U.MAP_READ | U.COPY_DST)", "staging.map_sync('READ')", "mapping"),
        ("ready = device.create_command_encoder().finish()", "queue.submit([ready])", "only once"),
        (
            "image = device.create_texture(size=(8, 8, 1), format='r32float', usage='STORAGE_BINDING')",
            "launch(add, group); image.width",
            "`image` is a wgpu texture",
        ),
    ],
)
def test_what_cannot_be_restored_runs_once(kernel, before, cell, reason):
    kernel.ok(before)
    assert reason in kernel.ok(f"%%perfcheck\n{cell}").ran_once


def test_commands_encoded_earlier_make_the_counts_lower_bounds(kernel):
    kernel.ok("ready = device.create_command_encoder().finish()")
    assert (
        kernel.ok("%%perfcheck --budget gpu.launches==0\nqueue.submit([ready])").report.status == "unmeasured"
    )


def test_a_method_that_was_saved_earlier_makes_the_counts_lower_bounds(kernel):
    kernel.ok("write = queue.write_buffer")
    assert (
        kernel.ok("%%perfcheck --budget gpu.h2d_bytes==0\nwrite(buf, 0, data)").report.status == "unmeasured"
    )


def test_a_golden_notices_new_and_grown_gpu_work(kernel):
    kernel.ok("%%perfcheck step --update-golden\nx = 1")
    uploads = "%%perfcheck step {}\nfor _ in range({}): queue.write_buffer(buf, 0, data)"
    assert "gpu.h2d_bytes is new" in kernel.run(uploads.format("", 1)).traceback
    kernel.ok(uploads.format("--update-golden", 1))
    assert (
        "gpu.h2d_bytes grew from 4.10 kB to 8.19 kB, mostly on line 2"
        in kernel.run(uploads.format("", 2)).traceback
    )


def test_destroyed_buffers_do_not_take_the_kernel_down(kernel):
    kernel.ok("""
        dead = [upload(usage) for usage in (FULL, U.COPY_SRC | U.COPY_DST, U.MAP_READ | U.COPY_DST)]
        for each in dead: queue.write_buffer(each, 0, data); each.destroy()
        """)
    assert not kernel.ok("%%perfcheck\nlaunch(add, group); len(dead)").ran_once


@pytest.mark.parametrize(
    ("body", "outputs"),
    [
        ("x[i] = x[i] * 2.0;", "equal"),
        ("x[i] = x[i] * 2.0000005;", "equal"),
        ("x[i] += f32(i);", "different"),
    ],
)
def test_buffers_are_compared(kernel, body, outputs):
    kernel.ok(f"other = shader({body!r}); other_group = bind(other, buf)")
    reply = kernel.run(
        "%%perfcheck --once\n# variant: a\nlaunch(add, group)\n# variant: b\nlaunch(other, other_group)"
    )
    assert reply.report.comparisons.loc["b", "outputs"] == outputs
    assert outputs == "equal" or "buf.f32[0] is 1.0, not 2.0" in reply.traceback


def test_whole_numbers_in_buffers_must_match_exactly(kernel):
    kernel.ok("buf = device.create_buffer(size=4, usage=FULL)")
    write = "queue.write_buffer(buf, 0, np.uint32([{}]))"
    reply = kernel.run(
        f"%%perfcheck --once\n# variant: a\n{write.format(10**6)}\n# variant: b\n{write.format(10**6 + 1)}"
    )
    assert "buf.u32[0] is 1000001, not 1000000" in reply.traceback


@pytest.mark.parametrize("flags", ["", "--once", "--trace none"])
def test_the_time_includes_the_devices_work(kernel, flags):
    kernel.ok("""
        slow = shader('for (var k = 0u; k < 60000u; k++) { x[i] = sin(x[i]) + 1.0; }')
        group = bind(slow, buf)
        def waited():
            began = time.perf_counter(); launch(slow, group); fetch(buf); return time.perf_counter() - began
        truth = min(waited() for _ in range(3))
        """)
    seconds = kernel.ok(f"%%perfcheck {flags}\nlaunch(slow, group)").report.metrics["time"].iloc[0]
    assert seconds > kernel.value("truth") / 5  # submitting alone takes under a fiftieth


def test_a_software_adapter_is_labelled_and_has_no_times(kernel):
    if kernel.value("device.adapter.info['adapter_type']") != "CPU":
        pytest.skip("the default adapter is a physical one")
    reply = kernel.ok("%%perfcheck --budget gpu.kernel_time<9s --budget gpu.launches==1\nlaunch(add, group)")
    assert list(reply.report.findings["status"]) == ["unmeasured", "pass"]
    assert math.isnan(reply.report.metrics["gpu.transfer_time"].iloc[0])
    assert "software adapter" in reply.card["text/html"]
    assert kernel.value("device.adapter.info['device']") in reply.card["text/html"]


def test_an_adapter_taken_for_physical_is_timed_from_the_host(kernel):
    kernel.ok(
        "info = device.adapter.info; real = dict(info); info.update(adapter_type='DiscreteGPU', device='X')"
    )
    report = kernel.run("%%perfcheck --budget gpu.kernel_time<9s\nlaunch(add, group, 2); fetch(buf);").report
    kernel.ok("info.update(real)")
    assert report.findings["status"][0] == "pass"
    assert (report.metrics[["gpu.kernel_time", "gpu.transfer_time"]] > 0).all(axis=None)


def test_timed_runs_are_not_hooked_and_nothing_stays_patched(kernel):
    kernel.ok("plain = dict(vars(type(queue))); finders = list(sys.meta_path)")
    reply = kernel.ok("%%perfcheck --flush-l2\nif hasattr(queue.submit, '__wrapped__'): time.sleep(0.1)")
    assert reply.report.metrics["first.time"].iloc[0] > 0.09 > reply.report.metrics["time"].iloc[0]
    assert (
        "--flush-l2 did nothing" in reply.card["text/plain"] or "L2 was flushed" in reply.card["text/plain"]
    )
    assert kernel.run("%%perfcheck\nlaunch(add, group); 1 / 0").error == "ZeroDivisionError"
    assert kernel.value("dict(vars(type(queue))) == plain, sys.meta_path == finders") == (True, True)


def test_the_card_stays_small_and_the_export_whole(kernel, tmp_path):
    reply = kernel.ok("%%perfcheck --once --export r.json\nlaunch(add, group, 5000)")
    assert len(json.dumps(reply.card)) < 100_000
    assert counts(reply.report)["launches"] == len(perfnb.load(tmp_path / "r.json").gpu) == 5000
    assert reply.measurement.variants[0].gpu.omitted == 5000 - len(reply.report.gpu)


def test_the_cell_itself_first_imports_wgpu(wgpu_adapter):
    with Kernel() as kernel:
        report = kernel.ok("%%perfcheck --budget gpu.launches<9\nx = 1").report
        assert (report.status, report.metrics.filter(like="gpu.").isna().all(axis=None)) == (
            "unmeasured",
            True,
        )
        reply = kernel.ok(f"%%perfcheck --once{DEVICE}launch(add, group)\nout = fetch(buf)")
    assert counts(reply.report) == {
        "h2d_bytes": 4096,
        "d2h_bytes": 4096,
        "launches": 1,
        "submissions": 1,
        "readbacks": 1,
    }
