"""The scaled, in-memory rows of one GLM fit, and the conversion back to the units of the data."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, override

import numpy as np

from noiseridge.core.data.coded_matrix import CodedMatrix
from noiseridge.core.data.dataset import Rows
from noiseridge.core.data.reduction import MAX_MAGNITUDE
from noiseridge.core.data.scaling import ScaledFeatures, ScalingRule, scale_features
from noiseridge.core.errors import ColumnOutOfRangeError
from noiseridge.core.glm.elements import DenseElements, SparseElements
from noiseridge.core.glm.families import Family
from noiseridge.core.numerics.arrays import Indices, Matrix, Vector, compute_squares, is_sparse
from noiseridge.core.numerics.linalg import CACHE_ELEMENT_COUNT, sum_arrays
from noiseridge.core.numerics.parallel import split_range


@dataclass(frozen=True)
class Regressors:
    """The feature matrix that the solver works on.

    Attributes:
        scaled: The scaling of all features, and the mask of the active ones.
        x: The active scaled features minus `center`, with shape (row_count, active_count). If the
            input is sparse, its rows are in ascending order of nonzero count.
        center: A typical row. Subtracting it preserves the precision of data such as timestamps.
        weights: The row weights, which sum to 1.
    """

    scaled: ScaledFeatures
    x: Any
    center: Vector
    weights: Vector

    @property
    def is_sparse(self) -> bool:
        return is_sparse(self.x)

    @cached_property
    def squares(self) -> Any:
        """The elementwise squares of `x + center`, the values to which noise is applied."""
        return compute_squares(self.x if self.is_sparse else self.x + self.center)

    @cached_property
    def elements(self) -> DenseElements | SparseElements:
        """The values of `x + center` in blocks."""
        return SparseElements(self.x) if self.is_sparse else DenseElements(self.x, self.center)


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
        """Return the problem for `rows`. If they are sparse, `scaling` must be "none".

        Coded rows need an `intercept`, and give a problem that takes a ridge but no noise.
        """
        if is_sparse(rows.x):
            rows = rows[np.argsort(np.diff(rows.x.indptr), kind="stable")]
        weights = np.ones(len(rows)) if rows.weights is None else rows.weights
        build = _build_sparse_regressors if is_sparse(rows.x) else _build_dense_regressors
        if isinstance(rows.x, CodedMatrix):
            build = _build_coded_regressors
        regressors = build(rows.x, weights / weights.sum(), scaling, intercept)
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
        predictors: Vector = self.regressors.x @ parameters[1:] + parameters[0]
        return predictors

    def to_data_units(self, parameters: Vector) -> tuple[Any, Vector]:
        """Return the intercept and the coefficients of all features in the units of the data.

        If `parameters` has a column for each class, both results have a last axis of classes.
        """
        coefficients = self.scaled.to_data_units(parameters[1:])
        scaled_intercept = parameters[0] - self.regressors.center @ parameters[1:]
        return scaled_intercept - self.scaled.centers @ coefficients, coefficients

    def to_parameters(self, intercepts: Vector, coefficients: Matrix) -> Matrix:
        """Return the inverse of `to_data_units`, for a column of `coefficients` for each fit."""
        scaled = self.scaled
        active = (coefficients * scaled.scales[:, None])[scaled.active]
        at_center = intercepts + scaled.centers @ coefficients + self.regressors.center @ active
        return np.vstack([at_center if scaled.intercept else np.zeros(len(intercepts)), active])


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

    @override
    def compute_predictors(self, parameters: Matrix) -> Matrix:
        # In column-major order, numpy reduces over the classes several times faster.
        x = self.regressors.x
        products = x @ parameters[1:] if is_sparse(x) else (parameters[1:].T @ x.T).T
        predictors: Matrix = np.asfortranarray(products)
        predictors += parameters[0]
        return predictors

    def compute_gradient(self, predictor_gradient: Matrix) -> Matrix:
        """Return the gradient in the parameters, given that in the linear predictors."""
        gradient = np.empty((1 + len(self.regressors.center), predictor_gradient.shape[1]))
        gradient[0] = predictor_gradient.sum(axis=0)
        gradient[1:] = (predictor_gradient.T @ self.regressors.x).T
        return gradient


def _build_dense_regressors(
    x: Matrix, weights: Vector, scaling: ScalingRule, intercept: bool
) -> Regressors:
    """Return regressors centered on the medians of a few evenly spaced rows, if `intercept`."""
    row_count, feature_count = x.shape
    medians = _compute_sample_medians(x)
    shifted = x - medians
    shifted_means = weights @ shifted
    chunks = split_range(row_count, CACHE_ELEMENT_COUNT // (feature_count + 1))
    variances = sum_arrays(weights[rows] @ (shifted[rows] - shifted_means) ** 2 for rows in chunks)
    means = medians + shifted_means
    scaled = scale_features(row_count, means, np.sqrt(variances), scaling, intercept)
    center = (medians - scaled.centers) / scaled.scales
    shifted /= scaled.scales
    if not intercept:  # Only an intercept can absorb the shift.
        shifted = shifted + center if scaled.centered else x
        center = np.zeros(feature_count)
    # Unlike a boolean index, `compress` keeps each row contiguous.
    active_x = shifted if scaled.active.all() else shifted.compress(scaled.active, axis=1)
    return Regressors(scaled, active_x, center[scaled.active], weights)


def _build_sparse_regressors(
    x: Any, weights: Vector, scaling: ScalingRule, intercept: bool
) -> Regressors:
    """Return uncentered regressors for the CSR array `x`."""
    scaled = scale_features(x.shape[0], *_compute_sparse_moments(x, weights), scaling, intercept)
    active_x = x if scaled.active.all() else x[:, np.flatnonzero(scaled.active)]
    return Regressors(scaled, active_x, np.zeros(active_x.shape[1]), weights)


def _build_coded_regressors(
    x: Any, weights: Vector, scaling: ScalingRule, intercept: bool
) -> Regressors:
    """Return sparse regressors for the CodedMatrix `x`.

    Only the numeric features are shifted. The intercept absorbs the centering of the indicators.
    """
    shift = np.zeros(x.shape[1])
    shift[x.is_numeric] = _compute_sample_medians(x.numbers)
    shifted = replace(x, numbers=x.numbers - shift[x.is_numeric]).to_sparse()
    offsets, standard_deviations = _compute_sparse_moments(shifted, weights)
    scaled = scale_features(x.shape[0], shift + offsets, standard_deviations, scaling, intercept)
    shifted.data /= scaled.scales[shifted.indices]
    center = (shift - scaled.centers) / scaled.scales
    active_x = shifted if scaled.active.all() else shifted[:, np.flatnonzero(scaled.active)]
    return Regressors(scaled, active_x, center[scaled.active], weights)


def _compute_sample_medians(x: Matrix) -> Vector:
    """Return each column's median over at most nine evenly spaced rows."""
    sample = x[:: max(1, len(x) // 5)][:9]
    medians: Vector = np.sort(sample, axis=0)[len(sample) // 2]
    return medians


def _compute_sparse_moments(x: Any, weights: Vector) -> tuple[Vector, Vector]:
    """Return the mean and the standard deviation of each column of the CSR array `x`."""
    row_count, feature_count = x.shape
    means = weights @ x
    element_weights = np.repeat(weights, np.diff(x.indptr))
    squared_deviations = element_weights * (x.data - means[x.indices]) ** 2
    stored_variances = np.bincount(x.indices, squared_deviations, feature_count)
    zero_weights = np.maximum(1 - np.bincount(x.indices, element_weights, feature_count), 0)
    # A column without implicit zeros must get exactly 0, and not rounding error.
    zero_weights[np.bincount(x.indices, minlength=feature_count) == row_count] = 0
    return means, np.sqrt(stored_variances + zero_weights * means**2)


def check_row_range(rows: Rows) -> None:
    """Raise ColumnOutOfRangeError if a column's magnitude is too large or too small.

    This is the equivalent of `check_range` for rows that are never reduced to a summary.
    """
    if not len(rows):
        return
    x = rows.x.to_sparse() if isinstance(rows.x, CodedMatrix) else rows.x
    feature_magnitudes = abs(x).max(axis=0)
    if is_sparse(feature_magnitudes):
        feature_magnitudes = feature_magnitudes.toarray()
    magnitudes = np.r_[feature_magnitudes, abs(rows.y).max(axis=0)]
    is_too_small = (magnitudes > 0) & (magnitudes < 1 / MAX_MAGNITUDE)
    is_out_of_range = (magnitudes > MAX_MAGNITUDE) | is_too_small
    if is_out_of_range.any():
        column_index = int(np.argmax(is_out_of_range))
        raise ColumnOutOfRangeError(column_index, too_small=bool(is_too_small[column_index]))
