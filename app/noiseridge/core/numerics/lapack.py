"""LAPACK routines, called through ctypes so that they release the GIL.

scipy's wrappers hold the GIL, which would block the server's other threads, so lint bans
`scipy.linalg` in every other module. LAPACK is column-major, so it reads a C-ordered array as its
transpose: its lower triangle is our upper.
"""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
lazy from scipy import LowLevelCallable
lazy from scipy.linalg import cython_lapack

from noiseridge.core.numerics.arrays import Indices, Matrix, Vector

_MAX_QR_BLOCK_SIZE = 32
# The largest block size of the blocked routines, which determines their optimal workspace.
_MAX_BLOCK_SIZE = 64


def compute_jacobi_svd(square: Matrix) -> tuple[Matrix, Vector, Matrix]:
    """Return U, d and V. Every singular value is accurate, whatever the column scales are."""
    n = len(square)
    a = np.array(square, float, order="F")
    u, v, d = np.empty_like(a), np.empty_like(a), np.empty(n)
    work = np.empty(2 * n * n + 70 * n + 7)
    integer_work = np.empty(4 * n + 3, np.intc)
    # Request accuracy under column scaling and both U and V, with no range restriction,
    # transposition or perturbation.
    jobs = (b"C", b"U", b"V", b"N", b"N", b"N")
    if _call_routine("dgejsv", *jobs, n, n, a, n, d, u, n, v, n, work, len(work), integer_work):
        raise np.linalg.LinAlgError("The Jacobi SVD did not converge.")
    return u, d * (work[0] / work[1]), v


def factorize_leading_columns(tall: Matrix, column_count: int) -> Matrix:
    """Return Q' @ `tall`, where Q is from the QR factorization of the first `column_count` columns.

    Below the diagonal, those columns hold Householder vectors. `tall` may be overwritten.
    """
    a = np.asfortranarray(tall, float)
    m, n = a.shape
    block_size = min(_MAX_QR_BLOCK_SIZE, column_count)
    block_reflectors, work = np.empty(block_size * column_count), np.empty(block_size * n)
    qr_arguments = (column_count, block_size, a, m, block_reflectors, block_size)
    _call_routine("dgeqrt", m, *qr_arguments, work)
    if n > column_count:
        trailing = a[:, column_count:]
        _call_routine("dgemqrt", b"L", b"T", *trailing.shape, *qr_arguments, trailing, m, work)
    return a


def factorize_pivoted_qr(matrix: Matrix) -> tuple[Matrix, Matrix, Indices]:
    """Return Q (m, k), R (k, n) and the pivots: Q R = `matrix`[:, pivots], and k = min(m, n)."""
    reflectors, tau, pivots = _compute_reflectors(matrix)
    q, work = reflectors[:, : len(tau)].copy("F"), np.empty(_MAX_BLOCK_SIZE * len(tau))
    if q.size:
        _call_routine("dorgqr", *q.shape, len(tau), q, len(q), tau, work, len(work))
    return q, np.triu(reflectors[: len(tau)]), pivots


def compute_pivoted_upper(matrix: Matrix) -> tuple[Matrix, Indices]:
    """Return R and the column pivots of `factorize_pivoted_qr`, without the cost of Q."""
    reflectors, tau, pivots = _compute_reflectors(matrix)
    return np.triu(reflectors[: len(tau)]), pivots


def compute_row_pivots(tall: Matrix) -> Indices:
    """Return the row order in which LU factorization with partial pivoting eliminates `tall`."""
    a = np.array(tall, float, order="F")
    swaps = np.empty(min(a.shape), np.intc)
    _call_routine("dgetrf", *a.shape, a, len(a), swaps)
    order = list(range(len(a)))
    for row, other_row in enumerate(swaps - 1):
        order[row], order[other_row] = order[other_row], order[row]
    return np.array(order)


def _compute_reflectors(matrix: Matrix) -> tuple[Matrix, Vector, Indices]:
    """Return R with the Householder vectors below it, their scale factors, and the column order."""
    a = np.array(matrix, float, order="F")
    m, n = a.shape
    tau, work = np.empty(min(m, n)), np.empty((_MAX_BLOCK_SIZE + 2) * (n + 1))
    pivots = np.zeros(n, np.intc)  # Zero marks a column as free to move.
    _call_routine("dgeqp3", m, n, a, max(m, 1), pivots, tau, work, len(work))
    return a, tau, pivots - 1


def decompose_tridiagonal(symmetric: Matrix) -> tuple[Vector, Matrix, Callable[[Matrix], None]]:
    """Reduce `symmetric` to a tridiagonal matrix T, and compute the eigendecomposition of T.

    Return the eigenvalues in ascending order, the eigenvectors of T, and a thread-safe function
    that converts a slice of those columns, in place, to eigenvectors of `symmetric`.
    """
    a, n = np.array(symmetric, float, order="C"), len(symmetric)
    diagonal, off_diagonal, tau = np.empty((3, n))
    eigenvectors = np.empty((n, n), order="F")
    work = np.empty(n * n + _MAX_BLOCK_SIZE * n + 1)
    integer_work = np.empty(5 * n + 3, np.intc)
    _call_routine("dsytrd", b"L", n, a, n, diagonal, off_diagonal, tau, work, len(work))
    workspaces = work, len(work), integer_work, len(integer_work)
    # dstedc overwrites `diagonal` with the eigenvalues.
    if _call_routine("dstedc", b"I", n, diagonal, off_diagonal, eigenvectors, n, *workspaces):
        raise np.linalg.LinAlgError("The tridiagonal eigensolver did not converge.")
    # dormtr may set these entries to 1 and later restore them, which is a data race between
    # threads unless they are already 1.
    np.fill_diagonal(a[:, 1:], 1)

    def apply_reflectors(columns: Matrix) -> None:
        thread_work = np.empty(_MAX_BLOCK_SIZE * (columns.shape[1] + _MAX_BLOCK_SIZE + 1))
        operands = (*columns.shape, a, n, tau, columns, n)
        _call_routine("dormtr", b"L", b"L", b"N", *operands, thread_work, len(thread_work))

    return diagonal, eigenvectors, apply_reflectors


