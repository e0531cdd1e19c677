"""The distribution of each row's linear predictor T under noise, and its expected loss."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from noiseridge.core.numerics.arrays import Matrix, Vector

# A curvature that is used as a divisor is raised to this value, since it can underflow to zero.
MIN_CURVATURE_DIVISOR = 1e-300


@dataclass(frozen=True)
class NoisyPredictor:
    """The random variable T = `base` + N(0, `variance`) + a sum of independent dropout terms.

    A term is 0 with the probability in `rates`, and otherwise `kept` + N(0, `kept_variance`).
    Vectors have shape (row_count,). Matrices have shape (term_count, row_count), and term_count
    may be 0. Indexing selects rows.
    """

    base: Vector
    variance: Vector
    kept: Matrix
    rates: Matrix
    kept_variance: Matrix | None = None

    @staticmethod
    def from_normal(mean: Vector, variance: Vector) -> NoisyPredictor:
        """Return a normally distributed predictor, which has no dropout terms."""
        no_terms = np.empty((0, len(mean)))
        return NoisyPredictor(mean, variance, no_terms, no_terms)

    def __getitem__(self, rows: Any) -> NoisyPredictor:
        return NoisyPredictor(
            self.base[rows],
            self.variance[rows],
            self.kept[:, rows],
            self.rates[:, rows],
            None if self.kept_variance is None else self.kept_variance[:, rows],
        )

    def compute_mean(self) -> Vector:
        """Return E[T] for each row."""
        mean: Vector = self.base + np.einsum("ij,ij->j", self.kept, 1 - self.rates)
        return mean

    def scale_by(self, factors: Vector | float) -> NoisyPredictor:
        """Return the distribution of `factors` times T."""
        return NoisyPredictor(
            self.base * factors,
            self.variance * factors**2,
            self.kept * factors,
            self.rates,
            None if self.kept_variance is None else self.kept_variance * factors**2,
        )

    @np.errstate(divide="ignore")  # A rate may be 0.
    def compute_exponential_moment(self) -> tuple[Vector, Matrix]:
        """Return log E[exp(T)], and the fraction of E[exp(T)] in which each term is kept."""
        log_kept = np.log1p(-self.rates) + self.kept
        if self.kept_variance is not None:
            log_kept += self.kept_variance / 2
        log_factors = np.logaddexp(np.log(self.rates), log_kept)
        log_mean = self.base + self.variance / 2 + log_factors.sum(axis=0)
        return log_mean, np.exp(log_kept - log_factors)


@dataclass(frozen=True)
class ExpectedLoss:
    """The expectations of each row's loss L(T) and of its derivatives. Assignment selects rows.

    Attributes:
        loss: E[L(T)], with shape (row_count,).
        residual: E[L'(T)], which is the fitted mean minus the target.
        curvature: E[L''(T)].
        kept_residual: E[L'(T) · 1{the term is kept}], with shape (term_count, row_count).
        kept_curvature: E[L''(T) · 1{the term is kept}], with the same shape.
    """

    loss: Vector
    residual: Vector
    curvature: Vector
    kept_residual: Matrix
    kept_curvature: Matrix

    @staticmethod
    def from_derivatives(loss: Vector, residual: Vector, curvature: Vector) -> ExpectedLoss:
        """Return the expected loss of a predictor that has no dropout terms."""
        no_terms = np.empty((0, len(loss)))
        return ExpectedLoss(loss, residual, curvature, no_terms, no_terms)

    def __setitem__(self, rows: Any, other: ExpectedLoss) -> None:
        for destination, source in zip(vars(self).values(), vars(other).values(), strict=True):
            destination[..., rows] = source
