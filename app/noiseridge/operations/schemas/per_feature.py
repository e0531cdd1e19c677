"""Per-feature values in a request: a scalar, a list, an object by name, or a covariance matrix."""

from dataclasses import replace
from typing import Annotated, TypeVar

import numpy as np
from pydantic import Discriminator, Field, Tag

from noiseridge.core.data.reduction import MAX_MAGNITUDE
from noiseridge.core.numerics import lapack
from noiseridge.core.numerics.arrays import Matrix, Vector
from noiseridge.operations.schemas.base import make_option_error
from noiseridge.refusals import InvalidInputError, format_names, quote_text
from noiseridge.source import Columns
from noiseridge.tables.header import NameIndex, generate_column_names

# The tolerance, in units of correlation, of the checks on a covariance matrix.
_CORRELATION_TOLERANCE = 1e-10

# Pydantic would publish a `type` alias as a named OpenAPI schema, so this one uses a TypeVar.
Value = TypeVar("Value")
PerFeature = Annotated[
    Annotated[Value, Tag("<float>")]
    | Annotated[list[Value], Field(fail_fast=True), Tag("<list>")]
    | Annotated[dict[str, Value], Field(fail_fast=True), Tag("<dict>")],
    Discriminator(lambda v: f"<{type(v).__name__}>" if isinstance(v, list | dict) else "<float>"),
]
Sigma = Annotated[float, Field(ge=0, le=MAX_MAGNITUDE)]
Variance = Annotated[float, Field(ge=0, le=MAX_MAGNITUDE**2)]
PerFeatureValues = float | list[float] | dict[str, float]


def expand_per_feature(
    values: PerFeatureValues, columns: Columns, pointer: str, default: float = 0.0
) -> Vector:
    """Return one value for each feature, using `default` for those that an object omits.

    The name of a categorical column sets the value of all its indicators. The indicator of a
    missing number gets 0.
    """
    if columns.flagged_columns:
        expanded = expand_per_feature(
            values, replace(columns, flagged_columns=()), pointer, default
        )
        return np.pad(expanded, (0, len(columns.flagged_columns)))
    feature_count = len(columns.features)
    if isinstance(values, list) and len(values) != feature_count:
        raise make_option_error(
            "wrong_length",
            f"The list has length {len(values):,}, but the feature count is {feature_count:,}: "
            f"{format_names(columns.features)}. Give one value for each, or an object by name.",
            pointer,
        )
    if not isinstance(values, dict):
        return np.full(feature_count, values, float)
    lookup, expanded = FeatureLookup(columns), np.full(feature_count, default)
    entries = [(lookup.resolve_name(name, pointer), value) for name, value in values.items()]
    # Categorical columns are assigned first, so that an indicator's own value overrides theirs.
    for name, value in sorted(entries, key=lambda entry: entry[0] not in columns.categories):
        expanded[lookup.slices[name]] = value
    return expanded


