"""Leave-one-out refits of the rows that dominate the scale of a feature.

The leave-one-out formula keeps the scaling of all rows. An outlier inflates its feature's scale,
and with it the penalty, so the formula would hide the error that a new outlier causes.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from noiseridge.core.costs import raise_if_cancelled
from noiseridge.core.data.dataset import Dataset, Rows
from noiseridge.core.data.design import Design
from noiseridge.core.data.reduction import reduce_dataset
from noiseridge.core.data.summary import Summary, merge_summaries, summarize_rows
from noiseridge.core.linear.path import RegularizationPath
from noiseridge.core.numerics.arrays import Mask, Matrix, Vector
from noiseridge.core.validation.extrapolation import Extrapolations, find_extrapolations
from noiseridge.core.validation.folds import sum_row_errors
from noiseridge.core.validation.refits import FoldFit

# Two fractions of a sum of squares are equal if they differ by less than this.
_FRACTION_TOLERANCE = 1e-9
_MAX_REGULAR_FRACTION = 0.5 + _FRACTION_TOLERANCE
# Outliers share refits if one for each would exceed this many multiplications, about a second.
_MAX_REFIT_MULTIPLICATIONS = 3e9
_MIN_SHARED_REFIT_COUNT = 5
# The fixed overhead of one refit takes as long as this many multiplications.
_REFIT_OVERHEAD_MULTIPLICATIONS = 3e6


class _Refit(NamedTuple):
    """A fit, and the normalized weights and the extrapolations of the outliers that it omits."""

    fit: FoldFit
    weights: Vector
    is_extrapolation: Mask
    extrapolations: Extrapolations


@dataclass
class OutlierScorer:
    """The detection and the scoring of rows that hold over half of a feature's sum of squares.

    `design` has the scaling of all rows of `dataset`. `build_path` takes the
    summary of a refit's training rows, and a multiplier of its penalty.
    """

    design: Design
    dataset: Dataset
    build_path: Callable[[Summary, float], RegularizationPath]
    _refits: list[_Refit] | None = None

    def find_outliers(self, rows: Rows) -> Mask:
        """Return the mask of the outliers among `rows`."""
        if not len(rows):
            return np.zeros(0, bool)
        design, weights = self.design, self.design.normalize_weights(rows)
        (minimums, maximums), centers = rows.x.compute_ranges(), design.centers
        max_deviations = np.maximum(maximums - centers, centers - minimums)
        max_fractions = weights.max() * max_deviations**2 / self._sums_of_squares
        candidates = max_fractions > _MAX_REGULAR_FRACTION
        if not candidates.any():
            return np.zeros(len(rows), bool)
        x = rows.x.select_features(candidates).to_dense()
        weights = weights[:, None]
        fractions = weights * (x - centers[candidates]) ** 2
        fractions /= self._sums_of_squares[candidates]
        # Without its only 1 or its only 0, an indicator is constant and has no scale.
        is_indicator = np.isin(x, (0, 1)) & (np.abs(centers[candidates] - 0.5) < 0.5)
        max_possible_fractions = 1 - weights / design.row_count
        is_only_row = is_indicator & (fractions > max_possible_fractions - _FRACTION_TOLERANCE)
        is_outlier: Mask = ((fractions > _MAX_REGULAR_FRACTION) & ~is_only_row).any(axis=1)
        return is_outlier

    def sum_errors(self, outliers: Rows, strengths: Vector, targets: slice) -> Matrix:
        """Return `sum_row_errors` of the refits. `outliers` are all those of the dataset."""
        if self._refits is None:
            self._refits = self._fit_without_outliers(outliers)
        sums = []
        for fit, weights, *_ in self._refits:
            residual_chunks = fit.iter_residuals(strengths, targets)
            chunk_sums = [
                sum_row_errors(np.moveaxis(residuals, 0, -1) * np.sqrt(weights), weights)
                for residuals in residual_chunks
            ]
            sums.append(np.concatenate(chunk_sums, axis=1))
        total: Matrix = np.sum(sums, axis=0)
        return total

    def omit_extrapolations(self) -> tuple[OutlierScorer, Extrapolations]:
        """Return a scorer that gives the extrapolations weight 0, after `sum_errors` found them."""
        refits = [
            refit._replace(weights=np.where(refit.is_extrapolation, 0, refit.weights))
            for refit in self._refits or ()
        ]
        extrapolations = Extrapolations.from_parts(refit.extrapolations for refit in refits)
        return replace(self, _refits=refits), extrapolations

    @cached_property
    def _sums_of_squares(self) -> Vector:
        """These are in the units of the data, and infinite for a feature that has no scale."""
        design = self.design
        sums = design.row_count * design.variances * design.scales**2
        return np.where(design.active & design.is_centered, sums, np.inf)

    def _fit_without_outliers(self, outliers: Rows) -> list[_Refit]:
        design = self.design
        regular_dataset = self.dataset.filter_rows(lambda rows: ~self.find_outliers(rows))
        regular_summaries = list(reduce_dataset(regular_dataset).folds.values())
        refit_count = min(len(outliers), self._get_max_refit_count())
        refits = []
        for refit_index in range(refit_count):
            raise_if_cancelled()
            is_left_out = np.arange(len(outliers)) % refit_count == refit_index
            left_out, kept = outliers[is_left_out], outliers[~is_left_out]
            kept_summaries = [summarize_rows(kept)] if len(kept) else []
            summary = merge_summaries([*regular_summaries, *kept_summaries])
            # As in the leave-one-out formula, alpha and not lambda is that of all rows.
            path = self.build_path(summary, design.summary.total_weight / summary.total_weight)
            fit, weights = FoldFit.from_rows(path, left_out), design.normalize_weights(left_out)
            refits.append(_Refit(fit, weights, *find_extrapolations(path.design, left_out.x)))
        return refits

    def _get_max_refit_count(self) -> int:
        matrix = self.design.matrix
        cost = matrix.size * min(matrix.shape) + _REFIT_OVERHEAD_MULTIPLICATIONS
        return max(int(_MAX_REFIT_MULTIPLICATIONS / cost), _MIN_SHARED_REFIT_COUNT)
