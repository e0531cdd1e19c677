"""The arguments with which other libraries reproduce a fit on the scaled features."""

from typing import Any

import numpy as np

from noiseridge.core.data.design import Design
from noiseridge.core.noise.penalty import PenaltyMatrix, find_common_value

type Arguments = dict[str, Any]


def translate_penalty(design: Design, penalty: PenaltyMatrix) -> dict[str, Arguments]:
    """Return the arguments by library name, for each library that can express `penalty`."""
    if not (penalty.select_features(design.active).is_diagonal and design.active.any()):
        return {}
    translations = {
        "sklearn": _translate_to_sklearn(design, penalty),
        "glmnet": _translate_to_glmnet(design, penalty),
        "mass": _translate_to_mass(design, penalty),
        "statsmodels": _translate_to_statsmodels(design, penalty),
        "sgd": _translate_to_sgd(design, penalty),
    }
    return {library: arguments for library, arguments in translations.items() if arguments}


def _translate_to_sklearn(design: Design, penalty: PenaltyMatrix) -> Arguments | None:
    """Return the arguments of `Ridge`. Unequal penalties are expressed by rescaling columns."""
    strength = penalty.get_ridge_strength(design.active)
    if strength is not None:
        alpha, divisors = design.row_count * strength, None
    elif penalty.diagonal[design.active].all():
        alpha = design.row_count
        divisors = np.sqrt(np.where(design.active, penalty.diagonal, 1))
    else:
        return None
    return {"alpha": alpha, "fit_intercept": design.intercept, "column_divisors": divisors}


def _translate_to_glmnet(design: Design, penalty: PenaltyMatrix) -> Arguments | None:
    """Return the arguments of `glmnet`.

    glmnet divides y by its standard deviation, rescales the penalty factors to mean 1, drops
    constant features, and requires at least two features.
    """
    target_scale = float(np.linalg.norm(design.response) / np.sqrt(design.row_count))
    has_active_constant = not design.variances[design.active].all()
    if design.feature_count < 2 or target_scale == 0 or has_active_constant:
        return None
    factors = penalty.diagonal if penalty.diagonal.any() else np.ones(design.feature_count)
    return {
        "alpha": 0,
        "lambda": float(penalty.diagonal.mean()) * target_scale,
        "penalty_factor": factors,
        "standardize": False,
        "intercept": design.intercept,
    }


def _translate_to_mass(design: Design, penalty: PenaltyMatrix) -> Arguments | None:
    """Return the arguments of `lm.ridge`.

    It always standardizes, so the penalty must be proportional to the regressors' mean squares.
    """
    if not (design.active.all() and design.summary.has_equal_weights):
        return None
    strength = find_common_value(penalty.diagonal / design.regressor_mean_squares)
    return None if strength is None else {"lambda": design.row_count * strength}


def _translate_to_statsmodels(design: Design, penalty: PenaltyMatrix) -> Arguments | None:
    """Return the arguments of `fit_regularized`.

    With a vector of penalties, its solver is incorrect on wide data and fails on a singular system.
    """
    alpha = np.r_[0.0, penalty.diagonal] if design.intercept else penalty.diagonal.copy()
    is_singular = not penalty.diagonal[~design.active].all()
    if len(alpha) > design.row_count or is_singular:
        return None
    return {"alpha": alpha, "L1_wt": 0}


def _translate_to_sgd(design: Design, penalty: PenaltyMatrix) -> Arguments | None:
    """Return the weight decay for gradient descent on the mean squared error."""
    strength = penalty.get_ridge_strength(design.active)
    return None if strength is None else {"weight_decay": 2 * strength}
