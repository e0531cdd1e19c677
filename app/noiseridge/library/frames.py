"""Convert pandas, polars and Arrow data frames to Arrow tables, without importing pandas."""

import json
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from noiseridge.tables.columns.categories import normalize_label
from noiseridge.tables.columns.numbers import is_numeric_column
from noiseridge.tables.fork_safety import claim_polars_pool
from noiseridge.tables.formats.workbook import format_numbers

# pandas takes as long to hand over one column as to copy a few thousand cells. The columns of a
# frame that is at most this tall are therefore copied together.
_MAX_COPIED_ROW_COUNT = 4096
# A larger frame is left to the table reader, which copies one block of rows at a time.
_MAX_COPIED_CELL_COUNT = 2**22


def is_data_frame(x: Any) -> bool:
    return hasattr(x, "columns") and (hasattr(x, "iloc") or hasattr(x, "__arrow_c_stream__"))


def to_arrow_table(frame: Any) -> pa.Table:
    if isinstance(frame, pl.DataFrame):
        claim_polars_pool()
        # Arrow has no 128-bit integers.
        return frame.cast({pl.Int128: pl.Float64, pl.UInt128: pl.Float64}).to_arrow()
    if not hasattr(frame, "iloc"):
        return pa.table(frame)
    names = list(map(str, frame.columns.tolist()))
    arrays = _convert_numeric_columns(frame) if len(frame) <= _MAX_COPIED_ROW_COUNT else {}
    columns = [
        arrays[index] if index in arrays else to_arrow_array(frame.iloc[:, index])
        for index in range(len(names))
    ]
    return pa.table(columns, names)


def _convert_numeric_columns(frame: Any) -> dict[int, pa.Array]:
    """Return the numpy-typed numeric columns of a pandas `frame`, by column index.

    All columns of one dtype are converted together, and each is a slice of the result.
    """
    indices_by_dtype = defaultdict(list)
    for index, dtype in enumerate(frame.dtypes.tolist()):
        if _is_numpy_number(dtype):
            indices_by_dtype[dtype].append(index)
    arrays, row_count = {}, len(frame)
    for indices in indices_by_dtype.values():
        cells = to_arrow_array(_select_columns(frame, indices).to_numpy().ravel("F"))
        for offset, index in enumerate(indices):
            arrays[index] = cells.slice(offset * row_count, row_count)
    return arrays


def extract_numeric_matrix(frame: Any, names: Sequence[str]) -> np.ndarray | None:
    """Return the columns `names` of a pandas `frame` as a float64 matrix, in that order.

    Return None unless each name matches one column exactly, and its cells are finite or NaN.
    """
    if not hasattr(frame, "iloc") or frame.size > _MAX_COPIED_CELL_COUNT or not len(frame):
        return None
    indices_by_name = {str(name): index for index, name in enumerate(frame.columns.tolist())}
    if len(indices_by_name) < frame.shape[1] or not indices_by_name.keys() >= set(names):
        return None
    selected = _select_columns(frame, [indices_by_name[name] for name in names])
    if not all(map(_is_numpy_number, set(selected.dtypes.tolist()))):
        return None
    matrix: np.ndarray = selected.to_numpy(float)
    return None if np.isinf(matrix).any() else matrix


def _is_numpy_number(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"


def _select_columns(frame: Any, indices: list[int]) -> Any:
    return frame if indices == list(range(frame.shape[1])) else frame.iloc[:, indices]


def append_index_columns(table: pa.Table, frame: Any) -> pa.Table:
    """Return `table` with the named index levels of a pandas `frame`, marked as in Parquet."""
    if not hasattr(frame, "iloc"):
        return table
    index_names = []
    for level, name in enumerate(frame.index.names):
        if name is not None and str(name) not in table.column_names:
            values = to_arrow_array(frame.index.get_level_values(level))
            table = table.append_column(str(name), values)
            index_names.append(str(name))
    return table.replace_schema_metadata(
        {"pandas": json.dumps({"index_columns": index_names, "columns": []})}
    )


def to_arrow_array(values: Any) -> Any:
    """Return `values` as an Arrow array. Mixed objects, periods and intervals become strings."""
    try:
        # NaN is read as missing too, so a numeric column needs no scan for nulls.
        array = pa.array(values, from_pandas=not _is_numpy_number(getattr(values, "dtype", None)))
        if not isinstance(getattr(array.type, "value_type", array.type), pa.BaseExtensionType):
            return array
    except pa.ArrowException, TypeError, OverflowError:
        pass
    if hasattr(getattr(values, "dtype", None), "categories"):
        return _convert_categories(getattr(values, "array", values))
    cells = [None if is_null(value) else value for value in values]
    labels = [None if cell is None else normalize_label(cell) for cell in cells]
    indices = [
        index for index, cell in enumerate(cells) if isinstance(cell, float) and math.isfinite(cell)
    ]
    # Among texts such as "1,5", the float 1.234 must not be read as 1234.
    if indices and is_numeric_column([label for label in labels if label is not None]):
        claim_polars_pool()
        numbers = pl.Series([cells[index] for index in indices])
        texts = format_numbers(numbers, np.zeros(len(indices), int), allow_separator=False)
        for index, text in zip(indices, texts, strict=True):
            labels[index] = text
    return pa.array(labels, pa.string())


def _convert_categories(values: Any) -> pa.DictionaryArray:
    """Return the pandas Categorical `values` with text levels, keeping their order."""
    levels = pa.array(list(map(normalize_label, values.categories)), pa.string())
    codes = pa.array(values.codes, mask=values.codes < 0)
    return pa.DictionaryArray.from_arrays(codes, levels, ordered=bool(values.ordered))


def is_null(value: Any) -> bool:
    """Return whether `value` is None or a missing value of numpy or pandas, which is optional."""
    return not isinstance(value, str) and str(value) in ("None", "nan", "NaN", "<NA>", "NaT")
