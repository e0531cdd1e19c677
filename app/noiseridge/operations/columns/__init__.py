"""The `columns` operation: a preview of a file's columns, for clients with a column selector."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from noiseridge.limits import check_shape_limit
from noiseridge.operations import OPERATION_SUMMARIES
from noiseridge.operations.columns.schemas import Column, ColumnsAnswer, ColumnsOptions
from noiseridge.operations.columns.target import describe_target
from noiseridge.operations.operation import Operation
from noiseridge.refusals import InvalidInputError
from noiseridge.tables.columns import numbers
from noiseridge.tables.columns.categories import is_date_column
from noiseridge.tables.columns.decimal_separator import detect_separator_in_sample
from noiseridge.tables.columns.names import find_unnamed_indices, read_column_names
from noiseridge.tables.formats import TableInput, open_table
from noiseridge.tables.formats.table import Table
from noiseridge.tables.read_options import ReadOptions
from noiseridge.tables.source import InputPartition

_MAX_ROW_COUNT = 1000
_MAX_CELL_COUNT = 200_000


def list_columns(
    options: ColumnsOptions, partitions: Sequence[InputPartition], on_data_read: Callable[[], None]
) -> ColumnsAnswer:
    """Lists a file's columns and their types, so that a target and features can be selected."""
    targets = [] if options.target is None else [options.target]
    read_options = replace(
        options.to_file_read_options(), features=options.features, targets=targets
    )
    return preview_columns(partitions[0].content, read_options)


def preview_columns(content: TableInput, read_options: ReadOptions) -> ColumnsAnswer:
    """Return a preview of the first block of `content`, and a description of any target."""
    read_options = replace(read_options, verbatim_labels=not isinstance(content, Path))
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
        names = []  # The client needs the sheets, to choose another.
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

    def describe_column(column: int) -> Column:
        name, sample = names[column], table.samples[column]
        if column not in cells:
            return Column(
                name=name, kind=sample if isinstance(sample, str) else "number", values=None
            )
        first_cells = cells[column].head(row_count)
        if column in text_counts:
            texts, counts = text_counts[column]
            if not numbers.is_numeric_column(texts, counts):
                return Column(
                    name=name, kind="date" if is_date_column(texts) else "text", values=None
                )
            markers = read_options.get_missing_markers()
            values, _ = numbers.parse_numbers(first_cells, lambda: separator, markers)
        else:
            values = first_cells.cast(pl.Float64).to_numpy()
        is_valid = np.isfinite(values) & ~np.isin(values, numeric_markers)
        return Column(name=name, kind="number", values=np.where(is_valid, values, np.nan))

    # The other columns may be what determines the target's decimal separator.
    target_options = replace(read_options, decimal=separator)
    return ColumnsAnswer(
        columns=list(map(describe_column, named_columns)),
        has_unnamed_index=any(map(table.has_values, find_unnamed_indices(table, names))),
        sheets=list(table.sheets),
        sheet=table.sheet,
        header_row=table.header_line,
        target=describe_target(content, table, target_options)
        if names and read_options.targets
        else None,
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
