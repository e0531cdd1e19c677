"""Closed-form fits against high-precision references, on well- and ill-conditioned data."""

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from statsmodels.datasets import longley

from tests.reference import (
    assert_close,
    fit_expected_loss,
    fit_high_precision,
    fit_normal_equations,
    make_matrix_with_spectrum,
    make_noise,
    make_regression,
)
from tests.service import (
    NO_SIMULATION,
    assert_rejected,
    call_library,
    get_note_codes,
    get_parameters,
)

KINDS = ["additive", "multiplicative", "dropout"]
SCALINGS = ["none", "center", "standardize", "unit_norm"]


def fit_closed_form(x, y, noise, **options):
    return call_library("equivalence", x, y, noise=noise, simulation=NO_SIMULATION, **options)


@pytest.mark.parametrize("seed", range(80))
def test_random_request_matches_high_precision_fit(seed):
    rng = np.random.default_rng(seed)
    n, p = int(rng.integers(4, 20)), int(rng.integers(1, 9))
    x, y = make_regression(n, p, seed)
    levels = rng.uniform(0.05, 0.9, p) * (rng.random(p) < 0.8 if n > p + 1 else 1)
    root = rng.normal(size=(p if n <= p + 1 else rng.integers(1, p + 1), p))
    noise = [
        make_noise(str(rng.choice(KINDS)), 0.3),
        make_noise(str(rng.choice(KINDS)), levels),
        {"kind": "additive", "covariance": root.T @ root},
    ][seed % 3]
    weights = rng.uniform(0.1, 5, n) if rng.random() < 0.5 else None
    model = {"scaling": str(rng.choice(SCALINGS)), "intercept": bool(rng.random() < 0.6)}
    result = fit_closed_form(x, y, noise, data={"weights": weights}, **model)
    assert_close(
        get_parameters(result["ridge"]),
        fit_expected_loss(x, y, noise, **model, weights=weights),
        1e-9,
    )
    if n > p + 1:
        zero_noise = make_noise("additive", 0)
        assert_close(
            get_parameters(result["ols"]),
            fit_expected_loss(x, y, zero_noise, **model, weights=weights),
            1e-9,
        )


@pytest.mark.parametrize("shape", [(30, 6), (5, 9)])
@pytest.mark.parametrize(
    "noise", [make_noise("additive", 0.3), make_noise("dropout", 0.2)], ids=str
)
def test_coefficients_are_accurate_across_sixteen_orders_of_magnitude(shape, noise):
    x, y = make_regression(*shape)
    x = x * np.random.default_rng(0).permutation(np.geomspace(1e-8, 1e8, shape[1]))
    result = fit_closed_form(x, y, noise)
    np.testing.assert_allclose(
        get_parameters(result["ridge"]), fit_expected_loss(x, y, noise), rtol=1e-7
    )
    ols = fit_high_precision(x, y, np.zeros((shape[1],) * 2))
    np.testing.assert_allclose(get_parameters(result["ols"]), ols, rtol=1e-7)


def test_dependent_columns_in_mixed_units_have_minimum_norm_solution():
    rng = np.random.default_rng(0)
    a, b, c = rng.integers(-50, 50, (3, 25)).astype(float)
    x = np.column_stack([a * 2.0**20, b * 2.0**-20, a, c, 2 * c + 4096])
    y = a + b + c + rng.normal(size=25)
    result = fit_closed_form(x, y, make_noise("additive", 0))
    assert_close(get_parameters(result["ols"]), fit_high_precision(x, y, np.zeros((5, 5))))
    assert result["ols"]["df"] == 3
    assert "dependent_features" in get_note_codes(result)


def test_rounded_unit_conversion_is_detected_as_collinear():
    x, y = make_regression(50, 1)
    result = fit_closed_form(np.hstack([x, 1.8 * x + 1e4]), y, make_noise("additive", 0))
    assert result["ols"]["df"] == 1


def test_longley_fit_is_accurate_to_twelve_digits():
    data = longley.load_pandas()
    x, y = data.exog.to_numpy(), data.endog.to_numpy()
    actual = get_parameters(call_library("ridge", x, y, penalty={"lambda": 0})["ridge"])
    np.testing.assert_allclose(actual, fit_high_precision(x, y, np.zeros((6, 6))), rtol=1e-12)


def test_timestamp_coefficient_is_accurate():
    x, y = make_regression(200, 2)
    x[:, 0] = np.round(x[:, 0] * 10) + 1.7e12
    result = fit_closed_form(x, y, make_noise("additive", 1))
    np.testing.assert_allclose(
        get_parameters(result["ridge"]), fit_expected_loss(x, y, make_noise("additive", 1)), 1e-12
    )


