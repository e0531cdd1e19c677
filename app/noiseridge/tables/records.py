"""Parse the values of JSON objects by the rules of a file's cells, each object as its own file."""

import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from functools import partial
from itertools import compress
from numbers import Real
from types import NoneType
from typing import Any

import numpy as np
import polars as pl

from noiseridge.core.data.typical_range import TypicalRange
from noiseridge.core.numerics.arrays import Indices, Mask, Matrix
from noiseridge.refusals import quote_text
from noiseridge.source import Columns
from noiseridge.tables.columns import numbers
from noiseridge.tables.columns.categories import normalize_label
from noiseridge.tables.columns.encoding import LevelIndices
from noiseridge.tables.columns.labels import parse_labels
from noiseridge.tables.fork_safety import claim_polars_pool
from noiseridge.tables.model_rules import find_unit_conflict
from noiseridge.tables.read_options import ReadOptions
from noiseridge.tables.row_source import MISSING_CODE, RowError

type Record = Mapping[str, Any]

_NUMBER_TYPES = (Real, Decimal, np.bool_, NoneType)
_SURROGATE = re.compile("[\ud800-\udfff]")


class RecordParser:
    """A parser of records whose keys are the names in `columns`. It raises `RowError`.

    `read_options` is from `build_read_options`, and `typical_range` is that of the numeric inputs.
    `percent_names` collects the columns in which a percentage was read.
    """

    def __init__(
        self, columns: Columns, read_options: ReadOptions, typical_range: TypicalRange
    ) -> None:
        self._columns, self._read_options, self._range = columns, read_options, typical_range
        self.percent_names: dict[str, None] = {}

    def parse_numbers(self, records: Sequence[Record], names: Sequence[str]) -> Matrix:
        """Return the values of the numeric inputs `names`, with NaN for a missing one."""
        flat_cells = [record.get(name) for record in records for name in names]
        cells = np.fromiter(flat_cells, object).reshape(len(records), len(names))
        symbols = np.zeros(cells.shape, np.uint16)
        types = set(map(type, flat_cells))
        if text_types := {kind for kind in types if not issubclass(kind, _NUMBER_TYPES)}:
            is_text = np.fromiter(map(text_types.__contains__, map(type, flat_cells)), bool)
            self._parse_texts(cells, is_text.reshape(cells.shape), names, symbols)
        try:
            values = cells.astype(float)
        except OverflowError:  # A Decimal becomes infinite, which is rejected with its position.
            widen = np.frompyfunc(lambda cell: Decimal(cell) if type(cell) is int else cell, 1, 1)
            values = widen(cells).astype(float)
        if text_types or self._columns.units:
            self._check_units(values, symbols, names)
        return values

    def parse_labels(
        self, records: Sequence[Record], levels: Mapping[str, LevelIndices]
    ) -> Indices:
        """Return the codes of the categorical inputs, whose `levels` are given by name."""
        codes = np.empty((len(levels), len(records)), np.int32)
        separator = self._read_options.decimal or self._columns.decimal or "."
        for column_codes, (name, indices) in zip(codes, levels.items(), strict=True):
            texts = [
                format_value(record.get(name), row, name) for row, record in enumerate(records)
            ]
            exact_codes = [MISSING_CODE if text is None else indices.get(text) for text in texts]
            if None in exact_codes or self._read_options.missing_values:
                claim_polars_pool()
                cells = pl.Series(texts, dtype=pl.String)
                labels = parse_labels(
                    cells, self._read_options, lambda: separator, model_levels=indices
                )
                column_codes[:] = indices.encode_labels(labels, missing_code=MISSING_CODE)
            else:
                column_codes[:] = np.array(exact_codes)
        return codes.T

    def _parse_texts(
        self, cells: np.ndarray, is_text: Mask, names: Sequence[str], symbols: Indices
    ) -> None:
        """Replace the `cells` where `is_text` by numbers, and set their entries of `symbols`."""
        claim_polars_pool()
        rows, columns = (indices.tolist() for indices in np.nonzero(is_text))
        texts = map(format_value, cells[is_text], rows, [names[i] for i in columns], strict=True)
        cells[is_text] = np.fromiter(texts, object)
        separators = np.full((len(cells), 1), self._read_options.decimal or ".")
        if not self._read_options.decimal:
            had_comma = self._columns.decimal == ","  # In training, "1.500" was 1500.
            pairs = zip(rows, cells[is_text], strict=True)
            for row in sorted({row for row, text in pairs if had_comma or "," in text}):
                row_texts = dict(compress(zip(names, cells[row], strict=True), is_text[row]))
                separators[row] = _find_separator(row_texts, row, had_comma)
        for separator in set(separators[rows, 0].tolist()):
            is_selected = is_text & (separators == separator)
            values, symbols[is_selected] = numbers.parse_numbers(
                pl.Series(cells[is_selected].tolist()),
                partial(str, separator),
                self._read_options.get_missing_markers(),
            )
            if np.isinf(values).any():
                row, column = np.argwhere(is_selected)[np.isinf(values).argmax()].tolist()
                raise _make_not_a_number_error(cells[row, column], row, names[column])
            cells[is_selected] = values

    def _check_units(self, values: Matrix, symbols: Indices, names: Sequence[str]) -> None:
        """Reject a value whose unit contradicts training. `symbols` has code points, or 0."""
        units = [self._columns.units.get(name) for name in names]
        has_symbol = symbols > numbers.BOOLEAN_FORMAT
        is_suspect = has_symbol | [unit == "%" for unit in units]
        markers = numbers.parse_numeric_markers(self._read_options.missing_values)
        is_suspect &= np.isfinite(values) & ~np.isin(values, markers)
        for row, column in np.argwhere(is_suspect).tolist():
            unit = chr(symbols[row, column]) if has_symbol[row, column] else None
            value = float(values[row, column])
            if reason := find_unit_conflict(units[column], unit, value, value, self._range, column):
                raise RowError(row, "unit_differs", f"The value {reason}", names[column])
            if unit == "%":
                self.percent_names[names[column]] = None


def format_value(value: object, row: int, name: str) -> str | None:
    """Return the text of the `value` that the record with index `row` has for `name`."""
    if value is None or (type(value) is str and value.isascii()):
        return value
    if isinstance(value, Mapping | list | tuple | np.ndarray):
        raise RowError(row, "not_a_feature", "The value must be a number or text.", name)
    if _SURROGATE.search(text := normalize_label(value)):
        raise RowError(row, "invalid_data", "The text is not valid Unicode. Correct it.", name)
    return text


def _find_separator(texts: Mapping[str, str], row: int, had_comma: bool) -> str:
    """Return the decimal separator of one record, whose numeric `texts` are given by name."""
    if separator := numbers.infer_decimal_separator(texts.values()):
        return separator
    for name, text in texts.items():
        if numbers.is_number(text) and ("," in text or (had_comma and "." in text)):
            reason = (
                f"{quote_text(text)} could have a decimal separator or a thousands separator. "
                'Set `decimal` to "." or ",".'
            )
            raise RowError(row, "ambiguous_number", reason, name, ("decimal",))
    return "."


def _make_not_a_number_error(text: str, row: int, name: str) -> RowError:
    hint, option = "list it in `missing_values`", "missing_values"
    if len(numbers.find_valid_separators(text)) == 1:
        hint, option = "set `decimal` to its decimal separator", "decimal"
    reason = f"{quote_text(text)} is not a number. Correct the value, or {hint}."
    return RowError(row, "not_a_number", reason, name, (option,))
