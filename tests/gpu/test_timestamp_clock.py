"""Real compute shaders, timed and tuned by wgpu's timestamp queries. CI runs them on lavapipe."""

import pytest
from kernel_driver import Kernel

import perfnb

DEVICE = """
import perfnb, wgpu
U = wgpu.BufferUsage
data = np.linspace(1, 2, 4096, dtype='f4')
def upload(): return device.create_buffer_with_data(data=data, usage=U.STORAGE | U.COPY_SRC | U.COPY_DST)
def fetch(buffer): return np.frombuffer(device.queue.read_buffer(buffer), 'f4')
def build(turns, size=64):
    code = f'''
    @group(0) @binding(0) var<storage, read_write> y: array<f32>;
    @compute @workgroup_size({size}) fn main(@builtin(global_invocation_id) id: vec3<u32>) {{
        var s = 0.0;
        for (var k = 0; k < {turns}; k++) {{ s = sin(s + y[id.x]); }}
        y[id.x] += 1.0 + step(2.0, s);
    }}'''
    compute = {'module': device.create_shader_module(code=code), 'entry_point': 'main'}
    pipeline = device.create_compute_pipeline(layout='auto', compute=compute)
    entries = [{'binding': 0, 'resource': {'buffer': y}}]
    group = device.create_bind_group(layout=pipeline.get_bind_group_layout(0), entries=entries)
    return pipeline, group, len(data) // size
def encode(shader, passes=1, **options):
    encoder = device.create_command_encoder()
    for _ in range(passes):
        compute = encoder.begin_compute_pass(**options)
        compute.set_pipeline(shader[0]); compute.set_bind_group(0, shader[1])
        compute.dispatch_workgroups(shader[2]); compute.end()
    return encoder.finish()
def launch(shader, **options): device.queue.submit([encode(shader, **options)])
y = upload(); quick, slow = build(1), build(1000)
"""


@pytest.fixture(scope="module")
def gpu_kernel(wgpu_adapter):
    with Kernel() as kernel:
        yield kernel


def start(kernel, folder, features=("timestamp-query",)):
    kernel.reset(folder)
    kernel.ok(f"os.environ['PERFNB_CACHE_DIR'] = {str(folder)!r}\nimport gc, wgpu; gc.collect()")
    kernel.ok(f"device = wgpu.gpu.request_adapter_sync().request_device_sync(required_features={features})")
    kernel.ok(DEVICE)
    return kernel


@pytest.fixture
def kernel(gpu_kernel, tmp_path):
    return start(gpu_kernel, tmp_path)


def text(reply):
    return " ".join(reply.card["text/plain"].split())


def test_kernel_time_has_samples_an_interval_and_a_verdict(kernel, tmp_path):
    kernel.ok("plain = dict(vars(type(device.create_command_encoder()))), dict(vars(type(device.queue)))")
    reply = kernel.ok("""
        %%perfcheck --budget gpu.kernel_time<5s --max-time 20s --margin 50% --export r.json
        # variant: old
        launch(slow)
        # variant: new
        launch(quick)
        """)
    report = perfnb.load(tmp_path / "r.json")
    figure = report.evidence.checks[0].figures["new"]["gpu.kernel_time"]
    assert figure.basis == "samples" and 0 < figure.low <= figure.value <= figure.high
    assert report.comparisons["kernel_verdict"]["new"] == "faster"
    assert report.samples["kernel_seconds"].notna().all()
    assert report.findings.set_index("rule")["status"]["budget gpu.kernel_time<5s"] == "pass"
    assert "Kernel time: by wgpu's timestamp queries" in text(reply) and "launch overhead" in text(reply)
    assert kernel.value("bool((fetch(y) == data + 1).all())")
    assert kernel.value(
        "plain == (dict(vars(type(device.create_command_encoder()))), dict(vars(type(device.queue))))"
    )


def test_the_hosts_work_is_overhead_and_rates_then_go_by_the_wall_clock(kernel):
    reply = kernel.ok("%%perfcheck --flops 1e9\nlaunch(quick); time.sleep(0.1); launch(quick)")
    row = reply.report.metrics.iloc[0]
    assert row["gpu.kernel_time"] < 0.05 < 0.1 < row["time"] == pytest.approx(1 / row["gflops"])
    assert "Rates go by the wall clock" in text(reply)


