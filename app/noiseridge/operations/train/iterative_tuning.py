"""The noise and the ridge penalty of each target of an iterative fit: fixed, default or tuned."""

from dataclasses import dataclass, replace

import numpy as np

from noiseridge.core.glm.problem import GlmProblem
from noiseridge.core.model import LinearModel
from noiseridge.core.noise import Noise
from noiseridge.core.numerics.arrays import Vector
from noiseridge.core.training import MeanScore, Regularization
from noiseridge.core.validation.glm import GlmCrossValidator
from noiseridge.core.validation.glm_search import (
    Candidate,
    GlmTuner,
    collect_scores,
    collect_strengths,
)
from noiseridge.operations.fold_planning import (
    GLM_FOLD_COUNT,
    SQUARED_ERROR_FOLD_COUNT,
    FoldPlan,
    create_fold_plan,
)
from noiseridge.operations.glm_data import GlmData
from noiseridge.operations.schemas.validation import Cv, Validation
from noiseridge.operations.train.settings import TrainSettings
from noiseridge.operations.tuning import (
    LevelName,
    TuningParameter,
    build_boundary_notes,
    build_outlier_notes,
)
from noiseridge.refusals import Note
from noiseridge.source import Source

# Below this mean, the default alpha of a non-integer target is its mean instead of 1.
_SMALL_MEAN_RATE = 0.1


@dataclass(frozen=True)
class TargetTuning:
    """The regularization of one target. The other fields are None where they do not apply."""

    regularization: Regularization
    level: float | None = None
    validation: Validation | None = None
    score: MeanScore | None = None
    warm_start: LinearModel | None = None


@dataclass(frozen=True)
class IterativeTuning:
    """The regularization of each target, and the levels that all of them were scored at."""

    targets: list[TargetTuning]
    notes: list[Note]
    level_name: LevelName | None = None
    levels: Vector | None = None


def tune_targets(
    source: Source, settings: TrainSettings, data: GlmData, problem: GlmProblem
) -> IterativeTuning:
    """Return the regularization that `settings` fixes, or that cross-validation selects."""
    noise = _resolve_noise(source, settings, problem)
    ridge, notes = _resolve_ridge_lambda(settings, data, problem)
    fixed = Regularization(1.0, noise, ridge)
    if not (settings.tune or settings.cv):
        return IterativeTuning([TargetTuning(fixed)] * problem.targets.shape[1], notes)

    cv = settings.cv or Cv()
    plan = _create_plan(source, cv, data, problem)
    tuners = _create_tuners(settings, data, problem, plan, cv)
    parameter = _resolve_parameter(settings)
    if parameter is None:
        paths = [tuner.score_candidates([fixed]) for tuner in tuners]
    else:
        paths = _search_shared_grid(tuners, parameter, fixed, settings.penalty is None)

    strengths = collect_strengths(paths[0])
    levels = parameter.to_levels(strengths) if parameter else None
    indices = [
        tuner.select_candidate_index(path, cv.rule)
        for tuner, path in zip(tuners, paths, strict=True)
    ]
    targets = [
        TargetTuning(
            regularization=path[index].regularization,
            level=None if levels is None else float(levels[index]),
            validation=plan.build_validation(collect_scores(path), 0),
            score=MeanScore(path[index].score.deviance, path[index].score.accuracy),
            warm_start=tuner.validator.average_best_models(path[index].regularization),
        )
        for tuner, path, index in zip(tuners, paths, indices, strict=True)
    ]
    ignored = next((tuner.ignored for tuner in tuners if tuner.ignored), None)
    notes += [*plan.notes, *_build_unscored_notes(paths)]
    notes += build_outlier_notes(ignored, source.columns)
    # No level is below 0, so a best level of 0 is no reason to evaluate more.
    selected_strengths = strengths[indices][strengths[indices] > 0]
    if settings.levels and len(settings.levels) > 1 and len(selected_strengths):
        notes += build_boundary_notes(strengths, selected_strengths)
    return IterativeTuning(targets, notes, parameter.level_name if parameter else None, levels)


def _resolve_noise(source: Source, settings: TrainSettings, problem: GlmProblem) -> Noise | None:
    """Return the fixed noise, or None if there is none or it changes no feature."""
    noise = settings.noise.to_core(source.columns) if settings.noise else None
    return noise if noise and noise.compute_penalty(problem.scaled).diagonal.any() else None


