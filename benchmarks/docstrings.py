"""Does %%perfcheck leave other people's code alone?

Examples are read from the installed docstrings of pandas, NumPy, scikit-learn and matplotlib. Each runs in
two kernels from the same seed: plainly in one, which never loads perfnb, and checked in the other. It is
checked whole, and then with its first half as an earlier cell, so that the second half has inputs. Unless it
was refused a rerun, that second half is given as two identical variants, whose results must not differ.

    python benchmarks/docstrings.py                          # the chosen examples
    python benchmarks/docstrings.py numpy.sort               # these examples
    python benchmarks/docstrings.py --search pandas --most 100
"""

import argparse
import json
import os
import random
import re
import sys
import tempfile
from collections import Counter
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

from docstring_examples import Example, documented_names, read_example
from harness import EVIDENCE, Targets, fresh_kernel, run

PURE = {
    "pandas": """DataFrame.merge DataFrame.pivot_table DataFrame.update DataFrame.insert DataFrame.pop
        DataFrame.eval DataFrame.sample DataFrame.resample Series.str.extract Series.dt.tz_convert
        MultiIndex.set_names Categorical.map arrays.SparseArray.astype json_normalize option_context
        api.typing.DataFrameGroupBy.transform api.typing.Rolling.corr""",
    "numpy": """tensordot put fill_diagonal ndarray.sort ndarray.setflags nditer vectorize frompyfunc
        set_printoptions seterr busdaycalendar ma.masked_where linalg.svd
        random.shuffle random.Generator.spawn polynomial.polynomial.polyfit
        lib.stride_tricks.sliding_window_view""",
    "sklearn": """pipeline.Pipeline compose.ColumnTransformer model_selection.GridSearchCV
        model_selection.KFold linear_model.SGDClassifier cluster.MiniBatchKMeans decomposition.PCA
        neighbors.KDTree svm.SVC tree.DecisionTreeRegressor preprocessing.OneHotEncoder impute.KNNImputer
        feature_extraction.text.TfidfVectorizer metrics.classification_report config_context""",
    "matplotlib": """transforms.Bbox cbook.CallbackRegistry cbook.Grouper colors.CenteredNorm.__init__
        colors.TwoSlopeNorm.__init__ ticker.StrMethodFormatter rcsetup.cycler patches.BoxStyle
        dates.ConciseDateFormatter""",
}
DRAWS, WRITES = "pyplot", "wrote"
IMPURE = {
    "pandas.DataFrame.to_pickle": WRITES,
    "pandas.DataFrame.plot.scatter": DRAWS,
    "numpy.savetxt": WRITES,
    "numpy.sinc": DRAWS,
    "sklearn.metrics.ConfusionMatrixDisplay": DRAWS,
    "matplotlib.patches.Patch.contains_point": DRAWS,
    "matplotlib.axes.Axes.inset_axes": DRAWS,
    "matplotlib.axes.Axes.secondary_xaxis": DRAWS,
    "matplotlib.figure.Figure.align_ylabels": DRAWS,
}
"""Examples that must run once, with a word of the reason that perfnb must give."""

LIBRARIES = {"pandas": "pandas", "numpy": "numpy", "sklearn": "scikit-learn", "matplotlib": "matplotlib"}
# The timing is not on trial: a wide margin ends it early, and a long limit keeps load from refusing a rerun.
MAGIC = "%%perfcheck --warn --margin 90% --max-time 60s\n"
WITNESS = "__import__('docstring_witness')"


class Trial(NamedTuple):
    name: str
    harm: list[str]
    """What the checked cells left otherwise than the plain ones."""
    findings: list[str]
    refusals: list[str]
    twins: str | None = None
    """How the results of the identical variants compared."""


def perform(client: Any, cells: list[str]) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """All that the cells showed and left, and the evidence of their checks."""
    facts: dict[str, Any] = {"the printed output": "", "the warnings": [], "the values and figures shown": []}
    checks = []
    with tempfile.TemporaryDirectory() as folder:
        run(client, f"{WITNESS}.begin({folder!r})")
        messages: list[dict[str, Any]] = []
        for cell in cells:
            reply = client.execute_interactive(
                cell, output_hook=messages.append, timeout=300, allow_stdin=False
            )
            if reply["content"]["status"] != "ok":
                facts["the error"] = f"{reply['content']['ename']}: {reply['content']['evalue']}"
                break
        for content in (message["content"] for message in messages):
            data = content.get("data", {})
            if EVIDENCE in data:
                checks += data[EVIDENCE]["checks"]
            elif content.get("name") == "stdout":
                facts["the printed output"] += _timeless(content["text"])
            elif content.get("name") == "stderr":
                facts["the warnings"] += re.findall(r"\w*Warning: .*", content["text"])
            elif data and not content.get("transient"):  # which is perfnb's line of progress
                facts["the values and figures shown"] += _timeless(data["text/plain"]), data.get("image/png")
        said = run(client, f"{WITNESS}.testify(); {WITNESS}.begin('/')")[1]
    return facts | json.loads("".join(each["content"].get("text", "") for each in said)), checks


def _timeless(text: str) -> str:
    return re.sub(r"0[xX][0-9a-fA-F]{6,}", "0x", text)


