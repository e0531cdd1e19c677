"""The `correction` operation: coefficients corrected for classical measurement error."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from pydantic import Field, model_validator

from noiseridge.core.data.dataset import Dataset, Rows
from noiseridge.core.data.design import Design
from noiseridge.core.data.scaling import Scaling
from noiseridge.core.measurement.correction import (
    FitWithUncertainty,
    correct_measurement_error,
)
from noiseridge.core.measurement.error import ErrorEstimate, ErrorSpecification
from noiseridge.core.measurement.replicates import read_columns
from noiseridge.core.validation.counts import is_proportion_or_rate, load_targets
from noiseridge.limits import check_square_matrix_limit
from noiseridge.operations.correction_notes import (
    build_assumption_notes,
    build_excess_note,
    build_interval_notes,
)
from noiseridge.operations.error_mapping import translate_errors
from noiseridge.operations.glm_data import load_glm_data
from noiseridge.operations.operation import define_operation
from noiseridge.operations.schemas.arrays import NumberRowsOrNulls, Numbers, NumbersOrNulls
from noiseridge.operations.schemas.base import OperationResponse, Options, build_common_fields
from noiseridge.operations.schemas.data import LabelledData
from noiseridge.operations.schemas.fit import LinearFitFields
from noiseridge.operations.schemas.measurement_error import MeasurementError
from noiseridge.operations.schemas.stored_model import FamilyName
from noiseridge.operations.weight_kinds import settle_weight_kind
from noiseridge.refusals import InvalidInputError, Note, format_names
from noiseridge.source import MIN_INEXACT_INTEGER, Columns, Encoding, Source

# With fewer rows, a rounded continuous feature can have two values by chance.
_MIN_BINARY_ROW_COUNT = 10


class CorrectionOptions(Options):
    encoding: Encoding = "reference"
    """How a categorical column is encoded. Here the default omits the first level, so that each
    coefficient is a contrast with that level and has a standard error."""
    error: MeasurementError
    """The measurement error that the features already have. `scaling` does not change its units."""
    family: FamilyName = "gaussian"
    """`binomial` is logistic regression; `poisson` has a log link. Both assume normal errors."""
    positive_label: str | None = None
    """Which of two labels is encoded as 1. The default is the last in sorted order."""
    confidence_level: float = Field(0.95, ge=0.5, lt=1)
    """The probability that each of `confidence_intervals` covers the true coefficient."""

    @model_validator(mode="after")
    def _reject_imputation(self) -> Self:
        # Only the request for an upload has the field `missing`.
        if (missing := getattr(self, "missing", None)) in ("fill", "mean"):
            raise InvalidInputError(
                "invalid_request",
                f'`missing` cannot be "{missing}" here: an imputed value does not have the stated '
                'error, so the correction would be biased. Set `missing` to "drop"',
                "/missing",
                options=("missing",),
            )
        return self

    def get_read_overrides(self) -> dict[str, Any]:
        return {"replicates": list((self.error.replicates or {}).values())}

    def can_reduce_while_reading(self) -> bool:
        return super().can_reduce_while_reading() and not self.error.references_columns


class EstimatedFit(LinearFitFields):
    """A fit with standard errors and confidence intervals."""

    r_squared: float | None
    """The proportion of the target's variance that the features explain: as measured for `naive`,
    and without their error for `corrected`. Null unless the family is `gaussian`."""
    holdout_mse: float | None
    """The mean squared error on the held-out rows, as measured. Only for `gaussian`."""
    standard_errors: NumbersOrNulls | None
    """Sandwich standard errors of the coefficients. Null from summaries, or with too few rows.
    An entry that depends on a single group is null."""
    confidence_intervals: NumberRowsOrNulls | None
    """[low, high] for each coefficient, at `confidence_level`. Both are null if its standard
    error is. With few replicated rows, a side may be unbounded, and is then null too."""
    covariance: NumberRowsOrNulls | None
    """The covariance matrix of the intercept and the coefficients, in that order, for contrasts.
    Null above 256 features, and where `standard_errors` is."""

    @staticmethod
    def from_core(estimate: FitWithUncertainty) -> EstimatedFit:
        return EstimatedFit(
            **vars(estimate.fit),
            standard_errors=estimate.standard_errors,
            confidence_intervals=estimate.intervals,
            covariance=estimate.covariance,
        )


class CorrectionAnswer(OperationResponse):
    """The fits with and without the correction."""

    naive: EstimatedFit
    """The usual fit, which ignores the measurement error."""
    corrected: EstimatedFit
    """The estimate of the true coefficients."""
    error_variances: Numbers
    """Each feature's error variance, as given or as estimated, averaged over the rows."""


