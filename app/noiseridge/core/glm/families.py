"""Exponential families with their canonical links.

A row's loss is A(t) - y t, where A is the log-partition function, t is the linear predictor and y
is the target. T denotes the linear predictor under noise.
"""

from abc import ABC, abstractmethod
from typing import override

import numpy as np
lazy from scipy.special import entr

from noiseridge.core.glm.predictor import ExpectedLoss, NoisyPredictor
from noiseridge.core.glm.quadrature import compute_expected_logistic_loss
from noiseridge.core.glm.tolerances import SolverTolerance
from noiseridge.core.numerics.arrays import Matrix, Vector

# Above this t, the Poisson loss extends exp linearly, so that a trial step cannot overflow.
_MAX_LOSS_EXPONENT = 100
# exp overflows float64 just above 709.
MAX_MEAN_EXPONENT = 700


class Family(ABC):
    """A loss function of the linear predictor, with its expectation under noise."""

    # These are the minimum and the maximum of a valid target.
    target_bounds: tuple[float, float]
    # If the loss is quadratic in t, its expectation depends only on the variance of the noise.
    is_quadratic = False

    @abstractmethod
    def compute_mean(self, t: Matrix) -> Matrix:
        """Return the fitted mean A'(t)."""

    @abstractmethod
    def compute_null_predictor(self, y: Vector, weights: Vector) -> float:
        """Return the best constant linear predictor, for `weights` that sum to 1."""

    @abstractmethod
    def compute_loss(self, t: Vector, y: Vector) -> ExpectedLoss:
        """Return each row's loss and its derivatives without noise."""

    @abstractmethod
    def compute_log_curvature_slope(self, t: Vector) -> Vector:
        """Return A'''(t) / A''(t), the derivative of the log of the curvature."""

    @abstractmethod
    def compute_saturated_loss(self, y: Vector) -> Vector:
        """Return the infimum over t of each row's loss."""

    def compute_expected_loss(
        self, predictor: NoisyPredictor, y: Vector, tolerance: SolverTolerance
    ) -> ExpectedLoss:
        """Return each row's expected loss under noise.

        The default is exact only for a quadratic loss, so the other families override it.
        """
        return self.approximate_expected_loss(predictor, y)

    def approximate_expected_loss(self, predictor: NoisyPredictor, y: Vector) -> ExpectedLoss:
        """Return the expected loss with E[A(T)] replaced by A(t) + A''(t) Var(T) / 2."""
        t = predictor.base
        noiseless = self.compute_loss(t, y)
        noise_term = noiseless.curvature * predictor.variance / 2
        residual = noiseless.residual + noise_term * self.compute_log_curvature_slope(t)
        return ExpectedLoss.from_derivatives(
            noiseless.loss + noise_term, residual, noiseless.curvature
        )

    def compute_deviances(self, t: Vector, y: Vector) -> Vector:
        """Return each row's unit deviance."""
        return 2 * (self.compute_loss(t, y).loss - self.compute_saturated_loss(y))

    def get_divergence_signs(self, y: Vector) -> Vector:
        """Return +1 or -1 where a row's loss keeps decreasing as t tends to ±∞, and 0 elsewhere."""
        min_target, max_target = self.target_bounds
        return np.select([y == max_target, y == min_target], [1.0, -1.0], 0.0)

    def has_single_outcome(self, y: Vector) -> bool:
        """Return whether all targets are at the same bound, so that the intercept diverges."""
        return bool(abs(self.get_divergence_signs(y).sum()) == len(y))


class GaussianFamily(Family):
    """Least squares, with the identity link."""

    target_bounds = (-np.inf, np.inf)
    is_quadratic = True

    @override
    def compute_mean(self, t: Matrix) -> Matrix:
        return t

    @override
    def compute_null_predictor(self, y: Vector, weights: Vector) -> float:
        return float(weights @ y)

    @override
    def compute_loss(self, t: Vector, y: Vector) -> ExpectedLoss:
        return ExpectedLoss.from_derivatives((t - y) ** 2 / 2, t - y, np.ones(len(t)))

    @override
    def compute_log_curvature_slope(self, t: Vector) -> Vector:
        return np.zeros(len(t))

    @override
    def compute_saturated_loss(self, y: Vector) -> Vector:
        return np.zeros(len(y))


