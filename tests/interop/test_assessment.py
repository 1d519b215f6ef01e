"""assess_pairs and validate_identity, on records such as hrx-rs's scripts write."""

import copy
import json
import math
import random

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfnb import assess_pairs, validate_identity
from perfnb.model.revisions import ARM_FIELDS, SHARED_FIELDS

ARMS = ("baseline", "candidate")


def runs_of(ratios, peak=1.0):
    return [
        {
            "pair": pair,
            "arm": arm,
            "milliseconds": 100 * (ratio if arm == "candidate" else 1),
            "exit_code": 0,
            "quality_passed": True,
            "uncontended": True,
            "peak_bytes": round(1000 * (peak if arm == "candidate" else 1)),
            "binary_sha256": f"binary of {arm}",
            "runtime_sha256": {"libhip.so": "aa"},
        }
        for pair, ratio in enumerate(ratios)
        for arm in ARMS
    ]


@pytest.mark.parametrize(
    ("ratios", "peak", "claim", "accepted"),
    [
        ([1.03] * 3, 1, {}, True),
        ([1.031] * 3, 1, {}, False),
        ([1, 1, 9], 1, {}, True),
        ([1.05] * 5, 1, {"runtime": True}, True),
        ([1.051] * 5, 1, {"runtime": True}, False),
        ([0.95] * 3, 1, {"primary": True}, True),
        ([0.96] * 3, 1, {"primary": True}, False),
        ([0.9, 0.9, 1.2], 1, {"primary": True}, True),
        ([0.9, 0.9, 0.9, 1, 1], 1, {"primary": True}, False),
        ([1.0] * 5, 1, {"primary": True, "runtime": True}, False),
        ([1.03] * 3, 0.9, {"memory": True}, True),
        ([1.03] * 3, 0.9, {"memory": True, "primary": True}, True),
        ([1.04] * 5, 0.9, {"memory": True, "runtime": True}, False),
        ([0.5] * 3, 1, {"memory": True}, False),
    ],
)
def test_the_thresholds(ratios, peak, claim, accepted):
    answer = assess_pairs(runs_of(ratios, peak), len(ratios), **claim)
    assert (answer["accepted"], not answer["reasons"]) == (accepted, accepted)
    assert answer["paired_time_ratios"] == pytest.approx(ratios)
    assert answer.get("median_peak_ratio") == (peak if "memory" in claim else None)
    assert json.loads(json.dumps(answer)) == answer


@pytest.mark.parametrize(
    ("field", "value"),
    [
        *(("milliseconds", bad) for bad in (0, -1, math.nan, math.inf, "5", True, None, 10**400)),
        *(("exit_code", bad) for bad in (1, -9, None, False, "0")),
        *((field, bad) for field in ("quality_passed", "uncontended") for bad in (False, None, 1, "true")),
        *(("peak_bytes", bad) for bad in (None, 0, math.nan, True)),
    ],
)
def test_one_flawed_run_refuses_all(field, value):
    runs = runs_of([0.5] * 3, 0.5)
    runs[3][field] = value
    answer = assess_pairs(runs, 3, memory=True)
    assert answer.keys() == {"accepted", "reasons"} and not answer["accepted"]
    (reason,) = answer["reasons"]
    assert field in reason and "pair 1 candidate" in reason
    assert assess_pairs(runs, 3)["accepted"] == (field == "peak_bytes")


@pytest.mark.parametrize(
    ("runs", "pairs", "claim", "words"),
    [
        (runs_of([1] * 2), 2, {}, "at least 3"),
        (runs_of([1] * 4), 4, {"runtime": True}, "at least 5"),
        ([], 0, {}, "at least 3"),
        (runs_of([1] * 3)[:-1], 3, {}, "missing run: pair 2 candidate"),
        (runs_of([1] * 3), 10**12, {}, "and 1,999,999,999,991 more"),
        (runs_of([1] * 3) + runs_of([1])[:1], 3, {}, "duplicate run: pair 0 baseline"),
        (runs_of([1] * 4), 3, {}, "unexpected"),
        ([*runs_of([1] * 3), runs_of([1])[0] | {"arm": "control"}], 3, {}, "pair 0 control"),
        ([*runs_of([1] * 3), runs_of([1])[0] | {"pair": [0]}], 3, {}, "unexpected"),
    ],
)
def test_miscounted_runs_are_refused(runs, pairs, claim, words):
    answer = assess_pairs(runs, pairs, **claim)
    assert not answer["accepted"] and words in " ".join(answer["reasons"])


