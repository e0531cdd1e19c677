"""`standardize_continuous` gives the fits of features that were scaled in advance."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss

from noiseridge.core.data.scaling import find_indicators
from tests.reference import assert_close, make_noise
from tests.service import NO_SIMULATION, call_library, get_note_codes

SCALING = {"scaling": "standardize_continuous"}


def make_table(level_count):
    """Return a table, its encoded features, and the mask of the continuous ones."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"size": rng.normal(50, 9, 400), "flag": rng.random(400) < 0.3})
    table["visits"] = np.r_[rng.integers(2, size=399), 2]  # Only the last row is not 0 or 1.
    table["city"] = [f"c{level:02}" for level in rng.permutation(400) % level_count]
    x = pd.get_dummies(table).to_numpy(float)
    table["y"] = x @ rng.normal(size=x.shape[1]) / 4 + rng.normal(size=400)
    return table, x, x.max(axis=0) > 1


def scale_continuous(x, is_continuous, training):
    centers, scales = x[training].mean(axis=0), x[training].std(axis=0)
    return np.where(is_continuous, (x - centers) / np.where(is_continuous, scales, 1), x)


@pytest.mark.parametrize("level_count", [3, 70], ids=["dense", "coded"])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(
    ("operation", "options", "fit"),
    [
        ("ridge", {"penalty": {"alpha": 3}}, "ridge"),
        ("equivalence", {"noise": make_noise("dropout", 0.2)}, "ridge"),
        ("path", {"kind": "ridge", "levels": [0.01, 0.1]}, "validation"),
    ],
)
def test_fit_matches_features_scaled_in_advance(level_count, intercept, operation, options, fit):
    table, x, is_continuous = make_table(level_count)
    options = options | {"intercept": intercept}
    if operation == "equivalence":
        options["simulation"] = NO_SIMULATION
    z = scale_continuous(x, is_continuous, slice(None))
    actual = call_library(operation, table, target="y", **options, **SCALING)
    expected = call_library(operation, z, table.y.to_numpy(), **options)
    field = "errors" if operation == "path" else "scaled_coefficients"
    assert_close(actual[fit][field], expected[fit][field], 1e-8)
    assert "uncentred_noise" not in get_note_codes(actual)


@pytest.mark.parametrize("level_count", [3, 70], ids=["dense", "coded"])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_folds_scale_a_count_that_is_binary_within_them(level_count, intercept, family):
    table, x, is_continuous = make_table(level_count)
    y = table.y.to_numpy() if family == "gaussian" else (table.y > table.y.median()).to_numpy()
    groups, deviances = np.arange(400) % 2, []
    for is_training in (groups == 0, groups == 1):
        z = scale_continuous(x, is_continuous, is_training)
        if family == "gaussian":
            model = Ridge(200 * 0.1, fit_intercept=intercept).fit(z[is_training], y[is_training])
            deviances.append(np.mean((y - model.predict(z))[~is_training] ** 2))
        else:
            model = LogisticRegression(alpha=200 * 0.1, fit_intercept=intercept, tol=1e-9)
            model.fit(z[is_training], y[is_training])
            deviances.append(2 * log_loss(y[~is_training], model.predict_proba(z[~is_training])))
    options = {"penalty": {"lambda": 0.1}, "cv": {"folds": 2}, "intercept": intercept}
    options["family"] = family
    response = call_library(
        "train", table.assign(y=y, group=groups), target="y", groups="group", **options, **SCALING
    )
    assert_close(response["targets"][0]["validation"]["errors"], [np.mean(deviances)], 1e-4)


def test_summaries_show_which_features_are_indicators():
    table, x, is_continuous = make_table(3)
    parts = [call_library("summary", table[start::2], target="y")["summary"] for start in (0, 1)]
    response = call_library("ridge", summaries=parts, penalty={"alpha": 3}, **SCALING)
    assert_close(response["dataset"]["scales"], np.where(is_continuous, x.std(axis=0), 1))
    assert_close(response["dataset"]["centers"], x.mean(axis=0) * is_continuous)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([0, 1, 1], True),
        ([1, 1], True),
        ([0] * 99_999 + [1], True),
        ([1] * 99_999 + [2], False),
        ([-1, 1], False),
        ([0, 1e-12], False),
        ([0, 0.5, 1], False),
    ],
    ids=range(7),
)
def test_indicators_are_found_from_moments(values, expected):
    assert find_indicators(np.mean(values), np.std(values)) == expected
