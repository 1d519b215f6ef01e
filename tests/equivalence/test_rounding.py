"""The default tolerance lets rounding through, and nothing else."""

import decimal
import fractions

import numpy as np
import pandas as pd
import pytest
from comparing import difference

RANDOM = np.random.default_rng(0)
NOISE, UNIFORM = RANDOM.standard_normal(2000), RANDOM.random((1000, 40))
EPOCH, YEAR = 1.7e9, 3.15e7


def single(values):
    return np.asarray(values).astype("f4")


def softmax(rows):
    return np.exp(rows) / np.exp(rows).sum(1, keepdims=True)


LOSSES = {
    "integers as float32": (np.arange(100) + 20_000_000, single(np.arange(100) + 20_000_000)),
    "one integer as float32": (20_000_001, np.float32(20_000_001)),
    "an integer beyond a double": (np.array([2**53 + 1]), np.array([2.0**53])),
    "a Python integer beyond a double": ([2**53 + 1, 0.5], np.array([2.0**53, 0.5])),
    "shifted ids": (np.arange(100) + 10**12 + 500, (np.arange(100) + 10**12) / 1),
    "a shifted id in a float": (1e12 + 500, 1e12),
    "ids with a gap": (pd.Series([10**13 + 1, None]), pd.Series([10**13, None])),
    "whole doubles as float32": (np.arange(0.0, 9e7, 90_001), single(np.arange(0.0, 9e7, 90_001))),
    "a year of times as float32": (EPOCH + YEAR * UNIFORM[:, 0], single(EPOCH + YEAR * UNIFORM[:, 0])),
    "an hour in float32": (single(EPOCH + 1e6 * UNIFORM[:, 0]), single(EPOCH + 1e6 * UNIFORM[:, 0] + 3600)),
    "a second in a year": (EPOCH + YEAR * UNIFORM[:, 0], EPOCH + YEAR * UNIFORM[:, 0] + 1),
    "half a second in a list": ((EPOCH + NOISE).tolist(), (EPOCH + NOISE + 0.5).tolist()),
    "half a second in NumPy's scalars": (list(EPOCH + NOISE), list(EPOCH + NOISE + 0.5)),
    "half a second in a dict": ({"a": EPOCH + 0.1, "b": EPOCH + 2.2}, {"a": EPOCH + 0.6, "b": EPOCH + 2.7}),
    "a large offset": (1e6 + UNIFORM, single(1e6 + UNIFORM)),
    "a placeholder is no spread": (np.r_[0, 1e6 + NOISE], single(np.r_[0, 1e6 + NOISE])),
    "a large decimal": (decimal.Decimal(10**12 + 1), 1e12),
}

ROUNDINGS = {
    "noise as float32": (NOISE, single(NOISE)),
    "temperatures as float32": (288 + 10 * NOISE, single(288 + 10 * NOISE)),
    "revenues as float32": (np.exp(18 + 3 * NOISE), single(np.exp(18 + 3 * NOISE))),
    "small integers as float32": (np.arange(1000), single(np.arange(1000))),
    "means in another order": (single(UNIFORM).mean(0), single(UNIFORM).T.copy().mean(1)),
    "means in float32": (UNIFORM.mean(0), single(UNIFORM).mean(0)),
    "a product in float32": (UNIFORM.T @ UNIFORM, single(UNIFORM).T @ single(UNIFORM)),
    "sums that should be one": (softmax(single(UNIFORM)).sum(1), softmax(single(UNIFORM))[:, ::-1].sum(1)),
    "sums of one in float32": (softmax(UNIFORM).sum(1), softmax(single(UNIFORM)).sum(1)),
    "float16": (single(UNIFORM + 1), (UNIFORM + 1).astype("f2")),
    "times by another route": (EPOCH + NOISE, (EPOCH + NOISE) / 7 * 7),
    "a huge sum": (1e20, 1e20 * (1 + 1e-13)),
    "complex numbers": (np.fft.fft(NOISE), np.fft.fft(NOISE * 3) / 3),
    "a decimal": (decimal.Decimal("0.3"), 0.1 + 0.2),
    "a fraction": (fractions.Fraction(1, 3), 1 - 2 / 3),
}


@pytest.mark.parametrize("name", LOSSES)
def test_lost_information_is_no_rounding(name):
    old, new = LOSSES[name]
    assert difference(old, new)
    assert difference(new, old)


@pytest.mark.parametrize("name", ROUNDINGS)
def test_rounding_passes(name):
    old, new = ROUNDINGS[name]
    assert difference(old, new) is None
    assert difference(new, old) is None


@pytest.mark.parametrize("name", LOSSES)
def test_the_users_rtol_overrules_the_default(name):
    assert difference(*LOSSES[name], rtol=1e-4) is None


def test_the_users_atol_adds_to_the_default():
    assert difference(EPOCH + NOISE, EPOCH + NOISE + 0.5, atol=0.6) is None
    assert difference(EPOCH + NOISE, EPOCH + NOISE + 0.5, atol=0.4)
    assert difference(3, 3.0000001, atol=1e-6) is None