@given(st.lists(st.floats(0.5, 2), min_size=3, max_size=9), st.integers())
def test_order_and_container_do_not_matter(ratios, seed):
    runs = runs_of(ratios)
    expected = assess_pairs(runs, len(ratios), primary=True)
    random.Random(seed).shuffle(runs)
    as_numpy = (run | {"uncontended": np.True_, "pair": np.int64(run["pair"])} for run in runs)
    for same in (runs, as_numpy, pd.DataFrame(runs)):
        assert assess_pairs(same, len(ratios), primary=True) == expected


@pytest.mark.parametrize(
    ("runs", "pairs"), [("runs.json", 3), ({"runs": []}, 3), ([1], 3), ([], "3"), (None, 3)]
)
def test_arguments_of_the_wrong_kind(runs, pairs):
    with pytest.raises(ValueError, match="must be"):
        assess_pairs(runs, pairs)


def manifest_of(kind="application"):
    arms = {
        arm: {
            "source_revision": "abc",
            "source_tree_sha256": "def",
            "binary_sha256": f"binary of {arm}",
            "native_hashes": {"libhip.so": "aa"},
            "compiler_sha256": "cc",
            "toolchain_identity": "rustc 1.90",
            "build_environment": {},
        }
        for arm in ARMS
    }
    return dict.fromkeys(SHARED_FIELDS, "stated") | {"comparison_kind": kind} | arms


@pytest.mark.parametrize("blank", ["absent", None, " "])
@pytest.mark.parametrize(
    ("arm", "field"),
    [(None, field) for field in (*SHARED_FIELDS, "comparison_kind", *ARMS)]
    + [(arm, field) for arm in ARMS for field in ARM_FIELDS],
)
def test_a_missing_field_is_named(arm, field, blank):
    manifest = manifest_of()
    table = manifest[arm] if arm else manifest
    table[field] = blank
    if blank == "absent":
        del table[field]
    with pytest.raises(ValueError, match=field):
        validate_identity(manifest, runs_of([1] * 3))


@pytest.mark.parametrize("field", ARM_FIELDS)
@pytest.mark.parametrize(
    ("kind", "free"),
    [
        ("application", {"source_revision", "source_tree_sha256", "binary_sha256"}),
        ("runtime", {"native_hashes", "compiler_sha256", "binary_sha256"}),
    ],
)
def test_each_kind_may_change_only_its_own_fields(kind, free, field):
    manifest = manifest_of(kind)
    manifest["candidate"][field] = {"other": "value"}
    if field in free:
        assert validate_identity(manifest, []) is None
    else:
        with pytest.raises(ValueError, match=field):
            validate_identity(manifest, [])


@pytest.mark.parametrize("field", ["binary_sha256", "runtime_sha256", "arm"])
def test_a_run_of_another_build_is_named(field):
    runs = runs_of([1] * 3)
    validate_identity(manifest_of(), runs)
    runs[4][field] = "binary of candidate"
    with pytest.raises(ValueError, match=rf"{field} of runs\[4\]"):
        validate_identity(manifest_of(), runs)


def test_rustc_identity_is_the_toolchain():
    manifest = manifest_of()
    manifest["baseline"]["rustc_identity"] = manifest["baseline"].pop("toolchain_identity")
    before = copy.deepcopy(manifest)
    validate_identity(manifest, [])
    assert manifest == before
    manifest["baseline"]["rustc_identity"] = "rustc 1.0"
    with pytest.raises(ValueError, match=r"toolchain_identity \(rustc_identity\) differs"):
        validate_identity(manifest, [])
    manifest["baseline"]["toolchain_identity"] = "rustc 1.90"
    with pytest.raises(ValueError, match="disagree"):
        validate_identity(manifest, [])
