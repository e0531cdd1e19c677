"""Numerical rank, independent of column units, and minimum-norm least squares."""

from dataclasses import dataclass

import numpy as np

from noiseridge.core.costs import raise_if_cancelled
from noiseridge.core.numerics import lapack
from noiseridge.core.numerics.arrays import Indices, Matrix, Vector
from noiseridge.core.numerics.linalg import compute_column_norms, multiply_matrices


@dataclass(frozen=True)
class Basis:
    """A complete orthogonal decomposition, A = left @ core @ right', of an (m, n) matrix.

    `core` (rank, rank) is nonsingular. `left` (m, rank) and `right` (n, rank) have orthonormal
    columns, and `right` is None if it would be the identity.
    """

    left: Matrix
    core: Matrix
    right: Matrix | None

    @property
    def rank(self) -> int:
        return len(self.core)

    def solve_minimum_norm(self, response: Vector) -> Vector:
        """Return the b of minimum norm that minimizes |response - A b|, for each column."""
        return self._apply_right(np.linalg.solve(self.core, self.left.T @ response))

    def compute_directions(self) -> Matrix:
        """Return W (n, rank) with A W = `left`. W W' is the pseudoinverse of A'A."""
        return self._apply_right(np.linalg.inv(self.core))

    def _apply_right(self, values: Matrix) -> Matrix:
        return values if self.right is None else self.right @ values


def compute_basis(a: Matrix, tolerance: Vector) -> Basis:
    """Return the decomposition of the (m, n) matrix `a`.

    Column j is dependent if its distance from the span of the others is below `tolerance[j]`.
    """
    row_count, column_count = a.shape
    raise_if_cancelled()
    full_rank_basis = _try_full_column_rank(a, tolerance) if row_count >= column_count > 0 else None
    return full_rank_basis or _compute_pivoted_basis(a, tolerance)


def _try_full_column_rank(a: Matrix, tolerance: Vector) -> Basis | None:
    """Return the unpivoted QR of the tall matrix `a`, or None if it may be rank deficient."""
    left, core = np.linalg.qr(a)
    if not np.diag(core).all():
        return None
    # The norm of the inverse bounds the reciprocal of the smallest singular value.
    with np.errstate(all="ignore"):
        is_full_rank = np.linalg.norm(lapack.invert_upper(core / tolerance)) < 1
    return Basis(left, core, None) if is_full_rank else None


def _compute_pivoted_basis(a: Matrix, tolerance: Vector) -> Basis:
    """Return the decomposition of a matrix of any rank.

    Pivoted QR of the columns, divided by their tolerances, selects independent columns. A second
    QR, of the coefficients that express every column in those, gives the right factor.
    """
    left, upper, pivots = lapack.factorize_pivoted_qr(a / tolerance)
    rank = int(np.count_nonzero(np.abs(np.diag(upper)) > 1))
    if rank == 0:
        return Basis(left[:, :0], np.zeros((0, 0)), np.zeros((a.shape[1], 0)))
    independent, dependent = upper[:rank, :rank], upper[:rank, rank:]
    coefficients = np.hstack([np.eye(rank), _solve_dependent_columns(independent, dependent)])
    right, second_upper, second_pivots = _factorize_graded_qr((coefficients * tolerance[pivots]).T)
    core = independent[:, second_pivots] @ second_upper.T
    return Basis(left[:, :rank], core, right[np.argsort(pivots)])


def _solve_dependent_columns(independent: Matrix, dependent: Matrix) -> Matrix:
    """Return C with `independent` @ C = `dependent`, with entries below rounding error set to 0.

    A rounding error that couples a large column to a tiny one would otherwise dominate the
    minimum-norm solution. Both arguments are in units of the column tolerances.
    """
    coefficients = lapack.solve_upper(independent, dependent)
    error_bounds = compute_column_norms(lapack.invert_upper(independent).T)
    negligible = np.where(np.abs(coefficients) < error_bounds[:, None], coefficients, 0)
    # Keep a column's small entries if together they contribute more than the tolerance.
    negligible[:, compute_column_norms(multiply_matrices(independent, negligible)) > 1] = 0
    result: Matrix = coefficients - negligible
    return result


def _factorize_graded_qr(tall: Matrix) -> tuple[Matrix, Matrix, Indices]:
    """Return Q, R and the column pivots, with tall[:, pivots] = Q R.

    The rows are pivoted too, which keeps small rows accurate and preserves exact zeros.
    """
    _, column_pivots = lapack.compute_pivoted_upper(tall)
    row_pivots = lapack.compute_row_pivots(tall[:, column_pivots])
    q, r = np.linalg.qr(tall[np.ix_(row_pivots, column_pivots)])
    return q[np.argsort(row_pivots)], r, column_pivots
