"""The `error` field of a correction request, which specifies the measurement error."""

from dataclasses import replace
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from noiseridge.core.measurement.error import ErrorSpecification
from noiseridge.core.noise.penalty import PenaltyMatrix
from noiseridge.operations.schemas.arrays import NumberRows
from noiseridge.operations.schemas.base import (
    Names,
    RequestModel,
    make_option_error,
)
from noiseridge.operations.schemas.per_feature import (
    FeatureLookup,
    PerFeature,
    Sigma,
    Variance,
    expand_per_feature,
    validate_covariance,
)
from noiseridge.refusals import InvalidInputError, quote_text
from noiseridge.source import Columns

Reliability = Annotated[float, Field(gt=0, le=1)]

# A request may set at most one of these fields.
_EXCLUSIVE_FIELDS = ("sigma", "variance", "reliability", "covariance")


class MeasurementError(RequestModel):
    """The classical measurement error, in the units of the data. Give a list, or an object by
    feature name, in which omitted features have no error. A single number is valid only for a
    single feature. `replicates` and `sigma_columns` may be combined with each other and with one
    other field, for different features."""

    sigma: PerFeature[Sigma] | None = None
    """The standard deviation of the error."""
    variance: PerFeature[Variance] | None = None
    """The variance of the error."""
    reliability: PerFeature[Reliability] | None = None
    """The proportion of a measured feature's variance that is not error."""
    covariance: NumberRows | None = None
    """The covariance matrix of correlated errors."""
    replicates: dict[str, Annotated[Names, Field(min_length=2)]] | None = Field(None, min_length=1)
    """Maps the name of a new feature to the columns that are repeated measurements of it. Their
    mean replaces them, and their variance estimates the error. The k-th columns of all lists are
    one visit: errors may be correlated within a visit, and a shift between visits is not error. In
    a file, a row needs only one column of each list."""
    sigma_columns: dict[str, str] | None = Field(None, min_length=1)
    """Maps a feature's name to the column of its per-row standard errors. That column is removed
    from the features."""

    @property
    def references_columns(self) -> bool:
        """Whether the error is derived from columns of the data."""
        return bool(self.replicates or self.sigma_columns)

    @model_validator(mode="after")
    def _validate_field_count(self) -> Self:
        field_count = sum(getattr(self, name) is not None for name in _EXCLUSIVE_FIELDS)
        if field_count > 1 or not (field_count or self.references_columns):
            raise InvalidInputError(
                "invalid_request",
                "Give one of `sigma`, `variance`, `reliability` and `covariance`, "
                "or `replicates` or `sigma_columns`",
                options=(*_EXCLUSIVE_FIELDS, "replicates", "sigma_columns"),
            )
        return self

    def to_specification(self, raw_columns: Columns) -> tuple[ErrorSpecification, Columns]:
        """Return the specification, and the columns after replicates and sigmas are removed."""
        source_columns, sigma_columns = self._resolve_columns(raw_columns)
        columns = raw_columns
        if self.references_columns:
            # A feature takes the position of its first source column.
            new_names = {
                raw_columns.features[indices[0]]: name for name, indices in source_columns.items()
            }
            inputs = [
                new_names.get(name, name)
                for name in raw_columns.inputs
                if name in new_names or name in raw_columns.categories
            ]
            columns = replace(raw_columns, inputs=inputs)
        feature_names = list(source_columns)
        fixed_covariance, error_fractions = self._resolve_exclusive_field(columns)
        specification = ErrorSpecification(
            list(source_columns.values()),
            fixed_covariance,
            {feature_names.index(name): index for name, index in sigma_columns.items()},
            error_fractions,
        )
        _reject_duplicate_errors(specification, columns)
        return specification, columns

    def _resolve_columns(self, raw_columns: Columns) -> tuple[dict[str, list[int]], dict[str, int]]:
        """Return the indices of the source columns and of the sigma columns, by feature name.

        The first mapping contains every feature, in order.
        """
        lookup, claimed_indices = FeatureLookup(raw_columns), set[int]()

        def acquire_column(name: str, pointer: str) -> int:
            index = lookup.find_numeric_index(name, pointer)
            if index in claimed_indices:
                message = f"Column {quote_text(name)} is named twice in `error`."
                raise InvalidInputError(
                    "column_used_twice", message, pointer, options=("error",), columns=(name,)
                )
            claimed_indices.add(index)
            return index

        features_by_first_index: dict[int, tuple[str, list[int]]] = {}
        for name, replicate_names in (self.replicates or {}).items():
            indices = [acquire_column(column, "/error/replicates") for column in replicate_names]
            features_by_first_index[indices[0]] = name, indices
        sigma_columns, pointer = {}, "/error/sigma_columns"
        for name, sigma_name in (self.sigma_columns or {}).items():
            index = acquire_column(name, pointer)
            features_by_first_index[index] = raw_columns.features[index], [index]
            sigma_columns[raw_columns.features[index]] = acquire_column(sigma_name, pointer)

        source_columns: dict[str, list[int]] = {}
        for index, raw_name in enumerate(raw_columns.features):
            if index in claimed_indices and index not in features_by_first_index:
                continue
            name, indices = features_by_first_index.get(index, (raw_name, [index]))
            if name in source_columns or name in raw_columns.categories:
                raise make_option_error(
                    "duplicate_column",
                    f"The name {quote_text(name)} in `replicates` is also the name of another "
                    "column. Choose a new one.",
                    "/error/replicates",
                    columns=(name,),
                )
            source_columns[name] = indices
        return source_columns, sigma_columns

    def _resolve_exclusive_field(self, columns: Columns) -> tuple[PenaltyMatrix, dict[int, float]]:
        """Return the fixed error covariance, and 1 - reliability by feature index."""
        feature_count = len(columns.features)
        zero_covariance = PenaltyMatrix.from_ridge(0, feature_count)
        field = next((name for name in _EXCLUSIVE_FIELDS if getattr(self, name) is not None), None)
        if field is None:
            return zero_covariance, {}
        value, pointer = getattr(self, field), f"/error/{field}"
        if field == "covariance":
            return PenaltyMatrix.from_matrix(validate_covariance(value, feature_count, pointer)), {}
        if feature_count > 1 and not isinstance(value, list | dict):
            raise make_option_error(
                "ambiguous_error",
                f"A single `{field}` does not identify which of the {feature_count:,} features "
                "have the error. Give an object by feature name, or a list with one value for "
                "each feature.",
                pointer,
            )
        if field == "reliability":
            fractions = 1 - expand_per_feature(value, columns, pointer, default=1.0)
            return zero_covariance, {
                index: fraction for index, fraction in enumerate(fractions) if fraction
            }
        values = expand_per_feature(value, columns, pointer)
        return PenaltyMatrix(values**2 if field == "sigma" else values), {}


def _reject_duplicate_errors(specification: ErrorSpecification, columns: Columns) -> None:
    """Raise an error if more than one field specifies the error of the same feature."""
    field_counts = np.bincount(
        specification.varying_features, minlength=len(specification.source_columns)
    )
    field_counts[specification.fixed_covariance.diagonal > 0] += 1
    if (field_counts > 1).any():
        name = columns.features[int(field_counts.argmax())]
        message = f"The error of {quote_text(name)} is given twice in `error`. Remove one."
        raise make_option_error("ambiguous_error", message, "/error", columns=(name,))
