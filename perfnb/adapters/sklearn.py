"""scikit-learn: its configuration, and the clock readings that fitted models keep."""

import pickle
import sys
from collections.abc import Iterator
from typing import Any

from perfnb.adapters import Adapter
from perfnb.state.freezer import Freezer
from perfnb.state.layout import class_keys, entries
from perfnb.state.slots import Setting, Slot, Value
from perfnb.state.visitor import Visitor, shared

_HOW_IT_RUNS = ("n_jobs", "n_threads", "_n_threads", "pre_dispatch", "verbose")
_STORAGE = ("memory", "cache_size", "copy", "copy_X", "copy_x", "copy_X_train")
_SOLVER = ("solver", "solver_", "max_iter", "tol", "n_iter_", "dual", "dual_gap_", "precompute", "warm_start")
_HOW_IT_FITS = {
    **entries("sklearn", "LinearModel LinearClassifierMixin", _SOLVER),
    "sklearn.KMeans": ("algorithm", "_algorithm", "max_iter", "tol", "_tol", "n_iter_"),
    "sklearn.PCA": ("svd_solver", "_fit_svd_solver"),
    "sklearn.NeighborsBase": ("algorithm", "leaf_size", "_fit_method", "_tree"),
}
"""By class, the parameters that affect a fitted model only through its other attributes."""


def _freeze_model(value: Any, freezer: Freezer) -> Any:
    """Freeze a model by what it has learnt and the parameters that affect its predictions."""
    fields = freezer.attributes(value)
    is_own = next(class_keys(type(value))).startswith("sklearn.")  # another's names may mean anything
    left_out = {*_HOW_IT_RUNS, *(_STORAGE if is_own else ())}
    if is_own and any(name.endswith("_") for name in fields):
        left_out.update(*(_HOW_IT_FITS.get(key, ()) for key in class_keys(type(value))))
    if "cv_results_" in fields:
        scores = fields["cv_results_"].items()
        fields["cv_results_"] = {name: each for name, each in scores if not name.endswith("_time")}
    # What it has learnt comes first, since a difference there means most to the user.
    names = sorted(fields, key=lambda name: (name.startswith("_"), not name.endswith("_")))
    kept = {name: fields[name] for name in names if name not in left_out}
    return freezer.parts(type(value).__name__, None if is_own else value, **kept)


def _freeze_tree(value: Any, freezer: Freezer) -> Any:
    names = "feature threshold children_left children_right value n_node_samples missing_go_to_left"
    return freezer.parts("Tree", **{name: getattr(value, name, None) for name in names.split()})


def _tree(value: Any, visit: Visitor) -> None:
    """Save a decision tree. Its state is restored into its existing arrays, so views of them stay valid."""

    def read(tree: Any) -> bytes:
        return pickle.dumps(tree.__getstate__(), protocol=5)

    if value.node_count:
        size = sum(getattr(each, "nbytes", 0) for each in value.__getstate__().values())
        visit.save(Value(value, read, lambda tree, old: tree.__setstate__(pickle.loads(old)), size=size))
    else:
        visit.block("a decision tree that has not been built")


class ScikitLearn(Adapter):
    dependencies = ("cloudpickle", "joblib", "narwhals", "threadpoolctl")
    # Built once and then only queried. The trees do count their queries, which is no state to speak of.
    rules = {**entries("sklearn", "BinaryTree64 BinaryTree32 CyLossFunction", shared), "sklearn.Tree": _tree}
    converters = {"sklearn.BaseEstimator": _freeze_model, "sklearn.Tree": _freeze_tree}
    bookkeeping = {"sklearn.BaseSearchCV": ("refit_time_",), "sklearn._VectorizerMixin": ("_stop_words_id",)}
    survives_fork = True  # a run that used its OpenMP threads is never timed in a copy

    def settings(self) -> Iterator[Slot]:
        yield Setting(self.library, lambda sk: sk.get_config(), lambda sk, old: sk.set_config(**old))

    def late_initialisers(self) -> Iterator[object]:
        # It looks up every loaded library.
        yield getattr(sys.modules.get("sklearn.utils.parallel"), "_get_threadpool_controller", None)
