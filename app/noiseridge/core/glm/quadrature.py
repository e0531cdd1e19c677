"""The expected logistic loss of a random linear predictor T, from its characteristic function φ.

For |T| well below a period P, with the node spacing h = 2π / P and the nodes ω = (k + 1/2) h,

    softplus(T) = T / 2 + P / 4 - Σ h cos(ωT) / (ω sinh πω),

with an error of about exp(|T| - P). The mean of cos(ωT) is Re φ(ω), a product with one factor for
each dropout term. So the node count of a row grows with the range of its T. If a few large terms
cause that range, it is cheaper to condition on whether each of them is dropped or kept.

That error is absolute. Far from zero, softplus(T) = max(T, 0) + exp(-|T|) has a small relative
error too, which matters if the row has a huge weight, or if the ridge penalty is tiny.
"""

from dataclasses import replace

import numpy as np

from noiseridge.core.costs import raise_if_cancelled
from noiseridge.core.glm.predictor import ExpectedLoss, NoisyPredictor
from noiseridge.core.glm.tolerances import SolverTolerance
from noiseridge.core.numerics.arrays import Indices, Mask, Matrix, Vector
from noiseridge.core.numerics.linalg import CACHE_ELEMENT_COUNT
from noiseridge.core.numerics.parallel import split_range

_MAX_NODE_COUNT = 4096
_MAX_CONDITIONING_DEPTH = 12
_MAX_LARGE_TERM_COUNT = 8
# Each case that conditioning creates costs about as much as this many nodes.
_NODE_COUNT_PER_CASE = 32


def compute_expected_logistic_loss(
    predictor: NoisyPredictor, y: Vector, tolerance: SolverTolerance, depth: int = 0
) -> ExpectedLoss:
    """Return each row's expected logistic loss and its derivatives.

    `depth` is the number of terms that have been conditioned on, in recursive calls.
    """
    mean, exponent = predictor.compute_mean(), tolerance.error_exponent
    lower_bounds, upper_bounds = _compute_predictor_bounds(predictor, mean, exponent)

    # If T stays far from zero, the loss is linear in T. The other rows are overwritten below.
    asymptote_slope = (mean > 0) - y
    keep_rates = 1 - predictor.rates
    result = ExpectedLoss(
        loss=asymptote_slope * mean,
        residual=asymptote_slope,
        curvature=np.zeros(len(y)),
        kept_residual=keep_rates * asymptote_slope,
        kept_curvature=np.zeros(keep_rates.shape),
    )
    is_nonlinear = (lower_bounds < exponent) & (upper_bounds > -exponent)
    tail_rows = np.flatnonzero(np.maximum(lower_bounds, -upper_bounds) > exponent / 2)
    if len(tail_rows):
        is_nonlinear[_add_exponential_tails(result, predictor, tail_rows, exponent)] = False
    periods = exponent + np.maximum(upper_bounds, -lower_bounds)
    # A normal component truncates the sum early, since φ then decays as exp(-ω² variance / 2).
    last_nodes = exponent / np.maximum(np.pi, np.sqrt(exponent * predictor.variance / 2))
    node_counts = np.where(is_nonlinear, periods * last_nodes / (2 * np.pi), 0)

    is_conditioned = _select_rows_to_condition(predictor, node_counts, depth)
    conditioned_rows = np.flatnonzero(is_conditioned)
    chunk_row_count = CACHE_ELEMENT_COUNT // (4 * len(keep_rates) + 1)
    for chunk in split_range(len(conditioned_rows), chunk_row_count):
        rows = conditioned_rows[chunk]
        result[rows] = _integrate_by_conditioning(predictor[rows], y[rows], tolerance, depth + 1)

    is_wide = ~is_conditioned & (node_counts > _MAX_NODE_COUNT) & np.isfinite(node_counts)
    if is_wide.any():
        scales = 2 ** np.ceil(np.log2(2 * node_counts[is_wide] / _MAX_NODE_COUNT))
        result[is_wide] = _integrate_rescaled(predictor[is_wide], y[is_wide], tolerance, scales)

    # The remaining rows share nodes with those whose periods are in the same octave.
    is_direct = is_nonlinear & ~is_conditioned & (node_counts <= _MAX_NODE_COUNT)
    octaves = np.log2(periods / exponent).astype(int)
    for octave in np.unique(octaves[is_direct]):
        is_in_octave = is_direct & (octaves == octave)
        group = slice(None) if is_in_octave.all() else np.flatnonzero(is_in_octave)
        period = float(periods[group].max())
        result[group] = _integrate_on_nodes(
            predictor[group], mean[group], y[group], period, tolerance
        )
    return result


