"""Convert the arguments of the Python functions to the requests that the operations take."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from noiseridge.core.numerics.arrays import is_sparse
from noiseridge.library.arrays import make_argument_error, to_float_array
from noiseridge.library.frames import (
    append_index_columns,
    extract_numeric_matrix,
    is_data_frame,
    is_null,
    to_arrow_table,
)
from noiseridge.library.json_values import to_json_value
from noiseridge.library.row_options import (
    PER_ROW_OPTIONS,
    append_per_row_options,
    check_indexes,
    clear_unused_targets,
    convert_categories_to_labels,
    convert_row_array,
)
from noiseridge.operations.operation import Operation
from noiseridge.operations.parsing import validate_request
from noiseridge.operations.predict.schemas import FrameRows, PredictRequest
from noiseridge.operations.schemas.data import make_data_error
from noiseridge.operations.schemas.prepared_model import PreparedModel
from noiseridge.operations.schemas.upload import ColumnOptions, FileOptions
from noiseridge.refusals import InvalidInputError, format_names
from noiseridge.source import Columns
from noiseridge.tables.columns.numbers import is_number
from noiseridge.tables.header import generate_column_names
from noiseridge.tables.source import InputPartition, list_partitions


def build_request(
    operation: Operation, x: Any, options: dict[str, Any]
) -> tuple[Any, list[InputPartition]]:
    """Return the validated request for `operation`, and the partitions to read.

    A path, a data frame, or an array with column options gives an upload request. Any other array
    gives a JSON request and no partitions.
    """
    options = {name: value for name, value in options.items() if value is not None}
    if isinstance(options.get("missing"), str) and options["missing"] == "error":
        del options["missing"]  # Passing the default must equal omitting it.
    if "model" in options and is_data_frame(x) and (rows := _decode_numeric_frame(x, options)):
        return validate_request(PredictRequest, to_json_value(options) | {"data": rows}), []
    check_indexes(x, options)
    partitions = _build_partitions(x, options)
    if partitions or operation.json_request is None:
        return validate_request(operation.upload_request, to_json_value(options)), partitions
    if operation.name == "train" and "y" in options and "family" not in options:
        options["y"] = convert_categories_to_labels(options["y"])
    data = _extract_data(x, options, allow_multiple_targets=operation.name == "train")
    return validate_request(operation.json_request, {**to_json_value(options), "data": data}), []


def check_unnamed_matrix(x: Any, model: PreparedModel) -> None:
    """Raise an error if `x` is a matrix whose columns could match the model's in two ways."""
    if isinstance(x, str | os.PathLike) or is_data_frame(x) or is_sparse(x):
        return
    if isinstance(x, list | tuple) and x and isinstance(x[0], str | os.PathLike | Mapping):
        return
    columns, inputs = model.columns, model.columns.inputs
    if model.has_reordered_default_names:
        cause = f"The model has its columns in the order {format_names(inputs)}"
    elif len(inputs) == len(columns.features) and _has_ambiguous_codes(columns):
        cause = (
            f"`x` could hold the columns {format_names(inputs)} or the features "
            f"{format_names(columns.features)}"
        )
    else:
        return
    message = f"{cause}. Set `feature_names` to the names of the columns of `x`."
    raise InvalidInputError("invalid_data", message, "/data/x", options=("feature_names",))


def _has_ambiguous_codes(columns: Columns) -> bool:
    """Return whether a matrix could hold the levels as numbers that differ from the indicators."""
    level_lists = [list(levels) for levels in columns.categories.values()]
    are_numbers = all(is_number(levels[0]) for levels in level_lists if levels)
    return are_numbers and any(levels != ["0", "1"] for levels in level_lists)


def _decode_numeric_frame(frame: Any, options: Mapping[str, Any]) -> FrameRows | None:
    """Return the model's columns of `frame` as a matrix, or None if they need the table reader.

    That reader has a fixed cost for each column, which a matrix avoids.
    """
    columns = options["model"].prepared.columns
    if columns.categories or columns.units or options.keys() - {"model", "missing", "interval"}:
        return None
    matrix = extract_numeric_matrix(frame, columns.inputs)
    return None if matrix is None else FrameRows(x=matrix)


