"""The noise interface, and the base classes of additive and multiplicative kinds.

In this package, z (n, p) holds the scaled features before noise, and an error is a noisy value
minus z. A copy is one independent realization of the noisy z.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple, Self

import numpy as np

from noiseridge.core.data.reduction import MAX_MAGNITUDE
from noiseridge.core.data.scaling import ScaledFeatures
from noiseridge.core.errors import NoiseOutOfRangeError, UnsupportedNoiseError
from noiseridge.core.noise.penalty import PenaltyMatrix
from noiseridge.core.numerics.arrays import Indices, Mask, Matrix, Vector
from noiseridge.core.numerics.rounding import TIE_TOLERANCE

# Takes a copy count and a generator, and returns errors with shape (copy_count, n, p).
type Sampler = Callable[[int, np.random.Generator], Matrix]
# The errors summed over copies (n, p), and the row-weighted sum of their outer products (p, p).
type NoiseSums = tuple[Matrix, Matrix]


class Moments(NamedTuple):
    """Central moments, for each feature (p,) or for each element (n, p)."""

    second: Matrix
    third: Matrix
    fourth: Matrix


@dataclass(frozen=True)
class NoiseVariance:
    """The errors of a row z have the covariance `constant` + diag(`proportional` * z²)."""

    constant: PenaltyMatrix
    proportional: Vector

    @staticmethod
    def make_zero(feature_count: int) -> NoiseVariance:
        return NoiseVariance(PenaltyMatrix.from_ridge(0, feature_count), np.zeros(feature_count))

    def is_nonzero(self) -> bool:
        return bool(self.constant.diagonal.any() or self.proportional.any())


@dataclass(frozen=True)
class Mixture:
    """The distribution of a noisy element, as a mixture of a dropped and a kept component.

    An element z is 0 with probability `rates`. Otherwise it is z / (1 - rate) plus a Gaussian
    error with `kept_variance`. Both components then get a Gaussian error with `shared_variance`.
    """

    rates: Vector
    kept_variance: NoiseVariance
    shared_variance: NoiseVariance


class Noise(ABC):
    """A distribution of zero-mean errors.

    The `propagate_*` methods apply this noise to values that already have `previous` errors, which
    is how the noises of a sequence compose.
    """

    @property
    @abstractmethod
    def feature_count(self) -> int: ...

    @abstractmethod
    def select_features(self, features: Mask | Indices) -> Noise:
        """Return this noise restricted to `features`, whose indices may repeat."""

    @abstractmethod
    def make_sampler(self, z: Matrix) -> Sampler:
        """Return a function that samples errors for the rows `z`."""

    @abstractmethod
    def propagate_variance(self, previous: NoiseVariance) -> NoiseVariance:
        """Return the variance of the total error."""

    @abstractmethod
    def propagate_moments(self, z: Matrix, previous: Moments | None) -> Moments:
        """Return the moments of the total error. `previous` is None if `z` has no error yet."""

    def propagate_mixture(self, previous: Mixture) -> Mixture:
        """Return the full distribution of the result, which logistic and Poisson fits require.

        Raise UnsupportedNoiseError if it cannot be represented as a Mixture.
        """
        raise UnsupportedNoiseError

    def to_scaled_units(self, scaled: ScaledFeatures) -> Noise:
        """Return this noise as it acts on `scaled`. Only a noise in data units changes."""
        return self

    def select_active_features(self, scaled: ScaledFeatures) -> Noise:
        """Return this noise as it acts on the active features of `scaled`."""
        return self.to_scaled_units(scaled).select_features(scaled.active)

    def get_min_event_probability(self) -> float:
        """Return the probability of the rarest outcome, or 1 for continuous noise.

        It determines how many copies are needed before sums of errors are nearly Gaussian.
        """
        return 1.0

    def count_draws(self, copy_count: int) -> float:
        """Return the number of random values per element needed for the sums of the copies."""
        return copy_count

    def sample_sums(
        self, z: Matrix, weights: Vector, copy_count: int, rng: np.random.Generator
    ) -> NoiseSums | None:
        """Return the sums of `copy_count` copies without forming them, or None if unsupported."""
        return None

    def compute_variance(self) -> NoiseVariance:
        """Return the variance of this noise alone."""
        return self.propagate_variance(NoiseVariance.make_zero(self.feature_count))

    def compute_mixture(self) -> Mixture:
        """Return the distribution under this noise alone."""
        zero = NoiseVariance.make_zero(self.feature_count)
        return self.propagate_mixture(Mixture(np.zeros(self.feature_count), zero, zero))

    def compute_penalty(self, scaled: ScaledFeatures) -> PenaltyMatrix:
        """Return the equivalent penalty, which is the error covariance averaged over the rows."""
        variance = self.to_scaled_units(scaled).compute_variance()
        penalty = variance.constant.add_diagonal(variance.proportional * scaled.mean_squares)
        if (penalty.diagonal > 2 * MAX_MAGNITUDE**2).any():
            raise NoiseOutOfRangeError(int(np.argmax(penalty.diagonal)))
        return penalty


@dataclass(frozen=True)
class NoiseKind(Noise):
    """One kind of noise, with a noise level for each feature in `levels` (p,).

    The level is the user's parameter, named by `level_name`. The strength is the variance of the
    added error or of the multiplier, so the penalty is linear in it.
    """

    levels: Vector

    kind: ClassVar[str]
    level_name: ClassVar[Literal["sigma", "rate"]] = "sigma"

    @staticmethod
    def to_strength(levels: Vector) -> Vector:
        return levels**2

    @staticmethod
    def to_level(strengths: Vector) -> Vector:
        return np.sqrt(strengths)

    @abstractmethod
    def compute_moments(self) -> Moments:
        """Return the central moments of the added error or of the multiplier, for each feature."""

    @property
    def feature_count(self) -> int:
        return len(self.levels)

    def select_features(self, features: Mask | Indices) -> Self:
        return type(self)(self.levels[features])

    @classmethod
    def from_strength(cls, strength: float, feature_count: int) -> Self:
        """Return the noise with the same `strength` for every feature."""
        return cls(cls.to_level(np.full(feature_count, float(strength))))

    @classmethod
    def compute_unit_penalty(cls, scaled: ScaledFeatures) -> PenaltyMatrix:
        """Return the penalty of this kind at strength 1."""
        return cls.from_strength(1, scaled.feature_count).compute_penalty(scaled)

    @classmethod
    def compute_ridge_levels(cls, scaled: ScaledFeatures, strength: float) -> Vector | None:
        """Return the levels of the active features whose penalty is `strength` times the identity.

        Return None if float64 cannot represent them accurately, as with a rate very close to 1.
        """
        with np.errstate(all="ignore"):
            strengths = strength / cls.compute_unit_penalty(scaled).diagonal[scaled.active]
            levels = cls.to_level(strengths)
            round_trip_errors = np.abs(cls.to_strength(levels) - strengths)
            is_accurate = (round_trip_errors <= TIE_TOLERANCE * strengths).all()
        return levels if is_accurate else None


class AdditiveKind(NoiseKind):
    """Noise of the form x + e, where e has mean 0 and is independent of x and across features."""

    def propagate_variance(self, previous: NoiseVariance) -> NoiseVariance:
        constant = previous.constant.add_diagonal(self.to_strength(self.levels))
        return NoiseVariance(constant, previous.proportional)

    def propagate_moments(self, z: Matrix, previous: Moments | None) -> Moments:
        added = self.compute_moments()
        if previous is None:
            return added
        return Moments(
            second=previous.second + added.second,
            third=previous.third + added.third,
            fourth=previous.fourth + 6 * previous.second * added.second + added.fourth,
        )


class MultiplicativeKind(NoiseKind):
    """Noise of the form x * f, where f has mean 1 and is independent of x and across features."""

    def propagate_variance(self, previous: NoiseVariance) -> NoiseVariance:
        if not previous.constant.is_diagonal:
            raise UnsupportedNoiseError
        strengths = self.to_strength(self.levels)
        return NoiseVariance(
            constant=PenaltyMatrix(previous.constant.diagonal * (1 + strengths)),
            proportional=previous.proportional * (1 + strengths) + strengths,
        )

    def propagate_moments(self, z: Matrix, previous: Moments | None) -> Moments:
        """Return the moments of e + (f - 1) x, where e is the previous error and x = z + e.

        Each is a binomial expansion. The locals are expectations: f2 is E[(f - 1)²], e3 is E[e³],
        e2_x2 is E[e² x²], and so on.
        """
        f2, f3, f4 = self.compute_moments()
        z2 = z * z
        if previous is None:
            return Moments(f2 * z2, f3 * z * z2, f4 * z2 * z2)
        e2, e3, e4 = previous
        x3 = z * (z2 + 3 * e2) + e3
        e_x2 = 2 * z * e2 + e3
        e2_x2 = z2 * e2 + 2 * z * e3 + e4
        e_x3 = 3 * z2 * e2 + 3 * z * e3 + e4
        return Moments(
            second=e2 + f2 * (z2 + e2),
            third=e3 + 3 * f2 * e_x2 + f3 * x3,
            fourth=e4 + 6 * f2 * e2_x2 + 4 * f3 * e_x3 + f4 * (z * x3 + e_x3),
        )


def make_generator(seed: int, *spawn_key: int) -> np.random.Generator:
    """Return an independent random stream for the task that `spawn_key` identifies.

    With one stream per task, the samples do not depend on thread scheduling.
    """
    return np.random.Generator(np.random.SFC64(np.random.SeedSequence(seed, spawn_key=spawn_key)))
