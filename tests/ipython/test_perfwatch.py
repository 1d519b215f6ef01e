"""%perfwatch and %perfreport, in a real kernel."""

import time
from pathlib import Path

import nbformat
import pytest
from kernel_driver import wait_until

import perfnb

WAIT = "time.sleep(0.3)"


@pytest.fixture
def watched(kernel):
    assert kernel.ok("%perfwatch on").outputs == []
    yield kernel
    kernel.ok("%perfwatch off")


def profile_of(kernel):
    kernel.ok("%perfreport --quiet --export p.json")
    return perfnb.load(Path(kernel.process.cwd(), "p.json")).evidence.profile


def slowest_line(kernel):
    row = profile_of(kernel).lines.rows[0]
    return row.file, row.line, row.source


def label(reply):
    return f"In[{reply.content['execution_count']}]"


def test_cells_run_once_and_silently_until_it_is_off(watched):
    assert watched.ok("runs = [1]").outputs == []
    slow = watched.ok(f"runs.append(1)\n{WAIT}\nlen(runs)")
    assert [each["type"] for each in slow.outputs] == ["execute_result"] and slow.values == ["2"]
    assert watched.run("1 / 0").error == "ZeroDivisionError"
    watched.ok("%perfwatch off")
    watched.ok("unseen = 1")
    shown = watched.ok("%perfreport")
    cells = shown.report.evidence.profile.cells
    assert [cell.ending for cell in cells] == ["finished", "finished", "raised"]
    assert cells[1].number == slow.content["execution_count"] and cells[1].seconds >= 0.3
    assert f"{label(slow)}:2" in shown.card["text/plain"] and WAIT in shown.card["text/html"]


@pytest.mark.parametrize("opening", ["", "%%time\n", "%%capture\n\n", "%%capture\n%%time\n"])
def test_a_line_in_a_function_is_credited_to_the_cell_that_defined_it(watched, opening):
    defining = watched.ok(f"{opening}def slow():\n    {WAIT}")
    watched.ok("%%time\nother = 1\nslow()")
    assert slowest_line(watched) == (label(defining), opening.count("\n") + 2, WAIT)


@pytest.mark.parametrize(
    ("opening", "line"),
    [
        ("x = 1\n", "!sleep 0.3"),
        ("x = 1\n", f"%time {WAIT}"),
        ("await asyncio.sleep(0)\n", "await asyncio.sleep(0.3)"),
        ("%%time\nx = 1\n", WAIT),
        ("%%capture\nx = 1\n", WAIT),
    ],
)
def test_magics_shell_escapes_and_awaits_keep_their_typed_lines(watched, opening, line):
    reply = watched.ok(f"{opening}{line}\n")
    profile = profile_of(watched)
    row = profile.lines.rows[0]
    assert (row.file, row.line, row.source) == (label(reply), opening.count("\n") + 1, line)
    assert [cell.source for cell in profile.cells] == [f"{opening}{line}\n"]


@pytest.mark.parametrize(
    "cell",
    [
        "%%perfcheck --quiet\nWORK",
        "%%perftune n=[1,2] --quiet\nWORK * min(n, 1)",
        "perfnb.check(lambda: WORK)",
        "with perfnb.record(): WORK",
    ],
)
def test_a_checks_runs_are_not_watched(watched, cell):
    watched.ok("import perfnb")
    watched.ok("def work():\n    time.sleep(0.002)\n    return 1")
    after = watched.ok(cell.replace("WORK", "work()"))
    watched.ok(WAIT)
    profile = profile_of(watched)
    (checked,) = (cell for cell in profile.cells if cell.number == after.content["execution_count"])
    assert checked.checking_seconds > 0.002 and checked.peak_bytes is None
    assert all(row.function != "work" for row in profile.lines.rows)
    assert any(row.source == WAIT for row in profile.lines.rows)


