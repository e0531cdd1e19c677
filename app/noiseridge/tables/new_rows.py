"""Read new rows for prediction, with the encoding of a model's training rows. No row is removed."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, override

import numpy as np
import polars as pl

from noiseridge.core.costs import raise_if_cancelled
from noiseridge.core.data.typical_range import TypicalRange
from noiseridge.core.numerics.arrays import Mask
from noiseridge.core.numerics.parallel import split_range
from noiseridge.refusals import InvalidInputError, Note, format_names, quote_text
from noiseridge.source import Columns
from noiseridge.tables.columns.cells import ParsedBlock
from noiseridge.tables.columns.inference import should_stop_scan
from noiseridge.tables.columns.names import ColumnResolver
from noiseridge.tables.columns.notes import MAX_LISTED_COLUMN_COUNT, make_parsing_notes
from noiseridge.tables.columns.statistics import ColumnStatistics
from noiseridge.tables.columns.validation import PLACEHOLDER_MESSAGES, ColumnValidator, RowLocation
from noiseridge.tables.fork_safety import claim_polars_pool
from noiseridge.tables.formats.table import Table
from noiseridge.tables.header import casefold_name
from noiseridge.tables.model_rules import check_units
from noiseridge.tables.read_options import DEFAULT_MISSING_MARKERS, ReadOptions
from noiseridge.tables.reader import TableReader


class EncodedRows(NamedTuple):
    """Consecutive rows, as the features of a model.

    Attributes:
        x: A dense, sparse or coded matrix.
        is_dropped: The mask of the rows that get no prediction, or None if there are none.
        distant_names: The column name of each value that is outside its `TypicalRange`.
    """

    x: Any
    is_dropped: Mask | None
    distant_names: list[str]


class RowChunk(NamedTuple):
    """The indices of consecutive `rows`, and a function that encodes them on any thread."""

    rows: slice
    load_rows: Callable[[], EncodedRows]


class RowSource(ABC):
    """The new rows of one request."""

    @abstractmethod
    def iter_chunks(self, max_row_count: int) -> Iterator[RowChunk]:
        """Yield all rows in order, in chunks of at most `max_row_count` rows."""

    @abstractmethod
    def iter_text_frames(self, names: Sequence[str]) -> Iterator[pl.DataFrame]:
        """Return nonempty frames that hold the passthrough columns `names` of all rows, as text."""

    @abstractmethod
    def make_row_error(self, row: int, code: str, reason: str) -> InvalidInputError:
        """Return an error that gives the location of the row with index `row`, then `reason`."""

    @abstractmethod
    def finish_reading(self) -> list[Note]:
        """Return the notes, or raise an error that needs all rows, once every chunk is loaded."""


class TableRows(RowSource):
    """The rows of a table, whose `read_options` is from `build_read_options`.

    `numeric_range` has an entry for each of `columns.inputs` that is not categorical.
    """

    def __init__(
        self, table: Table, read_options: ReadOptions, columns: Columns, numeric_range: TypicalRange
    ) -> None:
        table.categorical_columns = ()  # The model decides which columns are categorical.
        if columns.decimal == ",":
            table.defaults_to_decimal_point = False  # In training, "1.500" was 1500.
        self._table, self._read_options, self._numeric_range = table, read_options, numeric_range
        self._notes: list[Note] = []
        self._reader = _open_reader(table, read_options, columns, self._notes)
        encoder = self._reader.create_encoder(replace(columns, targets=()))
        self._encoder = replace(encoder, is_coded=True)
        self._numeric_names = [name for name in columns.inputs if name not in columns.categories]
        self._statistics, self._unseen_counts = ColumnStatistics(), Counter[str]()
        self._absolute_sums = np.zeros(len(self._numeric_names))
        self._is_boolean = np.isin(self._numeric_names, columns.boolean_columns)

    @override
    def iter_chunks(self, max_row_count: int) -> Iterator[RowChunk]:
        blocks = self._reader.map_blocks(
            lambda block, statistics: (block, statistics, self._encoder.count_unseen_levels(block))
        )
        for block, block_statistics, unseen_counts in blocks:
            row_offset = self._statistics.row_count
            _discard_valid_levels(block_statistics)
            self._statistics.append_rows(block_statistics)
            self._unseen_counts += unseen_counts
            if should_stop_scan(self._reader.roles, self._statistics):
                return
            self._check_booleans(block, row_offset)
            if "%" in self._encoder.columns.units.values():
                with np.errstate(over="ignore"):
                    self._absolute_sums += np.nansum(np.abs(block.values), axis=0)
            for rows in split_range(len(block.values), max_row_count):
                input_rows = slice(row_offset + rows.start, row_offset + rows.stop)
                yield RowChunk(input_rows, partial(self._encode_rows, block, rows))

    @override
    def iter_text_frames(self, names: Sequence[str]) -> Iterator[pl.DataFrame]:
        columns = list(map(self._resolve_passthrough_column, names))
        sorted_columns = sorted(set(columns))

        def iter_frames() -> Iterator[pl.DataFrame]:
            for load_block in self._table.iter_blocks(sorted_columns):
                raise_if_cancelled()
                if len(frame := load_block()):
                    yield format_cells(frame[:, sorted_columns.index(column)] for column in columns)

        return iter_frames()

    @override
    def make_row_error(self, row: int, code: str, reason: str) -> InvalidInputError:
        location = self._locate_row(row)
        message = f"{location.line_unit.capitalize()} {location.line}: {reason}"
        return InvalidInputError(code, message, line=location.line)

    @override
    def finish_reading(self) -> list[Note]:
        roles, read_options, statistics = self._reader.roles, self._read_options, self._statistics
        validator = ColumnValidator(roles, read_options, statistics, self._locate_row)
        validator.check_cells()
        check_units(
            roles, statistics, self._absolute_sums, self._encoder.columns, self._numeric_range
        )
        validator.check_missing_values(
            'Set `missing` to "drop" to give those rows no prediction, or train with "fill".',
            options=("missing",),
        )
        notes = [*self._notes, *make_parsing_notes(roles, read_options, statistics)]
        if self._unseen_counts:
            counts, names = format_column_counts(self._unseen_counts)
            message = (
                f"Some levels did not occur in training, so all their indicators are 0: {counts}."
            )
            notes.append(Note("unseen_levels", message, columns=names))
        return notes

    def _check_booleans(self, block: ParsedBlock, row_offset: int) -> None:
        """Reject a code, such as 2 for "no", in a column that had only booleans in training."""
        values = block.values[:, self._is_boolean]
        if (is_invalid := (values < 0) | (values > 1)).any():
            row, index = np.argwhere(is_invalid)[0].tolist()
            name = self._numeric_names[np.flatnonzero(self._is_boolean)[index]]
            reason = (
                f"{quote_text(name)} is {values[row, index]:g}, but in training it was true or "
                "false. Write it as true or false, or as 1 or 0."
            )
            error = self.make_row_error(row_offset + row, "unit_differs", reason)
            error.column, error.columns = name, [name]
            raise error

    def _encode_rows(self, block: ParsedBlock, rows: slice) -> EncodedRows:
        distant_indices = self._numeric_range.find_distant_values(block.values[rows])
        return EncodedRows(
            x=self._encoder.encode_rows(block, rows).x,
            is_dropped=~block.is_training[rows],
            distant_names=[self._numeric_names[index] for index in distant_indices.tolist()],
        )

    def _locate_row(self, row: int) -> RowLocation:
        return RowLocation("", self._table.line_unit, self._table.get_line_number(row))

    def _resolve_passthrough_column(self, name: str) -> int:
        resolver = ColumnResolver(self._reader.roles.names, self._table)
        column = resolver.resolve_scalar_column(name, "/passthrough")
        assert column is not None
        if self._table.samples[column] == "other":
            message = (
                f"Column {quote_text(name)} holds neither numbers nor text. "
                "Remove it from `passthrough`."
            )
            raise InvalidInputError("invalid_data", message, column=name, options=("passthrough",))
        return column


def format_cells(columns: Iterable[pl.Series]) -> pl.DataFrame:
    """Return `columns` as text, with "7" for the float 7.0, and null for an empty cell."""
    claim_polars_pool()
    texts = []
    for index, cells in enumerate(columns):
        if cells.dtype.is_float():
            cells = cells.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
        texts.append(cells.cast(pl.String).replace("", None).alias(str(index)))
    return pl.DataFrame(texts)


def build_read_options(columns: Columns, file_options: ReadOptions) -> ReadOptions:
    """Return `file_options` with the column roles and the missing-value rules of the model."""
    levels = {level for column_levels in columns.categories.values() for level in column_levels}
    # A model from version 1 always has a `first_index`, so the feature names must confirm it.
    is_svmlight_model = columns.inputs[0] == f"x{columns.first_index}"
    return replace(
        file_options,
        features=columns.inputs,
        categorical=list(columns.categories),
        missing="fill" if columns.fills is not None else file_options.missing,
        missing_values=[*columns.missing_values, *file_options.missing_values],
        not_missing=[*file_options.not_missing, *levels.intersection(DEFAULT_MISSING_MARKERS)],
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


def format_column_counts(counts: Counter[str]) -> tuple[str, list[str]]:
    """Return text such as '3 in "age", 1 in "zone"' for the largest `counts`, and their names."""
    listed = dict(counts.most_common(MAX_LISTED_COLUMN_COUNT))
    text = ", ".join(f"{count:,} in {quote_text(name)}" for name, count in listed.items())
    return text, list(listed)


def _open_reader(
    table: Table, read_options: ReadOptions, columns: Columns, notes: list[Note]
) -> TableReader:
    """Return a reader of `table`, or raise an error if its columns do not match the model's."""
    model_levels = [set(columns.categories.get(name, ())) for name in columns.inputs]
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
