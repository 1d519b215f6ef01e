"""What the syscall tracer adds to a cell that runs once, in a real kernel."""

import re

WRITES = "with open('w', 'wb', 0) as f:\n    for _ in range(30_000): f.write(b'x')\ntime.sleep(0.2)"


def test_a_line_whose_time_the_tracer_drowns_is_shown_with_a_range(kernel, tracing):
    reply = kernel.ok(f"%%perfcheck\n{WRITES}")
    assert re.search(r"\n  3 +\d+–\d+% .*≤.*f.write", reply.card["text/plain"])
    assert "add --trace memory" in " ".join(reply.card["text/plain"].split())
    row = reply.report.lines.set_index("line").loc[3]
    assert row.share_low <= row.share <= row.share_high > 0.05
    exact = kernel.ok(f"%%perfcheck --trace memory\n{WRITES}").report.lines
    assert exact.share.sum() > 0.9 and exact.share_low.equals(exact.share_high)


def test_the_cost_of_tracing_includes_a_childs_stops(kernel, tracing):
    copying = "os.system('dd if=/dev/zero of=copy bs=1 count=5000 status=none')"
    first = kernel.ok(f"%%perfcheck\n{copying}").measurement.variants[0].first
    assert first.syscalls.overhead_seconds > 10_000 * 2e-6
