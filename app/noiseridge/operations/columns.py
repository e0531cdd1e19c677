"""The `columns` operation: a preview of a file's columns, for clients with a column selector."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace

from noiseridge.operations import OPERATION_SUMMARIES
from noiseridge.operations.operation import Operation
from noiseridge.operations.schemas.arrays import NumbersOrNulls
from noiseridge.operations.schemas.base import Names, ResponseModel
from noiseridge.operations.schemas.methods import Presentable
from noiseridge.operations.schemas.stored_model import FamilyName
from noiseridge.operations.schemas.upload import FileOptions
from noiseridge.tables.formats.table import ColumnKind
from noiseridge.tables.preview import preview_columns
from noiseridge.tables.source import InputPartition


class ColumnsOptions(FileOptions):
    """The options for parsing a file, and the column to describe as a target."""

    target: str | None = None
    """A column to describe from all of its rows, in the response's `target`."""
    features: Names | None = None
    """Names by which to find the sheet and the header, as a fit or `predict` would. The file need
    not have them."""


class Target(ResponseModel):
    """A target column, described from all of its rows. Missing values are ignored."""

    name: str
    """The column's name in the header."""
    family: FamilyName
    """The family that suits it: `binomial` for text, booleans and class codes, `poisson` for
    counts, and otherwise `gaussian`."""
    labels: list[str] | None
    """The class labels, in sorted order. Null for another family, or for more than 1,000."""
    distinct_count: int | None
    """The number of distinct values. Null if there are more than 1,000."""


class Column(ResponseModel):
    """A column of the file."""

    name: str
    """The column's name in the header."""
    kind: ColumnKind
    """The type of its values, inferred from the first block of rows."""
    values: NumbersOrNulls | None
    """The first values of a numeric column, up to 1,000, with null for a non-numeric value."""


class ColumnsAnswer(Presentable, ResponseModel):
    """The columns of a file."""

    columns: list[Column]
    """Every named column, in the file's order. It is empty if `sheet` was not set, and the header
    is invalid in the sheet that was chosen from several."""
    has_unnamed_index: bool
    """Whether there is an unnamed column of row names. Its name in `passthrough` is empty."""
    sheets: list[str]
    """All sheets of a workbook."""
    sheet: str | None
    """The sheet that was read."""
    header_row: int | None
    """The 1-based line or row number of the header."""
    target: Target | None
    """The description of the column that `target` names. Null without that option."""


def list_columns(
    options: ColumnsOptions, partitions: Sequence[InputPartition], on_data_read: Callable[[], None]
) -> ColumnsAnswer:
    """Lists a file's columns and their types, so that a target and features can be selected."""
    read_options = replace(options.to_file_read_options(), features=options.features)
    return ColumnsAnswer.model_validate(
        preview_columns(partitions[0].content, read_options, options.target)
    )


OPERATION = Operation(
    name="columns",
    summary=OPERATION_SUMMARIES["columns"],
    description=inspect.getdoc(list_columns) or "",
    json_request=None,
    upload_request=ColumnsOptions,
    response_model=ColumnsAnswer,
    execute=list_columns,
    example={},
    upload_example={"decimal": "."},
)
