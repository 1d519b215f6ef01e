"""What advice needs to know of pandas."""

import sys
from collections.abc import Collection
from typing import Any

from perfnb.state.layout import instance_dict
from perfnb.state.outline import Outline, Outliner, array_outline, roles

ROLES = roles(
    rows="iterrows",
    apply="DataFrame.apply",
    item="Series.__getitem__ Series.__setitem__ NDFrame.__getattr__ NDFrame.get",
    index="__getitem__ __setitem__ iloc loc at iat",
    join="concat append _append",
    copy="copy",
    values="values to_numpy",
    scan="factorize_array comp_method_OBJECT_ARRAY _na_arithmetic_op _str_map _str_map_str_or_object "
    "value_counts_arraylike unique_with_mask duplicated isin nargsort _factorize_keys _isna_string_dtype "
    "nansum nanmean nanvar nanmedian reduction _cython_agg_general",
    convert="astype to_numeric to_datetime to_timedelta infer_objects convert_dtypes Categorical.__init__",
)
REMEDIES = {
    "row iteration": "compute on whole columns, as in df['a'] * df['b'], or at least loop over itertuples()",
    "row apply": "compute on whole columns, with np.where or np.select for the branches",
    "row indexing": "compute on whole columns, with shift() for a neighbouring row and map() or merge() for "
    "a lookup; if it must be a loop, use itertuples()",
    "element loop": "compute on the whole column, or compile the loop with Numba",
    "growth": "collect the pieces in a list, and call pd.concat or pd.DataFrame once after the loop",
    "copy": "copy only the columns that change, or use assign(), which shares the others under copy-on-write",
    "object numbers": "convert it once with pd.to_numeric",
    "object strings": "convert it once with astype('category') if values repeat, or to 'string[pyarrow]'",
}
_MAX_COLUMNS = 2000


def _manager(value: Any) -> Any:
    return (instance_dict(value) or {})["_mgr"]


def _column(values: Any) -> Outline:
    if issubclass(type(values), sys.modules["numpy"].ndarray):
        return array_outline(values)._replace(kind="column", package="pandas")
    return Outline("column", "pandas", values.shape[-1:], values.nbytes)


def _series(series: Any, words: Collection[str]) -> Outline:
    return _column(_manager(series).blocks[0].values)


def _frame(frame: Any, words: Collection[str]) -> Outline:
    manager, numpy = _manager(frame), sys.modules["numpy"]
    labels, rows = manager.axes
    outline = Outline("table", "pandas", (len(rows), len(labels)))
    if len(labels) > _MAX_COLUMNS:
        return outline
    names = labels.tolist() if labels.nlevels == 1 and labels.dtype.kind in "OU" else []
    wanted = {place: name for place, name in enumerate(names) if type(name) is str and name in words}
    parts, nbytes, largest = {}, 0, outline
    for block in manager.blocks:
        values = block.values
        whole = _column(values)
        nbytes += whole.nbytes or 0
        if whole.items.startswith("object") and (whole.nbytes or 0) > (largest.nbytes or 0):
            largest = whole
        for row, place in enumerate(block.mgr_locs if wanted else ()):
            if place in wanted:
                is_grid = issubclass(type(values), numpy.ndarray) and values.ndim == 2
                parts[wanted[place]] = _column(values[row]) if is_grid else whole
    mostly_objects = 2 * (largest.nbytes or 0) > nbytes
    return outline._replace(nbytes=nbytes, parts=parts, items=largest.items if mostly_objects else "other")


OUTLINES: dict[str, Outliner] = {
    "pandas.DataFrame": _frame,
    "pandas.Series": _series,
    "pandas.Timestamp": lambda *_: Outline("scalar", "pandas"),
}
