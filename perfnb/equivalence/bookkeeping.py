"""The attributes in which libraries keep caches, links and clock readings. None is part of a result."""

from perfnb.state.layout import class_keys

_FIELDS = {
    "matplotlib.Artist": ("_callbacks", "_stale"),
    "matplotlib.CallbackRegistry": ("_cid_gen", "_func_cid_map"),
    **dict.fromkeys(
        (f"matplotlib.{name}" for name in ("Colorizer", "Normalize", "ScalarMappable", "_ScalarMappable")),
        ("_id_colorizer", "_id_norm", "callbacks"),
    ),
    "matplotlib.Colormap": ("_isinit", "_lut"),
    "matplotlib.TransformNode": ("_invalid", "_inverted", "_parents"),
    "matplotlib.TrapezoidMapTriFinder": ("_cpp_trifinder",),
    "matplotlib.Triangulation": ("_cpp_triangulation", "_edges", "_neighbors", "_trifinder"),
    "pandas.StylerRenderer": ("uuid",),
    "sklearn.BaseSearchCV": ("refit_time_",),
    "sklearn._VectorizerMixin": ("_stop_words_id",),
}


def bookkeeping_fields(cls: type) -> set[str]:
    return {name for key in class_keys(cls) for name in _FIELDS.get(key, ())}
