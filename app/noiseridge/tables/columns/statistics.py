"""Statistics of the cells in a range of rows.

The statistics of consecutive ranges can be merged, and the result does not depend on how the rows
were split into blocks and files.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from noiseridge.core.numerics.arrays import Matrix, Vector

# The conditions that are recorded for cells. Each of `numbers.UNIT_SYMBOLS` is a condition too.
NOT_A_NUMBER = "not a number"
BOOLEAN = "boolean"
NONZERO_PERCENTAGE = "nonzero percentage"
INEXACT_CLASS = "class code that float64 may round"
MISSING = "missing"
IMPUTED = "imputed"
INVALID_WEIGHT = "invalid weight"
NON_ASCII = "label with a character that depends on the guessed encoding"
GARBLED = "label that is probably not in the guessed encoding"
UNNAMED = "value in an unnamed column"

# The first rows are kept to detect a column of row numbers.
HEAD_ROW_COUNT = 50
# The last rows are kept because a table may end in several rows of totals or means.
TAIL_ROW_COUNT = 5


@dataclass(slots=True)
class Occurrence:
    """The number of cells that meet a condition, and the row index and text of the first."""

    count: int
    row: int
    cell: str = ""


class IndexedRow(NamedTuple):
    """A row index, and the values of the numeric columns in that row."""

    row: int
    values: Vector


class ColumnTotals(NamedTuple):
    """The sum, the count and the nonzero count of each numeric column's values, over all rows."""

    sums: Vector
    counts: Vector
    nonzero_counts: Vector


class ImputationTotals(NamedTuple):
    """The inputs of each numeric column's weighted mean, over the values in the training rows."""

    weighted_sums: Vector
    weight_sums: Vector
    minimums: Vector
    maximums: Vector


@dataclass
class ColumnStatistics:
    """Everything that validation and encoding need to know about a range of rows.

    Vectors and matrix rows have one element for each of `ColumnRoles.numeric`.

    Attributes:
        conditions: The occurrence of each condition, by column name and then by condition.
        levels: The occurrence of each label, by column name and then by label.
        training_levels: The levels that get an indicator or a class index, by column name.
        groups: The group labels of the training rows.
        imputation_totals: Those of no rows, unless missing values are imputed.
        largest_row: The row with the greatest `compute_row_magnitude`.
    """

    totals: ColumnTotals
    imputation_totals: ImputationTotals
    head_values: Matrix
    tail_values: Matrix
    largest_row: IndexedRow
    row_count: int = 0
    training_row_count: int = 0
    held_out_row_count: int = 0
    dropped_row_count: int = 0
    conditions: dict[str, dict[str, Occurrence]] = field(default_factory=dict)
    levels: dict[str, dict[str, Occurrence]] = field(default_factory=dict)
    training_levels: dict[str, set[str]] = field(default_factory=dict)
    groups: set[str] = field(default_factory=set)

    @classmethod
    def create_empty(cls, column_count: int) -> ColumnStatistics:
        """Return the statistics of no rows of `column_count` numeric columns."""
        zeros, nans = np.zeros(column_count), np.full(column_count, np.nan)
        return cls(
            totals=ColumnTotals(zeros, zeros, zeros),
            imputation_totals=ImputationTotals(zeros, zeros, nans, nans),
            head_values=np.empty((0, column_count)),
            tail_values=np.empty((0, column_count)),
            largest_row=IndexedRow(0, nans),
        )

    @np.errstate(all="ignore")
    def append_rows(self, other: ColumnStatistics) -> None:
        """Merge in `other`, the statistics of the rows that directly follow these."""
        _merge_occurrences(self.conditions, other.conditions, self.row_count)
        _merge_occurrences(self.levels, other.levels, self.row_count)
        for name, levels in other.training_levels.items():
            self.training_levels.setdefault(name, set()).update(levels)
        self.groups.update(other.groups)
        self.totals = ColumnTotals(*map(np.add, self.totals, other.totals, strict=True))
        first, second = self.imputation_totals, other.imputation_totals
        self.imputation_totals = ImputationTotals(
            first.weighted_sums + second.weighted_sums,
            first.weight_sums + second.weight_sums,
            np.fmin(first.minimums, second.minimums),
            np.fmax(first.maximums, second.maximums),
        )
        self.head_values = np.concatenate([self.head_values, other.head_values])[:HEAD_ROW_COUNT]
        self.tail_values = np.concatenate([self.tail_values, other.tail_values])[-TAIL_ROW_COUNT:]
        row, values = other.largest_row
        is_larger = compute_row_magnitude(values) > compute_row_magnitude(self.largest_row.values)
        if is_larger or not self.row_count:
            self.largest_row = IndexedRow(self.row_count + row, values)
        self.row_count += other.row_count
        self.training_row_count += other.training_row_count
        self.held_out_row_count += other.held_out_row_count
        self.dropped_row_count += other.dropped_row_count

    def get_occurrences(self, condition: str) -> dict[str, Occurrence]:
        """Return the occurrence of `condition` in each column that has it, by column name."""
        return {
            name: occurrences[condition]
            for name, occurrences in self.conditions.items()
            if condition in occurrences
        }

    def count_cells(self, name: str, condition: str) -> int:
        """Return the number of cells that meet `condition` in the column `name`."""
        occurrence = self.conditions.get(name, {}).get(condition)
        return occurrence.count if occurrence else 0


def _merge_occurrences(
    destination: dict[str, dict[str, Occurrence]],
    source: dict[str, dict[str, Occurrence]],
    row_offset: int,
) -> None:
    """Add `source`, whose row indices start at `row_offset`, to `destination`."""
    for name, occurrences in source.items():
        merged = destination.setdefault(name, {})
        for key, occurrence in occurrences.items():
            if key in merged:
                merged[key].count += occurrence.count
            else:
                row = row_offset + occurrence.row
                merged[key] = Occurrence(occurrence.count, row, occurrence.cell)


def compute_imputation_totals(values: Matrix, weights: Vector | None) -> ImputationTotals:
    """Return the totals of `values`, which has shape (row_count, column_count), ignoring NaN."""
    weights = np.ones(len(values)) if weights is None else weights
    is_present = ~np.isnan(values)
    with np.errstate(all="ignore"):
        return ImputationTotals(
            weighted_sums=weights @ np.where(is_present, values, 0),
            weight_sums=weights @ is_present,
            minimums=np.fmin.reduce(values, axis=0, initial=np.nan),
            maximums=np.fmax.reduce(values, axis=0, initial=np.nan),
        )


def compute_row_magnitude(values: Matrix) -> Vector:
    """Return the absolute value in the last column of one row or of each row, or 0 if it has none.

    A row of sums tends to have the greatest magnitude, wherever it is in the table.
    """
    if not values.shape[-1]:
        return np.zeros(values.shape[:-1])
    return np.asarray(np.fmax(np.abs(values[..., -1]), 0.0), float)


def merge_statistics(parts: Sequence[ColumnStatistics]) -> ColumnStatistics:
    """Return the statistics of all rows, given those of consecutive ranges of rows."""
    merged = ColumnStatistics.create_empty(len(parts[0].totals.sums))
    for part in parts:
        merged.append_rows(part)
    return merged
