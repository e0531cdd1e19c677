"""Attenuation and its correction, against reference formulas and by simulation."""

import re

import numpy as np
import pytest
import statsmodels.api as sm
from scipy.special import expit
from scipy.stats import t as student_t

import noiseridge
from tests.reference import assert_close, fit_expected_loss, fit_normal_equations, make_regression
from tests.service import assert_rejected, call_library, get_note_codes, get_parameters

X, Y = make_regression(60, 3)
ERROR_COVARIANCE = np.array([[0.02, 0.01, 0], [0.01, 0.03, 0], [0, 0, 0]])


@pytest.mark.parametrize("scaling", ["none", "standardize"])
def test_attenuation_matrix_maps_original_to_attenuated_coefficients(scaling):
    noise = {"kind": "additive", "covariance": 10 * ERROR_COVARIANCE}
    actual = call_library("attenuation", X, Y, noise=noise, scaling=scaling)
    expected = fit_expected_loss(X, Y, noise, scaling)
    assert_close(get_parameters(actual["attenuated"]), expected)
    assert_close(np.array(actual["matrix"]) @ actual["original"]["coefficients"], expected[1:])


def test_single_coefficient_shrinks_by_reliability():
    actual = call_library("attenuation", X[:, :1], Y, noise={"kind": "additive", "sigma": 2})
    reliability = X[:, 0].var() / (X[:, 0].var() + 4)
    assert_close(actual["reliability"], [reliability])
    assert_close(actual["attenuated"]["coefficients"], [reliability * np.polyfit(X[:, 0], Y, 1)[0]])


@pytest.mark.parametrize("scaling", ["none", "standardize", "unit_norm"])
def test_correction_solves_moment_equation_in_data_units(scaling):
    actual = call_library(
        "correction", X, Y, error={"covariance": ERROR_COVARIANCE}, scaling=scaling
    )
    assert_close(
        get_parameters(actual["corrected"]), fit_normal_equations(X, Y, -59 * ERROR_COVARIANCE)
    )


def test_reliability_variance_and_sigma_give_same_correction():
    variance = 0.2 * X[:, 1].var(ddof=1)
    expected = fit_normal_equations(X, Y, -59 * np.diag([0, variance, 0]))
    for error in (
        {"reliability": {"x2": 0.8}},
        {"variance": [0, variance, 0]},
        {"sigma": {"X2": variance**0.5}},
    ):
        assert_close(
            get_parameters(call_library("correction", X, Y, error=error)["corrected"]), expected
        )


def test_standard_errors_equal_hc3_without_measurement_error():
    weights = np.linspace(1, 2, 60)
    actual = call_library("correction", X, Y, {"weights": weights}, error={"sigma": {}})[
        "corrected"
    ]
    expected = sm.WLS(Y, sm.add_constant(X), weights).fit(cov_type="HC3", use_t=True)
    assert_close(actual["standard_errors"], expected.bse[1:])
    squared_sensitivities = (
        np.linalg.pinv(sm.add_constant(X) * np.sqrt(weights)[:, None])[1:] * np.sqrt(weights)
    ) ** 2
    critical_values = student_t.ppf(
        0.975, squared_sensitivities.sum(axis=1) ** 2 / (squared_sensitivities**2).sum(axis=1)
    )
    assert_close(
        np.diff(actual["confidence_intervals"])[:, 0], 2 * critical_values * expected.bse[1:]
    )


def test_intervals_cover_true_coefficients():
    rng, covered = np.random.default_rng(0), []
    for _ in range(600):
        true_x = rng.normal(size=(400, 2)) @ [[1, 0.5], [0, 1]]
        data = {
            "x": true_x + rng.normal(size=(400, 2)) * [0.6, 0],
            "y": true_x @ [2, -1] + rng.normal(size=400),
        }
        actual = noiseridge.correction(**data, error={"sigma": [0.6, 0]})
        low, high = actual.corrected.confidence_intervals.T
        covered.append((low < [2, -1]) & (high > [2, -1]))
    np.testing.assert_allclose(np.mean(covered, axis=0), 0.95, atol=0.025)


