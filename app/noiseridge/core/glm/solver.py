"""Minimize a GLM's mean loss plus a ridge penalty with preconditioned L-BFGS.

The parameters are one vector: the intercept, then the coefficients b. Each row has the linear
predictor t = intercept + x @ b. The function that is minimized is

    objective(parameters).value + ridge * |b|² / 2.

For a softmax model, the parameters and the predictors have a column for each class. All inner
products here run over every element, so the same code serves both shapes.

Each iteration does the following:

1. Compute a quasi-Newton step, which is to be subtracted from the parameters. L-BFGS starts from
   the objective's approximate Hessian, and corrects it with the most recent secant pairs.
2. Stop if that step would change the linear predictors by less than the tolerance.
3. Shorten the step by backtracking until the penalized loss decreases, and take it.
4. Record the new secant pair. Recompute the Hessian at a fixed interval, and when the linear
   predictors have changed enough to make it stale. A factorization is postponed while the steps
   are large and shrinking, since it would soon be stale too. Without noise the Hessian is exact, so
   an iteration with a new Hessian and no secant pairs is a Newton iteration. Under noise it omits
   small cross terms, for which the secant pairs compensate.

Convergence is tested on the step and not on the gradient. If the classes are separable, there is
no minimum: the coefficients diverge, and the gradient tends to zero while the Newton step does not.

A row's curvature is the second derivative of its loss in t. `problem.null_curvature` is that of
the null model, which has only an intercept, and is the reference scale for curvatures here.
"""

from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from noiseridge.core.costs import raise_if_cancelled
from noiseridge.core.glm.hessian import InverseHessian
from noiseridge.core.glm.objectives import Hessian, LossEvaluation, Objective
from noiseridge.core.glm.problem import GlmProblem
from noiseridge.core.glm.tolerances import STRICT_TOLERANCE, SolverTolerance
from noiseridge.core.numerics.arrays import Matrix, Vector

# Without a ridge penalty a minimum may not exist, so the solver reports failure much earlier.
_MAX_ITERATION_COUNT_WITHOUT_RIDGE = 150
# Rounding error can keep the step just above the strict tolerance, so that the solver stalls. A
# step of at most this size counts as converged if the line search fails, or after this many
# such iterations.
_STALLED_STEP_SIZE = 100 * STRICT_TOLERANCE.step_size
_MAX_STALLED_ITERATION_COUNT = 50
# With a ridge penalty a minimum exists, but the loss can be flat around it to within its numerical
# error. If the line search fails, a step that promises a relative decrease of about the square of
# this counts as converged.
_UNRESOLVED_STEP_SIZE = 1e-4

_MAX_SECANT_PAIR_COUNT = 10
_HESSIAN_REFRESH_INTERVAL = 8  # The unit is iterations.
# A step counts as shrinking if it is below this fraction of the previous one.
_MAX_STEP_RATIO = 0.8
# An earlier fit's Hessian is reused if no row's curvature has changed by a factor of over e.
_MAX_REUSED_DRIFT = 1
# Beyond ±25 a logistic row's curvature is below exp(-25), about 1e-11, so its drift matters less.
_SATURATED_PREDICTOR = 25
# A row is saturated (its fitted mean is almost at a bound) below this fraction of null_curvature.
_SATURATED_CURVATURE_FRACTION = 1e-8

# The line search starts with a step whose `_StepSize.maximum` is at most this.
_MAX_INITIAL_STEP_SIZE = 4
_MAX_LINE_SEARCH_TRIAL_COUNT = 12
_BACKTRACKING_DIVISOR = 3
# This is c2 of the strong Wolfe conditions, with its usual value for quasi-Newton methods.
_WOLFE_SLOPE_FRACTION = 0.9


# A Hessian, and the linear predictors at which it was computed.
type HessianState = tuple[Hessian, Vector]


class SolverResult(NamedTuple):
    """The minimizer if `converged` is true, and otherwise the last iterate."""

    parameters: Vector
    converged: bool
    hessian_state: HessianState | None = None


# The changes in the parameters and in the gradient over one iteration: s and y in L-BFGS.
type _SecantPair = tuple[Vector, Vector]
# The parameters, their linear predictors, and the loss there.
type _Iterate = tuple[Vector, Vector, LossEvaluation]


class _StepSize(NamedTuple):
    """Two dimensionless measures of the change that a step makes in the linear predictors.

    Attributes:
        maximum: The largest change in any row, relative to 1 + |t| for that row.
        root_mean_square: The mean is weighted by curvature, so it ignores saturated rows.
    """

    maximum: float
    root_mean_square: float


