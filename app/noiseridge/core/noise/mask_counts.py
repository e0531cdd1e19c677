"""The sums of dropout errors over many copies, computed without forming the copies.

The errors of a copy depend only on its mask. Their sums of products therefore follow from how often
each pair of features in a row was dropped together. The masks of 64 copies are packed into one
word, and counted with a population count.
"""

import numpy as np
from numpy.typing import NDArray

from noiseridge.core.noise.base import NoiseSums
from noiseridge.core.numerics.arrays import Matrix, Vector

type _Words = NDArray[np.uint64]

_WORD_BITS = 64
# After this many binary digits, most words have no undecided bit left.
_DENSE_DIGIT_COUNT = 8
# The number of digits compared between two removals of the decided words.
_DIGITS_PER_ROUND = 3


def should_count_masks(copy_count: int, feature_count: int) -> bool:
    """Return whether counting is faster than forming the copies.

    Counting costs feature_count² per word, and forming the copies costs feature_count per copy.
    """
    return copy_count >= feature_count / 2 and feature_count <= 2 * _WORD_BITS


def sample_dropout_sums(
    rates: Vector, z: Matrix, weights: Vector, copy_count: int, rng: np.random.Generator
) -> NoiseSums:
    """Return the sums of `copy_count` copies of `z` (n, p), with `rates` (p,) and `weights` (n,).

    An element's error is (rate - d) z / (1 - rate), where d is 1 if it is dropped and 0 otherwise.
    """
    feature_count = len(rates)
    words = sample_dropout_bits(rates, len(z), copy_count, rng)
    # From here on, arrays have shape (p, n).
    rates = rates[:, None]
    drop_counts = np.bitwise_count(words).sum(axis=1, dtype=np.uint32)
    kept_values = np.ascontiguousarray(z.T) / (1 - rates)
    weighted_values = kept_values * weights
    # In (rate_j - d_j)(rate_k - d_k), the term d_j d_k gives `joint_terms`. The other terms give
    # `cross_terms` and its transpose.
    joint_terms = np.zeros((feature_count, feature_count))
    for j in range(feature_count):
        joint_counts = np.bitwise_count(words[j] & words[j:]).sum(axis=1, dtype=np.uint32)
        joint_terms[j, j:] = (joint_counts * kept_values[j:]) @ weighted_values[j]
        joint_terms[j:, j] = joint_terms[j, j:]
    cross_terms = (weighted_values * rates) @ (
        kept_values * (drop_counts - copy_count * rates / 2)
    ).T
    error_sums = kept_values * (copy_count * rates - drop_counts)
    return error_sums.T, joint_terms - cross_terms - cross_terms.T


def sample_dropout_bits(
    rates: Vector, row_count: int, copy_count: int, rng: np.random.Generator
) -> _Words:
    """Return words of shape (p, word_count, row_count), with a set bit for each dropped copy.

    An element is dropped if a uniform random number is below its rate. The two are compared one
    binary digit at a time, 64 copies at once. Each digit decides half of the undecided bits.
    """
    word_count = (copy_count + _WORD_BITS - 1) // _WORD_BITS
    shape = len(rates), word_count, row_count
    undecided: _Words = np.full(shape, 2**_WORD_BITS - 1, np.uint64)
    undecided[:, -1] >>= np.uint64(word_count * _WORD_BITS - copy_count)  # Clear the padding bits.
    undecided = undecided.reshape(len(rates), -1)
    dropped = np.zeros_like(undecided)
    remainders = rates[:, None]
    for _ in range(_DENSE_DIGIT_COUNT):
        remainders = _compare_digit(dropped, undecided, remainders, rng)

    # Continue with only the words that have undecided bits.
    word_indices = np.flatnonzero(undecided)
    remainders = remainders[word_indices // undecided.shape[1], 0]
    undecided = undecided.ravel()[word_indices]
    while len(word_indices):
        newly_dropped = np.zeros_like(undecided)
        for _ in range(_DIGITS_PER_ROUND):
            remainders = _compare_digit(newly_dropped, undecided, remainders, rng)
        dropped.ravel()[word_indices] |= newly_dropped
        pending = np.flatnonzero(undecided)
        word_indices = word_indices[pending]
        remainders, undecided = remainders[pending], undecided[pending]
    return dropped.reshape(shape)


def _compare_digit(
    dropped: _Words, undecided: _Words, rates: Matrix, rng: np.random.Generator
) -> Matrix:
    """Compare the leading binary digit of `rates`, and return the remaining digits as fractions.

    `dropped` and `undecided` are updated in place.
    """
    remainders, digits = np.modf(2 * rates)
    # A set bit means that the random digit differs from the rate's digit. If the rate's digit is
    # 1, the random number is then the smaller one.
    decided = rng.bit_generator.random_raw(undecided.shape)
    decided &= undecided
    undecided ^= decided
    decided *= digits.astype(np.uint64)
    dropped |= decided
    return remainders
