"""Regularization paths, with leave-one-out scores compared with explicit refits."""

import numpy as np
import pytest
from sklearn.linear_model import RidgeCV

from tests.reference import (
    assert_close,
    compute_penalty_matrix,
    fit_expected_loss,
    fit_high_precision,
    fit_normal_equations,
    make_noise,
    make_regression,
    normalize_weights,
)
from tests.service import (
    NO_SIMULATION,
    assert_problem,
    call_library,
    get_note_codes,
    get_parameters,
    send_json,
)


def compute_refit_mse(x, y, total_penalty, intercept=True, w=None, fit=fit_normal_equations):
    w, errors = normalize_weights(len(y), w), []
    for row in range(len(y)):
        training_mask = np.arange(len(y)) != row
        fitted_intercept, *b = fit(
            x[training_mask], y[training_mask], total_penalty, intercept, w[training_mask]
        )
        errors.append(y[row] - fitted_intercept - x[row] @ b)
    return np.average(np.square(errors), weights=w)


@pytest.mark.parametrize("shape", [(15, 3), (6, 10)])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("kind", ["additive", "multiplicative", "dropout"])
def test_leave_one_out_equals_refitting(kind, intercept, weighted, shape):
    x, y = make_regression(*shape)
    w = np.linspace(0.2, 3, len(y)) if weighted else None
    result = call_library(
        "path", x, y, {"weights": w}, kind=kind, levels=[0.7, 0.1], intercept=intercept
    )
    for index, level in enumerate(result["levels"]):
        noise = make_noise(kind, level)
        expected = fit_expected_loss(x, y, noise, "none", intercept, w, fit_normal_equations)
        assert_close([result["intercepts"][index], *result["coefficients"][index]], expected)
        penalty = len(y) * compute_penalty_matrix(noise, x, w)
        assert_close(result["loo_mse"][index], compute_refit_mse(x, y, penalty, intercept, w), 1e-9)
    assert result["best"]["loo_mse"] == min(result["loo_mse"])


@pytest.mark.parametrize(("kind", "level"), [("ridge", 1e-13), ("ridge", 0), ("dropout", 0)])
def test_leave_one_out_is_exact_when_wide_data_is_interpolated(kind, level):
    x, y = make_regression(5, 8)
    result = call_library("path", x, y, kind=kind, levels=[level])
    assert_close(
        result["loo_mse"], [compute_refit_mse(x, y, 5 * level * np.eye(8), fit=fit_high_precision)]
    )
    assert_close(
        get_parameters(result["best"]["fit"]), fit_high_precision(x, y, 5 * level * np.eye(8))
    )


def test_leave_one_out_matches_sklearn_and_gcv_matches_formula():
    x, y = make_regression(9000, 12)
    levels = np.geomspace(1e-3, 10, 7)
    result = call_library("path", x, y, kind="ridge", levels=levels)
    expected = RidgeCV(9000 * levels, store_cv_results=True).fit(x, y).cv_results_.mean(axis=0)
    assert_close(result["loo_mse"], expected, 1e-9)
    errors = y[:, None] - result["intercepts"] - x @ np.transpose(result["coefficients"])
    assert_close(
        result["gcv"], (errors**2).mean(0) / (1 - (np.array(result["df"]) + 1) / 9000) ** 2
    )


@pytest.mark.parametrize("kind", ["additive", "multiplicative", "dropout", "ridge"])
def test_best_level_is_local_minimum_and_its_noise_reproduces_fit(kind):
    x, y = make_regression(24, 14)
    best = call_library("path", x, y, kind=kind)["best"]
    nearby = call_library(
        "path", x, y, kind=kind, levels=best["level"] * np.array([0.999, 1, 1.001])
    )
    assert nearby["best"]["level"] == best["level"]
    assert_close(best["loo_mse"], nearby["loo_mse"][1])
    refit = call_library("equivalence", x, y, noise=best["noise"], simulation=NO_SIMULATION)
    assert_close(get_parameters(refit["ridge"]), get_parameters(best["fit"]))


def test_holdout_is_scored_at_every_level():
    x, y = make_regression(30, 3)
    holdout = np.arange(30) < 8
    result = call_library("path", x, y, {"holdout": holdout}, kind="dropout", levels=[0.5, 0.9])
    errors = (
        y[holdout, None] - result["intercepts"] - x[holdout] @ np.transpose(result["coefficients"])
    )
    assert_close(result["holdout_mse"], (errors**2).mean(axis=0))
    assert "best_at_edge" in get_note_codes(result)


def test_dropout_rate_of_one_is_rejected():
    problem = assert_problem(
        send_json("path", *make_regression(9, 2), kind="dropout", levels=[0.5, 1])
    )
    assert problem["errors"][0]["pointer"] == "/levels/1"