# A trial step may overflow. The line search rejects it, since comparisons with NaN are false.
@np.errstate(all="ignore")
def minimize_objective(
    problem: GlmProblem,
    objective: Objective,
    start: Vector,
    tolerance: SolverTolerance,
    ridge: float = 0.0,
    null_space: Matrix | None = None,
    is_change_negligible: Callable[[Vector, Vector], bool] = lambda before, after: True,
    hessian_state: HessianState | None = None,
) -> SolverResult:
    """Return the parameters that minimize `objective` plus the ridge penalty, if they exist.

    Args:
        problem: The rows and the family, which give the scale on which steps are measured.
        objective: Maps parameters to the mean loss, its gradient and its approximate Hessian.
        start: The initial parameters, with the shape of `problem.get_null_parameters()`.
        tolerance: The step size at which to stop, and the iteration limit.
        ridge: The lambda of the ridge penalty. The intercept is not penalized.
        null_space: Orthonormal rows that span the coefficient directions in which the objective
            is constant, or None. Steps are orthogonal to them.
        is_change_negligible: An extra stopping condition for a loose `tolerance`. It receives the
            parameters before and after the step. A step within STRICT_TOLERANCE overrides it.
        hessian_state: That of a fit of the same `objective` with another positive `ridge`.
    """
    # Without a ridge penalty, saturated rows are left out of the Hessian. If only they constrain
    # some direction, then the fit is diverging in it, and the singular Hessian ends the loop.
    min_curvature = 0.0 if ridge else _SATURATED_CURVATURE_FRACTION * problem.null_curvature
    max_iteration_count = tolerance.max_iteration_count
    if not ridge:
        max_iteration_count = min(max_iteration_count, _MAX_ITERATION_COUNT_WITHOUT_RIDGE)

    def invert_hessian(hessian: Hessian) -> InverseHessian | None:
        return hessian.build_inverse(ridge, null_space, tolerance.residual_tolerance)

    parameters, predictors = start, problem.compute_predictors(start)
    loss = objective(parameters, predictors)
    if not (hessian_state and _measure_drift(predictors, hessian_state[1]) <= _MAX_REUSED_DRIFT):
        hessian_state = loss.compute_hessian(min_curvature), predictors
    inverse_hessian = invert_hessian(hessian_state[0])
    secant_pairs: deque[_SecantPair] = deque(maxlen=_MAX_SECANT_PAIR_COUNT)
    stalled_iteration_count, hessian_iteration, previous_size = 0, 0, np.inf

    for iteration in range(1, max_iteration_count):
        raise_if_cancelled()
        if inverse_hessian is None:  # The Hessian is singular or not finite.
            break

        # 1. Compute the step.
        gradient = _compute_penalized_gradient(parameters, loss, ridge)
        step = _compute_lbfgs_step(inverse_hessian, secant_pairs, gradient)
        changes = problem.compute_predictors(step)

        # 2. Test for convergence.
        step_size = _measure_step(problem, predictors, changes, np.vdot(gradient, step))
        overall_size = max(step_size.maximum, step_size.root_mean_square)
        if overall_size <= STRICT_TOLERANCE.step_size or (
            overall_size <= tolerance.step_size
            and is_change_negligible(parameters, parameters - step)
        ):
            return SolverResult(parameters - step, converged=True, hessian_state=hessian_state)
        # A ridge penalty rules out divergence, so changes in saturated rows can then be ignored.
        is_stalled = (step_size.root_mean_square if ridge else overall_size) <= _STALLED_STEP_SIZE
        if is_stalled:
            stalled_iteration_count += 1
        if stalled_iteration_count > _MAX_STALLED_ITERATION_COUNT:
            return SolverResult(parameters, converged=True)

        # 3. Search along the step.
        step_fraction = min(1, _MAX_INITIAL_STEP_SIZE / max(step_size.maximum, 1))
        accepted = _search_line(
            objective,
            (parameters, predictors, loss),
            ridge,
            step,
            changes,
            step_fraction,
            tolerance,
        )
        if accepted is None:
            if not secant_pairs:
                is_unresolved = ridge > 0 and step_size.root_mean_square <= _UNRESOLVED_STEP_SIZE
                return SolverResult(parameters, is_stalled or is_unresolved)
            secant_pairs.clear()  # Retry from the same iterate with the uncorrected Hessian.
            continue

        # 4. Update the secant pairs and the Hessian. A quadratic loss has a constant Hessian.
        parameter_change = accepted[0] - parameters
        parameters, predictors, loss = accepted
        gradient_change = _compute_penalized_gradient(parameters, loss, ridge) - gradient
        size = step_size.root_mean_square
        is_postponed = hessian_state[0].is_precomputed and (
            tolerance.min_postponing_step < size < _MAX_STEP_RATIO * previous_size
        )
        is_hessian_stale = not (is_postponed or problem.family.is_quadratic) and (
            _measure_drift(predictors, hessian_state[1]) > tolerance.max_predictor_drift
        )
        previous_size = size
        if is_hessian_stale:
            secant_pairs.clear()
        elif np.vdot(parameter_change, gradient_change) > 0:  # L-BFGS stays positive definite.
            secant_pairs.append((parameter_change, gradient_change))
        if is_hessian_stale or iteration >= hessian_iteration + _HESSIAN_REFRESH_INTERVAL:
            hessian_state = loss.compute_hessian(min_curvature), predictors
            inverse_hessian, hessian_iteration = invert_hessian(hessian_state[0]), iteration
    return SolverResult(parameters, converged=False)


