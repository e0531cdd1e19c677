"""The factor of a Summary, computed from M = sqrt(weights) * [1, features, targets].

The factor F satisfies F'F = M'M, except for products of two different targets. Its first column is
zero below the first row.
"""

from collections.abc import Callable, Sequence

import numpy as np

from noiseridge.core.data.dataset import Rows
from noiseridge.core.numerics import lapack
from noiseridge.core.numerics.arrays import Matrix, Vector
from noiseridge.core.numerics.linalg import (
    CACHE_ELEMENT_COUNT,
    SMALL_PROBLEM_FLOPS,
    compute_column_norms,
    compute_gram,
    multiply_matrices,
    sum_arrays,
)
from noiseridge.core.numerics.parallel import map_in_parallel, split_range

# Returns a slice of the rows of M, which the caller may overwrite.
type RowLoader = Callable[[slice], Matrix]

# This is stricter than the limit of a solver, which can refine its solution against the factor.
_MAX_CONDITION = 1e4
# A smaller sum of squares may have lost terms to underflow.
_MIN_SUM_OF_SQUARES = 1e-200
# With many features and few rows, a triangular factor saves too little to justify its cost.
_MIN_WIDE_FEATURE_COUNT = 64
_MIN_ROWS_PER_FEATURE = 4


def factorize_rows(rows: Rows, shift: Vector, one_hot_slices: Sequence[slice] = ()) -> Matrix:
    """Return the factor of M, whose features and targets are those of `rows` minus `shift`."""
    feature_count, target_count = rows.x.shape[1], rows.y.shape[1]

    def load_rows(row_slice: slice) -> Matrix:
        chunk = rows[row_slice]
        matrix = np.empty((len(chunk), 1 + len(shift)), order="F")
        matrix[:, 0] = 1
        np.subtract(chunk.x.to_dense(), shift[:feature_count], out=matrix[:, 1 : feature_count + 1])
        np.subtract(chunk.y, shift[feature_count:], out=matrix[:, feature_count + 1 :])
        if chunk.weights is not None:
            matrix *= np.sqrt(chunk.weights)[:, None]
        return matrix

    return compute_factor(load_rows, len(rows), feature_count, target_count, one_hot_slices)


