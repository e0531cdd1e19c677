"""Infer the type and the unit of each column from the statistics of a scan."""

from noiseridge.tables.columns import numbers
from noiseridge.tables.columns.categories import MAX_LEVEL_COUNT
from noiseridge.tables.columns.roles import ColumnRoles
from noiseridge.tables.columns.statistics import (
    BOOLEAN,
    INEXACT_CLASS,
    NOT_A_NUMBER,
    TAIL_ROW_COUNT,
    ColumnStatistics,
)


def find_mistyped_columns(roles: ColumnRoles, statistics: ColumnStatistics) -> set[str]:
    """Return the names of the inferred columns that were parsed as the wrong type."""
    mistyped, inferred = set(), set(roles.get_names(roles.inferred))
    for name, invalid in statistics.get_occurrences(NOT_A_NUMBER).items():
        # Infinity, or a number with the other decimal separator, is an error and not a label.
        is_invalid_number = numbers.is_number(invalid.cell) or invalid.cell.lower().endswith("inf")
        if name not in inferred or is_invalid_number:
            continue
        boolean_count = statistics.count_cells(name, BOOLEAN)
        number_count = _count_values(roles, statistics, name) - boolean_count
        if not numbers.is_mostly_numeric(number_count, boolean_count, invalid.count):
            mistyped.add(name)
    inferred_targets = inferred.intersection(roles.get_names(roles.targets))
    # As text, the classes keep the labels "true" and "false".
    mistyped |= inferred_targets.intersection(find_boolean_columns(roles, statistics))
    mistyped |= inferred_targets.intersection(statistics.get_occurrences(INEXACT_CLASS))
    for name in inferred.intersection(roles.get_names(roles.text)):
        levels = statistics.levels.get(name, {})
        if numbers.is_numeric_column(list(levels), [level.count for level in levels.values()]):
            mistyped.add(name)
    return mistyped


def find_boolean_columns(roles: ColumnRoles, statistics: ColumnStatistics) -> list[str]:
    """Return the names of the numeric columns whose values are all booleans."""
    return [
        name
        for name, booleans in statistics.get_occurrences(BOOLEAN).items()
        if booleans.count == _count_values(roles, statistics, name)
    ]


def find_units(roles: ColumnRoles, statistics: ColumnStatistics) -> dict[str, str]:
    """Return the currency or percent sign of each feature that has one, by name."""
    return {
        name: symbol
        for symbol in numbers.UNIT_SYMBOLS
        for name in statistics.get_occurrences(symbol)
        if name in roles.feature_names
    }


def should_stop_scan(roles: ColumnRoles, statistics: ColumnStatistics) -> bool:
    """Return whether the rows so far force an error or another scan, whatever rows follow."""
    if any(len(levels) > MAX_LEVEL_COUNT for levels in statistics.levels.values()):
        return True
    invalid = statistics.get_occurrences(NOT_A_NUMBER)
    has_mixed_column = any(
        _count_values(roles, statistics, name)
        for name in invalid
        if not statistics.count_cells(name, BOOLEAN)
    )
    # Text in the last rows may label a row of totals, which only a complete scan can detect.
    tail_start = statistics.row_count - TAIL_ROW_COUNT
    return has_mixed_column and any(occurrence.row < tail_start for occurrence in invalid.values())


def _count_values(roles: ColumnRoles, statistics: ColumnStatistics, name: str) -> int:
    """Return the number of numbers and booleans in the numeric column `name`."""
    return int(statistics.totals.counts[roles.numeric_indices[name]])
