"""Feature scaling, and the statistics of the scaled features."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from noiseridge.core.numerics.arrays import Mask, Matrix, Vector
from noiseridge.core.numerics.rounding import ARITHMETIC_ROUNDING, TIE_TOLERANCE

# This is not a `type` statement, because pydantic would publish that as a named schema.
Scaling = Literal["none", "center", "standardize", "standardize_continuous", "unit_norm"]
# A fold follows the `ScaledFeatures` of all rows, since a count can be only 0 or 1 within a fold.
type ScalingRule = Scaling | ScaledFeatures

# The relative rounding error of a column that was stored with 15 digits, as in a CSV.
_STORAGE_ROUNDING = 1e-14


@dataclass(frozen=True)
class ScaledFeatures:
    """The scaled features (x - centers) / scales, with their `means` and `variances`.

    `is_centered` marks the features that `scaling` changes, and `active` those that can have a
    nonzero coefficient. `tolerance` has one entry per active feature: a change in its column with
    a smaller norm is rounding error. All other arrays have shape (feature_count,).
    """

    row_count: int
    intercept: bool
    scaling: Scaling
    is_centered: Mask
    centers: Vector
    scales: Vector
    means: Vector
    variances: Vector
    active: Mask
    tolerance: Vector

    @property
    def feature_count(self) -> int:
        return len(self.active)

    @property
    def intercept_count(self) -> int:
        return int(self.intercept)

    @property
    def centered(self) -> bool:
        """Whether any feature is centered."""
        return self.scaling != "none" and bool(self.is_centered.any())

    @property
    def mean_squares(self) -> Vector:
        """These describe the features that noise acts on, which an intercept does not center."""
        return self.variances + self.means**2

    @property
    def regressor_mean_squares(self) -> Vector:
        """These describe the features as they are fitted, which an intercept does center."""
        return self.variances if self.intercept else self.mean_squares

    def expand_to_all_features(self, values: Matrix) -> Matrix:
        """Return `values` (active_count, ...) with a row of zeros for each inactive feature."""
        if self.active.all():
            return values
        expanded = np.zeros((self.feature_count, *values.shape[1:]))
        expanded[self.active] = values
        return expanded

    def to_data_units(self, scaled_coefficients: Matrix) -> Matrix:
        """Return the unscaled coefficients of all features, given those of the active features."""
        return (self.expand_to_all_features(scaled_coefficients).T / self.scales).T


def find_indicators(means: Vector, standard_deviations: Vector) -> Mask:
    """Return the mask of the features whose values are all 0 or 1, for which E[x²] = E[x]."""
    mean_squares = standard_deviations**2 + means**2
    return np.abs(mean_squares - means) <= TIE_TOLERANCE * means


def scale_features(
    row_count: int, means: Vector, standard_deviations: Vector, rule: ScalingRule, intercept: bool
) -> ScaledFeatures:
    """Return the result of `rule` for features with these weighted statistics.

    A feature whose standard deviation is within rounding error is constant, and has scale 1.
    """
    storage_errors = _STORAGE_ROUNDING * np.hypot(means, standard_deviations)
    standard_deviations = np.where(standard_deviations > storage_errors, standard_deviations, 0)
    is_varying = standard_deviations > 0
    norm_row_count = row_count
    if isinstance(rule, ScaledFeatures):
        scaling, is_centered = rule.scaling, rule.is_centered
        # Split counts give a fold more rows than the data has, which must not change its units.
        norm_row_count = min(row_count, rule.row_count)
    elif rule == "standardize_continuous":
        scaling, is_centered = rule, ~find_indicators(means, standard_deviations)
    else:
        scaling, is_centered = rule, np.full(len(means), rule != "none")
    match scaling:
        case "standardize" | "standardize_continuous":
            scales = np.where(is_varying & is_centered, standard_deviations, 1)
        case "unit_norm":
            scales = np.where(is_varying, standard_deviations * np.sqrt(norm_row_count), 1)
        case _:
            scales = np.ones_like(standard_deviations)
    centers = np.where(is_centered, means, 0)
    # Without centering or an intercept, a nonzero constant feature can have a coefficient too.
    active = np.where(is_centered | intercept, is_varying, storage_errors > 0)
    rounding_errors = storage_errors + ARITHMETIC_ROUNDING * standard_deviations
    tolerance = np.sqrt(row_count) * rounding_errors / scales
    return ScaledFeatures(
        row_count=row_count,
        intercept=intercept,
        scaling=scaling,
        is_centered=is_centered,
        centers=centers,
        scales=scales,
        means=means - centers,
        variances=(standard_deviations / scales) ** 2,
        active=active,
        tolerance=tolerance[active],
    )
