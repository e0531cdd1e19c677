"""Grid search over the strength of a penalty, and the rules that select one strength."""

import math
from collections.abc import Callable
from functools import cache
from typing import Literal

import numpy as np
from numpy.polynomial import Polynomial
from numpy.polynomial.chebyshev import chebder, chebvander

from noiseridge.core.numerics.arrays import Matrix, Vector
from noiseridge.core.numerics.parallel import map_in_parallel
from noiseridge.core.validation.folds import ValidationScores

DEFAULT_GRID_SIZE = 100
ALL_TARGETS = slice(None)

# The default grid extends beyond the half-shrinkage strengths by the first factor, and beyond the
# estimated minimum by the second. It never extends beyond the former by more than the third.
_SHRINKAGE_RANGE_FACTOR = 300
_ESTIMATE_RANGE_FACTOR = 30
_MAX_RANGE_FACTOR = 1e9

_MAX_REFINEMENT_COUNT = 4
_INTERPOLATED_POINT_COUNT = 15

_MAX_EVALUATION_COUNT = 20
# A search by decades stops after a step of this many decades. The remaining error is much smaller.
_STEP_TOLERANCE = 1e-4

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
    wide_grid = np.geomspace(min_strength, max_strength, 2 * DEFAULT_GRID_SIZE)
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

    `strengths` is geometric. The error is analytic in log strength, so polynomial interpolation
    usually gives it to `digit_count` digits without another pass over the rows. If interpolants of
    two degrees disagree, `compute_errors` is called on a finer grid around the minimum.
    """
    for _ in range(_MAX_REFINEMENT_COUNT):
        best_index = int(_find_minimum_indices(errors))
        if best_index in (0, len(errors) - 1) or not np.isfinite(errors).all():
            break
        position, min_error = _minimize_interpolant(errors, best_index, _INTERPOLATED_POINT_COUNT)
        _, coarse_error = _minimize_interpolant(errors, best_index, _INTERPOLATED_POINT_COUNT - 2)
        if abs(min_error - coarse_error) <= 10.0**-digit_count * min_error:
            ratio = (strengths[1] / strengths[0]) ** (position - best_index)
            return float(strengths[best_index] * ratio), float(min(min_error, errors[best_index]))
        strengths = np.geomspace(
            strengths[best_index - 1], strengths[best_index + 1], _INTERPOLATED_POINT_COUNT + 2
        )
        errors = compute_errors(strengths)
    best_index = int(_find_minimum_indices(errors))
    return float(strengths[best_index]), float(errors[best_index])


def search_decades(
    compute_error: Callable[[float], float], scales: Vector
) -> tuple[Vector, Vector] | None:
    """Return a grid of powers of ten, and the strength of minimum error with shape (1,).

    This is for an expensive `compute_error`. The grid starts a decade beyond all `scales`, and
    extends until its minimum is interior. Return None if an error is NaN, or if there is no
    minimum after _MAX_EVALUATION_COUNT of them.
    """
    grid = list(
        range(math.floor(math.log10(scales.min())) - 1, math.ceil(math.log10(scales.max())) + 2)
    )
    if len(grid) > _MAX_EVALUATION_COUNT:
        return None
    grid_errors = map_in_parallel(compute_error, (10.0**exponent for exponent in grid))
    errors: dict[float, float] = dict(zip(grid, grid_errors, strict=True))
    for _ in range(_MAX_EVALUATION_COUNT - len(grid)):
        if np.isnan(list(errors.values())).any():
            break
        best = min(errors, key=errors.__getitem__)
        if best in (min(grid), max(grid)):
            exponent: float = max(grid) + 1 if best == max(grid) else min(grid) - 1
            grid.append(int(exponent))
        else:
            points = sorted(errors, key=lambda point: abs(point - best))[:5]
            differences = [errors[point] - errors[best] for point in points]
            roots = Polynomial.fit(points, differences, len(points) - 1).deriv().roots()
            if not (distances := np.abs(roots - best)).min(initial=1) < 1:
                break  # The errors are flat, to within their rounding.
            exponent = float(roots[distances.argmin()].real)
        errors[exponent] = compute_error(10.0**exponent)
        # The first step can be small by coincidence.
        is_converged = abs(exponent - best) < _STEP_TOLERANCE and len(errors) > len(grid) + 1
        if is_converged and not np.isnan(errors[exponent]):
            return np.array([10.0**value for value in sorted(grid)]), np.array([10.0**exponent])
    return None


def _find_minimum_indices(errors: Matrix) -> np.ndarray:
    """Return the index of the minimum along the first axis of `errors`, ignoring NaN."""
    indices: np.ndarray = np.fmin(errors, np.inf).argmin(axis=0)
    return indices


def _minimize_interpolant(errors: Vector, best_index: int, point_count: int) -> tuple[float, float]:
    """Return the fractional index of the minimum next to `best_index`, and its error.

    The interpolant is the polynomial through `point_count` consecutive `errors`.
    """
    start = min(max(best_index - point_count // 2, 0), len(errors) - point_count)
    differences = errors[start : start + point_count] - errors[best_index]
    series, spacing = _build_interpolation(point_count) @ differences, 2 / (point_count - 1)
    point = center = (best_index - start) * spacing - 1
    lower, upper = max(center - spacing, -1), min(center + spacing, 1)
    for _ in range(point_count):  # Newton's method takes about four steps.
        value, slope, curvature = series @ np.cos(np.arange(point_count) * math.acos(point))
        if not abs(slope) < curvature * spacing or abs(slope) < 1e-10 * curvature:
            break
        point = min(max(point - slope / curvature, lower), upper)
    return start + (point + 1) / spacing, errors[best_index] + value


@cache
def _build_interpolation(point_count: int) -> Matrix:
    """Return the matrices that give the Chebyshev series of an interpolant and two derivatives.

    They apply to values at evenly spaced points from -1 to 1.
    """
    series = np.linalg.inv(chebvander(np.linspace(-1, 1, point_count), point_count - 1))
    return np.array([np.pad(chebder(series, order), ((0, order), (0, 0))) for order in range(3)])
