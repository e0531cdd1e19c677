"""Named tolerances for the iterative solver and for the quadrature of the expected loss."""

from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True)
class SolverTolerance:
    """The required accuracy of a fit, and the work that may be spent on it.

    Attributes:
        error_exponent: An expected loss may have an error of exp(-error_exponent).
        step_size: The solver may stop when a step changes the linear predictors by at most this.
        complex_dtype: The dtype in which the quadrature evaluates characteristic functions.
        max_iteration_count: The solver reports failure when it reaches this iteration.
        max_predictor_drift: The Hessian is recomputed after a linear predictor changes by this
            much. A change of 1 changes the row's curvature by a factor of up to e.
        min_postponing_step: A stale Hessian is kept after a shrinking step that exceeds this.
        score_change: A fit to a fold stops only when a step changes its validation score by less
            than this fraction. Scores must be accurate to 1%, and under noise a step may cover
            only part of the remaining distance.
        residual_tolerance: Conjugate gradients stop when the preconditioned residual of a step has
            decreased by this factor. An accurate step is worthwhile if the loss is expensive.
    """

    error_exponent: float
    step_size: float
    complex_dtype: type
    max_iteration_count: int
    max_predictor_drift: float = 1.0
    min_postponing_step: float = np.inf
    score_change: float = 0.002
    residual_tolerance: float = 0.02


# Every fit that is returned to the user has this tolerance.
STRICT_TOLERANCE = SolverTolerance(
    error_exponent=25,
    step_size=1e-8,
    complex_dtype=np.complex128,
    max_iteration_count=2000,
    min_postponing_step=0.08,
)
# Cross-validation scores need two digits, and a warm start needs no more. If such a fit takes many
# iterations, rounding error has stalled it, and the caller should repeat it with STRICT_TOLERANCE.
LOOSE_SINGLE_TOLERANCE = SolverTolerance(
    error_exponent=12, step_size=0.03, complex_dtype=np.complex64, max_iteration_count=30
)
# This is for the same uses, where single precision cannot resolve a very small or very steep loss.
LOOSE_DOUBLE_TOLERANCE = SolverTolerance(
    error_exponent=25, step_size=0.03, complex_dtype=np.complex128, max_iteration_count=30
)
# Without noise, the steps are Newton steps. If a ridge penalty also rules out divergence, the last
# one can be much larger.
NEWTON_TOLERANCE = replace(
    LOOSE_DOUBLE_TOLERANCE, step_size=0.3, max_predictor_drift=3, residual_tolerance=0.2
)
# The normal approximation of dropout only ranks levels, and its own error is a few percent.
SCREENING_TOLERANCE = replace(
    LOOSE_SINGLE_TOLERANCE,
    step_size=0.3,
    max_predictor_drift=10,
    score_change=0.01,
    residual_tolerance=0.2,
)
