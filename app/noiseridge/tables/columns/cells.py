"""Parse one block of a table into numbers and labels, and record its statistics.

An invalid cell raises no error here. It is recorded, and validation reports it after the scan.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from noiseridge.core.data.dataset import compute_split_masks
from noiseridge.core.data.reduction import is_invalid_weight
from noiseridge.core.numerics.arrays import Mask, Matrix, Vector
from noiseridge.source import MIN_INEXACT_INTEGER
from noiseridge.tables.columns import numbers
from noiseridge.tables.columns.categories import (
    MAX_LABEL_LENGTH,
    MISSING_LEVEL,
    normalize_file_label,
    to_category_level,
)
from noiseridge.tables.columns.labels import LabelColumn, parse_labels
from noiseridge.tables.columns.roles import ColumnRoles
from noiseridge.tables.columns.statistics import (
    BOOLEAN,
    GARBLED,
    HEAD_ROW_COUNT,
    IMPUTED,
    INEXACT_CLASS,
    INVALID_WEIGHT,
    MISSING,
    NON_ASCII,
    NONZERO_PERCENTAGE,
    NOT_A_NUMBER,
    TAIL_ROW_COUNT,
    UNNAMED,
    ColumnStatistics,
    ColumnTotals,
    IndexedRow,
    Occurrence,
    compute_imputation_totals,
    compute_row_magnitude,
)
from noiseridge.tables.formats.text import is_garbled
from noiseridge.tables.read_options import ReadOptions


@dataclass(frozen=True)
class ParsedBlock:
    """The parsed cells of one block of rows.

    Attributes:
        values: One column for each of `ColumnRoles.numeric`, with NaN for a missing value.
        labels: The text features and then the text target, by column name.
    """

    values: Matrix
    labels: dict[str, LabelColumn]
    weights: Vector | None
    groups: LabelColumn | None
    is_training: Mask
    is_held_out: Mask


@dataclass(frozen=True)
class BlockParser:
    """The parser for the blocks of one table. It holds no mutable state, so threads can share it.

    A `column` is an index into the table, and a `frame` holds the columns in `roles.used`.
    `model_levels` is empty except in prediction; see `parse_labels`.
    """

    roles: ColumnRoles
    read_options: ReadOptions
    get_decimal_separator: Callable[[], str]
    model_levels: Mapping[int, Collection[str]]

    def parse_block(self, frame: pl.DataFrame) -> tuple[ParsedBlock, ColumnStatistics]:
        """Return the parsed cells of `frame`, and their statistics."""
        roles, statistics = self.roles, ColumnStatistics.create_empty(len(self.roles.numeric))
        values, missing_masks = self._read_numbers(frame, statistics)
        labels = {column: self._read_labels(frame, column) for column in roles.categorical}
        groups = None if roles.groups is None else self._read_labels(frame, roles.groups)
        for column in roles.used:
            label_column = groups if column == roles.groups else labels.get(column)
            if label_column and (is_missing := label_column.find_missing_rows()).any():
                missing_masks[column] = is_missing
            if label_column and roles.is_encoding_guessed:
                is_non_ascii = label_column.match_rows(lambda level: not (level or "").isascii())
                self._record_condition(statistics, frame, column, NON_ASCII, is_non_ascii)
                row_mask = label_column.match_rows(is_garbled)
                self._record_condition(statistics, frame, column, GARBLED, row_mask)
        for column in roles.unnamed:
            has_value = ~self._read_labels(frame, column).find_missing_rows()
            self._record_condition(statistics, frame, column, UNNAMED, has_value)
        if self.read_options.has_classes and not roles.text.issuperset(roles.targets):
            target = roles.targets[0]
            is_inexact = np.abs(values[:, roles.numeric.index(target)]) >= MIN_INEXACT_INTEGER
            self._record_condition(statistics, frame, target, INEXACT_CLASS, is_inexact)
        weights = None
        if roles.weights is not None:
            weights = values[:, -1]
            is_invalid = is_invalid_weight(weights)
            self._record_condition(statistics, frame, roles.weights, INVALID_WEIGHT, is_invalid)
            for is_missing in missing_masks.values():
                is_missing &= weights != 0  # Such a row is not used, and its rate is often 0/0.

        is_complete = self._find_complete_rows(frame, missing_masks, statistics)
        is_training, is_held_out = compute_split_masks(
            is_complete, weights, self._match_holdout(frame)
        )
        statistics.row_count = len(frame)
        statistics.training_row_count = int(is_training.sum())
        statistics.held_out_row_count = int(is_held_out.sum())
        statistics.dropped_row_count = len(frame) - int(is_complete.sum())
        if self.read_options.is_imputing:
            statistics.imputation_totals = compute_imputation_totals(
                values[is_training], None if weights is None else weights[is_training]
            )
        labels_by_name = {roles.names[column]: labels[column] for column in labels}
        block = ParsedBlock(values, labels_by_name, weights, groups, is_training, is_held_out)
        self._record_levels(statistics, block)
        return block, statistics

    @cached_property
    def _frame_indices(self) -> dict[int, int]:
        """The index in a frame of each used column of the table."""
        return {column: index for index, column in enumerate(self.roles.used)}

    def _record_condition(
        self,
        statistics: ColumnStatistics,
        frame: pl.DataFrame,
        column: int,
        condition: str,
        row_mask: Mask,
    ) -> None:
        """Record that the cells of `column` in `row_mask`, if there are any, meet `condition`."""
        if row_mask.any():
            row = int(np.argmax(row_mask))
            name = self.roles.names[column] or str(column + 1)
            cell = str(frame[row, self._frame_indices[column]]).strip()[:MAX_LABEL_LENGTH]
            occurrence = Occurrence(int(row_mask.sum()), row, cell)
            statistics.conditions.setdefault(name, {})[condition] = occurrence

    def _record_levels(self, statistics: ColumnStatistics, block: ParsedBlock) -> None:
        for name, labels in block.labels.items():
            statistics.levels[name] = labels.count_labels()
            row_mask = block.is_training
            if name in self.roles.get_names(self.roles.targets):
                # A class that occurs only in held-out rows still needs its own index.
                row_mask = row_mask | block.is_held_out
            statistics.training_levels[name] = labels.collect_levels(row_mask)
            is_imputing = self.read_options.is_imputing
            if is_imputing and labels.find_missing_rows()[block.is_training].any():
                statistics.training_levels[name].add(MISSING_LEVEL)
        if block.groups is not None:
            statistics.groups = block.groups.collect_levels(block.is_training)

    def _read_numbers(
        self, frame: pl.DataFrame, statistics: ColumnStatistics
    ) -> tuple[Matrix, dict[int, Mask]]:
        """Return the numeric columns, and the mask of NaN values for each column that has any."""
        columns, missing_masks = self.roles.numeric, {}
        values = self._parse_numeric_columns(frame, statistics)
        if markers := numbers.parse_numeric_markers(self.read_options.missing_values):
            values = np.where(np.isin(values, markers), np.nan, values)
        with np.errstate(all="ignore"):
            sums = values.sum(axis=0)
            counts = np.full(len(columns), float(len(values)))
            # A column with a finite sum has no missing or invalid cell.
            for index in np.flatnonzero(~np.isfinite(sums)):
                column = columns[index]
                if (is_invalid := np.isinf(values[:, index])).any():
                    is_error = is_invalid
                    if self.roles.weights is not None and column in self.roles.targets:
                        is_error = is_invalid & (values[:, -1] != 0)  # 0/0 may be "#DIV/0!".
                    self._record_condition(statistics, frame, column, NOT_A_NUMBER, is_error)
                    values = values if values.flags.writeable else values.copy("F")
                    values[is_invalid, index] = np.nan
                missing_masks[column] = np.isnan(values[:, index])
                sums[index] = np.nansum(values[:, index])
                counts[index] = len(values) - missing_masks[column].sum()
        nonzero_counts = (values != 0).sum(axis=0, dtype=np.uint32) - (len(values) - counts)
        statistics.totals = ColumnTotals(sums, counts, nonzero_counts)
        statistics.head_values = values[:HEAD_ROW_COUNT].copy()
        statistics.tail_values = values[-TAIL_ROW_COUNT:].copy()
        largest_row = int(np.argmax(compute_row_magnitude(values)))
        statistics.largest_row = IndexedRow(largest_row, values[largest_row].copy())
        return values, missing_masks

    def _parse_numeric_columns(self, frame: pl.DataFrame, statistics: ColumnStatistics) -> Matrix:
        """Return the numeric columns, with NaN for missing and infinity for invalid cells."""
        columns, dtypes = self.roles.numeric, frame.dtypes
        frame_indices = [self._frame_indices[column] for column in columns]
        for column, frame_index in zip(columns, frame_indices, strict=True):
            if isinstance(dtypes[frame_index], pl.Boolean):
                has_value = frame.to_series(frame_index).is_not_null().to_numpy()
                self._record_condition(statistics, frame, column, BOOLEAN, has_value)
        string_indices = [
            index
            for index, frame_index in enumerate(frame_indices)
            if isinstance(dtypes[frame_index], pl.String)
        ]
        if not string_indices:
            return _to_float_matrix(frame, frame_indices)
        values = np.empty((len(frame), len(columns)), order="F")
        typed_indices = np.setdiff1d(range(len(columns)), string_indices)
        values[:, typed_indices] = _to_float_matrix(
            frame, [frame_indices[index] for index in typed_indices]
        )
        values[:, string_indices] = self._parse_string_columns(
            frame, [columns[index] for index in string_indices], statistics
        )
        return values

    def _parse_string_columns(
        self, frame: pl.DataFrame, columns: list[int], statistics: ColumnStatistics
    ) -> Matrix:
        """Return the numbers in the string `columns`, and record booleans and unit symbols."""
        # The columns are concatenated because each call to polars has a fixed overhead.
        frame_indices = [self._frame_indices[column] for column in columns]
        cells = pl.concat(frame[:, frame_indices].get_columns())
        values, formats = numbers.parse_numbers(
            cells, self.get_decimal_separator, self.read_options.get_missing_markers()
        )
        values, formats = values.reshape(len(columns), -1), formats.reshape(len(columns), -1)
        for index in np.flatnonzero(formats.any(axis=1)):
            is_number = np.isfinite(values[index])
            masks = {BOOLEAN: formats[index] == numbers.BOOLEAN_FORMAT}
            for symbol in numbers.UNIT_SYMBOLS:
                masks[symbol] = (formats[index] == ord(symbol)) & is_number
            masks[NONZERO_PERCENTAGE] = (formats[index] == ord("%")) & (values[index] != 0)
            for condition, row_mask in masks.items():
                self._record_condition(statistics, frame, columns[index], condition, row_mask)
        return values.T

    def _read_labels(self, frame: pl.DataFrame, column: int) -> LabelColumn:
        cells = frame.to_series(self._frame_indices[column])
        is_verbatim = column in self.roles.verbatim
        if is_verbatim and self.read_options.is_imputing and column in self.roles.features:
            # An empty cell in a file of new rows could be either, so "" and null are one level.
            cells = cells.cast(pl.String).replace("", None)
        return parse_labels(
            cells,
            self.read_options,
            self.get_decimal_separator,
            is_verbatim=is_verbatim,
            model_levels=self.model_levels.get(column, ()),
        )

    def _find_complete_rows(
        self, frame: pl.DataFrame, missing_masks: dict[int, Mask], statistics: ColumnStatistics
    ) -> Mask:
        """Return the mask of the rows whose missing values, if any, can all be imputed."""
        roles, no_rows = self.roles, np.zeros(len(frame), bool)
        for columns in roles.replicates:
            # A replicated measurement is missing only if all its replicates are.
            masks = [missing_masks.get(column, no_rows) for column in columns]
            missing_masks.update(dict.fromkeys(columns, np.logical_and.reduce(masks)))
        imputed = set(roles.features) if self.read_options.is_imputing else set()
        imputed -= {roles.groups, *(column for columns in roles.replicates for column in columns)}
        is_complete = np.ones(len(frame), bool)
        for column, is_missing in sorted(missing_masks.items()):
            if column in imputed:
                self._record_condition(statistics, frame, column, IMPUTED, is_missing)
            else:
                self._record_condition(statistics, frame, column, MISSING, is_missing)
                is_complete &= ~is_missing
        return is_complete

    def _match_holdout(self, frame: pl.DataFrame) -> Mask | None:
        """Return the mask of the rows that hold the holdout value, or None if there is no holdout.

        The comparison ignores case and type, so that true, "TRUE" and 1 are equal.
        """

        def to_key(value: object) -> str:
            label = normalize_file_label(str(value), self.get_decimal_separator)
            key = to_category_level(label).lower()
            return numbers.BOOLEAN_DIGITS.get(key, key)

        if self.roles.holdout is None or self.read_options.holdout is None:
            return None
        _, value = self.read_options.holdout
        expected = "" if value in self.read_options.get_missing_markers() else to_key(value)
        cells = frame.to_series(self._frame_indices[self.roles.holdout])
        labels = parse_labels(cells, self.read_options, self.get_decimal_separator)
        return labels.match_rows(lambda level: to_key(level or "") == expected)


def _to_float_matrix(frame: pl.DataFrame, indices: list[int]) -> Matrix:
    """Return the columns of `frame` at `indices` as a float64 matrix."""
    if not indices:
        return np.empty((len(frame), 0))
    selected = frame if indices == list(range(frame.width)) else frame[:, indices]
    if set(map(type, selected.dtypes)) != {pl.Float64}:
        selected = selected.cast(pl.Float64)
    return selected.to_numpy(order="fortran")
