"""Fitted values as a baseline plus a sum over the eigenvectors of the hat matrix."""

from dataclasses import dataclass

import numpy as np

from noiseridge.core.data.dataset import Dataset, Rows
from noiseridge.core.data.design import Design
from noiseridge.core.linear.fit import LinearFit, build_linear_fit
from noiseridge.core.linear.spectrum import Spectrum, compute_spectrum
from noiseridge.core.noise.penalty import PenaltyMatrix
from noiseridge.core.numerics.arrays import Matrix, Vector
from noiseridge.core.numerics.linalg import compute_leading_signs, multiply_matrices


@dataclass(frozen=True)
class Decomposition:
    """A fit, with `fitted` = baseline + regressors @ directions @ (shrinkage * projections).

    `directions` has shape (active_count, rank). The fields before it have shape (rank,), and those
    after it have shape (row_count,). `singular_values` is None unless the penalty is a multiple of
    the identity.
    """

    fit: LinearFit
    singular_values: Vector | None
    shrinkage: Vector
    projections: Vector
    directions: Matrix
    fitted: Vector
    ols_fitted: Vector
    residuals: Vector
    leverage: Vector


def decompose_fit(
    design: Design, dataset: Dataset, penalty: PenaltyMatrix, ridge_spectrum: Spectrum | None = None
) -> Decomposition:
    """Return the decomposition of the first target's fit under `penalty`.

    `ridge_spectrum` is `compute_spectrum(design)`, if the caller has already computed it.
    """
    ridge_strength = penalty.get_ridge_strength(design.active)
    if ridge_strength is None:
        spectrum = compute_spectrum(design, penalty)
        shrinkage = spectrum.compute_shrinkage(1.0)
    else:
        spectrum = ridge_spectrum or compute_spectrum(design)
        shrinkage = spectrum.compute_shrinkage(ridge_strength)
    signs = compute_leading_signs(spectrum.directions)
    directions = spectrum.directions * signs
    projections = spectrum.projections[:, 0] * signs
    project_rows = design.make_row_projector(directions)

    def compute_row_statistics(rows: Rows) -> Matrix:
        u = project_rows(rows)
        fitted, ols_fitted = u @ (shrinkage * projections), u @ projections
        u_squared = np.multiply(u, u, out=u)
        unweighted_leverage = design.intercept_leverage + u_squared @ shrinkage
        leverage = design.normalize_weights(rows) * unweighted_leverage
        residuals = design.center_target(rows) - fitted
        baseline = design.baseline
        return np.array([baseline + fitted, baseline + ols_fitted, residuals, leverage])

    fitted, ols_fitted, residuals, leverage = np.hstack(
        list(dataset.map_rows(compute_row_statistics, design.chunk_row_count))
    )
    scaled_coefficients = directions @ (shrinkage * projections)
    return Decomposition(
        fit=build_linear_fit(design, scaled_coefficients, float(shrinkage.sum())),
        singular_values=None if ridge_strength is None else spectrum.singular_values,
        shrinkage=shrinkage,
        projections=projections,
        directions=directions,
        fitted=fitted,
        ols_fitted=ols_fitted,
        residuals=residuals,
        leverage=leverage,
    )


def compute_hat_matrix(design: Design, u: Matrix, shrinkage: Vector, weights: Vector) -> Matrix:
    """Return H (n, n) with fitted = H y, given `u` (n, rank) and the normalized `weights` (n,)."""
    return (multiply_matrices(u * shrinkage, u.T) + design.intercept_leverage) * weights
