"""Detection of separation, under which a maximum likelihood fit diverges.

Data is separable if some direction in parameter space keeps decreasing the loss of some rows, and
increases the loss of none.
"""

import numpy as np
lazy from scipy.optimize import linprog

from noiseridge.core.glm.problem import GlmProblem
from noiseridge.core.numerics.arrays import Mask, Vector
from noiseridge.core.numerics.linalg import compute_column_norms

_MAX_LINEAR_PROGRAM_ELEMENT_COUNT = 10**6
_LINEAR_PROGRAM_TIMEOUT_SECONDS = 10
# A separating direction needs this total margin, on columns with a root mean square of 1.
_MIN_TOTAL_MARGIN = 1e-4
# A row may violate its constraint by this much, as rounding error.
_RELATIVE_TOLERANCE = 1e-9
_ABSOLUTE_TOLERANCE = 1e-13


def is_separable(problem: GlmProblem, candidate: Vector) -> bool:
    """Return True if a separating direction is found. False does not prove that there is none.

    The parameter vector `candidate` is tried first, then a linear program if the data is small.
    """
    x, signs = problem.regressors.x, problem.family.get_divergence_signs(problem.y)
    if (signs * problem.compute_predictors(candidate) > 0).all():
        return True
    if x.shape[0] * x.shape[1] > _MAX_LINEAR_PROGRAM_ELEMENT_COUNT or not signs.any():
        return False
    design = np.column_stack([np.ones((len(signs), problem.scaled.intercept_count)), x.to_dense()])
    design *= np.sqrt(len(design)) / compute_column_norms(design)
    # Maximize the total margin, with no negative margin and no change in rows that cannot diverge.
    signed_rows = (design * signs[:, None])[signs != 0]
    fixed_rows = design[signs == 0]
    solution = linprog(
        -signed_rows.sum(axis=0),
        A_ub=-signed_rows,
        b_ub=np.zeros(len(signed_rows)),
        A_eq=fixed_rows,
        b_eq=np.zeros(len(fixed_rows)),
        bounds=(-1, 1),
        options={"time_limit": _LINEAR_PROGRAM_TIMEOUT_SECONDS},
    )
    if not solution.success or solution.x is None:
        return False
    # An outlier makes the rest of its column so small that linprog's feasibility tolerance would
    # accept a wrong direction. So each constraint is verified relative to its own row.
    predictor_changes = design @ solution.x
    tolerances = _RELATIVE_TOLERANCE * (np.abs(design) @ np.abs(solution.x)) + _ABSOLUTE_TOLERANCE
    margins = signs * predictor_changes
    violations = np.where(signs == 0, np.abs(predictor_changes), -margins)
    return bool(margins.sum() > _MIN_TOTAL_MARGIN and (violations <= tolerances).all())


def find_separating_features(problem: GlmProblem) -> Mask:
    """Return the mask, over the active features, of those that separate the data individually.

    Wherever such a feature is nonzero, its sign determines the outcome. Dropout preserves that
    property, so it cannot bound the feature's coefficient.
    """
    elements = problem.regressors.elements
    signs = problem.family.get_divergence_signs(problem.y)
    zero_thresholds = problem.scaled.tolerance / np.sqrt(problem.scaled.row_count)

    def is_separating(coefficient_sign: int) -> Mask:
        violations = [
            np.maximum(np.abs(block.z) - zero_thresholds[block.feature_indices], 0)
            * (coefficient_sign * signs[block.rows] * block.z <= 0)
            for block in elements.blocks
        ]
        has_no_violation: Mask = elements.sum_by_feature(violations) == 0
        return has_no_violation

    return is_separating(1) | is_separating(-1)
