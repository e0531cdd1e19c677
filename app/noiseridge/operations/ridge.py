"""The `ridge` operation: a ridge fit, and the noise that is equivalent to its penalty."""

from typing import Any

import numpy as np

from noiseridge.core.data.design import Design
from noiseridge.core.data.reduction import MAX_MAGNITUDE
from noiseridge.core.data.scaling import Scaling
from noiseridge.core.linear.fit import fit_linear_model
from noiseridge.core.noise import NOISE_KINDS, NoiseKind
from noiseridge.core.noise.penalty import find_common_value
from noiseridge.operations.operation import define_operation
from noiseridge.operations.schemas.base import (
    OperationResponse,
    Options,
    ResponseModel,
    build_common_fields,
)
from noiseridge.operations.schemas.fit import Fit, build_rank_notes
from noiseridge.operations.schemas.noise import (
    AdditiveNoise,
    DropoutNoise,
    MultiplicativeNoise,
    build_noise_fields,
)
from noiseridge.operations.schemas.penalty import Penalty, RidgeStrength
from noiseridge.source import Source


class RidgeOptions(Options):
    penalty: RidgeStrength
    """The strength of the ridge penalty."""


class EquivalentNoise(ResponseModel):
    """Each field is a `noise` that gives this fit, or null if its level is out of range."""

    additive: AdditiveNoise | None
    """Additive noise."""
    multiplicative: MultiplicativeNoise | None
    """Multiplicative noise, with a level for each feature unless their mean squares are equal."""
    dropout: DropoutNoise | None
    """Dropout, with a rate for each feature unless their mean squares are equal."""


class RidgeAnswer(OperationResponse):
    """A ridge fit and its equivalent noise."""

    penalty: Penalty
    """The penalty, in every parameterization."""
    ridge: Fit
    """The fit."""
    equivalent_noise: EquivalentNoise
    """The noise of each kind that gives this fit."""


def run_ridge(source: Source, options: RidgeOptions) -> RidgeAnswer:
    """Fits ridge by lambda, alpha or degrees of freedom, and returns the equivalent noise of each
    kind. A lambda of 0 is least squares."""
    design = source.build_design(options.scaling, options.intercept)
    penalty = options.penalty.to_penalty(design, "/penalty")
    fit, ridge_lambda = fit_linear_model(design, penalty), float(penalty.diagonal[0])
    noises = {
        name: _find_equivalent_noise(kind, design, ridge_lambda, options.scaling)
        for name, kind in NOISE_KINDS.items()
    }
    notes = build_rank_notes(design, source.columns, fit.df) if ridge_lambda == 0 else []
    return RidgeAnswer(
        **build_common_fields(source, design, notes),
        penalty=Penalty.from_core(design, penalty),
        ridge=Fit.model_validate(fit),
        equivalent_noise=EquivalentNoise(**noises),
    )


def _find_equivalent_noise(
    kind: type[NoiseKind], design: Design, ridge_lambda: float, scaling: Scaling
) -> Any:
    """Return the fields of the `kind` of noise that equals this ridge, or None if out of range."""
    levels = kind.compute_ridge_levels(design, ridge_lambda)
    if levels is None or np.any(levels > MAX_MAGNITUDE):
        return None
    common_level = find_common_value(levels) if len(levels) else 0.0
    if common_level is not None:
        return build_noise_fields(kind, common_level, scaling)
    return build_noise_fields(kind, design.expand_to_all_features(levels).tolist(), scaling)


OPERATION = define_operation(
    name="ridge",
    options_model=RidgeOptions,
    response_model=RidgeAnswer,
    run=run_ridge,
    example_options={"penalty": {"lambda": 0.25}},
)