def factorize_cholesky(symmetric: Matrix, diagonal: Vector | float = 0.0) -> Matrix | None:
    """Return upper R with R'R = `symmetric` + diag(`diagonal`), or None if not definite."""
    a, n = np.array(symmetric, float, order="C"), len(symmetric)
    a.flat[:: n + 1] += diagonal
    if n > 0 and _call_routine("dpotrf", b"L", n, a, n):
        return None
    np.copyto(a, 0, where=np.tri(n, k=-1, dtype=bool))
    return a


def invert_definite(symmetric: Matrix, diagonal: Vector) -> Matrix | None:
    """Return the inverse of `symmetric` + diag(`diagonal`), or None if that is not definite."""
    a, n = factorize_cholesky(symmetric, diagonal), len(symmetric)
    if a is None or _call_routine("dpotri", b"L", n, a, n):
        return None
    a.flat[:: n + 1] /= 2
    return a + a.T


def factorize_pivoted_cholesky(symmetric: Matrix, tolerance: float) -> tuple[Matrix, Indices]:
    """Return upper R, with a row for each pivot above `tolerance`, and its column order."""
    a, n = np.array(symmetric, float, order="C"), len(symmetric)
    pivots, rank = np.empty(n, np.intc), np.zeros(1, np.intc)
    _call_routine("dpstrf", b"L", n, a, n, pivots, rank, np.array([tolerance]), np.empty(2 * n))
    return np.triu(a[: rank[0]]), pivots - 1  # Fortran indices start at 1.


def solve_upper(upper: Matrix, right: Matrix, transposed: bool = False) -> Matrix:
    """Return R⁻¹ @ `right`, or R⁻ᵀ @ `right` if `transposed`.

    R is the leading (k, k) block of `upper`, where k is the row count of `right`.
    """
    a = np.ascontiguousarray(upper, float)
    b = np.array(right, float, order="F")
    job = b"N" if transposed else b"T"  # LAPACK reads `a` as its transpose.
    if b.size and _call_routine("dtrtrs", b"L", job, b"N", *b.shape, a, a.shape[1], b, len(b)):
        raise np.linalg.LinAlgError("The triangular factor is singular.")
    return b


def invert_upper(upper: Matrix) -> Matrix:
    """Return the inverse of the upper triangular matrix `upper`."""
    a, n = np.array(upper, float, order="C"), len(upper)
    if n > 0 and _call_routine("dtrtri", b"L", b"N", n, a, n):
        raise np.linalg.LinAlgError("The triangular factor is singular.")
    return a


def solve_cholesky(upper: Matrix, right: Matrix) -> Matrix:
    """Return (R'R)⁻¹ @ `right` for R = `upper` (k, k). `right` has shape (k,) or (k, n)."""
    columns = right[:, None] if right.ndim == 1 else right
    return solve_upper(upper, solve_upper(upper, columns, transposed=True)).reshape(right.shape)


def _call_routine(name: str, *arguments: bytes | int | np.ndarray) -> int:
    """Call the routine `name` with every argument by reference, and return its `info` status."""
    info = ctypes.c_int()
    _load_routine(name)(*map(_to_pointer, arguments), ctypes.byref(info))
    return info.value


def _to_pointer(argument: bytes | int | np.ndarray) -> object:
    if isinstance(argument, np.ndarray):
        # LAPACK receives only an address, and would overrun a narrower or strided array.
        if argument.dtype not in (np.float64, np.intc) or not argument.flags.forc:
            raise TypeError("LAPACK requires contiguous arrays of float64 or of C integers.")
        return ctypes.c_void_p(argument.ctypes.data)
    return argument if isinstance(argument, bytes) else ctypes.byref(ctypes.c_int(argument))


@cache
def _load_routine(name: str) -> Any:
    """Return a ctypes function for the routine `name` in scipy's LAPACK."""
    exported = LowLevelCallable.from_cython(cython_lapack, name)
    # The last argument is `info`, which has the type of all the integers.
    if not exported.signature.endswith(", int *)"):
        raise RuntimeError(
            f"scipy exports the LAPACK routine {name} as `{exported.signature}`, but noiseridge "
            "requires 32-bit integers. Install an LP64 build of scipy, such as its wheel, and not "
            "an ILP64 build."
        )
    get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    return ctypes.CFUNCTYPE(None)(get_pointer(exported.function, exported.signature.encode()))


def load_library() -> None:
    """Load scipy's LAPACK and BLAS now, or raise RuntimeError if the build is incompatible."""
    _load_routine("dpotrf")
