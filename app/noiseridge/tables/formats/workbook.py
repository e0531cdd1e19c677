"""The reader for xlsx workbooks."""

import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple
from zipfile import ZipFile

import fastexcel
import numpy as np
import polars as pl

from noiseridge.core.numerics.arrays import Indices, Mask
from noiseridge.refusals import InvalidInputError, format_names, quote_text
from noiseridge.tables.formats.table import (
    SAMPLE_ROW_COUNT,
    BlockLoader,
    Table,
    translate_decoder_errors,
)
from noiseridge.tables.formats.workbook_xml import (
    FRACTION,
    MERGED,
    UNCALCULATED,
    check_workbook_size,
    find_marked_cells,
)
from noiseridge.tables.header import (
    casefold_name,
    find_header,
    find_modal_width,
    generate_column_names,
    to_name_key,
)
from noiseridge.tables.read_options import ReadOptions

# Maps fastexcel's names of cell errors to Excel's. The others are regular: "Ref" is "#REF!".
_EXCEL_ERROR_VALUES = {"NA": "#N/A", "Div0": "#DIV/0!", "Name": "#NAME?"}
_NUMERIC_CELL = re.compile(r"[-\d.,eE]*\d")
# A sheet with fewer numeric cells than this, or with one column, probably holds documentation.
_MIN_NUMERIC_CELL_COUNT = 4


class _Sheet(NamedTuple):
    """A sheet with every cell as text. `header_index` is a row of `text`, or -1 for no header."""

    name: str
    text: pl.DataFrame
    header_index: int


class WorkbookTable(Table):
    """One sheet, held in memory twice: every cell as text, and the numeric cells as floats."""

    def __init__(self, path: Path, read_options: ReadOptions) -> None:
        with translate_decoder_errors("an xlsx workbook"), ZipFile(path) as archive:
            check_workbook_size(archive)
            workbook = fastexcel.read_excel(path.read_bytes())
            self.sheets = workbook.sheet_names
            self.sheet, text, header_index = _choose_sheet(workbook, read_options)
            if text.is_empty() or header_index >= len(text):
                location = f" from row {header_index + 1} on" if read_options.header_row else ""
                message = f"The sheet {quote_text(self.sheet)} is empty{location}."
                raise InvalidInputError("empty_file", message)
            numbers = _read_numeric_cells(workbook, self.sheet)
            marks = find_marked_cells(archive, self.sheet, text.shape, header_index)
            text, numbers = _replace_invalid_cells(text, numbers, marks)
        if header_index >= 0:
            self.header_line = header_index + 1
            self.names = [cell or "" for cell in text.row(header_index)]
        else:
            self.names = generate_column_names(text.width)
        is_kept = _find_nonempty_rows(text).to_numpy()
        if read_options.is_prediction:  # Keep every row up to the last nonempty one.
            is_kept = np.logical_or.accumulate(is_kept[::-1])[::-1]
        self._row_indices = np.flatnonzero(is_kept & (np.arange(len(text)) > header_index))
        self._text, self._numbers = text[self._row_indices], numbers[self._row_indices]
        self._unit_masks: list[dict[str, Mask]] = [{} for _ in self.names]
        for (column, mark), mask in marks.items():
            if mark not in (MERGED, UNCALCULATED):
                self._unit_masks[column][mark] = mask[self._row_indices]
        self.estimated_row_count = len(self._row_indices)
        self.samples = [tuple(cells[:SAMPLE_ROW_COUNT].fill_null("")) for cells in self._text]

    def iter_blocks(
        self, columns: Sequence[int], numbers: Collection[int] = (), decimal: str | None = None
    ) -> Iterator[BlockLoader]:
        numeric_columns = set(numbers)
        yield lambda: pl.DataFrame(
            [self._build_column(column, is_numeric=column in numeric_columns) for column in columns]
        )

    def get_line_number(self, row_index: int) -> int:
        return int(self._row_indices[row_index]) + 1

    def _build_column(self, column_index: int, *, is_numeric: bool) -> pl.Series:
        """Return the column as floats if all of its cells are plain numbers, and else as text.

        fastexcel rounds a number that it converts to text, so numeric cells are formatted here,
        with their unit as in a CSV export. `is_numeric` means that the caller will parse the text
        as numbers. A label has no currency sign, since only a whole number format would place it.
        """
        text = self._text.to_series(column_index)
        numbers = self._numbers.to_series(column_index)
        if (is_boolean := text.is_in(["true", "false"]).fill_null(False)).any():
            numbers = numbers.set(is_boolean, None)
        unit_masks = self._unit_masks[column_index]
        if not unit_masks and numbers.null_count() == text.null_count():
            return numbers
        symbols = np.full(len(text), "")
        for unit, mask in unit_masks.items():
            symbols[mask] = "%" if unit == FRACTION else unit if is_numeric or unit == "%" else ""
        exponents = 2 * unit_masks.get(FRACTION, np.zeros(len(text), bool))
        digits = format_numbers(numbers, exponents, allow_separator=not is_numeric)
        return (digits + pl.Series(symbols, dtype=pl.String)).fill_null(text).alias(text.name)


def format_numbers(numbers: pl.Series, exponents: Indices, *, allow_separator: bool) -> pl.Series:
    """Return the text of `numbers` times 10 to the `exponents`, with no rounding error.

    Without `allow_separator`, 1.234 is "1234e-3", which is the same under either decimal separator.
    """
    parts = numbers.cast(pl.String).str.extract_groups(r"^(-?\d+)\.?(\d*)e?(.*)$")
    integer, fraction, exponent = parts.struct.unnest()
    exponent = exponent.cast(pl.Int64, strict=False).fill_null(0) - fraction.str.len_bytes()
    digits = (integer + fraction).str.replace(r"^(-?)0+(\d)", "${1}${2}")
    scientific = digits + "e" + (exponent + pl.Series(exponents)).cast(pl.String)
    plain = scientific.cast(pl.Float64).cast(pl.String).str.strip_suffix(".0")
    if allow_separator:
        return plain
    return scientific.zip_with(plain.str.contains(".", literal=True), plain)


