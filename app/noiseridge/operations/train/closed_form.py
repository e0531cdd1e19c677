"""Training under squared error on dense rows or summaries.

One factorization gives the fits for all levels and all targets.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from noiseridge.core.data.design import Design
from noiseridge.core.glm.families import FAMILIES
from noiseridge.core.linear.fit import compute_holdout_mse, compute_intercepts
from noiseridge.core.linear.solvers import solve_least_squares
from noiseridge.core.model import LinearModel
from noiseridge.core.noise.penalty import PenaltyMatrix
from noiseridge.core.numerics.arrays import Matrix, Vector
from noiseridge.core.numerics.linalg import compute_column_norms
from noiseridge.core.validation.folds import ValidationScores
from noiseridge.limits import check_response_limit
from noiseridge.operations.fold_planning import FoldPlan, create_linear_plan
from noiseridge.operations.glm_data import make_label_family_error
from noiseridge.operations.schemas.base import build_common_fields
from noiseridge.operations.schemas.fit import build_rank_notes
from noiseridge.operations.schemas.noise import build_uncentered_noise_notes
from noiseridge.operations.schemas.penalty import Penalty
from noiseridge.operations.schemas.stored_model import Model
from noiseridge.operations.schemas.validation import Cv
from noiseridge.operations.train.metrics import Metrics, build_score
from noiseridge.operations.train.schemas import TrainAnswer, TrainedTarget
from noiseridge.operations.train.settings import TrainSettings
from noiseridge.operations.tuning import (
    FixedRegularization,
    TuningParameter,
    build_outlier_notes,
    build_recentering_notes,
    tune_linear_model,
)
from noiseridge.refusals import Note
from noiseridge.source import Source


@dataclass(frozen=True)
class _ClosedFormFits:
    """The fits of all targets.

    `scaled_coefficients` has shape (active features, targets), and `strengths` has shape
    (targets,). `compute_penalty` maps a strength to the total penalty. `selected_errors` has each
    target's cross-validation error at its strength. It, `plan` and `scores` are None without
    cross-validation, and `evaluated_levels` is None without tuning.
    """

    design: Design
    scaled_coefficients: Matrix
    strengths: Vector
    compute_penalty: Callable[[float], PenaltyMatrix]
    plan: FoldPlan | None
    scores: ValidationScores | None
    selected_errors: Vector | None
    evaluated_levels: Vector | None
    notes: list[Note]


def train_closed_form(source: Source, options: TrainSettings) -> TrainAnswer:
    """Return the response of `train` for the gaussian family on dense rows or summaries."""
    columns = source.columns
    if columns.labels or options.positive_label is not None:
        example_label = columns.labels[0] if columns.labels else options.positive_label
        raise make_label_family_error(example_label, columns)
    target_names = list(columns.targets or ["y"])
    parameter = TuningParameter.from_options(options.tune, options.levels) if options.tune else None
    level_count = parameter.level_count if parameter else 1
    check_response_limit(
        2 * len(target_names) * (len(columns.features) + level_count),
        "Send fewer targets or levels.",
    )
    if parameter:
        fits = _fit_tuned_penalty(source, options, parameter)
    else:
        fits = _fit_fixed_penalty(source, options)

    coefficients = fits.design.to_data_units(fits.scaled_coefficients)
    intercepts = compute_intercepts(fits.design, coefficients)
    model = LinearModel(FAMILIES["gaussian"], intercepts, coefficients.T)
    targets = _describe_targets(fits, coefficients, target_names, parameter)
    return TrainAnswer(
        **build_common_fields(source, fits.design, fits.notes),
        model=Model.from_core(model, "gaussian", columns, target_names, None, fits.design),
        level_name=parameter.level_name if parameter else None,
        levels=fits.evaluated_levels,
        targets=targets,
        metrics=_describe_metrics(fits, targets),
        holdout_accuracy=None,
    )


def _fit_tuned_penalty(
    source: Source, options: TrainSettings, parameter: TuningParameter
) -> _ClosedFormFits:
    tuning = tune_linear_model(
        source,
        parameter,
        options.cv,
        options.scaling,
        options.intercept,
        options.noise,
        options.penalty,
    )
    result = tuning.result
    if options.levels is None:
        result = tuning.tuner.correct_selection(result, (options.cv or Cv()).rule)
    return _ClosedFormFits(
        design=tuning.tuner.design,
        scaled_coefficients=tuning.tuner.compute_coefficients(result.best_strengths),
        strengths=result.best_strengths,
        compute_penalty=tuning.compute_penalty,
        plan=tuning.plan,
        scores=result.scores,
        selected_errors=result.best_errors if tuning.plan.method else None,
        evaluated_levels=parameter.to_levels(result.strengths),
        notes=tuning.notes + build_outlier_notes(result.ignored, source.columns),
    )


def _fit_fixed_penalty(source: Source, options: TrainSettings) -> _ClosedFormFits:
    plan = create_linear_plan(source, options.cv, level_count=1) if options.cv else None
    source = plan.reduce_source(source) if plan else source.ensure_reduction()
    design = source.build_design(options.scaling, options.intercept)
    fixed = FixedRegularization.from_options(options.noise, options.penalty, source.columns, design)
    penalty = fixed.compute_penalty(design)
    scaled_coefficients, df = solve_least_squares(design, penalty)
    notes = build_uncentered_noise_notes(fixed.noise, design) if fixed.noise else []
    if not penalty.diagonal.any():
        notes += build_rank_notes(design, source.columns, df)
    scores = None
    if plan:
        tuner = plan.build_tuner(source, design, options.scaling, fixed.compute_penalty)
        scores = tuner.score_unit_penalty()
        notes += [*plan.notes, *build_recentering_notes(tuner)]
    return _ClosedFormFits(
        design=design,
        scaled_coefficients=scaled_coefficients,
        strengths=np.ones(scaled_coefficients.shape[1]),
        compute_penalty=penalty.scale_by,
        plan=plan,
        scores=scores,
        selected_errors=scores.errors[0] if scores else None,
        evaluated_levels=None,
        notes=notes,
    )


def _describe_targets(
    fits: _ClosedFormFits,
    coefficients: Matrix,
    target_names: list[str],
    parameter: TuningParameter | None,
) -> list[TrainedTarget]:
    """Return the `targets` response field. `coefficients` is in data units."""

    @cache
    def describe_penalty(strength: float) -> Penalty:
        penalty = fits.compute_penalty(strength)
        # A translation can depend on the target, so a multi-target response has none.
        if len(target_names) > 1:
            return Penalty.from_core(fits.design, penalty)
        return Penalty.from_core_with_translations(fits.design, penalty)

    plan, scores = fits.plan, fits.scores
    holdout_errors = compute_holdout_mse(fits.design, coefficients)
    levels = parameter.to_levels(fits.strengths) if parameter else None
    return [
        TrainedTarget(
            name=name,
            level=None if levels is None else levels[index],
            penalty=describe_penalty(float(fits.strengths[index])),
            validation=plan.build_validation(scores, index) if plan and scores else None,
            holdout_deviance=None if holdout_errors is None else holdout_errors[index],
        )
        for index, name in enumerate(target_names)
    ]


def _describe_metrics(fits: _ClosedFormFits, targets: list[TrainedTarget]) -> list[Metrics]:
    """Return the `metrics` response field."""
    summary, errors = fits.design.summary, fits.selected_errors
    centered_targets = summary.centered_factor[:, summary.target_slice]
    variances = compute_column_norms(centered_targets) ** 2 / summary.total_weight
    return [
        Metrics(
            name=target.name,
            cross_validation=build_score("gaussian", None if errors is None else errors[index]),
            holdout=build_score("gaussian", target.holdout_deviance),
            baseline=build_score("gaussian", variances[index]),
        )
        for index, target in enumerate(targets)
    ]
