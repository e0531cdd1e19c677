"""The notes that say how far to trust the result of `correction`."""

from collections.abc import Sequence

import numpy as np

from noiseridge.core.data.dataset import Dataset
from noiseridge.core.measurement.assumptions import find_violations
from noiseridge.core.measurement.correction import FitWithUncertainty
from noiseridge.core.measurement.error import ErrorSpecification
from noiseridge.operations.schemas.measurement_error import MeasurementError
from noiseridge.refusals import Note, format_names

# The note for each field of `Violations`, by code.
_VIOLATIONS = {
    "unequal_visit_errors": (
        "The visits of {} have significantly unequal error variances, but `replicates` assumes "
        "equal ones, so the correction is biased. Use only the rows that have every visit."
    ),
    "replicates_not_random": (
        "The rows that have replicates of {} appear to have been selected by a reading: they "
        "differ from the other rows, and regress to the mean. That biases the correction. Measure "
        "a random sample again, or give the first reading its known `sigma`."
    ),
}


def build_interval_notes(
    fit: FitWithUncertainty, feature_names: Sequence[str], has_rows: bool
) -> list[Note]:
    """Return notes on missing or unbounded intervals."""
    notes, intervals = [], fit.intervals
    if not has_rows:
        message = "Standard errors need the rows, and summaries contain no rows."
        notes.append(Note("needs_rows", message))
    elif intervals is None:
        message = "Standard errors need more rows than coefficients, and more than one group."
        notes.append(Note("too_few_rows", message))
    elif undefined_indices := np.flatnonzero(np.isnan(intervals[:, 0])).tolist():
        names = [feature_names[index] for index in undefined_indices]
        message = f"Too few groups are available for a standard error of {format_names(names)}."
        notes.append(Note("few_groups", message, columns=names))
    if intervals is not None and (is_unbounded := np.isinf(intervals).any(axis=1)).any():
        names = [feature_names[index] for index in np.flatnonzero(is_unbounded).tolist()]
        message = (
            f"The confidence interval of {format_names(names)} is unbounded, because the "
            "replicates do not rule out that all of a feature's variance is error. Measure more "
            "rows twice."
        )
        notes.append(Note("unbounded_interval", message, columns=names))
    return notes


def build_excess_note(error: MeasurementError) -> Note:
    """Return the note that `error` is more than the residuals allow."""
    cause = (
        "`reliability` is probably too small" if error.reliability else "It is probably too large"
    )
    message = (
        "The stated `error` implies a residual variance significantly larger than the observed "
        f"one. {cause}, so the coefficients are overcorrected."
    )
    return Note("error_exceeds_residual", message, options=("error",))


def build_assumption_notes(
    specification: ErrorSpecification, measurements: Dataset, feature_names: Sequence[str]
) -> list[Note]:
    """Return a note for each assumption on the replicates that the data contradicts."""
    notes, violations = [], find_violations(specification, measurements)
    for (code, template), is_violated in zip(_VIOLATIONS.items(), violations, strict=True):
        indices = np.compress(is_violated, specification.replicated_features)
        if names := [feature_names[index] for index in indices]:
            message = template.format(format_names(names))
            notes.append(Note(code, message, options=("error.replicates",), columns=names))
    return notes
