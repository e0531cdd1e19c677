"""Convert the array arguments of the Python functions to float64, and validate them."""

from typing import Any

import numpy as np

from noiseridge.refusals import InvalidInputError


def to_float_array(
    values: Any,
    name: str,
    dimensions: tuple[int, ...] = (1,),
    *,
    check_finite: bool = True,
    allow_empty: bool = False,
) -> np.ndarray:
    """Return the argument `name` as float64 `values` whose `ndim` is one of `dimensions`."""
    array = cast_to_float(values)
    if array is None or array.ndim not in dimensions or not (array.size or allow_empty):
        expected = "a number for each row"
        if dimensions == (2,):
            expected = "a matrix of numbers, a data frame or a path"
        raise make_argument_error(name, f"`{name}` must be {expected}.")
    with np.errstate(all="ignore"):
        # The sum avoids allocating a mask in the usual case.
        if not check_finite or np.isfinite(array.sum()):
            return array
    is_invalid = ~np.isfinite(array)
    if is_invalid.any():
        path = "/".join([name, *map(str, np.argwhere(is_invalid)[0])])
        message, options = f"At {path}: This must be a finite number.", []
        if name == "x":
            message += ' For missing values in a dense `x`, set `missing` to "drop" or "fill".'
            options = ["missing"]
        raise InvalidInputError("invalid_data", message, f"/data/{path}", options=options)
    return array


def cast_to_float(values: Any) -> np.ndarray | None:
    """Return `values` as float64, with NaN where masked, or None if they are not real numbers."""
    try:
        if np.ma.isMA(values):
            values = np.ma.filled(values.astype(float), np.nan)
        array = np.asarray(values)
        # numpy would cast complex numbers, times and numeric strings without an error.
        return None if array.dtype.kind in "cmMSU" else array.astype(float, copy=False)
    except TypeError, ValueError:
        return None


def make_argument_error(name: str, message: str) -> InvalidInputError:
    return InvalidInputError("invalid_data", message, f"/data/{name}", options=(name,))
