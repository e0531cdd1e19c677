"""The `svd` operation: the singular value decomposition of the scaled features."""

from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from noiseridge.core.linear.svd import compute_compact_svd, compute_full_svd
from noiseridge.limits import check_response_limit
from noiseridge.operations.operation import define_operation
from noiseridge.operations.schemas.arrays import NumberRows, Numbers
from noiseridge.operations.schemas.base import Integer, Options, build_common_fields
from noiseridge.operations.schemas.rows import PerRowResponse, find_fitted_row_indices
from noiseridge.operations.schemas.upload import ColumnOptions
from noiseridge.operations.serialization import JSON, NPZ
from noiseridge.refusals import InvalidInputError, Note
from noiseridge.source import Source

# A feature counts as centered if its mean is within this many standard deviations of 0.
_CENTERING_TOLERANCE = 1e-6


class SvdOptions(Options):
    intercept: bool = True
    """This has no effect here: only `scaling` centers the features."""
    form: Literal["compact", "full"] = "compact"
    """`compact` has vectors for the nonzero singular values only. `full` makes U and V square."""
    components: Integer | None = Field(None, ge=1, le=10**9)
    """The maximum number of leading components to return, in the compact form."""
    include_u: bool = True
    """Whether to compute U, which has a row for each row of the data."""

    @model_validator(mode="after")
    def _check_components(self) -> Self:
        if self.form == "full" and self.components is not None:
            message = 'The "full" form has every component. Remove `components`'
            raise InvalidInputError("invalid_request", message, options=("components",))
        return self


class SvdAnswer(PerRowResponse):
    """X = U D V', with the vectors in columns."""

    u: NumberRows | None
    """The left singular vectors, orthonormal under the row weights. Null if not computed."""
    singular_values: Numbers
    """The diagonal of D, largest first."""
    v: NumberRows
    """The right singular vectors. In each, the first entry of the largest magnitude is positive."""
    rank: int
    """The number of nonzero singular values, determined independently of the columns' units."""
    variances: Numbers
    """The mean square of each component's scores, d² / n: a variance if X is centered."""
    explained_variance_ratio: Numbers
    """Each component's proportion of the total over all components."""
    condition_number: float | None
    """The ratio of the largest singular value to the smallest nonzero one. Null at rank 0."""


def run_svd(source: Source, options: SvdOptions) -> SvdAnswer:
    """Factorizes the scaled features as U D V', whether tall, wide or rank-deficient. It needs no
    target. With a `scaling` that centers every feature, this is principal component analysis."""
    design = source.build_design(options.scaling, intercept=False)
    row_count, feature_count = design.row_count, design.feature_count
    notes = []
    if options.include_u and "include_u" in options.model_fields_set:
        hint = "Send the rows, or set `include_u` to false."
        source.require_dataset("U", hint, options=("include_u",))
    elif options.include_u and source.dataset is None:
        notes.append(Note("needs_rows", "U needs the rows, and summaries contain no rows."))

    dataset = source.dataset if options.include_u else None
    u_row_count = row_count if dataset else 0
    hint = 'Use the "compact" form with fewer `components`, or set `include_u` to false.'
    hint_options = ("components", "include_u")
    if options.form == "full":
        check_response_limit(u_row_count**2 + feature_count**2, hint, options=hint_options)
        svd = compute_full_svd(design, dataset)
    else:
        component_count = min(row_count, feature_count, options.components or feature_count)
        element_count = (u_row_count + feature_count) * component_count
        check_response_limit(element_count, hint, options=hint_options)
        svd = compute_compact_svd(design, dataset, options.components)
    if (np.abs(design.means) > _CENTERING_TOLERANCE * np.sqrt(design.variances)).any():
        message = 'The columns are not centered, so this is not PCA. Set `scaling` to "center".'
        notes.append(Note("not_centred", message, options=("scaling",)))

    nonzero_values = svd.all_singular_values
    rank = len(nonzero_values)
    total_sum_of_squares = nonzero_values @ nonzero_values
    return SvdAnswer(
        **build_common_fields(source, design, notes),
        row_indices=find_fitted_row_indices(dataset),
        u=svd.u,
        singular_values=svd.singular_values,
        v=svd.v,
        rank=rank,
        variances=svd.singular_values**2 / row_count,
        explained_variance_ratio=svd.singular_values**2 / (total_sum_of_squares or 1),
        condition_number=nonzero_values[0] / nonzero_values[-1] if rank else None,
    )


OPERATION = define_operation(
    name="svd",
    options_model=SvdOptions,
    response_model=SvdAnswer,
    run=run_svd,
    example_options={"scaling": "center"},
    column_options=ColumnOptions,
    formats=[JSON, NPZ],
)
