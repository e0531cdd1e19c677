"""Find the header among the first rows of a sheet or a text file, and normalize column names."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from decimal import Decimal
from functools import cached_property

type TextRow = Sequence[str]

_DECIMAL_NUMBER = re.compile(r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]{1,3})?")


def strip_quotes(cell: str) -> str:
    """Return `cell` without padding, and without the single quotes that UCI and Weka files use."""
    cell = cell.strip()
    is_quoted = len(cell) > 1 and cell[0] == cell[-1] == "'"
    return cell[1:-1].strip() if is_quoted else cell


def normalize_name(name: str) -> str:
    """Return `name` in Unicode NFC form, without byte order marks, quotes or extra whitespace."""
    if name.isascii() and name.isidentifier():
        return name
    name = unicodedata.normalize("NFC", name).replace("\ufeff", "")
    return " ".join(strip_quotes(name).split())


def casefold_name(name: str) -> str:
    """Return the key under which `name` is compared case-insensitively."""
    return normalize_name(name).casefold()


def parse_decimal(text: str) -> Decimal | None:
    """Return the exact number that `text` spells with a decimal point, or else None."""
    return Decimal(text) if _DECIMAL_NUMBER.fullmatch(text) else None


def to_name_key(name: str) -> Decimal | str:
    """Return the key under which column names match: a number's value, or else casefolded text."""
    text = casefold_name(name)
    number = parse_decimal(text.replace(",", "."))
    return text if number is None else number


class NameIndex:
    """A lookup of `names` by other spellings. It is fast if `names` is a set or a mapping."""

    def __init__(
        self, names: Collection[str], to_key: Callable[[str], Decimal | str] = to_name_key
    ) -> None:
        self._names, self._to_key = names, to_key

    def find_name(self, name: str) -> str | None:
        """Return `name` if it is in `names`, or else the only one with its key, or else None."""
        if name in self._names:
            return name
        key = self._to_key(name)
        return self._names_by_key.get(key, str(key) if key in self._names else None)

    @cached_property
    def _names_by_key(self) -> dict[Decimal | str, str | None]:
        names: dict[Decimal | str, str | None] = {}
        for name in self._names:
            # A name that is its own key is left out, which spares a wide model much memory.
            if (key := self._to_key(name)) != name:
                names[key] = None if key in names or key in self._names else name
        return names


def generate_column_names(count: int) -> list[str]:
    """Return the default names x1, x2, ... for `count` columns."""
    return [f"x{number}" for number in range(1, count + 1)]


def get_row_width(row: TextRow) -> int:
    """Return the length of `row` without its trailing empty cells."""
    width = len(row)
    while width and not row[width - 1].strip():
        width -= 1
    return width


def find_modal_width(rows: Sequence[TextRow]) -> int:
    """Return the most frequent width of the nonempty `rows`. A tie goes to the greater width."""
    counts = Counter(filter(None, map(get_row_width, rows)))
    return max(counts, key=lambda width: (counts[width], width), default=0)


def find_header(rows: Sequence[TextRow], requested_names: Sequence[str]) -> tuple[int, int]:
    """Return the index of the header in `rows`, and how many `requested_names` it contains.

    The header is the first row with the most matches. Among those, a row that names every data
    column is preferred, which a title does not. The first data column may be unnamed, because it
    may be a row index.
    """
    requested_keys, width = set(map(to_name_key, requested_names)), find_modal_width(rows)

    def is_data_column(column: int) -> bool:
        filled_count = sum(column < len(row) and bool(row[column].strip()) for row in rows)
        return 2 * filled_count > len(rows)

    def has_all_names(row: TextRow) -> bool:
        first_column = next(filter(is_data_column, range(width)), 0)
        unnamed = (column for column in range(first_column + 1, width) if not row[column].strip())
        return get_row_width(row) >= width and not any(map(is_data_column, unnamed))

    best_index, best_score = 0, (-1, False)
    for index, row in enumerate(rows):
        if not get_row_width(row):
            continue
        match_count = 0
        if requested_keys:
            match_count = len(requested_keys.intersection(map(to_name_key, row)))
        if match_count < best_score[0]:
            continue
        if (score := (match_count, has_all_names(row))) > best_score:
            best_index, best_score = index, score
        if best_score == (len(requested_keys), True):
            break
    return best_index, max(best_score[0], 0)
