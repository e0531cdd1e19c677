"""The options and the response of `predict`, for a model that is sent or is served by name."""

from typing import Annotated, Any, Literal

from pydantic import Field

from noiseridge.core.residual_quantiles import COVERAGES
from noiseridge.operations.schemas.arrays import NumberRowsOrNulls
from noiseridge.operations.schemas.base import Names, Note, RequestModel, ResponseModel
from noiseridge.operations.schemas.data import FeatureData
from noiseridge.operations.schemas.methods import Presentable
from noiseridge.operations.schemas.stored_model import Model
from noiseridge.operations.schemas.upload import CellOptions, FileOptions

_MAX_PASSTHROUGH_COUNT = 100


class PredictOptions(RequestModel):
    missing: Literal["error", "drop"] = "error"
    """What happens to a row with a missing value that the model cannot impute: `error` rejects the
    request, and `drop` predicts null for that row."""
    passthrough: Annotated[Names, Field(max_length=_MAX_PASSTHROUGH_COUNT)] | None = None
    """The input columns, such as an identifier, to return as text with the predictions."""
    interval: float | None = Field(default=None, gt=0, le=COVERAGES[-1].item())
    """The coverage of a prediction interval, such as 0.9, to return as `lower` and `upper`. The
    model must be `gaussian` and cross-validated."""


class ModelOption(RequestModel):
    model: Model
    """The `model` field of a response of `train`."""


class NewRows(FeatureData):
    """New rows: raw columns as `records`, or encoded features as `x` or `sparse`."""

    x: NumberRowsOrNulls | None = None
    """The model's features, as a list of rows: in its order, or in any order if `feature_names` is
    given. A missing value is null."""
    records: list[dict[str, Any]] | None = Field(default=None, min_length=1, fail_fast=True)
    """An object for each row, with the model's input columns by name and categories as text. They
    are read by the same rules as a file, each on its own. A null or an absent key is a missing
    value."""


class FrameRows(NewRows):
    """The numeric columns of a data frame, as `x`. Errors count its rows from 1, as in a table."""


class ServedPredictRequest(PredictOptions, CellOptions):
    """New rows for a served model."""

    data: NewRows
    """The rows to predict."""


class ServedPredictUploadOptions(PredictOptions, FileOptions):
    """How to read the file. Columns are matched by name; others are ignored."""


class PredictRequest(ServedPredictRequest, ModelOption):
    """A model and new rows."""


class PredictUploadOptions(ServedPredictUploadOptions, ModelOption):
    """A model, and how to read the file. Columns are matched by name; others are ignored."""


class PredictAnswer(Presentable, ResponseModel):
    """The predictions, with one row for each input row, in the same order."""

    names: list[str]
    """For each fit, the name of its target, or the label whose probability it predicts."""
    predictions: NumberRowsOrNulls
    """A column for each fit: a value, a probability or a rate. A dropped row has nulls."""
    lower: NumberRowsOrNulls | None = None
    """The lower bound of each prediction's interval. Null if the request has no `interval`."""
    upper: NumberRowsOrNulls | None = None
    """The upper bound of each prediction's interval. Null if the request has no `interval`."""
    labels: list[str | None] | None
    """Each row's predicted class. Null if the model has no classes."""
    passthrough: dict[str, list[str | None]] | None
    """The cells of each column that `passthrough` lists, with null for an empty one. Null if the
    request has no `passthrough`."""
    model_id: str | None = None
    """The `model_id` of a served model. Null if the request has the model."""
    notes: list[Note]
    """Remarks on how the request was processed."""
