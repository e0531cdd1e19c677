"""An approximate Hessian of the mean loss, and linear solves with it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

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
        if not self._should_factorize(penalty):
            return self._build_iterative_inverse(penalty, residual_tolerance)
        inverse = (
            self._build_cholesky_inverse(penalty) if penalty.has_positive_diagonal_term else None
        )
        inverse = inverse or self._build_qr_inverse(penalty, null_space)
        if inverse is None and ridge:
            # The ridge is below the rounding error of the columns, but a minimum still exists.
            return self._build_iterative_inverse(penalty, residual_tolerance)
        return inverse

    @cached_property
    def _gram(self) -> Matrix:
        return self.x.compute_gram(self.weights)

    def _should_factorize(self, penalty: PenaltyMatrix) -> bool:
        """Return whether to use a factorization instead of conjugate gradients."""
        (row_count, feature_count), size = self.x.shape, self.x.size
        is_small = feature_count <= min(_MAX_FACTORIZED_ROW_LENGTH, 2 * row_count + 64)
        # With many rows of coded categories, the factor is much smaller than the rows.
        is_tall = 4 * feature_count**2 <= size <= _MAX_FACTORIZED_ROW_LENGTH * row_count
        may_be_singular = not penalty.has_positive_diagonal_term
        return self.x.is_factorizable and (is_small or is_tall or may_be_singular)

    def _build_cholesky_inverse(self, penalty: PenaltyMatrix) -> InverseHessian | None:
        """Return a solver that factorizes the Hessian itself, or None if it is ill-conditioned.

        This is several times faster than QR, and usually accurate with a diagonal penalty.
        """
        matrix = self._gram.copy()
        matrix[1:, 1:] += penalty.to_dense()
        free = slice(0 if self.has_intercept else 1, None)
        upper, diagonal = lapack.factorize_cholesky(matrix[free, free]), np.diag(matrix)[free]
        if upper is None or not (np.diag(upper) ** 2 > _MIN_CHOLESKY_PIVOT * diagonal).all():
            return None
        return lambda gradient: np.append(
            np.zeros(free.start), lapack.solve_cholesky(upper, gradient[free])
        )

    def _build_qr_inverse(
        self, penalty: PenaltyMatrix, null_space: Matrix | None
    ) -> InverseHessian | None:
        """Return a solver that uses the QR factorization of the Hessian's stacked square roots."""
        row_count, feature_count = self.x.shape
        summary = summarize_rows(Rows(self.x, np.zeros((row_count, 1)), self.weights))
        means = summary.means[summary.feature_slice]
        roots = [summary.centered_factor[:, summary.feature_slice]]
        if not self.has_intercept:
            roots.append(np.sqrt(summary.total_weight) * means[None])
        roots.append(penalty.compute_root())
        column_norms = compute_column_norms(np.vstack(roots))
        if null_space is not None:
            # Curvature in the null space, on the scale of the columns, makes the matrix invertible.
            roots.append(null_space * (np.abs(null_space) @ column_norms)[:, None])
        # A singular penalty may leave fewer rows than columns.
        roots.append(np.zeros((max(feature_count - sum(map(len, roots)), 0), feature_count)))
        stacked = np.vstack(roots)
        upper = np.zeros((0, 0))
        if feature_count:
            factorized = lapack.factorize_leading_columns(stacked, feature_count)
            upper = np.triu(factorized[:feature_count])
        if not (np.abs(np.diag(upper)) > ARITHMETIC_ROUNDING * column_norms).all():
            return None
        return self._extend_to_intercept(
            means * self.has_intercept, partial(lapack.solve_cholesky, upper)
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

        def solve_centered(gradient: Vector) -> Vector:
            solution = solve_iteratively(
                apply_scaled_hessian, gradient / scales, residual_tolerance
            )
            solution /= scales
            return solution

        return self._extend_to_intercept(means, solve_centered)

    def _extend_to_intercept(
        self, means: Vector, solve_centered: Callable[[Vector], Vector]
    ) -> InverseHessian:
        """Return a solver for all parameters, given `solve_centered` for the coefficients.

        Centering the columns at `means` decouples the intercept from the coefficients. Without an
        intercept, `means` must be zero.
        """
        total_weight = self.weights.sum()

        def solve_system(gradient: Vector) -> Vector:
            step = np.zeros(len(gradient))
            step[1:] = solve_centered(gradient[1:] - gradient[0] * means)
            if self.has_intercept:
                step[0] = gradient[0] / total_weight - means @ step[1:]
            return step

        return solve_system
