"""The notes that tell the user how a table was interpreted."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import compress

from noiseridge.refusals import Note, format_names, quote_text
from noiseridge.source import Columns
from noiseridge.tables.columns.roles import ColumnRoles
from noiseridge.tables.columns.statistics import (
    IMPUTED,
    MISSING,
    NON_ASCII,
    ColumnStatistics,
    Occurrence,
)
from noiseridge.tables.formats.table import Table
from noiseridge.tables.read_options import ReadOptions

MAX_LISTED_COLUMN_COUNT = 100
# With fewer rows, a column may increase in steps of 1 by accident.
_MIN_ROW_NUMBER_COUNT = 5
_LEADING_ZERO_LINE = re.compile(r"^0[0-9]+$", re.MULTILINE)


def make_parsing_notes(
    roles: ColumnRoles, read_options: ReadOptions, statistics: ColumnStatistics
) -> list[Note]:
    """Return the notes on excluded columns, the text encoding, percentages and missing values."""
    notes = list(roles.notes)
    if roles.is_encoding_guessed:
        labels = [occurrence.cell for occurrence in statistics.get_occurrences(NON_ASCII).values()]
        texts = [text for text in (*roles.get_names(roles.used), *labels) if not text.isascii()]
        examples = f", which gave {format_names(texts, 3)}" if texts else ""
        message = (
            f"The file is not UTF-8, and was decoded as Windows-1252{examples}. "
            "If that is wrong, set `text_encoding`."
        )
        notes.append(Note("encoding_guessed", message, options=("text_encoding",)))
    if names := list(statistics.get_occurrences("%")):
        message = f"{_format_subject(names, 'has', 'have')} percentages: 12% was read as 0.12."
        notes.append(Note("percent", message, columns=names))
    if imputed := statistics.get_occurrences(IMPUTED):
        message = f"Missing values were filled: {format_counts(imputed, MAX_LISTED_COLUMN_COUNT)}."
        notes.append(Note("values_filled", message, columns=list(imputed)))
    if statistics.dropped_row_count:
        missing = statistics.get_occurrences(MISSING)
        message = (
            f"Incomplete rows were dropped ({statistics.dropped_row_count:,}). "
            f"Values were missing: {format_counts(missing, MAX_LISTED_COLUMN_COUNT)}."
        )
        notes.append(Note("rows_dropped", message, columns=list(missing)))
    return notes


def iter_type_notes(
    roles: ColumnRoles, table: Table, statistics: ColumnStatistics, columns: Columns
) -> Iterator[Note]:
    """Yield notes on the categorical columns, and on numbers that may not be measurements."""
    if names := list(columns.categories):
        subject = _format_subject(names, "was", "were", MAX_LISTED_COLUMN_COUNT)
        message = f"{subject} encoded as indicators, one for each level"
        if columns.encoding == "reference":
            references = [levels[0] for levels in columns.categories.values() if levels]
            message += f" except the reference: {format_names(references, MAX_LISTED_COLUMN_COUNT)}"
        yield Note("category_encoded", f"{message}.", columns=names)

    values = statistics.head_values
    is_consecutive = (values[1:] - 1 == values[:-1]).all(axis=0)
    consecutive = compress(roles.get_names(roles.numeric), is_consecutive)
    names = [name for name in consecutive if name in roles.feature_names]
    if names and len(values) >= _MIN_ROW_NUMBER_COUNT:
        message = (
            f"{_format_subject(names, 'looks', 'look')} like a row number. "
            "Add a column that is not a measurement to `exclude`."
        )
        yield Note("row_number", message, options=("exclude",), columns=names)

    names = [
        roles.names[column]
        for column in roles.numeric
        if isinstance(sample := table.samples[column], tuple)
        and _LEADING_ZERO_LINE.search("\n".join(sample))
    ]
    if names:
        message = (
            f"{_format_subject(names, 'has', 'have')} leading zeros. "
            "Add a column of codes to `categorical` or `exclude`."
        )
        yield Note("leading_zeros", message, options=("categorical", "exclude"), columns=names)


def format_counts(occurrences: Mapping[str, Occurrence], max_count: int = 20) -> str:
    """Return text such as '3 in "age", 1 in "zone"' for the `max_count` most affected columns."""
    names = sorted(occurrences, key=lambda name: (-occurrences[name].count, name))
    text = ", ".join(
        f"{occurrences[name].count:,} in {quote_text(name)}" for name in names[:max_count]
    )
    if (omitted_count := len(names) - max_count) > 0:
        noun = "column" if omitted_count == 1 else "columns"
        text += f", and some in {omitted_count:,} more {noun}"
    return text


def _format_subject(
    names: Sequence[str], singular_verb: str, plural_verb: str, max_count: int = 8
) -> str:
    """Return text such as 'Column "a" has' or 'Columns "a", "b" have'."""
    if len(names) == 1:
        return f"Column {format_names(names)} {singular_verb}"
    return f"Columns {format_names(names, max_count)} {plural_verb}"
