"""The elements of a dense or sparse feature matrix in rectangular blocks, for elementwise work."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from noiseridge.core.numerics.arrays import Indices, Matrix, Vector
from noiseridge.core.numerics.linalg import sum_arrays
from noiseridge.core.numerics.parallel import split_range

_BLOCK_ELEMENT_COUNT = 2**14


@dataclass(frozen=True)
class ElementBlock:
    """The elements of consecutive `rows`, transposed.

    Attributes:
        rows: The block's rows in the feature matrix.
        feature_indices: The feature of each element. It broadcasts to the shape of `z`.
        z: The scaled feature values, with shape (elements per row, row_count).
    """

    rows: slice
    feature_indices: Indices
    z: Matrix


class DenseElements:
    """The blocks of `x + center`. Each method's `values` has an array like `z` for each block."""

    def __init__(self, x: Matrix, center: Vector) -> None:
        row_count, feature_count = x.shape
        feature_indices = np.arange(feature_count)[:, None]
        self._center = center
        self.blocks = [
            ElementBlock(rows, feature_indices, np.ascontiguousarray((x[rows] + center).T))
            for rows in split_range(row_count, _BLOCK_ELEMENT_COUNT // (feature_count + 1))
        ]

    def sum_by_feature(self, values: Sequence[np.ndarray]) -> Vector:
        """Return the sum of `values` for each feature."""
        return sum_arrays(block_values.sum(axis=1) for block_values in values)

    def to_matrix(self, values: Sequence[Matrix]) -> Any:
        """Return `values` minus the center, with shape (row_count, feature_count)."""
        return np.hstack(values).T - self._center


class SparseElements:
    """The blocks of a sparse `x`, whose rows must be in ascending order of nonzero count.

    The rows of a block are padded with zeros to one length. The methods match `DenseElements`.
    """

    def __init__(self, x: sparse.csr_array) -> None:
        self._shape = x.shape
        self.blocks = list(_iter_padded_blocks(x))
        row_lengths = np.concatenate(
            [np.full(block.z.shape[1], len(block.z)) for block in self.blocks]
        )
        # Sparse products are faster with 32-bit indices.
        index_dtype = np.int32 if row_lengths.sum() < 2**31 else np.int64
        self._indptr = np.r_[0, np.cumsum(row_lengths)].astype(index_dtype)
        feature_indices = _flatten_by_row([block.feature_indices for block in self.blocks])
        self._indices = feature_indices.astype(index_dtype)

    def sum_by_feature(self, values: Sequence[np.ndarray]) -> Vector:
        """Return the sum of `values` for each feature."""
        sums = np.zeros(self._shape[1])
        for block, block_values in zip(self.blocks, values, strict=True):
            np.add.at(sums, block.feature_indices.ravel(), block_values.ravel())
        return sums

    def to_matrix(self, values: Sequence[Matrix]) -> Any:
        """Return `values` as a CSR array with shape (row_count, feature_count)."""
        return sparse.csr_array((_flatten_by_row(values), self._indices, self._indptr), self._shape)


def _iter_padded_blocks(x: sparse.csr_array) -> Iterator[ElementBlock]:
    """Yield blocks of rows with similar nonzero counts, so that little padding is needed."""
    row_lengths = np.diff(x.indptr)
    # Padding refers to one extra element at index x.nnz, whose value is zero.
    values, feature_indices = np.r_[x.data, 0], np.r_[x.indices, 0].astype(np.intp)
    start = 0
    while start < len(row_lengths):
        min_length = int(row_lengths[start])
        max_length = 1.5 * min_length + 4
        stop_by_length = int(np.searchsorted(row_lengths, max_length, side="right"))
        stop_by_size = start + _BLOCK_ELEMENT_COUNT // (min_length + 1) + 1
        rows = slice(start, min(stop_by_size, stop_by_length))
        offsets = np.arange(row_lengths[rows.stop - 1])[:, None]
        element_indices = np.where(offsets < row_lengths[rows], x.indptr[rows] + offsets, x.nnz)
        yield ElementBlock(rows, feature_indices[element_indices], values[element_indices])
        start = rows.stop


def _flatten_by_row(values: Sequence[np.ndarray]) -> np.ndarray:
    """Return the blocks' `values` as one vector, in the row-major order of the feature matrix."""
    return np.concatenate([block_values.T.ravel() for block_values in values])
