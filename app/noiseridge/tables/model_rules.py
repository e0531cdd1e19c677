"""Compare how new rows are written with how a model's training rows were: units and index base."""

from typing import Any

import numpy as np

from noiseridge.core.data.typical_range import MAX_STANDARD_DEVIATIONS, TypicalRange
from noiseridge.core.numerics.arrays import Vector
from noiseridge.refusals import InvalidInputError, Note, quote_text
from noiseridge.source import Columns
from noiseridge.tables.columns.inference import find_units
from noiseridge.tables.columns.roles import ColumnRoles
from noiseridge.tables.columns.statistics import ColumnStatistics
from noiseridge.tables.formats.svmlight import SparseRows

_PERCENT_SCALE = 100
# Percentages from 0% to 100% have a typical range up to 3.4, in which a plain 2 would pass as 200%.
# So a fraction above 1 is plausible only within this many standard deviations of the mean.
_MAX_DEVIATIONS_ABOVE_100_PERCENT = 3


def check_units(
    roles: ColumnRoles,
    statistics: ColumnStatistics,
    absolute_sums: Vector,
    columns: Columns,
    numeric_range: TypicalRange,
) -> None:
    """Reject a column of new rows whose unit contradicts the one in `columns.units`.

    A number without a sign can be in any unit, so it is rejected only if a percent sign appears to
    have been dropped or added. `absolute_sums`, which are needed only if `columns.units` has a
    percent sign, and `numeric_range` have an entry for each of `roles.numeric`.
    """
    new_units = find_units(roles, statistics)
    if not (new_units or columns.units):
        return
    with np.errstate(all="ignore"):
        means = (statistics.totals.sums / statistics.totals.counts).tolist()
        # Percentages of both signs, such as returns, would cancel in their mean.
        signed_magnitudes = np.copysign(absolute_sums / statistics.totals.counts, means).tolist()
    model_names = (name for name in columns.inputs if name not in columns.categories)
    for index, (model_name, column) in enumerate(zip(model_names, roles.numeric, strict=True)):
        name = roles.names[column]
        expected, actual = columns.units.get(model_name), new_units.get(name)
        if reason := find_unit_conflict(
            expected, actual, means[index], signed_magnitudes[index], numeric_range, index
        ):
            message = f"Column {quote_text(name)} {reason}"
            raise InvalidInputError("unit_differs", message, column=name)


def find_unit_conflict(
    expected: str | None,
    actual: str | None,
    mean: float,
    signed_magnitude: float,
    numeric_range: TypicalRange,
    index: int,
) -> str | None:
    """Return the predicate of a sentence on why values with the unit `actual` are rejected, if so.

    The values have that `mean` and mean magnitude, and belong to feature `index` of the range.
    """
    if expected == actual:
        return None
    bounds = float(numeric_range.lower[index]), float(numeric_range.upper[index])
    if expected and actual:
        hint = f"Convert the values to {expected}."
    elif expected == "%" and _has_dropped_percent_sign(signed_magnitude, *bounds):
        hint = "That is too large for a fraction. Write 5% as 5%, or as 0.05."
    elif actual == "%" and _has_added_percent_sign(mean, *bounds):
        hint = "5% is read as 0.05, which is far below the training values. Remove the signs."
    else:
        return None
    return (
        f"has {_describe_unit(actual)}, but in training it had {_describe_unit(expected)}. {hint}"
    )


def _has_dropped_percent_sign(value: float, lower: float, upper: float) -> bool:
    """Return whether `value` is plausible only as a percentage, given the typical bounds."""
    center, margin = lower / 2 + upper / 2, upper / 2 - lower / 2
    if abs(value) > 1:
        margin *= _MAX_DEVIATIONS_ABOVE_100_PERCENT / MAX_STANDARD_DEVIATIONS
    return abs(value - center) > margin and lower <= value / _PERCENT_SCALE <= upper


def _has_added_percent_sign(mean: float, lower: float, upper: float) -> bool:
    """Return whether the training values were percentage points, of which `mean` is a fraction."""
    training_mean, points = lower / 2 + upper / 2, mean * _PERCENT_SCALE
    return abs(training_mean) > 1 and abs(points - training_mean) < abs(mean - training_mean)


def _describe_unit(symbol: str | None) -> str:
    return f"the unit {symbol}" if symbol else "no unit"


def align_sparse_features(
    rows: SparseRows, requested_first_index: int | None, columns: Columns, notes: list[Note]
) -> Any:
    """Return the sparse matrix of `rows` with exactly the model's features."""
    feature_count = len(columns.features)
    start = _find_first_feature_index(rows, requested_first_index, columns, notes)
    x = rows.x[:, start : start + feature_count]
    x.resize((x.shape[0], feature_count))
    if ignored_count := rows.x.nnz - x.nnz:
        message = f"Values of features that the model lacks were ignored ({ignored_count:,})."
        notes.append(Note("unseen_features", message))
    if not rows.x.nnz:
        message = "The file was read as svmlight. It has no index:value, so every feature is 0."
        notes.append(Note("all_zero_rows", message))
    return x


def _find_first_feature_index(
    rows: SparseRows, requested: int | None, columns: Columns, notes: list[Note]
) -> int:
    """Return the index that the model's first feature has in `rows`, or raise if it is unknown."""
    if requested == 0 and columns.first_index_assumed:
        message = (
            "The training file had no index 0, and is taken to count from 0 as well. "
            "If it counted from 1, train with `first_index` set to 1."
        )
        notes.append(Note("first_index", message, options=("first_index",)))
        return 1
    if requested is not None:
        return rows.resolve_first_index(requested)
    if columns.first_index == 1 and rows.has_index_zero:
        message = "This file has the index 0, and the training file did not. "
        if columns.first_index_assumed:
            message += (
                "If both count from 0, set `first_index` to 0. If the training file counted from "
                "1, first train with `first_index` set to 1."
            )
        else:
            message += "If index 0 is the model's first feature, set `first_index` to 0."
        raise InvalidInputError("features_differ", message, options=("first_index",))
    if columns.first_index is not None:
        return columns.first_index
    if rows.has_index_zero or not rows.x.nnz:
        return 0
    max_index = rows.x.shape[1] - 1
    if max_index == len(columns.features):
        return 1
    message = (
        "The model was not trained on a svmlight file, and the indices of this one could count "
        "from 0 or from 1. Set `first_index`."
    )
    raise InvalidInputError("features_differ", message, options=("first_index",))
