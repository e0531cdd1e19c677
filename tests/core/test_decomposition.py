"""Fitted values, leverage and the hat matrix, decomposed into components."""

import numpy as np
import pytest
import statsmodels.api as sm

from tests.reference import assert_close, fit_expected_loss, make_noise, make_regression
from tests.service import call_library

INCLUDE_ALL = {"include_u": True, "include_contributions": True, "include_hat_matrix": True}


@pytest.mark.parametrize("shape", [(20, 4), (4, 6)])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("kind", ["additive", "dropout", "partial", "correlated"])
def test_components_sum_to_fitted_values(kind, intercept, weighted, shape):
    (n, p), (x, y) = shape, make_regression(*shape)
    w = np.linspace(0.5, 1.5, n) if weighted else np.ones(n)
    noise = {
        "partial": make_noise("additive", [0] + [1] * (p - 1)),
        "correlated": {"kind": "additive", "covariance": np.eye(p) + 1},
    }.get(kind, make_noise(kind, 0.4))
    result = call_library(
        "decomposition", x, y, {"weights": w}, noise=noise, intercept=intercept, **INCLUDE_ALL
    )
    expected_intercept, *b = fit_expected_loss(x, y, noise, intercept=intercept, weights=w)
    u, hat = np.array(result["u"]), np.array(result["hat_matrix"])
    summed = result["baseline"] + np.sum(result["contributions"], axis=1)
    for fitted in (result["fitted"], summed, hat @ y, y - result["residuals"]):
        assert_close(fitted, expected_intercept + x @ b)
    assert_close(u.T * w @ u, np.eye(u.shape[1]), 1e-12)
    assert_close(result["leverage"], np.diag(hat))
    assert_close(result["df"], np.trace(hat) - intercept)
    assert (result["components"][0]["singular_value"] is None) == (kind != "additive")


def test_least_squares_projects_onto_u():
    x, y = make_regression(15, 3)
    result = call_library("decomposition", x, y, intercept=False, **INCLUDE_ALL)
    u = np.linalg.svd(x, full_matrices=False)[0]
    assert_close(result["hat_matrix"], u @ u.T)
    assert_close(result["leverage"], sm.OLS(y, x).fit().get_influence().hat_matrix_diag)


def test_ridge_shrinkage_and_vectors_match_svd():
    x, y = make_regression(15, 3)
    result = call_library("decomposition", x, y, penalty={"alpha": 4}, include_u=True)
    d = np.linalg.svd(x - x.mean(0), compute_uv=False)
    assert_close([component["shrinkage"] for component in result["components"]], d**2 / (d**2 + 4))
    assert_close(result["u"], call_library("svd", x, scaling="center")["u"])
