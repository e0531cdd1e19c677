"""One interface to a feature matrix, whether its columns are dense, sparse or coded categories."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, Self, override

import numpy as np
lazy from scipy import sparse

from noiseridge.core.numerics.arrays import Indices, Mask, Matrix, Vector
from noiseridge.core.numerics.linalg import CACHE_ELEMENT_COUNT, compute_gram, sum_arrays
from noiseridge.core.numerics.parallel import map_in_parallel, split_range

type RowIndex = slice | Mask | Indices


class FeatureMatrix(Protocol):
    """An immutable matrix of n rows and p features. Each method costs about its `size`.

    Attributes:
        numbers: The columns that are stored densely, with shape (n, dense_count).
        indicator_slices: The features of each coded category, with at most one nonzero in a row.
    """

    numbers: Matrix
    indicator_slices: Sequence[slice] = ()
    __array_ufunc__: None = None  # With this, numpy defers `array @ matrix` to `__rmatmul__`.

    @property
    def shape(self) -> tuple[int, int]:
        """The pair (n, p)."""

    @property
    def size(self) -> int:
        """The number of stored elements."""

    @property
    def is_dense(self) -> Mask:
        """The mask of the features that are in `numbers`, with shape (p,)."""

    @property
    def is_factorizable(self) -> bool:
        """Whether a triangular factor is affordable. If not, a solver must use only products."""

    @property
    def largest_category(self) -> slice:
        """The longest of `indicator_slices`, or an empty slice if there is none."""
        return max(self.indicator_slices, key=lambda part: part.stop - part.start, default=slice(0))

    def __getitem__(self, rows: RowIndex) -> Self:
        """Return the selected `rows`."""

    def __matmul__(self, coefficients: Matrix) -> Matrix:
        """Return the product with `coefficients`, which have shape (p,) or (p, k)."""

    def __rmatmul__(self, row_values: Matrix) -> Matrix:
        """Return `row_values` @ this matrix, for the shape (n,) or (k, n)."""

    def compute_gram(self, weights: Vector) -> Matrix:
        """Return the sum of weight * [1, row]'[1, row] over the rows, for `weights` >= 0."""

    def compute_moments(self, weights: Vector) -> tuple[Vector, Vector]:
        """Return the mean and the variance of each feature, for `weights` that sum to 1."""

    def compute_ranges(self) -> tuple[Vector, Vector]:
        """Return each feature's minimum and maximum. Unless it is dense, they include 0."""

    def select_features(self, mask: Mask) -> Self:
        """Return the features that `mask` marks."""

    def shift_columns(self, shift: Vector) -> FeatureMatrix:
        """Return this matrix minus `shift`. It is dense unless only dense columns are shifted."""

    def divide_columns(self, divisors: Vector) -> Self:
        """Return this matrix with each feature divided by its entry of `divisors`."""

    def map_elements(self, function: Callable[[Matrix], Matrix]) -> Self:
        """Return the elementwise `function` of this matrix. It must map 0 to 0."""

    def append_rows(self, others: Sequence[Self]) -> Self:
        """Return the rows of this matrix and then those of `others`, which are stored alike."""

    def count_row_elements(self) -> Indices:
        """Return the number of elements that each row stores."""

    def to_padded(self) -> tuple[Indices, Matrix]:
        """Return the features and the values of the stored elements, in a column for each row.

        Shorter rows are padded with zeros. The features broadcast to the shape of the values.
        """

    def from_padded(self, feature_indices: Indices, values: Matrix) -> Self:
        """Return the inverse of `to_padded`, for a matrix that is stored like this one."""

    def to_dense(self) -> Matrix:
        """Return the matrix as an array, which must not be modified."""

    def to_sparse(self) -> sparse.csr_array:
        """Return the matrix as a CSR array, which must not be modified."""


@dataclass
class DenseMatrix(FeatureMatrix):
    """A matrix that stores every element."""

    numbers: Matrix

    @property
    @override
    def shape(self) -> tuple[int, int]:
        return len(self.numbers), self.numbers.shape[1]

    @property
    @override
    def size(self) -> int:
        return self.numbers.size

    @property
    @override
    def is_dense(self) -> Mask:
        return np.ones(self.shape[1], bool)

    @property
    @override
    def is_factorizable(self) -> bool:
        return True

    @override
    def __getitem__(self, rows: RowIndex) -> DenseMatrix:
        return DenseMatrix(self.numbers[rows])

    @override
    def __matmul__(self, coefficients: Matrix) -> Matrix:
        # The result is column-major, in which numpy reduces each row several times faster.
        transposed: Matrix = coefficients.T @ self.numbers.T
        return transposed.T

    @override
    def __rmatmul__(self, row_values: Matrix) -> Matrix:
        product: Matrix = row_values @ self.numbers
        return product

    @override
    def compute_gram(self, weights: Vector) -> Matrix:
        def sum_chunk(rows: slice) -> Matrix:
            root = np.empty_like(self.numbers, shape=(rows.stop - rows.start, column_count))
            root[:, 0] = root_weights = np.sqrt(weights[rows])
            np.multiply(self.numbers[rows], root_weights[:, None], out=root[:, 1:])
            return compute_gram(root)

        column_count = 1 + self.shape[1]
        # Smaller chunks would take less time than it takes to schedule them.
        chunks = split_range(len(weights), max(4 * CACHE_ELEMENT_COUNT // column_count, 1024))
        return sum_arrays(map_in_parallel(sum_chunk, chunks))

    @override
    def compute_moments(self, weights: Vector) -> tuple[Vector, Vector]:
        means = weights @ self.numbers
        chunks = split_range(len(weights), CACHE_ELEMENT_COUNT // (len(means) + 1))
        return means, sum_arrays(
            weights[rows] @ (self.numbers[rows] - means) ** 2 for rows in chunks
        )

    @override
    def compute_ranges(self) -> tuple[Vector, Vector]:
        return self.numbers.min(axis=0), self.numbers.max(axis=0)

    @override
    def select_features(self, mask: Mask) -> DenseMatrix:
        # Unlike a boolean index, `compress` keeps each row contiguous.
        return self if mask.all() else DenseMatrix(self.numbers.compress(mask, axis=1))

    @override
    def shift_columns(self, shift: Vector) -> DenseMatrix:
        return DenseMatrix(self.numbers - shift) if shift.any() else self

    @override
    def divide_columns(self, divisors: Vector) -> DenseMatrix:
        return DenseMatrix(self.numbers / divisors) if (divisors != 1).any() else self

    @override
    def map_elements(self, function: Callable[[Matrix], Matrix]) -> DenseMatrix:
        return DenseMatrix(function(self.numbers))

    @override
    def append_rows(self, others: Sequence[DenseMatrix]) -> DenseMatrix:
        return DenseMatrix(np.concatenate([matrix.numbers for matrix in (self, *others)]))

    @override
    def count_row_elements(self) -> Indices:
        return np.full(*self.shape)

    @override
    def to_padded(self) -> tuple[Indices, Matrix]:
        return np.arange(self.shape[1])[:, None], np.ascontiguousarray(self.numbers.T)

    @override
    def from_padded(self, feature_indices: Indices, values: Matrix) -> DenseMatrix:
        return DenseMatrix(values.T)

    @override
    def to_dense(self) -> Matrix:
        return self.numbers

    @override
    def to_sparse(self) -> sparse.csr_array:
        return sparse.csr_array(self.numbers)
