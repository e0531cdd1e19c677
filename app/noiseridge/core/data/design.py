"""A Summary after scaling: a small least-squares problem equivalent to that of all the rows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from noiseridge.core.data.dataset import Rows
from noiseridge.core.data.matrix import DenseMatrix, FeatureMatrix
from noiseridge.core.data.scaling import ScaledFeatures, ScalingRule, scale_features
from noiseridge.core.data.summary import Summary
from noiseridge.core.numerics.arrays import Matrix, Vector
from noiseridge.core.numerics.linalg import CACHE_ELEMENT_COUNT, compute_column_norms, compute_gram

# BLAS products reach full speed at about this many rows.
_EFFICIENT_BLAS_ROW_COUNT = 512


@dataclass(frozen=True)
class Design(ScaledFeatures):
    """The reduced problem: `matrix` (m, active_count) and `responses` (m, target_count).

    For scaled coefficients b of the active features, |responses[:, k] - matrix @ b|² is the
    weighted residual sum of squares of target k. m depends on the summary's factor, and is usually
    much smaller than `row_count`.
    """

    summary: Summary
    held_out: Summary | None
    matrix: Matrix
    responses: Matrix

    @staticmethod
    def from_summary(
        summary: Summary, scaling: ScalingRule, intercept: bool, held_out: Summary | None = None
    ) -> Design:
        """Return the design of the training `summary`. `held_out` is used only for scoring."""
        features, targets, means = summary.feature_slice, summary.target_slice, summary.means
        root_row_count, root_total_weight = np.sqrt(summary.row_count), summary.factor[0, 0]
        matrix = summary.centered_factor[:, features]
        standard_deviations = compute_column_norms(matrix) / root_total_weight
        scaled = scale_features(
            summary.row_count, means[features], standard_deviations, scaling, intercept
        )
        weight_multiplier = root_row_count / root_total_weight  # Rescales the weights to mean 1.
        matrix = matrix * (weight_multiplier / scaled.scales)
        responses = summary.centered_factor[:, targets] * weight_multiplier
        if not intercept:
            # No intercept absorbs the means, so they contribute one more residual.
            matrix = np.vstack([root_row_count * scaled.means, matrix])
            responses = np.vstack([root_row_count * means[targets], responses])
        return Design(
            **vars(scaled),
            summary=summary,
            held_out=held_out,
            matrix=matrix if scaled.active.all() else matrix[:, scaled.active],
            responses=responses,
        )

    @cached_property
    def gram(self) -> Matrix:
        return compute_gram(self.matrix)

    @property
    def response(self) -> Vector:
        """The first response has shape (m,), and is the only one in a single-target fit."""
        return self.responses[:, 0]

    @property
    def baseline(self) -> float:
        """The baseline is the mean of the first target, or 0 if there is no intercept."""
        return float(self.summary.means[self.summary.target_slice][0]) if self.intercept else 0.0

    @property
    def total_df(self) -> int:
        """The degrees of freedom that the rows have after any intercept."""
        return self.row_count - self.intercept_count

    @property
    def intercept_leverage(self) -> float:
        """The intercept's contribution to each entry of the hat matrix, for unit weights."""
        return self.intercept_count / self.row_count

    @property
    def chunk_row_count(self) -> int:
        """A chunk in a pass over the rows fills the cache, or is large enough for BLAS."""
        blas_row_count = min(self.row_count // 2 + 1, _EFFICIENT_BLAS_ROW_COUNT)
        return max(CACHE_ELEMENT_COUNT // self.feature_count, blas_row_count)

    def center_features(self, x: FeatureMatrix) -> tuple[FeatureMatrix, Vector]:
        """Return `x` with its dense features centered as they are fitted, and the other centers.

        Only dense features can have a large mean, so the others can be centered after a product.
        """
        if not (self.intercept or self.centered):
            return x, np.zeros(self.feature_count)
        features, is_dense = self.summary.feature_slice, x.is_dense
        shift = self.summary.shift[features]
        offsets = self.summary.offsets[features] - (0 if self.intercept else self.means)
        centered = x.shift_columns(shift * is_dense).shift_columns(offsets * is_dense)
        return centered, ~is_dense * (shift + offsets)

    def compute_regressors(self, rows: Rows) -> Matrix:
        """Return the scaled active features of `rows`, centered if there is an intercept."""
        x, _ = self.center_features(DenseMatrix(rows.x.to_dense()))
        return x.divide_columns(self.scales).select_features(self.active).to_dense()

    def make_row_projector(self, directions: Matrix) -> Callable[[Rows], Matrix]:
        """Return a function that multiplies the regressors of some rows by `directions`.

        `directions` has shape (active_count, k), and each result has shape (row_count, k).
        """
        coefficients = np.ascontiguousarray(self.to_data_units(directions))

        def project_rows(rows: Rows) -> Matrix:
            x, center = self.center_features(rows.x)
            product = x @ coefficients
            if center.any():
                product -= center @ coefficients
            return product

        return project_rows

    def center_targets(self, rows: Rows) -> Matrix:
        """Return the targets of `rows`, minus the training means if there is an intercept."""
        if not self.intercept:
            return rows.y
        targets = self.summary.target_slice
        return rows.y - self.summary.shift[targets] - self.summary.offsets[targets]

    def center_target(self, rows: Rows) -> Vector:
        """Return the first column of `center_targets`."""
        return self.center_targets(rows)[:, 0]

    def normalize_weights(self, rows: Rows) -> Vector:
        """Return the weights of `rows`, rescaled to mean 1 over all training rows."""
        if rows.weights is None:
            return np.ones(len(rows))
        return rows.weights * (self.row_count / self.summary.total_weight)
