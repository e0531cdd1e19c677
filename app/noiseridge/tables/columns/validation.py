"""Validate the statistics of all rows, and raise one error for all columns with invalid cells."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from noiseridge.refusals import (
    InvalidInputError,
    LimitExceededError,
    SuggestedOptions,
    format_names,
    quote_text,
)
from noiseridge.source import make_no_rows_error
from noiseridge.tables.columns import categories, numbers
from noiseridge.tables.columns.notes import format_counts
from noiseridge.tables.columns.roles import ColumnRoles
from noiseridge.tables.columns.statistics import (
    GARBLED,
    INVALID_WEIGHT,
    MISSING,
    NONZERO_PERCENTAGE,
    NOT_A_NUMBER,
    UNNAMED,
    ColumnStatistics,
    Occurrence,
)
from noiseridge.tables.formats.text import is_garbled
from noiseridge.tables.formats.workbook_xml import MERGED, UNCALCULATED
from noiseridge.tables.read_options import ReadOptions
from noiseridge.tables.row_source import RowPosition

# The workbook reader substitutes these placeholders for cells that only appear to be empty.
PLACEHOLDER_MESSAGES = {
    UNCALCULATED: "The formula here was never calculated. Open the workbook in a spreadsheet "
    "program, recalculate it, and save it.",
    MERGED: "The cell is merged with another, and has no value of its own. Unmerge and fill it.",
}
_SPREADSHEET_ERROR = re.compile(r"^#[A-Z][A-Z/0]+[!?]?$")


class _InvalidCell(NamedTuple):
    """The first invalid cell of the column `name`, which is a number if the column is unnamed.

    `reason` completes a sentence about the cell, and gives a fix that names `options`.
    """

    code: str
    name: str
    occurrence: Occurrence
    reason: str
    options: Sequence[str] = ()


@dataclass(frozen=True)
class ColumnValidator:
    """The checks on a scanned table. `locate_row` converts a row index to a position in a file."""

    roles: ColumnRoles
    read_options: ReadOptions
    statistics: ColumnStatistics
    locate_row: Callable[[int], RowPosition]

    def check_cells(self) -> None:
        """Reject garbled text, and the columns with invalid numbers or labels, all in one error."""
        self._check_text_encoding()
        cells_by_name: dict[str, _InvalidCell] = {}
        for cell in (*self._iter_invalid_numbers(), *self._iter_invalid_labels()):
            cells_by_name.setdefault(cell.name, cell)
        if cells_by_name:
            raise self._make_cells_error(list(cells_by_name.values()))
        levels = self.statistics.levels
        if names := [name for name in levels if len(levels[name]) > categories.MAX_LEVEL_COUNT]:
            raise LimitExceededError(
                "too_many_levels",
                f"There are more than {categories.MAX_LEVEL_COUNT:,} levels, which is the limit, "
                f"in {format_names(names)}. Merge levels, or add the column to `exclude`.",
                column=names[0],
                options=("exclude",),
                columns=names,
                suggested_options=self.read_options.suggest_columns(names),
            )

    def check_rows(self) -> None:
        """Reject missing values, an empty training set, and a holdout that matches no row."""
        statistics, read_options = self.statistics, self.read_options
        if not statistics.row_count:
            raise InvalidInputError("no_rows", "The file has a header but no rows.")
        missing = statistics.get_occurrences(MISSING)
        if missing and (read_options.missing == "error" or not statistics.training_row_count):
            raise self._make_missing_values_error(missing)
        if not statistics.training_row_count:
            raise make_no_rows_error()
        if read_options.holdout and not statistics.held_out_row_count:
            name, value = read_options.holdout
            message = f"No usable row has {quote_text(value)} in column {quote_text(name)}."
            raise InvalidInputError("empty_holdout", message, "/holdout/value", columns=(name,))

    def _make_missing_values_error(self, missing: dict[str, Occurrence]) -> InvalidInputError:
        """Return the error for the `missing` values, with the fix that suits their columns."""
        statistics, features = self.statistics, self.roles.feature_names
        empty = {name: each for name, each in missing.items() if each.count == statistics.row_count}
        options = ["exclude", "missing"]
        suggestion: SuggestedOptions | None = {"missing": "fill"}
        if self.read_options.is_imputing or empty.keys() - features:
            hint, options, suggestion = "No row is left.", [], None
        elif empty:
            missing, suggestion = empty, self.read_options.suggest_columns(list(empty))
            hint, options = "An empty column cannot be a feature: add it to `exclude`.", ["exclude"]
        elif features.isdisjoint(missing):
            hint = 'Set `missing` to "drop" to omit those rows.'
            options, suggestion = ["missing"], {"missing": "drop"}
        elif statistics.training_row_count:
            hint = (
                'Set `missing` to "fill", or to "drop" to omit the incomplete rows '
                f"({statistics.dropped_row_count:,}), or add the columns to `exclude`."
            )
        else:
            hint = 'No row is complete. Set `missing` to "fill", or add the columns to `exclude`.'
        has_missing_labels = not missing.keys().isdisjoint(self.statistics.levels)
        if has_missing_labels and not self.read_options.verbatim_labels:
            hint += ' If a text such as "NA" is a real level, list it in `not_missing`.'
            options = [*options, "not_missing"]
        names = sorted(missing, key=lambda name: missing[name].row)
        location = self.locate_row(missing[names[0]].row)
        return InvalidInputError(
            "missing_values" if self.read_options.missing == "error" else "no_rows",
            f"{location.message_prefix}Values are missing: {format_counts(missing)}. "
            f"The first is on {location.text}. {hint}",
            column=names[0],
            line=location.line,
            options=options,
            columns=names,
            suggested_options=suggestion,
        )

    def _check_text_encoding(self) -> None:
        labels = (
            occurrence.cell for occurrence in self.statistics.get_occurrences(GARBLED).values()
        )
        names = self.roles.get_names(self.roles.used) if self.roles.is_encoding_guessed else []
        if texts := [*filter(is_garbled, names), *labels]:
            message = (
                f"The file is not UTF-8, and as Windows-1252 it has {format_names(texts, 3)}. "
                'Set `text_encoding` to its encoding, such as "cp1251", or save it as "CSV UTF-8".'
            )
            raise InvalidInputError("unsupported_format", message, options=("text_encoding",))

    def _iter_invalid_numbers(self) -> Iterator[_InvalidCell]:
        """Yield the values in unnamed columns, the invalid numbers and weights, and mixed units.

        A currency symbol may be omitted from some cells, because it does not change the value.
        """
        statistics = self.statistics
        for name, occurrence in statistics.get_occurrences(UNNAMED).items():
            reason = "is in a column with no header. Name the column, clear it, or set `features`."
            yield _InvalidCell("unnamed_column", name, occurrence, reason, ("features",))
        invalid = sorted(
            statistics.get_occurrences(NOT_A_NUMBER).items(), key=lambda item: item[1].row
        )
        has_unit_row = len(invalid) > 1 and invalid[1][1].row == 0
        for name, occurrence in invalid:
            reason, options = self._describe_invalid_number(name, occurrence, has_unit_row)
            yield _InvalidCell("not_a_number", name, occurrence, reason, options)
        for name, occurrence in statistics.get_occurrences(INVALID_WEIGHT).items():
            reason = "is not a valid weight, which is 0, or from 1e-60 to 1e60."
            yield _InvalidCell("bad_weight", name, occurrence, reason)
        for name, occurrences in statistics.conditions.items():
            symbols = [symbol for symbol in numbers.UNIT_SYMBOLS if symbol in occurrences]
            units = (
                [*symbols, "plain numbers"] if self._has_plain_numbers(name, symbols) else symbols
            )
            if len(units) > 1:
                rarest = min(map(occurrences.__getitem__, symbols), key=lambda each: each.count)
                reason = f"is in a column that mixes {' and '.join(units)}. Use one unit."
                yield _InvalidCell("not_a_number", name, rarest, reason)

    def _has_plain_numbers(self, name: str, symbols: list[str]) -> bool:
        """Return whether the column `name` has percentages, and nonzero numbers without a sign."""
        if symbols != ["%"]:
            return False
        nonzero_count = self.statistics.totals.nonzero_counts[self.roles.numeric_indices[name]]
        return bool(nonzero_count > self.statistics.count_cells(name, NONZERO_PERCENTAGE))

    def _iter_invalid_labels(self) -> Iterator[_InvalidCell]:
        """Yield the invalid labels, and the evidence that a text column is not categorical."""
        roles = self.roles
        for column in roles.categorical:
            name, is_target = roles.names[column], column in roles.targets
            is_declared, is_verbatim = (
                column in roles.declared_categorical,
                column in roles.verbatim,
            )
            if is_verbatim and is_target:
                continue  # Class labels from memory are accepted as they are, as in a JSON request.
            levels = self.statistics.levels.get(name, {})
            texts_by_level: dict[str, str] = {}
            for text, occurrence in levels.items():
                other = texts_by_level.setdefault(categories.to_category_level(text), text)
                is_error_value = not (is_declared or is_verbatim) and _SPREADSHEET_ERROR.match(text)
                if len(text) > categories.MAX_LABEL_LENGTH:
                    reason = "is too long for a category level. Add the column to `exclude`."
                    yield _InvalidCell("not_a_feature", name, occurrence, reason, ("exclude",))
                elif is_error_value or text in PLACEHOLDER_MESSAGES:
                    reason, _ = self._describe_invalid_number(name, occurrence, has_unit_row=False)
                    yield _InvalidCell("not_a_number", name, occurrence, reason)
                elif other != text and not is_verbatim:
                    reason = f"and {quote_text(other)} are two spellings of one number. Use one."
                    yield _InvalidCell("not_a_feature", name, occurrence, reason)
            if is_declared:
                continue
            counts = {text: occurrence.count for text, occurrence in levels.items()}
            has_stored_codes = column not in roles.inferred and numbers.is_numeric_column(
                list(counts), list(counts.values())
            )
            if not has_stored_codes and (
                invalid := categories.find_invalid_level(counts, is_target)
            ):
                option_names = " or ".join(f"`{option}`" for option in invalid.options)
                reason = f"{invalid.reason}, or add the column to {option_names}."
                yield _InvalidCell(
                    "not_a_feature", name, levels[invalid.text], reason, invalid.options
                )

    def _describe_invalid_number(
        self, name: str, occurrence: Occurrence, has_unit_row: bool
    ) -> tuple[str, list[str]]:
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
        if occurrence.count == 1 and has_unit_row:
            return (
                "appears to be in a row of units under the header. Remove the row, or set "
                "`header_row` if it is the header."
            ), ["header_row"]
        prefix = "is not a number. Correct the cell,"
        if self.read_options.is_prediction:  # The model fixes the column roles.
            return f"{prefix} or list it in `missing_values`.", ["missing_values"]
        if name in roles.feature_names:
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

    def _make_cells_error(self, cells: list[_InvalidCell]) -> InvalidInputError:
        """Return an error that locates the first of `cells`, and lists the others' columns."""
        (code, name, occurrence, reason, _), *others = cells
        location, is_named = self.locate_row(occurrence.row), name in self.roles.names
        sentence = PLACEHOLDER_MESSAGES.get(
            occurrence.cell, f"{quote_text(occurrence.cell)} {reason}"
        )
        message = (
            f"{location.message_prefix}Column {quote_text(name) if is_named else name}, "
            f"{location.text}: {sentence}"
        )
        if others:
            names = format_names([cell.name for cell in others], 20)
            examples = format_names([cell.occurrence.cell for cell in others], 5)
            message += f" Also unusable: {names}, because of {examples}."
        return InvalidInputError(
            code,
            message,
            column=name if is_named else None,
            line=location.line,
            options=list(dict.fromkeys(option for cell in cells for option in cell.options)),
            columns=[cell.name for cell in cells if cell.code != "unnamed_column"],
            suggested_options=self._suggest_options(cells),
        )

    def _suggest_options(self, cells: list[_InvalidCell]) -> SuggestedOptions | None:
        """Return the options that avoid all `cells`, or None unless their fixes name `exclude`."""
        if not all(
            "exclude" in cell.options and cell.name in self.roles.feature_names for cell in cells
        ):
            return None
        categorical = [cell.name for cell in cells if cell.options[0] == "categorical"]
        excluded = [cell.name for cell in cells if cell.options[0] != "categorical"]
        return self.read_options.suggest_columns(excluded, categorical)
