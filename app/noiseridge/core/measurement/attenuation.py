"""The attenuation of regression coefficients by additive noise in the features."""

import numpy as np

from noiseridge.core.data.design import Design
from noiseridge.core.linear.fit import LinearFit, build_linear_fit
from noiseridge.core.linear.solvers import compute_inverse_factor, solve_normal_equations
from noiseridge.core.linear.spectrum import compute_spectrum
from noiseridge.core.noise.penalty import PenaltyMatrix
from noiseridge.core.numerics.arrays import Matrix, Vector
from noiseridge.core.numerics.linalg import compute_gram, multiply_matrices


def compute_reliabilities(design: Design, noise: PenaltyMatrix) -> Vector:
    """Return signal variance / (signal variance + noise variance) for each feature."""
    signal = design.regressor_mean_squares
    total = signal + noise.diagonal
    reliabilities: Vector = np.divide(signal, total, out=np.ones_like(total), where=total > 0)
    return reliabilities


def compute_attenuation(design: Design, noise: PenaltyMatrix) -> tuple[LinearFit, Matrix]:
    """Return the fit under `noise` and the attenuation matrix (C + S)⁻¹ C.

    C and S are the covariances of the features and of the noise. The matrix has shape
    (feature_count, feature_count) and acts on coefficients in the units of the data.
    """
    penalty = noise.select_features(design.active).scale_by(design.row_count)
    inverse_factor = compute_inverse_factor(design, penalty)
    if inverse_factor is not None:
        scaled_matrix = multiply_matrices(compute_gram(inverse_factor.T), design.gram)
        coefficients = solve_normal_equations(design, penalty, inverse_factor)
        df = float(np.trace(scaled_matrix))
    else:
        spectrum = compute_spectrum(design, noise)
        scaled_matrix = multiply_matrices(
            spectrum.directions * spectrum.compute_shrinkage(),
            multiply_matrices(spectrum.left_vectors.T, design.matrix),
        )
        coefficients, df = spectrum.compute_coefficients(), spectrum.compute_df()
    matrix = design.to_data_units(design.expand_to_all_features(scaled_matrix.T).T) * design.scales
    return build_linear_fit(design, coefficients[:, 0], df), matrix
