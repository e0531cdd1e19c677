"""Mergeable sufficient statistics for linear least squares, stored as one small matrix."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from noiseridge.core.data.coded_factor import compute_coded_factor
from noiseridge.core.data.dataset import Rows
from noiseridge.core.data.factor import (
    compute_factor,
    factorize_householder,
    factorize_rows,
    is_factor_reflected,
)
from noiseridge.core.numerics.arrays import Matrix, Vector

# An accumulator merges its summaries when their factors have more rows than the sum of these.
_BUFFERED_ROWS_PER_FEATURE = 4
_EXTRA_BUFFERED_ROW_COUNT = 512


@dataclass(frozen=True)
class Summary:
    """`factor` is F with F'F = M'WM, where M = [1, X - shift, Y - shift] and W holds the weights.

    The first column of F is zero below the first row. That row therefore holds the means, and the
    other rows are a factor of the centered [X Y]. `shift` (feature_count + target_count,) prevents
    cancellation in data with a large mean, such as timestamps. No fit needs the product of two
    different targets, so those entries of F'F are not preserved. If `is_reflected`, F is an
    invertible reflection of the rows themselves.
    """

    row_count: int
    shift: Vector
    factor: Matrix
    weight_range: tuple[float, float] = (1.0, 1.0)
    target_count: int = 1
    is_reflected: bool = False

    @property
    def feature_count(self) -> int:
        return len(self.shift) - self.target_count

    @property
    def feature_slice(self) -> slice:
        """This selects the features in `shift`, `offsets`, `means` and `centered_factor`."""
        return slice(0, self.feature_count)

    @property
    def target_slice(self) -> slice:
        """This selects the targets in `shift`, `offsets`, `means` and `centered_factor`."""
        return slice(self.feature_count, None)

    @property
    def total_weight(self) -> float:
        return float(self.factor[0, 0] ** 2)

    @property
    def offsets(self) -> Vector:
        """The offsets are the weighted means of [X Y], minus `shift`."""
        offsets: Vector = self.factor[0, 1:] / self.factor[0, 0]
        return offsets

    @property
    def means(self) -> Vector:
        return self.shift + self.offsets

    @property
    def centered_factor(self) -> Matrix:
        """Its Gram matrix is the weighted scatter matrix of [X Y]."""
        return self.factor[1:, 1:]

    @property
    def has_equal_weights(self) -> bool:
        return self.weight_range[0] == self.weight_range[1]

    def compress_factor(self) -> Summary:
        """Return an equivalent summary whose factor has no more rows than columns."""
        if len(self.factor) <= self.factor.shape[1]:
            return self
        return replace(self, factor=factorize_householder(self.factor.copy(), self.target_count))


def summarize_rows(rows: Rows, one_hot_slices: Sequence[slice] = ()) -> Summary:
    """Return the summary of one or more `rows`.

    Each of `one_hot_slices` selects features that sum to 1 in every row.
    """
    shift = choose_shift(rows)
    feature_count, target_count = rows.x.shape[1], rows.y.shape[1]
    weights = np.ones(1) if rows.weights is None else rows.weights
    factor = None
    if rows.x.indicator_slices and len(rows) > feature_count:
        with np.errstate(all="ignore"):  # `check_range` later reports the column that overflowed.
            factor = compute_coded_factor(rows.x, rows.y, rows.get_weights(), shift)
    if factor is None:
        factor = factorize_rows(rows, shift, one_hot_slices)
    weight_range = float(weights.min()), float(weights.max())
    is_reflected = is_factor_reflected(len(rows), feature_count)
    return Summary(len(rows), shift, factor, weight_range, target_count, is_reflected)


def merge_summaries(summaries: Sequence[Summary]) -> Summary:
    """Return the summary of all rows in `summaries`, using the shift of the largest by weight."""
    if len(summaries) == 1:
        return summaries[0]
    base = max(summaries, key=lambda summary: summary.total_weight)
    stacked = np.vstack([summary.factor for summary in summaries])
    # A change of shift affects only the first row of each factor.
    first_rows = np.cumsum([0] + [len(summary.factor) for summary in summaries[:-1]])
    with np.errstate(all="ignore"):  # `check_range` later reports the column that overflowed.
        shift_differences = np.array([summary.shift for summary in summaries]) - base.shift
        stacked[first_rows, 1:] += stacked[first_rows, :1] * shift_differences
    factor = compute_factor(
        lambda row_slice: stacked[row_slice], len(stacked), base.feature_count, base.target_count
    )
    min_weight = min(summary.weight_range[0] for summary in summaries)
    max_weight = max(summary.weight_range[1] for summary in summaries)
    row_count = sum(summary.row_count for summary in summaries)
    return Summary(row_count, base.shift, factor, (min_weight, max_weight), base.target_count)


class SummaryAccumulator:
    """Merges a stream of summaries in batches, in bounded memory."""

    def __init__(self) -> None:
        self._summaries: list[Summary] = []

    def add_summary(self, summary: Summary | None) -> None:
        """Add `summary`. None represents no rows, and is ignored."""
        if summary is None:
            return
        self._summaries.append(summary)
        capacity = _BUFFERED_ROWS_PER_FEATURE * summary.feature_count + _EXTRA_BUFFERED_ROW_COUNT
        if sum(len(buffered.factor) for buffered in self._summaries) > capacity:
            self._summaries = [merge_summaries(self._summaries)]

    def get_summary(self) -> Summary | None:
        """Return the merged summary, or None if none was added."""
        return merge_summaries(self._summaries) if self._summaries else None


def choose_shift(rows: Rows) -> Vector:
    """Return the median of each column of [X Y] over at most nine evenly spaced rows.

    Each value occurs in its column, so a constant column becomes exactly zero when shifted.
    """
    sample = rows[:: max(1, len(rows) // 5)][:9]
    if rows.weights is not None and rows.weights.max() > rows.weights.sum() / 2:
        # One row has most of the weight, so the weighted mean is close to it.
        sample = rows[np.argmax(rows.weights, keepdims=True)]
    medians: Vector = np.sort(np.hstack([sample.x.to_dense(), sample.y]), axis=0)[len(sample) // 2]
    return medians