@pytest.mark.parametrize("wait", ["time.sleep(99)", "while True: await asyncio.sleep(0.01)"])
def test_an_interrupted_cell_is_kept(watched, tmp_path, wait):
    request = watched.send(f"open('ready', 'w')\n{wait}")
    wait_until((tmp_path / "ready").exists)
    time.sleep(0.3)  # Python loses an interrupt that comes while the file is closed, or just before a sleep
    watched.manager.interrupt_kernel()
    watched.wait(request)
    watched.ok("x = 1")
    assert [cell.ending for cell in profile_of(watched).cells] == ["interrupted", "finished"]


def test_an_await_late_in_a_cell_keeps_its_time(watched):
    watched.ok("time.sleep(0.4)\nawait asyncio.sleep(0.1)\ntime.sleep(0.2)")
    assert sum(row.seconds for row in profile_of(watched).lines.rows if "await" in row.source) > 0.05


def test_a_line_between_awaits_gets_none_of_their_time(watched):
    work = "    sum(range(400_000))\n"
    watched.ok(f"for _ in range(25):\n    await asyncio.sleep(0.020)\n{work}    await asyncio.sleep(0.008)")
    (short,) = (row for row in profile_of(watched).lines.rows if "0.008" in row.source)
    assert short.seconds > 0.14


def test_wgpu_transfers_are_counted_by_cell(watched, wgpu_adapter):
    watched.ok("import wgpu\ndevice = wgpu.utils.get_default_device()")
    watched.ok("buffer = device.create_buffer(size=400_000, usage='COPY_SRC|COPY_DST')")
    watched.ok("device.queue.write_buffer(buffer, 0, bytes(4000))")
    watched.ok("device.queue.read_buffer(buffer, 0, 400);")
    profile = profile_of(watched)
    assert [(cell.h2d_bytes, cell.d2h_bytes) for cell in profile.cells[1:]] == [(0, 0), (4000, 0), (0, 400)]
    assert {each.names: each.device_bytes for each in profile.variables}["buffer",] == 400_000
    watched.ok("buffer.destroy(); del buffer")


def test_the_cells_of_a_notebook_that_is_run_are_not_named_by_their_files(watched, tmp_path):
    wait = "time.sleep(0.31)"  # IPython gives cells of the same text the same file
    nbformat.write(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(wait)]), tmp_path / "n.ipynb")
    watched.ok("%run n.ipynb")
    assert ("%run", 1, wait) in [(row.file, row.line, row.source) for row in profile_of(watched).lines.rows]


def test_the_first_watched_cell_does_not_pay_for_loading_the_adapters(new_kernel):
    new_kernel.ok("import pandas\n%perfwatch on")
    new_kernel.ok("pass")
    first, *_ = profile_of(new_kernel).cells
    assert first.read_bytes < 10_000  # the adapters' bytecode is several times that


def test_it_leaves_nothing_behind(kernel):
    state = (
        "([f for f in sys._current_frames().values() if 'collect' in f.f_code.co_filename], "
        "len(sys.meta_path), "
        "sorted(vars(get_ipython().compile)), len(get_ipython().events.callbacks['pre_run_cell']))"
    )
    before = kernel.value(state)
    for cell in ("%perfwatch on", "%perfwatch on", "x = 1", "%perfwatch off", "%perfwatch off"):
        kernel.ok(cell)
    assert kernel.value(state) == before
    assert not any(file.path.startswith("/proc") for file in kernel.process.open_files())


@pytest.mark.parametrize(
    ("line", "message"),
    [("%perfwatch", "write %perfwatch on"), ("%perfreport -o r a", "flags or a check's name")],
)
def test_a_mistake_says_what_to_do(kernel, line, message):
    assert message in kernel.run(line).content["evalue"]


def test_a_mapped_file_counts_as_read_and_a_librarys_code_does_not(watched, tmp_path):
    (tmp_path / "data").write_bytes(bytes(40_000_000))
    watched.ok("data = np.memmap('data', 'u1', 'r'); data.sum()")
    watched.ok("np.arange(9.0).round(2).cumprod().argsort()")
    mapped, computed = profile_of(watched).cells
    assert mapped.read_bytes > 30_000_000 and computed.read_bytes < 50_000
