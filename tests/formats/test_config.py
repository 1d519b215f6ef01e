"""Finding and reading configuration files."""

import codecs
import contextlib
import json
import re
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfnb import FormatError
from perfnb.formats.config.assertion_kinds import KINDS
from perfnb.formats.config.document import MAX_BYTES, MAX_DEPTH
from perfnb.formats.config.finding import config_for
from perfnb.formats.config.schema import config_of
from perfnb.model.config import Baseline, Profiling

SAMPLES = Path(__file__).parents[3] / "shared" / "samples" / "syscalls"
BUDGET = "[performance.budgets]\nload = {{ {} }}\n"
ASSERTION = '[[assertions]]\nname = "a"\n'
RULE = '[[anti_patterns.rules]]\nname = "r"\n'


def manual_example():
    page = (Path(__file__).parents[2] / "docs/reference/configuration.md").read_text()
    return re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1]


def read(folder, text, name="perfnb.toml"):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return config_for(folder)


def named(project, prefix=""):
    return f'[{prefix}project]\nname = "{project}"\n'


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("config")


@pytest.mark.skipif(not SAMPLES.is_dir(), reason="the public samples are not beside this checkout")
def test_public_configs_load_to_their_figures():
    expected = json.loads((SAMPLES / "expected.json").read_text())["configs"]
    assert set(expected) == {file.name for file in (SAMPLES / "configs").iterdir()}
    for name, figures in expected.items():
        config = config_for(SAMPLES, SAMPLES / "configs" / name)
        written = [each for each in config.assertions if each.kind != "required_spans"]
        patterns = {(): "GodProcess", ("tight_syscall_loop",): "TightLoop"}
        found = {
            "budgets": len(config.budgets),
            "assertions": Counter(each.kind for each in written),
            "disabled": sum(not each.enabled for each in written),
            "anti_pattern_assertions": Counter(
                patterns.get(each.requirement.targets, "PcieBottleneck")
                for each in written
                if each.kind == "anti_pattern"
            ),
            "rules": Counter(rule.check for rule in config.rules),
            "baselines": len(config.baselines),
        }
        assert found == {key: figures[key] for key in found}, name
        notes = [note for note in config.notes if "other tools" in note]
        others = {"semantic_equivalence", "lamport_clock", "compression", "otlp"} & set(figures["tables"])
        assert [set(re.findall(r"\[(\w+)\]", note)) for note in notes] == [others] * bool(others), name


def test_the_manuals_example_sets_every_field(tmp_path):
    config = read(tmp_path, manual_example())
    assert {name: [budget.text for budget in budgets] for name, budgets in config.budgets.items()} == {
        "load": ["time<=20ms", "syscalls<=200", "memory<=50MB"],
        "train": ["gpu.h2d_bytes<=8MB", "gpu.scalar_syncs==0", "first.time<2s"],
    }
    assert (config.project_name, config.project_version) == ("forecasts", "1.4")
    assert (config.time_threshold, config.count_threshold) == (0.25, 0.1)
    assert (config.golden_dir, config.golden_format) == (str(tmp_path / "perf/golden"), "renacer-json-v1")
    assert config.baselines == (Baseline("load", str(tmp_path / "perf/load-1.0.json"), 0.05),)
    assert (config.fail_on_regression, config.fail_on_severities) == (False, ("error",))
    assert (config.report_suffixes, config.report_dir) == ((".md", ".xml"), str(tmp_path / "build/perf"))
    assert config.profiling == Profiling(False, str(tmp_path / "build/flames"), False, "main")
    assert [each.name for each in config.assertions_for("load")] == ["few_opens", "writes_are_minor"]
    assert [(rule.name, rule.threshold, rule.severity, rule.enabled) for rule in config.rules] == [
        ("memory_thrashing", 50, "error", True),
        ("mostly_waiting", None, None, False),
        ("flushes", 3, "error", True),
    ]
    assert config.notes == ()


def test_the_nearest_folder_wins_and_then_the_order_of_names(tmp_path):
    inner = tmp_path / "a" / "b"
    read(tmp_path, named("top"))
    assert read(inner, "[tool.ruff]\n# perfnb\n", "pyproject.toml").project_name == "top"
    assert read(inner, named("renacer"), "renacer.toml").project_name == "renacer"
    assert read(inner, named("pyproject", "tool.perfnb."), "pyproject.toml").project_name == "pyproject"
    assert read(inner, named("own")).project_name == "own"
    assert read(inner, named("new")).project_name == "new"
    found = config_for(tmp_path / "a")
    assert (found.root, found.golden_dir) == (str(tmp_path), str(tmp_path / "golden_traces"))
    assert config_for(inner, tmp_path / "perfnb.toml") == found