@pytest.mark.parametrize("condition", [5, 90, 1e3, 1e7])
def test_large_fit_is_accurate_on_both_sides_of_qr_threshold(condition):
    x = make_matrix_with_spectrum(6000, 30, np.geomspace(1, 1 / condition, 30))
    b = np.random.default_rng(0).normal(size=30)
    result = call_library("ridge", x, x @ b, penalty={"lambda": 0}, intercept=False)["ridge"]
    assert_close(result["coefficients"], b, 1e-11 + 1e-15 * condition)


def test_dual_solution_equals_primal_solution():
    x, y = make_regression(40, 300)
    for noise in (make_noise("dropout", 0.3), make_noise("additive", [0, 0] + [1] * 298)):
        assert_close(
            get_parameters(fit_closed_form(x, y, noise)["ridge"]),
            fit_expected_loss(x, y, noise, fit=fit_normal_equations),
            1e-9,
        )


def test_constant_column_has_zero_coefficient():
    x, y = make_regression(12, 2)
    noise = make_noise("dropout", 0.2)
    result = fit_closed_form(np.insert(x, 1, 0.1, axis=1), y, noise, scaling="standardize")
    assert_close(
        get_parameters(result["ridge"]),
        np.insert(fit_expected_loss(x, y, noise, "standardize"), 2, 0),
    )
    assert result["penalty"]["form"] == "ridge"
    assert "constant_feature" in get_note_codes(result)


def test_weights_are_equivalent_to_repeated_rows():
    x, y = make_regression(10, 3)
    counts = np.arange(10) % 4
    noise = make_noise("multiplicative", 0.4)
    weighted = fit_closed_form(x, y, noise, data={"weights": counts * 1e-7}, scaling="standardize")
    repeated = fit_closed_form(x.repeat(counts, 0), y.repeat(counts), noise, scaling="standardize")
    assert_close(get_parameters(weighted["ridge"]), get_parameters(repeated["ridge"]))
    assert_close(weighted["ridge"]["r_squared"], repeated["ridge"]["r_squared"])


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("scaling", ["none", "standardize"])
def test_held_out_rows_are_scored_but_not_fitted(scaling, intercept):
    x, y = make_regression(40, 3)
    holdout, w = np.arange(40) % 4 == 0, np.linspace(1, 3, 40)
    model = {"scaling": scaling, "intercept": intercept}
    noise = make_noise("dropout", 0.3)
    fit = fit_closed_form(x, y, noise, data={"holdout": holdout, "weights": w}, **model)["ridge"]
    assert_close(
        get_parameters(fit),
        fit_expected_loss(x[~holdout], y[~holdout], noise, **model, weights=w[~holdout]),
    )
    errors = y - fit["intercept"] - x @ fit["coefficients"]
    assert_close(fit["holdout_mse"], np.average(errors[holdout] ** 2, weights=w[holdout]))


def test_r_squared_and_df_match_their_definitions():
    x, y = make_regression(30, 5)
    fit = call_library("ridge", x, y, penalty={"alpha": 7})["ridge"]
    squares = np.linalg.svd(x - x.mean(0), compute_uv=False) ** 2
    assert_close(fit["r_squared"], Ridge(7).fit(x, y).score(x, y))
    assert_close(fit["df"], (squares / (squares + 7)).sum())
    assert_close(
        call_library("ridge", x, y, penalty={"df": fit["df"]})["penalty"]["alpha"], 7, 1e-9
    )


@pytest.mark.parametrize("scaling", SCALINGS)
def test_each_equivalent_noise_reproduces_ridge_fit(scaling):
    x, y = make_regression(20, 3)
    result = call_library("ridge", x, y, penalty={"lambda": 0.4}, scaling=scaling)
    for noise in result["equivalent_noise"].values():
        refit = fit_closed_form(x, y, noise, scaling=scaling)
        assert_close(get_parameters(refit["ridge"]), get_parameters(result["ridge"]))
        assert_close(refit["penalty"]["lambda"], 0.4)


def test_dropout_on_unscaled_columns_reports_no_lambda():
    result = fit_closed_form(*make_regression(20, 3), make_noise("dropout", 0.2))
    assert (result["penalty"]["form"], result["penalty"]["lambda"]) == ("diagonal", None)
    assert "uncentred_noise" in get_note_codes(result)


@pytest.mark.parametrize("factor", [1e200, 1e-200])
def test_out_of_range_error_names_column(factor):
    x, y = make_regression(10, 2)
    assert "x2" in assert_rejected("ridge", x * [1, factor], y, penalty={"lambda": 1}).message
