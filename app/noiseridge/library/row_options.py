"""Convert the options that give a value for each row: the target, weights, groups and holdout."""

from collections.abc import Mapping
from datetime import date, time
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from noiseridge.library.arrays import cast_to_float, make_argument_error, to_float_array
from noiseridge.library.frames import (
    is_data_frame,
    is_null,
    to_arrow_array,
    to_arrow_table,
)
from noiseridge.refusals import InvalidInputError
from noiseridge.source import MIN_INEXACT_INTEGER
from noiseridge.tables.columns.categories import normalize_label

PER_ROW_OPTIONS = ("y", "weights", "groups", "holdout")


def check_indexes(x: Any, options: Mapping[str, Any]) -> None:
    """Raise an error if the pandas objects among `x` and the per-row options differ in index."""
    arguments: dict[str, Any] = {"x": x} | {name: options.get(name) for name in PER_ROW_OPTIONS}
    indexes = [(name, value.index) for name, value in arguments.items() if hasattr(value, "iloc")]
    for (other_name, other_index), (name, index) in pairwise(indexes):
        if len(index) == len(other_index) and not index.equals(other_index):
            raise make_argument_error(
                name,
                f"The index of `{name}` differs from that of `{other_name}`, so their rows may not "
                f"correspond. Pass `{name}.loc[{other_name}.index]` to match them by index, or "
                f"`{name}.to_numpy()` to match them by position.",
            )


def clear_unused_targets(y: Any, weights: Any) -> Any:
    """Return `y` with 0 in the rows of weight 0, which are not used and whose rate may be 0/0."""
    targets, is_unused = cast_to_float(y), to_float_array(weights, "weights") == 0
    if targets is None or targets.shape != is_unused.shape or np.isfinite(targets).all():
        return y
    return np.where(is_unused, 0, targets)


def convert_categories_to_labels(y: Any) -> Any:
    """Return `y` as text labels if it is a pandas or Arrow category, which may be of numbers."""
    is_arrow_category = isinstance(getattr(y, "type", None), pa.DictionaryType)
    if not (is_arrow_category or hasattr(getattr(y, "dtype", None), "categories")):
        return y
    return [None if is_null(value) else normalize_label(value) for value in np.asarray(y)]


def convert_row_array(values: Any, name: str, dimensions: tuple[int, ...] = (1,)) -> np.ndarray:
    """Return the `values` of the per-row option `name`, as the field of `Data` holds them."""
    if name == "holdout":
        mask = np.asarray(values)
        if mask.dtype != bool or mask.ndim != 1:
            raise make_argument_error(name, "`holdout` must be true or false for each row.")
        return mask
    labels = None if name == "weights" else _to_label_array(values, name)
    return to_float_array(values, name, dimensions) if labels is None else labels


def _to_label_array(values: Any, name: str) -> np.ndarray | None:
    """Return `values` as labels, or None if they are to be converted to float64.

    Booleans, strings and times are labels. So may be integers that float64 would round.
    """
    if name == "groups" and (ranks := _get_category_ranks(values)) is not None:
        return to_float_array(ranks, name)
    array = np.asarray(values)
    if array.ndim != 1 or array.dtype.kind == "f" or not len(array):
        return None
    # numpy keeps integers beyond 64 bits as objects.
    if array.dtype.kind in "iu" or all(type(item) is int for item in array):
        return array.astype(object) if np.abs(array).max() >= MIN_INEXACT_INTEGER else None
    if array.dtype.kind == "m" and name == "groups":
        return to_float_array(array / np.timedelta64(1, "s"), name)
    is_period = hasattr(array[0], "to_timestamp")
    if array.dtype.kind in "UM" or isinstance(array[0], date | time) or is_period:
        return array.astype(str).astype(object)
    return array if array.dtype == bool or all(isinstance(item, str) for item in array) else None


def _get_category_ranks(values: Any) -> np.ndarray | None:
    """Return each value's index in the levels of an ordered pandas category, or None if not one."""
    if not getattr(getattr(values, "dtype", None), "ordered", False):
        return None
    codes = np.asarray(getattr(values, "array", values).codes)
    return np.where(codes < 0, np.nan, codes)


def append_per_row_options(table: pa.Table, options: dict[str, Any]) -> pa.Table:
    """Return `table` with a column for each per-row array, and make `options` name the columns."""
    for option in PER_ROW_OPTIONS:
        values = options.get(option)
        if values is None or isinstance(values, str | Mapping):
            continue
        if option == "y" and "target" in options:
            message = "Pass the target as `y` or name it in `target`, not both."
            raise InvalidInputError("invalid_data", message, "/data/y", options=("y", "target"))
        new_columns = _to_option_table(values, option)
        if len(new_columns) != len(table):
            raise make_argument_error(
                option,
                f"`{option}` has length {len(new_columns):,}, but there are {len(table):,} rows.",
            )
        names = []
        for name, column in zip(new_columns.column_names, new_columns.columns, strict=True):
            # A target that equals the table's column of that name is that column. After any other
            # name collision, the table's column remains a feature.
            if name in table.column_names and not (option == "y" and table[name].equals(column)):
                name = f"{name} ({option})"
            if name not in table.column_names:
                table = table.append_column(name, column)
            names.append(name)
        del options[option]
        reference = names if len(names) > 1 else names[0]
        if option == "holdout":
            options[option] = {"column": reference, "value": True}
        else:
            options["target" if option == "y" else option] = reference
    return table


def _to_option_table(values: Any, option: str) -> pa.Table:
    """Return the per-row `values` of `option` as a table with named columns."""
    if is_data_frame(values):
        return to_arrow_table(values)
    if np.ndim(values) == 2:
        columns = list(np.asarray(values).T)
        return pa.table(columns, [f"y{index + 1}" for index in range(len(columns))])
    return pa.table([to_arrow_array(values)], [str(getattr(values, "name", None) or option)])
