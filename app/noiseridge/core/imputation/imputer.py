"""The imputer that a model stores, and applies to training rows and new rows alike."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from noiseridge.core.imputation.covariance import DenseCovariance, FactorCovariance
from noiseridge.core.numerics.arrays import Mask, Matrix, Vector

# An observed value is distant if it is this fraction of the training range outside that range.
_RANGE_MARGIN = 0.25
# It is an outlier unless the other columns predict its distance from the mean to this fraction.
_MAX_RELATIVE_ERROR = 0.25
# A row with a larger squared Mahalanobis distance for each observed value gets no distant imputed
# values. A smaller limit would also clip the saturated channels of a spectrum.
_MAX_SQUARED_DISTANCE = 100


@dataclass(frozen=True)
class Imputer:
    """A normal model of the numeric columns. Each vector has shape (column_count,).

    `covariance` is that of (x - `means`) / `scales`. `minimums` and `maximums` are the range of x
    in the training rows.
    """

    means: Vector
    scales: Vector
    minimums: Vector
    maximums: Vector
    covariance: DenseCovariance | FactorCovariance

    def fill_missing(self, x: Matrix) -> Matrix:
        """Return `x`, with shape (row_count, column_count), with each NaN imputed."""
        missing = np.isnan(x)
        rows = np.flatnonzero(missing.any(axis=1))
        if not len(rows):
            return x
        filled = x.copy(order="K")
        with np.errstate(over="ignore", invalid="ignore"):  # Only outliers overflow.
            imputed = self.means + self.scales * self._complete_rows(x[rows])
        filled[rows] = np.where(missing[rows], imputed, x[rows])
        return filled

    def _complete_rows(self, x: Matrix) -> Matrix:
        """Return the standardized rows, with conditional means in place of NaN.

        Outliers are clipped first, or one would spread to its row's missing values.
        """
        missing = np.isnan(x)
        z = np.where(missing, 0, (x - self.means) / self.scales)
        clipped = np.clip(z, *self._bounds)
        is_distant = (clipped != z) & ~missing
        if len(rows := np.flatnonzero(is_distant.any(axis=1))):
            is_outlier = self._find_outliers(z[rows], missing[rows], is_distant[rows])
            z[rows] = np.where(is_outlier, clipped[rows], z[rows])
        completed = self.covariance.complete_rows(z, missing)
        if isinstance(self.covariance, DenseCovariance):
            # A row that violates a nearly exact relation would amplify its error without bound.
            clipped = np.clip(completed, *self._bounds)
            rows = np.flatnonzero((missing & (clipped != completed)).any(axis=1))
            squared_distances = np.vecdot(
                completed[rows] @ self.covariance.precision, completed[rows]
            )
            rows = rows[squared_distances > _MAX_SQUARED_DISTANCE * (~missing[rows]).sum(axis=1)]
            completed[rows] = clipped[rows]
        return completed

    @cached_property
    def _bounds(self) -> Matrix:
        """The standardized values beyond which one is distant, with shape (2, column_count)."""
        margins = _RANGE_MARGIN * (self.maximums - self.minimums)
        bounds = (self.minimums - margins, self.maximums + margins)
        return np.array([(bound - self.means) / self.scales for bound in bounds])

    def _find_outliers(self, z: Matrix, missing: Mask, is_distant: Mask) -> Mask:
        """Return which of the distant elements of `z` the rest of their row does not predict.

        A shifted spectrum is out of range in many columns at once, and clipping would distort it.
        So every second distant element is predicted from all others, and then the remaining ones.
        """
        is_outlier = np.zeros_like(is_distant)
        for parity in (0, 1):
            is_tested = is_distant & (np.cumsum(is_distant, axis=1) % 2 == parity)
            predicted = self.covariance.complete_rows(
                np.where(is_tested, 0, z), missing | is_tested
            )
            is_outlier |= is_tested & ~(np.abs(predicted - z) < _MAX_RELATIVE_ERROR * np.abs(z))
        return is_outlier
