"""The covariance and the intervals of `correction`, however the rows are written down."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.stats import norm

import noiseridge
from benchmarks.coverage import simulate_target
from tests.reference import assert_close, make_regression

ERRORS = [{"sigma": {"x1": 0.4}}, {"reliability": {"x1": 0.8}}, {"replicates": {"w": ["x1", "x2"]}}]


def make_table(family, row_count=150):
    rng = np.random.default_rng(0)
    true_x, exact = rng.normal(size=(2, row_count))
    table = pd.DataFrame(true_x[:, None] + rng.normal(3, 0.4, (row_count, 2)), columns=["x1", "x2"])
    return table.assign(z=exact), simulate_target(rng, 0.5 * true_x - 0.3 * exact, family)


def assert_same_fit(actual, expected):
    for name in (
        "intercept",
        "coefficients",
        "standard_errors",
        "confidence_intervals",
        "covariance",
    ):
        assert_close(getattr(actual, name), getattr(expected, name), 1e-6)


@pytest.mark.parametrize("scaling", ["none", "standardize"])
@pytest.mark.parametrize("intercept", [True, False])
def test_naive_covariance_is_hc3(scaling, intercept):
    x, y = make_regression(40, 3)
    weights = np.random.default_rng(0).uniform(0.5, 2, 40)
    options = {"scaling": scaling, "intercept": intercept, "weights": weights}
    actual = noiseridge.correction(x, y, error={"sigma": {}}, **options).naive.covariance
    if intercept:
        expected = sm.WLS(y, sm.add_constant(x), weights).fit().cov_HC3
    else:
        centers = np.average(x, axis=0, weights=weights) * (scaling != "none")
        transform = np.vstack([-centers, np.eye(3)])
        expected = transform @ sm.WLS(y, x - centers, weights).fit().cov_HC3 @ transform.T
    assert_close(actual, expected)


@pytest.mark.parametrize("error", ERRORS[::2], ids=repr)
@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_covariance_gives_variance_of_contrast(family, error):
    table, y = make_table(family)
    table["v"] = np.random.default_rng(1).normal(size=len(y))
    covariance = noiseridge.correction(table, y, error=error, family=family).corrected.covariance
    # After this substitution, the coefficient of z is the difference between those of z and v.
    refit = noiseridge.correction(table.assign(v=table.v + table.z), y, error=error, family=family)
    contrast = np.array([1, -1])
    assert_close(
        contrast @ covariance[-2:, -2:] @ contrast, refit.corrected.standard_errors[-2] ** 2, 1e-6
    )


def test_confidence_level_sets_quantile():
    table, y = make_table("gaussian", 5000)
    fit = noiseridge.correction(table, y, error=ERRORS[2], confidence_level=0.8).corrected
    widths = np.ptp(fit.confidence_intervals, axis=1)
    assert_close(widths, 2 * norm.ppf(0.9) * fit.standard_errors, 0.01)


def test_covariance_is_omitted_for_many_features():
    x, y = make_regression(300, 257)
    fit = noiseridge.correction(x, y, error={"sigma": {}}).corrected
    assert fit.covariance is None
    assert np.isfinite(fit.standard_errors).all()


@pytest.mark.parametrize("has_groups", [False, True])
@pytest.mark.parametrize(
    ("family", "error"), [*zip(["poisson", "binomial", "gaussian"], ERRORS, strict=True)]
)
def test_counts_give_fit_of_their_rows(family, error, has_groups):
    table, y = make_table(family)
    table = table if "replicates" in error else table.drop(columns="x2")
    counts, groups = np.arange(len(y)) % 5 + 1, np.arange(len(y)) % 12
    options = {"error": error, "family": family, "scaling": "unit_norm"}
    rows = np.repeat(np.arange(len(y)), counts)
    actual = noiseridge.correction(
        table,
        y,
        weights=counts,
        weight_kind="counts",
        groups=groups if has_groups else None,
        **options,
    )
    expected = noiseridge.correction(
        table.iloc[rows].reset_index(drop=True),
        y[rows],
        groups=groups[rows] if has_groups else None,
        **options,
    )
    assert_same_fit(actual.corrected, expected.corrected)
    assert_close(actual.error_variances, expected.error_variances)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_coded_category_gives_fit_of_its_indicators(family, intercept):
    table, y = make_table(family, 1400)
    table["site"] = [f"s{index % 70:02}" for index in range(len(y))]
    options = {
        "error": ERRORS[2],
        "family": family,
        "intercept": intercept,
        "scaling": "standardize",
    }
    indicators = pd.get_dummies(table, drop_first=True, dtype=float)
    actual, expected = (noiseridge.correction(x, y, **options) for x in (table, indicators))
    assert_same_fit(actual.corrected, expected.corrected)


@pytest.mark.parametrize(
    ("error", "expected"), [({"reliability": 0.5}, "too small"), ({"sigma": 0.7}, "too large")]
)
def test_excessive_error_is_named_in_its_own_direction(error, expected):
    x, noise = np.random.default_rng(0).normal(size=(2, 300))
    (note,) = noiseridge.correction(x[:, None], x + 0.3 * noise, error=error).notes
    assert note.code == "error_exceeds_residual"
    assert expected in note.message
