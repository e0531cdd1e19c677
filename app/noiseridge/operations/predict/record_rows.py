"""Decode new rows that are JSON objects. Each is read on its own, whatever its batch holds."""

from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from typing import Any, override

import numpy as np
import polars as pl
lazy from scipy import sparse

from noiseridge.core.costs import raise_if_cancelled
from noiseridge.core.numerics.parallel import split_range
from noiseridge.operations.schemas.prepared_model import PreparedModel
from noiseridge.refusals import InvalidInputError, Note, format_names, quote_text
from noiseridge.tables.columns.notes import MAX_LISTED_COLUMN_COUNT
from noiseridge.tables.header import NameIndex
from noiseridge.tables.read_options import ReadOptions
from noiseridge.tables.records import Record, RecordParser, format_value
from noiseridge.tables.row_source import DecodedRows, RowSource, format_cells

# This bounds the Python lists of one block, and the time between two checks for cancellation.
_MAX_BLOCK_CELL_COUNT = 2**16


class RecordRows(RowSource):
    """The rows of `records`, which is not empty. An absent key is a missing value."""

    def __init__(
        self, records: Sequence[Record], model: PreparedModel, read_options: ReadOptions
    ) -> None:
        self._records, self._model, self._read_options = records, model, read_options
        self._percent_names: Collection[str] = ()

    @override
    def iter_blocks(self) -> Iterator[DecodedRows]:
        model = self._model
        records = [self._match_record(row, record) for row, record in enumerate(self._records)]
        # Records that are all far too short are incomplete, and must not cost the model's width.
        width = max(map(len, records)) + MAX_LISTED_COLUMN_COUNT
        if model.columns.fills is None and width < len(model.numeric_names):
            for rows in split_range(len(records), _MAX_BLOCK_CELL_COUNT // width):
                yield DecodedRows(_mark_absent_features(records[rows], model))
            return
        parser = RecordParser(model.columns, self._read_options, model.input_layout.typical_range)
        self._percent_names = parser.percent_names
        for rows in split_range(len(records), _MAX_BLOCK_CELL_COUNT // len(model.columns.inputs)):
            with self.locate_errors(rows.start):
                numbers = parser.parse_numbers(records[rows], model.numeric_names)
                codes = parser.parse_labels(records[rows], model.level_indices)
            yield DecodedRows(numbers, codes)

    @override
    def iter_text_frames(self, names: Sequence[str]) -> Iterator[pl.DataFrame]:
        def format_column(name: str) -> pl.Series:
            texts = [
                format_value(record[key], row, name)
                if (key := NameIndex(record).find_name(name)) is not None
                else None
                for row, record in enumerate(self._records)
            ]
            return pl.Series(texts, dtype=pl.String)

        with self.locate_errors(0):
            return iter([format_cells(map(format_column, names))])

    @override
    def finish_reading(self) -> list[Note]:
        names = list(self._percent_names)
        message = f"The values of {format_names(names)} have percentages: 12% was read as 0.12."
        return [Note("percent", message, columns=names)] if names else []

    def _match_record(self, row: int, record: Record) -> Record:
        """Return `record` with the model's spelling of its keys."""
        model, pointer = self._model, f"/data/records/{row}"
        if record.keys() >= model.input_names:
            return record
        raise_if_cancelled()
        record = add_model_names(record, model, pointer)
        if model.input_names.isdisjoint(record):
            message = (
                f"Row {row + 1:,} lacks all of the model's columns, which are "
                f"{format_names(model.columns.inputs)}."
            )
            raise InvalidInputError("unknown_column", message, pointer, line=row + 1)
        return record


def add_model_names(record: Record, model: PreparedModel, pointer: str) -> Record:
    """Return `record`, with each value also under the name of the input that its key matches.

    An exact key has priority, and the name of a target matches no input. `pointer` is for errors.
    """
    renamed, find_name = dict(record), model.input_index.find_name
    for key, value in record.items():
        if key in model.input_names or key in model.columns.targets:
            continue
        if (name := find_name(key)) is None:
            renamed = _expand_list(key, value, model, pointer) | renamed
        elif name not in renamed:
            renamed[name] = value
        elif name not in record:
            message = f"Two names match the column {quote_text(name)}. Remove {quote_text(key)}."
            raise InvalidInputError("duplicate_column", message, pointer, columns=(name,))
    return renamed


def _expand_list(key: str, value: Any, model: PreparedModel, pointer: str) -> dict[str, Any]:
    """Return the items of `value` by name, if the model was trained on a column `key` of lists."""
    find_name = model.input_index.find_name
    if not (first_name := find_name(f"{key}[0]")):
        return {}
    if not isinstance(value, list | tuple | np.ndarray):
        return {first_name: value}
    *names, next_name = (find_name(f"{key}[{index}]") for index in range(len(value) + 1))
    if next_name or not names[-1]:
        message = f"The list {quote_text(key)} has {len(value):,} items, unlike in training."
        raise InvalidInputError("not_a_feature", message, pointer, column=key)
    return {name: item for name, item in zip(names, value, strict=True) if name}


def _mark_absent_features(records: Sequence[Record], model: PreparedModel) -> Any:
    """Return a CSR matrix with NaN for the first numeric features that each of `records` lacks."""
    features, count = model.columns.features, MAX_LISTED_COLUMN_COUNT
    indices: list[int] = []
    for record in records:
        absent = (index for index, name in enumerate(features) if name not in record)
        indices += islice(filter(model.is_numeric.item, absent), count)
    entries = np.full(len(indices), np.nan), indices, range(0, len(indices) + 1, count)
    return sparse.csr_array(entries, (len(records), len(features)))
