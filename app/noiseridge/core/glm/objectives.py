"""The mean loss of a GLM without noise, under noise, and in the quadratic approximation.

In this module a `noise` applies to the active features only, and b denotes the coefficients.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from noiseridge.core.data.matrix import DenseMatrix
from noiseridge.core.errors import UnsupportedSparseNoiseError
from noiseridge.core.glm.elements import ElementBlock
from noiseridge.core.glm.hessian import ApproximateHessian
from noiseridge.core.glm.predictor import MIN_CURVATURE_DIVISOR, ExpectedLoss, NoisyPredictor
from noiseridge.core.glm.problem import GlmProblem, SoftmaxProblem
from noiseridge.core.glm.softmax_hessian import SoftmaxHessian
from noiseridge.core.glm.tolerances import SolverTolerance
from noiseridge.core.noise.base import Mixture, Noise, NoiseVariance
from noiseridge.core.noise.penalty import PenaltyMatrix
from noiseridge.core.numerics.arrays import Matrix, Vector
from noiseridge.core.numerics.parallel import map_in_parallel, split_range

_CHUNK_ROW_COUNT = 2**15
# Smaller probabilities change no digit, and their products would be slow subnormal numbers.
_MIN_LOG_PROBABILITY = -150

type Hessian = ApproximateHessian | SoftmaxHessian


@dataclass(frozen=True)
class LossEvaluation:
    """The mean loss at one parameter vector, without the ridge penalty.

    Attributes:
        value: The weighted mean of the rows' losses.
        gradient: The gradient of `value`, with the intercept's entry first.
        compute_hessian: Returns the Hessian of the rows whose curvature exceeds its argument. It
            is a function because it is expensive, and most iterations do not need it.
    """

    value: float
    gradient: Vector
    compute_hessian: Callable[[float], Hessian]


# The arguments are the parameters, and each row's linear predictor under them without noise.
type Objective = Callable[[Vector, Vector], LossEvaluation]


def make_exact_objective(
    problem: GlmProblem, noise: Noise | None, tolerance: SolverTolerance
) -> Objective:
    """Return the expected loss under `noise` as a function of the parameters.

    A SoftmaxProblem takes no noise, since its expected loss has no known exact form.
    """
    if isinstance(problem, SoftmaxProblem):
        assert noise is None
        return partial(_evaluate_softmax_loss, problem)
    family = problem.family
    if noise is None or family.is_quadratic or not noise.compute_variance().is_nonzero():
        return make_quadratic_objective(problem, noise)
    mixture = noise.compute_mixture()
    if not mixture.rates.any():
        return make_normal_objective(problem, noise, tolerance)
    regressors = problem.regressors
    if mixture.kept_variance.constant.diagonal.any() and not regressors.x.is_dense.all():
        # This noise makes every zero a term of the predictor.
        if not regressors.x.indicator_slices:
            raise UnsupportedSparseNoiseError
        regressors = replace(regressors, x=DenseMatrix(regressors.x.to_dense()))
        problem = replace(problem, regressors=regressors)
    return partial(_evaluate_dropout_loss, problem, mixture, tolerance)


def make_normal_objective(
    problem: GlmProblem, noise: Noise, tolerance: SolverTolerance
) -> Objective:
    """Return the expected loss if each noisy linear predictor has a normal distribution.

    That is exact for normal noise. For dropout it is the approximation of Wang and Manning (2013).
    """
    compute_row_losses = partial(problem.family.compute_expected_loss, tolerance=tolerance)
    return partial(_evaluate_normal_loss, problem, noise.compute_variance(), compute_row_losses)


def make_quadratic_objective(problem: GlmProblem, noise: Noise | None) -> Objective:
    """Return the second-order approximation of the expected loss under `noise`."""
    family = problem.family
    active_count = len(problem.regressors.center)
    variance = noise.compute_variance() if noise else NoiseVariance.make_zero(active_count)
    if variance.is_nonzero():
        return partial(_evaluate_normal_loss, problem, variance, family.approximate_expected_loss)

    def compute_noiseless_losses(predictor: NoisyPredictor, y: Vector) -> ExpectedLoss:
        return family.compute_loss(predictor.base, y)

    return partial(_evaluate_normal_loss, problem, variance, compute_noiseless_losses)


def compute_noise_penalty(
    problem: GlmProblem, variance: NoiseVariance, curvatures: Vector
) -> PenaltyMatrix:
    """Return the weighted mean over rows of `curvatures` times the row's noise covariance."""
    weights = problem.regressors.weights
    penalty = variance.constant.scale_by(float(weights @ curvatures))
    if not variance.proportional.any():
        return penalty
    mean_squares = (weights * curvatures) @ problem.regressors.squares
    return penalty.add_diagonal(variance.proportional * mean_squares)


