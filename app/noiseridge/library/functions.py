"""The operations as Python functions. Options have the same names and structure as in JSON.

`x` is a matrix, a scipy sparse matrix, a data frame, or the path of a file or a list of them.
With a matrix, `y` is the target. With a table, either `target` names its column or `y` gives it.
"""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypedDict, Unpack

from numpy.typing import ArrayLike
from pydantic import BaseModel

from noiseridge.core.data.scaling import Scaling
from noiseridge.library.inputs import build_request, check_unnamed_matrix
from noiseridge.operations.attenuation import AttenuationAnswer
from noiseridge.operations.columns.schemas import ColumnsAnswer
from noiseridge.operations.correction import CorrectionAnswer
from noiseridge.operations.decomposition import DecompositionAnswer
from noiseridge.operations.equivalence import EquivalenceAnswer
from noiseridge.operations.glm import FitName, GlmAnswer
from noiseridge.operations.operation import configure_computation
from noiseridge.operations.parsing import validate_request
from noiseridge.operations.path import PathAnswer
from noiseridge.operations.predict import load_model
from noiseridge.operations.predict.predictions import Predictions
from noiseridge.operations.predict.schemas import PredictAnswer
from noiseridge.operations.registry import OPERATIONS
from noiseridge.operations.ridge import RidgeAnswer
from noiseridge.operations.schemas.methods import Presentable, attach_context
from noiseridge.operations.schemas.stored_model import FamilyName
from noiseridge.operations.schemas.stored_model import Model as Model
from noiseridge.operations.summary import SummaryAnswer
from noiseridge.operations.svd import SvdAnswer
from noiseridge.operations.train.schemas import TrainAnswer
from noiseridge.operations.tuning import TunableKind
from noiseridge.presentation.progress import show_progress
from noiseridge.refusals import Refusal as Refusal
from noiseridge.source import Encoding, WeightKind

# A JSON object of the API, such as {"kind": "dropout", "rate": 0.2}, or its model from a response.
type Spec = Mapping[str, Any] | BaseModel


class CommonOptions(TypedDict, total=False):
    """The keyword arguments of every function. All but `progress` control how a file is parsed."""

    progress: bool
    decimal: Literal[".", ","]
    text_encoding: str
    sheet: str
    header_row: int
    first_index: Literal[0, 1]
    missing_values: Sequence[str | float]
    not_missing: Sequence[str]


class DataOptions(CommonOptions, total=False):
    """The keyword arguments that select and scale the data.

    `weights`, `groups` and `holdout` either name a column or give a value for each row.
    """

    intercept: bool
    scaling: Scaling | None
    encoding: Encoding
    target: str | Sequence[str]
    features: Sequence[str]
    exclude: Sequence[str]
    categorical: Sequence[str]
    missing: Literal["error", "drop", "fill", "mean"]
    feature_names: Sequence[str]
    weights: str | ArrayLike | None
    weight_kind: WeightKind | None
    groups: str | ArrayLike | None
    holdout: Spec | ArrayLike | None
    summaries: Sequence[Spec]


def equivalence(
    x: Any = None,
    y: Any = None,
    *,
    noise: Spec,
    simulation: Spec | None = None,
    **options: Unpack[DataOptions],
) -> EquivalenceAnswer:
    """Return the penalty that is equivalent to `noise`, its fit, and a Monte Carlo check."""
    return _run_operation(EquivalenceAnswer, "equivalence", locals())


def train(
    x: Any = None,
    y: Any = None,
    *,
    family: FamilyName | None = None,
    tune: TunableKind | None = None,
    levels: ArrayLike | None = None,
    cv: Spec | None = None,
    noise: Spec | None = None,
    penalty: Spec | None = None,
    positive_label: str | None = None,
    include_out_of_fold: bool = False,
    **options: Unpack[DataOptions],
) -> TrainAnswer:
    """Return a `model` for `predict`, trained under a fixed `noise` or a tuned one.

    `tune` names the noise kind, or "ridge", whose level is selected by cross-validation. Without
    `tune`, `noise` and `penalty`, a kind that suits the data is tuned.
    """
    return _run_operation(TrainAnswer, "train", locals())


