"""Streaming encoders of predictions, as JSON and as CSV."""

from collections.abc import Iterable, Iterator
from io import BytesIO
from typing import Any

import polars as pl

from noiseridge.limits import check_decoding_limit
from noiseridge.operations.predict.predictions import PredictedRows, Predictions, get_class_labels
from noiseridge.operations.serialization import dump_json, join_json_arrays

_DUPLICATE_NAME_SUFFIX = "_predicted"
_FORMULA_PATTERN = r"^(\s*[=+@-]|[\t\r])"
_NEGATIVE_NUMBER_PATTERN = r"^-[0-9]+([.,][0-9]+)?([eE][+-]?[0-9]+)?$"


def encode_predictions_json(predictions: Predictions) -> Iterator[bytes]:
    """Yield a `PredictAnswer` as JSON. Only class indices and bounds are kept for all rows."""
    labels = predictions.model.labels
    kept_chunks: list[list[Any]] = []

    def iter_encoded_means() -> Iterator[bytes]:
        kept_count = 0.0
        for encoded_means, kept in predictions.map_chunks(
            lambda rows: (dump_json(rows.means), [rows.class_indices, *rows.bounds])
        ):
            check_decoding_limit(kept_count := kept_count + sum(part.nbytes / 8 for part in kept))
            kept_chunks.append(kept)
            yield encoded_means

    yield b'{"names":' + dump_json(predictions.model.names) + b',"passthrough":'
    yield from _encode_passthrough_json(predictions)
    yield b',"predictions":'
    yield from join_json_arrays(iter_encoded_means())
    later_fields = {
        "labels": labels and (get_class_labels(labels, kept[0]) for kept in kept_chunks),
        "lower": predictions.interval and (kept[1] for kept in kept_chunks),
        "upper": predictions.interval and (kept[2] for kept in kept_chunks),
    }
    for name, chunks in later_fields.items():
        yield f',"{name}":'.encode()
        yield from join_json_arrays(map(dump_json, chunks)) if chunks else [b"null"]
    yield b"," + dump_json({"model_id": predictions.model_id, "notes": predictions.notes})[1:]


def _encode_passthrough_json(predictions: Predictions) -> Iterator[bytes]:
    """Yield the `passthrough` field. Each column is read in its own pass, so none is in memory."""
    for index, name in enumerate(predictions.passthrough):
        yield (b"," if index else b"{") + dump_json(name) + b":"
        yield from join_json_arrays(map(dump_json, predictions.iter_passthrough_cells(name)))
    yield b"}" if predictions.passthrough else b"null"


def encode_predictions_csv(predictions: Predictions) -> Iterator[bytes]:
    """Yield a CSV table: the passthrough columns, one for each fit, then bounds or a `label`."""
    names, labels = predictions.model.names, predictions.model.labels
    # The last entry is for class index -1, which marks a dropped row.
    escaped_labels = _escape_formulas(pl.Series([*(labels or ()), None], dtype=pl.String))

    def build_columns(rows: PredictedRows) -> list[pl.Series]:
        # A dropped row is written as NaN. Readers skip an empty line, which would shift later rows.
        columns = [
            pl.Series(column) for matrix in (rows.means, *rows.bounds) for column in matrix.T
        ]
        if labels:
            columns.append(escaped_labels.gather(rows.class_indices % len(escaped_labels)))
        return columns

    if predictions.passthrough:
        text_frames = predictions.rows.iter_text_frames(predictions.passthrough)
        chunks = _prepend_text_columns(text_frames, predictions.map_chunks(build_columns))
        encoded_chunks: Iterator[bytes] = map(_encode_csv_rows, chunks)
    else:
        encoded_chunks = predictions.map_chunks(lambda rows: _encode_csv_rows(build_columns(rows)))
    header = build_header(predictions.passthrough, names, bool(predictions.interval), bool(labels))
    yield _encode_csv_rows([pl.Series([name]) for name in _escape_formulas(pl.Series(header))])
    yield from encoded_chunks


def build_header(
    passthrough: Iterable[str], fit_names: list[str], has_bounds: bool, has_labels: bool
) -> list[str]:
    """Return unique column names. An output whose name is in use gets `_DUPLICATE_NAME_SUFFIX`."""
    header = dict.fromkeys(passthrough)
    prefixes = [f"{name}_" for name in fit_names] if len(fit_names) > 1 else [""]
    bound_names = [prefix + bound for bound in ("lower", "upper") for prefix in prefixes]
    output_names = fit_names + bound_names * has_bounds + ["label"] * has_labels
    for name in output_names:
        while name in header:
            name += _DUPLICATE_NAME_SUFFIX
        header[name] = None
    return list(header)


def _prepend_text_columns(
    text_frames: Iterator[pl.DataFrame], chunks: Iterator[list[pl.Series]]
) -> Iterator[list[pl.Series]]:
    """Yield each chunk's columns after the same rows of `text_frames`, whose sizes may differ."""
    pending = pl.DataFrame()
    for columns in chunks:
        row_count = len(columns[0])
        while len(pending) < row_count:
            pending = pl.concat([pending, next(text_frames)]) if len(pending) else next(text_frames)
        yield [*map(_escape_formulas, pending.head(row_count)), *columns]
        pending = pending.slice(row_count)


def _encode_csv_rows(columns: list[pl.Series]) -> bytes:
    frame = pl.DataFrame([column.alias(str(index)) for index, column in enumerate(columns)])
    buffer = BytesIO()
    frame.write_csv(buffer, include_header=False)
    return buffer.getvalue()


def _escape_formulas(cells: pl.Series) -> pl.Series:
    """Return the text `cells`, with an apostrophe before each that a spreadsheet would evaluate."""
    is_formula = cells.str.contains(_FORMULA_PATTERN)
    if not is_formula.any():
        return cells
    return ("'" + cells).zip_with(is_formula & ~cells.str.contains(_NEGATIVE_NUMBER_PATTERN), cells)
