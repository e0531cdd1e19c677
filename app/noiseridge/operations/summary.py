"""The `summary` operation: sufficient statistics that can be stored, merged and sent as data."""

from noiseridge.limits import check_response_limit
from noiseridge.operations.operation import define_operation
from noiseridge.operations.schemas.base import OperationResponse, Options, build_common_fields
from noiseridge.operations.schemas.stored_summary import StoredSummary
from noiseridge.refusals import Note
from noiseridge.source import Source


class SummaryAnswer(OperationResponse):
    """A summary of the data."""

    summary: StoredSummary
    """The value to send in `data.summaries`. It does not depend on `scaling` or `intercept`."""


def run_summary(source: Source, options: Options) -> SummaryAnswer:
    """Reduces the rows to a small summary. Send one or more as `data.summaries` to compute any
    result that needs no rows in milliseconds. A summary of very few rows can reveal those rows."""
    source = source.ensure_reduction()
    design = source.build_design(options.scaling, options.intercept)
    shapes = (summary.factor.shape for summary in filter(None, (design.summary, design.held_out)))
    check_response_limit(sum(min(shape) * shape[1] for shape in shapes), "Send fewer features.")
    notes = []
    if options.scaling != "none" or not options.intercept:
        message = "A summary describes the data as sent. Set `scaling` and `intercept` in each fit."
        notes.append(Note("not_in_summary", message, options=("scaling", "intercept")))
    return SummaryAnswer(
        **build_common_fields(source, design, notes), summary=StoredSummary.from_source(source)
    )


OPERATION = define_operation(
    name="summary",
    options_model=Options,
    response_model=SummaryAnswer,
    run=run_summary,
    example_options={},
)
