"""The Hessian of the mean softmax loss, and linear solves with it.

For a row with the features u = [1, x] and the class probabilities p, it is uu' ⊗ (diag(p) - pp').
Adding one vector to the parameters of every class changes no probability. The solves exclude that
direction, so each row of a step sums to zero over the classes.
"""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from noiseridge.core.costs import raise_if_cancelled
from noiseridge.core.glm.hessian import InverseHessian, solve_iteratively
from noiseridge.core.glm.problem import SoftmaxProblem
from noiseridge.core.numerics import lapack
from noiseridge.core.numerics.arrays import Matrix, Vector
from noiseridge.core.numerics.linalg import (
    BLOCK_ELEMENT_COUNT,
    CACHE_ELEMENT_COUNT,
    compute_gram,
    sum_arrays,
)
from noiseridge.core.numerics.parallel import split_range
from noiseridge.core.numerics.rounding import ARITHMETIC_ROUNDING, CANCELLATION_TOLERANCE

# Up to this many parameters, a factorization costs no more than conjugate gradients, and it is
# accurate for ill-conditioned features.
_MAX_FACTORIZED_PARAMETER_COUNT = 128
# Up to this many dense features, and elements in all classes' blocks, inverting the blocks saves
# more iterations than it costs.
_MAX_BLOCK_FEATURE_COUNT = 256
# A block is estimated from a sample of at most this many rows for each feature.
_SAMPLE_ROWS_PER_FEATURE = 8
# An evaluation of the softmax loss is so cheap that a more accurate solve never saves time.
_MIN_RESIDUAL_TOLERANCE = 0.2


