"""List the names, kinds and first values of a file's columns, before they have roles."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from noiseridge.core.numerics.arrays import Vector
from noiseridge.limits import check_shape_limit
from noiseridge.refusals import InvalidInputError
from noiseridge.tables.columns import numbers
from noiseridge.tables.columns.categories import is_date_column
from noiseridge.tables.columns.decimal_separator import detect_separator_in_sample
from noiseridge.tables.columns.names import find_unnamed_indices, read_column_names
from noiseridge.tables.formats import TableInput, open_table
from noiseridge.tables.formats.table import ColumnKind, Table
from noiseridge.tables.read_options import ReadOptions
from noiseridge.tables.target import TargetDescription, describe_target

_MAX_ROW_COUNT = 1000
_MAX_CELL_COUNT = 200_000


@dataclass(frozen=True)
class ColumnPreview:
    """One column. For a numeric one, `values` has its first values, with NaN for invalid cells."""

    name: str
    kind: ColumnKind
    values: Vector | None


@dataclass(frozen=True)
class TablePreview:
    """The named columns of a table, and where in the file the table was found."""

    columns: list[ColumnPreview]
    has_unnamed_index: bool
    sheets: Sequence[str]
    sheet: str | None
    header_row: int | None
    target: TargetDescription | None


def preview_columns(
    content: TableInput, read_options: ReadOptions, target: str | None
) -> TablePreview:
    """Return a preview of the first block of `content`, and a description of all of `target`."""
    targets = [] if target is None else [target]
    read_options = replace(
        read_options, targets=targets, verbatim_labels=not isinstance(content, Path)
    )
    table = open_table(content, read_options)
    if not isinstance(table, Table):
        raise InvalidInputError(
            "unsupported_format", "The file is svmlight, which has no named columns."
        )
    try:
        names = read_column_names(table, read_options)
    except InvalidInputError:
        if len(table.sheets) < 2 or read_options.sheet is not None:
            raise
        return TablePreview([], False, table.sheets, table.sheet, table.header_line, None)
    check_shape_limit(0, len(names))
    named_columns = [column for column, name in enumerate(names) if name]
    readable_columns = [
        column for column in named_columns if table.samples[column] not in ("date", "other")
    ]
    cells = _read_first_block(table, readable_columns)
    row_count = min(_MAX_ROW_COUNT, _MAX_CELL_COUNT // max(len(names), 1))
    text_counts = {
        column: _count_distinct_texts(series, row_count)
        for column, series in cells.items()
        if series.dtype == pl.String
    }
    separator = (
        read_options.decimal
        or detect_separator_in_sample(table, readable_columns)
        or numbers.infer_decimal_separator(
            text for texts, _ in text_counts.values() for text in texts
        )
        or "."
    )
    numeric_markers = numbers.parse_numeric_markers(read_options.missing_values)

    def describe_column(column: int) -> ColumnPreview:
        name, sample = names[column], table.samples[column]
        if column not in cells:
            return ColumnPreview(name, sample if isinstance(sample, str) else "number", None)
        first_cells = cells[column].head(row_count)
        if column in text_counts:
            texts, counts = text_counts[column]
            if not numbers.is_numeric_column(texts, counts):
                return ColumnPreview(name, "date" if is_date_column(texts) else "text", None)
            markers = read_options.get_missing_markers()
            values, _ = numbers.parse_numbers(first_cells, lambda: separator, markers)
        else:
            values = first_cells.cast(pl.Float64).to_numpy()
        is_valid = np.isfinite(values) & ~np.isin(values, numeric_markers)
        return ColumnPreview(name, "number", np.where(is_valid, values, np.nan))

    previews = list(map(describe_column, named_columns))
    description = None
    if target is not None:
        # The other columns may be what determines the decimal separator.
        description = describe_target(
            content, table, replace(read_options, decimal=separator), target
        )
    has_index = any(table.has_values(column) for column in find_unnamed_indices(table, names))
    return TablePreview(
        previews, has_index, table.sheets, table.sheet, table.header_line, description
    )


def _read_first_block(table: Table, columns: list[int]) -> dict[int, pl.Series]:
    """Return the first block of each of `columns`, or an empty dict if there are no rows."""
    if not columns:
        return {}
    # Only a workbook can tell, without parsing text, which of its cells are numbers.
    numeric_columns = columns if table.sheets else ()
    load_block = next(table.iter_blocks(columns, numeric_columns), None)
    return dict(zip(columns, load_block(), strict=True)) if load_block else {}


def _count_distinct_texts(cells: pl.Series, max_count: int) -> tuple[list[str], list[int]]:
    """Return the first `max_count` distinct nonempty texts in `cells`, and their frequencies."""
    nonempty = cells.filter(cells.str.strip_chars() != "").alias("cell")
    counts = nonempty.to_frame().group_by("cell", maintain_order=True).len().head(max_count)
    return [cell.strip() for cell in counts["cell"]], counts["len"].to_list()
