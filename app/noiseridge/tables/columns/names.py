"""Validate the header of a table, and resolve the column names in a request to indices."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from noiseridge.refusals import InvalidInputError, format_names, quote_text
from noiseridge.tables.columns.numbers import is_missing_number, is_number, strip_number_formatting
from noiseridge.tables.formats.table import Table
from noiseridge.tables.header import NameIndex, normalize_name
from noiseridge.tables.read_options import ReadOptions

# The names that pandas gives to an unnamed index when it writes or reads a file.
_PANDAS_INDEX_NAME = re.compile(r"Unnamed: \d+(\.\d+)?|__index_level_\d+__")
# A row of data is unlikely to have this many numbers in monotonic order.
_MIN_MONOTONIC_NAME_COUNT = 8


def read_column_names(table: Table, read_options: ReadOptions) -> list[str]:
    """Return the normalized names, with "" for an unnamed column or an unnamed pandas index."""
    names = [
        "" if _PANDAS_INDEX_NAME.fullmatch(name) else normalize_name(name) for name in table.names
    ]
    line = table.header_line
    subject = f"The header on {table.line_unit} {line}" if line else "The header"
    hint, options = "", []
    if table.sheet is not None:
        subject += f" of the sheet {quote_text(table.sheet)}"
    if others := [sheet for sheet in table.sheets if sheet != table.sheet]:
        hint, options = f" To read {format_names(others)}, set `sheet`.", ["sheet"]
    if line and read_options.header_row is None and _is_data_row(names, table):
        message = (
            f"{subject} looks like a row of data. If it is one, set `header_row` to 0, and the "
            "columns are named x1, x2 and so on. If it holds the column names, set `header_row` "
            f"to {line}.{hint}"
        )
        raise InvalidInputError("no_header", message, line=line, options=["header_row", *options])
    counts = Counter(filter(None, names))
    if len(counts) < counts.total():
        name = counts.most_common(1)[0][0]
        first, second, *_ = (number for number, other in enumerate(names, 1) if other == name)
        message = (
            f"{subject} names both column {first} and column {second} {quote_text(name)}. "
            f"Rename one.{hint}"
        )
        raise InvalidInputError(
            "duplicate_column", message, column=name, line=line, options=options
        )
    return names


def _is_data_row(names: list[str], table: Table) -> bool:
    """Return whether `names` look like a row of data and not like a header."""
    samples = [(name, sample) for name, sample in zip(names, table.samples, strict=True) if name]
    for name, sample in samples:
        # Text above numbers is a name, unless it recurs in the column like a missing-value marker.
        is_text = not (is_number(name) or is_missing_number(name))
        if is_text and any(map(is_number, sample)) and sample.count(name) < 2:
            return False
    if numeric_names := [name for name, _ in samples if is_number(name)]:
        return not _is_numeric_header(numeric_names)
    recurring_count = sum(name in sample for name, sample in samples)
    return 2 * recurring_count > len(samples) > 1


def _is_numeric_header(names: list[str]) -> bool:
    """Return whether numeric `names` are a sequence like wavelengths, years or pandas' 0, 1, 2."""
    texts = (strip_number_formatting(name).replace(",", ".") for name in names)
    try:
        values = np.array([re.sub(r"[^\d.eE+-]", "", text) for text in texts]).astype(float)
    except ValueError:
        return False
    steps = np.diff(values)
    if not (len(steps) and ((steps > 0).all() or (steps < 0).all())):
        return False
    is_years = all(re.fullmatch(r"(19|20)\d\d", name) for name in names)
    is_range = all(map(str.isdigit, names)) and np.array_equal(values, np.arange(len(values)))
    return len(names) >= _MIN_MONOTONIC_NAME_COUNT or is_years or is_range


def find_unnamed_indices(table: Table, names: list[str]) -> list[int]:
    """Return the columns that hold row names: an unnamed first one, and pandas' unnamed indices."""
    return [
        column
        for column, name in enumerate(names)
        if not name and (column == 0 or table.names[column].strip())
    ]


class ColumnResolver:
    """A lookup from a name to column indices. The name of a list column gives all its items.

    Names match as in `NameIndex`. Each `pointer` is the JSON pointer of the option that holds the
    name, for errors.
    """

    def __init__(self, names: list[str], table: Table) -> None:
        self._names, self._table = names, table
        self._columns_by_name = {name: [column] for column, name in enumerate(names) if name}
        for name, item_columns in table.list_columns.items():
            self._columns_by_name[normalize_name(name)] = list(item_columns)
        self._index = NameIndex(self._columns_by_name)

    def resolve_name(self, name: str, pointer: str) -> list[int]:
        """Return the columns that `name` refers to, or raise an error if there are none."""
        if match := self._index.find_name(normalize_name(name)):
            return self._columns_by_name[match]
        candidates = format_names(list(self._columns_by_name), 20)
        message = f"There is no column {quote_text(name)}. The candidates are {candidates}."
        options = []
        if self._table.is_encoding_guessed:
            message += " If they look garbled, set `text_encoding`."
            options = ["text_encoding"]
        raise InvalidInputError(
            "unknown_column", message, pointer, options=options, columns=(name,)
        )

    def resolve_passthrough_column(self, name: str) -> int:
        """Return the column `name`, which may be "" for the first of `find_unnamed_indices`."""
        indices = [] if name else find_unnamed_indices(self._table, self._names)
        column = indices[0] if indices else self.resolve_scalar_column(name, "/passthrough")
        assert column is not None
        if self._table.samples[column] == "other":
            message = (
                f"Column {quote_text(name)} holds neither numbers nor text. "
                "Remove it from `passthrough`."
            )
            raise InvalidInputError("invalid_data", message, column=name, options=("passthrough",))
        return column

    def resolve_names(self, names: Sequence[str], pointer: str) -> list[int]:
        """Return the columns of all `names`, in order."""
        return [
            column
            for index, name in enumerate(names)
            for column in self.resolve_name(name, f"{pointer}/{index}")
        ]

    def resolve_scalar_column(self, name: str | None, pointer: str) -> int | None:
        """Return the one column that `name` refers to, or None if `name` is None."""
        if name is None:
            return None
        column, *others = self.resolve_name(name, pointer)
        if others:
            message = f"Column {quote_text(name)} holds lists, but one value per row is required."
            raise InvalidInputError("not_a_number", message, pointer, columns=(name,))
        return column
