"""Parse formatted numbers, such as "$1,234.50", "(12)" and "7,5 %".

One decimal separator, "." or ",", applies to a whole file.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import polars as pl

from noiseridge.core.numerics.arrays import Indices, Vector
from noiseridge.tables.header import strip_quotes
from noiseridge.tables.read_options import DEFAULT_MISSING_MARKERS

BOOLEAN_DIGITS = {"true": "1", "false": "0"}
UNIT_SYMBOLS = "$€£¥%"
# The format code of a boolean in the result of `parse_numbers`.
BOOLEAN_FORMAT = 1

# The lowercase texts that mark a missing value in a numeric column.
_NUMERIC_MISSING_MARKERS = {
    *map(str.lower, DEFAULT_MISSING_MARKERS),
    *("-", "\u2013", "\u2014", ".", "..", "...", "\u2026", ":"),
    *("none", "n.a.", "?", r"\n"),
}
# A column is numeric if it has this many booleans for each invalid cell.
_MIN_BOOLEANS_PER_INVALID_CELL = 9
# This many unambiguous numbers determine the decimal separator.
_DECISIVE_VOTE_COUNT = 12

# These patterns must be valid in the regular expressions of both Python and polars.
SEPARATOR_PATTERN = "[0-9][.,]|[.,][0-9]"
_SPACE_OR_APOSTROPHE = "[ '\u2019\u00a0\u202f\u2009]"
_FORMATTING_REPLACEMENTS = {
    "\u2212": "-",  # The Unicode minus sign.
    r"^\((.*)\)$": r"-\1",  # Accounting notation for a negative number.
    r"^([+-]?)\s*[$€£¥]\s*": r"\1",
    r"^(.*\S)\s*[$€£¥%]$": r"\1",  # Without the anchor, a run of spaces takes quadratic time.
}


def _build_number_pattern(decimal: str, thousands: str) -> str:
    """Return the pattern of a number with the given decimal and thousands separators."""
    # Inner groups may have two digits, as in the Indian 12,34,567.
    groups = rf"(?:[{thousands}][0-9]{{2,3}})*[{thousands}][0-9]{{3}}"
    grouped = rf"[1-9][0-9]{{0,2}}(?:{groups}|(?:{_SPACE_OR_APOSTROPHE}[0-9]{{3}})+)"
    mantissa = rf"(?:(?:[0-9]+|{grouped})(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)"
    return rf"^[+-]?{mantissa}(?:[eE][+-]?[0-9]+)?$"


_NUMBER_PATTERNS = {".": _build_number_pattern(".", ","), ",": _build_number_pattern(",", ".")}
_NUMBER_REGEXES = {separator: re.compile(text) for separator, text in _NUMBER_PATTERNS.items()}
_PLAIN_NUMBER = re.compile(r"[+-]?[0-9]+(?:\.[0-9]*)?(?:[eE][+-]?[0-9]+)?")


def strip_number_formatting(cell: str) -> str:
    """Return `cell` without padding, a currency or percent sign, or accounting parentheses."""
    cell = strip_quotes(cell)
    if not _PLAIN_NUMBER.fullmatch(cell):
        for pattern, replacement in _FORMATTING_REPLACEMENTS.items():
            cell = re.sub(pattern, replacement, cell)
    return cell


def find_valid_separators(cell: str) -> str:
    """Return the decimal separators under which `cell` is a number: ".,", ".", "," or ""."""
    cell = strip_number_formatting(cell)
    return "".join(separator for separator, regex in _NUMBER_REGEXES.items() if regex.match(cell))


def is_number(cell: str) -> bool:
    return bool(_PLAIN_NUMBER.fullmatch(cell) or find_valid_separators(cell))


def is_missing_number(cell: str) -> bool:
    return strip_quotes(cell).lower() in _NUMERIC_MISSING_MARKERS


def is_mostly_numeric(number_count: int, boolean_count: int, invalid_count: int) -> bool:
    """Return whether a column with these cell counts is numeric with errors, and not text."""
    return (
        number_count >= invalid_count
        or boolean_count >= _MIN_BOOLEANS_PER_INVALID_CELL * invalid_count
    )


def is_numeric_column(cells: Sequence[str], counts: Sequence[int] | None = None) -> bool:
    """Return whether `cells`, which occur with the frequencies `counts`, are mostly numeric.

    Without `counts` the result is only an initial guess, so three plain numbers are sufficient.
    """
    if counts is None and cells and all(map(_PLAIN_NUMBER.fullmatch, cells[:3])):
        return True
    number_count = boolean_count = invalid_count = 0
    for cell, count in zip(cells, counts or [1] * len(cells), strict=True):
        if is_number(cell):
            number_count += count
        elif strip_quotes(cell).lower() in BOOLEAN_DIGITS:
            boolean_count += count
        elif not is_missing_number(cell):
            invalid_count += count
    return is_mostly_numeric(number_count, boolean_count, invalid_count)


def parse_numeric_markers(markers: Sequence[str | float]) -> list[float]:
    """Return the `markers` that are numbers, and their values after rounding to float32."""
    values = []
    for marker in markers:
        text = str(marker).strip()
        if find_valid_separators(text) == ",":
            text = text.replace(",", ".")
        if _PLAIN_NUMBER.fullmatch(text):
            values.append(float(text))
    # The bounds lie within the normal range of float32.
    return values + [float(np.float32(value)) for value in values if 1e-37 < abs(value) < 3e38]


def infer_decimal_separator(cells: Iterable[str]) -> str | None:
    """Return the separator of most unambiguous numbers in `cells`, or None if there are none."""
    votes: Counter[str] = Counter()
    for cell in cells:
        if ("." in cell or "," in cell) and len(separator := find_valid_separators(cell)) == 1:
            votes[separator] += 1
            if votes[separator] >= _DECISIVE_VOTE_COUNT:
                break
    if not votes:
        return None
    return "." if votes["."] >= votes[","] else ","


def parse_numbers(
    cells: pl.Series, get_decimal_separator: Callable[[], str], missing_markers: Sequence[str]
) -> tuple[Vector, Indices]:
    """Return the value and the format code of each of the string `cells`.

    The value is NaN for a missing cell and infinity for an invalid one. The format code is the
    code point of the cell's unit symbol, `BOOLEAN_FORMAT`, or 0. `get_decimal_separator` may scan
    the file, and is called only if a cell contains a separator.
    """
    separator = get_decimal_separator() if cells.str.contains(SEPARATOR_PATTERN).any() else "."
    # With a decimal comma, "." becomes "x" so that the cast fails and leaves it to the slow path.
    plain = cells if separator == "." else cells.str.replace_many([",", "."], [".", "x"])
    cast_values = plain.str.strip_chars().cast(pl.Float64, strict=False)
    unparsed_rows = (cast_values.is_null() & cells.is_not_null()).arg_true()
    values = cast_values.to_numpy(writable=True)
    formats = np.zeros(len(cells), np.uint16)
    if len(unparsed_rows):
        encoded = cells.gather(unparsed_rows).rechunk().to_arrow().dictionary_encode()
        distinct_values, distinct_formats = _parse_formatted_numbers(
            pl.Series(encoded.dictionary).str.strip_chars(), separator, missing_markers
        )
        rows, codes = unparsed_rows.to_numpy(), np.from_dlpack(encoded.indices)
        values[rows], formats[rows] = distinct_values[codes], distinct_formats[codes]
    return values, formats


def _parse_formatted_numbers(
    cells: pl.Series, separator: str, missing_markers: Sequence[str]
) -> tuple[Vector, Indices]:
    """Return the same as `parse_numbers`, for the cells that a plain cast cannot parse."""
    cells = cells.str.replace(r"^'\s*(.*?)\s*'$", "${1}")  # This is `strip_quotes`.
    lowercase = cells.str.to_lowercase()
    formats = np.zeros(len(cells), np.uint16)
    formats[lowercase.is_in(list(BOOLEAN_DIGITS)).to_numpy()] = BOOLEAN_FORMAT
    for symbol in UNIT_SYMBOLS:
        formats[cells.str.contains(symbol, literal=True).to_numpy()] = ord(symbol)
    text = lowercase.replace(BOOLEAN_DIGITS)
    for pattern, replacement in _FORMATTING_REPLACEMENTS.items():
        text = text.str.replace(pattern, replacement.replace(r"\1", "${1}"))
    digits = text.str.replace_all(f"[^0-9e+{separator}-]", "").str.replace(",", ".")
    divisors = np.where(formats == ord("%"), 100, 1)
    values = digits.cast(pl.Float64, strict=False).to_numpy() / divisors
    values = np.where(text.str.contains(_NUMBER_PATTERNS[separator]).to_numpy(), values, np.inf)
    is_missing = lowercase.is_in(_NUMERIC_MISSING_MARKERS) | cells.is_in(list(missing_markers))
    values[is_missing.to_numpy()] = np.nan
    return values, formats
