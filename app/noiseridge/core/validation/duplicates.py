"""Comparison of rows: duplicates bias cross-validation, and distinct rows suggest a table."""

import numpy as np

from noiseridge.core.data.dataset import Dataset, Rows
from noiseridge.core.data.matrix import DenseMatrix, FeatureMatrix
from noiseridge.core.numerics.arrays import Indices, Mask, Matrix

# Repeated rows with fewer values in each column are discrete, even if they determine the target.
_MIN_CONTINUOUS_VALUE_COUNT = 20
# Among copies, equal features have unequal targets at most this fraction as often as by chance.
_MAX_CONFLICT_RATIO = 0.05
# Rows are first compared on this many features, since hashing wide rows costs as much as the fit.
_SCREENED_FEATURE_COUNT = 32


def estimate_duplicate_fraction(dataset: Dataset) -> float:
    """Return the fraction of the first block's training rows that are copies of an earlier row.

    Discrete features are equal by coincidence, and their targets then often differ. Such data has
    no copies, even where a target is equal too.
    """
    rows = next(iter(dataset.iter_loaders()))().training
    screened = rows.x.numbers[:, :: rows.x.numbers.shape[1] // _SCREENED_FEATURE_COUNT + 1]
    if count_distinct(hash_rows(DenseMatrix(screened))) == len(rows):
        return 0.0
    hashes = hash_rows(rows.x)
    pattern_count = count_distinct(hashes)
    if pattern_count == len(rows) or not _are_repeats_continuous(rows, hashes, dataset.is_sparse):
        return 0.0
    distinct_count = count_distinct(hashes, rows.y)
    shuffled_count = count_distinct(hashes, np.random.default_rng(0).permutation(rows.y))
    if distinct_count - pattern_count >= _MAX_CONFLICT_RATIO * (shuffled_count - pattern_count):
        return 0.0
    return 1 - distinct_count / len(rows)


def _are_repeats_continuous(rows: Rows, hashes: Indices, is_sparse: bool) -> bool:
    """Return whether the rows whose `hashes` repeat have many values in some column.

    For sparse rows, such as text, each distinct row counts as a value.
    """
    _, first_indices, counts = np.unique(hashes, return_index=True, return_counts=True)
    repeated = rows[first_indices[counts > 1]]
    columns = np.sort(np.hstack([repeated.x.numbers, repeated.y]), axis=0)
    value_count = len(repeated) if is_sparse else 1 + (columns[1:] > columns[:-1]).sum(axis=0).max()
    return bool(value_count >= _MIN_CONTINUOUS_VALUE_COUNT)


def count_distinct(feature_hashes: Indices, y: Matrix | None = None) -> int:
    """Return the number of rows that differ in their features or, if it is given, in `y`."""
    hashes = feature_hashes if y is None else feature_hashes + hash_rows(DenseMatrix(y), seed=1)
    # For many distinct integers, the hash table of `np.unique` is far slower than a sort.
    return len(hashes) - int(np.count_nonzero(np.diff(np.sort(hashes)) == 0))


def hash_features(dataset: Dataset) -> Indices:
    """Return the hash of each training row's features."""
    return dataset.collect_rows(lambda rows: hash_rows(rows.x))


def find_indicator_features(dataset: Dataset) -> Mask:
    """Return the mask of the features that are 0 or 1 in all training rows."""

    def find_other_features(rows: Rows) -> Indices:
        x = rows.x.to_sparse()
        return np.unique(x.indices[(x.data != 0) & (x.data != 1)])

    other_features = dataset.collect_rows(find_other_features)
    return np.bincount(other_features, minlength=dataset.feature_count) == 0


def hash_rows(x: FeatureMatrix, seed: int = 0) -> Indices:
    """Return a 64-bit multiplicative hash of each row of `x`."""
    rng, matrix = np.random.default_rng(seed), x.numbers
    if not x.is_dense.all():
        matrix = np.column_stack([matrix, x @ (rng.random(x.shape[1]) * ~x.is_dense)])
    odd_multipliers = rng.integers(2**63, size=matrix.shape[1], dtype=np.uint64) | 1
    bits = (matrix + 0.0).view(np.uint64)  # The addition turns -0.0 into 0.0.
    bits ^= bits >> 32
    hashes: Indices = bits @ odd_multipliers
    return hashes
