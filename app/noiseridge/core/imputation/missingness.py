"""The test of whether a value's absence predicts the target, beyond the other values of its row."""

from dataclasses import replace

import numpy as np
lazy from scipy.special import betainc

from noiseridge.core.data.dataset import Rows
from noiseridge.core.data.design import Design
from noiseridge.core.data.reduction import check_range
from noiseridge.core.data.summary import summarize_rows
from noiseridge.core.linear.solvers import solve_least_squares
from noiseridge.core.noise.penalty import PenaltyMatrix
from noiseridge.core.numerics.arrays import Mask

# A column is tested if it is missing, and also observed, in at least this many rows.
_MIN_ROW_COUNT = 5
# This is the probability that any column is selected by chance. A needless indicator can cost
# much: on spectra, one for every column doubled the error.
_SIGNIFICANCE_LEVEL = 0.01
_MAX_TESTED_CLASS_COUNT = 16


def find_informative_missingness(rows: Rows, missing: Mask, has_classes: bool) -> Mask:
    """Return which columns of `missing` correlate with the residuals of a ridge fit to `rows`.

    `rows` are imputed. With `has_classes`, the most frequent classes are the targets of the fit.
    """
    missing_counts = missing.sum(axis=0)
    is_selected: Mask = np.minimum(missing_counts, len(rows) - missing_counts) >= _MIN_ROW_COUNT
    if not is_selected.any():
        return is_selected
    if has_classes:
        classes, counts = np.unique_counts(rows.y)
        rows = replace(
            rows, y=1.0 * (rows.y == classes[np.argsort(-counts)][:_MAX_TESTED_CLASS_COUNT])
        )
    summary = summarize_rows(rows)
    check_range(summary)
    design = Design.from_summary(summary, "standardize_continuous", intercept=True)
    penalty = PenaltyMatrix.from_ridge(1 / len(rows), design.feature_count)
    predictions = design.make_row_projector(solve_least_squares(design, penalty).coefficients)(rows)
    residuals = design.center_targets(rows) - predictions

    weights = design.normalize_weights(rows) / len(rows)
    indicators = missing[:, is_selected] - weights @ missing[:, is_selected]
    variances = np.outer(weights @ indicators**2, weights @ residuals**2)
    r_squared = (indicators.T * weights @ residuals) ** 2 / np.where(variances, variances, np.inf)
    degrees_of_freedom = 1 / (weights @ weights) - 2
    p_values = betainc(degrees_of_freedom / 2, 0.5, np.maximum(1 - r_squared, 0))
    is_selected[is_selected] = (p_values < _SIGNIFICANCE_LEVEL / p_values.size).any(axis=1)
    return is_selected
