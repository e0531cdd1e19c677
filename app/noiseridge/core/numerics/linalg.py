"""Matrix products, norms and small factorizations that several modules share."""

from collections.abc import Iterable
from functools import reduce

import numpy as np

from noiseridge.core.numerics import lapack
from noiseridge.core.numerics.arrays import Matrix, Vector
from noiseridge.core.numerics.parallel import map_in_parallel, split_range
from noiseridge.core.numerics.rounding import ARITHMETIC_ROUNDING, TIE_TOLERANCE

# Forming a Gram matrix squares the condition number. Up to this value, that loses at most five
# of sixteen digits.
MAX_GRAM_CONDITION = 1e5
# Below this many multiplications, orthogonal methods are as fast as Gram methods and more accurate.
SMALL_PROBLEM_FLOPS = 1e6
# The number of float64 elements that fit in one core's cache.
CACHE_ELEMENT_COUNT = 2**16
# The size of an array that is bounded for memory and not for the cache: 8 MiB of float64.
BLOCK_ELEMENT_COUNT = 2**20

_MIN_PARALLEL_FLOPS = 4e8
_PANEL_COLUMN_COUNT = 256
_MAX_COLUMN_NORM_RATIO = 300


def compute_column_norms(matrix: Matrix) -> Vector:
    """Return the Euclidean norm of each column."""
    norms: Vector = np.sqrt(np.einsum("ij,ij->j", matrix, matrix))
    return norms


def is_evenly_scaled(matrix: Matrix) -> bool:
    """Return whether the column norms are similar enough for normwise error bounds to suffice."""
    norms = compute_column_norms(matrix)
    return bool(norms.max() <= _MAX_COLUMN_NORM_RATIO * norms.min())


def compute_gram(matrix: Matrix) -> Matrix:
    """Return matrix' @ matrix, computed in parallel if it is large."""
    row_count, column_count = matrix.shape
    if row_count * column_count**2 < _MIN_PARALLEL_FLOPS:
        gram: Matrix = matrix.T @ matrix
        return gram
    if column_count <= 2 * _PANEL_COLUMN_COUNT:
        chunks = split_range(row_count, max(column_count, row_count // 8))
        return sum_arrays(map_in_parallel(lambda chunk: matrix[chunk].T @ matrix[chunk], chunks))
    gram = np.empty((column_count, column_count))

    def fill_panel(panel: slice) -> None:
        columns, trailing = matrix[:, panel], slice(panel.stop, None)
        np.matmul(columns.T, columns, out=gram[panel, panel])
        np.matmul(columns.T, matrix[:, trailing], out=gram[panel, trailing])
        gram[trailing, panel] = gram[panel, trailing].T

    list(map_in_parallel(fill_panel, split_range(column_count, _PANEL_COLUMN_COUNT)))
    return gram


def decompose_symmetric(symmetric: Matrix) -> tuple[Vector, Matrix]:
    """Return the eigenvalues in ascending order, and the eigenvectors as columns."""
    eigenvalues, eigenvectors, apply_reflectors = lapack.decompose_tridiagonal(symmetric)
    panels = split_range(len(eigenvalues), _PANEL_COLUMN_COUNT)
    list(map_in_parallel(lambda panel: apply_reflectors(eigenvectors[:, panel]), panels))
    return eigenvalues, eigenvectors


def multiply_matrices(left: Matrix, right: Matrix) -> Matrix:
    """Return left @ right, computed in parallel if it is large."""
    if left.size * right.shape[1] < _MIN_PARALLEL_FLOPS / 2:
        product: Matrix = left @ right
        return product
    product = np.empty((len(left), right.shape[1]))
    # The chunks do not depend on the thread count, so neither does the rounding.
    chunks = split_range(len(left), max(64, (len(left) + 3) // 4))
    list(map_in_parallel(lambda chunk: np.matmul(left[chunk], right, out=product[chunk]), chunks))
    return product


def sum_arrays(terms: Iterable[Matrix]) -> Matrix:
    """Return the elementwise sum of one or more arrays, added in order."""
    return reduce(np.add, terms)


def sum_tuples(terms: Iterable[tuple[Matrix, ...]]) -> tuple[Matrix, ...]:
    """Return `sum_arrays` of each position in one or more tuples of arrays."""
    return reduce(lambda sums, term: tuple(map(np.add, sums, term, strict=True)), terms)


def compute_covariance_root(covariance: Matrix) -> Matrix:
    """Return G (rank, p) with G'G = `covariance` (p, p).

    The rank is that of the correlation matrix, so it does not depend on units.
    """
    standard_deviations = np.sqrt(np.diag(covariance))
    if not standard_deviations.any():
        return np.zeros((0, len(covariance)))
    divisors = np.where(standard_deviations > 0, standard_deviations, 1)
    correlation = covariance / divisors / divisors[:, None]
    factor, pivots = lapack.factorize_pivoted_cholesky(correlation, ARITHMETIC_ROUNDING)
    return factor[:, np.argsort(pivots)] * standard_deviations


def make_orthonormal(columns: Matrix, weights: Vector | None = None) -> Matrix:
    """Return the nearly orthonormal `columns`, made orthonormal under the row `weights`.

    This is Cholesky QR, so each column is adjusted only by the columns before it.
    """
    weighted = columns if weights is None else columns * np.sqrt(weights)[:, None]
    upper = lapack.factorize_cholesky(compute_gram(weighted))
    if upper is None:
        raise np.linalg.LinAlgError("The Gram matrix of `columns` is not positive definite.")
    return multiply_matrices(columns, lapack.invert_upper(upper))


def compute_orthogonal_complement(columns: Matrix) -> Matrix:
    """Return m - k orthonormal columns that are orthogonal to the independent `columns` (m, k)."""
    return np.linalg.qr(columns, mode="complete").Q[:, columns.shape[1] :]


def compute_leading_signs(vectors: Matrix) -> Vector:
    """Return the sign of each column's largest entry in magnitude, or of the first in a tie."""
    if not vectors.size:
        return np.ones(vectors.shape[1])
    magnitudes = np.abs(vectors)
    is_largest = magnitudes >= magnitudes.max(axis=0) * (1 - TIE_TOLERANCE)
    row_indices = np.argmax(is_largest, axis=0)
    return np.where(vectors[row_indices, np.arange(len(row_indices))] < 0, -1.0, 1.0)