def _resolve_ridge_lambda(
    settings: TrainSettings, data: GlmData, problem: GlmProblem
) -> tuple[float, list[Note]]:
    """Return the lambda of the fixed ridge penalty, and a note if its default was rescaled."""
    row_count, weights = problem.scaled.row_count, data.training.weights
    if settings.penalty:
        return settings.penalty.compute_lambda(row_count, "/penalty"), []
    if settings.family == "gaussian" or settings.tune:
        return 0.0, []
    # Weights count trials or exposure, so the default alpha of 1 is relative to their sum.
    default_lambda = 1 / max(row_count, 0 if weights is None else float(weights.sum()))
    if not (problem.targets % 1).any():
        return default_lambda, []
    # A rate has the units of its exposure. For a tiny rate, an alpha of 1 would dominate the loss.
    min_mean = float((problem.regressors.weights @ problem.targets).min())
    if settings.family == "binomial":
        min_mean = min(min_mean, 1 - min_mean)
    if min_mean >= _SMALL_MEAN_RATE or min_mean / row_count >= default_lambda:
        return default_lambda, []
    message = (
        f"The target is a small rate or proportion, so the default alpha is {min_mean:.3g}, not 1."
    )
    return min_mean / row_count, [Note("penalty_rescaled", message)]


def _resolve_parameter(settings: TrainSettings) -> TuningParameter | None:
    """Return what is tuned. If a noise is tuned with the ridge, its levels always include 0."""
    if settings.tune is None:
        return None
    levels = settings.levels
    if levels and 0 not in levels and settings.tune != "ridge" and settings.penalty is None:
        levels = [*levels, 0.0]
    return TuningParameter.from_options(settings.tune, levels)


def _create_plan(source: Source, cv: Cv, data: GlmData, problem: GlmProblem) -> FoldPlan:
    """Return the folds, which are stratified if the target consists of classes."""
    rows = data.training
    strata = rows.target.astype(np.intp) if data.class_count else None
    if strata is not None and rows.groups is not None:
        _, first_row_indices = np.unique(rows.groups, return_index=True)
        strata = strata[first_row_indices]
    fold_count = SQUARED_ERROR_FOLD_COUNT if problem.family.is_quadratic else GLM_FOLD_COUNT
    return create_fold_plan(source, cv, fold_count, strata)


def _create_tuners(
    settings: TrainSettings, data: GlmData, problem: GlmProblem, plan: FoldPlan, cv: Cv
) -> list[GlmTuner]:
    assert plan.assignment is not None
    tuners = []
    for index in range(problem.targets.shape[1]):
        validator = GlmCrossValidator(
            rows=replace(data.training, y=data.training.y[:, [index]]),
            family=problem.family,
            class_count=data.class_count,
            scaling=problem.scaled,
            intercept=settings.intercept,
            folds=plan.assignment,
            may_ignore_extrapolations=settings.tune is not None and settings.levels is None,
        )
        tuners.append(GlmTuner(problem.select_target(index), validator, cv.rule))
    return tuners


def _search_shared_grid(
    tuners: list[GlmTuner], parameter: TuningParameter, fixed: Regularization, is_ridge_free: bool
) -> list[list[Candidate]]:
    """Return each target's candidates at the requested levels, or at those that any one needs."""
    kind, requested = parameter.noise_kind, parameter.requested_strengths

    def search_target(tuner: GlmTuner, strengths: list[float] | None) -> list[Candidate]:
        if kind is None:
            return tuner.search_ridge(fixed.noise, fixed.ridge, strengths)
        if is_ridge_free:
            return tuner.search_noise_and_ridge(kind, strengths, is_default_grid=requested is None)
        return tuner.search_noise(kind, fixed.ridge, strengths)

    shared_grid = requested
    if shared_grid is None:
        grids = [collect_strengths(search_target(tuner, None)) for tuner in tuners]
        shared_grid = np.unique(np.concatenate(grids))
    return [search_target(tuner, shared_grid.tolist()) for tuner in tuners]


def _build_unscored_notes(paths: list[list[Candidate]]) -> list[Note]:
    errors = np.hstack([collect_scores(path).errors for path in paths])
    unscored_count = int(np.isnan(errors).any(axis=1).sum())
    if unscored_count == 0:
        return []
    subject = "1 level has" if unscored_count == 1 else f"{unscored_count:,} levels have"
    message = f"{subject} no score, since the fit to a fold did not converge. Increase `penalty`."
    return [Note("levels_unscored", message, options=("penalty",))]
