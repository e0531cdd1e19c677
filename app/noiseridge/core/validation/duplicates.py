"""Detection of duplicate rows, which bias cross-validation if they are split between folds."""

from typing import Any

import numpy as np

from noiseridge.core.data.coded_matrix import CodedMatrix
from noiseridge.core.data.dataset import Block, Dataset, Rows
from noiseridge.core.numerics.arrays import Indices, Matrix, is_sparse

_MIN_ROW_COUNT = 10
_MAX_ROW_COUNT = 50_000
# More rows than this are hashed only if the first block shows that some features repeat.
_MAX_UNSCREENED_ROW_COUNT = 1_000_000
# Dense rows are first compared on about this many of their features.
_SAMPLED_FEATURE_COUNT = 32
# Sparse rows with at most this many nonzeros can be equal by coincidence.
_MAX_COINCIDENT_NONZERO_COUNT = 4


def estimate_duplicate_fraction(dataset: Dataset) -> float:
    """Return the fraction of the first block's training rows that duplicate an earlier row.

    Rows that could be equal by coincidence are not counted.
    """
    rows = _load_first_block(dataset).training[:_MAX_ROW_COUNT]
    if len(rows) < _MIN_ROW_COUNT:
        return 0.0
    if is_sparse(rows.x):
        return _count_sparse_duplicates(rows.x) / len(rows)
    return _count_dense_duplicates(rows) / len(rows)


def find_feature_patterns(dataset: Dataset) -> Indices | None:
    """Return, for each training row, the index of its features among the distinct ones.

    Return None unless the rows have unequal weights, as those of a frequency table do.
    """
    dataset = dataset.to_coded()
    first_rows = _load_first_block(dataset).training
    if first_rows.weights is None:
        return None
    if dataset.row_count > _MAX_UNSCREENED_ROW_COUNT and not _count_duplicates(
        _compute_row_hashes(first_rows.x)
    ):
        return None

    def hash_block(block: Block) -> tuple[Indices, Any]:
        return _compute_row_hashes(block.training.x), block.training.weights

    sparse_block = dataset.sparse_block
    results = [hash_block(sparse_block)] if sparse_block else dataset.map_blocks(hash_block)
    hashes, weights = map(np.concatenate, zip(*results, strict=True))
    if (weights == weights[0]).all():
        return None
    return np.unique_inverse(hashes).inverse_indices


def has_only_indicators(dataset: Dataset) -> bool:
    """Return whether every feature of the first block's training rows is 0 or 1."""
    x = _load_first_block(dataset).training.x
    return bool(np.isin(x.data if is_sparse(x) else x, (0, 1)).all())


def _load_first_block(dataset: Dataset) -> Block:
    return dataset.sparse_block or next(iter(dataset.iter_loaders()))()


def _count_sparse_duplicates(x: Any) -> int:
    hashes = _compute_row_hashes(x)
    return _count_duplicates(hashes[np.diff(x.indptr) > _MAX_COINCIDENT_NONZERO_COUNT])


def _count_dense_duplicates(rows: Rows) -> int:
    """Return the number of duplicate rows, or 0 if the data is too discrete to tell.

    Discrete features can be equal by coincidence, so their targets must be equal too. If the
    target is also an integer, the features must have many distinct values.
    """
    feature_count = rows.x.shape[1]
    sampled_x, y = rows.x[:, :: 1 + feature_count // _SAMPLED_FEATURE_COUNT], rows.y[:, :1]
    has_continuous_features = (sampled_x[:100] % 1).any() and (
        len(np.unique(_compute_row_hashes(sampled_x[:200]))) > 20
    )
    has_continuous_target = (y[:100] % 1).any()
    has_many_values = np.unique(sampled_x[:100]).size > 50
    if not (has_continuous_features or has_continuous_target or has_many_values):
        return 0

    def count_duplicate_rows(x: Matrix) -> int:
        compared = x if has_continuous_features and feature_count > 2 else np.hstack([x, y])
        return _count_duplicates(_compute_row_hashes(compared))

    duplicate_count = count_duplicate_rows(sampled_x)
    if duplicate_count and feature_count >= _SAMPLED_FEATURE_COUNT:
        return count_duplicate_rows(rows.x)
    return duplicate_count


def _compute_row_hashes(matrix: Any) -> Indices:
    """Return a 64-bit multiplicative hash of each row of a dense, sparse or coded `matrix`."""
    rng = np.random.default_rng(0)
    if is_sparse(matrix):
        matrix = matrix @ rng.random((matrix.shape[1], 1))
    elif isinstance(matrix, CodedMatrix):
        matrix = np.hstack([matrix.numbers, matrix.codes])
    odd_multipliers = rng.integers(2**63, size=matrix.shape[1], dtype=np.uint64) | 1
    bits = (matrix + 0.0).view(np.uint64)  # The addition turns -0.0 into 0.0.
    hashes: Indices = (bits ^ (bits >> 32)) @ odd_multipliers
    return hashes


def _count_duplicates(hashes: np.ndarray) -> int:
    return len(hashes) - len(np.unique(hashes))
