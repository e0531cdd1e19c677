"""Validate the statistics of all rows, and raise an error that locates the first invalid cell."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from noiseridge.refusals import InvalidInputError, LimitExceededError, quote_text
from noiseridge.source import make_no_rows_error
from noiseridge.tables.columns import categories, numbers
from noiseridge.tables.columns.notes import format_counts
from noiseridge.tables.columns.roles import ColumnRoles
from noiseridge.tables.columns.statistics import (
    INVALID_WEIGHT,
    MISSING,
    NONZERO_PERCENTAGE,
    NOT_A_NUMBER,
    UNNAMED,
    ColumnStatistics,
    Occurrence,
)
from noiseridge.tables.formats.workbook_xml import MERGED, UNCALCULATED
from noiseridge.tables.read_options import ReadOptions

# The workbook reader substitutes these placeholders for cells that only appear to be empty.
PLACEHOLDER_MESSAGES = {
    UNCALCULATED: "The formula here was never calculated. Open the workbook in a spreadsheet "
    "program, recalculate it, and save it.",
    MERGED: "The cell is merged with another, and has no value of its own. Unmerge and fill it.",
}
_SPREADSHEET_ERROR = re.compile(r"^#[A-Z][A-Z/0]+[!?]?$")
_NO_COMPLETE_ROW_HINT = (
    'No training row is complete. Set `missing` to "fill", or add the columns to `exclude`.'
)


@dataclass(frozen=True)
class RowLocation:
    """The position of a row in its file.

    `message_prefix` names the file or is empty, `line_unit` is "line" or "row", and `line` counts
    from 1.
    """

    message_prefix: str
    line_unit: str
    line: int


@dataclass(frozen=True)
class ColumnValidator:
    """The checks on a scanned table. `locate_row` converts a row index to a position in a file."""

    roles: ColumnRoles
    read_options: ReadOptions
    statistics: ColumnStatistics
    locate_row: Callable[[int], RowLocation]

    def check_numbers(self) -> None:
        """Reject a value in an unnamed column, an invalid number or weight, and mixed units."""
        if first := self._find_first_occurrence(UNNAMED):
            reason = "is in a column with no header. Name the column, clear it, or set `features`."
            error = InvalidInputError("unnamed_column", reason, options=("features",))
            raise self._add_location(error, *first)
        if first := self._find_first_occurrence(NOT_A_NUMBER):
            raise self._make_not_a_number_error(*first)
        if first := self._find_first_occurrence(INVALID_WEIGHT):
            reason = "is not a valid weight, which is 0, or from 1e-60 to 1e60."
            raise self._add_location(InvalidInputError("bad_weight", reason), *first)
        for name, occurrences in self.statistics.conditions.items():
            self._check_single_unit(name, occurrences)

    def check_levels(self) -> None:
        """Reject a text column that has an invalid label or too many levels."""
        roles = self.roles
        for name, levels in self.statistics.levels.items():
            column = roles.names.index(name)
            is_declared = column in roles.declared_categorical
            is_verbatim = column in roles.verbatim
            if not is_verbatim:
                self._check_file_labels(name, is_declared)
            elif column not in roles.targets:
                for occurrence in levels.values():
                    self._check_label_length(name, occurrence)
            # Class labels from memory are accepted as they are, as in a JSON request.
            if not (is_declared or (is_verbatim and column in roles.targets)):
                self._check_undeclared_categories(name, column)
            if len(levels) > categories.MAX_LEVEL_COUNT:
                raise LimitExceededError(
                    "too_many_levels",
                    f"Column {quote_text(name)} has more than {categories.MAX_LEVEL_COUNT:,} "
                    "levels, which is the limit. Merge levels, or add the column to `exclude`.",
                    column=name,
                    options=("exclude",),
                )

    def check_missing_values(self, hint: str, options: Sequence[str]) -> None:
        """Reject missing values if `missing` is "error". `hint` is a fix that names `options`."""
        first = self._find_first_occurrence(MISSING)
        if not first or self.read_options.missing != "error":
            return
        missing = self.statistics.get_occurrences(MISSING)
        has_missing_labels = not missing.keys().isdisjoint(self.statistics.levels)
        if has_missing_labels and not self.read_options.verbatim_labels:
            hint += ' If a text such as "NA" is a real level, list it in `not_missing`.'
            options = [*options, "not_missing"]
        name, occurrence = first
        location = self.locate_row(occurrence.row)
        raise InvalidInputError(
            "missing_values",
            f"{location.message_prefix}Values are missing: {format_counts(missing)}. "
            f"The first is on {location.line_unit} {location.line}. {hint}",
            column=name,
            line=location.line,
            options=options,
            columns=[name, *(other for other in missing if other != name)],
        )

    def check_rows(self) -> None:
        """Reject missing values, an empty training set, and a holdout that matches no row."""
        statistics = self.statistics
        if statistics.training_row_count:
            hint = (
                'Add the columns to `exclude`, or set `missing` to "drop" to omit the incomplete '
                f'rows ({statistics.dropped_row_count:,}), or to "fill".'
            )
            self.check_missing_values(hint, options=("exclude", "missing"))
        else:
            self.check_missing_values(_NO_COMPLETE_ROW_HINT, options=("missing", "exclude"))
            raise self._make_empty_training_set_error()
        if self.read_options.holdout and not statistics.held_out_row_count:
            name, value = self.read_options.holdout
            message = f"No usable row has {quote_text(value)} in column {quote_text(name)}."
            raise InvalidInputError("empty_holdout", message, "/holdout/value", columns=(name,))

    def _make_empty_training_set_error(self) -> InvalidInputError:
        if not self.statistics.row_count:
            return InvalidInputError("no_rows", "The file has a header but no rows.")
        if not self.statistics.dropped_row_count:
            return make_no_rows_error()
        missing = self.statistics.get_occurrences(MISSING)
        hint, options = "No row is left.", []
        if self.read_options.missing == "drop":
            hint, options = _NO_COMPLETE_ROW_HINT, ["missing", "exclude"]
        message = f"Values are missing: {format_counts(missing)}. {hint}"
        return InvalidInputError("no_rows", message, options=options, columns=list(missing))

    def _check_label_length(self, name: str, occurrence: Occurrence) -> None:
        if len(occurrence.cell) > categories.MAX_LABEL_LENGTH:
            reason = "is too long for a category level. Add the column to `exclude`."
            error = InvalidInputError("not_a_feature", reason, options=("exclude",))
            raise self._add_location(error, name, occurrence)

    def _check_file_labels(self, name: str, is_declared: bool) -> None:
        """Reject an overlong label, a spreadsheet error, and one number written in two ways."""
        texts_by_level: dict[str, str] = {}
        for text, occurrence in self.statistics.levels[name].items():
            self._check_label_length(name, occurrence)
            if text in PLACEHOLDER_MESSAGES or (not is_declared and _SPREADSHEET_ERROR.match(text)):
                raise self._make_not_a_number_error(name, occurrence)
            other = texts_by_level.setdefault(categories.to_category_level(text), text)
            if other != text:
                reason = f"and {quote_text(other)} are two spellings of one number. Use one."
                error = InvalidInputError("not_a_feature", reason)
                raise self._add_location(error, name, occurrence)

    def _check_undeclared_categories(self, name: str, column: int) -> None:
        """Reject a text column that is not in `categorical` and does not look categorical."""
        levels = self.statistics.levels[name]
        counts = {text: occurrence.count for text, occurrence in levels.items()}
        is_stored_as_labels = column not in self.roles.inferred
        if is_stored_as_labels and numbers.is_numeric_column(list(counts), list(counts.values())):
            return
        is_target = column in self.roles.targets
        if invalid := categories.find_invalid_level(counts, is_target):
            options = ["categorical"] if is_target else ["exclude", "categorical"]
            option_names = " or ".join(f"`{option}`" for option in options)
            reason = f"{invalid.reason}. Correct the cells, or add the column to {option_names}."
            error = InvalidInputError("not_a_feature", reason, options=options)
            raise self._add_location(error, name, levels[invalid.text])

    def _check_single_unit(self, name: str, occurrences: Mapping[str, Occurrence]) -> None:
        """Reject a column that mixes unit symbols, or percentages and plain nonzero numbers.

        A currency symbol may be omitted from some cells, because it does not change the value.
        """
        symbols = [symbol for symbol in numbers.UNIT_SYMBOLS if symbol in occurrences]
        units = list(symbols)
        if symbols == ["%"]:
            assert self.statistics.totals is not None
            index = self.roles.get_numeric_index(name)
            percentage_count = self.statistics.count_cells(name, NONZERO_PERCENTAGE)
            if self.statistics.totals.nonzero_counts[index] > percentage_count:
                units.append("plain numbers")
        if len(units) > 1:
            rarest_symbol = min(symbols, key=lambda symbol: occurrences[symbol].count)
            reason = f"is in a column that mixes {' and '.join(units)}. Use one unit."
            error = InvalidInputError("not_a_number", reason)
            raise self._add_location(error, name, occurrences[rarest_symbol])

    def _make_not_a_number_error(self, name: str, occurrence: Occurrence) -> InvalidInputError:
        reason, options = self._describe_invalid_number(name, occurrence)
        error = InvalidInputError("not_a_number", reason, options=options)
        return self._add_location(error, name, occurrence)

    def _describe_invalid_number(self, name: str, occurrence: Occurrence) -> tuple[str, list[str]]:
        """Return the most likely cause of an invalid cell with its fix, and the options named."""
        cell, roles = occurrence.cell, self.roles
        if cell.startswith("#"):
            return "is a spreadsheet error. Correct the cell, or clear it.", []
        if cell == name:
            return "repeats the header. Remove the row.", []
        if len(separator := numbers.find_valid_separators(cell)) == 1:
            return (
                f'has the decimal separator "{separator}", but the file is read with the other '
                "one. Correct the cell, or set `decimal`."
            ), ["decimal"]
        invalid = self.statistics.get_occurrences(NOT_A_NUMBER).values()
        if occurrence.count == 1 and sum(other.row == 0 for other in invalid) > 1:
            return "appears to be in a row of units under the header. Remove the row.", []
        prefix = "is not a number. Correct the cell,"
        if self.read_options.is_prediction:  # The model fixes the column roles.
            return f"{prefix} or list it in `missing_values`.", ["missing_values"]
        if name in roles.get_names(roles.features):
            return (
                f"{prefix} list it in `missing_values`, or add the column to `exclude` or "
                "`categorical`."
            ), ["missing_values", "exclude", "categorical"]
        if name not in roles.get_names(roles.targets):
            return f"{prefix} or choose a numeric column.", []
        if self.read_options.labeled_target:
            return f"{prefix} or add a column of classes to `categorical`.", ["categorical"]
        return (
            f"{prefix} or choose a numeric column. For classes, use `train` with `family` set to "
            '"binomial".'
        ), ["family"]

    def _find_first_occurrence(self, condition: str) -> tuple[str, Occurrence] | None:
        """Return the column name and the occurrence of the earliest cell that meets `condition`."""
        occurrences = self.statistics.get_occurrences(condition)
        return min(occurrences.items(), key=lambda item: item[1].row, default=None)

    def _add_location(
        self, error: InvalidInputError, name: str, occurrence: Occurrence
    ) -> InvalidInputError:
        """Return `error` with the location and the text of the cell as the subject of its message.

        For an unnamed column, `name` is the column number.
        """
        location = self.locate_row(occurrence.row)
        sentence, options = f"{quote_text(occurrence.cell)} {error.message}", error.options
        if occurrence.cell in PLACEHOLDER_MESSAGES:
            sentence, options = PLACEHOLDER_MESSAGES[occurrence.cell], []
        is_named = name in self.roles.names
        return InvalidInputError(
            error.code,
            f"{location.message_prefix}Column {quote_text(name) if is_named else name}, "
            f"{location.line_unit} {location.line}: {sentence}",
            column=name if is_named else None,
            line=location.line,
            options=options,
        )