def test_no_file_gives_defaults_and_an_empty_one_marks_the_root(tmp_path):
    config = config_for(tmp_path / "a")
    assert (config.path, config.golden_dir) == (None, str(tmp_path / "a" / "golden_traces"))
    assert read(tmp_path, codecs.BOM_UTF8).notes == ("perfnb.toml is empty, so it sets no limits.",)
    assert config_for(tmp_path / "a").root == str(tmp_path)


@pytest.mark.parametrize("data", [b"[tool.ruff\n", b"caf\xe9", b"", b'dependencies = [\n"perfnb==1",\n'])
def test_a_broken_pyproject_of_other_tools_is_passed_over(tmp_path, data):
    assert read(tmp_path, data, "pyproject.toml").path is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[tool.perfnb]\nci = [", "not valid TOML"),
        ("[tool.perfnb]\n# café".encode("cp1252"), "save it as UTF-8"),
        ("[tool.perfbn.ci]\n", "did you mean 'tool.perfnb'"),
        ("[tool.perfnb.ci]\nfail_on_regression = 1", "tool.perfnb.ci.fail_on_regression: it must be true"),
    ],
)
def test_a_pyproject_meant_for_perfnb_is_not(tmp_path, text, message):
    with pytest.raises(FormatError, match=message):
        read(tmp_path, text, "pyproject.toml")


def test_a_named_file_must_be_a_config(tmp_path):
    (tmp_path / "pyproject.toml").write_text("[tool.ruff]\n")
    for name, message in (("no.toml", "No such file"), ("pyproject.toml", "has no"), (".", "not a file")):
        with pytest.raises(FormatError, match=message):
            config_for(tmp_path, tmp_path / name)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-16-le", "utf-32"])
@pytest.mark.parametrize("name", ["perfnb.toml", "pyproject.toml"])
def test_files_as_people_save_them(tmp_path, encoding, name):
    text = "[tool.perfnb.performance.budgets]\n'café' = { max_time_ms = '2\xa0ms' }\n"
    mark = codecs.BOM_UTF16_BE * (encoding == "utf-16-be")
    (budget,) = read(tmp_path, mark + text.replace("\n", "\r\n").encode(encoding), name).budgets["café"]
    assert (budget.metric, budget.limit) == ("time", 0.002)


@pytest.mark.parametrize(
    ("entry", "metric", "op", "limit"),
    [
        ("max_time_ms = '1.5 s'", "time", "<=", 1.5),
        ("min_cpu_us = 5", "cpu", ">=", 5e-6),
        ("max_memory = '1 MiB'", "memory", "<=", 2**20),
        ("max_gpu_d2h_bytes = 0", "gpu.d2h_bytes", "<=", 0),
        ("max_gpu_kernel_time_ms = 1e-7", "gpu.kernel_time", "<=", 1e-10),
        ("max_first_syscalls_clock_nanosleep = 3", "first.syscalls.clock_nanosleep", "<=", 3),
    ],
)
def test_budget_keys(tmp_path, entry, metric, op, limit):
    (budget,) = read(tmp_path, BUDGET.format(entry)).budgets["load"]
    assert (budget.metric, budget.op, budget.limit) == (metric, op, limit)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BUDGET.format("max_sycalls = 1"), "load: unknown key 'max_sycalls'; did you mean 'max_syscalls'?"),
        (BUDGET.format("max_time_ms = true"), "load.max_time_ms: it must be a number, not true"),
        (BUDGET.format("max_time_ms = '2'"), "'2' has no unit"),
        (BUDGET.format("max_time = 2"), "it must be a string with a unit"),
        (BUDGET.format("max_time_ms = nan"), "a number from 0"),
        (BUDGET.format("max_syscalls = -1"), "a number from 0"),
        (BUDGET.format("max_syscalls = 0x" + "f" * 5000), "not a huge number"),
        (BUDGET.format("max_time_ms = 2 ms"), 'needs quotes, as in "2 ms"'),
        (BUDGET.format("max_time_ms = 2,5"), "with no comma"),
        (BUDGET.format("budgets = ['tme<2ms']"), "load.budgets: budget 'tme<2ms': unknown metric"),
        ("[performance.budgets]\nmax_time_ms = 2", "a limit goes under a check's name"),
        ("[regresion]", "did you mean 'regression'?"),
        ("[budgets]", "did you mean 'performance.budgets'?"),
        ("[regression]\ntolerance = 5", "unknown key 'tolerance'"),
        ("[ci]\nfail_on_regresion = true", "did you mean 'fail_on_regression'?"),
        ("[ci]\nfail_on_anti_patterns = ['eror']", "did you mean 'error'?"),
        ("[reporting]\nformats = ['pdf']", "choose from json, markdown, junit, html"),
        ("[assertions]\nname = 'a'", "each headed [[assertions]]"),
        ("[tool.perfnb]\n[ci]", "'ci' is outside [tool.perfnb]"),
        (ASSERTION + "chek = 'total_time'", "did you mean 'check'?"),
        (ASSERTION + "check = 'total_tme'", "assertions[1].check: unknown kind of assertion 'total_tme'"),
        (ASSERTION + "check = 'total_time'", "it needs max_time_ms"),
        (ASSERTION + "check = 'syscall_count'\nsyscall = 'mmmap'\nmax_count = 1", "did you mean 'mmap'?"),
        (ASSERTION + "type = 'span_count'\nmax_spans = 1\nspan_name_pattern = '('", "not a regular expr"),
        (ASSERTION + "type = 'anti_pattern'\npattern = 'TigthLoop'", "did you mean 'TightLoop'?"),
        (RULE + "check = 'ratio'\nsyscalls = ['read']\nmin_ratio = 50", "a share from 0 to 1, not 50"),
        (RULE + "syscall = 'read'\nmax_count = 1", "needs check ="),
        (RULE + RULE, "'r' is also the name of anti_patterns.rules[1]"),
        ("a = " + "[" * (MAX_DEPTH + 1) + "]" * (MAX_DEPTH + 1), "limit of 16 levels"),
        ("a = " + "[" * 5000, "limit of 16 levels"),
        ("a." * 5000 + "a = 1", "limit of 16 levels"),
        ("#" * (MAX_BYTES + 1), "limit of 1.00 MB"),
        ("[ci]".encode("utf-16")[:-1], "save it as UTF-8"),
        ("# café".encode("cp1252"), "save it as UTF-8"),
    ],
    ids=lambda value: repr(value[-40:]),
)
def test_errors_name_the_file_the_key_and_the_remedy(tmp_path, text, message):
    with pytest.raises(FormatError) as caught:
        read(tmp_path, text)
    assert str(caught.value).startswith(f"{tmp_path / 'perfnb.toml'}: ")
    assert message in str(caught.value)


