"""Feature scaling, and the statistics of the scaled features."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from noiseridge.core.numerics.arrays import Mask, Matrix, Vector

# This is not a `type` statement, because pydantic would publish that as a named schema.
Scaling = Literal["none", "center", "standardize", "unit_norm"]

# The relative rounding error of a column, from storage (15 digits in a CSV) and from arithmetic.
_STORAGE_ROUNDING = 1e-14
_ARITHMETIC_ROUNDING = 1e-13


@dataclass(frozen=True)
class ScaledFeatures:
    """The scaled features (x - centers) / scales, with their `means` and `variances`.

    `active` marks the features that can have a nonzero coefficient. `tolerance` has one entry per
    active feature: a change in its column with a smaller norm is rounding error. All other arrays
    have shape (feature_count,).
    """

    row_count: int
    intercept: bool
    centered: bool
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


def scale_features(
    row_count: int, means: Vector, standard_deviations: Vector, scaling: Scaling, intercept: bool
) -> ScaledFeatures:
    """Return the result of `scaling` for features with these weighted statistics.

    A feature whose standard deviation is within rounding error is constant, and has scale 1.
    """
    storage_errors = _STORAGE_ROUNDING * np.hypot(means, standard_deviations)
    standard_deviations = np.where(standard_deviations > storage_errors, standard_deviations, 0)
    is_varying = standard_deviations > 0
    match scaling:
        case "standardize":
            scales = np.where(is_varying, standard_deviations, 1)
        case "unit_norm":
            scales = np.where(is_varying, standard_deviations * np.sqrt(row_count), 1)
        case _:
            scales = np.ones_like(standard_deviations)
    centered = scaling != "none"
    centers = means if centered else np.zeros(len(means))
    # Without centering or an intercept, a nonzero constant feature can have a coefficient too.
    active = is_varying if intercept or centered else storage_errors > 0
    rounding_errors = storage_errors + _ARITHMETIC_ROUNDING * standard_deviations
    tolerance = np.sqrt(row_count) * rounding_errors / scales
    return ScaledFeatures(
        row_count=row_count,
        intercept=intercept,
        centered=centered,
        centers=centers,
        scales=scales,
        means=means - centers,
        variances=(standard_deviations / scales) ** 2,
        active=active,
        tolerance=tolerance[active],
    )