def test_excessive_error_is_rejected_with_maximum_scale():
    x, variance = X[:, :1], X[:, 0].var(ddof=1)
    assert (
        "0.25 times"
        in assert_rejected("correction", x, Y, error={"variance": 4 * variance}).message
    )
    exact = call_library("correction", x, 2 * x[:, 0], error={"variance": 0.1 * variance})
    assert "error_exceeds_residual" in get_note_codes(exact)
    assert assert_rejected("correction", X, Y, error={"sigma": 0.1}).code == "ambiguous_error"


def test_constant_features_are_not_attenuated_and_lapack_prints_nothing(capfd):
    actual = call_library(
        "attenuation",
        np.ones((4, 2)),
        [1, 2, 3, 6],
        noise={"kind": "additive", "sigma": 1},
    )
    assert (actual["attenuated"]["intercept"], actual["attenuated"]["df"]) == (pytest.approx(3), 0)
    assert actual["matrix"] == [[0, 0], [0, 0]]
    assert capfd.readouterr() == ("", "")


def simulate_study(rng, row_count, family="gaussian", feature_count=2):
    """Return error-free features and a target. The first feature is skewed, with coefficient 1."""
    skewed = rng.gamma(4, 0.5, row_count) - 2
    x = np.column_stack([skewed, rng.normal(size=(row_count, feature_count - 1))])
    predictor = x @ np.r_[1, np.full(feature_count - 1, 0.3)] - 0.4
    if family == "gaussian":
        return x, predictor + 0.7 * rng.normal(size=row_count)
    if family == "binomial":
        return x, (rng.random(row_count) < expit(predictor)).astype(float)
    x[:, 0] *= 0.5
    return x, rng.poisson(np.exp(predictor / 2)).astype(float)


def assert_calibrated(results, max_bias=0.04):
    fits = [result.corrected for result in results]
    assert abs(np.median([fit.coefficients[0] for fit in fits]) - 1) < max_bias
    low, high = np.transpose([fit.confidence_intervals[0] for fit in fits])
    assert 0.91 < np.mean((low < 1) & (high > 1)) < 0.995


@pytest.mark.parametrize(("row_count", "feature_count"), [(16, 5), (25, 1), (30, 9)])
def test_intervals_cover_in_small_samples(row_count, feature_count):
    rng, results = np.random.default_rng(row_count), []
    for _ in range(500):
        x, y = simulate_study(rng, row_count, feature_count=feature_count)
        x[:, 0] += 0.25 * rng.normal(size=row_count)
        results.append(noiseridge.correction(x, y, error={"sigma": {"x1": 0.25}}))
    assert_calibrated(results)


def test_reliability_gives_calibrated_standard_errors_and_true_r_squared():
    rng, fits = np.random.default_rng(0), []
    for _ in range(400):
        true_x = rng.normal(size=(400, 1))
        x, y = true_x + 0.9 * rng.normal(size=(400, 1)), true_x[:, 0] + rng.normal(size=400) / 3
        fits.append(noiseridge.correction(x, y, error={"reliability": 1 / 1.81}).corrected)
    reported, observed = (
        np.mean([fit.standard_errors for fit in fits]),
        np.std([fit.coefficients for fit in fits]),
    )
    assert reported == pytest.approx(observed, rel=0.1)
    assert np.mean([fit.r_squared for fit in fits]) == pytest.approx(0.9, abs=0.02)


