"""A long session leaves the kernel as it found it. benchmarks/scale.py goes on to thousands of checks."""

import os

from kernel_driver import SUPPORT

CHECKS = int(os.environ.get("PERFNB_TEST_CHECKS", 32))
FRESH = "item = Item(); alive.add(item)"
QUICK = "--max-time 20ms --margin 50%"
CELLS = (
    f"%%perfcheck one{{n}} {QUICK} -o report\nitem.x = [Item()]; alive.add(item.x[0])",
    f"%%perfcheck same {QUICK}\n# variant: a\nout = [item]\n# variant: b\nout = [item]",
    f"%%perfcheck --vs same {QUICK} --no-compare\nout = [item]",
    f"%%perfcheck {QUICK}\nawait asyncio.sleep(0, item);",
    "%%perfcheck --export r.json\nwith open('log', 'a') as f: f.write(str(item))",
    f"%%perfcheck {QUICK} --budget time<1ns\nitem.x = 1",
    "%%perfcheck\nitem.missing",
    f"%%perftune n=[1,2] --no-cache {QUICK}\nn; item.x = 1",
)
# IPython itself keeps the last error, and with it the frames that it passed through.
FORGET = "del item, out; raise ValueError"


def test_nothing_grows(kernel):
    kernel.ok(f"""
        sys.path.append({str(SUPPORT)!r}); from vitals import vitals; sys.path.pop()
        import gc, weakref
        class Item: pass
        alive = weakref.WeakSet()
        """)
    readings = []
    for numbers in (range(len(CELLS)), range(len(CELLS), CHECKS)):
        for n in numbers:
            kernel.ok(FRESH)
            cell = CELLS[n % len(CELLS)].format(n=n)
            expected = "AttributeError" if "missing" in cell else "PerfCheckFailed" if "1ns" in cell else None
            reply = kernel.run(cell)
            assert reply.error == expected, reply.traceback
        kernel.run(FORGET)
        readings.append(kernel.value("gc.collect() * 0, len(alive), vitals()"))
    assert readings[1] == readings[0]
    assert readings[1][1] == 0
