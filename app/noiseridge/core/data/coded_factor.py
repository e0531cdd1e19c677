"""The factor of a Summary, computed without expanding the indicators of coded categories.

This is a block QR factorization of M = sqrt(weights) * [1, features, targets] in three steps:

1. The levels of the largest category partition the rows into strata. Projecting onto them takes
   the mean of each stratum.
2. The other indicators are factorized from their contingency tables. Those hold sums of weights,
   with no cancellation, so a Cholesky factorization is accurate.
3. The numeric features and the targets are replaced by their residuals from 1 and 2, row by row,
   and those are factorized as dense rows are.
"""

from dataclasses import dataclass

import numpy as np
lazy from scipy import sparse

from noiseridge.core.data.dataset import Rows
from noiseridge.core.data.factor import center_by_reflection, factorize_rows, try_gram_factor
from noiseridge.core.data.matrix import DenseMatrix, FeatureMatrix
from noiseridge.core.numerics import lapack
from noiseridge.core.numerics.arrays import CscMatrix, CsrMatrix, Indices, Matrix, Vector
from noiseridge.core.numerics.linalg import compute_gram

# An indicator is treated as dependent if the others explain all but this fraction of its weight.
# A pivot that is accepted therefore loses at most four digits.
_MIN_PIVOT = 1e-4


@dataclass(frozen=True)
class _Strata:
    """A partition of the rows. `indices` has each row's stratum, and `weights` each one's total.

    `averaging` has shape (stratum_count, row_count), and maps a column to its stratum means.
    """

    indices: Indices
    weights: Vector
    averaging: CscMatrix

    @staticmethod
    def from_codes(codes: Indices, row_weights: Vector) -> _Strata:
        """Return a stratum for each distinct one of the nonnegative `codes`."""
        indices = (np.cumsum(np.bincount(codes) > 0) - 1)[codes]
        weights = np.bincount(indices, row_weights)
        elements = row_weights / weights[indices], indices, np.arange(len(codes) + 1)
        return _Strata(indices, weights, sparse.csc_array(elements, (len(weights), len(codes))))

    def find_representatives(self) -> Indices:
        """Return the index of one row of each stratum."""
        representatives = np.empty(len(self.weights), np.intp)
        representatives[self.indices] = np.arange(len(self.indices))
        return representatives


@dataclass(frozen=True)
class _IndicatorFactor:
    """The factorization of some indicators, after their stratum means are removed.

    Attributes:
        matrix: The indicators, with shape (row_count, indicator_count).
        basis: The indices of a maximal independent subset of them, with shape (rank,).
        upper: The triangular factor of that subset, with shape (rank, rank).
        means: The stratum means of all indicators, with shape (stratum_count, indicator_count).
        factor: The factor of all indicators, with shape (rank, indicator_count).
    """

    matrix: CsrMatrix
    basis: Indices
    upper: Matrix
    means: Matrix
    factor: Matrix


def compute_coded_factor(
    x: FeatureMatrix, y: Matrix, weights: Vector, shift: Vector
) -> Matrix | None:
    """Return the factor of M, whose features and targets are [`x` `y`] minus `shift`.

    Return None if the indicators are too ill-conditioned, as under extremely unequal weights.
    """
    feature_count = x.shape[1]
    is_dense = np.r_[x.is_dense, np.ones(y.shape[1], bool)]
    scales = np.r_[x.compute_ranges()[1], np.zeros(y.shape[1])]
    scales[is_dense | (scales == 0)] = 1
    unscaled = x.divide_columns(scales[:feature_count]).select_features(~x.is_dense)
    all_indicators = unscaled.to_sparse()
    if (all_indicators.data != 1).any():
        return _try_noisy_factor(x, y, weights, shift)
    is_other = ~is_dense
    is_other[x.largest_category] = False
    level_numbers = np.cumsum(~is_dense) * ~is_other
    codes = all_indicators @ level_numbers[~is_dense]
    strata = _Strata.from_codes(codes.astype(np.intp), weights)
    others = unscaled.select_features(is_other[~is_dense])
    indicators = _factorize_indicators(others, strata, weights)
    if indicators is None:
        return None
    residuals = np.subtract(np.hstack([x.numbers, y]), shift[is_dense], order="C")
    dense_means, projections = _project_out(residuals, strata, indicators, weights)

    means = np.zeros((len(strata.weights), len(shift)))
    means[:, :feature_count] = x[strata.find_representatives()].to_dense()
    means[:, is_other] = indicators.means * scales[is_other]
    means -= shift
    means[:, is_dense] = dense_means
    x_residuals, y_residuals = np.hsplit(residuals, [x.numbers.shape[1]])
    residual_rows = Rows(DenseMatrix(x_residuals), y_residuals, weights)
    # The first row and column hold the means, which are zero.
    within = factorize_rows(residual_rows, np.zeros(residuals.shape[1]))[1:, 1:]

    stratum_count, rank = len(means), len(projections)
    factor = np.zeros((stratum_count + rank + len(within), 1 + len(shift)))
    factor[:stratum_count, 0] = np.sqrt(strata.weights)
    factor[:stratum_count, 1:] = factor[:stratum_count, :1] * means
    body = factor[stratum_count:, 1:]
    body[:rank, is_other] = indicators.factor * scales[is_other]
    body[:, is_dense] = np.vstack([projections, within])
    return center_by_reflection(factor)