@pytest.mark.parametrize("row_count", [15, 200])
def test_correct_error_with_zero_residual_rarely_produces_note(row_count):
    rng, note_count = np.random.default_rng(0), 0
    for _ in range(400):
        true_x = 3 * rng.normal(size=(row_count, 1))
        actual = noiseridge.correction(
            true_x + rng.normal(size=(row_count, 1)), true_x[:, 0], error={"sigma": 1}
        )
        note_count += bool(actual.notes)
    assert note_count <= 10


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
def test_replicates_of_few_rows_give_calibrated_intervals(family):
    rng, results, sigma = np.random.default_rng(1), [], 0.25 if family == "poisson" else 0.5
    for _ in range(150):
        x, y = simulate_study(rng, 800, family)
        x = np.column_stack([x[:, :1] + sigma * rng.normal(size=(800, 2)), x[:, 1]])
        x[50:, 1] = np.nan
        error = {"replicates": {"dose": ["x1", "x2"]}}
        results.append(noiseridge.correction(x, y, error=error, family=family))
    assert results[0].dataset.feature_names == ["dose", "x3"]
    assert np.mean([result.error_variances[0] for result in results]) == pytest.approx(
        sigma**2 * 775 / 800, rel=0.06
    )
    assert_calibrated(results, max_bias=0.05)


@pytest.mark.parametrize("group_count", [8, 50])
def test_grouped_rows_with_sigma_column_give_calibrated_intervals(group_count):
    rng, results, groups = np.random.default_rng(2), [], np.arange(600) % group_count
    for _ in range(300):
        true_x, sigma = (
            rng.normal(size=group_count)[groups] + rng.normal(size=600),
            rng.uniform(0.1, 1, 600),
        )
        x = np.column_stack([sigma, true_x + sigma * rng.normal(size=600)])
        y = true_x + rng.normal(size=group_count)[groups] + rng.normal(size=600)
        results.append(
            noiseridge.correction(x, y, groups=groups, error={"sigma_columns": {"x2": "x1"}})
        )
    assert_calibrated(results)


def test_logistic_and_poisson_fits_solve_published_equations():
    rng, s = np.random.default_rng(3), np.diag([0.2, 0])
    for family in ("binomial", "poisson"):
        x, y = simulate_study(rng, 500, family)
        x[:, 0] += 0.2**0.5 * rng.normal(size=500)
        actual = call_library(
            "correction", x, y, family=family, error={"variance": [0.2, 0]}, scaling="standardize"
        )
        intercept, *b = get_parameters(actual["corrected"])
        if family == "binomial":
            d = x + np.outer(y, s @ b)
            score = (y - expit(intercept + d @ b - b @ s @ b / 2)) @ sm.add_constant(d)
        else:
            means = np.exp(intercept + x @ b - b @ s @ b / 2)
            score = y @ sm.add_constant(x) - means @ sm.add_constant(x - s @ b)
        assert np.abs(score).max() < 1e-7
        reference_family = sm.families.Binomial() if family == "binomial" else sm.families.Poisson()
        expected = sm.GLM(y, sm.add_constant(x), reference_family).fit(cov_type="HC0")
        assert_close(get_parameters(actual["naive"]), expected.params, 1e-7)
        np.testing.assert_allclose(actual["naive"]["standard_errors"], expected.bse[1:], rtol=0.15)


def test_error_without_root_is_rejected_with_maximum_solvable_scale():
    x, y = simulate_study(np.random.default_rng(4), 300, "poisson")
    y = np.round(np.exp(1 + 2 * x[:, 0]))
    variance = 0.8 * x[:, 0].var()
    message = assert_rejected(
        "correction", x, y, family="poisson", error={"variance": [variance, 0]}
    ).message
    max_scale = float(re.search(r"less than ([\d.]+) times", message)[1])
    assert 0 < max_scale < 1
    assert call_library(
        "correction", x, y, family="poisson", error={"variance": [0.98 * max_scale * variance, 0]}
    )