@dataclass(frozen=True)
class SoftmaxHessian:
    """The Hessian of `problem` at `probabilities`, which have shape (class_count, row_count)."""

    problem: SoftmaxProblem
    probabilities: Matrix
    is_precomputed = True  # A factorization or a preconditioner costs more than a solve.

    def build_inverse(
        self, ridge: float, null_space: Matrix | None, residual_tolerance: float
    ) -> InverseHessian | None:
        """Return a function that solves with this Hessian plus `ridge` on the coefficients.

        Return None if that matrix is not finite, or is singular outside the span of the rows of
        `null_space`. An iterative solve reduces its residual by the factor `residual_tolerance`.
        """
        regressors = self.problem.regressors
        if not 0 < self._curvatures.sum() < np.inf:
            return None
        parameter_count = len(self.probabilities) * (1 + regressors.x.shape[1])
        is_small = parameter_count <= _MAX_FACTORIZED_PARAMETER_COUNT
        # Without a ridge, only a factorization detects the singular Hessian of a diverging fit.
        should_factorize = is_small if ridge else regressors.x.is_factorizable
        if should_factorize:
            return self._build_direct_inverse(ridge, null_space)
        return partial(
            solve_iteratively,
            partial(self._multiply, ridge),
            residual_tolerance=max(residual_tolerance, _MIN_RESIDUAL_TOLERANCE),
            precondition=self._build_preconditioner(ridge),
        )

    @cached_property
    def _weighted_probabilities(self) -> Matrix:
        return self.probabilities * self.problem.regressors.weights

    @cached_property
    def _curvatures(self) -> Matrix:
        """Each row's weight times p (1 - p), in the shape of `probabilities`."""
        return self._weighted_probabilities * (self.probabilities.sum(axis=0) - self.probabilities)

    @cached_property
    def _blocks(self) -> Matrix:
        """The Hessian, with shape (class_count, 1 + feature_count) repeated twice."""
        x, weights = self.problem.regressors.x, self.problem.regressors.weights
        shape = len(self.probabilities), 1 + x.shape[1]
        parameter_count = shape[0] * shape[1]

        def sum_chunk(rows: slice) -> Matrix:
            root = self.probabilities[:, None, rows] * self._weight_features(rows)
            return compute_gram(root.reshape(parameter_count, -1).T)

        chunk_row_count = max(CACHE_ELEMENT_COUNT // parameter_count, parameter_count)
        gram = sum_arrays(map(sum_chunk, split_range(len(weights), chunk_row_count)))
        blocks = -gram.reshape(shape + shape)
        # Each row of blocks sums to zero. That gives the diagonal blocks without cancellation.
        classes = np.arange(shape[0])
        blocks[classes, :, classes] = 0
        blocks[classes, :, classes] = -blocks.sum(axis=2)
        return blocks

    def _weight_features(self, rows: slice) -> Matrix:
        """Return u times the root of the row's weight, in a column for each of `rows`."""
        raise_if_cancelled()
        x, weights = self.problem.regressors.x[rows], self.problem.regressors.weights[rows]
        features = np.ones((1 + x.shape[1], len(weights)))
        features[1:] = x.to_dense().T
        features *= np.sqrt(weights)
        return features

    def _factorize_root(self, ridge: float, scales: Vector, free: slice) -> Matrix:
        """Return the Cholesky factor of `_build_direct_inverse`, by QR of stacked square roots.

        This keeps a `ridge` that is below the rounding error of the Hessian's entries.
        """
        class_count, row_count = self.probabilities.shape
        identity, size = np.eye(class_count), class_count * len(scales[free])
        penalty_root = np.diag(np.sqrt(np.r_[0, np.full(len(scales) - 1, ridge)][free]))
        constant_root = np.tile(np.diag(np.sqrt(scales[free] / class_count)), class_count)
        upper = np.vstack([np.kron(identity, penalty_root), constant_root])
        for rows in split_range(row_count, CACHE_ELEMENT_COUNT // (class_count * size)):
            # diag(p) - pp' is the sum over the classes k of p[k] (e[k] - p)(e[k] - p)'.
            probabilities = self.probabilities[:, rows].T
            class_roots = np.sqrt(probabilities)[..., None] * (identity - probabilities[:, None])
            root = np.einsum("ikl,ji->iklj", class_roots, self._weight_features(rows)[free])
            stacked = np.vstack([upper, root.reshape(-1, size)])
            upper = np.triu(lapack.factorize_leading_columns(stacked, size)[:size])
        return upper

    def _build_direct_inverse(
        self, ridge: float, null_space: Matrix | None
    ) -> InverseHessian | None:
        """Return a solver that uses the Cholesky factorization, or None if it is singular."""
        free = slice(0 if self.problem.scaled.intercept else 1, None)
        class_count, classes = len(self.probabilities), np.arange(len(self.probabilities))
        scales = np.einsum("kjkj->j", self._blocks) / class_count
        penalty = np.diag(np.r_[0, np.full(len(scales) - 1, ridge)])
        # Curvature in the constant directions, on the scale of the columns, makes it invertible.
        if null_space is not None:
            null_norms = np.abs(null_space) @ np.sqrt(scales[1:])
            penalty[1:, 1:] += compute_gram(null_space * null_norms[:, None])
        blocks = self._blocks + np.diag(scales / class_count)[:, None]
        blocks[classes, :, classes] += penalty

        size = class_count * len(scales[free])
        matrix = blocks[:, free, :, free].reshape(size, size)
        upper = lapack.factorize_cholesky(matrix)
        if upper is None or not (np.diag(upper) ** 2 > ARITHMETIC_ROUNDING * np.diag(matrix)).all():
            if not ridge:
                return None
            upper = self._factorize_root(ridge, scales, free)

        def solve_system(gradient: Matrix) -> Matrix:
            solution = lapack.solve_cholesky(upper, gradient[free].T.ravel())
            step = np.zeros(gradient.shape)
            step[free] = solution.reshape(class_count, -1).T
            return step

        return solve_system

    def _multiply(self, ridge: float, direction: Matrix) -> Matrix:
        """Return the product of this Hessian, plus `ridge`, and the parameters `direction`."""
        changes = self.problem.compute_predictors(direction).T
        changes -= np.einsum("ki,ki->i", self.probabilities, changes)
        changes *= self._weighted_probabilities
        product = self.problem.compute_gradient(changes.T)
        product[1:] += ridge * direction[1:]
        return product

    def _build_preconditioner(self, ridge: float) -> InverseHessian:
        """Return a solver for the Hessian's diagonal blocks, one for each class, plus `ridge`.

        For sparse or wide rows, it uses only the diagonal of each block, after centering.
        """
        x, has_intercept = self.problem.regressors.x, self.problem.scaled.intercept
        curvatures, feature_count = self._curvatures, x.shape[1]
        totals = curvatures.sum(axis=1, keepdims=True) + CANCELLATION_TOLERANCE * curvatures.sum()
        means = curvatures @ x / totals if has_intercept else np.zeros((len(totals), feature_count))
        scaled = self.problem.scaled
        variances = curvatures @ x.map_elements(np.square) / totals - means**2
        min_variances = CANCELLATION_TOLERANCE * scaled.regressor_mean_squares[scaled.active]
        diagonals = totals * np.maximum(variances, min_variances)
        block_inverses = None
        if (
            x.is_dense.all()
            and feature_count <= _MAX_BLOCK_FEATURE_COUNT
            and means.size * feature_count <= BLOCK_ELEMENT_COUNT
        ):
            block_inverses = _invert_class_blocks(x.numbers, curvatures, means, diagonals, ridge)

        # A product with these is a faster mean over the classes.
        averaging_weights = np.full(len(totals), 1 / len(totals))

        def solve_system(gradient: Matrix) -> Matrix:
            step: Matrix = gradient - (gradient @ averaging_weights)[:, None]
            centered = step[1:].T - means * step[0][:, None]
            if block_inverses is None:
                coefficients = centered / (diagonals + ridge)
            else:
                coefficients = np.matvec(block_inverses, centered)
            step[1:] = coefficients.T
            step[0] = (
                step[0] / totals[:, 0] - np.vecdot(means, coefficients) if has_intercept else 0
            )
            step -= (step @ averaging_weights)[:, None]
            return step

        return solve_system


def _invert_class_blocks(
    x: Matrix, curvatures: Matrix, means: Matrix, diagonals: Matrix, ridge: float
) -> Matrix:
    """Return the approximate inverse of `ridge` plus each class's scatter of `x` about `means`.

    The rows have the weights `curvatures`, with shape (class_count, row_count), and are sampled
    systematically in proportion to them. The exact `diagonals` of the scatters make up for a rare
    feature that a sample misses. The result has shape (class_count, feature_count, feature_count).
    """
    raise_if_cancelled()
    sample_size = _SAMPLE_ROWS_PER_FEATURE * (x.shape[1] + 1)
    fractions = (np.arange(sample_size) + 0.5) / sample_size
    cumulative = np.cumsum(curvatures, axis=1)
    roots = x.take([np.searchsorted(sums, fractions * sums[-1]) for sums in cumulative], axis=0)
    roots -= means[:, None]
    blocks = roots.mT @ roots * (cumulative[:, -1, None, None] / sample_size)
    block_diagonals = np.einsum("kjj->kj", blocks)  # This is a writable view.
    block_diagonals[:] = (
        np.maximum(block_diagonals, diagonals) * (1 + CANCELLATION_TOLERANCE) + ridge
    )
    inverses: Matrix = np.linalg.inv(blocks)
    return inverses
