"""The one rule that decides whether `weights` are relative or are counts."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from noiseridge.core.data.dataset import Dataset
from noiseridge.core.data.matrix import DenseMatrix
from noiseridge.core.numerics.arrays import Indices, Matrix, Vector
from noiseridge.core.validation.counts import is_proportion_or_rate, load_targets
from noiseridge.core.validation.duplicates import (
    count_distinct,
    find_indicator_features,
    hash_features,
    hash_rows,
)
from noiseridge.refusals import InvalidInputError, Note
from noiseridge.source import Source

# With fewer rows for each 0/1 feature, a left-out row removes much of what determines its level's
# coefficient, so the two kinds select very different penalties.
_MIN_ROWS_PER_INDICATOR = 5


def settle_weight_kind(source: Source, family_name: str, is_cross_validated: bool = True) -> Source:
    """Return `source` with a `weight_kind`, inferred unless declared, if its rows have weights.

    Call it only where the kind matters. For a proportion or a rate, that is only if the rows are
    cross-validated.
    """
    dataset = source.dataset
    if source.weight_kind or not source.has_weights or dataset is None:
        return source
    y, weights = load_targets(dataset)
    has_means = is_proportion_or_rate(y, family_name)
    if has_means and not is_cross_validated:
        return source
    if dataset.group_count:
        is_counts = False
    elif has_means:
        is_counts = _is_table_of_means(dataset, y, weights, family_name)
    else:
        is_counts = _is_frequency_table(dataset, y, weights)
    if not is_counts:
        return replace(source, weight_kind="relative")
    message = (
        "The rows are the cells of a table, so `weights` were taken as counts of observations, "
        'trials or exposure. If each row is one observation, set `weight_kind` to "relative".'
    )
    note = Note("weights_are_counts", message, options=("weight_kind",))
    return replace(source, weight_kind="counts", notes=[*source.notes, note])


def _is_frequency_table(dataset: Dataset, y: Matrix, weights: Vector) -> bool:
    """Return whether the rows list each outcome of each cell, a combination of the features.

    A table lists an outcome once, or equally often if some of its columns are not features. Rows
    of weight 0 are absent, so a difference of 1 is allowed. A sample's outcomes are not so even.
    """
    if (weights % 1).any() or (weights == weights[0]).all():
        return False
    _, outcomes = np.unique_inverse(hash_rows(DenseMatrix(y)))
    if not _is_half_repeated(outcomes):
        return False
    _, cells = np.unique_inverse(hash_features(dataset))
    row_counts = sparse.csr_array((np.ones(len(y)), (cells, outcomes)))
    return (
        _is_half_repeated(cells)
        and int((row_counts.max(axis=1) - row_counts.min(axis=1)).max()) <= 1
    )


def _is_table_of_means(dataset: Dataset, y: Matrix, weights: Vector, family_name: str) -> bool:
    """Return whether the rows are distinct cells of categories, or raise if that is ambiguous."""
    # Weights that imply under one event, or one failure, are not trials or exposure.
    outcomes = np.minimum(y, 1 - y) if family_name == "binomial" else y
    event_counts = (outcomes * weights[:, None])[outcomes > 0]
    if (np.round(event_counts) < 1).any() or (weights == 1).all():
        return False
    is_indicator = find_indicator_features(dataset)
    if not is_indicator.all() and len(y) >= _MIN_ROWS_PER_INDICATOR * is_indicator.sum():
        return False
    if count_distinct(hash_features(dataset)) < len(y):
        return False
    if not is_indicator.all():
        message = (
            f"There are {len(y):,} weighted rows for {is_indicator.sum():,} features of 0 and 1, "
            'so the model depends on what `weights` mean. Set `weight_kind` to "counts" to '
            'predict new trials or exposure in these same rows, or to "relative" for new rows.'
        )
        raise InvalidInputError(
            "ambiguous_weights", message, "/weight_kind", options=("weight_kind", "weights")
        )
    return True


def _is_half_repeated(indices: Indices) -> bool:
    """Return whether half or more of `indices` are equal to another one."""
    return bool(np.mean(np.bincount(indices)[indices] > 1) >= 0.5)
