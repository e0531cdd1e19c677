"""Dropout: an element becomes 0 with probability `rate`, and x / (1 - rate) otherwise."""

import numpy as np

from noiseridge.core.errors import UnsupportedNoiseError
from noiseridge.core.noise.base import (
    Mixture,
    Moments,
    MultiplicativeKind,
    NoiseSums,
    NoiseVariance,
    Sampler,
)
from noiseridge.core.noise.mask_counts import sample_dropout_sums, should_count_masks
from noiseridge.core.noise.penalty import PenaltyMatrix
from noiseridge.core.numerics.arrays import Matrix, Vector


class Dropout(MultiplicativeKind):
    """Inverted dropout whose rates are `levels`. Its strength is the odds of being dropped."""

    kind = "dropout"
    level_name = "rate"

    @staticmethod
    def to_strength(levels: Vector) -> Vector:
        return levels / (1 - levels)

    @staticmethod
    def to_level(strengths: Vector) -> Vector:
        return strengths / (1 + strengths)

    def compute_moments(self) -> Moments:
        odds = self.to_strength(self.levels)
        return Moments(odds, odds * (odds - 1), odds * (1 - odds + odds**2))

    def get_min_event_probability(self) -> float:
        rates = self.levels[self.levels > 0]
        return float(np.minimum(rates, 1 - rates).min(initial=1))

    def propagate_mixture(self, previous: Mixture) -> Mixture:
        """Return the mixture in which the previous shared error remains only in kept elements."""
        has_dropout, keep_probabilities = self.levels > 0, 1 - self.levels
        kept, shared = previous.kept_variance, previous.shared_variance
        # Dropout, then additive noise, then dropout gives three components: 0, error, or value.
        has_three_components = has_dropout & (previous.rates > 0) & (shared.constant.diagonal > 0)
        if has_three_components.any() or not shared.constant.is_diagonal:
            raise UnsupportedNoiseError
        constant = kept.constant.diagonal + np.where(has_dropout, shared.constant.diagonal, 0)
        proportional = kept.proportional + np.where(has_dropout, shared.proportional, 0)
        return Mixture(
            rates=previous.rates + (1 - previous.rates) * self.levels,
            kept_variance=NoiseVariance(
                PenaltyMatrix(constant / keep_probabilities**2),
                proportional / keep_probabilities**2,
            ),
            shared_variance=NoiseVariance(
                PenaltyMatrix(np.where(has_dropout, 0, shared.constant.diagonal)),
                np.where(has_dropout, 0, shared.proportional),
            ),
        )

    def make_sampler(self, z: Matrix) -> Sampler:
        kept_values = z / (1 - self.levels)

        def sample_errors(copy_count: int, rng: np.random.Generator) -> Matrix:
            errors = rng.random((copy_count, *z.shape))
            np.multiply(errors >= self.levels, kept_values, out=errors)
            errors -= z
            return errors

        return sample_errors

    def sample_sums(
        self, z: Matrix, weights: Vector, copy_count: int, rng: np.random.Generator
    ) -> NoiseSums | None:
        if not should_count_masks(copy_count, self.feature_count):
            return None
        return sample_dropout_sums(self.levels, z, weights, copy_count, rng)
