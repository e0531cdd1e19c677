"""Convert a list of JSON objects to a table, whose cells are then read like those of a file."""

import math
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from types import NoneType
from typing import Any

import pyarrow as pa

from noiseridge.limits import check_decoding_limit
from noiseridge.refusals import InvalidInputError, quote_text
from noiseridge.tables.columns.categories import normalize_label
from noiseridge.tables.formats.workbook import format_without_separator
from noiseridge.tables.header import casefold_name

# An Arrow array's own objects cost as much time and memory as this many cells.
_CELLS_PER_COLUMN = 200
_CONVERSION_ERRORS = (pa.ArrowException, OverflowError, TypeError, UnicodeError)


def convert_records(records: Sequence[Mapping[str, Any]], numeric: Collection[str]) -> pa.Table:
    """Return a column for each key of any of the `records`. An absent key is a missing value.

    `numeric` names the columns that will be parsed as numbers, in any letter case.
    """
    names = list(dict.fromkeys(chain.from_iterable(records)))
    cell_count = (len(records) + _CELLS_PER_COLUMN) * len(names)
    check_decoding_limit(cell_count)
    numeric_keys = set(map(casefold_name, numeric))
    arrays = [
        _convert_column(
            name, [row.get(name) for row in records], casefold_name(name) in numeric_keys
        )
        for name in names
    ]
    return pa.table(arrays, names)


def _convert_column(name: str, values: list[Any], is_numeric: bool) -> pa.Array:
    """Return `values` with their common type, or as text if they have none."""
    types = set(map(type, values)) - {NoneType}
    if any(issubclass(value_type, Mapping | list | tuple) for value_type in types):
        return _convert_nested_column(values)
    # Arrow would convert a boolean among floats to a number, and so lose its label.
    if len(types) == 1 or bool not in types:
        with suppress(*_CONVERSION_ERRORS):
            return pa.array(values)
    try:
        return pa.array([format_cell(value, is_numeric) for value in values], pa.string())
    except UnicodeError:
        message = f"Column {quote_text(name)} has text that is not valid Unicode. Correct it."
        raise InvalidInputError("invalid_data", message, "/data/records", columns=(name,)) from None


def _convert_nested_column(values: list[Any]) -> pa.Array:
    """Return lists of numbers as such, and other nested `values` as a type that no model reads.

    Arrow's own inference would give every object a field for each key of all the objects.
    """
    with suppress(*_CONVERSION_ERRORS):
        return pa.array(values, pa.list_(pa.float64()))
    return pa.nulls(len(values), pa.struct([]))


def format_cell(value: object, is_numeric: bool) -> str | None:
    """Return the text of `value`, in a column of mixed types.

    If the column `is_numeric`, a float's text has the same value under either decimal separator.
    """
    if value is None:
        return None
    if isinstance(value, float) and is_numeric and math.isfinite(value):
        return format_without_separator(float(value))
    return normalize_label(value)
