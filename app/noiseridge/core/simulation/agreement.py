"""The score test of the hypothesis that the fit to noisy copies converges to the parameters θ.

A noisy row's score is d (y - d'θ), where d is its regressors, preceded by 1 if there is an
intercept. Under the hypothesis, the sum of the scores has mean zero. θ is in scaled units, and b
is θ without the intercept.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc

from noiseridge.core.data.dataset import Rows
from noiseridge.core.data.design import Design
from noiseridge.core.data.summary import Summary
from noiseridge.core.noise import Noise
from noiseridge.core.numerics.arrays import Matrix, Vector
from noiseridge.core.numerics.linalg import compute_column_norms, compute_gram, sum_tuples
from noiseridge.core.numerics.rounding import CANCELLATION_TOLERANCE
from noiseridge.core.simulation.sampling import (
    ScaledDataset,
    ScaledRows,
    build_clean_factor,
)

# This is added to the diagonal of the equilibrated score covariance, which may be singular.
_DIAGONAL_JITTER = 1e-11


@dataclass(frozen=True)
class ScoreCovariance:
    """The covariance of the score summed over one copy, (parameter_count, parameter_count).

    `effective_row_count` is small if a few rows dominate the sum.
    """

    matrix: Matrix
    effective_row_count: float


def compute_score_covariance(
    design: Design, scaled: ScaledDataset | None, noise: Noise, theta: Vector
) -> ScoreCovariance:
    """Return the exact covariance of the score at `theta`, from the moments of `noise`.

    `scaled` may be None if the noise is Gaussian and identically distributed in all rows.
    """
    if scaled is None:
        matrix = _compute_covariance_from_summary(design, noise, theta)
        return ScoreCovariance(matrix, design.row_count)

    def sum_chunk(rows: Rows) -> tuple[Matrix, Vector]:
        return _sum_row_covariances(design, noise, scaled.scale_rows(rows), theta)

    chunk_row_count = design.chunk_row_count * (noise.feature_count // scaled.row_length)
    matrix, squared_terms = sum_tuples(scaled.dataset.map_rows(sum_chunk, chunk_row_count))
    is_random = squared_terms > 0
    with np.errstate(all="ignore"):
        effective_counts = np.nan_to_num(np.diag(matrix)[is_random] ** 2 / squared_terms[is_random])
    return ScoreCovariance(matrix, float(effective_counts.min(initial=design.row_count)))


def compute_score_scatter(noise: Noise, theta: Vector, rows: ScaledRows, errors: Matrix) -> Matrix:
    """Return the sum of the outer products of the sampled scores, each minus its expectation.

    `errors` has shape (copy_count, row_count, row_length).
    """
    intercept_count, variance = len(theta) - noise.feature_count, noise.compute_variance()
    b, elements = theta[intercept_count:], rows.elements
    indices, regressors = elements.feature_indices, elements.regressors
    residuals = rows.target - theta[:intercept_count].sum() - elements.multiply(regressors, b)
    prediction_errors = elements.multiply(errors, b)
    scores = np.empty((*prediction_errors.shape, intercept_count + errors.shape[-1]))
    scores[..., :intercept_count] = -prediction_errors[..., None]
    coefficient_scores = scores[..., intercept_count:]
    np.multiply(errors, (residuals - prediction_errors)[..., None], out=coefficient_scores)
    coefficient_scores -= regressors * prediction_errors[..., None]
    constant, proportional = variance.constant.apply_to(b), variance.proportional * b
    coefficient_scores += constant[indices] + proportional[indices] * elements.z**2
    if (rows.weights != 1).any():
        scores *= rows.weights[:, None]
    return elements.compute_gram(scores)


def compute_p_value(design: Design, sample: Summary, theta: Vector, covariance: Matrix) -> float:
    """Return the chi-squared p-value of the mean score of the noisy `sample` at `theta`.

    `covariance` is that of the mean over the copies.
    """
    factor = sample.factor.copy()
    factor[0, 1:] += factor[0, 0] * sample.shift
    d, y = _split_factor(design, factor)
    norms = compute_column_norms(d)
    # With little or no noise, rounding error dominates the score, so it is counted as variance.
    rounding_errors = CANCELLATION_TOLERANCE * norms * (np.linalg.norm(y) + norms @ np.abs(theta))
    scales = np.hypot(np.sqrt(np.maximum(np.diag(covariance), 0)), rounding_errors)
    scales[scales == 0] = 1
    equilibrated = covariance / scales / scales[:, None]
    jitter = np.diag(_DIAGONAL_JITTER + (rounding_errors / scales) ** 2)
    score = d.T @ (y - d @ theta) / scales
    solution = np.linalg.solve(equilibrated + jitter, np.column_stack([score, equilibrated]))
    statistic = max(score @ solution[:, 0], 0)
    effective_rank = max(round(float(np.trace(solution[:, 1:]))), 1)
    return float(chdtrc(effective_rank, statistic))


def _split_factor(design: Design, factor: Matrix) -> tuple[Matrix, Vector]:
    """Return the columns of d and the column of y from a factor of [1, regressors, target]."""
    first_column = 0 if design.intercept else 1
    return factor[:, first_column:-1], factor[:, -1]


def _compute_covariance_from_summary(design: Design, noise: Noise, theta: Vector) -> Matrix:
    """Return the sum over the rows of (r² + q) S + q d d' + a a' - r (a d' + d a').

    S is the noise covariance, r is the residual without noise, a = S θ and q = θ'S θ.
    """
    d, y = _split_factor(design, build_clean_factor(design))
    r, n = y - d @ theta, design.row_count
    intercept_count = len(theta) - noise.feature_count
    s = np.pad(noise.compute_variance().constant.to_dense(), (intercept_count, 0))
    a = s @ theta
    q, cross = a @ theta, np.outer(a, d.T @ r)
    matrix: Matrix = (
        (r @ r + n * q) * s + q * compute_gram(d) + n * np.outer(a, a) - cross - cross.T
    )
    return matrix


def _sum_row_covariances(
    design: Design, noise: Noise, rows: ScaledRows, theta: Vector
) -> tuple[Matrix, Vector]:
    """Return the sum of the rows' score covariances, and the sum of their squared diagonals.

    A row's covariance is w² [(r² + q) V + diag(k b² - 2 r t b) + q d d' + a a' + c d' + d c'].
    Here w is its weight and r its residual without noise. V is the covariance of its errors, with
    diagonal v, and t and k are their third and fourth cumulants; a = V b, q = b'V b and
    c = t b² - r a.
    """
    elements, w = rows.elements, rows.weights[:, None]
    intercept_count, coefficients = int(design.intercept), slice(int(design.intercept), None)
    predictions = theta[:intercept_count].sum() + elements.multiply(
        elements.regressors, theta[coefficients]
    )
    b, r = theta[coefficients][elements.feature_indices], (rows.target - predictions)[:, None]
    v, t, fourth_moment = elements.compute_moments()
    k = fourth_moment - 3 * v * v
    a = np.broadcast_to(v * b, elements.z.shape)
    off_diagonal = None
    if not (covariance := noise.compute_variance().constant).is_diagonal:
        off_diagonal = covariance.to_dense()
        off_diagonal = off_diagonal - np.diag(np.diag(off_diagonal))
        a = a + off_diagonal @ theta[coefficients]
    q = np.maximum(elements.multiply(a, theta[coefficients]), 0)[:, None]
    diagonal_terms = w**2 * ((r**2 + q) * v + k * b**2 - 2 * r * (t * b))

    # With e = c / sqrt(q), the terms in d are (sqrt(q) d + e)(sqrt(q) d + e)' - e e'.
    a, e = w * a, w * (t * b**2 - r * a) / np.sqrt(np.where(q > 0, q, np.inf))
    root = np.hstack([np.ones((len(w), intercept_count)), elements.regressors]) * (w * np.sqrt(q))
    root[:, coefficients] += e
    matrix = elements.compute_gram(root)
    matrix[coefficients, coefficients] += (
        elements.compute_gram(a)
        - elements.compute_gram(e)
        + np.diag(elements.sum_rows(diagonal_terms))
    )
    if off_diagonal is not None:
        matrix[coefficients, coefficients] += off_diagonal * (w**2 * (r**2 + q)).sum()

    row_diagonals = np.square(root, out=root)
    row_diagonals[:, coefficients] += diagonal_terms + a * a - e * e
    with np.errstate(over="ignore"):
        return matrix, elements.sum_rows(row_diagonals**2)
