"""Estimation of an Imputer from incomplete rows, by expectation maximization (EM).

In this module `z` holds the standardized rows, with shape (row_count, column_count) and 0 wherever
`missing` is true, and `weights` sum to 1.
"""

import numpy as np

from noiseridge.core.imputation.covariance import DenseCovariance, FactorCovariance
from noiseridge.core.imputation.imputer import Imputer
from noiseridge.core.numerics.arrays import Mask, Matrix, Vector
from noiseridge.core.numerics.linalg import compute_gram, decompose_symmetric

_MAX_DENSE_COLUMN_COUNT = 1000
# With its other statistics, a column then takes at most 100 numbers in a stored model.
_MAX_FACTOR_COUNT = 90
# EM stops when the imputed values change by this fraction of their conditional standard deviation.
_TOLERANCE = 0.05
# It also stops after about this much work, but within these counts of iterations.
_MAX_FLOPS = 4e10
_ITERATION_COUNT_RANGE = (4, 30)
# Candidates for the ridge on the correlation matrix. Collinear spectra need the smallest.
_RIDGES = np.geomspace(1e-10, 1e3, 53)


def get_sample_size(column_count: int) -> int:
    """Return how many rows to estimate from, so that time and memory do not grow with the rows."""
    max_row_count = 50_000 if column_count <= _MAX_DENSE_COLUMN_COUNT else _MAX_DENSE_COLUMN_COUNT
    return int(np.clip(2**22 // column_count, 200, max_row_count))


def fit_imputer(
    x: Matrix, weights: Vector, means: Vector, minimums: Vector, maximums: Vector
) -> Imputer:
    """Return the imputer of `x`, a sample of the training rows with NaN for missing values.

    `means`, `minimums` and `maximums` describe the observed values of all training rows.
    """
    weights = weights / weights.sum()
    missing = np.isnan(x)
    deviations = np.where(missing, 0, x - means)
    observed_weights = np.maximum(weights @ ~missing, np.finfo(float).tiny)
    scales = np.sqrt(weights @ deviations**2 / observed_weights)
    scales[scales == 0] = 1
    fit = _fit_dense if len(means) <= _MAX_DENSE_COLUMN_COUNT else _fit_factors
    offsets, covariance = fit(deviations / scales, missing, weights)
    return Imputer(means + scales * offsets, scales, minimums, maximums, covariance)


def _fit_dense(z: Matrix, missing: Mask, weights: Vector) -> tuple[Vector, DenseCovariance]:
    """Return the means of the columns of `z`, and their covariance plus a ridge."""
    row_count, column_count = z.shape
    flops = 4 * row_count * column_count**2 + 6 * column_count**3
    completed = z
    offsets: Vector = np.zeros(column_count)
    conditional_covariance: Matrix = np.zeros((column_count, column_count))
    for _ in range(_count_iterations(flops + 20 * (missing.sum(axis=1) ** 3.0).sum())):
        moments = compute_gram((completed - offsets) * np.sqrt(weights)[:, None])
        moments += conditional_covariance
        moments = (moments + moments.T) / 2
        ridge = _select_ridge(moments, effective_row_count=1 / float(weights @ weights))
        covariance = DenseCovariance(moments + ridge * np.eye(column_count))
        if not missing.any():
            break
        centered, conditional_covariance = covariance.compute_conditional_moments(
            np.where(missing, 0, z - offsets), missing, weights
        )
        # The ridge is not variance of the data. Left in, it would grow with each iteration.
        conditional_covariance -= np.diag(ridge * (weights @ missing))
        previous, completed = completed, centered + offsets
        offsets = _update_means(offsets, centered, weights, missing)
        change = (weights @ (completed - previous) ** 2).sum()
        if change <= _TOLERANCE**2 * np.trace(conditional_covariance):
            break
    return offsets, covariance


def _select_ridge(moments: Matrix, effective_row_count: float) -> float:
    """Return the ridge under which each column is best predicted from the others.

    The criterion is the mean root GCV error of those regressions. With Q = inverse(`moments` +
    ridge I), the residual of column j is z Q_j / Q_jj, so one eigendecomposition serves all
    columns and ridges. The arrays below have a column for each ridge.
    """
    eigenvalues, eigenvectors = decompose_symmetric(moments)
    eigenvalues = np.maximum(eigenvalues, 0)[:, None]
    inverses, squares = 1 / (eigenvalues + _RIDGES), eigenvectors**2
    precisions = squares @ inverses
    residual_variances = squares @ (eigenvalues * inverses**2) / precisions**2
    traces = inverses.sum(axis=0) - squares @ inverses**2 / precisions
    # The other columns and the intercept, less what the ridge removes.
    degrees_of_freedom = len(moments) - _RIDGES * traces
    residual_fractions = 1 - degrees_of_freedom / effective_row_count
    errors = (np.sqrt(residual_variances) / np.maximum(residual_fractions, 1e-9)).mean(axis=0)
    # Near interpolation, GCV is 0 / 0.
    is_defined = (residual_fractions > 1e-3).all(axis=0)
    return float(
        _RIDGES[is_defined][np.argmin(errors[is_defined])] if is_defined.any() else _RIDGES[-1]
    )


def _fit_factors(z: Matrix, missing: Mask, weights: Vector) -> tuple[Vector, FactorCovariance]:
    """Return the means of the columns of `z`, and a factor model from its principal components."""
    row_count = len(z)
    flops = 2 * z.size * (row_count + 4 * _MAX_FACTOR_COUNT) + 6 * row_count**3
    completed = z
    offsets: Vector = np.zeros(z.shape[1])
    for _ in range(_count_iterations(flops)):
        weighted_rows = (completed - offsets) * np.sqrt(weights)[:, None]
        covariance = _estimate_factor_model(weighted_rows)
        if not missing.any():
            break
        centered = covariance.complete_rows(np.where(missing, 0, z - offsets), missing)
        previous, completed = completed, centered + offsets
        offsets = _update_means(offsets, centered, weights, missing)
        change = (weights @ (completed - previous) ** 2).sum()
        if change <= _TOLERANCE**2 * (weights @ missing @ covariance.residual_variances):
            break
    return offsets, covariance


def _estimate_factor_model(weighted_rows: Matrix) -> FactorCovariance:
    """Return a model of the Gram matrix of `weighted_rows`, from its significant components."""
    row_count, column_count = weighted_rows.shape
    eigenvalues, eigenvectors = decompose_symmetric(compute_gram(weighted_rows.T))
    # The hard threshold of Gavish and Donoho (2014). Components below it are noise, and EM would
    # use them to reproduce its own starting values.
    ratio = np.polyval([0.56, -0.95, 1.82, 1.43], row_count / column_count)
    threshold = max(ratio**2 * float(np.median(eigenvalues)), _RIDGES[0])
    factor_count = min(max(int((eigenvalues > threshold).sum()), 1), _MAX_FACTOR_COUNT)
    loadings = weighted_rows.T @ eigenvectors[:, -factor_count:]
    residuals = weighted_rows - eigenvectors[:, -factor_count:] @ loadings.T
    residual_df = max(row_count - 1 - factor_count, 1)
    residual_variances = np.vecdot(residuals.T, residuals.T) * row_count / residual_df
    # Noise alone gives every component the mean of the trailing eigenvalues, so that is removed.
    noise = max(eigenvalues[:-factor_count].sum() / residual_df, _RIDGES[0])
    loadings *= np.sqrt(1 - noise / np.maximum(eigenvalues[-factor_count:], noise))
    # The floor keeps a column that the factors fit by chance from dominating the others.
    floor = max(float(residual_variances.mean()) / 100, _RIDGES[0])
    return FactorCovariance(loadings, np.maximum(residual_variances, floor))


def _update_means(offsets: Vector, centered: Matrix, weights: Vector, missing: Mask) -> Vector:
    """Return the EM update of the means. A complete column keeps the mean of all training rows."""
    means: Vector = offsets + np.where(missing.any(axis=0), weights @ centered, 0)
    return means


def _count_iterations(flops_per_iteration: float) -> int:
    return int(np.clip(_MAX_FLOPS / flops_per_iteration, *_ITERATION_COUNT_RANGE))
