"""The predictions that cross-validation makes for single rows, and what is computed from them."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from noiseridge.core.numerics.arrays import Indices, Matrix, Vector


class OutOfFold(NamedTuple):
    """The predictions for some rows, each by a fit that omitted it.

    Attributes:
        indices: The index of each row among the training rows. A row of counts has several parts.
        predictions: The predicted means, with a column for each fit.
        observed: The targets, with the same shape. A class is 1 in its column and 0 in the others.
        weights: The row weights, in any unit if they are relative.
    """

    indices: Indices
    predictions: Matrix
    observed: Matrix
    weights: Vector

    @staticmethod
    def from_chunks(chunks: Iterable[OutOfFold]) -> OutOfFold:
        """Return the concatenation of one or more `chunks`."""
        return OutOfFold(*map(np.concatenate, zip(*chunks, strict=True)))

    def select_target(self, index: int) -> OutOfFold:
        """Return the column of one of several numeric targets."""
        columns = np.s_[:, index : index + 1]
        return self._replace(predictions=self.predictions[columns], observed=self.observed[columns])

    def average_parts(self, values: Matrix, row_count: int) -> Matrix:
        """Return the mean of `values` over the parts of each training row, or NaN without any."""
        weights = np.bincount(self.indices, self.weights, row_count)
        means = np.where(weights[:, None] > 0, np.zeros(values.shape[1]), np.nan)
        np.add.at(means, self.indices, values * (self.weights / weights[self.indices])[:, None])
        return means


def compute_auc(scores: Vector, y: Vector, weights: Vector) -> float | None:
    """Return the area under the ROC curve of `y` = 1 against 0, or None if either is absent."""
    _, ranks = np.unique_inverse(scores)
    negatives, positives = (np.bincount(ranks, weights * (y == label)) for label in (0, 1))
    if not (negatives.any() and positives.any()):
        return None
    lower_fractions = (np.cumsum(negatives) - negatives / 2) / negatives.sum()
    return float(np.average(lower_fractions, weights=positives))
