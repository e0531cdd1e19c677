"""The options and the response of `columns`."""

from noiseridge.operations.schemas.arrays import NumbersOrNulls
from noiseridge.operations.schemas.base import Names, ResponseModel
from noiseridge.operations.schemas.methods import Presentable
from noiseridge.operations.schemas.stored_model import FamilyName
from noiseridge.operations.schemas.upload import FileOptions
from noiseridge.tables.formats.table import ColumnKind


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