def compute_hessian_weights(weights: Vector, curvatures: Vector, min_curvature: float) -> Vector:
    """Return `weights * curvatures`, with 0 where the curvature is at most `min_curvature`."""
    return np.where(curvatures <= min_curvature, 0.0, weights * curvatures)


def _compute_predictor_variances(problem: GlmProblem, variance: NoiseVariance, b: Vector) -> Vector:
    """Return the variance of each row's linear predictor."""
    constant = max(float(b @ variance.constant.apply_to(b)), 0)
    if not variance.proportional.any():
        return np.broadcast_to(constant, len(problem.y))
    return constant + problem.regressors.squares @ (variance.proportional * b**2)


def _evaluate_softmax_loss(
    problem: SoftmaxProblem, _: Matrix, predictors: Matrix
) -> LossEvaluation:
    """Return the mean negative log probability of each row's class."""
    weights = problem.regressors.weights
    true_classes = problem.class_indices, np.arange(len(weights))
    shifted = predictors.T - predictors.max(axis=1)  # The shape is (class_count, row_count).
    true_logits = shifted[true_classes]
    probabilities = np.exp(np.maximum(shifted, _MIN_LOG_PROBABILITY, out=shifted), out=shifted)
    totals = probabilities.sum(axis=0)
    probabilities /= totals
    # The sum of the other classes' probabilities avoids the cancellation in 1 - probability.
    residuals = probabilities * weights
    residuals[true_classes] = 0
    residuals[true_classes] = -residuals.sum(axis=0)

    def compute_hessian(min_curvature: float) -> SoftmaxHessian:
        if not min_curvature:
            return SoftmaxHessian(problem, probabilities)
        return SoftmaxHessian(problem, np.where(probabilities > min_curvature, probabilities, 0))

    value = float(weights @ (np.log(totals) - true_logits))
    return LossEvaluation(value, problem.compute_gradient(residuals.T), compute_hessian)


def _evaluate_normal_loss(
    problem: GlmProblem,
    variance: NoiseVariance,
    compute_row_losses: Callable[[NoisyPredictor, Vector], ExpectedLoss],
    parameters: Vector,
    means: Vector,
) -> LossEvaluation:
    """Return a loss that depends only on the mean and the variance of each linear predictor."""
    x, weights, b = problem.regressors.x, problem.regressors.weights, parameters[1:]
    predictor = NoisyPredictor.from_normal(
        means, _compute_predictor_variances(problem, variance, b)
    )
    residuals, curvatures = np.empty((2, len(means)))

    def evaluate_chunk(rows: slice) -> float:
        expected = compute_row_losses(predictor[rows], problem.y[rows])
        residuals[rows], curvatures[rows] = expected.residual * weights[rows], expected.curvature
        return float(weights[rows] @ expected.loss)

    value = sum(map_in_parallel(evaluate_chunk, split_range(len(means), _CHUNK_ROW_COUNT)))
    noise_penalty = compute_noise_penalty(problem, variance, curvatures)
    gradient = np.concatenate([[residuals.sum()], residuals @ x + noise_penalty.apply_to(b)])

    def compute_hessian(min_curvature: float) -> ApproximateHessian:
        hessian_weights = compute_hessian_weights(weights, curvatures, min_curvature)
        return ApproximateHessian(x, hessian_weights, noise_penalty, problem.scaled.intercept)

    return LossEvaluation(value, gradient, compute_hessian)