def test_notes_cover_the_settings_of_other_tools(tmp_path):
    text = "[compression]\n[otlp]\n[ci]\nfail_fast = true\n[profiling]\nenable_flamegraphs = true\n"
    (others,) = read(tmp_path, text).notes
    assert others.endswith("[compression], [otlp], ci.fail_fast.")


def test_renacers_golden_trace_list_gives_a_baseline_and_its_assertions(tmp_path):
    text = "[[golden_trace]]\nname = 'b[1]'\nfile = 'g\\b.json'\ntolerance_percent = '20 %'\n"
    config = read(tmp_path, text + "required_spans = ['gpu_kernel:add']")
    assert config.baselines == (Baseline("b[1]", str(tmp_path / "g" / "b.json"), 0.2),)
    assert [each.requirement.targets for each in config.assertions_for("b[1]")] == [("gpu_kernel:add",)]
    assert config.assertions_for("b1") == []


@given(st.integers(0, 10**12), st.sampled_from(["{}", "{}.0", "'{} ms'", "'{}000us'"]))
def test_every_spelling_of_a_time_gives_the_same_limit(scratch, number, spelling):
    (budget,) = read(scratch, BUDGET.format(f"max_time_ms = {spelling.format(number)}")).budgets["load"]
    assert budget.limit == number / 1000


@contextlib.contextmanager
def accepted_or_refused_in_one_line():
    try:
        yield
    except FormatError as error:
        assert "perfnb.toml: " in str(error)
        assert "\n" not in str(error)


@given(st.data())
def test_a_damaged_file_never_crashes_the_reader(scratch, data):
    text = manual_example().encode()
    start = data.draw(st.integers(0, len(text)))
    damaged = text[:start] + data.draw(st.binary(max_size=4)) + text[start + data.draw(st.integers(0, 9)) :]
    with accepted_or_refused_in_one_line():
        read(scratch, damaged)


VALUES = st.recursive(
    st.one_of(st.booleans(), st.integers(), st.floats(), st.dates(), st.text(max_size=4))
    | st.sampled_from(["read", "2 ms", "5%", "1e999%", "time", "gpu_kernel:*", "TightLoop"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=3,
)


@pytest.mark.parametrize("kind", KINDS)
@given(data=st.data())
def test_no_value_crashes_an_assertion(kind, data):
    entry = data.draw(st.dictionaries(st.sampled_from([*KINDS[kind].keys, "applies_to"]), VALUES, max_size=3))
    with accepted_or_refused_in_one_line():
        config_of(Path("/perfnb.toml"), {"assertion": [{"name": "a", "type": kind} | entry]}, "")