def _compute_predictor_bounds(
    predictor: NoisyPredictor, mean: Vector, error_exponent: float
) -> tuple[Vector, Vector]:
    """Return lower and upper bounds on T, outside which its tails have a negligible effect."""

    def compute_tail_width(variance: Vector) -> Vector:
        gaussian_width: Vector = np.sqrt(2 * error_exponent * variance)
        width: Vector = np.minimum(variance / 2, gaussian_width)
        return width

    kept = predictor.kept
    variance: Vector = predictor.variance
    if predictor.kept_variance is not None:
        variance = variance + predictor.kept_variance.sum(axis=0)
    # By Hoeffding's lemma, a term with the range r is sub-Gaussian with the variance r² / 4.
    dropout_width = compute_tail_width(np.einsum("ij,ij->j", kept, kept) / 4)
    normal_width = compute_tail_width(variance)
    lower = np.maximum(predictor.base + np.minimum(kept, 0).sum(axis=0), mean - dropout_width)
    upper = np.minimum(predictor.base + np.maximum(kept, 0).sum(axis=0), mean + dropout_width)
    return lower - normal_width, upper + normal_width


def _add_exponential_tails(
    asymptotes: ExpectedLoss, predictor: NoisyPredictor, rows: Indices, error_exponent: float
) -> Indices:
    """Add E[exp(-|T|)] to `asymptotes` in those `rows` where that is accurate, and return them."""
    signs = -np.sign(predictor[rows].compute_mean())
    negative = predictor[rows].scale_by(signs)
    # The next term of the series is exp(-2|T|) / 2.
    is_accurate = negative.scale_by(2).compute_exponential_moment()[0] < -error_exponent
    rows, signs = rows[is_accurate], signs[is_accurate]
    log_tails, kept_fractions = negative[is_accurate].compute_exponential_moment()
    tails = np.exp(log_tails)
    asymptotes.loss[rows] += tails
    asymptotes.residual[rows] += signs * tails
    asymptotes.curvature[rows] = tails
    asymptotes.kept_residual[:, rows] += signs * tails * kept_fractions
    asymptotes.kept_curvature[:, rows] = tails * kept_fractions
    return rows


def _select_rows_to_condition(predictor: NoisyPredictor, node_counts: Vector, depth: int) -> Mask:
    """Return the mask of the rows for which enumerating the large terms is cheaper than nodes."""
    may_be_cheaper = node_counts.max() > 2 * _NODE_COUNT_PER_CASE
    if not (len(predictor.kept) and depth < _MAX_CONDITIONING_DEPTH and may_be_cheaper):
        return np.zeros(len(node_counts), bool)
    magnitudes = np.abs(predictor.kept)
    large_term_counts = magnitudes.sum(axis=0) / magnitudes.max(axis=0)
    is_cheaper: Mask = node_counts > _NODE_COUNT_PER_CASE * 2**large_term_counts
    return is_cheaper & (large_term_counts <= _MAX_LARGE_TERM_COUNT)


def _integrate_by_conditioning(
    predictor: NoisyPredictor, y: Vector, tolerance: SolverTolerance, depth: int
) -> ExpectedLoss:
    """Return the mixture of two cases for each row: its largest term is dropped, or it is kept."""
    row_count = len(y)
    dropped_cases, kept_cases = slice(None, row_count), slice(row_count, None)
    term_indices = np.argmax(np.abs(predictor.kept), axis=0)
    largest_terms = term_indices, np.arange(row_count)
    largest_terms_of_cases = np.tile(term_indices, 2), np.arange(2 * row_count)

    # Remove the term from both cases, and add it to the non-dropout part of the kept case.
    cases = predictor[np.tile(np.arange(row_count), 2)]
    cases.base[kept_cases] += predictor.kept[largest_terms]
    cases.kept[largest_terms_of_cases] = 0
    if cases.kept_variance is not None:
        cases.variance[kept_cases] += cases.kept_variance[largest_terms]
        cases.kept_variance[largest_terms_of_cases] = 0
    case_losses = compute_expected_logistic_loss(cases, np.tile(y, 2), tolerance, depth)

    rates = predictor.rates[largest_terms]
    result = ExpectedLoss(
        **{
            name: rates * values[..., dropped_cases] + (1 - rates) * values[..., kept_cases]
            for name, values in vars(case_losses).items()
        }
    )
    result.kept_residual[largest_terms] = (1 - rates) * case_losses.residual[kept_cases]
    result.kept_curvature[largest_terms] = (1 - rates) * case_losses.curvature[kept_cases]
    return result