def _evaluate_dropout_loss(
    problem: GlmProblem, mixture: Mixture, tolerance: SolverTolerance, parameters: Vector, _: Vector
) -> LossEvaluation:
    """Return the expected loss under noise that includes dropout."""
    regressors, b = problem.regressors, parameters[1:]
    elements, weights = regressors.elements, regressors.weights
    keep_rates = 1 - mixture.rates
    # Features that can be dropped become terms of the predictor. The others go into its base.
    term_coefficients = np.where(mixture.rates > 0, b / keep_rates, 0)
    base_coefficients = np.where(mixture.rates > 0, 0, b)
    base_intercept = parameters[0] - regressors.center @ (b - base_coefficients)
    bases = problem.compute_predictors(np.r_[base_intercept, base_coefficients])
    variances = _compute_predictor_variances(problem, mixture.shared_variance, b)
    has_kept_noise = mixture.kept_variance.is_nonzero()

    def evaluate_block(block: ElementBlock) -> tuple[ExpectedLoss, Matrix]:
        """Return the rows' losses, and each element's gradient term times its keep rate."""
        rows, indices = block.rows, block.feature_indices
        element_variances = _compute_kept_variances(mixture, block) if has_kept_noise else None
        predictor = NoisyPredictor(
            base=bases[rows],
            variance=variances[rows],
            kept=block.z * term_coefficients[indices],
            rates=np.broadcast_to(mixture.rates[indices], block.z.shape),
            kept_variance=None
            if element_variances is None
            else element_variances * b[indices] ** 2,
        )
        losses = problem.family.compute_expected_loss(predictor, problem.y[rows], tolerance)
        gradient_terms = losses.kept_residual * block.z
        if element_variances is not None:
            gradient_terms += losses.kept_curvature * element_variances * (b * keep_rates)[indices]
        return losses, gradient_terms * weights[rows]

    block_results = map_in_parallel(evaluate_block, elements.blocks)
    block_losses, gradient_terms = zip(*block_results, strict=True)
    expected = ExpectedLoss.from_derivatives(
        *np.hstack([(block.loss, block.residual, block.curvature) for block in block_losses])
    )
    shared_penalty = compute_noise_penalty(problem, mixture.shared_variance, expected.curvature)
    intercept_gradient = float(weights @ expected.residual)
    coefficient_gradient = (
        elements.sum_by_feature(gradient_terms) / keep_rates
        - intercept_gradient * regressors.center
        + shared_penalty.apply_to(b)
    )
    return LossEvaluation(
        value=float(weights @ expected.loss),
        gradient=np.concatenate([[intercept_gradient], coefficient_gradient]),
        compute_hessian=partial(
            _compute_dropout_hessian, problem, mixture, block_losses, shared_penalty
        ),
    )


def _compute_dropout_hessian(
    problem: GlmProblem,
    mixture: Mixture,
    block_losses: Sequence[ExpectedLoss],
    shared_penalty: PenaltyMatrix,
    min_curvature: float,
) -> ApproximateHessian:
    """Return a Hessian that treats a row's elements as independent under curvature weighting.

    The elements' curvature-weighted means form the rows of the Hessian's `x`, and their variances
    are added to the diagonal of `shared_penalty`.
    """
    elements, weights = problem.regressors.elements, problem.regressors.weights
    keep_rates = 1 - mixture.rates
    has_kept_noise = mixture.kept_variance.is_nonzero()
    means, diagonal_terms = [], []
    for block, losses in zip(elements.blocks, block_losses, strict=True):
        kept_values = block.z / keep_rates[block.feature_indices]
        kept_fractions = losses.kept_curvature / np.maximum(losses.curvature, MIN_CURVATURE_DIVISOR)
        variances = kept_values**2 * np.maximum(1 - kept_fractions, 0)
        if has_kept_noise:
            variances = variances + _compute_kept_variances(mixture, block)
        means.append(kept_fractions * kept_values)
        diagonal_terms.append(losses.kept_curvature * variances * weights[block.rows])
    curvatures = np.concatenate([losses.curvature for losses in block_losses])
    return ApproximateHessian(
        x=elements.to_matrix(means).shift_columns(problem.regressors.center),
        weights=compute_hessian_weights(weights, curvatures, min_curvature),
        noise_penalty=shared_penalty.add_diagonal(elements.sum_by_feature(diagonal_terms)),
        has_intercept=problem.scaled.intercept,
    )


def _compute_kept_variances(mixture: Mixture, block: ElementBlock) -> Matrix:
    """Return the variance of the normal noise that each element of `block` has if it is kept."""
    variance, indices = mixture.kept_variance, block.feature_indices
    return variance.constant.diagonal[indices] + variance.proportional[indices] * block.z**2
