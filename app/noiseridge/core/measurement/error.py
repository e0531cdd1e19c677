"""The measurement error of the features, expressed as a covariance matrix S for each row.

S is a fixed matrix plus "entries" for the "varying" features, whose error differs between rows or
has to be estimated. There is an entry for each varying feature, and one for each pair of
replicated features. An entry is a base covariance times the row's multiplier. The base covariance
is a sum of products over its degrees of freedom, both summed over the rows:

    error given by    multiplier    sum of products              degrees of freedom
    m replicates      1 / m         about the replicates' mean   m - 1
    a sigma column    sigma²        1                            1
    a reliability     1             (1 - reliability) x²         (n - 1) / n

In the last line, x is centered; without an intercept the degrees of freedom are 1. `replicates.py`
has the general form of the first line, for two features that were measured at different visits.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from noiseridge.core.data.dataset import Dataset, Rows
from noiseridge.core.data.design import Design
from noiseridge.core.data.matrix import DenseMatrix
from noiseridge.core.measurement.replicates import Measurements, Replicates, read_columns
from noiseridge.core.noise.penalty import PenaltyMatrix
from noiseridge.core.numerics.arrays import Indices, Mask, Matrix, Vector
from noiseridge.core.numerics.linalg import BLOCK_ELEMENT_COUNT, CACHE_ELEMENT_COUNT, sum_tuples


@dataclass(frozen=True)
class RowErrorTerms:
    """Rows of features, and their terms in the table above, each (row_count, entry_count)."""

    rows: Rows
    measurements: Measurements | None
    multipliers: Matrix
    sums_of_products: Matrix
    degrees_of_freedom: Matrix


@dataclass(frozen=True)
class ErrorSpecification:
    """The measurement error as the request states it, in the units of the data.

    Feature j is the mean of a row's non-missing values in the raw columns `source_columns[j]`.
    `sigma_columns` maps a feature index to the raw column of its per-row standard deviations, and
    `error_fractions` maps a feature index to 1 - reliability. `fit_visit_effects` sets
    `replicates`, and must be called before any rows are converted. With `has_counts`, a row's
    weight is the number of independent observations that have its values.
    """

    source_columns: Sequence[Sequence[int]]
    fixed_covariance: PenaltyMatrix
    sigma_columns: Mapping[int, int] = field(default_factory=dict)
    error_fractions: Mapping[int, float] = field(default_factory=dict)
    replicates: Replicates | None = None
    has_counts: bool = False

    @cached_property
    def has_error(self) -> Mask:
        """The mask of the features that have an error."""
        mask = self.fixed_covariance.diagonal > 0
        mask[self.varying_features] = True
        return mask

    @cached_property
    def replicated_features(self) -> list[int]:
        """The indices of the features that have more than one source column."""
        return [index for index, columns in enumerate(self.source_columns) if len(columns) > 1]

    @property
    def varying_features(self) -> Indices:
        """The indices of the features whose error is not in `fixed_covariance`."""
        indices = [*self.replicated_features, *self.sigma_columns, *self.error_fractions]
        return np.array(indices, int)

    @cached_property
    def replicate_pairs(self) -> tuple[Indices, Indices]:
        """The two indices into `replicated_features` of each of the leading entries."""
        left, right = np.triu_indices(len(self.replicated_features))
        return left, right

    @property
    def replicate_entries(self) -> slice:
        """The entries that are estimated from replicates."""
        return slice(len(self.replicate_pairs[0]))

    @cached_property
    def entry_features(self) -> Indices:
        """The two feature indices of each entry, with shape (2, entry_count)."""
        varying = self.varying_features
        others = varying[len(self.replicated_features) :]
        return np.array([np.r_[varying[indices], others] for indices in self.replicate_pairs])

    @property
    def has_auxiliary_columns(self) -> bool:
        """Whether the raw rows contain replicates or sigma columns."""
        return bool(self.replicated_features or self.sigma_columns)

    def fit_visit_effects(self, dataset: Dataset) -> ErrorSpecification:
        """Return a copy with `replicates` fitted to the raw rows of `dataset`, if there are any."""
        if not (features := self.replicated_features):
            return self
        columns = [self.source_columns[feature] for feature in features]
        replicates = Replicates.from_dataset(dataset, features, columns, self.has_counts)
        return replace(self, replicates=replicates)

    def get_counts(self, weights: Vector) -> Vector:
        """Return the number of observations in each of the rows that have `weights`."""
        return weights if self.has_counts else np.ones(len(weights))

    def get_chunk_row_count(self, design: Design, column_count: int) -> int:
        """Return the number of rows to process at a time, as arrays of `column_count` columns."""
        entry_count = max(self.entry_features.shape[1], 1)
        # A chunk of coded rows must be long enough to pay for its square matrices.
        element_count = min(max(CACHE_ELEMENT_COUNT, design.feature_count**2), BLOCK_ELEMENT_COUNT)
        row_count = max(design.chunk_row_count, element_count // max(column_count, 1))
        return min(row_count, BLOCK_ELEMENT_COUNT // entry_count + 1)

    def extract_features(self, raw_rows: Rows) -> Rows:
        """Return `raw_rows` with the replicates averaged and the sigma columns removed."""
        return self._split_rows(raw_rows)[0]

    def compute_row_terms(self, design: Design, raw_rows: Rows) -> RowErrorTerms:
        """Return the features of `raw_rows` and each row's terms for each entry."""
        rows, measurements = self._split_rows(raw_rows)
        terms = np.ones((3, len(rows), self.entry_features.shape[1]))
        multipliers, sums_of_products, degrees_of_freedom = terms
        entries = self.replicate_entries
        if self.replicates and measurements:
            left, right = self.replicate_pairs
            terms[:, :, entries] = measurements.compute_pair_terms(left, right)
            df_fractions = self.replicates.df_fractions
            degrees_of_freedom[:, entries] *= np.sqrt(df_fractions[left] * df_fractions[right])
        for index, feature in enumerate([*self.sigma_columns, *self.error_fractions], entries.stop):
            if feature in self.sigma_columns:
                multipliers[:, index] = (
                    read_columns(raw_rows, [self.sigma_columns[feature]])[:, 0] ** 2
                )
            else:
                centered = read_columns(rows, [feature])[:, 0] - get_centers(design)[feature]
                sums_of_products[:, index] = self.error_fractions[feature] * centered**2
                degrees_of_freedom[:, index] = 1 - design.intercept_leverage
        return RowErrorTerms(rows, measurements, multipliers, sums_of_products, degrees_of_freedom)

    def _split_rows(self, raw_rows: Rows) -> tuple[Rows, Measurements | None]:
        """Return the features of `raw_rows`, and their replicates if there are any."""
        if not self.has_auxiliary_columns:
            return raw_rows, None
        first_columns = [columns[0] for columns in self.source_columns]
        x = raw_rows.x.select_features(np.isin(range(raw_rows.x.shape[1]), first_columns))
        if not self.replicates:
            return replace(raw_rows, x=x), None
        measurements = self.replicates.read_measurements(raw_rows)
        if not x.is_dense[self.replicated_features].all():
            x = DenseMatrix(x.to_dense())
        numbers = x.numbers.copy()
        numbers[:, np.cumsum(x.is_dense)[self.replicated_features] - 1] = measurements.means
        return replace(raw_rows, x=replace(x, numbers=numbers)), measurements  # type: ignore[type-var]