def _differing(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    return sorted(key for key in old.keys() | new.keys() if old.get(key) != new.get(key))


def _is_alarm(finding: dict[str, Any]) -> bool:
    """Twins that ran once, or whose results are unchecked, are counted in columns of their own."""
    is_refusal = finding["status"] == "inconclusive" and finding["rule"] in ("verdict", "outputs")
    return finding["status"] != "pass" and not is_refusal


def trial_of(example: Example, plain: Any, checked: Any) -> Trial | None:
    """``None`` for an example that fails by itself, or does not repeat, such as one that reads the clock."""
    trial = Trial(example.name, [], [], [])
    for cut in (0, len(example.statements) // 2):
        earlier, code = "\n".join(example.statements[:cut]), "\n".join(example.statements[cut:])
        expected = perform(plain, [earlier, code])[0]
        if "the error" in expected:
            return None
        as_twins = trial.twins is not None and not trial.refusals
        body = f"# variant: a\n{code}\n# variant: b\n{code}" if as_twins else code
        facts, checks = perform(checked, [earlier, MAGIC + body])
        harm = [facts["the error"]] if "the error" in facts else _differing(expected, facts)
        if harm and _differing(expected, perform(plain, [earlier, code])[0]):
            return None
        trial.harm.extend(harm if checks else [*harm, "no report was shown"])
        trial = trial._replace(twins="not run")
        for check in checks:
            measurement = check["measurement"]
            trial.findings.extend(each["message"] for each in check["findings"] if _is_alarm(each))
            trial.refusals.extend(measurement.get("ran_once", ()))
            if as_twins:
                trial = trial._replace(twins=measurement["variants"][1]["outputs"]["state"])
    return trial


def sees_harm(plain: Any) -> bool:
    """The control: each of these changes must be noticed, or "the same results" would mean nothing."""
    start = "v = np.arange(3.0); w = v; s = pd.Series(v)"
    changes = ("v[1] += 1e-9", "w = v.copy()", "s.index += 1", "np.random.rand();", "print()", "plt.plot(v);")
    expected = perform(plain, [start])[0]
    return all(_differing(expected, perform(plain, [start, change])[0]) for change in changes)


def is_rightly_treated(trial: Trial) -> bool:
    if trial.name not in IMPURE:
        return not trial.refusals
    return bool(trial.refusals) and all(IMPURE[trial.name] in each for each in trial.refusals)


def print_table(trials: list[Trial]) -> None:
    print("\n| library | examples | same results | false findings | refused a rerun | twins equal |")
    print("|---" * 6 + "|")
    for root, package in LIBRARIES.items():
        own = [trial for trial in trials if trial.name.startswith(root)]
        why = {DRAWS: "drew a figure", WRITES: "wrote a file", None: "unexpected"}
        refused = Counter(why[IMPURE.get(trial.name)] for trial in own if trial.refusals)
        twins = [trial.twins for trial in own if trial.twins != "not run"]
        print(
            f"| {package} {version(package)} | {len(own)} | {sum(not trial.harm for trial in own)} "
            f"| {sum(len(trial.findings) for trial in own)} "
            f"| {', '.join(f'{count} {reason}' for reason, count in sorted(refused.items())) or 0} "
            f"| {twins.count('equal')} of {len(twins)} |"
        )


def names_for(arguments: argparse.Namespace) -> list[str]:
    if not arguments.search:
        chosen = [f"{root}.{name}" for root, text in PURE.items() for name in text.split()]
        return list(arguments.names) or [*chosen, *IMPURE]
    names = [name for module in arguments.search for name in documented_names(module)]
    random.Random(arguments.seed).shuffle(names)
    found = {tuple(each.statements): name for name in names if (each := read_example(name))}
    return list(found.values())[: arguments.most]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", help="objects whose examples to run, such as numpy.sort")
    parser.add_argument("--search", nargs="+", metavar="MODULE", help="draw examples from these modules")
    parser.add_argument("--seed", type=int, default=0, help="for the order of a search")
    parser.add_argument("--most", type=int, help="stop a search after this many examples")
    arguments = parser.parse_args()
    os.environ.update(PYTHONHASHSEED="0", PYTHONPATH=str(Path(__file__).resolve().parent))
    targets, trials, unusable = Targets(), [], []
    with fresh_kernel(extension=False) as plain, fresh_kernel() as checked:
        targets.show("the comparison notices harm", sees_harm(plain), "six planted changes")
        for name in names_for(arguments):
            example = read_example(name)
            if not (trial := example and trial_of(example, plain, checked)):
                unusable.append(name)
                continue
            trials.append(trial)
            print(f"{name}: {'; '.join([*trial.harm, *trial.findings, *trial.refusals[:1]]) or trial.twins}")
            sys.stdout.flush()
    print_table(trials)
    misses = {
        "every example runs plainly, and repeats": [] if arguments.search else unusable,
        "the same results as the plain cell": [trial.name for trial in trials if trial.harm],
        "no false finding": [trial.name for trial in trials if trial.findings],
        "only side effects refuse a rerun": [trial.name for trial in trials if not is_rightly_treated(trial)],
    }
    for target, names in misses.items():
        targets.show(target, bool(trials) and not names, ", ".join(names) or f"{len(trials)} examples")
    return targets.exit_status


if __name__ == "__main__":
    sys.exit(main())
