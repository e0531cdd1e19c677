"""A shortcut for a few records whose cells need no parsing, as when another service calls a model.

The table reader has a fixed cost for each column, which would be most of such a request's time.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, override

import numpy as np
import polars as pl

from noiseridge.core.numerics.arrays import Matrix
from noiseridge.operations.predict.array_rows import ArrayRows
from noiseridge.operations.schemas.prepared_model import PreparedModel
from noiseridge.refusals import InvalidInputError
from noiseridge.tables.new_rows import format_cells
from noiseridge.tables.read_options import ReadOptions

type Records = Sequence[Mapping[str, Any]]

# Indicators are expanded here, so larger inputs are left to the table reader.
_MAX_ELEMENT_COUNT = 2**17


class PlainRecords(ArrayRows):
    """Records that are already encoded as `x`."""

    def __init__(
        self, records: Records, x: Matrix, model: PreparedModel, read_options: ReadOptions
    ) -> None:
        super().__init__(x, None, model, read_options)
        self._records = records

    @staticmethod
    def from_records(
        records: Records,
        model: PreparedModel,
        read_options: ReadOptions,
        passthrough: Sequence[str],
    ) -> PlainRecords | None:
        """Return the encoded `records`, or None if any rule of the table reader could apply."""
        columns = model.columns
        has_cell_rules = columns.units or columns.missing_values or read_options.missing_values
        if has_cell_rules or len(records) * len(columns.features) > _MAX_ELEMENT_COUNT:
            return None
        if not _collect_types(records, model.numeric_names) <= {int, float, bool}:
            return None
        if not _collect_types(records, columns.boolean_columns) <= {bool}:
            return None
        if not _collect_types(records, [*columns.categories]) <= {str}:
            return None
        if not _collect_types(records, passthrough) <= {str, int}:
            return None
        if not all(str(record[name]).isprintable() for record in records for name in passthrough):
            return None  # A lone surrogate cannot be encoded.
        try:
            return PlainRecords(records, _encode_records(records, model), model, read_options)
        except KeyError, OverflowError:  # A level is new, or an integer exceeds float64.
            return None

    @override
    def iter_text_frames(self, names: Sequence[str]) -> Iterator[pl.DataFrame]:
        yield format_cells(pl.Series([str(row[name]) for row in self._records]) for name in names)

    @override
    def make_row_error(self, row: int, code: str, reason: str) -> InvalidInputError:
        return InvalidInputError(code, f"Row {row + 1}: {reason}", line=row + 1)


def _collect_types(records: Records, names: Sequence[str]) -> set[type]:
    return {type(record.get(name)) for record in records for name in names}


def _encode_records(records: Records, model: PreparedModel) -> Matrix:
    x = np.zeros((len(records), len(model.columns.features)))
    x[:, model.is_numeric] = [[record[name] for name in model.numeric_names] for record in records]
    for name, indicator_indices in model.indicator_indices.items():
        for row, record in enumerate(records):
            if (index := indicator_indices[record[name]]) is not None:
                x[row, index] = 1
    return x
