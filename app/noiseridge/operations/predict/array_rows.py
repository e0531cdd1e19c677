"""New rows that are a dense or sparse matrix of features: their order and missing values."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, override

import numpy as np
import polars as pl

from noiseridge.core.numerics.arrays import Matrix, is_sparse
from noiseridge.core.numerics.parallel import split_range
from noiseridge.operations.schemas.data import FeatureData, make_data_error
from noiseridge.operations.schemas.prepared_model import PreparedModel
from noiseridge.refusals import InvalidInputError, Note, format_names, quote_text
from noiseridge.tables.columns.numbers import parse_numeric_markers
from noiseridge.tables.new_rows import EncodedRows, RowChunk, RowSource, format_cells
from noiseridge.tables.read_options import ReadOptions

# A dense chunk of this many elements stays in the cache between its validation and its product.
_DENSE_CHUNK_ELEMENT_COUNT = 2**19
# With fewer rows, a product with many fits is limited by reading the coefficients.
_MIN_DENSE_CHUNK_ROW_COUNT = 32


class ArrayRows(RowSource):
    """The rows of the dense or CSR matrix `x`, which has the model's features in its order.

    `data` is the request's field from which `x` came, or None if it was parsed. Of `read_options`,
    only the options on missing values apply.
    """

    def __init__(
        self, x: Any, data: FeatureData | None, model: PreparedModel, read_options: ReadOptions
    ) -> None:
        self._x, self._data, self._model, self._missing = x, data, model, read_options.missing
        markers = [*model.columns.missing_values, *read_options.missing_values]
        self._markers = parse_numeric_markers(markers)
        # Chunks are loaded on several threads, and appending to a list is atomic.
        self._imputed_counts: list[int] = []
        self._dropped_counts: list[int] = []

    @staticmethod
    def from_data(data: FeatureData, model: PreparedModel, read_options: ReadOptions) -> ArrayRows:
        return ArrayRows(_align_features(data, model.columns.features), data, model, read_options)

    @override
    def iter_chunks(self, max_row_count: int) -> Iterator[RowChunk]:
        row_count, feature_count = self._x.shape
        load_rows = self._load_sparse_rows
        if not is_sparse(self._x):
            load_rows = self._load_dense_rows
            cached_row_count = _DENSE_CHUNK_ELEMENT_COUNT // feature_count
            max_row_count = min(max_row_count, max(cached_row_count, _MIN_DENSE_CHUNK_ROW_COUNT))
        for rows in split_range(row_count, max_row_count):
            yield RowChunk(rows, partial(load_rows, rows))

    @override
    def iter_text_frames(self, names: Sequence[str]) -> Iterator[pl.DataFrame]:
        available_names = self._model.columns.features
        if self._data is None:
            available_names = []
        elif self._data.feature_names is not None:
            available_names = self._data.feature_names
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
        cells = (pl.Series(column, nan_to_null=True) for column in columns)
        return iter([format_cells(cells)])

    @override
    def make_row_error(self, row: int, code: str, reason: str) -> InvalidInputError:
        if self._data is None:
            return InvalidInputError(code, f"Row {row + 1:,}: {reason}")
        pointer = "/data/sparse" if is_sparse(self._x) else f"/data/x/{row}"
        return InvalidInputError(code, f"Row {row:,}, counting from 0: {reason}", pointer)

    @override
    def finish_reading(self) -> list[Note]:
        notes = []
        if count := sum(self._imputed_counts):
            notes.append(Note("values_filled", f"Missing values were imputed ({count:,})."))
        if count := sum(self._dropped_counts):
            notes.append(Note("rows_dropped", f"Incomplete rows have no prediction ({count:,})."))
        return notes

    def _load_sparse_rows(self, rows: slice) -> EncodedRows:
        is_whole_matrix = rows.stop - rows.start == self._x.shape[0]
        x = self._x if is_whole_matrix else self._x[rows]
        if self._markers and np.isin(x.data, self._markers).any():
            message = (
                "A stored value of the sparse matrix is one of `missing_values`. "
                "Send such rows as `x`."
            )
            raise InvalidInputError("missing_values", message, "/data/sparse/values")
        features = self._model.columns.features
        distant_indices = self._model.sparse_range.find_distant_entries(x)
        return EncodedRows(x, None, [features[index] for index in distant_indices.tolist()])

    def _load_dense_rows(self, rows: slice) -> EncodedRows:
        model, x = self._model, self._x[rows]
        if self._markers:
            x = np.where(np.isin(x, self._markers) & model.is_numeric, np.nan, x)
        if model.dense_range.contains_all(x):
            return EncodedRows(x, None, [])

        features = model.columns.features
        if (is_infinite := np.isinf(x)).any():
            row, feature = np.argwhere(is_infinite)[0].tolist()
            reason = f"{quote_text(features[feature])} must be a finite number, or missing."
            raise self.make_row_error(rows.start + row, "invalid_data", reason)
        distant_indices = model.dense_range.find_distant_values(x)
        x = self._impute_missing_values(x)
        is_missing = np.isnan(x)
        is_incomplete = is_missing.any(axis=1)
        if self._missing == "error" and is_incomplete.any():
            row, feature = np.argwhere(is_missing)[0].tolist()
            raise _make_missing_value_error(rows.start + row, features[feature])
        self._dropped_counts.append(int(is_incomplete.sum()))
        return EncodedRows(x, is_incomplete, [features[i] for i in distant_indices.tolist()])

    def _impute_missing_values(self, x: Matrix) -> Matrix:
        """Return `x` with its missing numbers imputed, if the model can. Indicators never are."""
        model, columns = self._model, self._model.columns
        if columns.fills is None:
            return x
        numbers = x[:, model.is_numeric]
        is_missing = np.isnan(numbers)
        self._imputed_counts.append(int(is_missing.sum()))
        filled = x.copy()
        if columns.imputer is not None:
            filled[:, model.is_numeric] = columns.imputer.fill_missing(numbers)
        else:
            means = [columns.fills[name] for name in model.numeric_names]
            filled[:, model.is_numeric] = np.where(is_missing, means, numbers)
        return filled


def _make_missing_value_error(row: int, name: str) -> InvalidInputError:
    message = f'{quote_text(name)} is missing. Supply a value, or set `missing` to "drop".'
    return InvalidInputError(
        "missing_values", message, f"/data/x/{row}", options=("missing",), columns=(name,)
    )


def _align_features(data: FeatureData, expected_names: Sequence[str]) -> Any:
    """Return the matrix of `data` with the features `expected_names`, in that order."""
    x = data.to_matrix()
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
    indices = {name: index for index, name in enumerate(data.resolve_feature_names(feature_count))}
    if absent_names := [name for name in expected_names if name not in indices]:
        message = f"`feature_names` lacks {format_names(absent_names)}, which the model needs."
        raise InvalidInputError(
            "invalid_data", message, "/data/feature_names", columns=absent_names
        )
    return x[:, [indices[name] for name in expected_names]]
