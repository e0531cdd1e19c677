"""Training of logistic, softmax and Poisson models, and of any model on sparse rows.

Each target is tuned and fitted separately, by warm-started refits of its folds.
"""

from dataclasses import replace

import numpy as np

from noiseridge.core.data.magnitudes import compute_equalizing_scales
from noiseridge.core.glm.problem import GlmProblem
from noiseridge.core.numerics.arrays import Vector
from noiseridge.core.numerics.parallel import map_in_parallel
from noiseridge.core.training import (
    MeanScore,
    Regularization,
    fit_model,
    score_baseline,
    score_model,
)
from noiseridge.core.validation.glm import GlmCrossValidator
from noiseridge.core.validation.glm_search import (
    Candidate,
    GlmTuner,
    collect_scores,
    collect_strengths,
)
from noiseridge.limits import check_response_limit, check_shape_limit
from noiseridge.operations.fold_planning import (
    GLM_FOLD_COUNT,
    SQUARED_ERROR_FOLD_COUNT,
    FoldPlan,
    create_fold_plan,
)
from noiseridge.operations.glm_data import (
    GlmData,
    build_underdetermined_notes,
    load_glm_data,
    require_glm_dataset,
)
from noiseridge.operations.schemas.noise import build_uncentered_noise_notes
from noiseridge.operations.schemas.penalty import Penalty
from noiseridge.operations.schemas.validation import Cv
from noiseridge.operations.train.response import TargetFit
from noiseridge.operations.train.settings import TrainSettings, resolve_regularization
from noiseridge.operations.tuning import (
    TuningParameter,
    build_boundary_notes,
    build_outlier_notes,
)
from noiseridge.refusals import InvalidInputError, Note
from noiseridge.source import Source


def fit_iteratively(source: Source, settings: TrainSettings) -> tuple[list[TargetFit], list[Note]]:
    """Return the fit of each target, and the notes on them."""
    data = _load_data(source, settings)
    original = problem = data.build_problem(settings.scaling, settings.intercept)
    scales = (
        compute_equalizing_scales(data.training.x) if settings.can_equalize_magnitudes else None
    )
    if scales is not None:
        # Dropout is invariant to these scales, so they only weight each feature's ridge penalty.
        training, held_out = (
            replace(rows, x=rows.x.divide_columns(scales))
            for rows in (data.training, data.held_out)
        )
        data = replace(data, training=training, held_out=held_out)
        problem = data.build_problem(settings.scaling, settings.intercept)
    fixed, notes = resolve_regularization(source, settings, problem.scaled, data.training)
    notes = data.notes + notes

    def fit_target(index: int, regularization: Regularization) -> TargetFit:
        return _fit_target(data, problem, index, regularization, original, scales)

    target_indices = range(problem.targets.shape[1])
    if not (settings.parameter or settings.cv):
        fits = list(map_in_parallel(lambda index: fit_target(index, fixed), target_indices))
        return fits, notes + _build_regularization_notes(original, [fixed])

    cv, parameter = settings.cv or Cv(), _include_zero_level(settings)
    plan = _create_plan(source, cv, data, problem)
    tuners = [_create_tuner(settings, data, problem, plan, index) for index in target_indices]
    paths = _search_shared_grid(tuners, parameter, fixed, is_ridge_free=settings.penalty is None)
    selected = [
        path[tuner.select_candidate_index(path, cv.rule)]
        for tuner, path in zip(tuners, paths, strict=True)
    ]
    strengths, selected_strengths = collect_strengths(paths[0]), collect_strengths(selected)

    def fit_tuned_target(index: int) -> TargetFit:
        regularization, score, *_ = selected[index]
        return replace(
            fit_target(index, regularization),
            levels=parameter.to_levels(strengths) if parameter else None,
            level=float(parameter.to_levels(selected_strengths)[index]) if parameter else None,
            validation=plan.build_validation(collect_scores(paths[index]), 0),
            cross_validation=MeanScore(score.deviance, score.accuracy),
        )

    ignored = next((tuner.ignored for tuner in tuners if tuner.ignored), None)
    notes += (
        plan.notes + _build_unscored_notes(paths) + build_outlier_notes(ignored, source.columns)
    )
    # No level is below 0, so a best level of 0 is no reason to evaluate more.
    if settings.levels and len(settings.levels) > 1 and selected_strengths.any():
        notes += build_boundary_notes(strengths, selected_strengths[selected_strengths > 0])
    notes += _build_regularization_notes(original, [best.regularization for best in selected])
    return list(map_in_parallel(fit_tuned_target, target_indices)), notes


def _load_data(source: Source, settings: TrainSettings) -> GlmData:
    """Return the rows, after checking the limits on their size and on that of the model."""
    dataset = require_glm_dataset(source)
    if not source.is_sparse:
        check_shape_limit(dataset.row_count, dataset.feature_count)
    data = load_glm_data(
        dataset, source.columns, settings.family, settings.positive_label, allow_multiclass=True
    )
    fit_count = len(data.classes.fitted_labels) if data.classes else dataset.target_count
    check_response_limit(
        2 * (fit_count + 1) * dataset.feature_count, "Send fewer features or classes."
    )
    if not (source.is_sparse or _can_keep_codes(settings)):
        return replace(data, training=data.training.to_dense())
    return data


