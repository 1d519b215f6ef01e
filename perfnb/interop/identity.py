"""Checking that a comparison changed only the one thing that it claims to compare."""

from collections.abc import Iterable, Mapping
from typing import Any

from perfnb.interop.assessment import ARMS, RunRecord, is_arm, is_true, records_of
from perfnb.model.errors import UsageError
from perfnb.model.revisions import ARM_FIELDS, SHARED_FIELDS

_OTHER_NAME = "rustc_identity"
_ALWAYS_KEPT = ("toolchain_identity", "build_environment")
_KEPT = {
    "application": ("native_hashes", "compiler_sha256"),
    "runtime": ("source_revision", "source_tree_sha256"),
}
_MEASURED_AS = {"binary_sha256": "binary_sha256", "runtime_sha256": "native_hashes"}


def validate_identity(manifest: Mapping[str, Any], runs: Iterable[RunRecord]) -> None:
    """Check that a comparison changed only the thing that it claims to compare.

    >>> perfnb.validate_identity(report.identity, report.runs)

    The manifest must be complete, each run must have used its arm's build, and the arms may differ only in
    what the ``comparison_kind`` allows.

    Args:
        manifest: What was compared, such as ``Report.identity``.
        runs: Run records, as dicts or as a frame such as ``Report.runs``.

    Raises:
        UsageError: A ``ValueError`` that names the field at fault.
    """
    if not isinstance(manifest, Mapping):
        raise UsageError(f"the manifest must be a dict, not {type(manifest).__name__}")
    for field in SHARED_FIELDS:
        if _is_blank(manifest.get(field)):
            raise UsageError(f"the manifest lacks {field}")
    kind = manifest.get("comparison_kind")
    if not isinstance(kind, str) or kind not in _KEPT:
        raise UsageError(f"comparison_kind must be 'application' or 'runtime', not {kind!r}")
    arms = {arm: _identity(manifest, arm) for arm in ARMS}
    for index, run in enumerate(records_of(runs)):
        arm: Any = run.get("arm")
        if not is_arm(arm):
            raise UsageError(f"the arm of runs[{index}] must be 'baseline' or 'candidate', not {arm!r}")
        for measured, declared in _MEASURED_AS.items():
            if not is_true(run.get(measured) == arms[arm][declared]):  # pandas.NA has no truth
                where = _keys_apart(run.get(measured), arms[arm][declared])
                raise UsageError(f"the {measured} of runs[{index}] is not {arm}.{declared}{where}")
    for field in (*_ALWAYS_KEPT, *_KEPT[kind]):
        old, new = (arms[arm][field] for arm in ARMS)
        if old != new:
            rule = "every comparison" if field in _ALWAYS_KEPT else f"a comparison of the {kind}"
            raise UsageError(
                f"{_spelling(field, manifest['baseline'])} differs between baseline and "
                f"candidate{_keys_apart(old, new)}, and {rule} must keep it"
            )


def _identity(manifest: Mapping[str, Any], arm: str) -> dict[str, Any]:
    given = manifest.get(arm)
    if not isinstance(given, Mapping):
        raise UsageError(f"the manifest lacks the table {arm}")
    identity = dict(given)
    if not _is_blank(other := given.get(_OTHER_NAME)):
        if _is_blank(given.get("toolchain_identity")):
            identity["toolchain_identity"] = other
        elif other != given["toolchain_identity"]:
            raise UsageError(f"{arm}.toolchain_identity and {arm}.{_OTHER_NAME} are one field, and disagree")
    for field in ARM_FIELDS:
        if field == "build_environment":
            if not isinstance(identity.get(field), Mapping):
                raise UsageError(f"{arm}.{field} must be a table, which may be empty")
        elif _is_blank(identity.get(field)):
            raise UsageError(
                f"the manifest lacks {arm}.{field}" + f" (or {_OTHER_NAME})" * (field == "toolchain_identity")
            )
    return identity


def _spelling(field: str, arm: Mapping[str, Any]) -> str:
    return f"{field} ({_OTHER_NAME})" if field == "toolchain_identity" and _OTHER_NAME in arm else field


def _is_blank(value: object) -> bool:
    return not (value.strip() if isinstance(value, str) else value)


def _keys_apart(old: object, new: object) -> str:
    if not (isinstance(old, Mapping) and isinstance(new, Mapping)):
        return ""
    keys = sorted(
        str(key) for key in {*old, *new} if key not in old or key not in new or old[key] != new[key]
    )
    return f" (in {', '.join(keys[:3])})"
