"""Multiplicative Gaussian noise: x * N(1, sigma²)."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from noiseridge.core.errors import UnsupportedNoiseError
from noiseridge.core.noise.base import Mixture, MultiplicativeKind
from noiseridge.core.noise.gaussian import GaussianKind
from noiseridge.core.numerics.arrays import Matrix


class Multiplicative(GaussianKind, MultiplicativeKind):
    """Gaussian multipliers whose standard deviations are `levels`."""

    kind = "multiplicative"

    def propagate_mixture(self, previous: Mixture) -> Mixture:
        kept, shared = previous.kept_variance, previous.shared_variance
        for variance in (kept, shared):
            if (variance.constant.diagonal + variance.proportional)[self.levels > 0].any():
                raise UnsupportedNoiseError  # A product of two Gaussians is not Gaussian.
        added_variance = (self.levels / (1 - previous.rates)) ** 2
        # A dropped element stays 0, so after dropout only the kept component gets the error.
        has_dropout = previous.rates > 0
        kept_proportional = kept.proportional + np.where(has_dropout, added_variance, 0)
        shared_proportional = shared.proportional + np.where(has_dropout, 0, added_variance)
        return Mixture(
            rates=previous.rates,
            kept_variance=replace(kept, proportional=kept_proportional),
            shared_variance=replace(shared, proportional=shared_proportional),
        )

    def make_error_transform(self, z: Matrix) -> Callable[[Matrix], Matrix]:
        error_scales = np.ascontiguousarray(z * self.levels)
        return lambda normals: np.multiply(normals, error_scales, out=normals)
