"""The missing, atypical and unseen values of a request's rows, as notes or as a rejection."""

from collections import Counter, defaultdict

import numpy as np

from noiseridge.core.data.typical_range import MAX_STANDARD_DEVIATIONS
from noiseridge.operations.schemas.prepared_model import EncodedRows
from noiseridge.refusals import InvalidInputError, Note, quote_text
from noiseridge.source import Columns
from noiseridge.tables.columns.notes import MAX_LISTED_COLUMN_COUNT
from noiseridge.tables.row_source import RowSource

_NOTE_TEMPLATES = {
    "values_filled": "Missing values were filled: {counts}.",
    "rows_dropped": "Incomplete rows have no prediction ({row_count:,}). "
    "Values were missing: {counts}.",
    "unseen_levels": "Some levels did not occur in training, so all their indicators are 0: "
    "{counts}.",
    "extrapolation": f"Some values are over {MAX_STANDARD_DEVIATIONS} standard deviations from the "
    "training mean: {counts}. Their predictions are unreliable, so check the units.",
}


class CellCounts:
    """The totals of the `EncodedRows` of one request."""

    def __init__(self) -> None:
        self._counts = defaultdict[str, Counter[str]](Counter)
        self._incomplete_row_count = 0
        self._first_missing: tuple[int, str] | None = None

    def append_rows(self, first_row: int, encoded: EncodedRows) -> None:
        for code, counts in encoded.cell_counts.items():
            self._counts[code].update(counts)
        if encoded.first_missing:
            row, name = encoded.first_missing
            self._first_missing = self._first_missing or (first_row + row, name)
            self._incomplete_row_count += len(np.unique(encoded.incomplete_rows))

    def check_complete(self, rows: RowSource, columns: Columns) -> None:
        """Reject the request if a missing value of `rows` could not be imputed."""
        if self._first_missing is None:
            return
        row, name = self._first_missing
        position, options = rows.locate_row(row), ["missing"]
        counts, names = self._format_counts("rows_dropped")
        message = (
            f"Values are missing: {counts}. The first is on {position.text}. "
            'Supply them, or set `missing` to "drop" to give those rows no prediction.'
        )
        if not columns.categories.keys().isdisjoint(names):
            message += ' If a text such as "NA" is a real level, list it in `not_missing`.'
            options.append("not_missing")
        raise InvalidInputError(
            "missing_values",
            message,
            position.pointer,
            name,
            position.line,
            options=options,
            columns=list(dict.fromkeys([name, *names])),
            suggested_options={"missing": "drop"},
        )

    def make_notes(self) -> list[Note]:
        notes = []
        for code in filter(self._counts.get, _NOTE_TEMPLATES):
            counts, names = self._format_counts(code)
            message = _NOTE_TEMPLATES[code].format(
                counts=counts, row_count=self._incomplete_row_count
            )
            notes.append(Note(code, message, columns=names))
        return notes

    def _format_counts(self, code: str) -> tuple[str, list[str]]:
        """Return text such as '3 in "age", 1 in "zone"' for the largest counts, and their names."""
        listed = dict(self._counts[code].most_common(MAX_LISTED_COLUMN_COUNT))
        text = ", ".join(f"{count:,} in {quote_text(name)}" for name, count in listed.items())
        return text, list(listed)
