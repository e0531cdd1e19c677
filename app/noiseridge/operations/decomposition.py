"""The `decomposition` operation: fitted values as a sum over orthogonal components."""

from typing import Self

from pydantic import model_validator

from noiseridge.core.data.design import Design
from noiseridge.core.linear.decomposition import compute_hat_matrix, decompose_fit
from noiseridge.core.linear.spectrum import compute_spectrum
from noiseridge.core.linear.svd import compute_left_vectors
from noiseridge.core.noise.penalty import PenaltyMatrix
from noiseridge.limits import check_response_limit
from noiseridge.operations.operation import define_operation
from noiseridge.operations.schemas.arrays import NumberRows, Numbers
from noiseridge.operations.schemas.base import Options, ResponseModel, build_common_fields
from noiseridge.operations.schemas.fit import Fit, build_rank_notes
from noiseridge.operations.schemas.noise import Noise, build_uncentered_noise_notes
from noiseridge.operations.schemas.penalty import RidgeStrength
from noiseridge.operations.schemas.rows import PerRowResponse, find_fitted_row_indices
from noiseridge.operations.serialization import JSON, NPZ
from noiseridge.refusals import InvalidInputError
from noiseridge.source import Source


class DecompositionOptions(Options):
    noise: Noise | None = None
    """Decompose the fit under this noise."""
    penalty: RidgeStrength | None = None
    """Decompose this ridge fit. With neither `noise` nor `penalty`, the fit is least squares."""
    include_u: bool = False
    """Whether to return the component vectors."""
    include_contributions: bool = False
    """Whether to return the contribution of each component to each fitted value."""
    include_hat_matrix: bool = False
    """Whether to return the hat matrix, with shape (rows, rows)."""

    @model_validator(mode="after")
    def _check_single_penalty(self) -> Self:
        if self.noise and self.penalty:
            message = "Set `noise` or `penalty`, not both"
            raise InvalidInputError("invalid_request", message, options=("noise", "penalty"))
        return self


class Component(ResponseModel):
    """An eigenvector u of the hat matrix, which adds shrinkage * projection * u to the fit."""

    singular_value: float | None
    """Null unless the fit is least squares or plain ridge."""
    shrinkage: float
    """The shrinkage factor: the fraction of the projection that the fit keeps."""
    projection: float
    """The projection u'y of the target onto this component."""


class DecompositionAnswer(PerRowResponse):
    """Fitted values as a baseline plus a sum over components."""

    fit: Fit
    """The fit that is decomposed."""
    baseline: float
    """The mean of the target, or 0 without an intercept."""
    components: list[Component]
    """The components, in decreasing order of `shrinkage`."""
    df: float
    """The effective degrees of freedom: the sum of the shrinkage factors."""
    fitted: Numbers
    """The fitted value of each row."""
    ols_fitted: Numbers
    """The fitted values of least squares, which has no shrinkage."""
    residuals: Numbers
    """The target minus the fitted value."""
    leverage: Numbers
    """The diagonal of the hat matrix, including the contribution of the intercept."""
    u: NumberRows | None
    """The components in columns, orthonormal under the row weights. Null unless requested."""
    contributions: NumberRows | None
    """The contributions, with shape (rows, components). The baseline plus the sum of a row is its
    `fitted` value. Null unless requested."""
    hat_matrix: NumberRows | None
    """The matrix H for which fitted = H y. Null unless requested."""


def run_decomposition(source: Source, options: DecompositionOptions) -> DecompositionAnswer:
    """Decomposes the fitted values into a sum over orthogonal components, with the factor by which
    the noise or the penalty shrinks each. It requires rows, not summaries."""
    dataset = source.require_dataset("The decomposition")
    design = source.build_design(options.scaling, options.intercept)
    _check_response_size(design, options)

    penalty, spectrum, notes = PenaltyMatrix.from_ridge(0, design.feature_count), None, []
    if options.noise:
        noise = options.noise.to_core(source.columns)
        penalty = noise.compute_penalty(design)
        notes = build_uncentered_noise_notes(noise, design)
    elif options.penalty:
        spectrum = compute_spectrum(design)
        penalty = options.penalty.to_penalty(design, "/penalty", spectrum)
    result = decompose_fit(design, dataset, penalty, spectrum)
    shrinkage, projections = result.shrinkage, result.projections
    if not penalty.diagonal.any():
        notes += build_rank_notes(design, source.columns, len(shrinkage))

    u = contributions = hat_matrix = None
    if options.include_u or options.include_contributions or options.include_hat_matrix:
        u = compute_left_vectors(design, dataset, result.directions)
        if options.include_contributions:
            contributions = u * (shrinkage * projections)
        if options.include_hat_matrix:
            row_weights = dataset.collect_rows(design.normalize_weights)
            hat_matrix = compute_hat_matrix(design, u, shrinkage, row_weights)
    singular_values = result.singular_values
    return DecompositionAnswer(
        **build_common_fields(source, design, notes),
        row_indices=find_fitted_row_indices(dataset),
        fit=Fit.model_validate(result.fit),
        baseline=design.baseline,
        components=[
            Component(
                singular_value=None if singular_values is None else singular_values[index],
                shrinkage=shrinkage[index],
                projection=projections[index],
            )
            for index in range(len(shrinkage))
        ],
        df=result.fit.df,
        fitted=result.fitted,
        ols_fitted=result.ols_fitted,
        residuals=result.residuals,
        leverage=result.leverage,
        u=u if options.include_u else None,
        contributions=contributions,
        hat_matrix=hat_matrix,
    )


def _check_response_size(design: Design, options: DecompositionOptions) -> None:
    max_component_count = min(design.row_count, design.feature_count)
    optional_column_counts = {
        "include_u": max_component_count,
        "include_contributions": max_component_count,
        "include_hat_matrix": design.row_count,
    }
    enabled_options = [name for name in optional_column_counts if getattr(options, name)]
    # Every response has four per-row fields: fitted, ols_fitted, residuals and leverage.
    column_count = 4 + sum(optional_column_counts[name] for name in enabled_options)
    check_response_limit(
        design.row_count * column_count,
        "Turn off the `include_` options, or send fewer rows.",
        options=enabled_options,
    )


OPERATION = define_operation(
    name="decomposition",
    options_model=DecompositionOptions,
    response_model=DecompositionAnswer,
    run=run_decomposition,
    example_options={"penalty": {"lambda": 0.25}, "include_contributions": True},
    formats=[JSON, NPZ],
)
