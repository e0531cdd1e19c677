"""Least squares under one penalty.

The coefficients b minimize |c - A b|² + b'T b, where A is `design.matrix`, c is a response, and
the total penalty T is the penalty of the active features times the row count. The normal equations
are used if they are well conditioned, and an orthogonal decomposition otherwise.
"""

from typing import NamedTuple

import numpy as np

from noiseridge.core.data.design import Design
from noiseridge.core.linear.spectrum import append_penalty_rows, compute_spectrum
from noiseridge.core.noise.penalty import PenaltyMatrix, find_common_value
from noiseridge.core.numerics import lapack
from noiseridge.core.numerics.arrays import Matrix, Vector
from noiseridge.core.numerics.basis import compute_basis
from noiseridge.core.numerics.linalg import (
    MAX_GRAM_CONDITION,
    SMALL_PROBLEM_FLOPS,
    compute_column_norms,
    compute_gram,
    is_evenly_scaled,
)

# Up to this condition number, iterative refinement recovers the digits that a Gram matrix lost.
MAX_CHOLESKY_CONDITION = 1e8
_REFINEMENT_COUNT = 2
# The normal equations give the df as a difference, which has few accurate digits below this.
_MIN_ACCURATE_DF = 1e-3


class LinearSolution(NamedTuple):
    """Scaled `coefficients` (active_count, target_count), and effective degrees of freedom."""

    coefficients: Matrix
    df: float


def solve_least_squares(design: Design, penalty: PenaltyMatrix | None = None) -> LinearSolution:
    """Return the solution for every target. If it is not unique, it has minimum norm."""
    row_count, column_count = design.matrix.shape
    if penalty is None:
        total_penalty = PenaltyMatrix.from_ridge(0, column_count)
    else:
        total_penalty = penalty.select_features(design.active).scale_by(design.row_count)
    is_penalized = total_penalty.diagonal.any()
    # On a small problem the orthogonal methods are as fast, and give a more accurate df.
    is_large = design.matrix.size * min(row_count, column_count) > SMALL_PROBLEM_FLOPS
    if column_count > 0 and (is_penalized or is_large):
        max_condition = MAX_CHOLESKY_CONDITION if is_large else MAX_GRAM_CONDITION
        remainder, penalty_rows = total_penalty.split_low_rank()
        if remainder.is_diagonal and row_count + len(penalty_rows) < column_count:
            solution = _solve_dual(design, penalty_rows, remainder.diagonal, max_condition)
        else:
            solution = _solve_primal(design, total_penalty, max_condition)
        if solution is not None and solution.df > _MIN_ACCURATE_DF:
            return solution
    if is_penalized:
        spectrum = compute_spectrum(design, penalty)
        return LinearSolution(spectrum.compute_coefficients(), spectrum.compute_df())
    basis = compute_basis(design.matrix, design.tolerance)
    return LinearSolution(basis.solve_minimum_norm(design.responses), basis.rank)


def compute_inverse_factor(
    design: Design, total_penalty: PenaltyMatrix, max_condition: float = MAX_GRAM_CONDITION
) -> Matrix | None:
    """Return K with K K' = (A'A + T)⁻¹.

    Return None if A'A + T is ill conditioned, or may be singular within the column tolerances.
    """
    inverse_factor = _invert_cholesky_factor(design.gram, total_penalty, max_condition)
    if inverse_factor is None:
        return None
    if np.linalg.norm(compute_column_norms(inverse_factor.T) * design.tolerance) >= 1:
        return None
    return inverse_factor


def solve_normal_equations(
    design: Design, total_penalty: PenaltyMatrix, inverse_factor: Matrix
) -> Matrix:
    """Return (A'A + T)⁻¹ A'c for each response c, with iterative refinement against A.

    `inverse_factor` is the result of `compute_inverse_factor`.
    """
    a = design.matrix
    coefficients: Matrix = inverse_factor @ (inverse_factor.T @ (a.T @ design.responses))
    for _ in range(_REFINEMENT_COUNT):
        residuals = design.responses - a @ coefficients
        normal_residuals = a.T @ residuals - total_penalty.apply_to(coefficients)
        coefficients += inverse_factor @ (inverse_factor.T @ normal_residuals)
    return coefficients