def test_every_pass_counts_even_past_one_query_set(kernel):
    kernel.ok("""
        from perfnb.collect.gpu.webgpu.timestamp_clock import TimestampClock
        def clocked(*launches):
            clock = TimestampClock()
            clock.start(0)
            began = time.perf_counter_ns()
            for shader, passes in launches: launch(shader, passes=passes)
            clock.stop()
            return clock.read(), time.perf_counter_ns() - began
        slowest = build(20000)
        """)
    alone = min(kernel.value("clocked((slowest, 1))")[0] for _ in range(2))
    last, wall = kernel.value("clocked((quick, 256), (slowest, 1))")
    assert alone / 4 < last < wall


@pytest.mark.parametrize(
    ("features", "cell", "words"),
    [
        ((), "launch(quick)", "required_features=['timestamp-query']"),
        (("timestamp-query",), "launch(quick); encode(quick);", "that it does not submit"),
        (("timestamp-query",), "launch(quick, timestamp_writes=own)", "its own timestamp_writes"),
    ],
)
def test_where_there_are_no_timestamps_the_card_says_why(gpu_kernel, tmp_path, features, cell, words):
    kernel = start(gpu_kernel, tmp_path, features)
    if features:
        kernel.ok("queries = device.create_query_set(type='timestamp', count=1)")
        kernel.ok("own = {'query_set': queries, 'end_of_pass_write_index': 0}")
    reply = kernel.ok(f"%%perfcheck\n{cell}")
    assert words in text(reply) and "kernel_seconds" not in reply.report.samples
    assert len(reply.report.samples)


def test_a_shader_is_tuned_by_timestamps(kernel):
    cell = """
        %%perftune turns=[100, 1000, 0] size=[64, 100] --samples 3
        shader = build(turns, size)
        # timed
        launch(shader)
        """
    reply = kernel.ok(cell)
    report, trials = reply.report, reply.report.trials.set_index(["turns", "size"])
    assert report.best == {"turns": 0, "size": 64} and list(trials["status"]) == ["ok", "wrong"] * 3
    assert reply.measurement.tuning.clock == "wgpu's timestamp queries", reply.measurement.tuning.why_wall
    assert "Ranked by kernel time" in text(reply) and "launch overhead" in text(reply)
    assert reply.measurement.tuning.challenge.ratio == pytest.approx(
        report.comparisons["kernel_ratio"].iloc[0]
    )
    assert kernel.value("bool((fetch(y) == data + 1).all())")
    again = text(kernel.ok(cell))
    assert "From the cache" in again and "Ranked by kernel time" in again


def test_a_quick_shader_that_needs_long_work_on_the_host_does_not_win(kernel):
    cell = """
        %%perftune turns=[100, 0] --samples 3
        shader = build(turns)
        # timed
        time.sleep(0.0 if turns else 0.1)
        launch(shader)
        """
    for reply in (kernel.ok(cell), kernel.ok(cell)):
        assert reply.report.best == {"turns": 100} and reply.report.trials["time"].max() > 0.05
        assert "Ranked by the wall clock, since turns=" in text(reply)
    assert "From the cache" in text(reply)


@pytest.mark.parametrize(
    ("features", "rest", "words"),
    [
        ((), "", "required_features=['timestamp-query']"),
        (("timestamp-query",), "device.queue.write_buffer(y, 0, data)", "also copies or clears buffers"),
    ],
)
def test_a_search_says_why_the_wall_clock_ranked_it(gpu_kernel, tmp_path, features, rest, words):
    reply = start(gpu_kernel, tmp_path, features).ok(
        f"%%perftune turns=[400, 0] --samples 3\nshader = build(turns)\n# timed\n{rest}\nlaunch(shader)"
    )
    assert reply.report.best == {"turns": 0} and reply.measurement.tuning.clock == ""
    assert "Ranked by the wall clock" in text(reply) and words in text(reply)