def align_samples(
    samples: Matrix, names: list[str] | None, columns: Columns, pointer: str
) -> Matrix:
    """Return the `samples` of the noise at `pointer`, with shape (sample_count, feature_count).

    `names` labels the columns of `samples`. If it is None, they are the features in order.
    """
    if columns.flagged_columns:
        aligned = align_samples(samples, names, replace(columns, flagged_columns=()), pointer)
        return np.pad(aligned, [(0, 0), (0, len(columns.flagged_columns))])
    pointer = f"{pointer}/samples"
    if samples.ndim != 2 or not samples.size:
        message = f"`samples` has shape {samples.shape}. Give one or more rows, one for each error."
        raise make_option_error("wrong_length", message, pointer)
    expected_names = columns.features if names is None else names
    if samples.shape[1] != len(expected_names):
        message = (
            f"Each row of `samples` has length {samples.shape[1]:,}, but it needs "
            f"{len(expected_names):,} values, for {format_names(expected_names)}."
        )
        raise make_option_error("wrong_length", message, pointer)
    if names is None:
        return samples
    if list(columns.features) == generate_column_names(len(names)) and set(names).isdisjoint(
        columns.features
    ):
        return samples  # The data has no names of its own to match.

    lookup = FeatureLookup(columns)
    aligned = np.zeros((len(samples), len(columns.features)))
    match_counts = np.zeros(len(columns.features), int)
    for name, values in zip(names, samples.T, strict=True):
        feature = lookup.find_name(name)
        if feature is not None and feature not in columns.categories:
            aligned[:, lookup.slices[feature]] = values[:, None]
            match_counts[lookup.slices[feature]] += 1
    if repeated := [columns.features[index] for index in np.flatnonzero(match_counts > 1).tolist()]:
        message = f"`samples` has more than one column for {format_names(repeated)}. Keep one."
        raise make_option_error("invalid_request", message, pointer, repeated)
    for indicators in columns.get_indicator_slices().values():
        match_counts[indicators] = 1
    if missing := [columns.features[index] for index in np.flatnonzero(match_counts == 0).tolist()]:
        message = (
            f"`samples` has no numeric column for {format_names(missing)}. Add one for each "
            "numeric feature, with zeros if it has no error."
        )
        raise make_option_error("invalid_request", message, pointer, missing)
    return aligned


class FeatureLookup(NameIndex):
    """An index from the names of features and categorical columns to slices of the features."""

    def __init__(self, columns: Columns) -> None:
        self._columns = columns
        self.slices = {name: slice(index, index + 1) for index, name in enumerate(columns.features)}
        self.slices |= columns.get_indicator_slices()
        super().__init__(self.slices)

    def resolve_name(self, name: str, pointer: str) -> str:
        """Return the result of `find_name`, or raise an error if there is none."""
        if (match := self.find_name(name)) is not None:
            return match
        message = (
            f"There is no feature {quote_text(name)}. "
            f"The features are {format_names(self._columns.features)}."
        )
        raise make_option_error("unknown_feature", message, pointer, columns=(name,))

    def find_numeric_index(self, name: str, pointer: str) -> int:
        """Return the feature index of `name`, which must be a numeric input column."""
        resolved = self.resolve_name(name, pointer)
        if resolved in self._columns.categories or resolved not in self._columns.inputs:
            message = f"{quote_text(name)} is not a numeric column."
            raise make_option_error("unknown_feature", message, pointer, columns=(name,))
        return int(self.slices[resolved].start)


def validate_covariance(matrix: Matrix, feature_count: int, pointer: str) -> Matrix:
    """Return `matrix` symmetrized, or raise an error if it is not a covariance matrix.

    The checks apply to the correlations, so that they do not depend on the features' units.
    """

    def make_error(requirement: str) -> InvalidInputError:
        return make_option_error("invalid_covariance", f"`covariance` must {requirement}.", pointer)

    if matrix.shape != (feature_count, feature_count):
        raise make_error(
            f"have a row and a column for each feature, and the feature count is {feature_count:,}"
        )
    if (np.diag(matrix) < 0).any() or np.abs(matrix).max() > MAX_MAGNITUDE**2:
        raise make_error("have variances from 0 to 1e120 on its diagonal")
    standard_deviations = np.sqrt(np.diag(matrix))
    bounds = np.outer(standard_deviations, standard_deviations)
    if (np.abs(matrix - matrix.T) > _CORRELATION_TOLERANCE * bounds).any():
        raise make_error("be symmetric")
    matrix = (matrix + matrix.T) / 2
    if (np.abs(matrix) <= bounds * (1 + _CORRELATION_TOLERANCE)).all():
        correlations = np.divide(matrix, bounds, out=np.zeros_like(matrix), where=bounds > 0)
        if lapack.factorize_cholesky(correlations, _CORRELATION_TOLERANCE) is not None:
            return matrix
    raise make_error("be positive semidefinite: no distribution has these correlations")
