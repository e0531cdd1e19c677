"""What a person needs to know of a response, independent of the medium that shows it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from noiseridge.core.numerics.arrays import Indices, Matrix, Vector

# The rows of a table that fit on a screen with its sentences and notes, and the rows of a chart.
MAX_ROW_COUNT = 15
_MAX_NAME_LENGTH = 32

# The options of the request, except its data. It is empty for a response that was parsed from JSON.
type Context = Mapping[str, Any]


@dataclass(frozen=True)
class Table:
    """The main table of a response, whole. `index` labels its rows, each of which is a `row_noun`.

    A screen shows the rows at `shown_indices`, and `omission_reason` describes the others, as in
    "with smaller effects".
    """

    row_noun: str
    index: Any
    columns: Mapping[str, Any]
    shown_indices: Indices | range = range(MAX_ROW_COUNT)
    omission_reason: str = ""


class Series(NamedTuple):
    """The values of one line or one set of dots, and any `bounds` with shape (2, count)."""

    label: str
    values: Vector
    bounds: Matrix | None = None


@dataclass(frozen=True)
class DotChart:
    """A row for each of `names`, with a dot for each series: a forest plot."""

    title: str
    value_label: str
    names: Sequence[str]
    series: Sequence[Series]


@dataclass(frozen=True)
class LineChart:
    """A line for each series over `x`, with a vertical rule at `selected_x`."""

    title: str
    x_label: str
    x: Vector | Indices
    series: Sequence[Series]
    x_scale: Literal["count", "log", "logit"] = "count"
    selected_x: float | None = None


@dataclass(frozen=True)
class Description:
    """A response's findings, its main table and its charts. Its notes complete these."""

    sentences: Sequence[str]
    table: Table
    charts: Sequence[DotChart | LineChart] = ()


def find_largest(effects: Vector, count: int = MAX_ROW_COUNT) -> Indices:
    """Return the indices of the `count` largest `effects` in decreasing order, or all in order."""
    if len(effects) <= count:
        return np.arange(len(effects))
    return np.argsort(-effects, kind="stable")[:count]


def build_coefficient_table(
    feature_names: Sequence[str], columns: Mapping[str, Any], indices: Indices, reason: str
) -> Table:
    """Return a table that starts with the intercept, and shows the features at `indices`."""
    return Table("feature", ["(intercept)", *feature_names], columns, np.r_[0, indices + 1], reason)


def format_count(count: int, noun: str, plural: str | None = None) -> str:
    """Return `count` with `noun` in the matching number, as in "1 row" and "1,200 rows"."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def format_subset(count: int, total_count: int, noun: str) -> str:
    """Return a phrase such as "15 of 300 features", or "12 features" if none is left out."""
    return (f"{count} of " if count < total_count else "") + format_count(total_count, noun)


def format_number(value: float) -> str:
    """Return `value` with at least four significant digits, and no exponent for usual sizes."""
    if 0.9999 < value < 1:  # A dropout rate must not round to 1.
        return f"{value:.{min(2 - int(np.log10(1 - value)), 16)}g}"
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e9 else f"{value + 0.0:.4g}"


def format_name(name: object) -> str:
    """Return a user's `name` with no control characters, and shortened in its middle.

    The indicators of a column share their start and differ at their end.
    """
    text, half = str(name), _MAX_NAME_LENGTH // 2
    if len(text) > _MAX_NAME_LENGTH:
        text = f"{text[: half - 3]}...{text[-half:]}"
    return "".join(character if character.isprintable() else " " for character in text)
