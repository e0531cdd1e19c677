"""Tests of ridge fits to ill-conditioned data, against Newton's method in 80-digit arithmetic."""

from itertools import product

import mpmath
import numpy as np
import pytest
from scipy import sparse
from scipy.special import expit

import noiseridge

X = np.array([[0.5, -1.0], [2.0, 0.25], [-1.0, 1.5]])
DROPOUT_RATE = 0.25
DROPOUT = {"kind": "dropout", "rate": DROPOUT_RATE}
to_exact = np.vectorize(mpmath.mpf, otypes=[object])


def enumerate_dropout(x, y, weights):
    """Return each row under each dropout mask, with its weight times the mask's probability."""
    masks = np.array(list(product([0, 1], repeat=x.shape[1])))
    probabilities = np.where(masks, 1 - DROPOUT_RATE, DROPOUT_RATE).prod(axis=1)
    rows = (x[:, None] * masks / (1 - DROPOUT_RATE)).reshape(-1, x.shape[1])
    return rows, np.repeat(y, len(masks)), np.outer(weights, probabilities).ravel()


@mpmath.workdps(80)
def refine_parameters(parameters, x, y, weights, ridge):
    """Return the minimizer near `parameters`, which have shape (fit_count, 1 + feature_count).

    A single fit is logistic: a softmax model whose first class has the predictor 0.
    """
    fit_count, size = parameters.shape
    design, parameters = to_exact(np.c_[np.ones(len(x)), x]), to_exact(parameters)
    weights = to_exact(weights) / to_exact(weights).sum()
    indicators = np.eye(max(fit_count, 2))[y, -fit_count:]
    penalty = np.tile(np.r_[0, np.full(size - 1, ridge)], fit_count)
    # The sum of the softmax intercepts is arbitrary, so this term keeps it constant.
    constraint = np.outer(penalty == 0, penalty == 0) * float(fit_count > 1)
    for _ in range(8):
        odds = np.vectorize(mpmath.exp)(design @ parameters.T)
        probabilities = odds / (odds.sum(axis=1, keepdims=True) + int(fit_count == 1))
        gradient = ((probabilities - indicators).T * weights @ design).ravel()
        hessian = to_exact(np.diag(penalty) + constraint)
        for row, p, weight in zip(design, probabilities, weights, strict=True):
            hessian += np.kron(np.diag(p) - np.outer(p, p), np.outer(row, row)) * weight
        step = mpmath.lu_solve(hessian.tolist(), list(gradient + penalty * parameters.ravel()))
        parameters = parameters - np.reshape(list(step), parameters.shape)
    assert mpmath.norm(step) < 1e-20
    return parameters.astype(float)


def fit_with_reference(x, y, weights, ridge, noise):
    """Return the parameters of `train`, and those of the reference."""
    options = {"weights": weights, "noise": noise, "penalty": {"lambda": ridge}, "scaling": "none"}
    model = noiseridge.train(x, np.array(list("abc"))[y], **options).model
    parameters = np.c_[model.intercepts, model.coefficients]
    rows = (x.toarray() if sparse.issparse(x) else x), y, weights
    rows = enumerate_dropout(*rows) if noise else rows
    return parameters, refine_parameters(parameters, *rows, ridge)


@pytest.mark.parametrize("noise", [None, DROPOUT], ids=["ridge", "dropout"])
@pytest.mark.parametrize("y", [[0, 1, 1], [1, 0, 0]])
@pytest.mark.parametrize("weight", [1e12, 1e20])
def test_dominant_weight_gives_exact_fit(weight, y, noise):
    weights = np.array([1, 1, weight])
    actual, expected = fit_with_reference(X, np.array(y), weights, 1 / weight, noise)
    np.testing.assert_allclose(actual, expected, rtol=1e-6)


def test_default_training_accepts_dominant_weight():
    answer = noiseridge.train(X, ["a", "b", "b"], weights=[1, 1, 1e20])
    assert noiseridge.predict(X, model=answer.model).labels[2] == "b"


def test_ridge_below_rounding_error_of_duplicate_columns():
    x, y = 1e15 * np.array([[1.0, 1.0], [2.0, 2.0], [3.0, 3.0]]), [0.2, 0.7, 0.6]
    options = {"family": "binomial", "scaling": "none", "penalty": {"lambda": 0.01}}
    model = noiseridge.train(x, y, **options).model
    residuals = expit(x @ model.coefficients[0] + model.intercepts[0]) - y
    # The penalty is negligible, so the maximum likelihood equations hold.
    np.testing.assert_allclose([residuals.sum(), residuals @ [1, 2, 3]], 0, atol=1e-8)


@pytest.mark.parametrize("seed", range(3))
def test_softmax_on_sparse_columns_with_large_offset(seed):
    rng = np.random.default_rng(seed)
    x = (1e9 + rng.normal(size=(12, 2))) * (np.arange(12) >= 4)[:, None]
    actual, expected = fit_with_reference(
        sparse.csr_array(x), np.arange(12) % 3, np.ones(12), 0.01, None
    )
    np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize("magnitude", [1e6, 1e9])
def test_dropout_on_separable_sparse_rows_with_large_values(magnitude):
    x = sparse.csr_array(magnitude * np.array([[1.0, 0], [0, 2.0], [0, 1.0], [0, 0]]))
    actual, expected = fit_with_reference(x, np.array([0, 1, 1, 0]), np.ones(4), 0.25, DROPOUT)
    # The loss is flat in the saturated coefficients, so only the probabilities are determined.
    design = np.c_[np.ones(4), x.toarray()]
    np.testing.assert_allclose(expit(design @ actual.T), expit(design @ expected.T), atol=1e-7)
