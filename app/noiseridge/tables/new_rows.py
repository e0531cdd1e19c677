"""Decode the new rows of a file or a data frame. No row is removed."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import override

import numpy as np
import polars as pl

from noiseridge.core.costs import raise_if_cancelled
from noiseridge.core.data.typical_range import TypicalRange
from noiseridge.refusals import InvalidInputError, Note, format_names, quote_text
from noiseridge.source import Columns
from noiseridge.tables.columns.cells import ParsedBlock
from noiseridge.tables.columns.encoding import LevelIndices
from noiseridge.tables.columns.inference import should_stop_scan
from noiseridge.tables.columns.names import ColumnResolver
from noiseridge.tables.columns.notes import make_parsing_notes
from noiseridge.tables.columns.statistics import ColumnStatistics
from noiseridge.tables.columns.validation import PLACEHOLDER_MESSAGES, ColumnValidator
from noiseridge.tables.formats.table import Table
from noiseridge.tables.header import casefold_name
from noiseridge.tables.model_rules import check_units
from noiseridge.tables.read_options import DEFAULT_MISSING_MARKERS, ReadOptions
from noiseridge.tables.reader import TableReader
from noiseridge.tables.row_source import (
    MISSING_CODE,
    DecodedRows,
    RowPosition,
    RowSource,
    format_cells,
)


class TableRows(RowSource):
    """The rows of a table, whose `read_options` is from `build_read_options`.

    `levels` has each categorical input in order, and `numeric_range` each other input.
    """

    def __init__(
        self,
        table: Table,
        read_options: ReadOptions,
        columns: Columns,
        levels: Mapping[str, LevelIndices],
        numeric_range: TypicalRange,
    ) -> None:
        table.categorical_columns = ()  # The model decides which columns are categorical.
        if columns.decimal == ",":
            table.defaults_to_decimal_point = False  # In training, "1.500" was 1500.
        self._table, self._read_options, self._columns = table, read_options, columns
        self._levels, self._numeric_range = levels, numeric_range
        self._notes: list[Note] = []
        self._reader = _open_reader(table, read_options, columns, levels, self._notes)
        self._statistics = ColumnStatistics.create_empty(len(self._reader.roles.numeric))
        self._absolute_sums = np.zeros(len(columns.inputs) - len(levels))

    @override
    def iter_blocks(self) -> Iterator[DecodedRows]:
        roles = self._reader.roles
        table_names = dict(zip(self._columns.inputs, roles.get_names(roles.features), strict=True))

        def decode_block(block: ParsedBlock) -> DecodedRows:
            codes = [
                indices.encode_labels(block.labels[table_names[name]], missing_code=MISSING_CODE)
                for name, indices in self._levels.items()
            ]
            return DecodedRows(block.values, np.transpose(codes) if codes else None)

        blocks = self._reader.map_blocks(
            lambda block, statistics: (decode_block(block), statistics)
        )
        for decoded, block_statistics in blocks:
            _discard_valid_levels(block_statistics)
            self._statistics.append_rows(block_statistics)
            if should_stop_scan(roles, self._statistics):
                return
            if "%" in self._columns.units.values():
                with np.errstate(over="ignore"):
                    self._absolute_sums += np.nansum(np.abs(decoded.numbers), axis=0)
            yield decoded

    @override
    def iter_text_frames(self, names: Sequence[str]) -> Iterator[pl.DataFrame]:
        resolver = ColumnResolver(self._reader.roles.names, self._table)
        columns = list(map(resolver.resolve_passthrough_column, names))
        sorted_columns = sorted(set(columns))

        def iter_frames() -> Iterator[pl.DataFrame]:
            for load_block in self._table.iter_blocks(sorted_columns):
                raise_if_cancelled()
                if len(frame := load_block()):
                    yield format_cells(frame[:, sorted_columns.index(column)] for column in columns)

        return iter_frames()

    @override
    def locate_row(self, row: int) -> RowPosition:
        line = self._table.get_line_number(row)
        return RowPosition(f"{self._table.line_unit} {line}", line)

    @override
    def finish_reading(self) -> list[Note]:
        roles, statistics = self._reader.roles, self._statistics
        ColumnValidator(roles, self._read_options, statistics, self.locate_row).check_cells()
        check_units(roles, statistics, self._absolute_sums, self._columns, self._numeric_range)
        statistics.dropped_row_count = 0  # The model may impute them, so it reports missing values.
        return [*self._notes, *make_parsing_notes(roles, self._read_options, statistics)]


def build_read_options(
    columns: Columns, levels: Mapping[str, LevelIndices], file_options: ReadOptions
) -> ReadOptions:
    """Return `file_options` with the column roles and the missing-value markers of the model."""
    marker_levels = [
        text for known in levels.values() for text in known.keys() & DEFAULT_MISSING_MARKERS
    ]
    # A model from version 1 always has a `first_index`, so the feature names must confirm it.
    is_svmlight_model = columns.inputs[0] == f"x{columns.first_index}"
    return replace(
        file_options,
        features=columns.inputs,
        categorical=list(columns.categories),
        missing="drop",
        missing_values=[*columns.missing_values, *file_options.missing_values],
        not_missing=[*file_options.not_missing, *marker_levels],
        is_prediction=True,
        expects_svmlight=is_svmlight_model or file_options.first_index is not None,
    )


def _discard_valid_levels(statistics: ColumnStatistics) -> None:
    """Keep only the levels that are errors, because any number of levels may be new to a model."""
    statistics.training_levels = {}
    for name, levels in statistics.levels.items():
        statistics.levels[name] = {
            text: occurrence for text, occurrence in levels.items() if text in PLACEHOLDER_MESSAGES
        }


def _open_reader(
    table: Table,
    read_options: ReadOptions,
    columns: Columns,
    levels: Mapping[str, LevelIndices],
    notes: list[Note],
) -> TableReader:
    """Return a reader of `table`, or raise an error if its columns do not match the model's."""
    model_levels = [levels.get(name, ()) for name in columns.inputs]
    try:
        reader = TableReader(table, read_options, text_columns=(), model_levels=model_levels)
    except InvalidInputError as error:
        if error.code == "unknown_column":
            error.message = f"The model needs a column that the input lacks. {error}"
            error.pointer = None
        raise
    features = reader.roles.features
    for name in table.list_columns:
        if casefold_name(name) in map(casefold_name, columns.inputs):
            message = (
                f"Column {quote_text(name)} holds lists, but the model needs one value in each row."
            )
            raise InvalidInputError("not_a_feature", message, column=name)
    for expected, actual in zip(columns.inputs, reader.roles.get_names(features), strict=True):
        # A case-insensitive match must not substitute the target for a feature.
        if actual != expected and actual in columns.targets:
            raise InvalidInputError(
                "unknown_column",
                f"The model needs the column {quote_text(expected)}. "
                f"{quote_text(actual)} is its target.",
                columns=(expected,),
            )
    for name, item_columns in table.list_columns.items():
        if item_columns[0] in features and item_columns[-1] not in features:
            message = f"The lists in column {quote_text(name)} are longer than in training."
            raise InvalidInputError("not_a_feature", message, column=name)
    if read_options.header_row == 0 and len(table.names) > len(features):
        message = (
            f"The file has {len(table.names):,} columns and no header. The model read only "
            f"{format_names(columns.inputs)}, by position, so the column order must be the same "
            "as in training."
        )
        notes.append(Note("columns_by_position", message, columns=columns.inputs))
    return reader
