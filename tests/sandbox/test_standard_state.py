"""State inside the standard library's objects ends as the last variant alone would leave it."""

import pytest

# set-up, first variant, last variant, what to look at
CELLS = {
    "a counter": ("import itertools; c=itertools.count()", "a=next(c)", "b=next(c)", "next(c)"),
    "a context variable": (
        "import contextvars; v=contextvars.ContextVar('v',default=0)",
        "v.set(v.get()+1);",
        "v.set(v.get()+2);",
        "v.get()",
    ),
    "a pool's thread-local data": (
        "from concurrent.futures import ThreadPoolExecutor as T\nl=threading.local(); p=T(1)\n"
        "def f():\n l.n=getattr(l,'n',0)+1; return l.n",
        "p.submit(f).result();",
        "p.submit(f).result();",
        "p.submit(f).result()",
    ),
    "a cache keyed by a changed object": (
        "import functools\nclass B: x=0\nb=B()\n@functools.lru_cache\ndef f(o): return o.x",
        "b.x=1; r=f(b)",
        "b.x=2; r=f(b)",
        "r,f(b)",
    ),
    "a cache that reads a closure": (
        "import functools\ndef mk():\n d={1:1}\n @functools.cache\n def f(k): return d[k]\n"
        " return d,f\nd,f=mk()",
        "d[1]=5; r=f(1)",
        "d[1]=6; r=f(1)",
        "r",
    ),
    "a cached list": (
        "import functools\n@functools.cache\ndef f(k): return [k]",
        "f(1).append(1)",
        "f(1).append(2)",
        "f(1)",
    ),
    "an object's class": ("class A: pass\nclass B: pass\no=A()", "o.__class__=B", "z=1", "type(o).__name__"),
    "a function's defaults": (
        "def f(a=1): return a",
        "f.__defaults__=(f()+1,)",
        "f.__defaults__=(f()+1,)",
        "f()",
    ),
    "a decimal context": (
        "import decimal; cx=decimal.Context(prec=5)",
        "cx.prec+=1",
        "cx.prec+=1",
        "cx.prec",
    ),
    "a log handler": (
        "import logging; h=logging.NullHandler(); g=logging.getLogger('q')",
        "h.setLevel(h.level+1)",
        "h.setLevel(h.level+1)",
        "h.level",
    ),
    "a log filter": (
        "import logging\nclass F(logging.Filter):\n n=0\n def filter(s,r): s.n+=1\n"
        "ff=F(); logging.getLogger('w').filters=[ff]",
        "logging.getLogger('w').error('a')",
        "logging.getLogger('w').error('a')",
        "ff.n",
    ),
    "an XML element": (
        "import xml.etree.ElementTree as E; e=E.Element('a')",
        "E.SubElement(e,'b');",
        "E.SubElement(e,'b');",
        "len(e)",
    ),
    "a csv setting": (
        "import csv; csv.field_size_limit(131072)",
        "csv.field_size_limit(csv.field_size_limit()+1);",
        "z=csv.field_size_limit(csv.field_size_limit()+1);",
        "csv.field_size_limit()",
    ),
    "an added builtin": ("import builtins; builtins.cnt=[]", "cnt.append(1)", "cnt.append(1)", "len(cnt)"),
    "an exception's arguments": ("e=ValueError([])", "e.args[0].append(1)", "e.args[0].append(1)", "e.args"),
    "a closure cell": (
        "import types; ns=types.SimpleNamespace(n=0); cell=types.CellType(0)",
        "ns.n+=1; cell.cell_contents+=1",
        "ns.n+=1; cell.cell_contents+=1",
        "ns.n, cell.cell_contents",
    ),
    "a slice and a barrier": (
        "b=threading.Barrier(1); import operator; L=[]; ig=operator.itemgetter(0); sl=slice(L)",
        "sl.stop.append(1); b.abort()",
        "sl.stop.append(1)",
        "L, b.broken",
    ),
}


@pytest.mark.parametrize("name", CELLS)
def test_a_checked_cell_leaves_what_the_plain_one_does(kernel, name):
    setup, first, last, look = CELLS[name]
    kernel.ok(f"{setup}\n{last}")
    plain = kernel.value(look)
    kernel.ok(setup)
    cell = f"# variant: a\n{first}\n# variant: b\n{last}"
    kernel.ok(f"%%perfcheck --margin 90% --max-time 0.1s --no-compare\n{cell}")
    assert kernel.value(look) == plain