def _solve_primal(
    design: Design, total_penalty: PenaltyMatrix, max_condition: float
) -> LinearSolution | None:
    """Return the solution of the normal equations, or None if they are ill conditioned."""
    inverse_factor = compute_inverse_factor(design, total_penalty, max_condition)
    if inverse_factor is None:
        return None
    # The penalty reduces the df by trace((A'A + T)⁻¹ T).
    if total_penalty.is_diagonal:
        df_reduction = float(total_penalty.diagonal @ compute_column_norms(inverse_factor.T) ** 2)
    else:
        df_reduction = float(np.vdot(compute_gram(inverse_factor.T), total_penalty.to_dense()))
    coefficients = solve_normal_equations(design, total_penalty, inverse_factor)
    return LinearSolution(coefficients, len(inverse_factor) - df_reduction)


def _solve_dual(
    design: Design, penalty_rows: Matrix, diagonal: Vector, max_condition: float
) -> LinearSolution | None:
    """Return the solution of the dual equations for a wide A and T = R'R + diag(`diagonal`).

    R is `penalty_rows`, which are appended to A with zero responses. Then, with `diagonal` =
    ridge * scales² and Z = A / scales, b = Z'(ZZ' + ridge I)⁻¹ c / scales.
    Return None if only some features are penalized, or if the equations are ill conditioned.
    """
    data_row_count = len(design.matrix)
    design = append_penalty_rows(design, penalty_rows)
    if (ridge := find_common_value(diagonal)) is not None:
        scales, z = np.ones(len(diagonal)), design.matrix
    elif diagonal.all():
        ridge, scales = 1.0, np.sqrt(diagonal)
        z = design.matrix / scales
    else:
        return None
    # Refinement is accurate relative to the largest column, which is too coarse for a much
    # smaller column.
    if not is_evenly_scaled(z):
        max_condition = MAX_GRAM_CONDITION
    dual_penalty = PenaltyMatrix.from_ridge(ridge, len(z))
    inverse_factor = _invert_cholesky_factor(compute_gram(z.T), dual_penalty, max_condition)
    if inverse_factor is None:
        return None
    if np.linalg.norm(inverse_factor) * np.linalg.norm(design.tolerance / scales) >= 1:
        return None
    coefficients = np.zeros((z.shape[1], design.summary.target_count))
    dual_coefficients = np.zeros(design.responses.shape)
    for _ in range(1 + _REFINEMENT_COUNT):
        dual_residuals = design.responses - z @ coefficients - ridge * dual_coefficients
        step = inverse_factor @ (inverse_factor.T @ dual_residuals)
        coefficients = coefficients + z.T @ step
        dual_coefficients = dual_coefficients + step
    data_factor = inverse_factor[:data_row_count]
    df = data_row_count - ridge * float(np.vdot(data_factor, data_factor))
    return LinearSolution(coefficients / scales[:, None], df)


def _invert_cholesky_factor(
    gram: Matrix, penalty: PenaltyMatrix, max_condition: float
) -> Matrix | None:
    """Return K with K K' = (`gram` + `penalty`)⁻¹.

    Return None if the sum, scaled to a unit diagonal, has a condition estimate over the limit.
    """
    diagonal = np.diag(gram) + penalty.diagonal
    if penalty.is_diagonal:
        factor = lapack.factorize_cholesky(gram, penalty.diagonal)
    else:
        factor = lapack.factorize_cholesky(gram + penalty.to_dense())
    if factor is None:
        return None
    with np.errstate(over="ignore", invalid="ignore"):
        inverse_factor = lapack.invert_upper(factor)
        # The trace of the scaled inverse bounds its largest eigenvalue.
        trace = diagonal @ compute_column_norms(inverse_factor.T) ** 2
    return inverse_factor if trace <= max_condition else None