def compute_recentered_refit_mse(x, y, alpha):
    errors = []
    for row in range(len(y)):
        training_mask = np.arange(len(y)) != row
        means = x[training_mask].mean(axis=0)
        b = fit_normal_equations(
            x[training_mask] - means, y[training_mask], alpha * np.eye(x.shape[1]), intercept=False
        )[1:]
        errors.append(y[row] - (x[row] - means) @ b)
    return np.mean(np.square(errors))


@pytest.mark.parametrize("shape", [(14, 40), (30, 4)])
@pytest.mark.parametrize("target_mean", [0, 3])
@pytest.mark.parametrize("is_precentered", [False, True])
def test_leave_one_out_without_intercept_recenters_each_refit(shape, target_mean, is_precentered):
    x, y = make_regression(*shape)
    y = y - y.mean() + target_mean
    input_x, scaling = ((x - x.mean(axis=0)).round(7), "none") if is_precentered else (x, "center")
    result = call_library(
        "path", input_x, y, kind="ridge", levels=[1e-4, 1], scaling=scaling, intercept=False
    )
    expected = [compute_recentered_refit_mse(x, y, len(y) * level) for level in result["levels"]]
    assert_close(result["loo_mse"], expected, 1e-5)
    assert min(result["gcv"]) > 0.5 * min(expected)
    assert ("centred_again" in get_note_codes(result)) == is_precentered


@pytest.mark.parametrize("feature_count", [1, 4])
@pytest.mark.parametrize("outlier", [999_999, 1e9])
def test_leave_one_out_is_exact_with_outlier(feature_count, outlier):
    x, y = make_regression(25, feature_count)
    x[7, 0] = outlier
    result = call_library("path", x, y, kind="ridge", levels=[0, 0.01, 50])
    penalties = (25 * level * np.eye(feature_count) for level in result["levels"])
    expected = [compute_refit_mse(x, y, penalty, fit=fit_high_precision) for penalty in penalties]
    np.testing.assert_allclose(result["loo_mse"], expected, rtol=1e-5)


@pytest.mark.parametrize("digits", [6, 10, 12])
@pytest.mark.parametrize("leverage_source", ["outlier", "singleton category"])
def test_leave_one_out_is_exact_with_column_duplicated_in_other_units(digits, leverage_source):
    x, y = make_regression(25, 4)
    x[:, 3] = (2.54 * x[:, 0]).round(digits)
    if leverage_source == "outlier":
        x[7, 2] = 9999
    else:
        x[:, 2] = np.arange(25) == 7
    result = call_library("path", x, y, kind="ridge", levels=[1e-8, 1e-3, 10])
    penalties = (25 * level * np.eye(4) for level in result["levels"])
    expected = [compute_refit_mse(x, y, penalty, fit=fit_high_precision) for penalty in penalties]
    np.testing.assert_allclose(result["loo_mse"], expected, rtol=1e-5)


def test_leave_one_out_is_exact_with_collinear_columns_and_outlier_row():
    x, y = make_regression(14, 2)
    x[:, 1] = 2.5 * x[:, 0] + 3e-6 * x[:, 1]
    x[3] = 199_999
    result = call_library("path", x, y, kind="ridge", levels=[1e-7])
    expected = compute_refit_mse(x, y, 14e-7 * np.eye(2), fit=fit_high_precision)
    assert result["loo_mse"][0] == pytest.approx(expected, rel=1e-3)


def test_leave_one_out_is_exact_on_wide_data_with_near_duplicate_rows():
    x, y = make_regression(9, 12)
    x[1] = x[0] + 1e-9 * x[1]
    result = call_library("path", x, y, kind="ridge", levels=[1e-10, 1e-6, 1])
    penalties = (9 * level * np.eye(12) for level in result["levels"])
    expected = [compute_refit_mse(x, y, penalty, fit=fit_high_precision) for penalty in penalties]
    np.testing.assert_allclose(result["loo_mse"], expected, rtol=1e-6)


def test_leave_one_out_is_exact_with_extreme_weight():
    (x, y), w = make_regression(20, 2), np.r_[np.ones(11), 1e12, np.ones(8)]
    result = call_library("path", x, y, {"weights": w}, kind="ridge", levels=[1e-13, 1e-3])

    def fit_weighted(x, y, penalty, intercept, weights):
        return fit_high_precision(x, y, penalty / weights.mean(), intercept, weights)

    expected = [
        compute_refit_mse(x, y, 20 * t * np.eye(2), w=w, fit=fit_weighted) for t in result["levels"]
    ]
    np.testing.assert_allclose(result["loo_mse"], expected, rtol=1e-7)


def test_leave_one_out_is_exact_when_feature_is_nonzero_in_one_row():
    x, y = make_regression(20, 3)
    x = np.column_stack([x, np.eye(20)[:, :2] * [1, 50]])
    result = call_library("path", x, y, kind="ridge", levels=[0, 1e-10, 1])
    penalties = (20 * level * np.eye(5) for level in result["levels"])
    assert_close(
        result["loo_mse"],
        [compute_refit_mse(x, y, p, fit=fit_high_precision) for p in penalties],
        1e-8,
    )
