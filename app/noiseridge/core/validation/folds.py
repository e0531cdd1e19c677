"""The assignment of rows to cross-validation folds, and the aggregation of the folds' scores."""

import math
from dataclasses import dataclass

import numpy as np

from noiseridge.core.numerics.arrays import Indices, Matrix, Vector


@dataclass(frozen=True)
class ValidationScores:
    """Mean errors and their standard errors, with shape (strength_count, target_count).

    An undefined value is NaN.
    """

    errors: Matrix
    standard_errors: Matrix

    @staticmethod
    def from_folds(fold_errors: Matrix, fold_weights: Vector) -> ValidationScores:
        """Return the mean of `fold_errors`, weighted by each fold's total row weight.

        `fold_errors` has shape (fold_count, strength_count, target_count).
        """
        fold_count = len(fold_errors)
        proportions = fold_weights / fold_weights.sum()
        with np.errstate(all="ignore"):
            errors = np.tensordot(proportions, fold_errors, axes=1)
            variances = np.tensordot(proportions**2, (fold_errors - errors) ** 2, axes=1)
            variances *= fold_count / (fold_count - 1) if fold_count > 1 else np.nan
        return ValidationScores(errors, np.sqrt(variances))

    @staticmethod
    def from_row_sums(sums: Matrix, row_count: int) -> ValidationScores:
        """Return what `from_folds` would if each row were a fold, given `sum_row_errors` of all."""
        errors = sums[0] / sums[4]
        squared_deviations = np.maximum(sums[2] - errors * (2 * sums[1] - errors * sums[3]), 0)
        variances = squared_deviations / sums[4] ** 2 * row_count / (row_count - 1)
        return ValidationScores(errors, np.sqrt(variances))


def sum_row_errors(weighted_errors: Matrix, weights: Vector) -> Matrix:
    """Return the sums over the rows of w e², w² e², w² e⁴, w² and w, on a new first axis.

    `weighted_errors` is sqrt(w) e, with the rows on its last axis, and is overwritten. The
    `weights` w have mean 1 over the dataset.
    """
    shape = weighted_errors.shape[:-1]
    np.square(weighted_errors, out=weighted_errors)
    squares = weighted_errors.reshape(math.prod(shape), len(weights))
    sums = np.empty((5, len(squares)))
    sums[0] = squares @ np.ones(len(weights))
    sums[1] = squares @ weights
    sums[2] = np.vecdot(squares, squares)
    sums[3], sums[4] = weights @ weights, weights.sum()
    return sums.reshape(5, *shape)


@dataclass(frozen=True)
class FoldAssignment:
    """The fold of each unit. A unit is a group, or a row if there are no groups.

    If `forward` is true, each fold is scored by a fit to the folds before it, so the first fold is
    never scored. Otherwise each is scored by a fit to all the others.
    """

    fold_indices: Indices
    forward: bool

    @staticmethod
    def assign_randomly(
        unit_count: int, fold_count: int, seed: int, classes: Indices | None = None
    ) -> FoldAssignment:
        """Return shuffled folds of nearly equal size, stratified by `classes` if it is given."""
        order = np.random.default_rng(seed).permutation(unit_count)
        if classes is not None:
            order = order[np.argsort(classes[order], kind="stable")]
        fold_indices = np.empty(unit_count, np.int16)
        fold_indices[order] = np.arange(unit_count) % fold_count
        return FoldAssignment(fold_indices, forward=False)

    @staticmethod
    def assign_in_order(unit_count: int, fold_count: int) -> FoldAssignment:
        """Return contiguous forward folds: one for training only, and up to `fold_count` more.

        Their sizes differ by at most 1, and the larger ones come first.
        """
        total_fold_count = min(fold_count + 1, unit_count)
        sizes = np.full(total_fold_count, unit_count // total_fold_count)
        sizes[: unit_count % total_fold_count] += 1
        fold_indices = np.repeat(np.arange(total_fold_count, dtype=np.int16), sizes)
        return FoldAssignment(fold_indices, forward=True)

    @property
    def scored_folds(self) -> range:
        """The indices of the folds that are scored."""
        return range(1 if self.forward else 0, int(self.fold_indices.max()) + 1)
