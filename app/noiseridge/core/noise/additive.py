"""Additive Gaussian noise: x + N(0, sigma²), or x + N(0, covariance)."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from noiseridge.core.noise.base import AdditiveKind, Mixture, NoiseVariance
from noiseridge.core.noise.gaussian import GaussianKind
from noiseridge.core.noise.penalty import PenaltyMatrix
from noiseridge.core.numerics.arrays import Indices, Mask, Matrix


@dataclass(frozen=True)
class Additive(GaussianKind, AdditiveKind):
    """Gaussian errors whose standard deviations are `levels`, with a `covariance` if correlated."""

    covariance: PenaltyMatrix | None = None

    kind = "additive"

    @staticmethod
    def from_covariance(covariance: PenaltyMatrix) -> Additive:
        """Return the noise with this `covariance`, which is not stored if it is diagonal."""
        levels = np.sqrt(covariance.diagonal)
        return Additive(levels, None if covariance.is_diagonal else covariance)

    def select_features(self, features: Mask | Indices) -> Additive:
        if self.covariance is None:
            return Additive(self.levels[features])
        return Additive.from_covariance(self.covariance.select_features(features))

    def propagate_variance(self, previous: NoiseVariance) -> NoiseVariance:
        if self.covariance is None:
            return super().propagate_variance(previous)
        return replace(previous, constant=previous.constant.add_penalty(self.covariance))

    def propagate_mixture(self, previous: Mixture) -> Mixture:
        return replace(previous, shared_variance=self.propagate_variance(previous.shared_variance))

    @cached_property
    def _covariance_root(self) -> Matrix | None:
        return None if self.covariance is None else self.covariance.compute_root()

    @property
    def latent_dimension(self) -> int:
        return len(self.levels if self._covariance_root is None else self._covariance_root)

    def make_error_transform(self, z: Matrix) -> Callable[[Matrix], Matrix]:
        if (root := self._covariance_root) is not None:
            return lambda normals: normals @ root
        return lambda normals: np.multiply(normals, self.levels, out=normals)
