"""scikit-learn: its configuration, and the clock readings that fitted models keep."""

import pickle
import sys
from collections.abc import Iterator
from typing import Any

from perfnb.adapters import Adapter
from perfnb.state.freezer import Freezer
from perfnb.state.layout import entries
from perfnb.state.slots import Setting, Slot, Value
from perfnb.state.visitor import Visitor, shared


def _freeze_search(value: Any, freezer: Freezer) -> Any:
    fields = freezer.attributes(value)
    if "cv_results_" in fields:
        scores = fields["cv_results_"].items()
        fields["cv_results_"] = {name: each for name, each in scores if not name.endswith("_time")}
    return freezer.parts(type(value).__name__, value, **fields)


def _tree(value: Any, visit: Visitor) -> None:
    """Its state goes back into the arrays that it has, so views of them stay valid."""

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
    converters = {"sklearn.BaseSearchCV": _freeze_search}
    bookkeeping = {"sklearn.BaseSearchCV": ("refit_time_",), "sklearn._VectorizerMixin": ("_stop_words_id",)}
    survives_fork = True  # a run that used its OpenMP threads is never timed in a copy

    def settings(self) -> Iterator[Slot]:
        yield Setting(self.library, lambda sk: sk.get_config(), lambda sk, old: sk.set_config(**old))

    def late_initialisers(self) -> Iterator[object]:
        # It looks up every loaded library.
        yield getattr(sys.modules.get("sklearn.utils.parallel"), "_get_threadpool_controller", None)
