"""The noise kinds, each with its moments and its sampler."""

from noiseridge.core.noise.additive import Additive
from noiseridge.core.noise.base import Noise, NoiseKind
from noiseridge.core.noise.dropout import Dropout
from noiseridge.core.noise.empirical import Empirical
from noiseridge.core.noise.multiplicative import Multiplicative
from noiseridge.core.noise.sequence import NoiseSequence

__all__ = [
    "NOISE_KINDS",
    "Additive",
    "Dropout",
    "Empirical",
    "Multiplicative",
    "Noise",
    "NoiseKind",
    "NoiseSequence",
]

NOISE_KINDS: dict[str, type[NoiseKind]] = {
    kind.kind: kind for kind in (Additive, Multiplicative, Dropout)
}
