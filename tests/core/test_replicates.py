"""`correction` with replicates and groups, against direct computations and by simulation."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.stats import chi2
from scipy.stats import t as student_t

import noiseridge
from benchmarks.coverage import (
    measure_coverage,
    simulate_groups,
    simulate_replicates,
    simulate_trial,
)
from tests.reference import assert_close, fit_normal_equations
from tests.service import assert_rejected, call_library, get_note_codes, get_parameters


def make_study(replicated_count, **options):
    return simulate_replicates(np.random.default_rng(0), replicated_count, **options)[0]


@pytest.mark.parametrize("scaling", ["none", "standardize"])
def test_error_covariance_is_that_of_visit_differences(scaling):
    study = make_study(300, feature_count=2, visit_effect=3)
    study["x"] *= [1, 100, 1, 100]
    first, second = np.split(study["x"], 2, axis=1)
    covariance = np.cov((first - second).T) / 4
    actual = call_library("correction", **study, scaling=scaling)
    expected = fit_normal_equations((first + second) / 2, study["y"], -299 * covariance)
    assert_close(get_parameters(actual["corrected"]), expected)
    assert_close(actual["error_variances"], np.diag(covariance))


def test_error_variance_with_missing_visits_equals_two_way_anova():
    rng = np.random.default_rng(0)
    true_x = rng.normal(size=40)
    x = true_x[:, None] + rng.normal([0, 1, -2], 0.5, (40, 3))
    x[true_x > 0, 0] = x[true_x < -0.5, 2] = np.nan
    rows, visits = np.nonzero(~np.isnan(x))
    anova = sm.OLS(x[rows, visits], np.hstack([np.eye(40)[rows], np.eye(3)[visits, 1:]])).fit()
    error = {"replicates": {"dose": ["x1", "x2", "x3"]}}
    actual = noiseridge.correction(x, true_x, error=error)
    assert_close(actual.error_variances, [anova.scale * np.mean(1 / np.bincount(rows))])
    assert_close(actual.naive.coefficients, np.polyfit(anova.params[:40], true_x, 1)[:1])


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
def test_standard_errors_match_numerical_derivatives_by_row_weights(family):
    """The third feature marks the replicated rows, so it depends on the visit effects."""
    study = make_study(30, row_count=40, feature_count=2, family=family)
    study["x"] = np.column_stack([study["x"], np.arange(40) < 30])
    study["x"][:5, 3] = np.nan
    # Copies make the corrections for leverage negligible, and divide the variance by their count.
    copy_count, step = 50, 1e-4
    study |= {"x": np.tile(study["x"], (copy_count, 1)), "y": np.tile(study["y"], copy_count)}
    fit = noiseridge.correction(**study).corrected
    influence = []
    for row in range(40):
        weights = np.tile(1 + step * (np.arange(40) == row), copy_count)
        refit = noiseridge.correction(**study, weights=weights).corrected
        influence.append((refit.coefficients - fit.coefficients) / step)
    expected = np.linalg.norm(influence, axis=0) / copy_count**0.5
    np.testing.assert_allclose(fit.standard_errors, expected, rtol=0.01)


def test_interval_with_many_rows_maps_chi_squared_limits_of_variance():
    study = make_study(20, row_count=100_000)
    study["x"][:20, 1] = study["x"][:20, 0] + np.resize([-0.8, 0.8], 20)
    result = noiseridge.correction(**study)
    error_variance, slope = result.error_variances[0], result.corrected.coefficients[0]
    total_variance = np.nanmean(study["x"], axis=1).var()
    limits = error_variance * 19 / chi2.ppf([0.975, 0.025], 19)
    expected = slope * (total_variance - error_variance) / (total_variance - limits)
    np.testing.assert_allclose(result.corrected.confidence_intervals[0], expected, rtol=0.005)


def test_unbounded_side_is_null_with_note():
    study = make_study(4)
    study["x"][:4, 1] = study["x"][:4, 0] + [-1, 1, -1, 1]
    actual = call_library("correction", **study)
    low, high = actual["corrected"]["confidence_intervals"][0]
    assert 0 < low < 1
    assert high is None
    assert get_note_codes(actual) == {"unbounded_interval"}
    assert noiseridge.correction(**study).corrected.confidence_intervals[0, 1] == np.inf


def test_outlier_among_complete_replicates_leaves_interval_bounded():
    study = make_study(300)
    study["x"][0, 1] += 20
    low, high = noiseridge.correction(**study).corrected.confidence_intervals[0]
    assert 0 < low < 1 < high < 2


def test_features_replicated_in_different_rows_have_independent_errors():
    study = make_study(300, feature_count=2)
    study["x"][:150, 2] = study["x"][150:, 3] = np.nan
    actual = noiseridge.correction(**study)
    # Both coefficients solve the moment equation with a diagonal covariance.
    x = study["x"].copy()
    x[:, 2:] -= np.nanmean(x[:, 2:] - x[:, :2], axis=0)
    means = np.nanmean([x[:, :2], x[:, 2:]], axis=0)
    expected = fit_normal_equations(means, study["y"], -299 * np.diag(actual.error_variances))
    assert_close(actual.corrected.coefficients, expected[1:])
    assert np.isfinite(actual.corrected.confidence_intervals).all()


@pytest.mark.parametrize(
    "simulate",
    [
        partial(simulate_replicates, replicated_count=5, row_count=100),
        partial(simulate_replicates, replicated_count=15, row_count=100, feature_count=2),
        partial(simulate_groups, sizes=[20] * 4, between_fraction=1),
    ],
    ids=["5 replicates", "two features", "4 groups"],
)
def test_intervals_cover_with_few_replicates_or_groups(simulate):
    for statistics in measure_coverage(simulate, run_count=250):
        assert 0.92 < statistics["coverage"] < 0.995
        assert statistics["no interval"] < 0.1


def test_standard_error_of_group_feature_is_that_of_jackknife():
    rng, groups = np.random.default_rng(0), np.repeat(range(6), [3, 4, 5, 6, 7, 8])
    x, y = rng.normal(size=(6, 2))[groups], rng.normal(size=33)
    design = sm.add_constant(x)
    refits = [sm.OLS(y[groups != k], design[groups != k]).fit().params for k in range(6)]
    changes = np.array(refits) - sm.OLS(y, design).fit().params
    fractions = np.eye(6)[groups].T @ np.linalg.pinv(design).T ** 2
    factors = 1 - ((fractions / fractions.sum(axis=0)) ** 2).sum(axis=0)
    actual = noiseridge.correction(x, y, groups=groups, error={"sigma": {}}).corrected
    assert_close(actual.standard_errors, np.sqrt((changes**2).sum(axis=0) * factors)[1:])


def test_group_indicators_leave_t_interval_of_group_slopes():
    rng, groups = np.random.default_rng(0), np.repeat(range(5), 6)
    x, y = np.tile(np.arange(6.0), 5), rng.normal(size=30)
    slopes = np.polyfit(x[:6], y.reshape(5, 6).T, 1)[0]
    expected = student_t.interval(0.95, 4, slopes.mean(), slopes.std(ddof=1) / 5**0.5)
    features = np.column_stack([x, np.eye(5)[groups, 1:]])
    actual = noiseridge.correction(features, y, groups=groups, error={"sigma": {}}).corrected
    assert_close(actual.confidence_intervals[0], expected)
    assert np.isnan(actual.standard_errors[1:]).all()


@pytest.mark.parametrize("replicated_count", [0, 1])
def test_too_few_replicated_rows_are_rejected(replicated_count):
    study = make_study(replicated_count)
    study["x"][-1] = [np.nan, 1]
    assert assert_rejected("correction", **study).code == "no_replicates"


@pytest.mark.parametrize("missing", ["fill", "mean"])
def test_imputation_is_rejected(missing):
    error = assert_rejected("correction", **make_study(100), missing=missing)
    assert error.options == ["missing"]
    assert '"drop"' in error.message


@pytest.mark.parametrize("values", [list("abc") * 8, [True, False] * 12, [1, 2] * 12])
@pytest.mark.parametrize("error", [{"reliability": {"kind": 0.9}}, {"sigma": {"kind": 0.1}}])
def test_error_of_categorical_or_binary_column_is_rejected(values, error):
    x, y = np.random.default_rng(0).normal(size=(2, 24))
    frame = pd.DataFrame({"x": x, "kind": values})
    actual = assert_rejected("correction", frame, y, error=error)
    assert (actual.code, actual.columns) == ("categorical_error", ["kind"])
    assert call_library("correction", frame, y, error={"sigma": {"x": 0.1}})


def test_interval_from_replicates_in_two_groups_covers_the_slope():
    covered_count, study_count = 0, 100
    for seed in range(study_count):
        rng = np.random.default_rng(seed)
        true_x = rng.normal(size=200)
        x = true_x[:, None] + 0.6 * rng.normal(size=(200, 2))
        actual = noiseridge.correction(
            x,
            0.5 * true_x + rng.normal(size=200),
            feature_names=["first", "second"],
            error={"replicates": {"mean": ["first", "second"]}},
            groups=np.arange(200) % 2,
        )
        lower, upper = actual.corrected.confidence_intervals[0]
        covered_count += lower <= 0.5 <= upper

    assert covered_count >= 0.92 * study_count


@pytest.mark.parametrize(("replicated_count", "slope"), [(300, 1), (30, 0)])
def test_interval_of_randomized_treatment_is_as_wide_as_bootstrap(replicated_count, slope):
    simulate = partial(simulate_trial, replicated_count=replicated_count, slope=slope)
    _, treatment = measure_coverage(simulate, run_count=40, bootstrap=True)
    assert treatment["unbounded"] == 0
    assert treatment["width"] == pytest.approx(treatment["bootstrap width"], rel=0.1)


def get_assumption_codes(seed, second_sigma, select_rows):
    rng = np.random.default_rng(seed)
    true_x = rng.normal(size=1000)
    x = true_x[:, None] + rng.normal(0, [0.7, second_sigma], (1000, 2))
    x[~select_rows(true_x, x[:, 0]), 1] = np.nan
    error = {"replicates": {"dose": ["x1", "x2"]}}
    return [
        note.code
        for note in noiseridge.correction(x, true_x + rng.normal(size=1000), error=error).notes
    ]


@pytest.mark.parametrize(
    ("second_sigma", "select_rows", "expected"),
    [
        (0.2, lambda true_x, reading: np.arange(1000) < 300, ["unequal_visit_errors"]),
        (0.2, lambda true_x, reading: np.arange(1000) >= 0, []),
        (0.7, lambda true_x, reading: reading > 1, ["replicates_not_random"]),
        (0.7, lambda true_x, reading: reading < -1, ["replicates_not_random"]),
        (0.7, lambda true_x, reading: true_x > 1, []),
        (0.7, lambda true_x, reading: np.arange(1000) < 300, []),
    ],
    ids=["unequal", "unequal but complete", "high", "low", "by true value", "random"],
)
def test_violated_assumption_is_named(second_sigma, select_rows, expected):
    actual = [get_assumption_codes(seed, second_sigma, select_rows) for seed in range(10)]
    assert actual.count(expected) >= 9
