"""Training of logistic, softmax and Poisson models, and of any model on sparse rows.

Each target is tuned and fitted separately. A classifier has one target, whatever its number of
classes.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from noiseridge.core.data.magnitudes import compute_equalizing_scales, divide_columns
from noiseridge.core.glm.problem import GlmProblem
from noiseridge.core.model import LinearModel
from noiseridge.core.noise.penalty import PenaltyMatrix
from noiseridge.core.numerics.arrays import Vector
from noiseridge.core.numerics.parallel import map_in_parallel
from noiseridge.core.training import (
    MeanScore,
    Regularization,
    fit_model,
    score_baseline,
    score_model,
)
from noiseridge.limits import check_response_limit, check_shape_limit
from noiseridge.operations.glm_data import (
    GlmData,
    build_underdetermined_notes,
    load_glm_data,
    require_glm_dataset,
)
from noiseridge.operations.schemas.base import build_common_fields
from noiseridge.operations.schemas.noise import build_uncentered_noise_notes
from noiseridge.operations.schemas.penalty import Penalty
from noiseridge.operations.schemas.stored_model import FamilyName, Model
from noiseridge.operations.train.iterative_tuning import TargetTuning, tune_targets
from noiseridge.operations.train.metrics import Metrics, Score, build_score
from noiseridge.operations.train.schemas import TrainAnswer, TrainedTarget
from noiseridge.operations.train.settings import TrainSettings
from noiseridge.refusals import InvalidInputError, Note
from noiseridge.source import Source


@dataclass(frozen=True)
class _TargetFit:
    """The model of one target, how it was selected, and its scores."""

    tuning: TargetTuning
    model: LinearModel
    holdout: MeanScore | None
    baseline: MeanScore


def train_iteratively(source: Source, settings: TrainSettings) -> TrainAnswer:
    """Return the response of `train` for the binomial or poisson family, or for sparse rows."""
    data = _load_data(source, settings)
    problem = data.build_problem(settings.scaling, settings.intercept)
    equalized_data, equalized_problem, scales = _equalize_magnitudes(data, problem, settings)
    tuning = tune_targets(source, settings, equalized_data, equalized_problem)
    fits = list(
        map_in_parallel(
            lambda index: _fit_target(
                equalized_data, equalized_problem, index, tuning.targets[index]
            ),
            range(len(tuning.targets)),
        )
    )
    model = replace(
        fits[0].model,
        intercepts=np.concatenate([fit.model.intercepts for fit in fits]),
        coefficients=np.concatenate([fit.model.coefficients for fit in fits]) / scales,
    )

    target_names = list(source.columns.targets or ["y"])
    fit_names = data.classes.fitted_labels if data.classes else target_names
    descriptions = [_describe_target(problem, fit, scales) for fit in fits]
    if model.link:
        descriptions *= len(fit_names)
    selected = [fit.tuning.regularization for fit in fits]
    notes = [*data.notes, *tuning.notes, *_build_regularization_notes(problem, selected)]
    return TrainAnswer(
        **build_common_fields(source, problem.scaled, notes),
        model=Model.from_core(
            model, settings.family, source.columns, fit_names, data.labels, problem.scaled
        ),
        level_name=tuning.level_name,
        levels=tuning.levels,
        targets=[
            TrainedTarget(name=name, **fields)
            for name, fields in zip(fit_names, descriptions, strict=True)
        ],
        metrics=[
            _build_metrics(name, settings.family, fit)
            for name, fit in zip(target_names, fits, strict=True)
        ],
        holdout_accuracy=fits[0].holdout.accuracy if fits[0].holdout else None,
    )


def _load_data(source: Source, settings: TrainSettings) -> GlmData:
    """Return the rows, after checking the limits on their size and on that of the model."""
    dataset = require_glm_dataset(source)
    if not source.is_sparse:
        check_shape_limit(dataset.row_count, dataset.feature_count)
    if _can_keep_codes(settings):
        dataset = dataset.to_coded()
    data = load_glm_data(
        dataset, source.columns, settings.family, settings.positive_label, allow_multiclass=True
    )
    fit_count = len(data.classes.fitted_labels) if data.classes else dataset.target_count
    check_response_limit(
        2 * (fit_count + 1) * dataset.feature_count, "Send fewer features or classes."
    )
    return data


def _can_keep_codes(settings: TrainSettings) -> bool:
    """Return whether every fit is a ridge with an intercept, which needs no dense indicators.

    Noise acts on centered indicators, and a fit without a penalty needs their null space.
    """
    if settings.noise or not settings.intercept:
        return False
    if settings.tune:
        return settings.tune == "ridge" and 0 not in (settings.levels or ())
    return settings.penalty is None or bool(settings.penalty.alpha or settings.penalty.lambda_)


def _equalize_magnitudes(
    data: GlmData, problem: GlmProblem, settings: TrainSettings
) -> tuple[GlmData, GlmProblem, Vector]:
    """Return the data and the problem to fit, and the scales by which their features are divided.

    Dropout is invariant to these scales, so they only weight each feature's ridge penalty.
    """
    scales = None
    if settings.can_equalize_magnitudes:
        scales = compute_equalizing_scales(data.training.x)
    if scales is None:
        return data, problem, np.ones(problem.scaled.feature_count)
    training, held_out = (divide_columns(rows, scales) for rows in (data.training, data.held_out))
    data = replace(data, training=training, held_out=held_out)
    return data, data.build_problem(settings.scaling, settings.intercept), scales


def _fit_target(
    data: GlmData, problem: GlmProblem, target_index: int, tuning: TargetTuning
) -> _TargetFit:
    problem, is_classifier = problem.select_target(target_index), data.class_count > 0
    model = fit_model(problem, data.class_count, tuning.regularization, tuning.warm_start)
    if model is None:
        message = (
            f"The solver did not converge with lambda={tuning.regularization.ridge:g}; the "
            "outcomes may be separable. Increase `penalty`, rescale the features to similar "
            "magnitudes, or reduce the ratio between the largest and the smallest of `weights`."
        )
        raise InvalidInputError("no_model", message, "/penalty", options=("penalty",))
    holdout = None
    if len(data.held_out):
        held_out = replace(data.held_out, y=data.held_out.y[:, [target_index]])
        holdout = score_model(model, held_out, is_classifier, len(problem.y))
    return _TargetFit(tuning, model, holdout, score_baseline(problem, is_classifier))


def _describe_target(problem: GlmProblem, fit: _TargetFit, scales: Vector) -> dict[str, Any]:
    """Return the fields of TrainedTarget that all classes of a classifier share."""
    return {
        "level": fit.tuning.level,
        "penalty": _describe_penalty(problem, fit.tuning.regularization, scales),
        "validation": fit.tuning.validation,
        "holdout_deviance": fit.holdout.deviance if fit.holdout else None,
    }


def _describe_penalty(
    problem: GlmProblem, regularization: Regularization, scales: Vector
) -> Penalty:
    """Return the ridge penalty, plus the penalty of the noise if the loss is squared error."""
    scaled = problem.scaled
    if regularization.noise and problem.family.is_quadratic:
        noise_penalty = regularization.noise.compute_penalty(scaled)
    else:
        noise_penalty = PenaltyMatrix.from_ridge(0, scaled.feature_count)
    return Penalty.from_core(scaled, noise_penalty.add_diagonal(regularization.ridge * scales**2))


def _build_metrics(name: str, family: FamilyName, fit: _TargetFit) -> Metrics:
    def describe_score(score: MeanScore | None) -> Score | None:
        return build_score(family, score.deviance, score.accuracy) if score else None

    return Metrics(
        name=name,
        cross_validation=describe_score(fit.tuning.score),
        holdout=describe_score(fit.holdout),
        baseline=describe_score(fit.baseline),
    )


def _build_regularization_notes(problem: GlmProblem, selected: list[Regularization]) -> list[Note]:
    notes = []
    if any(regularization.is_unpenalized for regularization in selected):
        notes += build_underdetermined_notes(problem)
    noises = [regularization.noise for regularization in selected if regularization.noise]
    # The note on uncentered features recommends `scaling`, which sparse data cannot use.
    if noises and not problem.regressors.is_sparse:
        notes += build_uncentered_noise_notes(noises[0], problem.scaled)
    return notes
