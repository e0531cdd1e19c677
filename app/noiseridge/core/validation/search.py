"""Grid search over the strength of a penalty, and the rules that select one strength."""

from collections.abc import Callable
from typing import Literal

import numpy as np
from numpy.polynomial import Chebyshev

from noiseridge.core.numerics.arrays import Matrix, Vector
from noiseridge.core.validation.folds import ValidationScores

DEFAULT_GRID_SIZE = 100
ALL_TARGETS = slice(None)

# The default grid extends beyond the half-shrinkage strengths by the first factor, and beyond the
# estimated minimum by the second. It never extends beyond the former by more than the third.
_SHRINKAGE_RANGE_FACTOR = 300
_ESTIMATE_RANGE_FACTOR = 30
_MAX_RANGE_FACTOR = 1e9
_ESTIMATE_GRID_SIZE = 200

_MAX_REFINEMENT_COUNT = 4
_REFINEMENT_GRID_SIZE = 17
_FINE_POINT_COUNT = 15
_COARSE_POINT_COUNT = 13

# A `type` statement would make pydantic add a named schema to the OpenAPI document.
SelectionRule = Literal["best", "one_standard_error"]
# A scorer maps strengths and a slice of the targets to their scores.
type Scorer = Callable[[Vector, slice], ValidationScores]


def select_strength_indices(
    strengths: Vector, scores: ValidationScores, rule: SelectionRule
) -> np.ndarray:
    """Return the index in `strengths` that `rule` selects for each target.

    "best" selects the minimum error. "one_standard_error" selects the largest strength whose error
    is within one standard error of the minimum.
    """
    best_indices = _find_minimum_indices(scores.errors)
    if rule == "best":
        return best_indices
    minima = best_indices, np.arange(len(best_indices))
    thresholds = scores.errors[minima] + np.nan_to_num(scores.standard_errors[minima])
    eligible_strengths = np.where(scores.errors <= thresholds, strengths[:, None], -1)
    return np.where(np.isfinite(thresholds), np.argmax(eligible_strengths, axis=0), best_indices)


def scan_strengths(
    half_shrinkage_strengths: tuple[float, float],
    scorer: Scorer,
    estimate_errors: Callable[[Vector], Matrix],
) -> tuple[Vector, ValidationScores]:
    """Return a geometric grid from almost no shrinkage to almost full shrinkage, and its scores.

    `half_shrinkage_strengths` are those that halve the last and the first component.
    `estimate_errors` is a cheap approximation of `scorer`, which shows whether the minimum lies
    outside the default range. If a minimum is still at an end of the grid, that end is extended.
    """
    weakest, strongest = half_shrinkage_strengths
    min_strength, max_strength = weakest * (1 / _MAX_RANGE_FACTOR), strongest * _MAX_RANGE_FACTOR
    wide_grid = np.geomspace(min_strength, max_strength, _ESTIMATE_GRID_SIZE)
    estimates = wide_grid[_find_minimum_indices(estimate_errors(wide_grid))]
    lower = min(weakest / _SHRINKAGE_RANGE_FACTOR, estimates.min() / _ESTIMATE_RANGE_FACTOR)
    upper = max(strongest * _SHRINKAGE_RANGE_FACTOR, estimates.max() * _ESTIMATE_RANGE_FACTOR)
    lower, upper = np.clip((lower, upper), min_strength, max_strength)
    strengths = np.geomspace(lower, upper, DEFAULT_GRID_SIZE)
    scores = scorer(strengths, ALL_TARGETS)

    best_indices = _find_minimum_indices(scores.errors)
    extended_lower = min_strength if (best_indices == 0).any() else lower
    extended_upper = max_strength if (best_indices == DEFAULT_GRID_SIZE - 1).any() else upper
    if (extended_lower, extended_upper) == (lower, upper):
        return strengths, scores
    strengths = np.geomspace(extended_lower, extended_upper, DEFAULT_GRID_SIZE)
    return strengths, scorer(strengths, ALL_TARGETS)


def refine_strength(
    strengths: Vector, errors: Vector, compute_errors: Callable[[Vector], Vector], digit_count: int
) -> tuple[float, float]:
    """Return the strength of minimum error, which may lie between grid points, and that error.

    The error is analytic in log strength, so polynomial interpolation usually gives it to
    `digit_count` digits without another pass over the rows. If interpolants of two degrees
    disagree, `compute_errors` is called on a finer grid around the minimum.
    """
    for _ in range(_MAX_REFINEMENT_COUNT):
        best_index = int(_find_minimum_indices(errors))
        if best_index in (0, len(errors) - 1) or not np.isfinite(errors).all():
            break
        log_ratios = np.log(strengths / strengths[best_index])
        fine = _fit_interpolant(log_ratios, errors, best_index, _FINE_POINT_COUNT)
        coarse = _fit_interpolant(log_ratios, errors, best_index, _COARSE_POINT_COUNT)
        roots = fine.deriv().roots()
        lower, upper = log_ratios[best_index - 1], log_ratios[best_index + 1]
        is_bracketed = (roots.imag == 0) & (lower < roots.real) & (roots.real < upper)
        minimizer = min([0.0, *roots[is_bracketed].real], key=fine)
        min_error = fine(minimizer)
        if abs(min_error - coarse(minimizer)) <= 10.0**-digit_count * min_error:
            strength = strengths[best_index] * np.exp(minimizer)
            return float(strength), float(min(min_error, errors[best_index]))
        strengths = np.geomspace(
            strengths[best_index - 1], strengths[best_index + 1], _REFINEMENT_GRID_SIZE
        )
        errors = compute_errors(strengths)
    best_index = int(_find_minimum_indices(errors))
    return float(strengths[best_index]), float(errors[best_index])


def _find_minimum_indices(errors: Matrix) -> np.ndarray:
    """Return the index of the minimum along the first axis of `errors`, ignoring NaN."""
    indices: np.ndarray = np.argmin(np.nan_to_num(errors, nan=np.inf), axis=0)
    return indices


def _fit_interpolant(x: Vector, y: Vector, center_index: int, point_count: int) -> Chebyshev:
    """Return the polynomial through the `point_count` consecutive points around `center_index`."""
    start = min(max(center_index - point_count // 2, 0), len(x) - point_count)
    window = slice(start, start + point_count)
    return Chebyshev.fit(x[window], y[window], point_count - 1)