def _integrate_rescaled(
    predictor: NoisyPredictor, y: Vector, tolerance: SolverTolerance, scales: Vector
) -> ExpectedLoss:
    """Return the expected loss with s softplus(T / s) in place of softplus(T), for s in `scales`.

    If many large terms give T a range of thousands, both functions are close to max(T, 0).
    """
    rescaled = predictor.scale_by(1 / scales)
    result = compute_expected_logistic_loss(rescaled, y, tolerance, _MAX_CONDITIONING_DEPTH)
    return replace(
        result,
        loss=result.loss * scales,
        curvature=result.curvature / scales,
        kept_curvature=result.kept_curvature / scales,
    )


def _integrate_on_nodes(
    predictor: NoisyPredictor, mean: Vector, y: Vector, period: float, tolerance: SolverTolerance
) -> ExpectedLoss:
    """Return the expected loss from the sum in the module docstring, with P = `period`.

    If f is a term's factor of φ, then rate · φ / f is the part of φ in which that term is dropped.
    """
    raise_if_cancelled()
    complex_dtype, exponent = tolerance.complex_dtype, tolerance.error_exponent
    real_dtype = np.finfo(complex_dtype).dtype
    term_count, row_count = predictor.kept.shape
    spacing = 2 * np.pi / period
    batch_size = min(max(CACHE_ELEMENT_COUNT // ((term_count + 1) * row_count), 2), 16)
    base_phasors, base_step = _compute_phasors(spacing * predictor.base, batch_size, complex_dtype)
    term_phasors, term_step = _compute_phasors(spacing * predictor.kept, batch_size, complex_dtype)
    term_phasors *= (1 - predictor.rates).astype(real_dtype)
    rates: np.ndarray = predictor.rates.astype(complex_dtype, order="C")
    rates.imag = np.finfo(real_dtype).eps ** 2  # φ is divided by each factor, so none may be 0.
    factors = np.empty_like(term_phasors)
    # The first axis is the derivative: loss, residual and curvature. `dropped_sums` has the last
    # two only, and stores complex numbers as pairs of reals, so that its product is a real one.
    sums = np.zeros((3, row_count), complex)
    dropped_sums = np.zeros((2, 2 * term_count * row_count), real_dtype)
    for start in range(0, int(exponent / np.pi / spacing) + 1, batch_size):
        nodes = spacing * (np.arange(start, start + batch_size) + 0.5)
        node_powers = np.array([1 / nodes, np.ones(batch_size), nodes])
        weights = spacing / np.sinh(np.pi * nodes) * node_powers
        kept = term_phasors
        if predictor.kept_variance is not None:
            kept = term_phasors * np.exp(np.multiply.outer(nodes**2 / -2, predictor.kept_variance))
        np.add(kept, rates, out=factors)
        phi = factors.prod(axis=1) * base_phasors
        if predictor.variance.any():
            phi *= np.exp(np.outer(nodes**2 / -2, predictor.variance))
        sums += weights @ phi
        np.divide(phi[:, None], factors, out=factors)
        ratios = factors.view(real_dtype).reshape(batch_size, 2 * term_count * row_count)
        dropped_sums += weights[1:].astype(real_dtype) @ ratios
        # Once many factors or a normal component have made φ negligible, it stays negligible.
        if np.abs(phi[-2:]).max() * weights[0, -1] < spacing * np.exp(-exponent - 2):
            break
        base_phasors *= base_step
        term_phasors *= term_step
    dropped: np.ndarray = dropped_sums.view(complex_dtype).reshape(2, term_count, row_count)
    residual = 0.5 - y + sums[1].imag
    curvature = np.maximum(sums[2].real, 0)
    return ExpectedLoss(
        loss=(0.5 - y) * mean + period / 4 - sums[0].real,
        residual=residual,
        curvature=curvature,
        kept_residual=residual - predictor.rates * (0.5 - y + dropped[0].imag),
        kept_curvature=np.clip(curvature - predictor.rates * dropped[1].real, 0, curvature),
    )


def _compute_phasors(angles: Matrix, batch_size: int, dtype: type) -> tuple[np.ndarray, np.ndarray]:
    """Return exp(i (k + 1/2) `angles`) for k < `batch_size`, stacked along a new first axis.

    The second result is exp(i `batch_size` `angles`), which advances the first to the next batch.
    """
    phasors: np.ndarray = np.empty((batch_size, *angles.shape), dtype)
    half_angles = (angles / 2).astype(phasors.real.dtype)
    phasors[0].real, phasors[0].imag = np.cos(half_angles), np.sin(half_angles)
    rotation = phasors[0] * phasors[0]
    for k in range(1, batch_size):
        np.multiply(phasors[k - 1], rotation, out=phasors[k])
    return phasors, phasors[-1] * phasors[0]
