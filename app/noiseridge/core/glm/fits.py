"""The exact, quadratic and noisy fits of a GlmProblem, and their degrees of freedom.

In this module a `noise` applies to all features, and `ridge` is the lambda of a ridge penalty.
"""

import numpy as np

from noiseridge.core.data.dataset import Rows
from noiseridge.core.data.design import Design
from noiseridge.core.data.summary import summarize_rows
from noiseridge.core.glm.copies import NoisyCopies
from noiseridge.core.glm.objectives import (
    compute_noise_penalty,
    make_exact_objective,
    make_quadratic_objective,
)
from noiseridge.core.glm.problem import GlmProblem
from noiseridge.core.glm.separation import find_separating_features
from noiseridge.core.glm.solver import SolverResult, minimize_objective
from noiseridge.core.glm.tolerances import (
    LOOSE_SINGLE_TOLERANCE,
    STRICT_TOLERANCE,
    SolverTolerance,
)
from noiseridge.core.linear.solvers import solve_least_squares
from noiseridge.core.noise import Noise
from noiseridge.core.noise.penalty import PenaltyMatrix
from noiseridge.core.numerics.arrays import Mask, Matrix, Vector
from noiseridge.core.numerics.basis import compute_basis
from noiseridge.core.numerics.linalg import compute_orthogonal_complement

# This keeps the weights of saturated rows positive when the degrees of freedom are computed.
_MIN_DF_CURVATURE = 1e-100


def fit_exact(problem: GlmProblem, noise: Noise | None, ridge: float) -> SolverResult:
    """Return the minimizer of the expected loss under `noise`, plus the ridge penalty."""
    null_space = find_null_space(problem, noise, ridge)
    active_noise = noise.select_active_features(problem.scaled) if noise else None

    def minimize_from(start: Vector, tolerance: SolverTolerance) -> SolverResult:
        objective = make_exact_objective(problem, active_noise, tolerance)
        return minimize_objective(problem, objective, start, tolerance, ridge, null_space)

    start = null_parameters = problem.get_null_parameters()
    if noise is not None:
        # The expected loss is much cheaper at a loose tolerance, so that fit is the warm start.
        warm_start = minimize_from(start, LOOSE_SINGLE_TOLERANCE)
        if warm_start.converged:
            start = warm_start.parameters
    result = minimize_from(start, STRICT_TOLERANCE)
    if result.converged or start is null_parameters:
        return result
    # A warm start can have huge coefficients or saturated rows.
    return minimize_from(null_parameters, STRICT_TOLERANCE)


def fit_quadratic(problem: GlmProblem, noise: Noise, ridge: float) -> SolverResult:
    """Return the minimizer of the quadratic approximation of the expected loss."""
    objective = make_quadratic_objective(problem, noise.select_active_features(problem.scaled))
    null_space = find_null_space(problem, noise, ridge)
    start = problem.get_null_parameters()
    return minimize_objective(problem, objective, start, STRICT_TOLERANCE, ridge, null_space)


def fit_noisy_copies(
    problem: GlmProblem, noise: Noise, ridge: float, start: Vector, copy_count: int, seed: int
) -> tuple[SolverResult, Vector | None]:
    """Return the fit to `copy_count` noisy copies, and its coefficients' Monte Carlo errors.

    The errors are in the units of the data. They are None for one copy, or without convergence.
    """
    copies = NoisyCopies(problem, noise.select_active_features(problem.scaled), copy_count, seed)
    null_space = find_null_space(problem, noise, ridge)
    result = minimize_objective(
        problem, copies.evaluate_loss, start, STRICT_TOLERANCE, ridge, null_space
    )
    if copy_count == 1 or not result.converged:
        return result, None
    errors = copies.compute_monte_carlo_errors(result.parameters, ridge, null_space)
    return result, problem.scaled.to_data_units(errors)


def find_divergent_features(problem: GlmProblem, noise: Noise | None, ridge: float) -> Mask:
    """Return the mask of the features whose coefficients diverge individually.

    Such a feature separates the outcomes, and has neither a ridge penalty nor normal noise.
    """
    active = problem.scaled.active
    if ridge:
        return np.zeros_like(active)
    is_divergent = active.copy()
    if noise is not None and active.any() and not problem.family.is_quadratic:
        mixture = noise.compute_mixture()
        for variance in (mixture.kept_variance, mixture.shared_variance):
            is_divergent &= variance.constant.diagonal + variance.proportional == 0
    if is_divergent.any():
        is_divergent[active] &= find_separating_features(problem)
    return is_divergent


def find_null_space(problem: GlmProblem, noise: Noise | None, ridge: float) -> Matrix | None:
    """Return the coefficient directions that change neither the predictors nor their noise.

    The result has orthonormal rows, with shape (nullity, active_count). It is None if there is no
    such direction, or if it is too costly to find. A fit orthogonal to it has minimum norm.
    """
    scaled, regressors = problem.scaled, problem.regressors
    active_count = len(regressors.center)
    if noise is None:
        penalty = PenaltyMatrix.from_ridge(0, active_count)
    else:
        penalty = noise.compute_penalty(scaled).select_features(scaled.active)
    if ridge or not regressors.x.is_factorizable or penalty.has_positive_diagonal_term:
        return None
    design = _build_weighted_design(problem, regressors.weights)
    matrix = design.expand_to_all_features(design.matrix.T).T
    if penalty.diagonal.any():
        penalty_root = penalty.scale_by(scaled.row_count).compute_root()
        matrix = np.vstack([matrix, penalty_root])
    basis = compute_basis(matrix, scaled.tolerance)
    if basis.right is None or basis.rank == active_count:
        return None
    return compute_orthogonal_complement(basis.right).T


def compute_quadratic_penalty(
    problem: GlmProblem, noise: Noise | None, parameters: Vector
) -> PenaltyMatrix:
    """Return the P for which `noise` adds about b'P b to the mean deviance near `parameters`."""
    scaled = problem.scaled
    if noise is None:
        return PenaltyMatrix.from_ridge(0, scaled.feature_count)
    predictors = problem.compute_predictors(parameters)
    curvatures = problem.family.compute_loss(predictors, problem.y).curvature
    variance = noise.select_active_features(scaled).compute_variance()
    penalty, expand = (
        compute_noise_penalty(problem, variance, curvatures),
        scaled.expand_to_all_features,
    )
    remainder, root = penalty.split_low_rank()
    if remainder.is_diagonal:
        return PenaltyMatrix.from_root(expand(root.T).T, expand(remainder.diagonal))
    return PenaltyMatrix.from_matrix(expand(expand(penalty.to_dense()).T))


def compute_df(problem: GlmProblem, noise: Noise | None, ridge: float, parameters: Vector) -> float:
    """Return the df of the weighted least-squares fit that matches `parameters` to second order."""
    predictors = problem.compute_predictors(parameters)
    curvatures = problem.family.compute_loss(predictors, problem.y).curvature
    working_weights = problem.regressors.weights * np.maximum(curvatures, _MIN_DF_CURVATURE)
    penalty = compute_quadratic_penalty(problem, noise, parameters).add_diagonal(ridge)
    penalty = penalty.select_features(problem.scaled.active).scale_by(1 / working_weights.sum())
    return float(solve_least_squares(_build_weighted_design(problem, working_weights), penalty).df)


def _build_weighted_design(problem: GlmProblem, weights: Vector) -> Design:
    """Return the least-squares design of the regressors under `weights`, with a zero target."""
    summary = summarize_rows(Rows(problem.regressors.x, np.zeros((len(weights), 1)), weights))
    return Design.from_summary(summary, "none", problem.scaled.intercept)
