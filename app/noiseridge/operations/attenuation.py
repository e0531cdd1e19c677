"""The `attenuation` operation: the bias that added noise causes in the coefficients."""

from pydantic import Field

from noiseridge.core.linear.fit import fit_linear_model
from noiseridge.core.measurement.attenuation import compute_attenuation, compute_reliabilities
from noiseridge.limits import check_response_limit, check_square_matrix_limit
from noiseridge.operations.operation import define_operation
from noiseridge.operations.schemas.arrays import NumberRows, Numbers
from noiseridge.operations.schemas.base import OperationResponse, Options, build_common_fields
from noiseridge.operations.schemas.fit import Fit, build_rank_notes
from noiseridge.operations.schemas.noise import AdditiveNoise, EmpiricalNoise
from noiseridge.source import Source


class AttenuationOptions(Options):
    noise: AdditiveNoise | EmpiricalNoise = Field(discriminator="kind")
    """The noise that would be added to the features."""


class AttenuationAnswer(OperationResponse):
    """The fits before and after the noise is added."""

    original: Fit
    """The least squares fit to the data as sent."""
    attenuated: Fit
    """The limit of the least squares fit once the noise is added."""
    reliability: Numbers
    """The reliability ratio of each noisy feature: Var(x) / (Var(x) + sigma²)."""
    matrix: NumberRows
    """(C + S)⁻¹ C, which maps the original coefficients to the attenuated ones."""


def run_attenuation(source: Source, options: AttenuationOptions) -> AttenuationAnswer:
    """Computes how classical measurement error would attenuate the coefficients of error-free data.
    If the data *already* has the error, use `correction` to estimate the true coefficients."""
    design = source.build_design(options.scaling, options.intercept)
    hint = "Use `equivalence`, which gives the same two fits without the matrix."
    check_square_matrix_limit(design.feature_count, "The attenuation matrix", hint)
    check_response_limit(design.feature_count**2, hint)
    penalty = options.noise.to_core(source.columns).compute_penalty(design)
    original = fit_linear_model(design)
    attenuated, matrix = compute_attenuation(design, penalty)
    notes = build_rank_notes(design, source.columns, original.df)
    return AttenuationAnswer(
        **build_common_fields(source, design, notes),
        original=Fit.model_validate(original),
        attenuated=Fit.model_validate(attenuated),
        reliability=compute_reliabilities(design, penalty),
        matrix=matrix,
    )


OPERATION = define_operation(
    name="attenuation",
    options_model=AttenuationOptions,
    response_model=AttenuationAnswer,
    run=run_attenuation,
    example_options={"noise": {"kind": "additive", "sigma": {"a": 1}}},
)
