"""The `predict` operation: a stored model's predictions for new rows."""

import inspect
import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from noiseridge.operations import OPERATION_SUMMARIES
from noiseridge.operations.operation import Operation
from noiseridge.operations.parsing import validate_request
from noiseridge.operations.predict.formats import encode_predictions_csv, encode_predictions_json
from noiseridge.operations.predict.predictions import Predictions
from noiseridge.operations.predict.schemas import (
    PredictAnswer,
    PredictRequest,
    PredictUploadOptions,
)
from noiseridge.operations.schemas.stored_model import Model
from noiseridge.operations.serialization import JSON, ResponseFormat
from noiseridge.refusals import InvalidInputError
from noiseridge.tables.source import InputPartition


def load_model(path: Path) -> Model:
    """Return the model in a JSON file that has a model or a whole response of `train`."""
    try:
        document = json.loads(path.read_bytes())
    except ValueError, RecursionError:
        message = f"{path} is not valid JSON, so it is not a model."
        raise InvalidInputError("invalid_json", message) from None
    if isinstance(document, dict):
        document = document.get("model", document)
    try:
        return validate_request(Model, document)
    except InvalidInputError as error:
        raise InvalidInputError(
            error.code, f"{path} is not a model from `train`. {error}"
        ) from None


def run_predict(
    request: Any, partitions: Sequence[InputPartition], on_data_read: Callable[[], None]
) -> Predictions:
    """Predicts new rows with a `model` from `train`. The rows are preprocessed like the training
    rows, with the same categories, imputed values and missing-value markers. The response has one
    row for each input row, in the same order."""
    return Predictions(request.model, request, partitions)


_EXAMPLE_MODEL = {
    "version": 1,
    "family": "gaussian",
    "names": ["y"],
    "feature_names": ["a", "b"],
    "intercepts": [0.24],
    "coefficients": [[1.9, -0.73]],
    "columns": None,
    "categories": {},
    "encoding": "one_hot",
    "fills": None,
    "missing_values": [],
    "labels": None,
}

OPERATION = Operation(
    name="predict",
    summary=OPERATION_SUMMARIES["predict"],
    description=inspect.getdoc(run_predict) or "",
    json_request=PredictRequest,
    upload_request=PredictUploadOptions,
    response_model=PredictAnswer,
    execute=run_predict,
    example={"model": _EXAMPLE_MODEL, "data": {"x": [[7, 4], [2, 2]]}},
    upload_example={"model": _EXAMPLE_MODEL},
    formats=[
        replace(JSON, encode=encode_predictions_json),
        ResponseFormat("csv", "text/csv", "a CSV table", encode_predictions_csv),
    ],
)
