"""The manual's examples run as they are printed, and its links lead somewhere."""

import inspect
import re
import runpy
from pathlib import Path

import pytest

import perfnb
from perfnb import adapters
from perfnb.cli.main import main

ROOT = Path(__file__).parents[2]
PATHS = sorted((*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")))
PAGES = {path.name: path for path in PATHS}
FENCE = re.compile(r"^```(\w*)\n(.*?)^```", re.S | re.M)
# Examples that need a GPU or a cluster. Other tests cover what those show.
NOT_RUN = re.compile(r"RawKernel|\[grid\]|wgpu\.|dask\.|trace\.json\.gz")
GIVEN = """
import perfnb
rng = np.random.default_rng(0)
f = g = fn = lambda: sum(range(100))
"""
GIVEN_BY_PAGE = {
    "adapters.md": None,  # tests/adapters/test_entry_points.py installs and runs its example
    "CONTRIBUTING.md": None,  # its examples are pieces of perfnb's source
    "flamegraphs.md": "text = '1 ' * 9999; parse = str.split; summarise = sorted",
    "gpu.md": "weights, rate, losses, gradient, loss = np.ones(4), 0.1, [], np.sin, np.sum",
    "imported-traces.md": "os.system('strace -f -c -o startup.txt true')",
    "process-pairs.md": None,  # its example reads a comparison's report, as tests/gate/test_against.py does
    "reports.md": "report = perfnb.compare({'groupby': f, 'bincount': g}, max_time=0.2)",
    "tables.md": """
        gemm_source, softmax_source = "x\\n".__mul__, str
        on_cpu = upload_run_and_read_back = lambda x: x[:9].sum()
        n = 100; a = b = rng.random((n, n))
    """,
    "tuning.md": """
        blocked_sum = lambda block: sum(sum(range(i, i + block)) for i in range(0, 1024, block))
        space, build = {"block": [64, 512], "unroll": [1, 2]}, lambda unroll: [unroll]
        launch = lambda built, block: blocked_sum(block)
    """,
}


def blocks(page, *languages):
    return [code for language, code in FENCE.findall(PAGES[page].read_text()) if language in languages]


def examples(page):
    cells = [code for code in blocks(page, "python", "") if code in blocks(page, "python") or code[0] == "%"]
    return [code for code in cells if not NOT_RUN.search(code)]


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page) and GIVEN_BY_PAGE.get(page, True)])
def test_the_examples_run(kernel, page, tracing, program, tmp_path):
    program("strace")
    kernel.ok(GIVEN + f"os.environ['PERFNB_CACHE_DIR'] = {str(tmp_path)!r}")
    kernel.ok(GIVEN_BY_PAGE.get(page, ""))
    try:
        for code in examples(page):
            reply = kernel.run(code)
            # How fast this machine is may decide a budget, but nothing else.
            assert reply.status == "ok" or "budget gflops" in reply.content["evalue"], reply.traceback
    finally:
        kernel.ok("del os.environ['PERFNB_CACHE_DIR']; list(map(perfnb.rule.remove, perfnb.rule.names()))")


@pytest.mark.parametrize("text", [text for page in PAGES for text in blocks(page, "toml")], ids=len)
def test_the_configurations_are_accepted(text, tmp_path, monkeypatch, capsys, tracing):
    monkeypatch.chdir(tmp_path)
    Path("perfnb.toml").write_text(text)
    status, printed = main(["run", "--", "true"]), capsys.readouterr()
    assert status == 0, printed


@pytest.mark.parametrize("page", PAGES)
def test_the_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https?:)([^)]+)\)", FENCE.sub("", PAGES[page].read_text())):
        file, _, anchor = target.partition("#")
        path = PAGES[page].parent / file if file else PAGES[page]
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", FENCE.sub("", path.read_text()), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in titles], (
                target
            )


def test_the_readme_lists_every_page():
    readme = PAGES["README.md"].read_text()
    linked = {ROOT / "README.md", *(ROOT / each for each in re.findall(r"\]\(([^)#]+)", readme))}
    assert set(PATHS) - linked == set()
    assert len(PAGES) == len(PATHS), "two pages have one name"


def test_the_generated_parts_are_current():
    refreshed = runpy.run_path(ROOT / "docs/generate.py")["refreshed"]
    assert [path.name for path in PATHS if refreshed(path.read_text()) != path.read_text()] == [], (
        "run make docs"
    )
    assert "`--max-time T`" in refreshed("<!-- generated: magic perfcheck -->\n<!-- end -->")


def test_every_public_name_and_parameter_is_documented():
    page = PAGES["api.md"].read_text()
    for name in set(perfnb.__all__) - {"__version__"}:
        assert re.search(rf"`(perfnb\.)?{name}`", page), name
        if inspect.isfunction(function := getattr(perfnb, name)):
            section = page.partition(f"## `perfnb.{name}`")[2].partition("\n## ")[0]
            parameters = inspect.signature(function).parameters
            assert [each for each in parameters if f"| `{each}`" not in section] == [], name


def test_every_adapter_is_described():
    details = PAGES["libraries.md"].read_text().partition("## Details")[2].lower()
    names = {"sklearn": "scikit-learn", "torch": "pytorch", "PIL": "pillow"}
    built_in = filter(adapters.is_built_in, adapters.packages())
    assert [each for each in built_in if f"\n| {names.get(each, each)} |" not in details] == []
