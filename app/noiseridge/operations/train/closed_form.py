"""Training under squared error on dense rows or summaries.

One factorization gives the fits for all levels and all targets.
"""

from functools import cache

import numpy as np

from noiseridge.core.glm.families import FAMILIES
from noiseridge.core.linear.fit import compute_holdout_mse, compute_intercepts
from noiseridge.core.linear.solvers import solve_least_squares
from noiseridge.core.model import LinearModel
from noiseridge.core.numerics.linalg import compute_column_norms
from noiseridge.core.training import MeanScore
from noiseridge.core.validation.many_levels import ManyLevelTuner
from noiseridge.core.validation.search import DEFAULT_GRID_SIZE
from noiseridge.limits import check_response_limit
from noiseridge.operations.fold_planning import create_linear_plan
from noiseridge.operations.glm_data import make_label_family_error
from noiseridge.operations.schemas.fit import build_rank_notes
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
from noiseridge.operations.tuning import tune_linear_model
from noiseridge.refusals import Note
from noiseridge.source import Source


def fit_closed_form(source: Source, settings: TrainSettings) -> tuple[list[TargetFit], list[Note]]:
    """Return the fit of each target, and the notes on them."""
    columns = source.columns
    if columns.labels or settings.positive_label is not None:
        raise make_label_family_error(
            (columns.labels or [str(settings.positive_label)])[0], columns
        )
    target_count = len(columns.targets) or 1
    level_count = len(settings.levels or range(DEFAULT_GRID_SIZE)) if settings.tune else 1
    check_response_limit(
        2 * target_count * (len(columns.features) + level_count), "Send fewer targets or levels."
    )
    plan = result = None
    if settings.tune or settings.cv:
        plan = create_linear_plan(source, settings.cv, level_count)
        source = plan.reduce_source(source)
    design = source.build_design(settings.scaling, settings.intercept)
    parameter = resolve_parameter(settings, design)
    fixed, notes = resolve_regularization(source, settings, design)
    if plan:
        rule = (settings.cv or Cv()).rule
        tuner, result, notes = tune_linear_model(
            source, plan, design, parameter, fixed, rule, ManyLevelTuner
        )
        out_of_fold = tuner.predict_out_of_fold(result.best_strengths, settings.include_out_of_fold)
    if result and parameter:
        strengths = result.best_strengths
        scaled_coefficients = tuner.compute_coefficients(strengths)
    else:
        strengths = np.ones(target_count)
        scaled_coefficients, df = solve_least_squares(design, fixed.compute_penalty(design))
        if fixed.is_unpenalized:
            notes = build_rank_notes(design, columns, df) + notes
    if fixed.noise:
        notes += build_uncentered_noise_notes(fixed.noise, design)

    @cache
    def describe_penalty(strength: float) -> Penalty:
        penalty = tuner.compute_penalty(strength) if parameter else fixed.compute_penalty(design)
        return Penalty.from_core(design, penalty)

    coefficients, summary = design.to_data_units(scaled_coefficients), design.summary
    intercepts = compute_intercepts(design, coefficients)
    holdout_errors = compute_holdout_mse(design, coefficients)
    target_norms = compute_column_norms(summary.centered_factor[:, summary.target_slice])
    levels = parameter.to_levels(result.strengths) if parameter and result else None
    fits = [
        TargetFit(
            model=LinearModel(FAMILIES["gaussian"], intercepts[[index]], coefficients.T[[index]]),
            scaled=design,
            penalty=describe_penalty(float(strengths[index])),
            baseline=MeanScore(target_norms[index] ** 2 / summary.total_weight),
            holdout=None if holdout_errors is None else MeanScore(holdout_errors[index]),
            level_name=parameter.level_name if parameter else None,
            levels=levels,
            level=float(parameter.to_levels(strengths[index])) if parameter else None,
            validation=plan.build_validation(result.scores, index) if plan and result else None,
            cross_validation=MeanScore(result.best_errors[index])
            if plan and plan.method and result
            else None,
            out_of_fold=out_of_fold[index] if plan else None,
        )
        for index in range(target_count)
    ]
    ridges = strengths if parameter else fixed.ridge * strengths
    path = tuner.path if parameter and fixed.noise else None
    return add_scores_under_noise(source, settings, fits, fixed.noise, ridges, path), notes
