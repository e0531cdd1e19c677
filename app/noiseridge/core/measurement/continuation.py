"""The root of the nonlinear estimating equations, by continuation from the naive fit."""

from dataclasses import replace

import numpy as np

from noiseridge.core.errors import ExcessiveErrorVarianceError
from noiseridge.core.measurement.equations import EstimatingEquations, Linearization
from noiseridge.core.numerics.arrays import Matrix, Vector

# The first increment of the error scale, as a fraction of its upper bound.
_INITIAL_INCREMENT_FRACTION = 0.3
_INCREMENT_GROWTH = 1.5
_INCREMENT_REDUCTION = 3
# The path of roots has ended when an increment of this fraction of the error scale fails.
_MIN_RELATIVE_INCREMENT = 0.003
_MIN_REFERENCE_SCALE = 0.01

# The length of a Newton step is the root mean square change of the linear predictor.
_MAX_NEWTON_ITERATIONS = 12
_MAX_FIRST_STEP_LENGTH = 1.0
_MAX_STEP_LENGTH_RATIO = 0.6
_STEP_LENGTH_TOLERANCE = 1e-7


def solve_by_continuation(
    equations: EstimatingEquations, naive_theta: Vector, max_error_scale: float
) -> Vector:
    """Return the root at error scale 1, by tracking it from `naive_theta`, the root at scale 0.

    The equations have other roots, but this one is the consistent estimator. `max_error_scale` is
    the scale at which the error would account for all the variance in some direction.
    """
    theta, error_scale = naive_theta, 0.0
    increment = min(1.0, _INITIAL_INCREMENT_FRACTION * max_error_scale)
    while error_scale < 1:
        trial_scale = min(error_scale + increment, 1.0)
        root = _solve_newton(replace(equations, error_scale=trial_scale), theta)
        if root is not None:
            theta, error_scale = root, trial_scale
            increment *= _INCREMENT_GROWTH
        else:
            increment = (trial_scale - error_scale) / _INCREMENT_REDUCTION
            if increment < _MIN_RELATIVE_INCREMENT * max(error_scale, _MIN_REFERENCE_SCALE):
                raise ExcessiveErrorVarianceError(error_scale)
    return theta


def invert_jacobian(linearization: Linearization) -> Matrix | None:
    """Return the inverse Jacobian, or None if it is not finite or its determinant is not positive.

    The determinant changes sign at a turning point of the path of roots.
    """
    scales = np.sqrt(np.diag(linearization.information))
    equilibrated = linearization.jacobian / scales / scales[:, None]
    if not np.isfinite(equilibrated).all() or np.linalg.slogdet(equilibrated).sign <= 0:
        return None
    inverse: Matrix = np.linalg.inv(equilibrated) / scales / scales[:, None]
    return inverse


def _solve_newton(equations: EstimatingEquations, start: Vector) -> Vector | None:
    """Return the root near `start`, or None unless the steps contract as they do near a root."""
    design, theta, max_length = equations.design, start.copy(), _MAX_FIRST_STEP_LENGTH
    for _ in range(_MAX_NEWTON_ITERATIONS):
        with np.errstate(all="ignore"):
            linearization = equations.compute_linearization(theta)
            inverse_jacobian = invert_jacobian(linearization)
        if inverse_jacobian is None:
            return None
        step, information = inverse_jacobian @ linearization.score, linearization.information
        total_weight = information[0, 0] if design.intercept else design.row_count
        length = np.sqrt(abs(float(step @ information @ step)) / total_weight)
        if not length <= max_length:  # This form also rejects NaN.
            return None
        theta += step
        max_length = _MAX_STEP_LENGTH_RATIO * length
        if length < _STEP_LENGTH_TOLERANCE:
            return theta
    return None
