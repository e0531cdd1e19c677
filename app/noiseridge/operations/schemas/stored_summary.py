"""The stored format of a summary. Every released version must remain readable."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, get_args

from pydantic import Field

from noiseridge.core.data.reduction import (
    MAX_MAGNITUDE,
    Reduction,
    drop_feature,
    insert_reference_level,
    merge_reductions,
)
from noiseridge.core.data.summary import Summary
from noiseridge.limits import check_shape_limit
from noiseridge.operations.schemas.arrays import NumberRows, Numbers
from noiseridge.operations.schemas.base import (
    Integer,
    Names,
    RequestModel,
    VersionedModel,
    make_optional_field,
)
from noiseridge.refusals import InvalidInputError, format_names, quote_text
from noiseridge.source import Columns, Encoding, Source

# The relative rounding error allowed between the mean weight and `weight_range`.
_WEIGHT_TOLERANCE = 1e-9


class ReducedRows(RequestModel):
    """A set of rows, reduced to one small matrix."""

    rows: Integer = Field(ge=1, le=10**15)
    """The number of rows."""
    weight_range: list[Annotated[float, Field(gt=0, le=MAX_MAGNITUDE)]] = Field(
        min_length=2, max_length=2
    )
    """The minimum and the maximum row weight."""
    shift: Numbers
    """An offset near the data for each feature, followed by one for the target."""
    factor: NumberRows
    """A matrix F with F'F = M'WM, where M has the rows [1, x - shift, y - shift] and W is the
    diagonal matrix of row weights. Its first column is zero below the first row."""

    @staticmethod
    def build_fields(summary: Summary) -> dict[str, Any]:
        compressed = summary.compress_factor()
        return {
            "rows": summary.row_count,
            "weight_range": list(summary.weight_range),
            "shift": compressed.shift,
            "factor": compressed.factor,
        }

    def to_summary(self, feature_count: int, pointer: str) -> Summary:
        """Validate the fields, and return the summary that they describe."""
        factor, (min_weight, max_weight) = self.factor, self.weight_range
        column_count = feature_count + 2
        max_row_count = min(self.rows, column_count)
        if len(self.shift) != feature_count + 1:
            cause = f"it must have {feature_count + 1:,} numbers"
            raise _make_malformed_error(f"{pointer}/shift", cause)
        if factor.shape[1] != column_count or len(factor) > max_row_count:
            cause = f"it must have {column_count:,} columns and at most {max_row_count:,} rows"
            raise _make_malformed_error(f"{pointer}/factor", cause)
        if not 0 < factor[0, 0] < MAX_MAGNITUDE or factor[1:, 0].any():
            cause = "its first column must be one positive number followed by zeros"
            raise _make_malformed_error(f"{pointer}/factor", cause)
        lower_bound = min_weight * (1 - _WEIGHT_TOLERANCE)
        upper_bound = max_weight * (1 + _WEIGHT_TOLERANCE)
        mean_weight = factor[0, 0] ** 2 / self.rows
        if not lower_bound <= mean_weight <= upper_bound:
            cause = "it is inconsistent with `factor` and `weight_range`"
            raise _make_malformed_error(f"{pointer}/rows", cause)
        return Summary(self.rows, self.shift, factor, (min_weight, max_weight))


class StoredSummary(ReducedRows, VersionedModel):
    """The sufficient statistics of some rows for a linear fit. Store it unmodified."""

    feature_names: Names = Field(min_length=1)
    """The feature names, in order."""
    target: str | None
    """The name of the target, or null if it had none."""
    categories: dict[str, Names]
    """The levels of each categorical column. The first level may have no indicator."""
    rows_dropped: Integer = Field(ge=0, le=10**15)
    """The number of rows dropped because of missing values."""
    held_out: ReducedRows | None
    """The held-out rows, or null if there were none."""
    imputed_columns: Names | None = make_optional_field()
    """The columns in which a missing value was imputed. Omitted if there were none."""

    @staticmethod
    def from_source(source: Source) -> StoredSummary:
        assert source.reduction is not None
        columns, held_out = source.columns, source.reduction.held_out
        return StoredSummary(
            version=1,
            feature_names=list(columns.features),
            target=columns.targets[0] if columns.targets else None,
            categories={name: list(levels) for name, levels in columns.categories.items()},
            rows_dropped=source.dropped_row_count,
            imputed_columns=list(source.imputed_columns) or None,
            held_out=ReducedRows(**ReducedRows.build_fields(held_out)) if held_out else None,
            **ReducedRows.build_fields(source.reduction.training),
        )


def merge_stored_summaries(summaries: Sequence[StoredSummary], encoding: Encoding) -> Source:
    """Return the merged `summaries`, converted to `encoding`.

    Each summary becomes one fold, so that cross-validation can treat it as a group.
    """
    target = next((summary.target for summary in summaries if summary.target is not None), None)
    factor_row_count = sum(len(summary.factor) for summary in summaries)
    feature_count = len(summaries[0].feature_names)
    check_shape_limit(factor_row_count, feature_count)
    first_columns = _infer_columns(summaries[0], "/data/summaries/0")
    reductions = []
    for index, summary in enumerate(summaries):
        pointer = f"/data/summaries/{index}"
        columns = _infer_columns(summary, pointer)
        _require_same_columns(first_columns, columns, target, pointer)
        held_out = None
        if summary.held_out:
            held_out = _load_rows(summary.held_out, columns, encoding, f"{pointer}/held_out")
        training = _load_rows(summary, columns, encoding, pointer)
        reductions.append(Reduction({index: training}, held_out))

    columns = replace(first_columns, targets=[] if target is None else [target], encoding=encoding)
    if not columns.features or len(set(columns.features)) < len(columns.features):
        message = (
            f"With `encoding` {quote_text(encoding)}, the summary has no features, or has two with "
            "the same name."
        )
        raise InvalidInputError("no_features", message, "/encoding", options=("encoding",))
    reduction = merge_reductions(reductions)
    dropped_row_count = sum(summary.rows_dropped for summary in summaries)
    held_out_row_count = reduction.held_out.row_count if reduction.held_out else 0
    imputed_columns = {name for summary in summaries for name in summary.imputed_columns or ()}
    return Source(
        columns, None, held_out_row_count, dropped_row_count, (), reduction, sorted(imputed_columns)
    )


def _infer_columns(summary: StoredSummary, pointer: str) -> Columns:
    """Return the input columns and the encoding that produce the summary's feature names."""
    targets = [] if summary.target is None else [summary.target]
    for encoding in get_args(Encoding):
        columns = Columns([], targets, summary.categories, encoding)
        column_by_indicator = {
            indicator: column
            for column in summary.categories
            for indicator in columns.get_feature_names(column)
        }
        inputs = dict.fromkeys(
            column_by_indicator.get(name, name) for name in summary.feature_names
        )
        # Under `reference`, a column with one level has no indicator to give its position.
        remaining_inputs = [name for name in summary.categories if name not in inputs]
        columns = replace(columns, inputs=[*inputs, *remaining_inputs])
        if columns.features == summary.feature_names:
            return columns
    cause = "it contains a duplicate, or is inconsistent with `categories`"
    raise _make_malformed_error(f"{pointer}/feature_names", cause)


