"""Gross outliers: the few values of a feature that a wide gap separates from all its others.

One mistyped value can have a larger error than all other rows together, and would then select full
shrinkage. A heavy tail has no such gap. Its extremes recur in new rows, so they must be scored.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from noiseridge.core.data.dataset import Block
from noiseridge.core.data.scaling import ScaledFeatures, find_indicators
from noiseridge.core.numerics.arrays import Indices, Mask, Matrix, Vector
from noiseridge.core.validation.sample import SampledDataset

# An outlier is over this many times as far from the median as any value that is not one.
MIN_GAP_RATIO = 10
# At most this fraction of a feature's values, or else one value, are outliers.
_MAX_OUTLIER_FRACTION = 0.02
# A feature with fewer other distinct values, such as a rare count, has no scale to compare with.
_MIN_DISTINCT_COUNT = 5


class Outliers(NamedTuple):
    """The training row index, the feature index and the value of each outlier, in row order."""

    row_indices: Indices
    feature_indices: Indices
    values: Vector


def find_outliers(dataset: SampledDataset, scaled: ScaledFeatures) -> Outliers | None:
    """Return the outliers of `dataset`, or None. `scaled` has the statistics of its features.

    The rows are read only if the sample has a gap. If many features together put outliers in over
    a fifth of the rows, those are part of the distribution, and the result is None.
    """
    ranges = dataset.ranges
    is_candidate = _screen_features(dataset, ranges, scaled)
    if not is_candidate.any():
        return None
    # The gap in each candidate lies between `limits` and ten times that from `medians`.
    medians, limits = np.zeros((2, dataset.feature_count))
    sample = dataset.load_sample(lambda rows: replace(rows, x=rows.x.select_features(is_candidate)))
    columns: Iterable[Vector] = sample.x.numbers.T
    if dataset.is_sparse:
        elements = sample.x.to_sparse().tocsc()
        columns = np.split(elements.data, elements.indptr[1:-1])
    for feature, stored in zip(np.flatnonzero(is_candidate), columns, strict=True):
        # More zeros than other values would change neither the median nor the gap.
        zero_count = min(len(sample) - len(stored), len(stored) + 1)
        values = np.sort(np.concatenate([stored, np.zeros(zero_count)]))
        if len(sample) < dataset.row_count:
            values[[0, -1]] = ranges[:, feature]
        medians[feature] = (values[len(values) // 2] + values[(len(values) - 1) // 2]) / 2
        # A sample can have a larger fraction of outliers than all rows have.
        limits[feature] = _find_gap(values, medians[feature], 2 * len(sample), _MIN_DISTINCT_COUNT)
    if not limits.any():
        return None

    rows, features, values = _load_values_beyond(dataset, medians, limits)
    for feature in np.flatnonzero(limits):
        distances = np.abs(values[features == feature] - medians[feature])
        limits[feature] = _find_gap(np.r_[limits[feature], distances], 0, dataset.row_count, 1)
    is_outlier = (limits[features] > 0) & (np.abs(values - medians[features]) > limits[features])
    if not 0 < len(np.unique(rows[is_outlier])) <= dataset.row_count / 5:
        return None
    return Outliers(rows[is_outlier], features[is_outlier], values[is_outlier])


def _screen_features(dataset: SampledDataset, ranges: Matrix, scaled: ScaledFeatures) -> Mask:
    """Return the mask of the features that can have a gap, without sorting the sample."""
    is_candidate = np.zeros(dataset.feature_count, bool)
    if dataset.is_sparse and (elements := dataset.load_sample().x.to_sparse()).nnz:
        # Among thousands of rare features, some have a gap by chance. So unless most of its values
        # are nonzero, a feature must also far exceed the nonzeros of the whole matrix.
        counts = np.bincount(elements.indices, minlength=dataset.feature_count)
        is_large = np.abs(ranges).max(axis=0) > MIN_GAP_RATIO * np.median(np.abs(elements.data))
        is_candidate = (is_large & (counts >= _MIN_DISTINCT_COUNT)) | (
            2 * counts >= dataset.row_count
        )
    # All other values lie within a fifth of the range, and so do the middle 80% of a few rows.
    x = dataset.load_sample(lambda rows: rows[:: len(rows) // 100 + 1]).x
    few_rows = np.sort(x.numbers, axis=0)
    trimmed_count = min(len(few_rows) // 10 + 1, len(few_rows) - 1)
    inner_ranges = few_rows[-1 - trimmed_count] - few_rows[trimmed_count]
    is_candidate[x.is_dense] = 2 * np.ptp(ranges, axis=0)[x.is_dense] > MIN_GAP_RATIO * inner_ranges
    means = scaled.centers + scaled.scales * scaled.means
    return is_candidate & ~find_indicators(means, scaled.scales * np.sqrt(scaled.variances))


def _find_gap(values: Vector, median: float, row_count: int, min_distinct_count: int) -> float:
    """Return the largest distance from `median` below the lowest gap in `values`, or 0 if none.

    At most the allowed fraction of `row_count` lies above the gap.
    """
    distances = np.abs(values - median)
    start = max(len(values) - 1 - max(int(_MAX_OUTLIER_FRACTION * row_count), 1), 0)
    largest = np.sort(np.partition(distances, start)[start:])
    for limit in largest[:-1][largest[1:] > MIN_GAP_RATIO * largest[:-1]]:
        if len(np.unique(values[distances <= limit])) >= min_distinct_count:
            return float(limit)
    return 0.0


def _load_values_beyond(dataset: SampledDataset, medians: Vector, limits: Vector) -> Outliers:
    """Return the values that are farther from `medians` than `limits`, where that is not 0."""
    (features,) = np.nonzero(limits)

    def scan_block(block: Block) -> Outliers:
        x = block.training.x.select_features(limits > 0).shift_columns(medians[features])
        elements = x.to_sparse().tocoo()
        is_beyond = np.abs(elements.data) > limits[features[elements.col]]
        selected = features[elements.col[is_beyond]]
        rows = block.training_offset + elements.row[is_beyond].astype(np.intp)
        return Outliers(rows, selected, elements.data[is_beyond] + medians[selected])

    return Outliers(*map(np.concatenate, zip(*dataset.map_blocks(scan_block), strict=True)))
