"""Sort group labels chronologically, for forward cross-validation, if their order is certain."""

import re
from collections.abc import Callable, Collection, Sequence
from datetime import datetime, time
from decimal import Decimal
from typing import Any, NamedTuple

from noiseridge.tables.columns.categories import sort_levels

_NUMBER = re.compile(r"[+-]?((0|[1-9][0-9]*)(\.[0-9]+)?|\.[0-9]+)([eE][+-]?[0-9]{1,3})?")
# Without a prefix, four or more digits could be a date such as 012025, which is not a counter.
_COUNTER = re.compile(r"([^0-9]+|(?=[0-9]{1,3}$))([0-9]+)")
# This also matches a weekly period of pandas, such as 2026-01-05/2026-01-11.
_DATE = re.compile(r"(\d{4})([-/.])(\d\d?)\2(\d\d?)(?:[ T](.+)|/\d{4}-\d\d-\d\d)?", re.ASCII)
_CLOCK_TIME = re.compile(r"(\d\d?)(:\d\d\S*?) ?([AP]M)?", re.ASCII | re.IGNORECASE)
# A year and a month, or a year and a numbered period: 2026-01, 2026Q1, 2026-W05, 2025/26.
_YEAR_AND_PERIOD = re.compile(r"(\d{4})(\.(?=(?:0?[1-9]|1[0-2])$)|[-/_ ]?[A-Za-z]|[-/_ ])(\d{1,4})")
_MONTH_AND_YEAR = re.compile(r"([1-9]|1[0-2])\.?((?:19|20)\d\d)")


class GroupOrder(NamedTuple):
    """The sorted group labels, and whether that order is certainly chronological."""

    labels: list[str]
    is_chronological: bool


class _SortKey(NamedTuple):
    """A label's `position` in time. Only keys with the same `notation` can be compared."""

    notation: object
    position: Any


def sort_groups(labels: Collection[str], declared_order: Sequence[str] | None = None) -> GroupOrder:
    """Return `labels` in chronological order if that is certain, and else in `sort_levels` order.

    `declared_order` has the levels of an ordered categorical column, or is empty if the file has
    lost them. Without it, the order is certain if all notations that fit every label agree on it.
    For 2026.9 and 2026.10, they do not.
    """
    if declared_order and set(declared_order).issuperset(labels):
        used = set(labels)
        return GroupOrder([level for level in dict.fromkeys(declared_order) if level in used], True)
    ordered = sort_levels(labels)
    parsers = (_parse_number, _parse_counter, _parse_date, _parse_time, _parse_period)
    orders = [order for parse in parsers if (order := _sort_by_notation(ordered, parse))]
    # 6.2025 and 62025 are numbers, but more probably a month and a year.
    alternative = _sort_by_notation(ordered, _parse_month_and_year)
    if orders and all(order == orders[0] for order in [*orders, alternative] if order):
        return GroupOrder(orders[0], declared_order != [])
    return GroupOrder(ordered, False)


def _sort_by_notation(
    labels: list[str], parse_label: Callable[[str], _SortKey | None]
) -> list[str] | None:
    """Return `labels` sorted by `parse_label`, or None unless they all have one notation."""
    keys: list[_SortKey] = []
    for label in labels:
        try:
            key = parse_label(label)
        except ValueError:  # A field is out of range, such as a 13th month.
            return None
        if key is None or (keys and key.notation != keys[0].notation):
            return None
        keys.append(key)
    indices = sorted(range(len(labels)), key=lambda index: keys[index].position)
    return [labels[index] for index in indices]


def _parse_number(label: str) -> _SortKey | None:
    return _SortKey(None, Decimal(label)) if _NUMBER.fullmatch(label) else None


def _parse_counter(label: str) -> _SortKey | None:
    """Parse a prefix and digits of a fixed width, such as month01."""
    match = _COUNTER.fullmatch(label)
    if match is None or match[1] == "-":
        return None
    return _SortKey((match[1], len(match[2])), match[2])


def _parse_date(label: str) -> _SortKey | None:
    """Parse a date that starts with the year. With a time zone, it is compared as an instant."""
    if not (match := _DATE.fullmatch(label)):
        return None
    year, _, month, day, time_text = match.groups()
    if not (time_key := _parse_time(time_text or "00:00")):
        return None
    instant = datetime.combine(datetime(int(year), int(month), int(day)), time_key.position)
    return _SortKey(time_key.notation, instant)


def _parse_time(label: str) -> _SortKey | None:
    """Parse a time of day on a 12-hour or a 24-hour clock."""
    if not (match := _CLOCK_TIME.fullmatch(label)):
        return None
    hour, meridiem = int(match[1]), match[3]
    if meridiem:
        hour = hour % 12 + (12 if meridiem.upper() == "PM" else 0)
    time_of_day = time.fromisoformat(f"{hour:02}{match[2]}")
    return _SortKey(time_of_day.tzinfo is None, time_of_day)


def _parse_period(label: str) -> _SortKey | None:
    match = _YEAR_AND_PERIOD.fullmatch(label)
    return _SortKey(match[2], (int(match[1]), int(match[3]))) if match else None


def _parse_month_and_year(label: str) -> _SortKey | None:
    match = _MONTH_AND_YEAR.fullmatch(label)
    return _SortKey(None, (int(match[2]), int(match[1]))) if match else None
