"""Penalized least squares on rows with coded categories, by eliminating the largest category.

A row has at most one of that category's indicators, so their block of the normal equations is
diagonal. Only its Schur complement is inverted, which has a row for the intercept and for each
other feature.
"""

from typing import NamedTuple

import numpy as np
lazy from scipy import sparse

from noiseridge.core.data.matrix import FeatureMatrix
from noiseridge.core.linear.solvers import MAX_CHOLESKY_CONDITION
from noiseridge.core.numerics import lapack
from noiseridge.core.numerics.arrays import Mask, Matrix, Vector
from noiseridge.core.numerics.rounding import MIN_ONE_MINUS_LEVERAGE


class LeaveOneOutFit(NamedTuple):
    """The coefficients of all rows, and each row's residual from a fit to the other rows."""

    coefficients: Vector
    residuals: Vector


class EliminationSolver:
    """The fits of `y` to an intercept and `x`, in which `is_level` marks the largest category."""

    def __init__(self, x: FeatureMatrix, y: Vector, weights: Vector, is_level: Mask) -> None:
        self._x, self._y, self._weights = x, y, weights
        # These masks, and the vectors of parameters, have the intercept first.
        self._is_level, self._is_other = np.r_[False, is_level], np.r_[True, ~is_level]
        gram = x.compute_gram(weights)
        self._diagonal, other_rows = np.diag(gram).copy(), gram[self._is_other]
        self._other_gram = other_rows.compress(self._is_other, axis=1)
        self._cross_gram = sparse.csr_array(other_rows.compress(self._is_level, axis=1))
        (self._levels,), (self._level_values,) = x.select_features(is_level).to_padded()
        self._others = x.select_features(~is_level)
        self._other_indicators = self._others.select_features(~x.is_dense[~is_level]).to_padded()

    @np.errstate(all="ignore")
    def fit_rows(self, penalty: Vector) -> LeaveOneOutFit | None:
        """Return the fit under the diagonal total `penalty`, or None if it is ill-conditioned."""
        is_level, is_other, penalty = self._is_level, self._is_other, np.r_[0, penalty]
        diagonal = self._diagonal + penalty
        means = self._cross_gram.multiply(1 / diagonal[is_level]).T.tocsr()
        complement = self._other_gram - self._cross_gram @ means
        inverse = lapack.invert_definite(complement, penalty[is_other])
        if inverse is None or not diagonal[is_other] @ np.diag(inverse) < MAX_CHOLESKY_CONDITION:
            return None
        parameters, residuals = np.zeros(len(penalty)), self._y
        for _ in range(2):  # The second step is iterative refinement.
            weighted = self._weights * residuals
            moments = np.r_[weighted.sum(), weighted @ self._x] - penalty * parameters
            other_step = inverse @ (moments[is_other] - moments[is_level] @ means)
            parameters[is_other] += other_step
            parameters[is_level] += moments[is_level] / diagonal[is_level] - means @ other_step
            residuals = self._y - parameters[0] - self._x @ parameters[1:]
        cross_inverse = -means @ inverse
        level_inverse = 1 / diagonal[is_level] - means.multiply(cross_inverse).sum(axis=1)
        leverages = self._compute_leverages(level_inverse, cross_inverse, inverse)
        fit = LeaveOneOutFit(parameters[1:], residuals / (1 - leverages))
        return fit if 1 - leverages.max() > MIN_ONE_MINUS_LEVERAGE else None

    def _compute_leverages(
        self, level_inverse: Vector, cross_inverse: Matrix, inverse: Matrix
    ) -> Vector:
        """Return weight * z'H⁻¹z for each row z of [1, x], from the blocks of H⁻¹.

        `level_inverse` is the diagonal of the levels' block, `inverse` is the block of the other
        parameters, and `cross_inverse` has shape (level_count, other_count).
        """
        levels, level_values, others = self._levels, self._level_values, self._others
        dense, coded = (1 + np.flatnonzero(mask) for mask in (others.is_dense, ~others.is_dense))
        dense, numbers = np.r_[0, dense], np.insert(others.numbers, 0, 1, axis=1)
        products = others @ inverse[1:, dense] + inverse[0, dense]
        products += level_values[:, None] * cross_inverse[:, dense][levels]
        forms = np.einsum(
            "ij,ij->i", numbers, 2 * products - numbers @ inverse[np.ix_(dense, dense)]
        )
        forms += level_inverse[levels] * level_values**2
        all_indices, all_values = coded[self._other_indicators[0]], self._other_indicators[1]
        for indices, values in zip(all_indices, all_values, strict=True):
            forms += values * (inverse[indices, all_indices] * all_values).sum(axis=0)
            forms += values * 2 * level_values * cross_inverse[levels, indices]
        leverages: Vector = self._weights * forms
        return leverages
