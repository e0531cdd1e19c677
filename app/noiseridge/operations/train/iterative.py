"""Training of logistic, softmax and Poisson models, and of any model on sparse rows.

Each target is tuned and fitted separately, by warm-started refits of its folds.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from noiseridge.core.data.dataset import Dataset
from noiseridge.core.data.magnitudes import compute_equalizing_scales
from noiseridge.core.glm.problem import GlmProblem
from noiseridge.core.numerics.arrays import Mask, Vector
from noiseridge.core.numerics.parallel import map_in_parallel
from noiseridge.core.training import (
    MeanScore,
    Regularization,
    choose_link,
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
    select_candidate,
)
from noiseridge.core.validation.out_of_fold import compute_auc
from noiseridge.core.validation.sample import SampledDataset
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
    restore_codes,
)
from noiseridge.operations.schemas.noise import build_uncentered_noise_notes
from noiseridge.operations.schemas.penalty import Penalty
from noiseridge.operations.schemas.validation import Cv
from noiseridge.operations.train.response import TargetFit
from noiseridge.operations.train.settings import (
    TrainSettings,
    resolve_parameter,
    resolve_regularization,
)
from noiseridge.operations.train.under_noise import add_scores_under_noise
from noiseridge.operations.tuning import (
    TuningParameter,
    build_boundary_notes,
    mark_scored_rows,
)
from noiseridge.refusals import InvalidInputError, Note
from noiseridge.source import Source


def fit_iteratively(source: Source, settings: TrainSettings) -> tuple[list[TargetFit], list[Note]]:
    """Return the fit of each target, and the notes on them."""
    dataset, is_cross_validated = require_glm_dataset(source), bool(settings.tune or settings.cv)
    sampled = SampledDataset.from_dataset(dataset)
    data = _load_data(
        source, restore_codes(sampled, source.columns) if is_cross_validated else dataset, settings
    )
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
    if choose_link(data.class_count, fixed.noise) == "one_vs_rest":
        message = (
            "Under a fixed `noise`, each class is fitted against the others, which usually has a "
            "higher log loss than softmax. Remove `noise`, or set `tune` to its kind, which "
            "compares both by cross-validation."
        )
        notes.append(Note("one_vs_rest", message, options=("noise", "tune")))
    fit_target = partial(_fit_target, data, problem, original, scales)
    target_indices = range(problem.targets.shape[1])
    if not is_cross_validated:
        fits = list(map_in_parallel(lambda index: fit_target(index, fixed), target_indices))
        return fits, notes + _build_regularization_notes(source, original, [fixed])

    cv, parameter = settings.cv or Cv(), resolve_parameter(settings, problem.scaled)
    plan = _create_plan(source, cv, data, problem)
    is_scored, outlier_notes = None, list[Note]()
    if parameter and settings.levels is None:
        is_scored, outlier_notes = mark_scored_rows(source, sampled, original.scaled, plan)
    tuners = [
        _create_tuner(settings, data, problem, plan, is_scored, index) for index in target_indices
    ]
    paths = _search_shared_grid(tuners, parameter, fixed, is_ridge_free=settings.penalty is None)
    selected = [select_candidate(path, cv.rule) for path in paths]
    strengths, selected_strengths = collect_strengths(paths[0]), collect_strengths(selected)

    def fit_tuned_target(index: int) -> TargetFit:
        regularization, score, _ = selected[index]
        out_of_fold = tuners[index].validator.predict_out_of_fold(score)
        auc = None
        if out_of_fold and data.class_count == 2:
            _, probabilities, observed, weights = out_of_fold
            auc = compute_auc(probabilities[:, 0], observed[:, 0], weights)
        return replace(
            fit_target(index, regularization),
            level_name=parameter.level_name if parameter else None,
            levels=parameter.to_levels(strengths) if parameter else None,
            level=float(parameter.to_levels(selected_strengths)[index]) if parameter else None,
            validation=plan.build_validation(collect_scores(paths[index]), 0),
            cross_validation=MeanScore(score.deviance, score.accuracy, auc),
            out_of_fold=out_of_fold,
        )

    notes += plan.notes + _build_unscored_notes(paths) + outlier_notes
    # No level is below 0, so a best level of 0 is no reason to evaluate more.
    if settings.levels and len(settings.levels) > 1 and selected_strengths.any():
        notes += build_boundary_notes(strengths, selected_strengths[selected_strengths > 0])
    notes += _build_regularization_notes(
        source, original, [best.regularization for best in selected]
    )
    fits = list(map_in_parallel(fit_tuned_target, target_indices))
    ridges = np.array([best.regularization.ridge for best in selected])
    return add_scores_under_noise(source, settings, fits, fixed.noise, ridges), notes


def _load_data(source: Source, dataset: Dataset, settings: TrainSettings) -> GlmData:
    """Return the rows, after checking the limits on their size and on that of the model."""
    if not source.is_sparse:
        check_shape_limit(dataset.row_count, dataset.feature_count)
    data = load_glm_data(
        dataset, source.columns, settings.family, settings.positive_label, allow_multiclass=True
    )
    fit_count = len(data.classes.fitted_labels) if data.classes else dataset.target_count
    check_response_limit(
        2 * (fit_count + 1) * dataset.feature_count, "Send fewer features or classes."
    )
    return data


def _fit_target(
    data: GlmData,
    problem: GlmProblem,
    original: GlmProblem,
    scales: Vector | None,
    target_index: int,
    regularization: Regularization,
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
        if data.class_count == 2:
            predictors = model.compute_predictors(held_out.x)[:, 0]
            holdout = holdout._replace(
                auc=compute_auc(predictors, held_out.target, held_out.get_weights())
            )
    divisors = 1.0 if scales is None else scales
    # Only under squared error is the noise equivalent to a fixed penalty.
    noise = regularization.noise if problem.family.is_quadratic else None
    penalty = Regularization(noise).compute_penalty(original.scaled)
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
    settings: TrainSettings,
    data: GlmData,
    problem: GlmProblem,
    plan: FoldPlan,
    is_scored: Mask | None,
    target_index: int,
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
        is_scored=is_scored,
        # The AUC and the residual quantiles need the predictions too.
        keeps_predictors=settings.include_out_of_fold
        or data.class_count == 2
        or settings.family == "gaussian",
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
        if kind and is_ridge_free:
            return tuner.search_noise_and_ridge(kind, strengths, is_default_grid=requested is None)
        return tuner.search_levels(kind, fixed, strengths)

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


def _build_regularization_notes(
    source: Source, problem: GlmProblem, selected: list[Regularization]
) -> list[Note]:
    notes = []
    if any(regularization.is_unpenalized for regularization in selected):
        notes += build_underdetermined_notes(problem)
    noises = [regularization.noise for regularization in selected if regularization.noise]
    # The note on uncentered features recommends `scaling`, which sparse data cannot use.
    if noises and not source.is_sparse:
        notes += build_uncentered_noise_notes(noises[0], problem.scaled)
    return notes