def compute_factor(
    load_rows: RowLoader,
    row_count: int,
    feature_count: int,
    target_count: int,
    one_hot_slices: Sequence[slice] = (),
) -> Matrix:
    """Return the factor of M, with 1 + feature_count + target_count columns.

    Each of `one_hot_slices` selects features that sum to 1 in every row.
    """
    column_count = 1 + feature_count + target_count
    min_row_count = _MIN_ROWS_PER_FEATURE * feature_count
    with np.errstate(all="ignore"):  # `check_range` later reports the column that overflowed.
        if row_count * feature_count * column_count > SMALL_PROBLEM_FLOPS:
            if feature_count >= _MIN_WIDE_FEATURE_COUNT and row_count <= min_row_count:
                return center_by_reflection(load_rows(slice(None)))
            moments = _accumulate_moments(load_rows, row_count, feature_count, target_count)
            if (factor := try_gram_factor(moments, feature_count, one_hot_slices)) is not None:
                return factor

        def factorize_chunk(chunk: slice) -> Matrix:
            return factorize_householder(load_rows(chunk), target_count)

        chunks = split_range(row_count, max(4 * CACHE_ELEMENT_COUNT // column_count, min_row_count))
        factors = list(map_in_parallel(factorize_chunk, chunks))
        if len(factors) == 1:
            return factors[0]
        return factorize_householder(np.vstack(factors), target_count)


def factorize_householder(matrix: Matrix, target_count: int) -> Matrix:
    """Return the factor of `matrix` by Householder QR. `matrix` may be overwritten."""
    target_start = matrix.shape[1] - target_count
    if len(matrix) <= target_start:
        return center_by_reflection(matrix)
    rotated = lapack.factorize_leading_columns(matrix, target_start)
    factor = np.triu(rotated[: target_start + 1])
    # The last row holds the norm of each target's least-squares residuals.
    factor[-1, target_start:] = compute_column_norms(rotated[target_start:, target_start:])
    factor[0] *= np.sign(factor[0, 0])
    return factor


def center_by_reflection(matrix: Matrix) -> Matrix:
    """Return `matrix` after an in-place reflection that zeroes column 0 below the first row."""
    root_weights = matrix[:, 0].copy()
    norm = np.linalg.norm(root_weights)
    first_row = root_weights @ matrix / norm
    update = (first_row + matrix[0]) / (norm + root_weights[0])
    matrix[1:] -= update if (root_weights == 1).all() else np.outer(root_weights[1:], update)
    matrix[0] = first_row
    matrix[1:, 0] = 0
    return matrix


def is_factor_reflected(row_count: int, feature_count: int) -> bool:
    """Return whether `compute_factor` is certain to only reflect dense rows of this shape."""
    return feature_count >= max(row_count, _MIN_WIDE_FEATURE_COUNT)


def undo_reflection(reflected: Matrix, root_weights: Vector) -> Matrix:
    """Return the matrix that `center_by_reflection` maps to `reflected`, given its column 0."""
    unit = root_weights / np.linalg.norm(root_weights)
    first_row = -unit[1:] @ reflected[1:]
    centered = np.vstack([first_row, reflected[1:] + np.outer(unit[1:], first_row / (1 + unit[0]))])
    restored: Matrix = centered + np.outer(unit, reflected[0])
    return restored


def _accumulate_moments(
    load_rows: RowLoader, row_count: int, feature_count: int, target_count: int
) -> Matrix:
    """Return the sum of `_compute_moments` over chunks of the rows of M."""
    column_count = 1 + feature_count + target_count
    # A chunk fills the cache, or is large enough that its product costs more than the summation.
    chunks = split_range(row_count, max(2 * CACHE_ELEMENT_COUNT // column_count, 6 * feature_count))
    return sum_arrays(
        map_in_parallel(lambda chunk: _compute_moments(load_rows(chunk), 1 + feature_count), chunks)
    )


def _compute_moments(matrix: Matrix, target_start: int) -> Matrix:
    """Return the first `target_start` rows of M'M, followed by the diagonal of M'M as a row.

    The last row is NaN if the squares of a nonzero column underflowed.
    """
    moments = np.empty((target_start + 1, matrix.shape[1]))
    regressors, targets = matrix[:, :target_start], matrix[:, target_start:]
    moments[:-1, :target_start] = compute_gram(regressors)
    moments[:-1, target_start:] = multiply_matrices(regressors.T, targets)
    moments[-1, :target_start] = np.diag(moments)[:target_start]
    moments[-1, target_start:] = compute_column_norms(targets) ** 2
    is_tiny = moments[-1] < _MIN_SUM_OF_SQUARES
    if is_tiny.any() and matrix[:, is_tiny].any():
        moments[-1] = np.nan
    return moments


def try_gram_factor(
    moments: Matrix, feature_count: int, one_hot_slices: Sequence[slice]
) -> Matrix | None:
    """Return the factor by Cholesky factorization of `moments`, or None if it is inaccurate.

    This is several times faster than Householder QR.
    """
    if not np.isfinite(moments).all():
        return None
    features, targets = slice(feature_count), slice(feature_count, None)
    first_row = moments[0] / np.sqrt(moments[0, 0])
    # From here on, columns are those of [features, targets].
    scaled_means, sums_of_squares = first_row[1:], moments[-1, 1:]
    scatter = moments[1:-1, 1:] - np.outer(scaled_means[features], scaled_means)

    # One indicator of each one-hot group is determined by the others, and would make the scatter
    # matrix singular. It is omitted, as are all-zero columns, and reconstructed at the end.
    omitted = [group.start + int(np.argmax(sums_of_squares[group])) for group in one_hot_slices]
    included = np.setdiff1d(np.flatnonzero(sums_of_squares[features] > 0), omitted)
    if len(included) == 0:
        return None
    upper = _try_cholesky(scatter[np.ix_(included, included)], np.sqrt(sums_of_squares[included]))
    if upper is None:
        return None

    projections = lapack.solve_upper(upper, scatter[included, targets], transposed=True)
    coefficients = lapack.solve_upper(upper, projections)
    centered_squares = sums_of_squares[targets] - scaled_means[targets] ** 2
    residual_squares = centered_squares - compute_column_norms(projections) ** 2
    # The subtraction loses too many digits if a target is fitted almost exactly.
    error_scale = sums_of_squares[targets] + sums_of_squares[included] @ coefficients**2
    if (residual_squares < error_scale / _MAX_CONDITION).any():
        return None

    factor = np.zeros((len(included) + 2, len(first_row)))
    factor[0] = first_row
    factor[-1, 1 + feature_count :] = np.sqrt(residual_squares)
    feature_rows = factor[1:-1, 1:]
    feature_rows[:, included] = upper
    feature_rows[:, targets] = projections
    for group, column_index in zip(one_hot_slices, omitted, strict=True):
        feature_rows[:, column_index] = -feature_rows[:, group].sum(axis=1)
    return factor


def _try_cholesky(scatter: Matrix, column_norms: Vector) -> Matrix | None:
    """Return the Cholesky factor of `scatter`, or None if forming it lost too many digits.

    The rounding error of entry (i, j) is proportional to column_norms[i] * column_norms[j].
    """
    normalized = scatter / column_norms / column_norms[:, None]
    # The Frobenius norm bounds the largest eigenvalue. A shifted factorization tests the smallest.
    min_eigenvalue = max(1, float(np.linalg.norm(normalized))) / _MAX_CONDITION
    if lapack.factorize_cholesky(normalized, -min_eigenvalue) is None:
        return None
    return lapack.factorize_cholesky(scatter)
