"""Additive Gaussian noise in the units of the data, such as that of measured error vectors."""

from dataclasses import dataclass
from typing import Never

import numpy as np

from noiseridge.core.data.scaling import ScaledFeatures
from noiseridge.core.noise.additive import Additive
from noiseridge.core.noise.base import Mixture, Noise, NoiseVariance
from noiseridge.core.noise.penalty import PenaltyMatrix
from noiseridge.core.numerics.arrays import Matrix, Vector


@dataclass(frozen=True)
class Empirical(Noise):
    """Errors with the covariance R'R + diag(`independent`) in the units of the data.

    R is `root` (rank, p). Every fit, and so every fold, has its own scales, and must call
    `to_scaled_units` first. Before that, the variance and the mixture show only which features have
    errors, and of which kind.
    """

    root: Matrix
    independent: Vector | float = 0.0

    @staticmethod
    def from_additive(noise: Additive) -> Empirical:
        """Return `noise`, with its levels or its covariance taken in the units of the data."""
        if noise.covariance is None:
            return Empirical(np.empty((0, noise.feature_count)), noise.levels**2)
        return Empirical(noise.covariance.compute_root())

    @staticmethod
    def from_samples(samples: Matrix) -> Empirical:
        """Return the noise with covariance D'D / m, where D is `samples` (m, p)."""
        sample_count, feature_count = samples.shape
        root = samples / np.sqrt(sample_count)
        if sample_count <= feature_count:
            return Empirical(root)
        return Empirical(np.linalg.qr(root, mode="r"))

    @property
    def feature_count(self) -> int:
        return int(self.root.shape[1])

    def to_scaled_units(self, scaled: ScaledFeatures) -> Additive:
        return self._to_additive(scaled.scales)

    def propagate_variance(self, previous: NoiseVariance) -> NoiseVariance:
        return self._to_additive().propagate_variance(previous)

    def propagate_mixture(self, previous: Mixture) -> Mixture:
        return self._to_additive().propagate_mixture(previous)

    def _to_additive(self, scales: Vector | float = 1.0) -> Additive:
        covariance = PenaltyMatrix.from_root(self.root / scales, self.independent / scales**2)
        return Additive.from_covariance(covariance)

    def _reject_data_units(self, *arguments: object, **keywords: object) -> Never:
        raise TypeError("Empirical noise is in the units of the data. Call `to_scaled_units`.")

    select_features = make_sampler = propagate_moments = _reject_data_units
