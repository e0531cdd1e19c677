"""Estimation of an Imputer from incomplete rows, by expectation maximization (EM).

In this module `z` holds the standardized rows, with shape (row_count, column_count) and 0 wherever
`missing` is true, and `weights` sum to 1.
"""

from dataclasses import replace

import numpy as np

from noiseridge.core.costs import raise_if_cancelled
from noiseridge.core.imputation.covariance import DenseCovariance, FactorCovariance
from noiseridge.core.imputation.imputer import Imputer
from noiseridge.core.numerics.arrays import Mask, Matrix, Vector
from noiseridge.core.numerics.linalg import BLOCK_ELEMENT_COUNT, compute_gram, decompose_symmetric

# With its other statistics, a column then takes at most 100 numbers in a stored model.
_MAX_FACTOR_COUNT = 90
# EM stops when the imputed values change by this fraction of their conditional standard deviation.
_TOLERANCE = 0.05
# It also stops after about this much work, but within these counts of iterations.
_MAX_FLOPS = 4e10
_ITERATION_COUNT_RANGE = (4, 30)
# Candidates for the ridge on the correlation matrix. Collinear spectra need the smallest.
_RIDGES = np.geomspace(1e-10, 1e3, 53)
_FOLD_COUNT = 5


def get_sample_size(column_count: int) -> int:
    """Return how many rows to estimate from, so that time and memory do not grow with the rows."""
    return int(np.clip(BLOCK_ELEMENT_COUNT // column_count, 500, 50_000))


def fit_imputer(
    x: Matrix, weights: Vector, means: Vector, minimums: Vector, maximums: Vector
) -> Imputer:
    """Return the imputer of `x`, a sample of the training rows with NaN for missing values.

    `means`, `minimums` and `maximums` describe the observed values of all training rows.
    """
    weights = weights / weights.sum()
    missing = np.isnan(x)
    z = np.where(missing, 0, x - means)
    observed_weights = np.maximum(weights @ ~missing, np.finfo(float).tiny)
    scales = np.sqrt(weights @ z**2 / observed_weights)
    scales[scales == 0] = 1
    z /= scales
    offsets, covariance = _run_em(z, missing, weights)
    return Imputer(means + scales * offsets, scales, minimums, maximums, covariance)


def impute_out_of_fold(imputer: Imputer, x: Matrix, weights: Vector) -> Matrix:
    """Return `x`, the rows from which `imputer` was estimated, imputed as new rows would be.

    A factor model of few rows reproduces each of them, with whatever values EM last gave it. So
    each fold is imputed by a model of the other folds.
    """
    filled = imputer.fill_missing(x)
    if isinstance(imputer.covariance, DenseCovariance) or len(x) < _FOLD_COUNT:
        return filled
    z = (filled - imputer.means) / imputer.scales
    # These folds depend neither on the order of the rows nor on the units of the columns.
    folds = np.argsort(np.argsort(np.vecdot(z, z))) % _FOLD_COUNT
    for fold in np.unique(folds[np.isnan(x).any(axis=1)]):
        raise_if_cancelled()
        others = folds != fold
        other_weights = weights[others] / weights[others].sum()
        offsets = other_weights @ z[others]
        covariance = _estimate_factor_model((z[others] - offsets) * np.sqrt(other_weights)[:, None])
        means = imputer.means + imputer.scales * offsets
        fold_imputer = replace(imputer, means=means, covariance=covariance)
        filled[~others] = fold_imputer.fill_missing(x[~others])
    return filled


def _run_em(
    z: Matrix, missing: Mask, weights: Vector
) -> tuple[Vector, DenseCovariance | FactorCovariance]:
    """Return the means of the columns of `z`, and a model of their covariance."""
    row_count, column_count = z.shape
    # A full covariance needs a row for each column. With more columns than this, its solve for a
    # half-missing row also costs more than that of the factors.
    is_dense = column_count <= min(row_count, 2 * _MAX_FACTOR_COUNT)
    widths = missing.sum(axis=1) if is_dense else np.full(row_count, _MAX_FACTOR_COUNT)
    flops = 10 * z.size * min(z.shape) + 20 * (widths**3.0).sum()
    completed, is_incomplete = z, missing.any(axis=0)
    offsets: Vector = np.zeros(column_count)
    conditional_covariance: Matrix | float = 0.0
    covariance: DenseCovariance | FactorCovariance
    for _ in range(int(np.clip(_MAX_FLOPS / flops, *_ITERATION_COUNT_RANGE))):
        raise_if_cancelled()
        weighted_rows = (completed - offsets) * np.sqrt(weights)[:, None]
        centered = np.where(missing, 0, z - offsets)
        if is_dense:
            moments = compute_gram(weighted_rows) + conditional_covariance
            moments = (moments + moments.T) / 2
            ridge = _select_ridge(moments, effective_row_count=1 / float(weights @ weights))
            covariance = DenseCovariance(moments + ridge * np.eye(column_count))
            centered, total = covariance.compute_conditional_moments(centered, missing, weights)
            # The ridge is not variance of the data. Left in, it would grow with each iteration.
            conditional_covariance = total - np.diag(ridge * (weights @ missing))
            conditional_variance = np.trace(conditional_covariance)
        else:
            covariance = _estimate_factor_model(weighted_rows)
            centered = covariance.complete_rows(centered, missing)
            conditional_variance = weights @ missing @ covariance.residual_variances
        previous, completed = completed, np.where(missing, centered + offsets, z)
        # A complete column keeps the mean of all training rows.
        offsets = offsets + np.where(is_incomplete, weights @ centered, 0)
        if (weights @ (completed - previous) ** 2).sum() <= _TOLERANCE**2 * conditional_variance:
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


def _estimate_factor_model(weighted_rows: Matrix) -> FactorCovariance:
    """Return a model of the Gram matrix of `weighted_rows`, from its significant components."""
    row_count, column_count = weighted_rows.shape
    if row_count > column_count:
        # This factor has the same Gram matrix, and fewer rows.
        weighted_rows = np.linalg.qr(weighted_rows, mode="r")
    eigenvalues, eigenvectors = decompose_symmetric(compute_gram(weighted_rows.T))
    # The hard threshold of Gavish and Donoho (2014). Components below it are noise, and EM would
    # use them to reproduce its own starting values.
    ratio = np.polyval([0.56, -0.95, 1.82, 1.43], len(eigenvalues) / max(row_count, column_count))
    threshold = max(ratio**2 * float(np.median(eigenvalues)), _RIDGES[0])
    factor_count = min(max(int((eigenvalues > threshold).sum()), 1), _MAX_FACTOR_COUNT)
    loadings = weighted_rows.T @ eigenvectors[:, -factor_count:]
    residuals = weighted_rows - eigenvectors[:, -factor_count:] @ loadings.T
    residual_df = max(row_count - 1 - factor_count, 1)
    residual_variances = np.vecdot(residuals.T, residuals.T) * row_count / residual_df
    # Noise alone gives every component the mean of the trailing eigenvalues, so that is removed.
    noise = max(
        eigenvalues[:-factor_count].sum() / min(residual_df, column_count - factor_count),
        _RIDGES[0],
    )
    loadings *= np.sqrt(1 - noise / np.maximum(eigenvalues[-factor_count:], noise))
    # The floor keeps a column that the factors fit by chance from dominating the others.
    floor = max(float(residual_variances.mean()) / 100, _RIDGES[0])
    return FactorCovariance(loadings, np.maximum(residual_variances, floor))