def _build_partitions(x: Any, options: dict[str, Any]) -> list[InputPartition]:
    """Return the partitions of `x` if it must be read as a table. This may modify `options`."""
    if isinstance(x, str | os.PathLike):
        names = [name for name in PER_ROW_OPTIONS if name != "y" and np.ndim(options.get(name, 0))]
        row_arrays = {name: convert_row_array(options.pop(name), name) for name in names}
        return [InputPartition(Path(x), row_arrays=row_arrays)]
    if isinstance(x, list | tuple) and x and isinstance(x[0], str | os.PathLike):
        return list_partitions(list(map(Path, x)), by_row_group=False)
    if is_data_frame(x):
        table = append_index_columns(to_arrow_table(x), x)
    elif _should_read_as_table(x, options):
        matrix = to_float_array(x, "x", dimensions=(2,), check_finite=False)
        column_count = matrix.shape[1]
        names = to_json_value(options.pop("feature_names", None)) or _get_default_names(
            options, column_count
        )
        if len(names) != column_count:
            message = f"The rows have {column_count:,} features, and not {len(names):,}."
            raise make_data_error("x", message)
        table = pa.table(list(matrix.T), list(map(str, names)))
    else:
        return []
    return [InputPartition(append_per_row_options(table, options))]


def _is_record_list(x: Any) -> bool:
    return isinstance(x, list | tuple) and bool(x) and all(isinstance(row, Mapping) for row in x)


def _should_read_as_table(x: Any, options: Mapping[str, Any]) -> bool:
    """Return whether the array `x` comes with options that only the table reader implements."""
    if x is None or is_sparse(x) or _is_record_list(x):
        return False
    if (model := options.get("model")) is not None:
        if not model.columns:
            return any(name in options for name in FileOptions.model_fields)
        # The array needs encoding if it has the model's input columns and not its indicators.
        column_count: int = to_float_array(x, "x", dimensions=(2,), check_finite=False).shape[1]
        if len(model.columns) == len(model.feature_names):
            return set(options.get("feature_names", ())) == set(model.columns)
        return column_count == len(model.columns)
    measurement_error = to_json_value(options.get("error"))
    has_replicates = isinstance(measurement_error, dict) and "replicates" in measurement_error
    return has_replicates or any(
        name in options for name in ColumnOptions.model_fields if name not in PER_ROW_OPTIONS
    )


def _get_default_names(options: Mapping[str, Any], column_count: int) -> list[str]:
    if "model" in options:
        return list(options["model"].prepared.columns.inputs)
    return generate_column_names(column_count)


def _extract_data(x: Any, options: dict[str, Any], allow_multiple_targets: bool) -> dict[str, Any]:
    """Return the `data` field of a JSON request, and remove its fields from `options`."""
    data: dict[str, Any] = {
        name: to_json_value(options.pop(name))
        for name in ("feature_names", "summaries")
        if name in options
    }
    if is_sparse(x):
        if x.ndim != 2:
            message = f"A sparse `x` must have 2 dimensions, not {x.ndim}. Reshape it into rows."
            raise make_argument_error("x", message)
        matrix = sparse.csr_array(x, copy=True)
        matrix.sum_duplicates()
        data["sparse"] = {
            "columns": int(x.shape[1]),
            "indptr": matrix.indptr,
            "indices": matrix.indices,
            "values": to_float_array(matrix.data, "sparse/values", allow_empty=True),
        }
    elif _is_record_list(x) and "model" in options:
        data["records"] = [
            {str(name): None if is_null(value) else value for name, value in row.items()}
            for row in x
        ]
    elif x is not None:
        # `predict` checks each chunk of rows while it is in the cache.
        data["x"] = to_float_array(x, "x", dimensions=(2,), check_finite="model" not in options)
    if "y" in options and "weights" in options:
        options["y"] = clear_unused_targets(options["y"], options["weights"])
    for name in PER_ROW_OPTIONS:
        if name in options:
            dimensions = (1, 2) if allow_multiple_targets and name == "y" else (1,)
            data[name] = convert_row_array(options.pop(name), name, dimensions)
    return data
