"""Detect a row of totals, which would otherwise be fitted as one very influential observation.

A label such as "Total" is never sufficient evidence: the values must match too.
"""

from collections.abc import Callable
from itertools import compress
from typing import NamedTuple

import numpy as np
import polars as pl

from noiseridge.core.numerics.arrays import Mask, Matrix, Vector
from noiseridge.refusals import quote_text
from noiseridge.tables.columns.statistics import ColumnStatistics
from noiseridge.tables.formats.table import Table

_TOTAL_LABEL = r"(?i)^\s*((grand |sub)?totals?|sum|summe|gesamt|mean|average)\s*:?\s*$"
# The relative tolerances of a match. The looser one is for a sum that a label must confirm.
_STRICT_TOLERANCE = 1e-6
_LOOSE_TOLERANCE = 1e-3
# With fewer nonzero values in a column, one of them can equal the sum of the others by accident.
_MIN_NONZERO_COUNT = 6
_MIN_NONZERO_COUNT_WITH_LABEL = 3
# A row without a label is a total only if the probability of an accidental match is below this.
# It is also the lowest probability that one column can have, so that two are always needed.
_MAX_MATCH_PROBABILITY = 1e-3
# In a wide table, about one column in this many is allowed to match its sum by accident.
_COLUMNS_PER_ACCIDENTAL_MATCH = 500
_MAX_MEAN_DECIMALS = 5


class _TailRows(NamedTuple):
    """The last rows in reverse order, each with the column sums and counts of the rows above it."""

    rows: list[int]
    values: Matrix
    sums: Matrix
    counts: Matrix


@np.errstate(all="ignore")
def find_total_row(
    statistics: ColumnStatistics, open_table: Callable[[], Table]
) -> tuple[int, str] | None:
    """Return the index of a row of totals and a clause with the evidence, or None."""
    tail = _get_tail_rows(statistics)
    if (row := _find_sum_row(statistics, tail)) is not None:
        return row, "its numbers are the sums of the other rows"
    rows = _find_candidate_rows(statistics, tail)
    return _find_total_label(open_table(), rows) if rows else None


def _find_sum_row(statistics: ColumnStatistics, tail: _TailRows) -> int | None:
    """Return the index of a row whose values are all sums of the other rows, or None.

    Only the last rows and the largest row are tested.
    """
    totals, largest = statistics.totals, statistics.largest_row
    if not (totals.nonzero_counts >= _MIN_NONZERO_COUNT).any():
        return None
    other_sums = totals.sums - _replace_nan_with_zero(largest.values)
    # If the table has subtotals, each observation is counted twice in `other_sums`.
    rows = [*tail.rows, largest.row, largest.row]
    sums = np.vstack([tail.sums, other_sums, other_sums / 2])
    values = np.vstack([tail.values, largest.values, largest.values])
    is_match = (_is_close(values, sums, _STRICT_TOLERANCE) | np.isnan(values)).all(axis=1)
    # A row with few rows above it matches by accident, as 3 does after 1 and 2.
    is_match[: len(tail.rows)] &= np.array(tail.rows) >= _MIN_NONZERO_COUNT - 1
    for row, row_values in compress(zip(rows, values, strict=True), is_match):
        if _estimate_match_probability(row_values, statistics.head_values) < _MAX_MATCH_PROBABILITY:
            return row
    return None


def _estimate_match_probability(sums: Vector, head_values: Matrix) -> float:
    """Return the approximate probability that an ordinary row equals `sums` in every column.

    An integer k is one of 2|k| + 1 that are no larger. Columns that are proportional in
    `head_values`, which has shape (row_count, len(sums)), match together and so count once.
    """
    is_nonzero = np.abs(sums) > 0
    sums, head_values = sums[is_nonzero], head_values[:, is_nonzero]
    ratios = _replace_nan_with_zero(head_values / sums).astype(np.float32)
    sums = sums[np.unique(ratios, axis=1, return_index=True)[1]]
    probabilities = np.where(sums % 1 == 0, 1 / (2 * np.abs(sums) + 1), 0)
    return float(np.maximum(probabilities, _MAX_MATCH_PROBABILITY).prod())


def _find_candidate_rows(statistics: ColumnStatistics, tail: _TailRows) -> list[int]:
    """Return the last rows that resemble sums or means closely enough for a label to confirm it."""
    rows, values, sums, counts = tail
    means = sums / counts
    rounded_means = np.array([means, *map(means.round, range(_MAX_MEAN_DECIMALS + 1))])
    is_sum = _is_close(values, sums, _LOOSE_TOLERANCE) & (values != 0)
    is_sum &= statistics.totals.nonzero_counts >= _MIN_NONZERO_COUNT_WITH_LABEL
    has_sums = is_sum.sum(axis=1) > values.shape[1] / _COLUMNS_PER_ACCIDENTAL_MATCH
    is_mean = _is_close(values, rounded_means, _STRICT_TOLERANCE).any(axis=0)
    is_missing = np.isnan(values)
    has_only_means = (is_mean | is_missing).all(axis=1) & ~is_missing.all(axis=1)
    return list(compress(rows, has_sums | has_only_means))


def _find_total_label(table: Table, rows: list[int]) -> tuple[int, str] | None:
    """Return one of `rows` and a clause on its label, such as "Total", if no other row has it."""
    text_columns = [
        column
        for column, sample in enumerate(table.samples)
        if isinstance(sample, tuple) or sample == "text"
    ]
    if not text_columns:
        return None
    row_by_label: dict[tuple[int, str], int] = {}
    row_offset = 0
    for load_block in table.iter_blocks(text_columns):
        frame = load_block()
        # The columns are concatenated because each call to polars has a fixed overhead.
        cells = pl.concat(frame.cast(pl.String).get_columns())
        matches = cells.str.contains(_TOTAL_LABEL).arg_true()
        for index, label in zip(matches, cells.gather(matches), strict=True):
            column, row = divmod(index, len(frame))
            is_repeated = (column, label) in row_by_label
            row_by_label[column, label] = -1 if is_repeated else row_offset + row
        row_offset += len(frame)
    for (_, label), row in row_by_label.items():
        if row in rows:
            return row, f"{quote_text(label)} marks a row of totals"
    return None


def _get_tail_rows(statistics: ColumnStatistics) -> _TailRows:
    """Return the last rows that have at least two rows above them."""
    values = statistics.tail_values[::-1][: max(statistics.row_count - 2, 0)]
    sums = statistics.totals.sums - _replace_nan_with_zero(values).cumsum(axis=0)
    counts = statistics.totals.counts - (~np.isnan(values)).cumsum(axis=0)
    rows = [statistics.row_count - 1 - offset for offset in range(len(values))]
    return _TailRows(rows, values, sums, counts)


def _replace_nan_with_zero(values: Matrix) -> Matrix:
    return np.where(np.isnan(values), 0, values)


def _is_close(values: Matrix, references: Matrix, tolerance: float) -> Mask:
    is_close: Mask = np.abs(references - values) <= tolerance * np.abs(values)
    return is_close