@pytest.mark.parametrize(
    ("error", "code"),
    [
        ({"replicates": {"m": ["x1", "x9"]}}, "unknown_column"),
        ({"replicates": {"x3": ["x1", "x2"]}}, "duplicate_column"),
        ({"replicates": {"m": ["x1", "x2"]}, "sigma": {"m": 0.1}}, "ambiguous_error"),
        ({"sigma_columns": {"x1": "x1"}}, "column_used_twice"),
    ],
    ids=str,
)
def test_invalid_column_reference_is_rejected(error, code):
    assert assert_rejected("correction", X, Y, error=error).code == code


def test_rare_level_intervals_cover_unless_level_is_within_one_group():
    rng, covered = np.random.default_rng(0), []
    indicators = np.eye(4)[np.repeat(range(4), [94, 1, 2, 3])][:, 1:]
    for _ in range(400):
        true_x = rng.normal(size=100)
        x, y = (
            np.column_stack([true_x + 0.4 * rng.normal(size=100), indicators]),
            true_x + rng.normal(size=100),
        )
        low, high = (
            noiseridge.correction(x, y, error={"sigma": {"x1": 0.4}})
            .corrected.confidence_intervals[1:]
            .T
        )
        covered.append((low < 0) & (high > 0))
    assert (np.mean(covered, axis=0) > 0.91).all()
    actual = call_library(
        "correction", x, y, groups=np.arange(100) // 10, error={"sigma": {"x1": 0.4}}
    )
    assert [error is None for error in actual["corrected"]["standard_errors"]] == [
        False,
        True,
        True,
        True,
    ]
    assert "few_groups" in get_note_codes(actual)


@pytest.mark.parametrize(
    ("row_count", "feature_count", "noisy_count"), [(100, 30, 1), (200, 50, 10)]
)
def test_many_features_for_few_rows_are_not_overcorrected(row_count, feature_count, noisy_count):
    """With the factor n - 1, these coefficients would be 10 to 25% too large."""
    rng, coefficients = np.random.default_rng(0), []
    sigma = 0.6 * (np.arange(feature_count) < noisy_count)
    for _ in range(200):
        true_x = rng.normal(size=(row_count, feature_count))
        x = true_x + sigma * rng.normal(size=true_x.shape)
        y = true_x[:, :noisy_count].sum(axis=1) + 0.7 * rng.normal(size=row_count)
        actual = noiseridge.correction(x, y, error={"sigma": sigma})
        coefficients.append(actual.corrected.coefficients[:noisy_count])
    assert np.median(coefficients) == pytest.approx(1, abs=0.04)


@pytest.mark.parametrize(
    ("row_count", "feature_count", "factor"), [(60, 10, 52), (1001, 11, 1000), (1001, 31, 980)]
)
def test_small_sample_factor_matches_documentation(row_count, feature_count, factor):
    x, y = simulate_study(np.random.default_rng(0), row_count, feature_count=feature_count)
    covariance = np.diag(np.linspace(0, 0.1, feature_count))
    actual = call_library("correction", x, y, error={"covariance": covariance})
    assert_close(
        get_parameters(actual["corrected"]), fit_normal_equations(x, y, -factor * covariance)
    )


@pytest.mark.parametrize(("family", "intercept"), [("gaussian", False), ("poisson", True)])
def test_correction_of_constant_feature_has_zero_coefficient(family, intercept):
    options = {"error": {"sigma": 0}, "family": family, "intercept": intercept}
    actual = call_library("correction", np.zeros((5, 1)), [1, 2, 3, 4, 6], **options)
    assert actual["corrected"]["coefficients"] == [0]


@pytest.mark.parametrize(
    ("error", "options", "columns"),
    [
        ({"replicates": {"x3": ["x1", "x2"]}}, ["error.replicates"], ["x3"]),
        ({"sigma": {"x9": 0.1}}, ["error.sigma"], ["x9"]),
        ({"variance": 0.1}, ["error.variance"], []),
    ],
    ids=str,
)
def test_invalid_error_reports_options_and_columns(error, options, columns):
    actual = assert_rejected("correction", X, Y, error=error)
    assert (actual.options, actual.columns) == (options, columns)
