"""A model's predictions for new rows, computed one chunk at a time."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from noiseridge.core.data.typical_range import MAX_STANDARD_DEVIATIONS
from noiseridge.core.numerics.arrays import Indices, Matrix
from noiseridge.core.numerics.parallel import map_in_parallel
from noiseridge.operations.predict.array_rows import ArrayRows
from noiseridge.operations.predict.plain_records import PlainRecords
from noiseridge.operations.predict.schemas import NewRows, PredictAnswer
from noiseridge.operations.schemas.data import make_data_error
from noiseridge.operations.schemas.stored_model import Model
from noiseridge.refusals import Note
from noiseridge.tables.formats import TableInput, open_table
from noiseridge.tables.formats.svmlight import SparseRows
from noiseridge.tables.model_rules import align_sparse_features
from noiseridge.tables.new_rows import (
    EncodedRows,
    RowChunk,
    RowSource,
    TableRows,
    build_read_options,
    format_column_counts,
)
from noiseridge.tables.read_options import ReadOptions
from noiseridge.tables.records import convert_records
from noiseridge.tables.source import InputPartition

# This bounds the memory of a chunk's output, and the time between two checks for cancellation.
_MAX_PREDICTIONS_PER_CHUNK = 2**18
# The Poisson family truncates a larger log rate, since exp overflows just above it.
_MAX_LOG_RATE = 700


@dataclass(frozen=True)
class PredictedRows:
    """The predictions of consecutive rows.

    `means` and the linear `predictors` have shape (row_count, fit_count). `class_indices` has shape
    (row_count,), or is empty for a regression. A dropped row has NaN means and the class index -1.
    """

    means: Matrix
    class_indices: Indices
    predictors: Matrix


class Predictions:
    """Lazily computed predictions, which can be consumed once.

    The rows come from the file in `partitions`, or from `request.data` if there is none. `notes`
    is complete only after the last chunk.
    """

    def __init__(self, model: Model, request: Any, partitions: Sequence[InputPartition]) -> None:
        self.model = model
        self.passthrough: list[str] = list(dict.fromkeys(request.passthrough or ()))
        self.notes: list[Note] = []
        self.rows = self._open_rows(request, partitions)

    def map_chunks[Result](self, function: Callable[[PredictedRows], Result]) -> Iterator[Result]:
        """Yield `function` of each chunk's predictions, in order. It runs on the thread pool."""

        def process_chunk(chunk: RowChunk) -> tuple[Result, Counter[str]]:
            encoded = chunk.load_rows()
            return function(self._predict_rows(encoded, chunk.rows)), Counter(encoded.distant_names)

        chunks = self.rows.iter_chunks(_MAX_PREDICTIONS_PER_CHUNK // len(self.model.names))
        distant_counts = Counter[str]()
        for result, chunk_distant_counts in map_in_parallel(process_chunk, chunks):
            distant_counts.update(chunk_distant_counts)
            yield result
        self.notes += self.rows.finish_reading()
        if distant_counts:
            counts, names = format_column_counts(distant_counts)
            message = (
                f"Some values are over {MAX_STANDARD_DEVIATIONS} standard deviations from the "
                f"training mean: {counts}. Their predictions are unreliable, so check the units."
            )
            self.notes.append(Note("extrapolation", message, columns=names))

    def iter_passthrough_cells(self, name: str) -> Iterator[list[str | None]]:
        """Yield the text of the input column `name`, in nonempty lists of consecutive rows."""
        return (frame.to_series().to_list() for frame in self.rows.iter_text_frames([name]))

    def to_response(self) -> PredictAnswer:
        """Return all predictions in memory."""
        names, labels = self.model.names, self.model.labels
        passthrough = {
            name: [cell for cells in self.iter_passthrough_cells(name) for cell in cells]
            for name in self.passthrough
        }
        chunks = list(self.map_chunks(lambda predicted: (predicted.means, predicted.class_indices)))
        # The empty chunk gives the arrays their shapes if there are no rows.
        chunks = chunks or [(np.empty((0, len(names))), np.empty(0, int))]
        means, class_indices = map(np.concatenate, zip(*chunks, strict=True))
        return PredictAnswer(
            names=names,
            predictions=means,
            labels=get_class_labels(labels, class_indices) if labels else None,
            passthrough=passthrough or None,
            notes=self.notes,  # type: ignore[arg-type]
        )

    def _open_rows(self, request: Any, partitions: Sequence[InputPartition]) -> RowSource:
        model = self.model.prepared
        options = replace(request.to_file_read_options(), missing=request.missing)
        if len(partitions) > 1:
            message = f"`predict` reads one file, not {len(partitions):,}. Call it for each file."
            raise make_data_error("x", message)
        if partitions:
            return self._open_table_rows(partitions[0].content, options)
        data: NewRows = request.data
        if data.records is None:
            if data.x is None and data.sparse is None:
                raise make_data_error("records", "Send the rows as `records`, `x` or `sparse`.")
            return ArrayRows.from_data(data, model, options)
        for name, value in data:
            if value is not None and name != "records":
                raise make_data_error(name, f"`records` are the rows. Remove `{name}`.")
        if rows := PlainRecords.from_records(data.records, model, options, self.passthrough):
            return rows
        return self._open_table_rows(convert_records(data.records, model.numeric_names), options)

    def _open_table_rows(self, content: TableInput, options: ReadOptions) -> RowSource:
        model = self.model.prepared
        read_options = build_read_options(model.columns, options)
        table = open_table(content, read_options)
        if isinstance(table, SparseRows):
            x = align_sparse_features(table, options.first_index, model.columns, self.notes)
            return ArrayRows(x, None, model, options)
        return TableRows(table, read_options, model.columns, model.numeric_range)

    def _predict_rows(self, encoded: EncodedRows, rows: slice) -> PredictedRows:
        """Return the predictions of `encoded`, which holds the `rows` of the input."""
        fits, x, is_dropped = self.model.prepared.fits, encoded.x, encoded.is_dropped
        with np.errstate(all="ignore"):
            predictors = fits.compute_predictors(x)
            if is_dropped is not None:
                predictors[is_dropped] = 0
            means = fits.compute_means(predictors)
        is_valid = np.isfinite(predictors)
        if self.model.family == "poisson":
            is_valid &= predictors <= _MAX_LOG_RATE
        if not is_valid.all():
            raise self.rows.make_row_error(
                rows.start + int(np.argmin(is_valid.all(axis=1))),
                "out_of_range",
                "The prediction overflows, because the row is far from the training rows. "
                "Check its values and their units.",
            )
        class_indices = np.empty(0, np.int32)
        if self.model.labels:
            class_indices = fits.predict_classes(predictors).astype(np.int32)
        if is_dropped is not None:
            means[is_dropped] = np.nan
            if self.model.labels:
                class_indices[is_dropped] = -1
        return PredictedRows(means, class_indices, predictors)


def get_class_labels(labels: list[str], class_indices: Indices) -> list[str | None]:
    """Return the label of each of `class_indices`, with None for -1."""
    row_labels: list[str | None] = np.array([*labels, None], object)[class_indices].tolist()
    return row_labels
