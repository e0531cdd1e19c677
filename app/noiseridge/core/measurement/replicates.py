"""Repeated measurements of features, with the effect of each visit removed.

The value of feature j in row i at visit k is the true value, plus an effect of (j, k) that is the
same in every row, plus an error. Errors may be correlated within a visit, but not between visits.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from noiseridge.core.data.dataset import Dataset, Rows
from noiseridge.core.errors import NoReplicatesError
from noiseridge.core.numerics.arrays import Indices, Mask, Matrix, Vector
from noiseridge.core.numerics.linalg import CACHE_ELEMENT_COUNT, sum_tuples
from noiseridge.core.numerics.rounding import EIGENVALUE_TOLERANCE


class Measurements(NamedTuple):
    """The replicates in a chunk of rows, with shape (row_count, feature_count, visit_count).

    `means` has no visit axis. `deviations` are from those means, and are 0 for a missing value.
    """

    is_observed: Mask
    means: Matrix
    deviations: Matrix

    @staticmethod
    def from_readings(readings: Matrix) -> Measurements:
        """Return the measurements of `readings`, which have NaN for a missing value."""
        is_observed, means = ~np.isnan(readings), np.nanmean(readings, axis=2)
        deviations = np.where(is_observed, readings - means[:, :, None], 0)
        return Measurements(is_observed, means, deviations)

    @property
    def visit_weights(self) -> Matrix:
        """The weight of each visit in `means`."""
        weights: Matrix = self.is_observed / self.is_observed.sum(axis=2, keepdims=True)
        return weights

    def compute_pair_terms(self, left: Indices, right: Indices) -> tuple[Matrix, Matrix, Matrix]:
        """Return three arrays (row_count, pair_count), for the feature pairs (`left`, `right`).

        They are the covariance of the two means' errors, the sum of products of the deviations,
        and the expectation of that sum. The first and last are for an error covariance of 1.
        """
        observed = self.is_observed.astype(float)
        counts = observed.sum(axis=2)
        shared_counts = (observed @ observed.mT)[:, left, right]
        left_counts, right_counts = counts[:, left], counts[:, right]
        multipliers = shared_counts / (left_counts * right_counts)
        products = (self.deviations @ self.deviations.mT)[:, left, right]
        df = multipliers * ((left_counts - 1) * (right_counts - 1) + shared_counts - 1)
        return multipliers, products, df


@dataclass(frozen=True)
class Replicates:
    """The raw `columns` of each replicated feature in visit order, and the fitted visit effects.

    Attributes:
        visit_effects: The effects, (feature_count, visit_count). Subtracting them leaves the mean
            of each feature unchanged.
        effect_operators: For each feature, the matrix that maps a weighted sum of deviations to
            visit effects, for weights of mean 1: (feature_count, visit_count, visit_count).
        df_fractions: The fraction of each feature's degrees of freedom that the effects leave.
    """

    columns: Sequence[Sequence[int]]
    visit_effects: Matrix
    effect_operators: Matrix
    df_fractions: Vector

    @staticmethod
    def from_dataset(
        dataset: Dataset,
        features: Sequence[int],
        columns: Sequence[Sequence[int]],
        has_counts: bool,
    ) -> Replicates:
        """Fit the visit effects of `features` by weighted least squares, with a mean for each row.

        The differences between column means would be biased if the rows that lack a visit have
        other true values than the rest. With `has_counts`, a row is that many observations.
        """

        def sum_chunk(rows: Rows) -> tuple[Matrix, ...]:
            weights = rows.get_weights()
            measurements = Measurements.from_readings(read_visits(rows, columns))
            return _sum_visits(measurements, weights, weights if has_counts else weights**2)

        chunk_row_count = CACHE_ELEMENT_COUNT // (len(columns) * max(map(len, columns))) + 1
        total_weight, visit_weights, deviations, normal_matrices, squared_weight_matrices = (
            sum_tuples(dataset.map_rows(sum_chunk, chunk_row_count))
        )
        inverse = np.linalg.pinv(normal_matrices, EIGENVALUE_TOLERANCE, hermitian=True)
        total_df = np.trace(normal_matrices, axis1=1, axis2=2)
        residual_df = total_df - np.einsum("jkl,jkl->j", inverse, squared_weight_matrices)
        if (is_saturated := residual_df <= EIGENVALUE_TOLERANCE * total_df).any():
            raise NoReplicatesError(features[int(is_saturated.argmax())])
        operators = inverse - visit_weights[:, None, :] / total_weight @ inverse
        return Replicates(
            columns,
            visit_effects=np.matvec(operators, deviations),
            effect_operators=operators * (1 if has_counts else total_weight / dataset.row_count),
            df_fractions=residual_df / total_df,
        )

    def read_measurements(self, raw_rows: Rows) -> Measurements:
        """Return the replicates in `raw_rows`, minus the visit effects."""
        return Measurements.from_readings(read_visits(raw_rows, self.columns) - self.visit_effects)

    def compute_effect_influence(self, measurements: Measurements) -> Matrix:
        """Return the effect of each row on the flattened `visit_effects`, for a weight of 1."""
        influence: Matrix = np.matvec(self.effect_operators, measurements.deviations)
        return influence.reshape(len(influence), -1)


def _sum_visits(
    measurements: Measurements, weights: Vector, squared_weights: Vector
) -> tuple[Matrix, ...]:
    """Return the total weight, and four weighted sums over the rows, by feature and visit.

    They are of the visit weights, of the deviations, of the matrices that center a row's observed
    visits, and of those matrices again with `squared_weights`.
    """
    visit_weights = measurements.visit_weights
    is_replicated = measurements.is_observed & (visit_weights < 1)

    def sum_centering_matrices(row_weights: Vector) -> Matrix:
        weighted = (is_replicated * row_weights[:, None, None]).transpose(1, 2, 0)
        diagonals = weighted.sum(axis=2, keepdims=True) * np.eye(visit_weights.shape[2])
        matrices: Matrix = diagonals - weighted @ visit_weights.transpose(1, 0, 2)
        return matrices

    return (
        np.asarray(weights.sum()),
        np.tensordot(weights, visit_weights, 1),
        np.tensordot(weights, measurements.deviations, 1),
        sum_centering_matrices(weights),
        sum_centering_matrices(squared_weights),
    )


def read_visits(raw_rows: Rows, columns: Sequence[Sequence[int]]) -> Matrix:
    """Return `columns` as (row_count, feature_count, visit_count), with NaN after a short list."""
    values = np.full((len(raw_rows), len(columns), max(map(len, columns))), np.nan)
    for feature, indices in enumerate(columns):
        values[:, feature, : len(indices)] = read_columns(raw_rows, indices)
    return values


def read_columns(rows: Rows, indices: Sequence[int]) -> Matrix:
    """Return the columns of `rows` at the distinct `indices`, without expanding the others."""
    mask = np.bincount(indices, minlength=rows.x.shape[1]) > 0
    return rows.x.select_features(mask).to_dense()[:, np.cumsum(mask)[list(indices)] - 1]
