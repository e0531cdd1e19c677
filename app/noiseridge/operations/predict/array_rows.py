"""Decode new rows that are a dense or sparse matrix of features."""

from collections.abc import Iterator, Sequence
from itertools import count, islice
from typing import Any, override

import polars as pl

from noiseridge.core.numerics.arrays import CsrMatrix, Matrix, is_sparse
from noiseridge.operations.predict.record_rows import add_model_names
from noiseridge.operations.predict.schemas import FrameRows
from noiseridge.operations.schemas.data import FeatureData, make_data_error
from noiseridge.operations.schemas.prepared_model import PreparedModel
from noiseridge.refusals import InvalidInputError, format_names
from noiseridge.tables.columns.notes import MAX_LISTED_COLUMN_COUNT
from noiseridge.tables.row_source import DecodedRows, RowPosition, RowSource, format_cells


class ArrayRows(RowSource):
    """The rows of the dense or CSR matrix `x`, which has the model's features in its order.

    `data` is the request's field from which `x` came, or None if it was parsed.
    """

    def __init__(
        self, x: Matrix | CsrMatrix, data: FeatureData | None, model: PreparedModel
    ) -> None:
        self._x, self._data, self._model = x, data, model

    @staticmethod
    def from_data(data: FeatureData, model: PreparedModel) -> ArrayRows:
        x = _align_features(data, model)
        return ArrayRows(x, None if isinstance(data, FrameRows) else data, model)

    @override
    def iter_blocks(self) -> Iterator[DecodedRows]:
        yield DecodedRows(self._x)

    @override
    def iter_text_frames(self, names: Sequence[str]) -> Iterator[pl.DataFrame]:
        available_names: Sequence[str] = []
        if self._data is not None:
            available_names = self._data.feature_names or self._model.columns.features
        if absent_names := [name for name in names if name not in available_names]:
            message = (
                f"`passthrough` lists {format_names(absent_names)}, which the rows lack. "
                "Send a table or `records` with that column."
            )
            raise InvalidInputError(
                "unknown_column",
                message,
                "/passthrough",
                options=("passthrough",),
                columns=absent_names,
            )
        assert self._data is not None
        x = self._data.to_matrix()[:, [available_names.index(name) for name in names]]
        columns = (x.toarray() if is_sparse(x) else x).T
        return iter([format_cells(pl.Series(column, nan_to_null=True) for column in columns)])

    @override
    def locate_row(self, row: int) -> RowPosition:
        if self._data is None:
            return super().locate_row(row)
        pointer = "/data/sparse" if is_sparse(self._x) else f"/data/x/{row}"
        return RowPosition(f"row {row:,}, counting from 0", pointer=pointer)


def _align_features(data: FeatureData, model: PreparedModel) -> Any:
    """Return the matrix of `data` with the features of `model`, in that order."""
    x, expected_names = data.to_matrix(), model.columns.features
    feature_count = x.shape[1]
    if data.feature_names is None:
        if feature_count != len(expected_names):
            message = (
                f"The feature count is {feature_count:,}, but the model has "
                f"{len(expected_names):,}: {format_names(expected_names)}."
            )
            raise make_data_error("sparse/columns" if data.sparse else "x", message)
        return x
    if data.feature_names == expected_names and feature_count == len(expected_names):
        return x
    names = data.resolve_feature_names(feature_count)
    indices = add_model_names(dict(zip(names, count())), model, "/data/feature_names")
    absent = (name for name in expected_names if name not in indices)
    if absent_names := list(islice(absent, MAX_LISTED_COLUMN_COUNT)):
        message = f"`feature_names` lacks some features, such as {format_names(absent_names[:8])}."
        raise InvalidInputError(
            "invalid_data", message, "/data/feature_names", columns=absent_names
        )
    return x[:, [indices[name] for name in expected_names]]
