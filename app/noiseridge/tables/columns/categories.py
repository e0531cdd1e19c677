"""Normalize and order labels, and decide whether a text column can be encoded as categories."""

import re
import unicodedata
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from noiseridge.refusals import quote_text
from noiseridge.tables.columns.numbers import BOOLEAN_DIGITS, is_number
from noiseridge.tables.header import casefold_name, parse_decimal, strip_quotes

MAX_LEVEL_COUNT = 1000
MAX_LABEL_LENGTH = 1000
# The level that `missing: "fill"` gives to a missing label.
MISSING_LEVEL = "(missing)"
# A column with more levels must be listed in `categorical`.
_MAX_INFERRED_LEVEL_COUNT = 100

_INTEGER_WITH_DECIMALS = re.compile(r"(-?[0-9]+)\.0{1,2}")
_NUMBER_WITH_COMMA = re.compile(r"-?[0-9]+,[0-9]+(e[+-][0-9]+)?")
_NUMBER_WITH_EXPONENT = re.compile(r"-?[1-9](\.[0-9]+)?e[+-][0-9]{1,2}")
_NUMBER_WITH_UNIT = re.compile(r"([^\d\s]{0,3}\s?)[+-]?\d[\d.,]*(?P<unit>\s?[^\d\s]{1,12})?")
_TIMESTAMP = re.compile(
    r"(?:(\d{4}-\d\d-\d\d)[ T])?(\d\d:\d\d:\d\d)(\.\d+)?(Z|[+-]\d\d(?::?\d\d)?)?"
)
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = re.compile(
    r"\d{1,4}([-/.])\d{1,2}\1\d{2,4}\b.*|\d{4}-\d\d-\d\dT.*|\d{4}-\d\d|\d{1,2}:\d\d.*"
    rf"|(\w+, )?(\d{{1,2}}\.?[- ]{_MONTH}\b.*|{_MONTH}\.?[- ]\d.*)",
    re.IGNORECASE,
)


class InvalidLevel(NamedTuple):
    """A level, why its column is rejected, and the options that can list it, the best first.

    `reason` completes a sentence about the level, and starts another with a fix.
    """

    text: str
    reason: str
    options: tuple[str, ...] = ("categorical", "exclude")


def normalize_label(value: object) -> str:
    """Return the label of a class, a group or a category level, for every kind of input.

    A boolean becomes "true" or "false", the float 1.0 becomes "1", and a string is unchanged.
    """
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, float | np.floating):
        return str(value).removesuffix(".0")
    return str(value)


def normalize_file_label(
    cell: str | None, get_decimal_separator: Callable[[], str] = lambda: "."
) -> str:
    """Return the label of a cell of a file, independent of the program that wrote the file.

    Programs differ in how they write numbers, booleans and timestamps, so these are recognized
    and rewritten. `get_decimal_separator` may scan the file, and is called only if necessary.
    """
    text = unicodedata.normalize("NFC", strip_quotes(cell or "")[: MAX_LABEL_LENGTH + 1])
    if _NUMBER_WITH_COMMA.fullmatch(text) and get_decimal_separator() == ",":
        text = text.replace(",", ".")
    if _NUMBER_WITH_EXPONENT.fullmatch(text):  # R writes 100000 as 1e+05.
        return normalize_label(float(text))
    if text.lower() in BOOLEAN_DIGITS:
        return normalize_label(text.lower() == "true")
    if timestamp := _TIMESTAMP.fullmatch(text):
        return _format_timestamp(*timestamp.groups(""))
    return text


def _format_timestamp(date: str, time: str, fraction: str, zone: str) -> str:
    """Return the timestamp in UTC if it has a zone, without a zero fraction or a midnight time."""
    if date and zone:
        with suppress(ValueError, OverflowError):
            utc = datetime.fromisoformat(f"{date} {time}{zone}").astimezone(UTC)
            date, time, zone = utc.date().isoformat(), utc.time().isoformat(), "Z"
    time += fraction.rstrip("0").rstrip(".") + zone
    return date if date and time == "00:00:00" else f"{date} {time}".lstrip()


def to_category_level(file_label: str) -> str:
    """Return "1" for "1.0", which pandas writes if an integer column has missing values.

    This is separate from `normalize_file_label` so that validation can reject a column that has
    both forms, where they may be different codes.
    """
    match = file_label.endswith("0") and _INTEGER_WITH_DECIMALS.fullmatch(file_label)
    return match[1] if match else file_label


def to_level_key(level: str) -> Decimal | str:
    """Return the value of `level`, such as 1 for true and 0.05 for 5%, or else its file label."""
    label = normalize_file_label(level)
    number = parse_decimal(re.sub("%$", "e-2", BOOLEAN_DIGITS.get(label, label)))
    return label if number is None else number


def sort_levels(levels: Collection[str]) -> list[str]:
    """Return `levels` in numeric order if all are numbers, and otherwise in lexicographic order."""
    ordered = sorted(levels)
    are_numbers = all(parse_decimal(level) is not None for level in ordered)
    return sorted(ordered, key=float) if are_numbers else ordered


def is_date_column(texts: Collection[str]) -> bool:
    """Return whether more than half of `texts` look like dates or times."""
    return 2 * sum(bool(_DATE.fullmatch(text)) for text in texts) > len(texts)


def find_invalid_level(counts: Mapping[str, int], is_target: bool) -> InvalidLevel | None:
    """Return evidence that a text column is not categorical, or None if there is none.

    `counts` has the frequency of each level. Columns listed in `categorical` skip this check.
    """
    levels = list(counts)
    if is_target:
        variant = _find_spelling_variant(counts)
        return variant and variant._replace(options=("categorical",))
    if is_date_column(levels):
        # As levels, the dates of new rows would be unknown to the model.
        return InvalidLevel(levels[0], "is a date or a time. Convert it to a number", ("exclude",))
    if len(levels) > min(MAX_LEVEL_COUNT, max(sum(counts.values()) / 2, 3)):
        reason = "is one of so many distinct texts that they may be identifiers. Merge levels"
        return InvalidLevel(levels[0], reason, ("exclude", "categorical"))
    if len(levels) > _MAX_INFERRED_LEVEL_COUNT:
        return InvalidLevel(levels[0], f"is one of {len(levels):,} levels. Merge levels")
    if number := next(filter(is_number, levels), None):
        return InvalidLevel(number, "is a number, though most cells are not. Correct the cells")
    units = {match and match["unit"] for match in map(_NUMBER_WITH_UNIT.fullmatch, levels)}
    if len(levels) > 2 and len(units) == 1 and None not in units:
        return InvalidLevel(levels[0], "is a number with a unit. Remove the units")
    return _find_spelling_variant(counts)


def _find_spelling_variant(counts: Mapping[str, int]) -> InvalidLevel | None:
    """Return a level that equals a more frequent one except for case, spacing or a final period."""
    levels_by_key: dict[str, str] = {}
    for level in sorted(counts, key=lambda level: -counts[level]):
        key = casefold_name(unicodedata.normalize("NFKC", level)).rstrip(".")
        if (other := levels_by_key.setdefault(key, level)) != level:
            reason = f"looks like another spelling of {quote_text(other)}. Correct the cells"
            return InvalidLevel(level, reason)
    return None
