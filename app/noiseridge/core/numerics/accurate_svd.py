"""The SVD, computed by the fastest method that keeps the small singular values accurate."""

import numpy as np

from noiseridge.core.numerics import lapack
from noiseridge.core.numerics.arrays import Matrix, Vector
from noiseridge.core.numerics.basis import compute_basis
from noiseridge.core.numerics.linalg import (
    MAX_GRAM_CONDITION,
    SMALL_PROBLEM_FLOPS,
    compute_column_norms,
    compute_gram,
    decompose_symmetric,
    is_evenly_scaled,
    multiply_matrices,
)
from noiseridge.core.numerics.matrix_product import MatrixProduct

# U, d and V, with A = U diag(d) V' and d in descending order. For wide A, forming V = A' U / d
# costs more than the rest of the decomposition, so it is left to the callers that need it.
type SvdFactors = tuple[Matrix, Vector, MatrixProduct]
type _DenseFactors = tuple[Matrix, Vector, Matrix]

# Nearly square data is always ill conditioned, but only in its last few components. From this
# many multiplications on, recomputing those few takes a third of the time of a direct SVD.
_MIN_REFINEMENT_FLOPS = 256**3
# Beyond this condition number, a Gram matrix keeps under four digits of its smallest eigenvalue.
MAX_REFINABLE_CONDITION = 1e12


def compute_accurate_svd(a: Matrix, tolerance: Vector) -> SvdFactors:
    """Return the compact SVD of the (m, n) matrix `a`: U (m, rank), d (rank,) and V (n, rank).

    `tolerance` has shape (n,) and determines the rank, as in `compute_basis`.
    """
    flops = a.size * min(a.shape)
    if flops > SMALL_PROBLEM_FLOPS and (factors := _try_gram_svd(a, tolerance)):
        return factors
    basis = compute_basis(a, tolerance)
    if basis.rank == 0 or is_evenly_scaled(a) or is_evenly_scaled(basis.core):
        u, d, v = _compute_direct_svd(basis.core)
    else:
        u, d, v = lapack.compute_jacobi_svd(basis.core)
    if basis.right is not None:
        v = multiply_matrices(basis.right, v)
    return multiply_matrices(basis.left, u), d, MatrixProduct(v)


def _compute_direct_svd(a: Matrix) -> _DenseFactors:
    u, d, v_transposed = np.linalg.svd(a, full_matrices=False)
    return u, d, v_transposed.T


def _try_gram_svd(a: Matrix, tolerance: Vector) -> SvdFactors | None:
    """Return the SVD from the eigenvectors of the Gram matrix, or None if it is inaccurate."""
    is_tall = len(a) >= a.shape[1]
    tall = a if is_tall else a.T
    gram = compute_gram(tall)
    # Refinement is accurate relative to the largest column, which is too coarse for a much
    # smaller column.
    can_refine = a.size * len(gram) >= _MIN_REFINEMENT_FLOPS and is_evenly_scaled(a)
    if not can_refine:
        # A shifted Cholesky factorization is much cheaper than the eigenvalues, and detects most
        # ill-conditioned matrices.
        diagonal_shift = -float(compute_column_norms(gram).max()) / MAX_GRAM_CONDITION
        if lapack.factorize_cholesky(gram, diagonal_shift) is None:
            return None
    eigenvalues, eigenvectors = decompose_symmetric(gram)
    accurate_count = int(np.count_nonzero(eigenvalues > eigenvalues[-1] / MAX_GRAM_CONDITION))
    if not accurate_count or (accurate_count < len(gram) and not can_refine):
        return None
    # The floor avoids a division by zero, and affects only components that are recomputed.
    d = np.sqrt(np.maximum(eigenvalues[::-1], eigenvalues[-1] / MAX_REFINABLE_CONDITION))
    v = np.ascontiguousarray(eigenvectors[:, ::-1])
    u = MatrixProduct(tall, v / d)
    if accurate_count < len(d):
        refined_u, d, v = _refine_trailing_components(u.dense, d, v, accurate_count)
        # Exact dependences, as among the indicators of a category, leave only rounding error.
        rank = max(int(np.count_nonzero(d > tolerance.min())), accurate_count)
        u, d, v = MatrixProduct(refined_u[:, :rank]), d[:rank], v[:, :rank]
    if d[-1] ** 2 <= max(d[0] ** 2 / MAX_REFINABLE_CONDITION, tolerance @ tolerance):
        return None
    return (u.dense, d, MatrixProduct(v)) if is_tall else (v, d, u)


def _refine_trailing_components(
    u: Matrix, d: Vector, v: Matrix, accurate_count: int
) -> _DenseFactors:
    """Return the factors with all but the first `accurate_count` components recomputed in place.

    The input satisfies A V = U diag(d). The span of the trailing components is already accurate,
    so they are recomputed by a direct SVD of A restricted to that span.
    """
    leading, trailing = slice(accurate_count), slice(accurate_count, None)
    restricted = u[:, trailing] * d[trailing]
    projections = multiply_matrices(u[:, leading].T, restricted)
    restricted -= multiply_matrices(u[:, leading], projections)
    v[:, trailing] -= multiply_matrices(v[:, leading], projections / d[leading, None])
    u[:, trailing], d[trailing], rotation = _compute_direct_svd(restricted)
    v[:, trailing] = multiply_matrices(v[:, trailing], rotation)
    # Rounding can misorder two equal singular values on opposite sides of `accurate_count`.
    return u, np.minimum.accumulate(d), v
