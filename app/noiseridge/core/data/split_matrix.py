"""A feature matrix with dense and sparse columns, for coded categories and for sparse input."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import override

import numpy as np
lazy from scipy import sparse

from noiseridge.core.data.matrix import DenseMatrix, FeatureMatrix, RowIndex
from noiseridge.core.numerics.arrays import CsrMatrix, Indices, Mask, Matrix, Vector
from noiseridge.core.numerics.parallel import map_in_parallel

# A factorization is more robust to outliers than an iterative solve, so sparse input gets one if
# neither its dense form nor its Gram matrix has more elements than this.
_MAX_DENSIFIED_ELEMENT_COUNT = 2**18


def to_feature_matrix(x: Matrix | sparse.csr_array) -> FeatureMatrix:
    """Return the dense or CSR array `x` as a FeatureMatrix."""
    return DenseMatrix(x) if isinstance(x, np.ndarray) else SplitMatrix.from_csr(x)


@dataclass
class SplitMatrix(FeatureMatrix):
    """The features `dense_features` are in `numbers`, and all others are in `csr`.

    `csr` has the shape of the whole matrix. Its indices need not be sorted.
    """

    numbers: Matrix
    dense_features: Indices
    csr: CsrMatrix
    indicator_slices: Sequence[slice] = ()

    @staticmethod
    def from_codes(numbers: Matrix, codes: Indices, slices: Sequence[slice]) -> SplitMatrix:
        """Return the matrix with the indicators of a category in each of `slices`.

        `codes` (n, category_count) has the index of each row's indicator within its slice, or -1
        if all are 0. The columns of `numbers` are the other features.
        """
        is_dense = np.ones(numbers.shape[1] + sum(part.stop - part.start for part in slices), bool)
        for part in slices:
            is_dense[part] = False
        indices = np.maximum(codes, 0) + np.array([part.start for part in slices], np.int32)
        csr = _compress_rows(indices, codes >= 0, len(is_dense))
        return SplitMatrix(numbers, np.flatnonzero(is_dense), csr, slices)

    @staticmethod
    def from_csr(csr: sparse.csr_array) -> SplitMatrix:
        """Return the matrix `csr`, which has no duplicate entries.

        Only a column without zeros can have a mean far above its standard deviation, as timestamps
        do. It is stored densely, so that it can be shifted.
        """
        row_count, feature_count = csr.shape
        is_dense = np.bincount(csr.indices, minlength=feature_count) == row_count
        if not is_dense.any():
            return SplitMatrix(np.empty((row_count, 0)), np.empty(0, int), csr)
        others = csr @ sparse.diags_array(1.0 * ~is_dense, format="csr")
        return SplitMatrix(csr[:, is_dense].toarray(), np.flatnonzero(is_dense), others)

    @property
    @override
    def shape(self) -> tuple[int, int]:
        return self.csr.shape

    @property
    @override
    def size(self) -> int:
        return self.numbers.size + self.csr.nnz

    @property
    @override
    def is_dense(self) -> Mask:
        return np.bincount(self.dense_features, minlength=self.shape[1]) > 0

    @property
    @override
    def is_factorizable(self) -> bool:
        is_small = max(self.shape) * self.shape[1] <= _MAX_DENSIFIED_ELEMENT_COUNT
        return is_small or bool(self.indicator_slices)

    @cached_property
    def _transposed(self) -> sparse.csc_array:
        """This is a view, but creating it costs as much as a small product."""
        return self.csr.T

    @cached_property
    def _transposed_squares(self) -> sparse.csc_array:
        data = self.csr.data
        return self._transposed if (data == 1).all() else self._replace_data(data**2).T

    @cached_property
    def _padded_csr(self) -> tuple[Indices, Matrix]:
        """This is `to_padded` of the sparse columns alone."""
        csr, starts, stops = self.csr, self.csr.indptr[:-1], self.csr.indptr[1:]
        shape = len(starts), (stops - starts).max(initial=0)
        if shape[0] * shape[1] == csr.nnz:
            return csr.indices.reshape(shape).T, csr.data.reshape(shape).T
        positions = starts + np.arange(shape[1])[:, None]
        values = csr.data.take(positions, mode="clip")
        values *= positions < stops
        return csr.indices.take(positions, mode="clip"), values

    @override
    def __getitem__(self, rows: RowIndex) -> SplitMatrix:
        return replace(self, numbers=self.numbers[rows], csr=self.csr[rows])

    @override
    def __matmul__(self, coefficients: Matrix) -> Matrix:
        product: Matrix = self.csr @ coefficients
        if self.numbers.size:
            product += self.numbers @ coefficients[self.dense_features]
        return product

    @override
    def __rmatmul__(self, row_values: Matrix) -> Matrix:
        product: Matrix = (self._transposed @ row_values.T).T
        product[..., self.dense_features] = row_values @ self.numbers
        return product

    @override
    def compute_gram(self, weights: Vector) -> Matrix:
        (indices, values), size = self._padded_csr, 1 + self.shape[1]
        if 5 * len(values) > size:  # BLAS is much faster for each pair of elements.
            return DenseMatrix(self.to_dense()).compute_gram(weights)
        half = np.zeros((size, size))
        # With a few elements in each row, this is several times faster than scipy's product.
        for left in range(1, len(values)):
            row_offsets, weighted = indices[left] * np.intp(size), values[left] * weights
            for right in range(left):
                np.add.at(
                    half.ravel()[size + 1 :], row_offsets + indices[right], weighted * values[right]
                )
        gram = half + half.T
        np.fill_diagonal(gram[1:, 1:], self._transposed_squares @ weights)
        dense = np.r_[0, 1 + self.dense_features]
        gram[dense, 1:] = gram.T[dense, 1:] = list(
            map_in_parallel(
                lambda column: self._transposed @ (weights * column), (1, *self.numbers.T)
            )
        )
        gram[np.ix_(dense, dense)] = DenseMatrix(self.numbers).compute_gram(weights)
        return gram

    @override
    def compute_moments(self, weights: Vector) -> tuple[Vector, Vector]:
        means = weights @ self
        variances = np.maximum(self._transposed_squares @ weights - means**2, 0)
        # That difference loses digits if a column has few zeros.
        is_inexact = 2 * np.bincount(self.csr.indices, minlength=len(means)) > len(weights)
        if is_inexact.any():
            inexact = DenseMatrix(self.select_features(is_inexact).to_dense())
            means[is_inexact], variances[is_inexact] = inexact.compute_moments(weights)
        _, variances[self.dense_features] = DenseMatrix(self.numbers).compute_moments(weights)
        return means, variances

    @override
    def compute_ranges(self) -> tuple[Vector, Vector]:
        minimums, maximums = ranges = np.zeros((2, self.shape[1]))
        np.minimum.at(minimums, self.csr.indices, self.csr.data)
        np.maximum.at(maximums, self.csr.indices, self.csr.data)
        ranges[:, self.dense_features] = DenseMatrix(self.numbers).compute_ranges()
        return minimums, maximums

    @override
    def select_features(self, mask: Mask) -> SplitMatrix:
        if mask.all():
            return self
        new_indices, is_kept = np.r_[0, np.cumsum(mask)], mask[self.dense_features]
        return SplitMatrix(
            self.numbers.compress(is_kept, axis=1),
            new_indices[self.dense_features[is_kept]],
            self.csr[:, np.flatnonzero(mask)],
            [slice(*new_indices[[part.start, part.stop]]) for part in self.indicator_slices],
        )

    @override
    def shift_columns(self, shift: Vector) -> FeatureMatrix:
        if shift[~self.is_dense].any():
            return DenseMatrix(self.to_dense() - shift)
        # With a few columns, products are faster in column-major order.
        numbers = np.subtract(self.numbers, shift[self.dense_features], order="F")
        return replace(self, numbers=numbers)

    @override
    def divide_columns(self, divisors: Vector) -> SplitMatrix:
        csr = self.csr
        if (divisors[~self.is_dense] != 1).any():
            csr = self._replace_data(csr.data / divisors[csr.indices])
        numbers = DenseMatrix(self.numbers).divide_columns(divisors[self.dense_features]).numbers
        return replace(self, numbers=numbers, csr=csr)

    @override
    def map_elements(self, function: Callable[[Matrix], Matrix]) -> SplitMatrix:
        csr = self._replace_data(function(self.csr.data))
        return replace(self, numbers=function(self.numbers), csr=csr)

    @override
    def append_rows(self, others: Sequence[SplitMatrix]) -> SplitMatrix:
        numbers = np.concatenate([matrix.numbers for matrix in (self, *others)])
        csr = sparse.vstack([matrix.csr for matrix in (self, *others)], format="csr")
        return replace(self, numbers=numbers, csr=csr)

    @override
    def count_row_elements(self) -> Indices:
        return np.diff(self.csr.indptr) + len(self.dense_features)

    @override
    def to_padded(self) -> tuple[Indices, Matrix]:
        indices, values = self._padded_csr
        dense_indices = np.repeat(self.dense_features[:, None], self.shape[0], axis=1)
        return np.vstack([dense_indices, indices]), np.vstack([self.numbers.T, values])

    @override
    def from_padded(self, feature_indices: Indices, values: Matrix) -> SplitMatrix:
        numbers, others = np.hsplit(values.T, [len(self.dense_features)])
        indices = feature_indices[len(self.dense_features) :].T
        csr = _compress_rows(indices, others, self.shape[1])
        return replace(self, numbers=numbers, csr=csr)

    @override
    def to_dense(self) -> Matrix:
        dense: Matrix = self.csr.toarray()
        dense[:, self.dense_features] = self.numbers
        return dense

    @override
    def to_sparse(self) -> sparse.csr_array:
        if not self.numbers.size:
            return self.csr
        indices = np.broadcast_to(self.dense_features, self.numbers.shape)
        return self.csr + _compress_rows(indices, self.numbers, self.shape[1])

    def _replace_data(self, data: Vector) -> sparse.csr_array:
        """Return `csr` with other values. scipy's operators would sort shared indices in place."""
        return sparse.csr_array((data, self.csr.indices, self.csr.indptr), self.shape)


def _compress_rows(indices: Indices, values: Matrix | Mask, feature_count: int) -> sparse.csr_array:
    """Return the CSR array of the nonzero `values`. Both arrays have shape (n, k)."""
    # Sparse products are faster with 32-bit indices.
    indptr = np.arange(len(values) + 1, dtype=np.int32) * values.shape[1]
    elements = values.astype(float, "C").ravel(), indices.astype(np.int32, "C").ravel(), indptr
    csr = sparse.csr_array(elements, (len(values), feature_count))
    csr.eliminate_zeros()
    return csr
