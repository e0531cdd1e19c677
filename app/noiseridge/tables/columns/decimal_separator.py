"""Detect the decimal separator of a file from its first unambiguous numbers."""

from collections.abc import Sequence

import polars as pl

from noiseridge.core.costs import raise_if_cancelled
from noiseridge.refusals import InvalidInputError, quote_text
from noiseridge.tables.columns import numbers
from noiseridge.tables.formats.table import Table


def detect_separator_in_sample(table: Table, columns: Sequence[int]) -> str | None:
    """Return the separator that the first cells of `columns` use, or None if it is ambiguous."""
    if table.sheets:
        return None  # A workbook's sample includes stored numbers, which always have a point.
    samples = (table.samples[column] for column in columns)
    return numbers.infer_decimal_separator(
        cell for sample in samples if isinstance(sample, tuple) for cell in sample
    )


def detect_separator_in_table(table: Table, columns: Sequence[int]) -> str:
    """Return the separator of the first unambiguous numbers in `columns`, reading as far as needed.

    Raise an error if a value depends on the separator and nothing in the file determines it.
    """
    columns, row_offset = sorted(columns), 0
    first_ambiguous: tuple[int, int, str] | None = None  # Its column, row and text.
    has_point = False
    for load_block in table.iter_blocks(columns, columns) if columns else ():
        raise_if_cancelled()
        frame = load_block()
        for column, cells in zip(columns, frame, strict=True):
            if cells.dtype != pl.String:
                continue
            candidates = cells.filter(cells.str.contains(numbers.SEPARATOR_PATTERN))
            texts = candidates.unique(maintain_order=True).to_list()
            if separator := numbers.infer_decimal_separator(texts):
                return separator
            ambiguous = list(filter(numbers.is_number, texts))
            has_point = has_point or any("." in text for text in ambiguous)
            if ambiguous and first_ambiguous is None:
                row = row_offset + (cells.index_of(ambiguous[0]) or 0)
                first_ambiguous = column, row, ambiguous[0]
        row_offset += len(frame)
    if first_ambiguous is None:  # No number depends on the separator, but a label such as 0,5 may.
        return "." if table.defaults_to_decimal_point else ","
    if has_point and table.defaults_to_decimal_point:
        return "."
    column, row, text = first_ambiguous
    name, line = table.names[column].strip(), table.get_line_number(row)
    raise InvalidInputError(
        "ambiguous_number",
        f"Column {quote_text(name)}, {table.line_unit} {line}: "
        f"{quote_text(text.strip())} could have a decimal separator or a thousands "
        'separator, and no other cell determines which. Set `decimal` to "." or ",".',
        column=name,
        line=line,
        options=("decimal",),
    )
