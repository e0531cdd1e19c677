"""Covariance models of standardized columns, and the conditional means that they imply.

In this module `z` has shape (row_count, column_count), and is 0 wherever `missing` is true.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from noiseridge.core.costs import raise_if_cancelled
from noiseridge.core.numerics.arrays import Indices, Mask, Matrix, Vector
from noiseridge.core.numerics.linalg import BLOCK_ELEMENT_COUNT, compute_gram
from noiseridge.core.numerics.parallel import split_range

# An inverse costs as much as this many solves, and serves all rows that share its pattern.
_SOLVES_PER_INVERSE = 3


@dataclass(frozen=True)
class DenseCovariance:
    """A positive definite `matrix` with shape (column_count, column_count)."""

    matrix: Matrix

    @cached_property
    def precision(self) -> Matrix:
        """The inverse of `matrix`."""
        inverse_root = np.linalg.inv(np.linalg.cholesky(self.matrix))
        return compute_gram(inverse_root)

    def complete_rows(self, z: Matrix, missing: Mask) -> Matrix:
        """Return `z` with each missing element replaced by its conditional mean.

        With the covariance S and the precision Q, the mean of a row's missing block a, given its
        observed block o, is both -inverse(Q_aa) Q_ao z_o and S_ao inverse(S_oo) z_o. Each row
        takes the smaller system.
        """
        completed = z.copy()
        is_mostly_missing = 2 * np.count_nonzero(missing, axis=1) > len(self.matrix)
        if (unknown := missing & ~is_mostly_missing[:, None]).any():
            # For a few rows, the cost is that of reading the precision, so only part is read.
            is_needed = unknown.any(axis=0)
            needed = slice(None) if is_needed.all() else is_needed
            gradients = np.zeros(z.shape)
            gradients[:, needed] = z @ self.precision[needed].T
            completed -= _solve_blocks(self.precision, unknown, gradients)
        if is_mostly_missing.any():
            known, observed = ~missing[is_mostly_missing], z[is_mostly_missing]
            means = _solve_blocks(self.matrix, known, observed) @ self.matrix
            completed[is_mostly_missing] = np.where(known, observed, means)
        return completed

    def compute_conditional_moments(
        self, z: Matrix, missing: Mask, weights: Vector
    ) -> tuple[Matrix, Matrix]:
        """Return the completed rows, and the sum of their conditional covariances times `weights`.

        With the precision Q, the missing block a of a row has the covariance inverse(Q_aa).
        """
        completed, gradients = z.copy(), z @ self.precision
        total = np.zeros(self.matrix.size)
        for rows, patterns, pattern_indices in _iter_pattern_batches(missing):
            blocks = patterns[:, :, None] * len(self.matrix) + patterns[:, None, :]
            covariances = np.linalg.inv(self.precision.take(blocks))
            elements = rows[:, None], patterns[pattern_indices]
            completed[elements] = -_multiply_rows(covariances, pattern_indices, gradients[elements])
            covariances *= np.bincount(pattern_indices, weights[rows])[:, None, None]
            np.add.at(total, blocks.ravel(), covariances.ravel())
        return completed, total.reshape(self.matrix.shape)


@dataclass(frozen=True)
class FactorCovariance:
    """The matrix L L' + diag(`residual_variances`), where L is `loadings`.

    `loadings` has shape (column_count, factor_count), and `residual_variances` are positive.
    """

    loadings: Matrix
    residual_variances: Vector

    def complete_rows(self, z: Matrix, missing: Mask) -> Matrix:
        """Return `z` with each missing element replaced by its conditional mean.

        That is L times the posterior mean of the row's factors, given its observed elements.
        """
        factor_count = self.loadings.shape[1]
        projections = z / np.sqrt(self.residual_variances) @ self._whitened_loadings
        factors = np.zeros(projections.shape)
        for rows, patterns, pattern_indices in _iter_pattern_batches(missing, factor_count):
            unobserved = self._whitened_loadings[patterns]
            precisions = self._factor_precision - unobserved.mT @ unobserved
            factors[rows] = _solve_rows(precisions, pattern_indices, projections[rows])
        return np.where(missing, factors @ self.loadings.T, z)

    @cached_property
    def _whitened_loadings(self) -> Matrix:
        return self.loadings / np.sqrt(self.residual_variances)[:, None]

    @cached_property
    def _factor_precision(self) -> Matrix:
        """The posterior precision of the factors of a complete row."""
        return np.eye(self.loadings.shape[1]) + compute_gram(self._whitened_loadings)


def _solve_blocks(matrix: Matrix, in_block: Mask, vectors: Matrix) -> Matrix:
    """Return inverse(matrix_bb) v_b for each row v of `vectors`, and 0 outside its block b."""
    solutions = np.zeros(vectors.shape)
    for rows, patterns, pattern_indices in _iter_pattern_batches(in_block):
        blocks = matrix.take(patterns[:, :, None] * len(matrix) + patterns[:, None, :])
        elements = rows[:, None], patterns[pattern_indices]
        solutions[elements] = _solve_rows(blocks, pattern_indices, vectors[elements])
    return solutions


def _solve_rows(matrices: Matrix, matrix_indices: Indices, vectors: Matrix) -> Matrix:
    """Return inverse(matrices[matrix_indices[i]]) @ vectors[i] for each i."""
    if len(vectors) < _SOLVES_PER_INVERSE * len(matrices):
        return np.linalg.solve(matrices[matrix_indices], vectors[:, :, None])[:, :, 0]
    return _multiply_rows(np.linalg.inv(matrices), matrix_indices, vectors)


def _iter_pattern_batches(
    missing: Mask, factor_count: int = 0
) -> Iterator[tuple[Indices, Indices, Indices]]:
    """Yield batches of incomplete rows that have equally many missing elements.

    A batch is (rows, patterns, pattern_indices). `patterns` has the missing column indices of each
    distinct pattern, with shape (pattern_count, missing_count), and `pattern_indices` has each
    row's index into it, so that rows with one pattern share a solve. The caller solves systems of
    width `factor_count`, or of width missing_count if there are no factors.
    """
    if len(missing) == 1 and missing.any():  # Grouping takes longer than one record's solve.
        yield np.zeros(1, int), np.flatnonzero(missing)[None], np.zeros(1, int)
        return
    missing_counts = np.count_nonzero(missing, axis=1)
    for missing_count in np.unique(missing_counts[missing_counts > 0]).tolist():
        rows = np.flatnonzero(missing_counts == missing_count)
        keys = np.ascontiguousarray(np.packbits(missing[rows], axis=1))
        _, first_rows, pattern_indices = np.unique(
            keys.view(f"V{keys.shape[1]}").ravel(), return_index=True, return_inverse=True
        )
        patterns = np.nonzero(missing[rows[first_rows]])[1].reshape(-1, missing_count)
        width = factor_count or missing_count
        element_count = width * max(width, missing_count)
        for batch in split_range(len(patterns), BLOCK_ELEMENT_COUNT // element_count):
            raise_if_cancelled()
            in_batch = (batch.start <= pattern_indices) & (pattern_indices < batch.stop)
            yield rows[in_batch], patterns[batch], pattern_indices[in_batch] - batch.start


def _multiply_rows(matrices: Matrix, matrix_indices: Indices, vectors: Matrix) -> Matrix:
    """Return matrices[matrix_indices[i]] @ vectors[i] for each i, in bounded memory."""
    chunks = split_range(len(vectors), BLOCK_ELEMENT_COUNT // matrices[0].size)
    return np.vstack([np.matvec(matrices[matrix_indices[c]], vectors[c]) for c in chunks])
