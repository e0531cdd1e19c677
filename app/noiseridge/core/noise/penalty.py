"""The matrix P in the objective (1/n) |y - b0 - X b|² + b'P b, for scaled coefficients b.

P is also the covariance of the equivalent additive noise. It is stored in a diagonal, a low-rank or
a dense form, and all three have the same methods.
"""

from dataclasses import dataclass
from typing import override

import numpy as np

from noiseridge.core.costs import check_allocation
from noiseridge.core.numerics.arrays import Indices, Mask, Matrix, Vector
from noiseridge.core.numerics.linalg import compute_covariance_root, compute_gram
from noiseridge.core.numerics.rounding import CANCELLATION_TOLERANCE


@dataclass(frozen=True)
class PenaltyMatrix:
    """A positive semidefinite P, with its `diagonal` (p,). This class is the diagonal form."""

    diagonal: Vector

    @staticmethod
    def from_ridge(strength: float, feature_count: int) -> PenaltyMatrix:
        """Return `strength` times the identity."""
        return PenaltyMatrix(np.full(feature_count, float(strength)))

    @staticmethod
    def from_matrix(matrix: Matrix) -> PenaltyMatrix:
        """Return the penalty `matrix` (p, p), in diagonal form if possible."""
        diagonal = np.diag(matrix).copy()
        is_diagonal = np.count_nonzero(matrix) == np.count_nonzero(diagonal)
        return PenaltyMatrix(diagonal) if is_diagonal else _DensePenalty(diagonal, matrix)

    @staticmethod
    def from_root(root: Matrix, independent: Vector | float = 0.0) -> PenaltyMatrix:
        """Return R'R + diag(`independent`) for R = `root` (m, p), in diagonal form if possible."""
        diagonal = np.einsum("ij,ij->j", root, root) + independent
        if all(np.count_nonzero(row) <= 1 for row in root):
            return PenaltyMatrix(diagonal)
        return _LowRankPenalty(diagonal, root, np.broadcast_to(independent, diagonal.shape))

    @property
    def is_diagonal(self) -> bool:
        return type(self) is PenaltyMatrix

    @property
    def has_positive_diagonal_term(self) -> bool:
        """Whether P is a positive diagonal plus any low-rank term, and so is positive definite."""
        remainder, _ = self.split_low_rank()
        return remainder.is_diagonal and bool(remainder.diagonal.all())

    def split_low_rank(self) -> tuple[PenaltyMatrix, Matrix]:
        """Return a diagonal or dense Q, and R (m, p), with P = Q + R'R. m may be 0."""
        return self, np.empty((0, len(self.diagonal)))

    def select_features(self, mask: Mask | Indices) -> PenaltyMatrix:
        """Return the submatrix of the features in `mask`."""
        return PenaltyMatrix(self.diagonal[mask])

    def scale_by(self, factor: float) -> PenaltyMatrix:
        """Return `factor` * P, for a nonnegative `factor`."""
        return PenaltyMatrix(self.diagonal * factor)

    def add_diagonal(self, diagonal: Vector | float) -> PenaltyMatrix:
        """Return P + diag(`diagonal`)."""
        return PenaltyMatrix(self.diagonal + diagonal)

    def add_penalty(self, other: PenaltyMatrix) -> PenaltyMatrix:
        """Return P + `other`."""
        if other.is_diagonal:
            return self.add_diagonal(other.diagonal)
        if self.is_diagonal:
            return other.add_diagonal(self.diagonal)
        return PenaltyMatrix.from_matrix(self.to_dense() + other.to_dense())

    def apply_to(self, coefficients: Matrix) -> Matrix:
        """Return P @ `coefficients`, which has shape (p,) or (p, k)."""
        return (self.diagonal * coefficients.T).T

    def to_dense(self) -> Matrix:
        """Return P as an array of shape (p, p)."""
        return np.diag(self.diagonal)

    def compute_root(self) -> Matrix:
        """Return G (k, p) with G'G = P."""
        indices = np.flatnonzero(self.diagonal)
        check_allocation(8 * len(indices) * len(self.diagonal))  # Its factorization is included.
        root = np.zeros((len(indices), len(self.diagonal)))
        root[np.arange(len(indices)), indices] = np.sqrt(self.diagonal[indices])
        return root

    def get_ridge_strength(self, active: Mask) -> float | None:
        """Return lambda if P is lambda times the identity on the `active` features, or None."""
        penalty = self.select_features(active) if active.any() else self
        return find_common_value(penalty.diagonal) if penalty.is_diagonal else None


@dataclass(frozen=True)
class _LowRankPenalty(PenaltyMatrix):
    """P = R'R + diag(`independent`), where R is `root` (m, p)."""

    root: Matrix
    independent: Vector

    @override
    def split_low_rank(self) -> tuple[PenaltyMatrix, Matrix]:
        return PenaltyMatrix(self.independent), self.root

    @override
    def select_features(self, mask: Mask | Indices) -> PenaltyMatrix:
        if mask.dtype == bool and mask.all():
            return self
        return PenaltyMatrix.from_root(self.root[:, mask], self.independent[mask])

    @override
    def scale_by(self, factor: float) -> PenaltyMatrix:
        return PenaltyMatrix.from_root(self.root * np.sqrt(factor), self.independent * factor)

    @override
    def add_diagonal(self, diagonal: Vector | float) -> PenaltyMatrix:
        return _LowRankPenalty(self.diagonal + diagonal, self.root, self.independent + diagonal)

    @override
    def apply_to(self, coefficients: Matrix) -> Matrix:
        product: Matrix = self.root.T @ (self.root @ coefficients)
        product += (self.independent * coefficients.T).T
        return product

    @override
    def to_dense(self) -> Matrix:
        check_allocation(8 * len(self.diagonal) ** 2)
        return compute_gram(self.root) + np.diag(self.independent)

    @override
    def compute_root(self) -> Matrix:
        return np.vstack([self.root, PenaltyMatrix(self.independent).compute_root()])


@dataclass(frozen=True)
class _DensePenalty(PenaltyMatrix):
    """P = `elements` (p, p)."""

    elements: Matrix

    @override
    def select_features(self, mask: Mask | Indices) -> PenaltyMatrix:
        return PenaltyMatrix.from_matrix(self.elements[np.ix_(mask, mask)])

    @override
    def scale_by(self, factor: float) -> PenaltyMatrix:
        return _DensePenalty(self.diagonal * factor, self.elements * factor)

    @override
    def add_diagonal(self, diagonal: Vector | float) -> PenaltyMatrix:
        added = np.broadcast_to(diagonal, self.diagonal.shape)
        return PenaltyMatrix.from_matrix(self.elements + np.diag(added))

    @override
    def apply_to(self, coefficients: Matrix) -> Matrix:
        product: Matrix = self.elements @ coefficients
        return product

    @override
    def to_dense(self) -> Matrix:
        return self.elements

    @override
    def compute_root(self) -> Matrix:
        return compute_covariance_root(self.elements)


def find_common_value(values: Vector) -> float | None:
    """Return the value that all nonnegative `values` equal up to rounding, or None."""
    low, high = float(values.min()), float(values.max())
    return (low + high) / 2 if high - low <= CANCELLATION_TOLERANCE * high else None