def _load_rows(rows: ReducedRows, columns: Columns, encoding: Encoding, pointer: str) -> Summary:
    """Return the summary of `rows`, converted from the encoding of `columns` to `encoding`."""
    summary = rows.to_summary(len(columns.features), pointer)
    if encoding == columns.encoding:
        return summary
    # In reverse order, each change leaves the remaining slices valid.
    for name, indicators in reversed(columns.get_indicator_slices().items()):
        if not columns.categories[name]:
            continue
        if encoding == "one_hot":
            summary = insert_reference_level(summary, indicators)
        else:
            summary = drop_feature(summary, indicators.start)
    return summary


def _require_same_columns(first: Columns, other: Columns, target: str | None, pointer: str) -> None:
    """Raise an error unless `other` has the levels and inputs of `first`, and `target` or none."""
    for name in sorted(first.categories.keys() & other.categories.keys()):
        if other.categories[name] != first.categories[name]:
            raise InvalidInputError(
                "summaries_differ",
                f"Column {quote_text(name)} has the levels {format_names(other.categories[name])} "
                f"here, but {format_names(first.categories[name])} in the first summary. "
                "Use `noiseridge summarize` to give several files the same levels.",
                f"{pointer}/categories",
                columns=(name,),
            )
    if other.inputs != first.inputs or other.categories != first.categories:
        unshared = sorted(set(first.inputs) ^ set(other.inputs))
        cause = "their order or their types differ"
        if unshared:
            cause = f"only one has {format_names(unshared)}"
        raise InvalidInputError(
            "summaries_differ",
            f"This summary's features differ from those of the first: {cause}. "
            "Recreate the summaries with the same `features`.",
            f"{pointer}/feature_names",
            options=("features",),
            columns=unshared,
        )
    if other.targets and (name := other.targets[0]) != target:
        message = f"This summary's target is {quote_text(name)}, not {quote_text(target)}."
        raise InvalidInputError("summaries_differ", message, f"{pointer}/target", columns=(name,))


def _make_malformed_error(pointer: str, cause: str) -> InvalidInputError:
    field = pointer.rpartition("/")[2]
    message = f"The summary's `{field}` is malformed: {cause}. Send the summary unmodified."
    return InvalidInputError("malformed_summary", message, pointer)
