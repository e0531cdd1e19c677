"""Additive noise in the units of the data, and the rejection of noise whose units are ambiguous."""

import numpy as np
import pytest

from tests.reference import assert_close, make_noise, make_regression
from tests.service import assert_rejected, call_library

X, Y = make_regression(60, 3)
X = X * [100, 1, 0.01]
ROOT = np.array([[30, 0.5, 0], [0, 0.2, 0.004]])
NOISES = [
    make_noise("additive", 4),
    make_noise("additive", {"x1": 30}),
    make_noise("additive", [30, 0.5, 0.002]),
    {"kind": "additive", "covariance": ROOT.T @ ROOT},
]


@pytest.mark.parametrize("noise", NOISES, ids=range(4))
@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
def test_scaling_does_not_change_a_fit_under_noise_in_data_units(noise, family):
    y = Y if family == "gaussian" else (np.median(Y) < Y).astype(float)
    options = {"family": family, "penalty": {"lambda": 0}, "cv": {"folds": 3}}
    actual = call_library("train", X, y, noise=noise | {"units": "data"}, **options)
    expected = call_library("train", X, y, noise=noise, scaling="none", **options)
    np.testing.assert_allclose(*(r["model"]["coefficients"] for r in (actual, expected)), 1e-4)
    assert_close(*(r["targets"][0]["validation"]["errors"] for r in (actual, expected)), 1e-4)


@pytest.mark.parametrize("noise", NOISES, ids=range(4))
def test_simulation_samples_noise_in_data_units(noise):
    sequence = {
        "kind": "sequence",
        "steps": [make_noise("dropout", 0.1), noise | {"units": "data"}],
    }
    actual = call_library("equivalence", X, Y, noise=sequence, scaling="standardize")
    sequence["steps"][1] = noise
    expected = call_library("equivalence", X, Y, noise=sequence, scaling="center")
    np.testing.assert_allclose(*(r["ridge"]["coefficients"] for r in (actual, expected)), 1e-8)
    assert actual["agreement"]["consistent"]


@pytest.mark.parametrize("noise", NOISES, ids=range(4))
def test_train_rejects_noise_of_ambiguous_units(noise):
    error = assert_rejected("train", X, Y, noise=noise)
    assert (error.code, list(error.options)) == ("ambiguous_units", ["noise.units"])
    sequence = {"kind": "sequence", "steps": [make_noise("dropout", 0.1), noise]}
    assert list(assert_rejected("train", X, Y, noise=sequence).options) == ["noise.steps.1.units"]
    declared = call_library("train", X, Y, noise=noise | {"units": "scaled"})
    assert (
        declared["model"]
        == call_library("train", X, Y, noise=noise, scaling="standardize")["model"]
    )
