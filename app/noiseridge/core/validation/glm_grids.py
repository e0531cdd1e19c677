"""The default grids of an iterative fit, which are geometric and can be extended at both ends."""

import math
from dataclasses import dataclass, replace

import numpy as np

from noiseridge.core.data.scaling import find_indicators
from noiseridge.core.glm.problem import GlmProblem
from noiseridge.core.noise import NoiseKind
from noiseridge.core.numerics.arrays import Vector
from noiseridge.core.numerics.linalg import compute_gram
from noiseridge.core.numerics.rounding import EIGENVALUE_TOLERANCE
from noiseridge.core.training import choose_link, select_fit

_RIDGE_RATIO = 2.5
# The initial lambdas follow the curvature of the loss in one coefficient: from that of all rows in
# the largest feature, down to this multiple of that of a single row in a typical feature.
_WEAKEST_RIDGE_FACTOR = 5
# As dropout, the initial strengths 1/9 and 1/3 are the rates 0.1 and 0.25.
_NOISE_RATIO = 3.0
_INITIAL_NOISE_EXPONENTS = range(-2, 0)
_MIN_LEVEL_COUNT = 3
# Beyond this rank, the eigenvalues of the features would cost more than the fits.
_MAX_DECOMPOSED_RANK = 1024


@dataclass(frozen=True)
class GeometricGrid:
    """The strengths `unit` * `ratio` ** k, for each k in `exponents`.

    Down to `plateau_strength`, a constant score does not show that the fit has stopped changing.
    """

    unit: float
    ratio: float
    exponents: range
    plateau_strength: float = math.inf

    @property
    def strengths(self) -> list[float]:
        return [self.unit * self.ratio**exponent for exponent in self.exponents]

    def add_weaker_strength(self) -> GeometricGrid:
        return replace(self, exponents=range(self.exponents.start - 1, self.exponents.stop))

    def add_stronger_strength(self) -> GeometricGrid:
        return replace(self, exponents=range(self.exponents.start, self.exponents.stop + 1))


def create_ridge_grid(problem: GlmProblem, class_count: int) -> GeometricGrid:
    """Return the initial lambdas. Targets with the same features get the same `unit`."""
    link = choose_link(class_count, None)
    curvature = select_fit(problem, link, 0).null_curvature / (class_count if link else 1)
    x, scaled, mean_squares = problem.regressors.x, problem.scaled, _get_mean_squares(problem)
    # Most indicators and sparse features are rare, so their mean squares understate their values.
    is_indicator = find_indicators(scaled.means, np.sqrt(scaled.variances))[scaled.active]
    squares = np.where(is_indicator, 1, mean_squares) if is_indicator.any() else mean_squares
    unit, typical_square = float(mean_squares.max()), np.median(squares)
    if not (x.is_dense.all() or x.indicator_slices) and x.size:
        squares = problem.regressors.squares.to_sparse().data
        typical_square = np.median(squares[squares != 0])
    weakest = _WEAKEST_RIDGE_FACTOR * curvature * typical_square / len(problem.y)
    strongest = curvature * unit
    first, last = (
        math.ceil(math.log(bound / unit, _RIDGE_RATIO)) for bound in (weakest, strongest)
    )
    exponents = range(min(first, last + 1 - _MIN_LEVEL_COUNT), last + 1)
    return GeometricGrid(unit, _RIDGE_RATIO, exponents, curvature * _estimate_min_variance(problem))


def create_noise_grid(problem: GlmProblem, kind: type[NoiseKind]) -> GeometricGrid:
    """Return the initial strengths. For an additive `kind` they have the units of a variance."""
    is_multiplicative = kind.from_strength(1, 1).compute_variance().proportional.any()
    unit = 1.0 if is_multiplicative else float(np.median(_get_mean_squares(problem)))
    return GeometricGrid(unit, _NOISE_RATIO, _INITIAL_NOISE_EXPONENTS)


def _get_mean_squares(problem: GlmProblem) -> Vector:
    scaled = problem.scaled
    return scaled.regressor_mean_squares[scaled.active] if scaled.active.any() else np.ones(1)


def _estimate_min_variance(problem: GlmProblem) -> float:
    """Return about the smallest nonzero variance of the features in any direction.

    In nearly collinear features such as spectra, such a direction may hold most of the signal.
    """
    x, weights = problem.regressors.x, problem.regressors.weights
    mean_squares, rank = _get_mean_squares(problem), min(x.numbers.shape)
    if not 0 < rank <= _MAX_DECOMPOSED_RANK:
        return float(mean_squares.min())
    root = x.numbers - (weights @ x.numbers if problem.scaled.intercept else 0)
    root *= np.sqrt(weights)[:, None]
    root /= np.sqrt(mean_squares[x.is_dense])
    eigenvalues = np.linalg.eigvalsh(compute_gram(root if root.shape[1] == rank else root.T))
    return float(eigenvalues[eigenvalues > EIGENVALUE_TOLERANCE].min() * mean_squares.min())
