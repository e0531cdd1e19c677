"""The composition of several noises."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from noiseridge.core.data.scaling import ScaledFeatures
from noiseridge.core.noise.base import Mixture, Moments, Noise, NoiseVariance, Sampler
from noiseridge.core.numerics.arrays import Indices, Mask, Matrix


@dataclass(frozen=True)
class NoiseSequence(Noise):
    """One or more `steps`, each applied to the noisy output of the previous one."""

    steps: Sequence[Noise]

    @property
    def feature_count(self) -> int:
        return self.steps[0].feature_count

    def select_features(self, features: Mask | Indices) -> NoiseSequence:
        return NoiseSequence([step.select_features(features) for step in self.steps])

    def to_scaled_units(self, scaled: ScaledFeatures) -> NoiseSequence:
        return NoiseSequence([step.to_scaled_units(scaled) for step in self.steps])

    def propagate_variance(self, previous: NoiseVariance) -> NoiseVariance:
        variance = previous
        for step in self.steps:
            variance = step.propagate_variance(variance)
        return variance

    def propagate_moments(self, z: Matrix, previous: Moments | None) -> Moments:
        moments = self.steps[0].propagate_moments(z, previous)
        for step in self.steps[1:]:
            moments = step.propagate_moments(z, moments)
        return moments

    def propagate_mixture(self, previous: Mixture) -> Mixture:
        mixture = previous
        for step in self.steps:
            mixture = step.propagate_mixture(mixture)
        return mixture

    def get_min_event_probability(self) -> float:
        return min(step.get_min_event_probability() for step in self.steps)

    def count_draws(self, copy_count: int) -> float:
        return copy_count * len(self.steps)

    def make_sampler(self, z: Matrix) -> Sampler:
        sample_first_step = self.steps[0].make_sampler(z)

        def sample_errors(copy_count: int, rng: np.random.Generator) -> Matrix:
            errors = sample_first_step(copy_count, rng)
            for step in self.steps[1:]:
                # The copies now differ, so each later step samples one copy of their stacked rows.
                noisy_rows = (errors + z).reshape(-1, self.feature_count)
                errors += step.make_sampler(noisy_rows)(1, rng).reshape(errors.shape)
            return errors

        return sample_errors