def _try_noisy_factor(x: FeatureMatrix, y: Matrix, weights: Vector, shift: Vector) -> Matrix | None:
    """Return the factor from the Gram matrix, for indicators that noise has made independent."""
    feature_count = x.shape[1]
    sparse_shift = shift[:feature_count] * ~x.is_dense
    x, y = x.shift_columns(shift[:feature_count] * x.is_dense), y - shift[feature_count:]
    gram, weighted_y = x.compute_gram(weights), y.T * weights
    target_moments = np.vstack([weights @ y, (weighted_y @ x).T, weights @ y**2])
    moments = np.hstack([np.vstack([gram, np.diag(gram)]), target_moments])
    if (factor := try_gram_factor(moments, feature_count, ())) is not None:
        factor[0, 1 : 1 + feature_count] -= factor[0, 0] * sparse_shift
    return factor


def _factorize_indicators(
    x: FeatureMatrix, strata: _Strata, weights: Vector
) -> _IndicatorFactor | None:
    """Return the factorization of the indicators `x`, or None if their rank is not certain."""
    indicators, lengths = x.to_sparse(), x.count_row_elements()
    element_indices = strata.indices.repeat(lengths), indicators.indices
    shape = len(strata.weights), x.shape[1]
    means = sparse.coo_array(
        (strata.averaging.data.repeat(lengths), element_indices), shape
    ).toarray()
    if not indicators.nnz:
        return _IndicatorFactor(indicators, np.arange(0), np.eye(0), means, means[:0])
    counts = x.compute_gram(weights)[1:, 1:]
    norms = np.sqrt(np.diag(counts))
    norms[norms == 0] = 1
    scatter = (
        (counts - compute_gram(means * np.sqrt(strata.weights)[:, None])) / norms / norms[:, None]
    )
    upper, order = lapack.factorize_pivoted_cholesky(scatter, _MIN_PIVOT)
    # LAPACK accepts the first pivot whatever its size.
    rank = int((np.diag(upper) ** 2 > _MIN_PIVOT).sum())
    upper, basis, positions = upper[:rank] * norms[order], order[:rank], np.argsort(order)

    # A dependent indicator is an integer combination of the basis, plus a constant in each stratum.
    # Rounding to those integers makes the dependence exact. The rows then confirm a sum of all
    # dependences with large, unrelated integer multipliers, in exact arithmetic.
    combinations = np.round(lapack.solve_upper(upper, upper[:, rank:]))
    multipliers = np.random.default_rng(0).integers(1, 2**30, combinations.shape[1])
    differences = indicators @ np.r_[combinations @ multipliers, -multipliers][positions]
    if (differences != differences[strata.find_representatives()][strata.indices]).any():
        return None
    upper = upper[:, :rank]
    factor = np.hstack([upper, upper @ combinations])[:, positions]
    return _IndicatorFactor(indicators, basis, upper, means, factor)


def _project_out(
    columns: Matrix, strata: _Strata, indicators: _IndicatorFactor, weights: Vector
) -> tuple[Matrix, Matrix]:
    """Replace `columns`, in place, by their residuals from the strata and the indicators.

    Return their stratum means (stratum_count, k) and their projections (rank, k).
    """
    matrix, basis, upper = indicators.matrix, indicators.basis, indicators.upper
    means = np.zeros((len(strata.weights), columns.shape[1]))
    projections = np.zeros((len(basis), columns.shape[1]))
    coefficients = np.zeros((matrix.shape[1], columns.shape[1]))
    for _ in range(2):  # The second pass removes the rounding error of the first.
        mean_step = strata.averaging @ columns
        columns -= mean_step.take(strata.indices, axis=0)
        means += mean_step
        if len(basis):
            moments = matrix.T @ (columns * weights[:, None])
            projection_step = lapack.solve_upper(upper, moments[basis], transposed=True)
            coefficients[basis] = lapack.solve_upper(upper, projection_step)
            columns -= matrix @ coefficients
            columns += (indicators.means @ coefficients).take(strata.indices, axis=0)
            projections += projection_step
    return means, projections