def run_correction(source: Source, options: CorrectionOptions) -> CorrectionAnswer:
    """Estimates the true coefficients from features with classical measurement error. The error
    variance may be known, estimated from replicate measurements, or given for each row. To see the
    effect of *adding* error to error-free data, use `attenuation` or `glm` instead."""
    check_square_matrix_limit(
        len(source.columns.features), "The correction", "Send fewer features."
    )
    _reject_imputed_summaries(source)
    specification, columns = options.error.to_specification(source.columns)
    source = settle_weight_kind(source, options.family, is_cross_validated=False)
    measurements, notes = _load_measurements(source, options)
    specification = replace(specification, has_counts=_has_counts(source, options))
    _reject_misclassification(specification, columns, measurements)
    if not options.can_reduce_while_reading():
        assert measurements is not None
        with translate_errors(columns):
            specification = specification.fit_visit_effects(measurements)
        features = measurements.transform_rows(
            specification.extract_features, len(columns.features)
        )
        source = replace(source, columns=columns, dataset=features, reduction=None)
    with translate_errors(columns):
        design = source.build_design(options.scaling, options.intercept)
        observations = design
        if specification.has_counts:
            observations = _count_observations(design, options.scaling)
        error = ErrorEstimate.from_specification(specification, observations, measurements)
        result = correct_measurement_error(
            observations, measurements, error, options.family, options.confidence_level
        )
    notes += build_interval_notes(result.corrected, columns.features, measurements is not None)
    if result.exceeds_residual:
        notes.append(build_excess_note(options.error))
    if measurements and specification.replicates:
        notes += build_assumption_notes(specification, measurements, columns.features)
    return CorrectionAnswer(
        **build_common_fields(source, design, notes),
        naive=EstimatedFit.from_core(result.naive),
        corrected=EstimatedFit.from_core(result.corrected),
        error_variances=np.diag(error.compute_mean_covariance(observations.row_count)).copy(),
    )


def _has_counts(source: Source, options: CorrectionOptions) -> bool:
    """Return whether each row stands for equal observations. A rate is one mean of many."""
    if not source.has_weights or source.weight_kind != "counts":
        return False
    dataset = None if options.family == "gaussian" else source.dataset
    return not (dataset and is_proportion_or_rate(load_targets(dataset)[0], options.family))


def _count_observations(design: Design, scaling: Scaling) -> Design:
    """Return the design of the single observations that the weights of `design` count."""
    count = min(max(round(design.summary.total_weight), 1), MIN_INEXACT_INTEGER)
    summary = replace(design.summary, row_count=count, weight_range=(1, 1))
    return Design.from_summary(summary, scaling, design.intercept, design.held_out)


def _reject_imputed_summaries(source: Source) -> None:
    """Raise an error if a summary has imputed values. `CorrectionOptions` rejects imputed rows."""
    if names := source.imputed_columns:
        raise InvalidInputError(
            "invalid_request",
            f"The summaries have imputed values in {format_names(names)}. An imputed value does "
            "not have the stated error, so the correction would be biased. Create the summaries "
            'with `missing` set to "drop".',
            "/data/summaries",
            options=("missing",),
            columns=names,
        )


def _load_measurements(
    source: Source, options: CorrectionOptions
) -> tuple[Dataset | None, list[Note]]:
    """Return the rows as measured, with labels encoded as 0 and 1, and notes on that encoding.

    The rows are None if the source has only summaries, and those are sufficient.
    """
    has_labels = bool(source.columns.labels or options.positive_label)
    if options.can_reduce_while_reading() and not has_labels:
        return source.dataset, []
    dataset = source.require_dataset("This correction")
    if options.family == "gaussian" and not has_labels:
        return dataset, []
    data = load_glm_data(dataset, source.columns, options.family, options.positive_label)
    if options.family == "binomial" and (data.training.y % 1).any():
        message = "The correction requires a binary outcome for each row, not a proportion."
        raise InvalidInputError(
            "target_outside_family", message, "/family", columns=source.columns.targets
        )
    rows = Rows.from_chunks([data.training, data.held_out])
    is_held_out = np.arange(len(rows)) >= len(data.training)
    return Dataset.from_arrays(rows, is_held_out), data.notes


def _reject_misclassification(
    specification: ErrorSpecification, columns: Columns, measurements: Dataset | None
) -> None:
    """Raise an error if a categorical column, or a feature with two values, has an error."""
    has_error, slices = specification.has_error, columns.get_indicator_slices()
    names = [name for name, indicators in slices.items() if has_error[indicators].any()]
    if not names and measurements and measurements.row_count >= _MIN_BINARY_ROW_COUNT:
        candidates = {
            columns.features[index]: specification.source_columns[index]
            for index in np.flatnonzero(has_error).tolist()
        }
        names = _find_binary_features(measurements, candidates)
    if names:
        raise InvalidInputError(
            "categorical_error",
            f"`error` is given for {format_names(names)}, but a categorical or two-valued column "
            "cannot have classical error: misclassification depends on the true value, so the "
            "correction would be biased. Omit the column from `error`, or use a method for "
            "misclassification, such as MC-SIMEX.",
            "/error",
            options=("error",),
            columns=names,
        )


def _find_binary_features(dataset: Dataset, candidates: Mapping[str, Sequence[int]]) -> list[str]:
    """Return the names in `candidates` whose raw columns have exactly two distinct values."""
    values = {name: np.empty(0) for name in candidates}
    for load_block in dataset.iter_loaders():
        rows = load_block().training
        for name in list(values):
            block_values = read_columns(rows, candidates[name])
            values[name] = np.union1d(values[name], block_values[~np.isnan(block_values)])
            if len(values[name]) > 2:
                del values[name]
        if not values:
            break
    return [name for name, distinct in values.items() if len(distinct) == 2]


OPERATION = define_operation(
    name="correction",
    options_model=CorrectionOptions,
    response_model=CorrectionAnswer,
    run=run_correction,
    example_options={"error": {"sigma": {"a": 0.1}}},
    data_model=LabelledData,
)
