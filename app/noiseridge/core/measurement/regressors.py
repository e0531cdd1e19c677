"""The rows d = [1, x] of a chunk, in a form that keeps indicators sparse."""

from typing import NamedTuple

import numpy as np

from noiseridge.core.data.design import Design
from noiseridge.core.data.matrix import FeatureMatrix
from noiseridge.core.numerics.arrays import Matrix, Vector


class RegressorRows(NamedTuple):
    """The matrix of `intercept_count` columns of ones, followed by `x` - `center`."""

    x: FeatureMatrix
    center: Vector
    intercept_count: int

    @staticmethod
    def from_features(design: Design, x: FeatureMatrix) -> RegressorRows:
        """Return the active features of `x`, centered and scaled as `design` fits them."""
        x, center = design.center_features(x)
        x = x.divide_columns(design.scales).select_features(design.active)
        return RegressorRows(x, (center / design.scales)[design.active], design.intercept_count)

    def multiply(self, parameters: Matrix) -> Matrix:
        """Return the product with `parameters`, of shape (parameter_count,) or (..., k)."""
        intercepts, coefficients = np.split(parameters, [self.intercept_count])
        product = self.x @ coefficients
        product += intercepts.sum(axis=0) - self.center @ coefficients
        return product

    def sum_rows(self, weights: Matrix) -> Matrix:
        """Return `weights` @ this matrix, for `weights` of shape (k, row_count)."""
        totals = weights.sum(axis=1, keepdims=True)
        sums = weights @ self.x - totals * self.center
        return np.hstack([totals[:, : self.intercept_count], sums])

    def compute_gram(self, weights: Vector) -> Matrix:
        """Return the sum of weight * d d' over the rows, for nonnegative `weights`."""
        gram, center = self.x.compute_gram(weights), np.append(0, self.center)
        # Only indicators are centered after the product, and their means are not large.
        correction = np.outer(gram[0] - gram[0, 0] / 2 * center, center)
        gram -= correction + correction.T
        return gram[1 - self.intercept_count :, 1 - self.intercept_count :]

    def to_dense(self) -> Matrix:
        return np.pad(
            self.x.to_dense() - self.center, ((0, 0), (self.intercept_count, 0)), constant_values=1
        )
