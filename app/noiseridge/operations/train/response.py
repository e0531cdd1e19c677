"""The fit of one target, and the response of `train` that describes the fits of all targets."""

import math
from dataclasses import dataclass, replace

import numpy as np

from noiseridge.core.data.scaling import ScaledFeatures
from noiseridge.core.model import LinearModel
from noiseridge.core.numerics.arrays import Vector
from noiseridge.core.training import MeanScore
from noiseridge.operations.schemas.base import build_common_fields
from noiseridge.operations.schemas.penalty import Penalty
from noiseridge.operations.schemas.stored_model import FamilyName, Model
from noiseridge.operations.schemas.validation import Validation
from noiseridge.operations.train.schemas import Metrics, Score, TrainAnswer, TrainedTarget
from noiseridge.operations.train.settings import TrainSettings
from noiseridge.refusals import Note
from noiseridge.source import Source


@dataclass(frozen=True)
class TargetFit:
    """The model of one target, how it was selected, and its scores.

    A classifier has one target, whatever the number of its `labels`. `fitted_labels` name its fits,
    unless the target's name does. All targets have the same `scaled` features and evaluated
    `levels`. A field that does not apply is None.
    """

    model: LinearModel
    scaled: ScaledFeatures
    penalty: Penalty
    baseline: MeanScore
    holdout: MeanScore | None
    labels: list[str] | None = None
    fitted_labels: list[str] | None = None
    levels: Vector | None = None
    level: float | None = None
    validation: Validation | None = None
    cross_validation: MeanScore | None = None


def build_train_response(
    source: Source, settings: TrainSettings, fits: list[TargetFit], notes: list[Note]
) -> TrainAnswer:
    """Return the response for the `fits` of all targets, with `notes` after those of the input."""
    first, family = fits[0], settings.family
    model = replace(
        first.model,
        intercepts=np.concatenate([fit.model.intercepts for fit in fits]),
        coefficients=np.concatenate([fit.model.coefficients for fit in fits]),
    )
    target_names = list(source.columns.targets or ["y"])
    fit_names = first.fitted_labels or target_names
    return TrainAnswer(
        **build_common_fields(source, first.scaled, [*settings.notes, *notes]),
        model=Model.from_core(model, family, source.columns, fit_names, first.labels, first.scaled),
        level_name=settings.parameter.level_name if settings.parameter else None,
        levels=first.levels,
        targets=[
            TrainedTarget(
                name=name,
                level=fit.level,
                penalty=fit.penalty,
                validation=fit.validation,
                holdout_deviance=fit.holdout.deviance if fit.holdout else None,
            )
            for name, fit in zip(fit_names, fits * len(first.model.intercepts), strict=True)
        ],
        metrics=[
            Metrics(
                name=name,
                cross_validation=_describe_score(family, fit.cross_validation),
                holdout=_describe_score(family, fit.holdout),
                baseline=_describe_score(family, fit.baseline),
            )
            for name, fit in zip(target_names, fits, strict=True)
        ],
        holdout_accuracy=first.holdout.accuracy if first.holdout else None,
    )


def _describe_score(family: FamilyName, score: MeanScore | None) -> Score | None:
    """Return the metrics that follow from `score`, or None if it is None or not finite."""
    if score is None or not math.isfinite(score.deviance):
        return None
    return Score(
        deviance=score.deviance,
        rmse=math.sqrt(score.deviance) if family == "gaussian" else None,
        log_loss=None if score.accuracy is None else score.deviance / 2,
        accuracy=score.accuracy,
    )