def get_centers(design: Design) -> Vector:
    """Return the value that the fit subtracts from each feature, in the units of the data."""
    return (
        design.summary.means[design.summary.feature_slice] if design.intercept else design.centers
    )


@dataclass(frozen=True)
class ErrorEstimate:
    """The base covariance of each entry, with weighted sums over the rows.

    The vectors have shape (entry_count,).

    Attributes:
        inverse_df: The reciprocal of the sum of the degrees of freedom. It is 0, like the
            covariance, for two features that no row has replicates of.
        effective_df: The degrees of freedom of an unweighted estimate of the same precision.
        effective_row_fraction: 1 if all rows have the same error. It decreases as a few rows
            account for more of it.
    """

    specification: ErrorSpecification
    covariances: Vector
    multiplier_sums: Vector
    inverse_df: Vector
    effective_df: Vector
    effective_row_fraction: float = 1.0

    @staticmethod
    def from_specification(
        specification: ErrorSpecification, design: Design, dataset: Dataset | None
    ) -> ErrorEstimate:
        """Estimate the base covariances. Only replicates and sigma columns require `dataset`."""
        if not specification.has_auxiliary_columns:
            return _estimate_from_reliabilities(specification, design)
        assert dataset is not None
        return _estimate_from_rows(specification, design, dataset)

    def compute_mean_covariance(self, row_count: int) -> Matrix:
        """Return the mean of S over the rows, with shape (feature_count, feature_count)."""
        fixed = self.specification.fixed_covariance.to_dense()
        values = self.covariances * self.multiplier_sums / row_count
        left, right = self.specification.entry_features
        covariance: Matrix = fixed + build_symmetric(values, left, right, len(fixed))
        return covariance


