"""Models that the service loads at start-up, and that requests address by name."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import orjson

from noiseridge.operations.operation import Operation
from noiseridge.operations.predict import OPERATION, load_model
from noiseridge.operations.predict.predictions import Predictions
from noiseridge.operations.predict.schemas import ServedPredictRequest, ServedPredictUploadOptions
from noiseridge.operations.schemas.base import ResponseModel
from noiseridge.operations.schemas.stored_model import FamilyName, Model
from noiseridge.refusals import InvalidInputError, quote_text

# A name is one segment of a URL's path, and needs no escaping there.
_DEFINITION_PATTERN = re.compile(r"(?P<name>[A-Za-z0-9_][A-Za-z0-9_.-]*)=(?P<path>.+)")

# `bind_model` replaces the executor, since these requests have no `model`.
SERVED_OPERATION = replace(
    OPERATION,
    name="models/{name}/predict",
    summary="Predict new rows with a served model",
    description="This is `predict` with a model that the service loaded at start-up. "
    "`GET /v1/models` lists the names.",
    json_request=ServedPredictRequest,
    upload_request=ServedPredictUploadOptions,
    example={"data": {"records": [{"a": 7, "b": 4}]}},
    upload_example={"missing": "error"},
)


class ServedModel(ResponseModel):
    """A model that the service loaded at start-up."""

    name: str
    """The name in the model's routes."""
    model_id: str
    """A hash of the model's content, which its predictions also have."""
    family: FamilyName
    """The family of the model."""
    names: list[str]
    """For each fit, the name of its target, or the label whose probability it predicts."""
    labels: list[str] | None
    """The class labels, or null for a regression."""
    columns: list[str]
    """The input columns that a record or a file must have."""
    categories: dict[str, list[str]]
    """The levels of each categorical column. The other columns are numeric."""


class ModelsAnswer(ResponseModel):
    """The served models."""

    models: list[ServedModel]
    """The models, in the order in which they were configured."""


def load_models(definitions: Sequence[str]) -> dict[str, Model]:
    """Return the validated model of each NAME=PATH in `definitions`, by name."""
    models = {}
    for definition in definitions:
        match = _DEFINITION_PATTERN.fullmatch(definition)
        if not match:
            message = (
                f"The model {quote_text(definition)} is not NAME=PATH. A name consists of ASCII "
                'letters, digits, "_", "-" and ".".'
            )
            raise InvalidInputError("invalid_setting", message)
        name = match["name"]
        if name in models:
            message = f"Two models are named {quote_text(name)}. Rename one."
            raise InvalidInputError("invalid_setting", message)
        try:
            models[name] = load_model(Path(match["path"]).expanduser())
        except (InvalidInputError, OSError) as error:
            message = f"The model {quote_text(name)} cannot be loaded: {error}"
            raise InvalidInputError("invalid_setting", message) from None
        models[name].prepared.fill_caches()
    return models


def bind_model(model: Model, model_id: str) -> Operation:
    """Return `SERVED_OPERATION` for `model`."""
    return replace(
        SERVED_OPERATION,
        execute=lambda request, partitions, _: Predictions(model, request, partitions, model_id),
    )


def describe_model(name: str, model: Model) -> ServedModel:
    # Without these exclusions, a release that adds a field would change the id of every model.
    fields = model.model_dump(exclude={"version"}, exclude_none=True)
    content = orjson.dumps(fields, np.ndarray.tolist, orjson.OPT_SORT_KEYS)
    return ServedModel(
        name=name,
        model_id=hashlib.sha256(content).hexdigest()[:16],
        family=model.family,
        names=model.names,
        labels=model.labels,
        columns=model.columns or model.feature_names,
        categories=model.categories,
    )