class BinomialFamily(Family):
    """Logistic regression, with the logit link."""

    target_bounds = (0, 1)

    @override
    def compute_mean(self, t: Matrix) -> Matrix:
        return 1 / (1 + np.exp(np.minimum(-t, MAX_MEAN_EXPONENT)))

    @override
    def compute_null_predictor(self, y: Vector, weights: Vector) -> float:
        # Under very unequal weights, the mean of `y` can round to 1.
        return float(np.log(weights @ y) - np.log(weights @ (1 - y)))

    @override
    def compute_loss(self, t: Vector, y: Vector) -> ExpectedLoss:
        # Expanding about the nearer asymptote avoids cancellation in saturated rows.
        min_odds = np.exp(-np.abs(t))
        divisor = 1 + min_odds
        min_probability = min_odds / divisor
        # This is log1p(min_odds) to full precision, in half of numpy's time.
        softplus = np.log(divisor) + (min_odds - (divisor - 1))
        asymptote_slope = ~np.signbit(t) - y
        return ExpectedLoss.from_derivatives(
            loss=asymptote_slope * t + softplus,
            residual=asymptote_slope - np.copysign(min_probability, t),
            curvature=min_probability * (1 - min_probability),
        )

    @override
    def compute_log_curvature_slope(self, t: Vector) -> Vector:
        return -np.tanh(t / 2)

    @override
    def compute_expected_loss(
        self, predictor: NoisyPredictor, y: Vector, tolerance: SolverTolerance
    ) -> ExpectedLoss:
        return compute_expected_logistic_loss(predictor, y, tolerance)

    @override
    def compute_saturated_loss(self, y: Vector) -> Vector:
        # Most targets are 0 or 1, whose entropy is 0 and needs no logarithm.
        entropy, is_fraction = np.zeros(len(y)), (y > 0) & (y < 1)
        fractions = y[is_fraction]
        entropy[is_fraction] = entr(fractions) + entr(1 - fractions)
        return entropy


class PoissonFamily(Family):
    """Poisson regression, with the log link."""

    target_bounds = (0, 1e15)

    @override
    def compute_mean(self, t: Matrix) -> Matrix:
        return np.exp(np.minimum(t, MAX_MEAN_EXPONENT))

    @override
    def compute_null_predictor(self, y: Vector, weights: Vector) -> float:
        return float(np.log(weights @ y))

    @override
    def compute_loss(self, t: Vector, y: Vector) -> ExpectedLoss:
        mean = np.exp(exponent := np.minimum(t, _MAX_LOSS_EXPONENT))
        loss = mean * (t - exponent + 1) - y * t
        return ExpectedLoss.from_derivatives(loss, residual=mean - y, curvature=mean)

    @override
    def compute_log_curvature_slope(self, t: Vector) -> Vector:
        return np.ones(len(t))

    @override
    def compute_expected_loss(
        self, predictor: NoisyPredictor, y: Vector, tolerance: SolverTolerance
    ) -> ExpectedLoss:
        """Return the closed form: E[exp(T)] is a product of moment generating functions."""
        log_mean, kept_fractions = predictor.compute_exponential_moment()
        # With a target of 0, the loss and both derivatives are the overflow-safe exp(log_mean).
        exponential = self.compute_loss(log_mean, np.zeros(len(y)))
        kept_mean = exponential.curvature * kept_fractions
        return ExpectedLoss(
            loss=exponential.loss - y * predictor.compute_mean(),
            residual=exponential.residual - y,
            curvature=exponential.curvature,
            kept_residual=kept_mean - (1 - predictor.rates) * y,
            kept_curvature=kept_mean,
        )

    @override
    def compute_saturated_loss(self, y: Vector) -> Vector:
        saturated_loss: Vector = y + entr(y)
        return saturated_loss

    @override
    def get_divergence_signs(self, y: Vector) -> Vector:
        return np.where(y == 0, -1.0, 0.0)


FAMILIES: dict[str, Family] = {
    "gaussian": GaussianFamily(),
    "binomial": BinomialFamily(),
    "poisson": PoissonFamily(),
}
