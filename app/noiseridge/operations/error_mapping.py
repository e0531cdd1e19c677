"""Translation of the core's typed errors into refusals that name the cause and a fix."""

from collections.abc import Iterator
from contextlib import contextmanager

from noiseridge.core import errors
from noiseridge.core.costs import TimeLimitError
from noiseridge.refusals import InvalidInputError, LimitExceededError, Refusal, quote_text
from noiseridge.source import Columns


@contextmanager
def translate_errors(columns: Columns | None = None) -> Iterator[None]:
    """Re-raise a `ComputationError` as a `Refusal`, naming column indices through `columns`."""
    try:
        yield
    except errors.ComputationError as error:
        raise _translate_error(error, columns or Columns([])) from None


def _translate_error(error: errors.ComputationError, columns: Columns) -> Refusal:
    """Return the refusal for `error`. Re-raise an error of an unknown type."""
    match error:
        case TimeLimitError(seconds):
            message = (
                f"The computation exceeded the limit of {seconds:g} seconds. "
                "Send fewer rows or features."
            )
            return LimitExceededError("time_limit", message)
        case errors.ColumnOutOfRangeError(column_index, is_too_small):
            # A target that was sent as an array has no name.
            names = [*columns.features, *columns.targets]
            name = names[column_index] if column_index < len(names) else "y"
            message = (
                f"The values in {quote_text(name)} are too {'small' if is_too_small else 'large'}: "
                "a column's magnitude must be between 1e-60 and 1e60. Change its units."
            )
            return InvalidInputError("out_of_range", message, columns=(name,))
        case errors.NoiseOutOfRangeError(feature_index):
            name = columns.features[feature_index]
            message = (
                f"The noise in {quote_text(name)} would exceed 1e60. "
                "Lower `noise`, or set `scaling`."
            )
            return InvalidInputError(
                "out_of_range", message, "/noise", options=("noise", "scaling"), columns=(name,)
            )
        case errors.AllFeaturesConstantError():
            message = "Every feature is constant, so there is nothing to add noise to."
            return InvalidInputError("nothing_to_noise", message, "/simulation")
        case errors.RowsRequiredError():
            message = (
                "This simulation adds noise to the rows, and summaries contain no rows. Only "
                "additive noise with equal weights can be simulated from summaries. Send the rows."
            )
            return InvalidInputError("needs_rows", message, "/simulation")
        case errors.UnsupportedNoiseError():
            message = (
                "The expected logistic or Poisson loss has no formula under this `sequence`. "
                "A supported sequence has dropout with additive steps before or after it, and at "
                "most one multiplicative step, which must precede every additive step."
            )
            return InvalidInputError("no_formula", message, "/noise", options=("noise",))
        case errors.UnsupportedSparseNoiseError():
            message = (
                "Additive noise before dropout would make the sparse data dense. Put the "
                "additive step last, or send the rows as `x`."
            )
            return InvalidInputError("no_formula", message, "/noise", options=("noise",))
        case errors.ConvergenceError():
            message = (
                "The fit did not converge: some features separate the outcomes, so their "
                "coefficients diverge. Exclude those features, or send more rows."
            )
            return InvalidInputError("separable", message)
        case errors.RankDeficientError(feature_count, rank):
            hint, options = "Exclude the linearly dependent features, or send more rows.", []
            if columns.get_one_hot_slices():
                hint, options = 'Set `encoding` to "reference".', ["encoding"]
            message = (
                f"The {feature_count:,} features have rank {rank:,}, so their covariance matrix is "
                f"singular and is incompatible with any measurement error. {hint}"
            )
            return InvalidInputError("dependent_features", message, options=options)
        case errors.ConstantFeatureError():
            message = (
                "A constant feature cannot have measurement error. Set its `error` to 0, or "
                "exclude the feature."
            )
            return InvalidInputError("error_too_large", message, "/error", options=("error",))
        case errors.ExcessiveErrorVarianceError(max_fraction):
            message = (
                "The measurement error is too large for the data, so the correction has no "
                f"solution. It must be less than {max_fraction:.4g} times these error variances "
                f"({max_fraction**0.5:.4g} times the standard deviations). Lower `error`."
            )
            return InvalidInputError("error_too_large", message, "/error", options=("error",))
        case errors.NoReplicatesError(feature_index):
            name = columns.features[feature_index]
            message = (
                f"Too few rows have repeated measurements of {quote_text(name)} to separate its "
                "error from a shift between visits. Measure more rows twice, or give `sigma`."
            )
            return InvalidInputError("no_replicates", message, "/error/replicates", columns=(name,))
    raise error
