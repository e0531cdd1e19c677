"""The scaled, in-memory rows of one GLM fit, and the conversion back to the units of the data."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, override

import numpy as np

from noiseridge.core.data.dataset import Rows
from noiseridge.core.data.matrix import FeatureMatrix
from noiseridge.core.data.reduction import check_magnitudes
from noiseridge.core.data.scaling import ScaledFeatures, ScalingRule, scale_features
from noiseridge.core.data.summary import choose_shift
from noiseridge.core.glm.elements import Elements
from noiseridge.core.glm.families import Family
from noiseridge.core.numerics.arrays import Indices, Matrix, Vector


@dataclass(frozen=True)
class Regressors:
    """The feature matrix that the solver works on.

    Attributes:
        scaled: The scaling of all features, and the mask of the active ones.
        x: The active scaled features minus `center`, with shape (row_count, active_count). Its
            rows are in ascending order of their element counts.
        center: A typical row. Subtracting it preserves the precision of data such as timestamps,
            and the sparsity of centered indicators.
        weights: The row weights, which sum to 1.
    """

    scaled: ScaledFeatures
    x: FeatureMatrix
    center: Vector
    weights: Vector

    @cached_property
    def squares(self) -> FeatureMatrix:
        """The elementwise squares of `x + center`, the values to which noise is applied."""
        return self.x.shift_columns(-self.center).map_elements(np.square)

    @cached_property
    def elements(self) -> Elements:
        """The values of `x + center` in blocks."""
        return Elements(self.x.shift_columns(-self.center))


@dataclass(frozen=True)
class GlmProblem:
    """A family, regressors, and `targets` with shape (row_count, target_count).

    A parameter vector holds the linear predictor at `regressors.center`, which is the solver's
    intercept, and then the coefficients of the active scaled features.
    """

    family: Family
    regressors: Regressors
    targets: Matrix

    @staticmethod
    def from_rows(rows: Rows, family: Family, scaling: ScalingRule, intercept: bool) -> GlmProblem:
        """Return the problem for `rows`, in which only the dense features are shifted."""
        lengths = rows.x.count_row_elements()
        if (lengths[1:] < lengths[:-1]).any():
            rows = rows[np.argsort(lengths, kind="stable")]
        weights = rows.get_weights()
        weights = weights / weights.sum()
        shift = choose_shift(rows)[: rows.x.shape[1]] * rows.x.is_dense
        x = rows.x.shift_columns(shift)
        offsets, variances = x.compute_moments(weights)
        scaled = scale_features(len(rows), shift + offsets, np.sqrt(variances), scaling, intercept)
        center = (shift - scaled.centers) / scaled.scales
        x = x.divide_columns(scaled.scales)
        if not intercept:  # Only an intercept can absorb the shift.
            x, center = x.shift_columns(-center) if scaled.centered else rows.x, 0 * center
        regressors = Regressors(
            scaled, x.select_features(scaled.active), center[scaled.active], weights
        )
        return GlmProblem(family, regressors, rows.y)

    def select_target(self, target_index: int) -> GlmProblem:
        """Return the problem with the same regressors and only one target."""
        column = self.targets[:, target_index : target_index + 1]
        return replace(self, targets=np.ascontiguousarray(column))

    @property
    def y(self) -> Vector:
        """The first target, which is the one that is fitted."""
        return self.targets[:, 0]

    @property
    def scaled(self) -> ScaledFeatures:
        return self.regressors.scaled

    @cached_property
    def null_curvature(self) -> float:
        """The second derivative of any row's loss under the null model."""
        null_predictor = self.get_null_parameters()[:1]
        return float(self.family.compute_loss(null_predictor, self.y[:1]).curvature[0])

    def get_null_parameters(self) -> Vector:
        """Return the null model: zero coefficients, and the best intercept if there is one."""
        parameters = np.zeros(1 + len(self.regressors.center))
        if self.scaled.intercept:
            parameters[0] = self.family.compute_null_predictor(self.y, self.regressors.weights)
        return parameters

    def compute_predictors(self, parameters: Vector) -> Vector:
        """Return each row's linear predictor without noise."""
        # In column-major order, numpy reduces over a softmax's classes several times faster.
        predictors: Vector = np.asfortranarray(self.regressors.x @ parameters[1:])
        predictors += parameters[0]
        return predictors

    def to_data_units(self, parameters: Vector) -> tuple[Any, Vector]:
        """Return the intercept and the coefficients of all features in the units of the data.

        If `parameters` has a column for each class, both results have a last axis of classes.
        """
        coefficients = self.scaled.to_data_units(parameters[1:])
        scaled_intercept = parameters[0] - self.regressors.center @ parameters[1:]
        return scaled_intercept - self.scaled.centers @ coefficients, coefficients


class SoftmaxProblem(GlmProblem):
    """A problem whose target holds class indices, all of which occur, starting from 0.

    Its parameters and its linear predictors have a column for each class.
    """

    @cached_property
    def class_indices(self) -> Indices:
        return self.y.astype(np.intp)

    @cached_property
    def _class_proportions(self) -> Vector:
        return np.bincount(self.class_indices, self.regressors.weights).astype(float)

    @cached_property
    @override
    def null_curvature(self) -> float:
        """The trace of the Hessian of any row's loss in its predictors, under the null model."""
        return float(self._class_proportions @ (1 - self._class_proportions))

    @override
    def get_null_parameters(self) -> Matrix:
        parameters = np.zeros((1 + len(self.regressors.center), len(self._class_proportions)))
        if self.scaled.intercept:
            log_proportions = np.log(self._class_proportions)
            parameters[0] = log_proportions - log_proportions.mean()
        return parameters

    def compute_gradient(self, predictor_gradient: Matrix) -> Matrix:
        """Return the gradient in the parameters, given that in the linear predictors."""
        gradient = np.empty((1 + len(self.regressors.center), predictor_gradient.shape[1]))
        gradient[0] = predictor_gradient.sum(axis=0)
        gradient[1:] = (predictor_gradient.T @ self.regressors.x).T
        return gradient


def check_row_range(rows: Rows) -> None:
    """Raise ColumnOutOfRangeError if a column's magnitude is too large or too small.

    This is the equivalent of `check_range` for rows that are never reduced to a summary.
    """
    if not len(rows):
        return
    magnitudes = np.r_[np.abs(rows.x.compute_ranges()).max(axis=0), abs(rows.y).max(axis=0)]
    check_magnitudes(magnitudes, is_nonzero=magnitudes > 0)