def _choose_sheet(workbook: fastexcel.ExcelReader, read_options: ReadOptions) -> _Sheet:
    """Return the sheet that `read_options` names, or else the first with the highest score."""
    names = workbook.sheet_names
    if read_options.sheet is not None:
        names = [name for name in names if casefold_name(name) == casefold_name(read_options.sheet)]
    if not names:
        message = (
            f"There is no sheet {quote_text(read_options.sheet)}. "
            f"Set `sheet` to one of {format_names(workbook.sheet_names)}."
        )
        raise InvalidInputError("unknown_sheet", message, "/sheet", options=("sheet",))
    requested_name_count = len(set(map(to_name_key, read_options.get_column_names())))
    candidates = []
    for name in names:
        candidates.append(_score_sheet(workbook, name, read_options))
        if candidates[-1][0] == (requested_name_count, True, True, True):
            break
    return max(candidates, key=lambda candidate: candidate[0])[1]


def _score_sheet(
    workbook: fastexcel.ExcelReader, name: str, read_options: ReadOptions
) -> tuple[tuple[int, ...], _Sheet]:
    """Load the sheet `name` and locate its header. Return its score and its content."""
    excel_sheet = _load_sheet(workbook, name, "string")
    text = _read_text_cells(excel_sheet)
    skipped_row_count = max((read_options.header_row or 0) - 1, 0)
    rows = text.slice(skipped_row_count, SAMPLE_ROW_COUNT).fill_null("").rows()
    header_index, match_count = find_header(
        rows[:1] if read_options.header_row else rows, read_options.get_column_names()
    )
    if read_options.header_row is not None:
        header_index = read_options.header_row - 1
    numeric_count = sum(bool(_NUMERIC_CELL.fullmatch(cell)) for row in rows for cell in row)
    is_numeric_table = find_modal_width(rows) > 1 and numeric_count >= _MIN_NUMERIC_CELL_COUNT
    # This is the evidence that the sheet holds the table, in decreasing order of importance.
    score = (match_count, is_numeric_table, len(rows) > 1, excel_sheet.visible == "visible")
    return score, _Sheet(name, text, header_index)


def _load_sheet(
    workbook: fastexcel.ExcelReader, name: str, dtype: fastexcel.DType
) -> fastexcel.ExcelSheet:
    return workbook.load_sheet(name, header_row=None, skip_rows=0, dtypes=dtype)


def _read_text_cells(sheet: fastexcel.ExcelSheet) -> pl.DataFrame:
    """Return every cell as stripped text, or as null if it is empty.

    fastexcel converts error values such as #DIV/0! to null, so they are restored here.
    """
    if not sheet.width:
        return pl.DataFrame()
    batch, cell_errors = sheet.to_arrow_with_errors()
    columns = pl.DataFrame(batch).select(pl.all().str.strip_chars().replace("", None)).get_columns()
    errors_by_column: dict[int, dict[int, str]] = {}
    for error in cell_errors.errors if cell_errors else []:
        row_index, column_index = error.offset_position
        error_name = re.findall(r"\w+", error.detail)[-1]
        error_value = _EXCEL_ERROR_VALUES.get(error_name, f"#{error_name.upper()}!")
        errors_by_column.setdefault(column_index, {})[row_index] = error_value
    for column_index, errors_by_row in errors_by_column.items():
        columns[column_index].scatter(list(errors_by_row), list(errors_by_row.values()))
    return pl.DataFrame(columns)


def _read_numeric_cells(workbook: fastexcel.ExcelReader, sheet_name: str) -> pl.DataFrame:
    """Return the cells that are stored as numbers or booleans as floats, and the others as null.

    fastexcel also converts text such as "007" to a float, but not to a boolean. A second read, as
    booleans, therefore identifies the text cells.
    """
    floats = _load_sheet(workbook, sheet_name, "float").to_polars()
    booleans = _load_sheet(workbook, sheet_name, "boolean").to_polars()
    pairs = zip(floats, booleans, strict=True)
    return pl.DataFrame([values.set(flags.is_null(), None) for values, flags in pairs])


def _find_nonempty_rows(text: pl.DataFrame) -> pl.Series:
    """Return a mask of the rows of `text` that have at least one non-null cell."""
    return text.select(pl.any_horizontal(pl.all().is_not_null())).to_series()


def _replace_invalid_cells(
    text: pl.DataFrame, numbers: pl.DataFrame, marks: dict[tuple[int, str], Mask]
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return `text` with the error values among `marks`, and `numbers` with null in their place."""
    text_columns, number_columns = text.get_columns(), numbers.get_columns()
    is_nonempty_row = _find_nonempty_rows(text)
    for (column_index, mark), row_mask in marks.items():
        mask = pl.Series(row_mask)
        if mark == MERGED:  # The first cell of a merged range keeps its value.
            mask = mask & text_columns[column_index].is_null() & is_nonempty_row
        if mark in (MERGED, UNCALCULATED):
            text_columns[column_index] = text_columns[column_index].set(mask, mark)
            number_columns[column_index] = number_columns[column_index].set(mask, None)
    return pl.DataFrame(text_columns), pl.DataFrame(number_columns)
