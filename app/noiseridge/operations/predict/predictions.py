"""A model's predictions for new rows, computed one chunk at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from noiseridge.core.glm.families import MAX_MEAN_EXPONENT
from noiseridge.core.numerics.arrays import Indices, Matrix, is_sparse
from noiseridge.core.numerics.parallel import map_in_parallel, split_range
from noiseridge.core.residual_quantiles import ResidualQuantiles
from noiseridge.operations.predict.array_rows import ArrayRows
from noiseridge.operations.predict.cell_counts import CellCounts
from noiseridge.operations.predict.record_rows import RecordRows
from noiseridge.operations.predict.schemas import NewRows, PredictAnswer
from noiseridge.operations.schemas.data import make_data_error
from noiseridge.operations.schemas.prepared_model import EncodedRows
from noiseridge.operations.schemas.stored_model import Model
from noiseridge.refusals import InvalidInputError, Note
from noiseridge.tables.columns.numbers import parse_numeric_markers
from noiseridge.tables.formats import open_table
from noiseridge.tables.formats.svmlight import SparseRows
from noiseridge.tables.model_rules import align_sparse_features
from noiseridge.tables.new_rows import TableRows, build_read_options
from noiseridge.tables.row_source import DecodedRows, RowError, RowSource
from noiseridge.tables.source import InputPartition

# This bounds the memory of a chunk's output, and the time between two checks for cancellation.
_MAX_PREDICTIONS_PER_CHUNK = 2**18
# A dense chunk of this many elements stays in the cache between its validation and its product.
_DENSE_CHUNK_ELEMENT_COUNT = 2**19
# With fewer rows, a product with many fits is limited by reading the coefficients.
_MIN_DENSE_CHUNK_ROW_COUNT = 32


@dataclass(frozen=True)
class PredictedRows:
    """The predictions of consecutive rows.

    `means` and the linear `predictors` have shape (row_count, fit_count). `class_indices` has shape
    (row_count,), or is empty for a regression. A dropped row has NaN means and the class index -1.
    `bounds` has the lower and the upper bounds of `means`, or is empty without `interval`.
    """

    means: Matrix
    class_indices: Indices
    predictors: Matrix
    bounds: list[Matrix]


class Predictions:
    """Lazily computed predictions, which can be consumed once.

    The rows come from the file in `partitions`, or from `request.data` if there is none. `notes`
    is complete only after the last chunk.
    """

    def __init__(
        self,
        model: Model,
        request: Any,
        partitions: Sequence[InputPartition],
        model_id: str | None = None,
    ) -> None:
        self.model, self.model_id = model, model_id
        self.interval: float | None = request.interval
        self._quantiles = _get_quantiles(model, self.interval) if self.interval else []
        self.passthrough: list[str] = list(dict.fromkeys(request.passthrough or ()))
        self.notes: list[Note] = []
        self._missing = request.missing
        self._markers = [*model.missing_values, *(request.missing_values or ())]
        self.rows = self._open_rows(request, partitions)

    def map_chunks[Result](self, function: Callable[[PredictedRows], Result]) -> Iterator[Result]:
        """Yield `function` of each chunk's predictions, in order. It runs on the thread pool."""
        model = self.model.prepared
        markers = parse_numeric_markers(self._markers)

        def process_chunk(chunk: tuple[int, DecodedRows]) -> tuple[Result, int, EncodedRows]:
            first_row, decoded = chunk
            with self.rows.locate_errors(first_row):
                encoded = model.encode_rows(decoded, markers)
                return function(self._predict_rows(encoded)), first_row, encoded

        cell_counts = CellCounts()
        for result, first_row, encoded in map_in_parallel(process_chunk, self._iter_chunks()):
            cell_counts.append_rows(first_row, encoded)
            yield result
        self.notes += self.rows.finish_reading()
        if self._missing == "error":
            cell_counts.check_complete(self.rows, model.columns)
        self.notes += cell_counts.make_notes()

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
        chunks = list(self.map_chunks(lambda rows: (rows.class_indices, rows.means, *rows.bounds)))
        # The empty chunk gives the arrays their shapes if there are no rows.
        chunks = chunks or [(np.empty(0, int), *np.empty((3, 0, len(names))))]
        class_indices, means, *bounds = map(np.concatenate, zip(*chunks, strict=True))
        return PredictAnswer(
            names=names,
            predictions=means,
            lower=bounds[0] if self.interval else None,
            upper=bounds[1] if self.interval else None,
            labels=get_class_labels(labels, class_indices) if labels else None,
            passthrough=passthrough or None,
            notes=self.notes,  # type: ignore[arg-type]
        )

    def _open_rows(self, request: Any, partitions: Sequence[InputPartition]) -> RowSource:
        model = self.model.prepared
        if len(partitions) > 1:
            message = f"`predict` reads one file, not {len(partitions):,}. Call it for each file."
            raise make_data_error("x", message)
        data: NewRows | None = None if partitions else request.data
        if data is not None and data.records is None:
            if data.x is None and data.sparse is None:
                raise make_data_error("records", "Send the rows as `records`, `x` or `sparse`.")
            return ArrayRows.from_data(data, model)
        columns, levels = model.columns, model.level_indices
        options = build_read_options(columns, levels, request.to_file_read_options())
        if data is not None and data.records is not None:
            data.reject_other_fields("records", "are the rows")
            return RecordRows(data.records, model, options)
        table = open_table(partitions[0].content, options)
        if isinstance(table, SparseRows):
            x = align_sparse_features(table, options.first_index, columns, self.notes)
            return ArrayRows(x, None, model)
        return TableRows(table, options, columns, levels, model.input_layout.typical_range)

    def _iter_chunks(self) -> Iterator[tuple[int, DecodedRows]]:
        """Yield the index of each chunk's first row, and its rows."""
        first_row = 0
        for x, codes in self.rows.iter_blocks():
            row_count, column_count = x.shape
            max_row_count = _MAX_PREDICTIONS_PER_CHUNK // len(self.model.names)
            if not is_sparse(x):
                cached_count = _DENSE_CHUNK_ELEMENT_COUNT // max(column_count, 1)
                max_row_count = min(max_row_count, max(cached_count, _MIN_DENSE_CHUNK_ROW_COUNT))
            for rows in split_range(row_count, max_row_count):
                # Slicing would copy a CSR matrix.
                numbers = x[rows] if row_count > max_row_count else x
                chunk = DecodedRows(numbers, None if codes is None else codes[rows])
                yield first_row + rows.start, chunk
            first_row += row_count

    @np.errstate(all="ignore")
    def _predict_rows(self, encoded: EncodedRows) -> PredictedRows:
        fits, predictors = self.model.prepared.fits, encoded.predictors
        predictors[encoded.incomplete_rows] = 0
        is_valid = np.isfinite(predictors)
        if self.model.family == "poisson":
            is_valid &= predictors <= MAX_MEAN_EXPONENT  # The family truncates a larger one.
        if not is_valid.all():
            raise RowError(
                int(np.argmin(is_valid.all(axis=1))),
                "out_of_range",
                "The prediction overflows, because the row is far from the training rows. "
                "Check its values and their units.",
            )
        means = fits.compute_means(predictors)
        class_indices = np.empty(0, np.int32)
        if self.model.labels:
            class_indices = fits.predict_classes(predictors).astype(np.int32)
            class_indices[encoded.incomplete_rows] = -1
        means[encoded.incomplete_rows] = np.nan
        bounds = [
            quantiles.compute_bounds(means[:, fit], self.interval or 0)
            for fit, quantiles in enumerate(self._quantiles)
        ]
        stacked = np.array(bounds).transpose(1, 2, 0) if bounds else ()
        return PredictedRows(means, class_indices, predictors, list(stacked))


def _get_quantiles(model: Model, coverage: float) -> list[ResidualQuantiles]:
    """Return the quantiles of each fit, or raise an error unless they support `coverage`."""
    quantiles, option = [fit.to_core() for fit in model.residual_quantiles or ()], "interval"
    if model.family != "gaussian":
        message = f"`interval` needs a gaussian model, and this one is {model.family}. Remove it."
    elif not quantiles:
        option = "cv"
        message = (
            "`interval` needs the out-of-fold residuals of training, which this model lacks. "
            "Train it again from rows, with `cv` and `tune` in place of a fixed `penalty`."
        )
    elif coverage > (max_coverage := min(fit.max_coverage for fit in quantiles)):
        message = (
            f"`interval` is {coverage:g}, but training cross-validated too few rows for more than "
            f"{max_coverage * 1000 // 1 / 1000:g}. Lower it, or train on more rows."
        )
    else:
        return quantiles
    raise InvalidInputError("no_interval", message, "/interval", options=(option,))


def get_class_labels(labels: list[str], class_indices: Indices) -> list[str | None]:
    """Return the label of each of `class_indices`, with None for -1."""
    row_labels: list[str | None] = np.array([*labels, None], object)[class_indices].tolist()
    return row_labels
