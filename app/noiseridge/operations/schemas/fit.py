"""The response schema of a linear fit."""

from noiseridge.core.data.design import Design
from noiseridge.operations.schemas.arrays import Numbers
from noiseridge.operations.schemas.base import ResponseModel
from noiseridge.refusals import Note
from noiseridge.source import Columns


class LinearFitFields(ResponseModel):
    intercept: float
    """The intercept, in the units of the data. Centering produces one even if none is fitted."""
    coefficients: Numbers
    """The coefficients in the units of the data: the prediction is intercept + x . coefficients."""
    scaled_coefficients: Numbers
    """The coefficients of the scaled features, on which the noise and the penalty act."""
    df: float
    """The effective degrees of freedom, excluding the intercept."""


class Fit(LinearFitFields):
    """A fitted linear regression."""

    r_squared: float | None
    """R² on the training rows without noise: relative to the mean if there is an intercept, and to
    zero otherwise. Null if the target is constant."""
    holdout_mse: float | None
    """The mean squared error on the held-out rows. Null if there are none."""


def build_rank_notes(design: Design, columns: Columns, rank: float) -> list[Note]:
    """Return a note if `rank` is lower than the one-hot encoding alone explains."""
    feature_count = design.matrix.shape[1]
    # The indicators of a one-hot column sum to 1. Each such column loses one rank after centering;
    # without centering, all but the first do.
    expected_deficiency = sum(
        1 for indicators in columns.get_one_hot_slices() if design.active[indicators].any()
    )
    if not design.intercept and design.scaling in ("none", "standardize_continuous"):
        expected_deficiency = max(expected_deficiency - 1, 0)
    if round(rank) >= feature_count - expected_deficiency:
        return []
    message = (
        f"The {feature_count:,} features have rank {rank:,.0f}, so the least squares solution is "
        "not unique. The one whose scaled coefficients have minimum norm is returned."
    )
    return [Note("dependent_features", message)]