def predict(
    x: Any,
    *,
    model: Spec | str | os.PathLike[str],
    missing: Literal["error", "drop"] = "error",
    feature_names: Sequence[str] | None = None,
    passthrough: Sequence[str] | None = None,
    interval: float | None = None,
    **options: Unpack[CommonOptions],
) -> PredictAnswer:
    """Return a row of predictions for each row of `x`, which may also be a list of dicts.

    `model` is a model from `train`, its JSON as a dict, or the path of a file that holds that JSON,
    as written by `model.save`.
    """
    with show_progress(options.pop("progress", True)), configure_computation():
        model = (
            load_model(Path(model))
            if isinstance(model, str | os.PathLike)
            else validate_request(Model, model)
        )
        if feature_names is None:
            check_unnamed_matrix(x, model.prepared)
        fields = {"missing": missing, "feature_names": feature_names, "passthrough": passthrough}
        request, partitions = build_request(
            OPERATIONS["predict"], x, {"model": model, "interval": interval, **fields, **options}
        )
        response = Predictions(model, request, partitions).to_response()
    attach_context(response, {"index": x.index} if hasattr(x, "iloc") else {})
    return response


def ridge(
    x: Any = None, y: Any = None, *, penalty: Spec, **options: Unpack[DataOptions]
) -> RidgeAnswer:
    """Return the ridge fit for a `lambda`, `alpha` or `df`, and each equivalent noise."""
    return _run_operation(RidgeAnswer, "ridge", locals())


def path(
    x: Any = None,
    y: Any = None,
    *,
    kind: TunableKind,
    levels: ArrayLike | None = None,
    cv: Spec | None = None,
    noise: Spec | None = None,
    **options: Unpack[DataOptions],
) -> PathAnswer:
    """Return the fits and cross-validation scores at `levels` of `kind`, and the best level."""
    return _run_operation(PathAnswer, "path", locals())


def svd(
    x: Any = None,
    *,
    form: Literal["compact", "full"] = "compact",
    components: int | None = None,
    include_u: bool | None = None,
    **options: Unpack[DataOptions],
) -> SvdAnswer:
    """Return the singular value decomposition U D V' of the scaled features."""
    return _run_operation(SvdAnswer, "svd", locals())


def decomposition(
    x: Any,
    y: Any = None,
    *,
    noise: Spec | None = None,
    penalty: Spec | None = None,
    include_u: bool = False,
    include_contributions: bool = False,
    include_hat_matrix: bool = False,
    **options: Unpack[DataOptions],
) -> DecompositionAnswer:
    """Return the fitted values as a sum over components, and the shrinkage of each component."""
    return _run_operation(DecompositionAnswer, "decomposition", locals())


def attenuation(
    x: Any = None, y: Any = None, *, noise: Spec, **options: Unpack[DataOptions]
) -> AttenuationAnswer:
    """Return how measurement error `noise` would bias the coefficients of error-free data."""
    return _run_operation(AttenuationAnswer, "attenuation", locals())


def correction(
    x: Any = None,
    y: Any = None,
    *,
    error: Spec,
    family: FamilyName = "gaussian",
    confidence_level: float = 0.95,
    positive_label: str | None = None,
    **options: Unpack[DataOptions],
) -> CorrectionAnswer:
    """Return coefficients corrected for the measurement `error`, with confidence intervals."""
    return _run_operation(CorrectionAnswer, "correction", locals())


def glm(
    x: Any,
    y: Any = None,
    *,
    family: Literal["binomial", "poisson"],
    noise: Spec,
    penalty: Spec | None = None,
    fits: Sequence[FitName] | None = None,
    simulation: Spec | None = None,
    positive_label: str | None = None,
    **options: Unpack[DataOptions],
) -> GlmAnswer:
    """Return logistic or Poisson fits under `noise`: exact, approximate and simulated."""
    return _run_operation(GlmAnswer, "glm", locals())


def summary(x: Any = None, y: Any = None, **options: Unpack[DataOptions]) -> SummaryAnswer:
    """Return a `summary` of the rows, which later calls accept in `summaries` instead of `x`."""
    return _run_operation(SummaryAnswer, "summary", locals())


def columns(
    x: Any, *, target: str | None = None, **options: Unpack[CommonOptions]
) -> ColumnsAnswer:
    """Describe each column of a file or a data frame, and the family that suits `target`."""
    return _run_operation(ColumnsAnswer, "columns", locals())


def _run_operation[T: Presentable](
    response_type: type[T], name: str, arguments: dict[str, Any]
) -> T:
    """Return the response of operation `name` for `arguments`, the caller's `locals()`.

    `response_type` is only for the type checker.
    """
    x, options = arguments.pop("x"), arguments.pop("options")
    with show_progress(options.pop("progress", True)), configure_computation():
        request, partitions = build_request(OPERATIONS[name], x, arguments | options)
        response: T = OPERATIONS[name].execute(request, partitions, lambda: None)
    attach_context(response, dict(request))
    return response
