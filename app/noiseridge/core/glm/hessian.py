"""An approximate Hessian of the mean loss, and linear solves with it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from noiseridge.core.costs import raise_if_cancelled
from noiseridge.core.data.dataset import Rows
from noiseridge.core.data.matrix import FeatureMatrix
from noiseridge.core.data.summary import summarize_rows
from noiseridge.core.noise.penalty import PenaltyMatrix
from noiseridge.core.numerics import lapack
from noiseridge.core.numerics.arrays import Matrix, Vector
from noiseridge.core.numerics.linalg import compute_column_norms
from noiseridge.core.numerics.rounding import ARITHMETIC_ROUNDING, CANCELLATION_TOLERANCE

# This maps a gradient to a Newton step. The intercept's entry is first in both.
type InverseHessian = Callable[[Vector], Vector]

# Up to this many elements in a row, a Gram matrix is faster than conjugate gradients.
_MAX_FACTORIZED_ROW_LENGTH = 256
# A squared Cholesky pivot below this fraction of its diagonal entry has lost half of its digits.
_MIN_CHOLESKY_PIVOT = 1e-8


def solve_iteratively(
    multiply: Callable[[Matrix], Matrix],
    gradient: Matrix,
    residual_tolerance: float,
    precondition: InverseHessian | None = None,
) -> Matrix:
    """Return the step that `multiply` maps to about `gradient`, by conjugate gradients."""

    def to_operator(function: Callable[[Matrix], Matrix]) -> LinearOperator:
        def apply_flat(vector: Vector) -> Vector:
            raise_if_cancelled()
            return function(vector.reshape(gradient.shape)).ravel()

        return LinearOperator((gradient.size, gradient.size), matvec=apply_flat, dtype=float)

    preconditioner = to_operator(precondition) if precondition else None
    step, _ = cg(
        to_operator(multiply),
        gradient.ravel(),
        rtol=residual_tolerance,
        maxiter=300,
        M=preconditioner,
    )
    return step.reshape(gradient.shape)


@dataclass(frozen=True)
class ApproximateHessian:
    """The matrix Σ weights[i] [1, x[i]]' [1, x[i]], plus `noise_penalty` on the coefficients.

    `x` has shape (row_count, feature_count).
    """

    x: FeatureMatrix
    weights: Vector
    noise_penalty: PenaltyMatrix
    has_intercept: bool

    def build_inverse(
        self, ridge: float, null_space: Matrix | None, residual_tolerance: float
    ) -> InverseHessian | None:
        """Return a function that solves with this Hessian plus `ridge` on the coefficients.

        Return None if that matrix is not finite, or is singular outside the span of the rows of
        `null_space`. An iterative solve reduces its residual by the factor `residual_tolerance`.
        """
        penalty = self.noise_penalty.add_diagonal(ridge)
        if not (0 < self.weights.sum() < np.inf and np.isfinite(penalty.diagonal).all()):
            return None
        may_be_singular = not penalty.has_positive_diagonal_term
        # An inexact step takes few conjugate gradients, so only a smaller factor is faster.
        is_faster = self._is_factor_small(4 if residual_tolerance > 0.1 else 1)
        if not (is_faster or (may_be_singular and self.x.is_factorizable)):
            return self._build_iterative_inverse(penalty, residual_tolerance)
        upper = None if may_be_singular else self._factorize_gram(penalty)
        if upper is None and (upper := self._factorize_roots(penalty, null_space)) is None:
            # A ridge can be below the rounding error of the columns, but a minimum still exists.
            return self._build_iterative_inverse(penalty, residual_tolerance) if ridge else None
        return lambda gradient: np.append(
            np.zeros(self._free.start), lapack.solve_cholesky(upper, gradient[self._free])
        )

    @property
    def _free(self) -> slice:
        """The parameters that are fitted."""
        return slice(0 if self.has_intercept else 1, None)

    @cached_property
    def _gram(self) -> Matrix:
        return self.x.compute_gram(self.weights)

    @property
    def is_precomputed(self) -> bool:
        """Whether most of the work of an accurate solve is done beforehand, by a factorization."""
        return self._is_factor_small(1)

    def _is_factor_small(self, min_size_ratio: int) -> bool:
        """Return whether a factor is small, or is `min_size_ratio` times smaller than `x`."""
        (row_count, feature_count), size = self.x.shape, self.x.size
        is_small = feature_count <= min(_MAX_FACTORIZED_ROW_LENGTH, 2 * row_count + 64)
        is_tall = (
            min_size_ratio * feature_count**2 <= size <= _MAX_FACTORIZED_ROW_LENGTH * row_count
        )
        return self.x.is_factorizable and (is_small or is_tall)

    def _factorize_gram(self, penalty: PenaltyMatrix) -> Matrix | None:
        """Return the Cholesky factor of the free parameters, or None if it is ill-conditioned.

        This is several times faster than QR, and usually accurate with a diagonal penalty.
        """
        matrix, diagonal = self._gram, np.r_[0, penalty.diagonal]
        min_squares = _MIN_CHOLESKY_PIVOT * (np.diag(matrix) + diagonal)[self._free]
        if not penalty.is_diagonal:
            matrix, diagonal = matrix + np.pad(penalty.to_dense(), (1, 0)), 0 * diagonal
        upper = lapack.factorize_cholesky(matrix[self._free, self._free], diagonal[self._free])
        return upper if upper is not None and (np.diag(upper) ** 2 > min_squares).all() else None

    def _factorize_roots(self, penalty: PenaltyMatrix, null_space: Matrix | None) -> Matrix | None:
        """Return that factor by QR of the stacked square roots, or None if it is singular."""
        summary = summarize_rows(Rows(self.x, np.zeros((len(self.weights), 1)), self.weights))
        means_row = np.sqrt(summary.total_weight) * np.r_[1, summary.means[summary.feature_slice]]
        roots = [means_row[None, 1:]] if not self.has_intercept else []
        roots += [summary.centered_factor[:, summary.feature_slice], penalty.compute_root()]
        column_norms = compute_column_norms(np.vstack(roots))
        if null_space is not None:
            # Curvature in the null space, on the scale of the columns, makes the matrix invertible.
            roots.append(null_space * (np.abs(null_space) @ column_norms)[:, None])
        upper = np.linalg.qr(np.vstack(roots), mode="r")
        # A singular penalty may leave fewer rows than columns.
        if (
            len(upper) < len(column_norms)
            or not (np.abs(np.diag(upper)) > ARITHMETIC_ROUNDING * column_norms).all()
        ):
            return None
        return (
            np.vstack([means_row, np.pad(upper, ((0, 0), (1, 0)))]) if self.has_intercept else upper
        )

    def _build_iterative_inverse(
        self, penalty: PenaltyMatrix, residual_tolerance: float
    ) -> InverseHessian | None:
        """Return an inexact solver that uses conjugate gradients with Jacobi preconditioning."""
        x, weights = self.x, self.weights
        means = weights @ x * (self.has_intercept / weights.sum())
        uncentered = weights @ x.map_elements(np.square)
        centered = uncentered - weights.sum() * means**2
        sums_of_squares = np.maximum(centered, CANCELLATION_TOLERANCE * uncentered)
        scales = np.sqrt(sums_of_squares + penalty.diagonal)
        if not scales.all():
            return None

        def apply_scaled_hessian(direction: Vector) -> Vector:
            coefficients = direction / scales
            data_term = (weights * (x @ coefficients - means @ coefficients)) @ x
            product: Vector = (data_term + penalty.apply_to(coefficients)) / scales
            return product

        def solve_system(gradient: Vector) -> Vector:
            # Centering the columns at `means` decouples the intercept from the coefficients.
            centered = (gradient[1:] - gradient[0] * means) / scales
            step = solve_iteratively(apply_scaled_hessian, centered, residual_tolerance) / scales
            return np.append(self.has_intercept * gradient[0] / weights.sum() - means @ step, step)

        return solve_system