def _can_keep_codes(settings: TrainSettings) -> bool:
    """Return whether every fit is a ridge with an intercept, which needs no dense indicators.

    Noise acts on centered indicators, and a fit without a penalty needs their null space.
    """
    if settings.noise or not settings.intercept:
        return False
    if settings.parameter:
        return settings.parameter.noise_kind is None and 0 not in (settings.levels or ())
    return settings.penalty is None or bool(settings.penalty.alpha or settings.penalty.lambda_)


def _fit_target(
    data: GlmData,
    problem: GlmProblem,
    target_index: int,
    regularization: Regularization,
    original: GlmProblem,
    scales: Vector | None,
) -> TargetFit:
    """Return one target's fit to all rows. `problem` is `original` divided by any `scales`."""
    problem, is_classifier = problem.select_target(target_index), data.class_count > 0
    model = fit_model(problem, data.class_count, regularization)
    if model is None:
        message = (
            f"The solver did not converge with lambda={regularization.ridge:g}; the "
            "outcomes may be separable. Increase `penalty`, rescale the features to similar "
            "magnitudes, or reduce the ratio between the largest and the smallest of `weights`."
        )
        raise InvalidInputError("no_model", message, "/penalty", options=("penalty",))
    holdout = None
    if len(data.held_out):
        held_out = replace(data.held_out, y=data.held_out.y[:, [target_index]])
        holdout = score_model(model, held_out, is_classifier, len(problem.y))
    divisors = 1.0 if scales is None else scales
    # Only under squared error is the noise equivalent to a fixed penalty.
    noise = regularization.noise if problem.family.is_quadratic else None
    penalty = Regularization(1.0, noise, 0.0).compute_penalty(original.scaled)
    return TargetFit(
        model=replace(model, coefficients=model.coefficients / divisors),
        scaled=original.scaled,
        penalty=Penalty.from_core(
            original.scaled, penalty.add_diagonal(regularization.ridge * divisors**2)
        ),
        baseline=score_baseline(problem, is_classifier),
        holdout=holdout,
        labels=data.labels,
        fitted_labels=data.classes.fitted_labels if data.classes else None,
    )


def _include_zero_level(settings: TrainSettings) -> TuningParameter | None:
    """Return what is tuned. If a noise is tuned with the ridge, its levels always include 0."""
    parameter, levels = settings.parameter, settings.levels
    if parameter and parameter.noise_kind and levels and 0 not in levels and not settings.penalty:
        return replace(parameter, requested_levels=np.array([*levels, 0.0]))
    return parameter


def _create_plan(source: Source, cv: Cv, data: GlmData, problem: GlmProblem) -> FoldPlan:
    """Return the folds, which are stratified if the target consists of classes."""
    rows = data.training
    strata = rows.target.astype(np.intp) if data.class_count else None
    if strata is not None and rows.groups is not None:
        _, first_row_indices = np.unique(rows.groups, return_index=True)
        strata = strata[first_row_indices]
    fold_count = SQUARED_ERROR_FOLD_COUNT if problem.family.is_quadratic else GLM_FOLD_COUNT
    return create_fold_plan(source, cv, fold_count, strata)


def _create_tuner(
    settings: TrainSettings, data: GlmData, problem: GlmProblem, plan: FoldPlan, target_index: int
) -> GlmTuner:
    rows = replace(data.training, y=data.training.y[:, [target_index]])
    rows, folds = plan.split_rows(rows, settings.family)
    validator = GlmCrossValidator(
        rows=rows,
        family=problem.family,
        class_count=data.class_count,
        scaling=problem.scaled,
        intercept=settings.intercept,
        folds=folds,
        may_ignore_extrapolations=settings.parameter is not None and settings.levels is None,
    )
    return GlmTuner(problem.select_target(target_index), validator, (settings.cv or Cv()).rule)


def _search_shared_grid(
    tuners: list[GlmTuner],
    parameter: TuningParameter | None,
    fixed: Regularization,
    is_ridge_free: bool,
) -> list[list[Candidate]]:
    """Return each target's candidates at the requested levels, or at those that any one needs."""
    if parameter is None:
        return [tuner.score_candidates([fixed]) for tuner in tuners]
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


def _build_regularization_notes(problem: GlmProblem, selected: list[Regularization]) -> list[Note]:
    notes = []
    if any(regularization.is_unpenalized for regularization in selected):
        notes += build_underdetermined_notes(problem)
    noises = [regularization.noise for regularization in selected if regularization.noise]
    # The note on uncentered features recommends `scaling`, which sparse data cannot use.
    if noises and problem.regressors.x.is_dense.all():
        notes += build_uncentered_noise_notes(noises[0], problem.scaled)
    return notes
