"""The loss on sampled noisy copies of the rows.

The copies are never stored: each pass over the data samples them again from the same seed.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from noiseridge.core.data.matrix import FeatureMatrix
from noiseridge.core.glm.hessian import ApproximateHessian
from noiseridge.core.glm.objectives import (
    LossEvaluation,
    compute_hessian_weights,
    compute_noise_penalty,
)
from noiseridge.core.glm.predictor import MIN_CURVATURE_DIVISOR, ExpectedLoss
from noiseridge.core.glm.problem import GlmProblem
from noiseridge.core.noise.base import Noise, make_generator
from noiseridge.core.numerics.arrays import Matrix, Vector
from noiseridge.core.numerics.linalg import compute_gram, sum_arrays
from noiseridge.core.numerics.parallel import map_in_parallel, split_range
from noiseridge.core.simulation.noisy_elements import NoisyElements, preserves_zeros

_CHUNK_ELEMENT_COUNT = 2**14

# Each batch has errors with shape (batch_size, row_count, row_length), and the losses of those
# copies with shape (batch_size, row_count).
type _Batches = Iterator[tuple[Matrix, ExpectedLoss]]


@dataclass(frozen=True)
class NoisyCopies:
    """`copy_count` copies of each row of `problem`, with `noise` on the active features."""

    problem: GlmProblem
    noise: Noise
    copy_count: int
    seed: int

    def evaluate_loss(self, parameters: Vector, _: Vector) -> LossEvaluation:
        """Return the mean loss over all copies."""
        x, weights = self.problem.regressors.x, self.problem.regressors.weights
        feature_count = x.shape[1]

        def sum_chunk(
            rows: slice, elements: NoisyElements, batches: _Batches
        ) -> tuple[Matrix, Vector]:
            """Return each row's sums of losses and residuals, and the errors' gradient term."""
            row_sums = np.zeros((2, len(weights[rows])))
            error_gradient = np.zeros(feature_count)
            for errors, losses in batches:
                row_sums += [losses.loss.sum(axis=0), losses.residual.sum(axis=0)]
                weighted_residuals = (losses.residual * weights[rows]).ravel()
                error_gradient += weighted_residuals @ elements.to_matrix(errors)
            return row_sums, error_gradient

        row_sums, error_gradients = zip(*self._map_chunks(parameters, sum_chunk), strict=True)
        row_losses, residuals = np.hstack(row_sums) / self.copy_count
        residuals *= weights
        coefficient_gradient = residuals @ x + sum_arrays(error_gradients) / self.copy_count
        return LossEvaluation(
            value=float(weights @ row_losses),
            gradient=np.r_[residuals.sum(), coefficient_gradient],
            compute_hessian=partial(self._compute_hessian, parameters),
        )

    def compute_monte_carlo_errors(
        self, parameters: Vector, ridge: float, null_space: Matrix | None
    ) -> Vector:
        """Return the standard deviation over seeds of each scaled coefficient.

        The covariance is the sandwich H⁻¹ V H⁻¹, where H is the Hessian, and V is the covariance
        of each row's score over its copies, summed over the rows.
        """
        regressors = self.problem.regressors
        intercept_count = int(self.problem.scaled.intercept)
        parameter_count = intercept_count + self.noise.feature_count
        coefficients = slice(intercept_count, None)

        def sum_chunk(rows: slice, elements: NoisyElements, batches: _Batches) -> Matrix:
            """Return the chunk's terms of H and V, stacked."""
            x, weights = elements.regressors, regressors.weights[rows]
            moments = np.zeros((2, parameter_count, parameter_count))
            score_sums = np.zeros((len(weights), intercept_count + x.shape[1]))
            for errors, losses in batches:
                noisy_rows = np.ones((len(errors), *score_sums.shape))
                np.add(errors, x, out=noisy_rows[..., coefficients])
                hessian_root = noisy_rows * np.sqrt(losses.curvature * weights)[..., None]
                weighted_residuals = (losses.residual * weights)[..., None]
                scores = np.multiply(noisy_rows, weighted_residuals, out=noisy_rows)
                score_sums += scores.sum(axis=0)
                moments += [elements.compute_gram(hessian_root), elements.compute_gram(scores)]
            moments[1] -= elements.compute_gram(score_sums) / self.copy_count
            return moments

        moments = sum_arrays(self._map_chunks(parameters, sum_chunk))
        hessian, score_covariance = moments / self.copy_count
        hessian[coefficients, coefficients] += ridge * np.eye(self.noise.feature_count)
        scales = np.sqrt(np.diag(hessian))
        if null_space is not None:
            null_root = null_space * (np.abs(null_space) @ scales[coefficients])[:, None]
            hessian[coefficients, coefficients] += compute_gram(null_root)
        scales[scales == 0] = 1
        scaled_inverse = np.linalg.pinv(hessian / scales / scales[:, None], hermitian=True)
        influence = (scaled_inverse / scales / scales[:, None])[coefficients]
        variances = ((influence @ score_covariance) * influence).sum(axis=1) / (self.copy_count - 1)
        standard_errors: Vector = np.sqrt(np.maximum(variances, 0))
        return standard_errors

    def _compute_hessian(self, parameters: Vector, min_curvature: float) -> ApproximateHessian:
        """Return a Hessian from the curvature-weighted mean and variance of each row's copies."""
        problem, copy_count = self.problem, self.copy_count
        weights = problem.regressors.weights

        def sum_chunk(
            rows: slice, elements: NoisyElements, batches: _Batches
        ) -> tuple[Vector, FeatureMatrix, Vector]:
            """Return each row's curvature sum and mean, and each feature's sum of squares."""
            curvature_sums = np.zeros(len(weights[rows]))
            error_sums, square_sums = np.zeros((2, *elements.z.shape))
            for errors, losses in batches:
                curvature_sums += losses.curvature.sum(axis=0)
                error_sums += np.einsum("ci,cij->ij", losses.curvature, errors)
                square_sums += np.einsum("ci,cij,cij->ij", losses.curvature, errors, errors)
            mean_errors = error_sums / np.maximum(curvature_sums, MIN_CURVATURE_DIVISOR)[:, None]
            centered_squares = np.maximum(square_sums - mean_errors * error_sums, 0)
            means = elements.to_matrix(elements.regressors + mean_errors)
            return curvature_sums, means, weights[rows] @ elements.to_matrix(centered_squares)

        chunk_results = self._map_chunks(parameters, sum_chunk)
        curvature_sums, means, sums_of_squares = zip(*chunk_results, strict=True)
        curvatures = np.concatenate(curvature_sums) / copy_count
        # Correlated noise uses its expected covariance about the sample mean. Independent noise
        # uses the sample variances.
        penalty = compute_noise_penalty(problem, self.noise.compute_variance(), curvatures)
        penalty = penalty.scale_by(1 - 1 / copy_count)
        if penalty.is_diagonal:
            penalty = penalty.scale_by(0).add_diagonal(sum_arrays(sums_of_squares) / copy_count)
        return ApproximateHessian(
            x=means[0].append_rows(means[1:]),
            weights=compute_hessian_weights(weights, curvatures, min_curvature),
            noise_penalty=penalty,
            has_intercept=problem.scaled.intercept,
        )

    def _map_chunks[Result](
        self, parameters: Vector, function: Callable[[slice, NoisyElements, _Batches], Result]
    ) -> Iterator[Result]:
        """Yield `function(rows, elements, batches)` for each chunk of rows, in order."""
        problem, regressors = self.problem, self.problem.regressors
        row_count, feature_count = regressors.x.shape
        noiseless_predictors = problem.compute_predictors(parameters)

        def iter_batches(rows: slice, elements: NoisyElements) -> _Batches:
            rng = make_generator(self.seed, rows.start)
            for errors in elements.iter_errors(self.copy_count, rng):
                predictors = noiseless_predictors[rows] + elements.multiply(errors, parameters[1:])
                yield errors, problem.family.compute_loss(predictors, problem.y[rows])

        def map_chunk(rows: slice) -> Result:
            elements = NoisyElements(regressors.x[rows], regressors.center, self.noise)
            return function(rows, elements, iter_batches(rows, elements))

        row_length = feature_count
        if preserves_zeros(self.noise, regressors.x, regressors.center):
            row_length = regressors.x.size // row_count + 1
        # The chunks determine the random streams, so they must depend only on the data's shape.
        preferred_row_count = max(_CHUNK_ELEMENT_COUNT, 4 * feature_count**2) // row_length
        chunk_row_count = min(preferred_row_count, max(row_count // 2 + 1, 256))
        return map_in_parallel(map_chunk, split_range(row_count, chunk_row_count))
