"""Convert the options of the Python functions to the values of a JSON request."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from pydantic import BaseModel

from noiseridge.core.numerics.arrays import is_sparse
from noiseridge.library.arrays import cast_to_float
from noiseridge.library.frames import (
    is_data_frame,
    to_arrow_table,
)
from noiseridge.operations.schemas.base import VersionedModel


def to_json_value(value: Any) -> Any:
    """Return `value` in JSON types, so that part of a response can be passed as an option.

    A stored model or summary is returned unchanged.
    """
    if isinstance(value, VersionedModel):
        return value
    if isinstance(value, BaseModel):
        value = value.model_dump(exclude_none=True)
    if isinstance(value, Mapping) and str(value.get("kind")) == "empirical" and "samples" in value:
        fields = {name: to_json_value(item) for name, item in value.items() if name != "samples"}
        return _convert_samples(value["samples"]) | fields
    if isinstance(value, Mapping):
        return {name: to_json_value(item) for name, item in value.items()}
    if isinstance(value, list | tuple | range):
        return list(map(to_json_value, value))
    return value.tolist() if hasattr(value, "tolist") else value


def _convert_samples(samples: Any) -> dict[str, Any]:
    """Return the fields of an empirical noise for `samples`, a matrix or a data frame."""
    if not is_data_frame(samples):
        matrix = cast_to_float(samples.toarray() if is_sparse(samples) else samples)
        return {"samples": to_json_value(samples) if matrix is None else matrix}
    table = to_arrow_table(samples)
    numeric_columns = [
        (name, values)
        for name, column in zip(table.column_names, table.columns, strict=True)
        if (values := cast_to_float(column)) is not None
    ]
    return {
        "samples": np.transpose([values for _, values in numeric_columns]),
        "feature_names": [name for name, _ in numeric_columns],
    }