def _compute_penalized_gradient(parameters: Vector, loss: LossEvaluation, ridge: float) -> Vector:
    """Return the gradient of the loss plus the ridge penalty at `parameters`."""
    gradient = loss.gradient.copy()
    gradient[1:] += ridge * parameters[1:]
    return gradient


def _compute_lbfgs_step(
    inverse_hessian: InverseHessian, secant_pairs: Sequence[_SecantPair], gradient: Vector
) -> Vector:
    """Return the L-BFGS estimate of H⁻¹ `gradient`, by the two-loop recursion.

    `inverse_hessian` is the initial estimate of H⁻¹, and `secant_pairs` is ordered oldest first.
    """
    alphas = []
    for s, y in reversed(secant_pairs):
        alpha = np.vdot(s, gradient) / np.vdot(s, y)
        gradient = gradient - alpha * y
        alphas.append(alpha)
    step = inverse_hessian(gradient)
    for (s, y), alpha in zip(secant_pairs, reversed(alphas), strict=True):
        beta = np.vdot(y, step) / np.vdot(s, y)
        step += (alpha - beta) * s
    return step


def _measure_step(
    problem: GlmProblem, predictors: Vector, changes: Vector, squared_decrement: float
) -> _StepSize:
    """Return the size of a step's `changes` in the current linear `predictors`.

    `squared_decrement` is gradient @ step, which equals step' H step. Apart from penalty terms,
    that is the mean over rows of curvature * change².
    """
    scale = _compute_predictor_scale(problem)
    maximum = np.abs(changes / (np.abs(predictors) + scale)).max()
    root_mean_square = np.sqrt(abs(squared_decrement) / problem.null_curvature) / scale
    return _StepSize(float(maximum), float(root_mean_square))


def _compute_predictor_scale(problem: GlmProblem) -> float:
    """Return the unit in which linear predictors are measured.

    A log mean or log odds is dimensionless. In least squares the predictor has the target's units,
    so the unit is the null model's mean absolute residual, or 1 if that is zero.
    """
    if not problem.family.is_quadratic:
        return 1.0
    null_intercept = problem.get_null_parameters()[0]
    return float(np.abs(problem.y - null_intercept).mean()) or 1.0


def _measure_drift(predictors: Vector, hessian_predictors: Vector) -> float:
    """Return the largest change in a linear predictor since the Hessian was computed.

    A row's change is divided by the distance by which both values exceed _SATURATED_PREDICTOR.
    """
    changes = predictors - hessian_predictors
    if max(predictors.max(), -predictors.min()) > _SATURATED_PREDICTOR:
        magnitudes = np.minimum(np.abs(predictors), np.abs(hessian_predictors))
        changes /= np.maximum(1, magnitudes - _SATURATED_PREDICTOR)
    return float(max(changes.max(), -changes.min()))


def _search_line(
    objective: Objective,
    iterate: _Iterate,
    ridge: float,
    step: Vector,
    changes: Vector,
    step_fraction: float,
    tolerance: SolverTolerance,
) -> _Iterate | None:
    """Return the first acceptable iterate along -`step`, or None if none is.

    The first trial subtracts `step_fraction * step`, and each later one is shorter. `changes` are
    the linear predictors of `step`, which spare each trial a pass over the features.
    A trial is acceptable if it decreases the penalized loss. If the change is within the loss's
    numerical error, the slope decides instead: the trial must not be far past the line's minimum.
    """
    parameters, predictors, loss = iterate
    descent_rate = np.vdot(_compute_penalized_gradient(parameters, loss, ridge), step)
    if not descent_rate > 0:  # The direction is not a descent direction, or it contains NaN.
        return None
    loss_error = np.exp(-tolerance.error_exponent) * (1 + abs(loss.value))
    for _ in range(_MAX_LINE_SEARCH_TRIAL_COUNT):
        trial = parameters - step_fraction * step
        trial_predictors = predictors - step_fraction * changes
        trial_loss = objective(trial, trial_predictors)
        # Writing |a|² - |b|² as (a - b) @ (a + b) avoids cancellation.
        penalty_increase = ridge / 2 * np.vdot((trial - parameters)[1:], (trial + parameters)[1:])
        increase = trial_loss.value - loss.value + penalty_increase
        trial_descent_rate = np.vdot(_compute_penalized_gradient(trial, trial_loss, ridge), step)
        is_slope_acceptable = trial_descent_rate >= -_WOLFE_SLOPE_FRACTION * descent_rate
        if increase < -loss_error or (increase < loss_error and is_slope_acceptable):
            return trial, trial_predictors, trial_loss
        step_fraction /= _BACKTRACKING_DIVISOR
    return None
