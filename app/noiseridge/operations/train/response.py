"""The fit of one target, and the response of `train` that describes the fits of all targets."""

import math
from dataclasses import dataclass, replace

import numpy as np

from noiseridge.core.data.scaling import ScaledFeatures
from noiseridge.core.model import LinearModel
from noiseridge.core.numerics.arrays import Matrix, Vector
from noiseridge.core.residual_quantiles import ResidualQuantiles
from noiseridge.core.training import MeanScore
from noiseridge.core.validation.out_of_fold import OutOfFold
from noiseridge.operations.schemas.base import build_common_fields
from noiseridge.operations.schemas.penalty import Penalty
from noiseridge.operations.schemas.rows import load_training_mask
from noiseridge.operations.schemas.stored_model import FamilyName, Model
from noiseridge.operations.schemas.validation import Validation
from noiseridge.operations.train.schemas import Metrics, Score, TrainAnswer, TrainedTarget
from noiseridge.operations.train.settings import TrainSettings
from noiseridge.operations.tuning import LevelName
from noiseridge.refusals import Note
from noiseridge.source import Source


@dataclass(frozen=True)
class TargetFit:
    """The model of one target, how it was selected, and its scores.

    A classifier has one target, whatever the number of its `labels`. `fitted_labels` name its fits,
    unless the target's name does. All targets have the same `scaled` features and evaluated
    `levels`. A field that does not apply is None. `out_of_fold` may be a sample of the rows,
    unless the request includes it.
    """

    model: LinearModel
    scaled: ScaledFeatures
    penalty: Penalty
    baseline: MeanScore
    holdout: MeanScore | None
    labels: list[str] | None = None
    fitted_labels: list[str] | None = None
    level_name: LevelName | None = None
    levels: Vector | None = None
    level: float | None = None
    validation: Validation | None = None
    cross_validation: MeanScore | None = None
    under_noise: MeanScore | None = None
    out_of_fold: OutOfFold | None = None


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
    out_of_fold = observed = None
    if settings.include_out_of_fold:
        out_of_fold, observed = _align_with_input(source, fits)
    return TrainAnswer(
        **build_common_fields(source, first.scaled, notes),
        model=Model.from_core(
            model,
            family,
            source.columns,
            fit_names,
            first.labels,
            first.scaled,
            residual_quantiles=_compute_quantiles(source, fits) if family == "gaussian" else (),
        ),
        level_name=first.level_name,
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
                under_noise=_describe_score(family, fit.under_noise),
                holdout=_describe_score(family, fit.holdout),
                baseline=_describe_score(family, fit.baseline),
            )
            for name, fit in zip(target_names, fits, strict=True)
        ],
        holdout_accuracy=first.holdout.accuracy if first.holdout and first.labels else None,
        out_of_fold=out_of_fold,
        observed=observed,
    )


def _compute_quantiles(source: Source, fits: list[TargetFit]) -> list[ResidualQuantiles]:
    """Return the residual quantiles of each fit, or none unless all have finite predictions."""
    quantiles = []
    for fit in fits:
        if fit.out_of_fold is None or not np.isfinite(fit.out_of_fold.predictions).all():
            return []
        _, predictions, observed, weights = fit.out_of_fold
        residuals, are_counts = observed - predictions, source.weight_kind == "counts"
        quantiles.append(
            ResidualQuantiles.from_residuals(
                predictions[:, 0], residuals[:, 0], weights, are_counts=are_counts
            )
        )
    return quantiles


def _align_with_input(source: Source, fits: list[TargetFit]) -> Matrix:
    """Return the out-of-fold predictions stacked on the targets, with a row for each input row."""
    assert source.dataset is not None
    is_training, row_count = load_training_mask(source.dataset), source.dataset.row_count
    fit_count = len(fits[0].model.intercepts)
    table = np.full((2, len(is_training), len(fits), fit_count), np.nan)
    for index, fit in enumerate(fits):
        if result := fit.out_of_fold:
            for part, values in zip(table, (result.predictions, result.observed), strict=True):
                part[is_training, index] = result.average_parts(values, row_count)
    table[np.isinf(table)] = np.nan
    return table.reshape(2, len(is_training), -1)


def _describe_score(family: FamilyName, score: MeanScore | None) -> Score | None:
    """Return the metrics that follow from `score`, or None if it is None or not finite."""
    if score is None or not math.isfinite(score.deviance):
        return None
    return Score(
        deviance=score.deviance,
        rmse=math.sqrt(score.deviance) if family == "gaussian" else None,
        log_loss=None if score.accuracy is None else score.deviance / 2,
        accuracy=score.accuracy,
        auc=score.auc,
    )
