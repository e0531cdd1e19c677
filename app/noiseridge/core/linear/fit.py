"""Linear fits in the units of the data, with their training and holdout scores."""

from dataclasses import dataclass

import numpy as np

from noiseridge.core.data.design import Design
from noiseridge.core.data.summary import Summary
from noiseridge.core.linear.solvers import solve_least_squares
from noiseridge.core.noise.penalty import PenaltyMatrix
from noiseridge.core.numerics.arrays import Matrix, Vector
from noiseridge.core.numerics.linalg import compute_column_norms


@dataclass(frozen=True)
class LinearFit:
    """The fit of one target. Both coefficient vectors have shape (feature_count,).

    `r_squared` is None if the total sum of squares is 0. `df` excludes the intercept.
    """

    intercept: float
    coefficients: Vector
    scaled_coefficients: Vector
    r_squared: float | None
    df: float
    holdout_mse: float | None


def fit_linear_model(design: Design, penalty: PenaltyMatrix | None = None) -> LinearFit:
    """Return the fit of the first target, by ordinary least squares if `penalty` is None."""
    solution = solve_least_squares(design, penalty)
    return build_linear_fit(design, solution.coefficients[:, 0], solution.df)


def build_linear_fit(
    design: Design, scaled_coefficients: Vector, df: float, offset: float = 0.0
) -> LinearFit:
    """Return the fit with `scaled_coefficients` (active_count,).

    `offset` is added to the intercept that makes the model pass through the training means.
    """
    coefficients = design.to_data_units(scaled_coefficients)
    residuals = design.response - design.matrix @ scaled_coefficients
    residual_squares = residuals @ residuals + design.row_count * offset**2
    total_squares = design.response @ design.response
    holdout_mse = compute_holdout_mse(design, coefficients[:, None], offset)
    return LinearFit(
        intercept=float(compute_intercepts(design, coefficients[:, None])[0]) + offset,
        coefficients=coefficients,
        scaled_coefficients=design.expand_to_all_features(scaled_coefficients),
        r_squared=float(1 - residual_squares / total_squares) if total_squares else None,
        df=float(df),
        holdout_mse=None if holdout_mse is None else float(holdout_mse[0]),
    )


def compute_intercepts(design: Design, coefficients: Matrix) -> Vector:
    """Return the intercept for each column of `coefficients` (feature_count, k), in data units.

    k is the target count, or any number if there is one target.
    """
    if not design.intercept:
        # Unary minus would produce -0.0.
        centering_term: Vector = 0.0 - design.centers @ coefficients
        return centering_term
    summary = design.summary
    features, targets = summary.feature_slice, summary.target_slice
    # The two terms are computed separately, so that a large shift does not round the offsets.
    shift_term = summary.shift[targets] - summary.shift[features] @ coefficients
    offset_term = summary.offsets[targets] - summary.offsets[features] @ coefficients
    intercepts: Vector = offset_term + shift_term
    return intercepts


def compute_holdout_mse(design: Design, coefficients: Matrix, offset: float = 0.0) -> Vector | None:
    """Return the holdout mean squared error of each column, or None if no rows are held out.

    `coefficients` is as in `compute_intercepts`, and `offset` is as in `build_linear_fit`.
    """
    if design.held_out is None:
        return None
    x, y = build_validation_system(design, design.held_out)
    y[0] -= offset
    return compute_column_norms(y - x @ coefficients) ** 2


def build_validation_system(design: Design, validation: Summary) -> tuple[Matrix, Matrix]:
    """Return X and Y such that |y - X @ coefficients|² is the mean squared error on `validation`.

    The coefficients are in data units, and y is one column of Y. The first row holds the
    validation means, relative to the point that every fit of `design` passes through.
    """
    training = design.summary
    features, targets = validation.feature_slice, validation.target_slice
    mean_differences = validation.shift - training.shift + validation.offsets - training.offsets
    first_row = validation.means
    is_centered = design.is_centered | design.intercept
    np.copyto(first_row[features], mean_differences[features], where=is_centered)
    if design.intercept:
        first_row[targets] = mean_differences[targets]
    system = np.vstack([first_row, validation.centered_factor / validation.factor[0, 0]])
    return system[:, features], system[:, targets]