def build_symmetric(values: Matrix, left: Indices, right: Indices, size: int) -> Matrix:
    """Return matrices (..., size, size) with `values` (..., entry_count) at (`left`, `right`)."""
    matrices = np.zeros((*values.shape[:-1], size, size))
    matrices[..., left, right] = matrices[..., right, left] = values
    return matrices


def _estimate_from_reliabilities(
    specification: ErrorSpecification, design: Design
) -> ErrorEstimate:
    features, row_count = specification.varying_features, design.row_count
    df = np.full(len(features), float(max(design.total_df, 1)))
    sums_of_squares = row_count * (design.regressor_mean_squares * design.scales**2)[features]
    error_fractions = np.array(list(specification.error_fractions.values()))
    variances = error_fractions * sums_of_squares / df
    multiplier_sums = np.full(len(features), float(row_count))
    return ErrorEstimate(specification, variances, multiplier_sums, 1 / df, df)


def _estimate_from_rows(
    specification: ErrorSpecification, design: Design, dataset: Dataset
) -> ErrorEstimate:
    def sum_chunk(rows: Rows) -> tuple[Vector, ...]:
        terms = specification.compute_row_terms(design, rows)
        weights = design.normalize_weights(rows)
        return (
            weights @ terms.multipliers,
            weights @ terms.multipliers**2,
            weights @ terms.sums_of_products,
            weights @ terms.degrees_of_freedom,
            weights**2 / specification.get_counts(weights) @ terms.degrees_of_freedom,
        )

    left, right = specification.entry_features
    multiplier_sums, squared_multiplier_sums, sums_of_products, df, squared_weight_df = sum_tuples(
        dataset.map_rows(
            sum_chunk, specification.get_chunk_row_count(design, dataset.stored_column_count)
        )
    )
    inverse_df = np.divide(1, df, out=np.zeros_like(df), where=df > 0)
    has_error = (left == right) & (squared_multiplier_sums > 0)
    effective_row_counts = multiplier_sums[has_error] ** 2 / squared_multiplier_sums[has_error]
    return ErrorEstimate(
        specification,
        covariances=sums_of_products * inverse_df,
        multiplier_sums=multiplier_sums,
        inverse_df=inverse_df,
        effective_df=np.divide(
            df**2, squared_weight_df, out=np.full_like(df, np.inf), where=df > 0
        ),
        effective_row_fraction=float((effective_row_counts / design.row_count).min(initial=1)),
    )
