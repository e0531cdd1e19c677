"""Prediction intervals from the quantiles of out-of-fold residuals, in bins of the prediction."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from noiseridge.core.numerics.arrays import Indices, Mask, Matrix, Vector

# The bounds of any other coverage are interpolated. That errs on the wide side, since a bound is
# usually convex in the coverage.
COVERAGES = np.array([0, 0.25, 0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 0.98, 0.99, 0.995, 0.999])
_MAX_BIN_COUNT = 5
_MIN_BIN_ROW_COUNT = 100
# Leaving a row out moves its prediction away from its target. Where rows share a prediction, as in
# a category or under a strong penalty, disjoint bins would therefore sort them by their residuals,
# and a new row would get a far too narrow interval. So each bin also takes the rows beyond its
# edges by this fraction of the residuals' interquartile range.
_BIN_OVERLAP = 0.15


@dataclass(frozen=True)
class ResidualQuantiles:
    """The bounds of one fit's residuals, for each bin of predictions and each of `COVERAGES`.

    Attributes:
        row_count: The effective number of residuals in all bins.
        edges: The predictions that separate the bins, ascending, with shape (bin_count - 1,).
        lower: The lower bounds, with shape (bin_count, coverage_count).
        upper: The upper bounds, with the same shape.
    """

    row_count: float
    edges: Vector
    lower: Matrix
    upper: Matrix

    @staticmethod
    def from_residuals(
        predictions: Vector,
        residuals: Vector,
        weights: Vector | None = None,
        *,
        are_counts: bool = False,
    ) -> ResidualQuantiles:
        """Return the quantiles of finite out-of-fold `residuals`, which are y - `predictions`.

        If the positive `weights` `are_counts`, the result is that of repeated rows. Otherwise only
        their ratios matter, and the rows count as many as Kish's effective sample size.
        """
        counts = np.ones(len(residuals)) if weights is None else weights
        if not are_counts:
            counts = counts / counts.max()
            counts *= counts.sum() / (counts @ counts)
        row_count = round(float(counts.sum()), 6)
        bin_count = int(np.clip(row_count // _MIN_BIN_ROW_COUNT, 1, _MAX_BIN_COUNT))
        order = np.argsort(predictions)
        ranks = np.arange(1, bin_count) * row_count / bin_count
        edges = predictions[order[np.cumsum(counts[order]).searchsorted(ranks - 1e-6)]]

        order = np.argsort(residuals)
        predictions, residuals, counts = predictions[order], residuals[order], counts[order]
        pooled, _ = _compute_bounds(residuals, counts, np.array([len(counts)]))
        overlap = _BIN_OVERLAP * np.ptp(pooled[:, :, COVERAGES == 0.5])
        limits = np.concatenate([[-np.inf], edges, [np.inf]])[:, None]
        in_bins = (limits[:-1] - overlap <= predictions) & (predictions <= limits[1:] + overlap)
        rows = np.concatenate([in_bin.nonzero()[0] for in_bin in in_bins])
        (lower, upper), has_enough_rows = _compute_bounds(
            residuals[rows], counts[rows], np.count_nonzero(in_bins, axis=1)
        )
        # A coverage that is too high for one bin takes the rows of all bins.
        lower = np.where(has_enough_rows, lower, np.minimum(lower, pooled[0]))
        upper = np.where(has_enough_rows, upper, np.maximum(upper, pooled[1]))
        return ResidualQuantiles(row_count, edges, lower, upper)

    @property
    def max_coverage(self) -> float:
        """The coverage of the smallest and the largest residual, above which no bound is known."""
        return max(self.row_count - 1, 0) / (self.row_count + 1)

    def compute_bounds(self, predictions: Vector, coverage: float) -> Matrix:
        """Return the lower and upper bounds of `predictions`, with shape (2, row_count)."""
        # For so few edges, this is several times faster than a search.
        bin_indices = (predictions > self.edges[:, None]).sum(axis=0, dtype=np.int8)
        bounds: Matrix = np.dot([self.lower, self.upper], _weigh_coverages(coverage))
        bounds = bounds.take(bin_indices, axis=1)
        bounds += predictions
        return bounds


@lru_cache
def _weigh_coverages(coverage: float) -> Vector:
    """Return the weights of `COVERAGES` that interpolate `coverage`."""
    return np.array([np.interp(coverage, COVERAGES, unit) for unit in np.eye(len(COVERAGES))])


def _compute_bounds(residuals: Vector, counts: Vector, sizes: Indices) -> tuple[Matrix, Mask]:
    """Return the k-th smallest and largest residual of each bin, for each of `COVERAGES`.

    `residuals` lists the bins in turn, each sorted, and `sizes` has their lengths. The bounds have
    shape (2, bin_count, coverage_count). The mask is false where k is 0, and the bounds are then
    the extremes. k is the largest rank for which the bounds have at least the coverage.
    """
    totals, stops = np.concatenate([[0], counts]).cumsum(), sizes.cumsum()[:, None]
    starts = stops - sizes[:, None]
    ranks = np.floor(np.round((totals[stops] - totals[starts] + 1) * (1 - COVERAGES) / 2, 6))
    lower = totals.searchsorted(totals[starts] + ranks - 1e-6)
    upper = totals.searchsorted(totals[stops] - ranks + 1e-6, side="right")
    indices = np.sort([lower, upper], axis=0) - 1  # Fractional counts can cross at the median.
    return residuals[np.clip(indices, starts, stops - 1)], ranks >= 1
