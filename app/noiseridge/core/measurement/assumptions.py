"""Tests of the assumptions under which some rows' replicates give the error of the other rows.

If every row has every visit, the estimate does not depend on these assumptions.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from noiseridge.core.data.dataset import Dataset, Rows
from noiseridge.core.measurement.error import ErrorSpecification
from noiseridge.core.measurement.replicates import read_visits
from noiseridge.core.numerics.arrays import Mask, Matrix, Vector

# The probability of any false alarm in one request, for each kind of test.
SIGNIFICANCE_LEVEL = 0.01
_MAX_SAMPLE_ELEMENT_COUNT = 2**21


class Violations(NamedTuple):
    """The replicated features that fail each test, with shape (feature_count,)."""

    has_unequal_variances: Mask
    is_selected_by_reading: Mask


def find_violations(specification: ErrorSpecification, dataset: Dataset) -> Violations:
    """Test each pair of visits of each replicated feature, on a bounded sample of the raw rows.

    The difference of two readings is uncorrelated with their sum only if their variances are equal
    (Pitman and Morgan). Rows that were measured again because of a reading differ in it from the
    other rows, and regress to the mean at the other visit. Rows that were selected by a correlate
    of the true value do only the former.
    """
    columns = [specification.source_columns[index] for index in specification.replicated_features]
    stride = dataset.row_count * sum(map(len, columns)) // _MAX_SAMPLE_ELEMENT_COUNT + 1

    def read_sample(rows: Rows) -> tuple[Matrix, Vector]:
        rows = rows[np.random.default_rng(0).permutation(len(rows))[::stride]]
        return read_visits(rows, columns), specification.get_counts(rows.get_weights())

    samples = dataset.map_blocks(lambda block: read_sample(block.training))
    readings, counts = map(np.concatenate, zip(*samples, strict=True))
    statistics = np.zeros((2, readings.shape[1]))
    pairs = list(combinations(range(readings.shape[2]), 2))
    for feature_index, values in enumerate(readings.transpose(1, 2, 0)):
        is_observed = ~np.isnan(values)
        if is_observed[is_observed.any(axis=1)].all():
            continue
        pair_statistics = [
            _compare_visits(values[first], values[second], counts) for first, second in pairs
        ]
        statistics[:, feature_index] = np.max(pair_statistics, axis=0)
    critical_value = -ndtri(SIGNIFICANCE_LEVEL / (2 * len(pairs) * readings.shape[1]))
    is_unequal, is_selected = statistics > critical_value
    return Violations(is_unequal & ~is_selected, is_selected)


def _compare_visits(first: Vector, second: Vector, counts: Vector) -> tuple[float, float]:
    """Return the absolute z statistics of unequal variances, and of selection by a reading."""
    is_paired = ~np.isnan(first + second)
    if not is_paired.any():
        return 0.0, 0.0
    differences, pair_counts = (first - second)[is_paired], counts[is_paired]
    inequality = abs(_compute_correlation_z(differences, (first + second)[is_paired], pair_counts))
    shift = _compute_mean_z(differences, pair_counts)
    selection = 0.0
    for reading, sign in ((first, 1), (second, -1)):
        rows = ~np.isnan(reading)
        contrast = _compute_correlation_z(is_paired[rows], reading[rows], counts[rows])
        regression = max(inequality, sign * np.sign(contrast) * shift)
        selection = max(selection, min(abs(contrast), regression))
    return inequality, selection


def _compute_correlation_z(left: Vector | Mask, right: Vector, counts: Vector) -> float:
    """Return the z statistic of the hypothesis that `left` and `right` are uncorrelated."""
    left_mean, right_mean = np.average([left, right], axis=1, weights=counts)
    return _compute_mean_z((left - left_mean) * (right - right_mean), counts)


def _compute_mean_z(terms: Vector, counts: Vector) -> float:
    """Return the self-normalized sum of `terms`, whose tails stay light despite outliers."""
    if not terms.any():
        return 0.0
    terms = terms / np.abs(terms).max()
    return float(counts @ terms / np.sqrt(counts @ terms**2))
