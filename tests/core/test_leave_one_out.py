"""Tests of leave-one-out with dominant rows and with weights, against scikit-learn's refits."""

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from sklearn.preprocessing import StandardScaler

import noiseridge
from tests.reference import assert_close, make_regression

LEVELS = [0.01, 0.3]


def compute_refit_errors(x, y, weights, level, intercept=True):
    """Return each row's squared errors, and whether it holds over half of a sum of squares.

    Such a row is refitted with the scaling of the other rows, and any other with that of all.
    """
    weights = weights / weights.mean()
    squares = weights[:, None] * (x - np.average(x, axis=0, weights=weights)) ** 2
    is_dominant = (squares > squares.sum(axis=0) / 2).any(axis=1)
    errors = []
    for index in range(len(x)):
        others = np.arange(len(x)) != index
        scaled_rows = others if is_dominant[index] else slice(None)
        z = StandardScaler().fit(x[scaled_rows], sample_weight=weights[scaled_rows]).transform(x)
        if not intercept:
            z -= np.average(z[others], axis=0, weights=weights[others])
        fit = Ridge(len(x) * level, fit_intercept=intercept, solver="svd")
        fit.fit(z[others], y[others], weights[others])
        errors.append((fit.predict(z[[index]])[0] - y[index]) ** 2)
    return np.array(errors), is_dominant


@pytest.mark.parametrize("feature_count", [4, 40, 70])
@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("intercept", [True, False])
def test_dominant_rows_are_refitted_with_their_own_scaling(
    feature_count, is_weighted, intercept, monkeypatch
):
    if feature_count < 70:  # The widest rows stay in one block, which has a faster path.
        monkeypatch.setattr("noiseridge.core.data.dataset.compute_block_row_count", lambda _: 7)
    x, y = make_regression(24, feature_count)
    x[3, 0], x[20, 2] = 200, -300
    y = np.column_stack([y, y[::-1]])
    weights = np.geomspace(0.2, 5, 24) if is_weighted else np.ones(24)
    actual = noiseridge.train(
        x,
        y,
        weights=weights,
        tune="ridge",
        levels=LEVELS,
        intercept=intercept,
        scaling="standardize",
    )
    for index, level in enumerate(LEVELS):
        errors, is_dominant = compute_refit_errors(x, y, weights, level, intercept)
        assert is_dominant[[3, 20]].all()
        means = np.average(errors, axis=0, weights=weights)
        deviations = weights[:, None] * (errors - means) / weights.sum()
        standard_errors = np.sqrt((deviations**2).sum(axis=0) * 24 / 23)
        validations = [target.validation for target in actual.targets]
        assert_close([each.errors[index] for each in validations], means, 1e-7)
        assert_close([each.standard_errors[index] for each in validations], standard_errors, 1e-7)


def test_every_row_can_be_dominant():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(6, 6)) + 50 * np.eye(6), rng.normal(size=6)
    errors, is_dominant = compute_refit_errors(x, y, np.ones(6), 0.3)
    assert is_dominant.all()
    actual = noiseridge.path(x, y, kind="ridge", levels=[0.3], scaling="standardize")
    assert_close(actual.loo_mse, [errors.mean()])


def test_dominant_rows_that_share_refits_are_still_scored_honestly(monkeypatch):
    monkeypatch.setattr("noiseridge.core.validation.dominant_rows._MAX_REFIT_MULTIPLICATIONS", 0)
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 12))
    y = x.sum(axis=1)
    x[np.arange(12), np.arange(12)] = 1000
    errors, _ = compute_refit_errors(x, y, np.ones(200), 0.3)
    actual = noiseridge.path(x, y, kind="ridge", levels=[0.3], scaling="standardize")
    assert actual.loo_mse[0] == pytest.approx(errors.mean(), rel=0.05)


def test_only_row_of_a_category_level_needs_no_refit():
    x, y = make_regression(40, 3)
    x = np.column_stack([x, np.arange(40) == 5, np.arange(40) != 9])
    z = StandardScaler().fit_transform(x)
    options = {"kind": "ridge", "levels": LEVELS}
    actual = noiseridge.path(x, y, scaling="standardize", **options)
    assert_close(actual.loo_mse, noiseridge.path(z, y, **options).loo_mse)


@pytest.mark.parametrize("intercept", [True, False])
def test_wide_weighted_rows_match_refits(intercept):
    x, y = make_regression(40, 900)
    weights = np.random.default_rng(0).uniform(0.2, 1.8, 40)
    weights /= weights.mean()
    ridge = Ridge(40 * 0.3, fit_intercept=intercept)
    params = {"sample_weight": weights}
    predictions = cross_val_predict(ridge, x, y, cv=LeaveOneOut(), params=params)
    actual = noiseridge.path(x, y, weights=weights, kind="ridge", levels=[0.3], intercept=intercept)
    assert_close(actual.loo_mse, [np.average((predictions - y) ** 2, weights=weights)])
    assert_close(actual.coefficients[0], ridge.fit(x, y, weights).coef_)
