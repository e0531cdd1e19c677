"""The stored elements of a feature matrix in rectangular blocks, for elementwise work."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from noiseridge.core.data.matrix import FeatureMatrix
from noiseridge.core.numerics.arrays import Indices, Matrix, Vector

_BLOCK_ELEMENT_COUNT = 2**14


@dataclass(frozen=True)
class ElementBlock:
    """The elements of consecutive `rows`, as `FeatureMatrix.to_padded` returns them.

    Attributes:
        rows: The block's rows in the feature matrix.
        feature_indices: The feature of each element. It broadcasts to the shape of `z`.
        z: The scaled feature values, with shape (elements per row, row_count).
    """

    rows: slice
    feature_indices: Indices
    z: Matrix


class Elements:
    """The blocks of a matrix whose rows are in ascending order of their element counts.

    The rows of a block have similar counts, so that little padding is needed. Each method's
    `values` has an array like `z` for each block.
    """

    def __init__(self, z: FeatureMatrix) -> None:
        self._empty_matrix = z[np.arange(0)]
        self.blocks: list[ElementBlock] = []
        lengths, start = z.count_row_elements(), 0
        while start < len(lengths):
            min_length = int(lengths[start])
            candidates = lengths[start : start + _BLOCK_ELEMENT_COUNT // (min_length + 1) + 1]
            rows = slice(start, start + int((candidates <= 1.5 * min_length + 4).sum()))
            self.blocks.append(ElementBlock(rows, *z[rows].to_padded()))
            start = rows.stop

    def sum_by_feature(self, values: Sequence[Matrix]) -> Vector:
        """Return the sum of `values` for each feature."""
        sums = np.zeros(self._empty_matrix.shape[1])
        for block, block_values in zip(self.blocks, values, strict=True):
            is_broadcast = block.feature_indices.shape[1] == 1
            terms = block_values.sum(axis=1) if is_broadcast else block_values.ravel()
            np.add.at(sums, block.feature_indices.ravel(), terms)
        return sums

    def to_matrix(self, values: Sequence[Matrix]) -> FeatureMatrix:
        """Return the matrix that has `values` in place of its elements."""
        indices = [block.feature_indices for block in self.blocks]
        first, *others = map(self._empty_matrix.from_padded, indices, values, strict=True)
        return first.append_rows(others)
