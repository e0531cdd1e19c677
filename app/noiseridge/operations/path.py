"""The `path` operation: fits over a grid of noise levels, and the best level."""

from typing import Self

import numpy as np
from pydantic import model_validator

from noiseridge.core.data.reduction import MAX_MAGNITUDE
from noiseridge.core.linear.fit import build_linear_fit, compute_holdout_mse, compute_intercepts
from noiseridge.core.noise import Additive
from noiseridge.core.training import Regularization
from noiseridge.core.validation.linear import LinearTuner, TuningResult
from noiseridge.limits import check_response_limit
from noiseridge.operations.fold_planning import create_linear_plan
from noiseridge.operations.operation import define_operation
from noiseridge.operations.schemas.arrays import NumberRows, Numbers, NumbersOrNulls
from noiseridge.operations.schemas.base import (
    OperationResponse,
    Options,
    ResponseModel,
    build_common_fields,
)
from noiseridge.operations.schemas.fit import Fit
from noiseridge.operations.schemas.noise import (
    Noise,
    NoiseStep,
    build_noise_fields,
    build_uncentered_noise_notes,
)
from noiseridge.operations.schemas.penalty import Penalty
from noiseridge.operations.schemas.validation import Cv, Validation
from noiseridge.operations.tuning import (
    LevelName,
    Levels,
    TunableKind,
    TuningParameter,
    check_fixed_noise,
    tune_linear_model,
)
from noiseridge.operations.weight_kinds import settle_weight_kind
from noiseridge.source import Source

# An upper bound on the numbers in the response for each level, besides its coefficients.
_STATISTICS_PER_LEVEL = 8


class PathOptions(Options):
    kind: TunableKind
    """The kind of noise whose level varies, or `ridge` to vary lambda."""
    levels: Levels | None = None
    """The sigmas, rates or lambdas to evaluate. The default is a grid of 100 over the useful range,
    with the best level refined between grid points."""
    cv: Cv | None = None
    """The cross-validation. The default is leave-one-out, or 10 folds if there are `groups`."""
    noise: Noise | None = None
    """A fixed noise under which lambda varies. It requires `kind` to be `ridge`."""

    @model_validator(mode="after")
    def _check_fixed_noise(self) -> Self:
        check_fixed_noise(self.noise, self.kind, "kind")
        return self


class BestLevel(ResponseModel):
    """The level that `validation` selects or, without one, the level with the lowest GCV."""

    level: float
    """A sigma, rate or lambda."""
    loo_mse: float | None
    """Its leave-one-out error. Null if another method was used."""
    fit: Fit
    """The fit at this level."""
    penalty: Penalty
    """The penalty at this level."""
    noise: NoiseStep | None
    """This level as a `noise` option. For `ridge` it is the equivalent additive noise. Null under a
    fixed `noise`: send that again, with this level as `penalty.lambda`."""


class PathAnswer(OperationResponse):
    """The regularization path. Each list has an entry for each level."""

    level_name: LevelName
    """The parameter of which the levels are values."""
    levels: Numbers
    """The levels that were evaluated."""
    intercepts: Numbers
    """The intercepts, in the units of the data as sent."""
    coefficients: NumberRows
    """A row for each level, in the units of the data as sent."""
    df: Numbers
    """The effective degrees of freedom, without the intercept."""
    validation: Validation | None
    """The cross-validation scores. Null from summaries with no `cv`."""
    loo_mse: NumbersOrNulls | None
    """The exact leave-one-out mean squared error. Null if another method was used."""
    gcv: NumbersOrNulls
    """The generalized cross-validation error. Null where the fit interpolates every row."""
    holdout_mse: Numbers | None
    """The mean squared error on the held-out rows. Null if there are none."""
    best: BestLevel
    """The selected level."""


def run_path(source: Source, options: PathOptions) -> PathAnswer:
    """Fits a grid of noise levels at once, scores each by cross-validation, and returns the best
    as a `noise` option for other requests."""
    parameter = TuningParameter.from_options(options.kind, options.levels)
    check_response_limit(
        parameter.level_count * (len(source.columns.features) + _STATISTICS_PER_LEVEL),
        "Send fewer `levels`.",
        options=("levels",),
    )
    source = settle_weight_kind(source, "gaussian")
    plan = create_linear_plan(source, options.cv, parameter.level_count)
    source = plan.reduce_source(source)
    design = source.build_design(options.scaling, options.intercept)
    fixed = Regularization(options.noise.to_core(source.columns) if options.noise else None)
    rule = (options.cv or Cv()).rule
    tuner, result, notes = tune_linear_model(source, plan, design, parameter, fixed, rule)
    notes += build_uncentered_noise_notes(fixed.noise, design) if fixed.noise else []
    strengths, scores, is_loo = result.strengths, result.scores, plan.method == "loo"
    coefficients = design.to_data_units(tuner.compute_coefficients(strengths))
    return PathAnswer(
        **build_common_fields(source, design, notes),
        level_name=parameter.level_name,
        levels=parameter.to_levels(strengths),
        intercepts=compute_intercepts(design, coefficients),
        coefficients=coefficients.T,
        df=tuner.path.compute_df(strengths),
        validation=plan.build_validation(scores, target_index=0),
        loo_mse=scores.errors[:, 0] if is_loo else None,
        gcv=tuner.compute_gcv(strengths)[:, 0],
        holdout_mse=compute_holdout_mse(design, coefficients),
        best=_describe_best_level(tuner, result, parameter, options, is_loo),
    )


def _describe_best_level(
    tuner: LinearTuner,
    result: TuningResult,
    parameter: TuningParameter,
    options: PathOptions,
    is_loo: bool,
) -> BestLevel:
    design, best_strengths = tuner.design, result.best_strengths
    strength, level = float(best_strengths[0]), float(parameter.to_levels(best_strengths)[0])
    error = result.best_errors[0]
    scaled_coefficients = tuner.compute_coefficients(best_strengths)[:, 0]
    fit = build_linear_fit(design, scaled_coefficients, tuner.path.compute_df(best_strengths)[0])

    # Ridge is equivalent to additive noise with sigma = sqrt(lambda). The level is clipped to the
    # range that a request accepts.
    noise_level = level if parameter.noise_kind else strength**0.5
    max_level = float(np.nextafter(1, 0)) if parameter.level_name == "rate" else MAX_MAGNITUDE
    noise = build_noise_fields(
        parameter.noise_kind or Additive, min(noise_level, max_level), options.scaling
    )
    return BestLevel(
        level=level,
        loo_mse=error if is_loo and np.isfinite(error) else None,
        fit=Fit.model_validate(fit),
        penalty=Penalty.from_core(design, tuner.compute_penalty(strength)),
        noise=None if options.noise else noise,
    )


OPERATION = define_operation(
    name="path",
    options_model=PathOptions,
    response_model=PathAnswer,
    run=run_path,
    example_options={"kind": "dropout", "levels": [0.001, 0.01, 0.1], "scaling": "standardize"},
)
