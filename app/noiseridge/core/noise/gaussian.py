"""Errors that are a linear function of standard normals, and exact sampling of their sums.

The standard normal distribution is rotation invariant. The copies of a row can therefore be
rotated so that the first is proportional to their mean and the rest form a triangular Bartlett
factor. That leaves about p² / 2 values to sample per row, regardless of the copy count.
"""

from abc import abstractmethod
from collections.abc import Callable

import numpy as np

from noiseridge.core.costs import raise_if_cancelled
from noiseridge.core.noise.base import Moments, NoiseKind, NoiseSums, Sampler
from noiseridge.core.numerics.arrays import Matrix, Vector
from noiseridge.core.numerics.linalg import compute_gram


class GaussianKind(NoiseKind):
    """A noise kind whose added error or multiplier is Gaussian."""

    @property
    def latent_dimension(self) -> int:
        """This many independent standard normals generate the errors of one row."""
        return self.feature_count

    @abstractmethod
    def make_error_transform(self, z: Matrix) -> Callable[[Matrix], Matrix]:
        """Return a function from normals (..., n, latent_dimension) to errors (..., n, p) of `z`.

        The function may overwrite its argument.
        """

    def compute_moments(self) -> Moments:
        return Moments(self.levels**2, np.zeros(self.feature_count), 3 * self.levels**4)

    def make_sampler(self, z: Matrix) -> Sampler:
        to_errors = self.make_error_transform(z)

        def sample_errors(copy_count: int, rng: np.random.Generator) -> Matrix:
            return to_errors(rng.standard_normal((copy_count, len(z), self.latent_dimension)))

        return sample_errors

    def count_draws(self, copy_count: int) -> float:
        return min(copy_count, self.latent_dimension + 1)

    def sample_sums(
        self, z: Matrix, weights: Vector, copy_count: int, rng: np.random.Generator
    ) -> NoiseSums:
        """Return the sums, from an independent Bartlett factor for each row of `z`."""
        to_errors = self.make_error_transform(z)
        row_count, dimension = len(z), self.latent_dimension
        root_weights = np.sqrt(weights)[:, None]
        first_errors = to_errors(rng.standard_normal((row_count, dimension)))
        gram = compute_gram(first_errors * root_weights)
        # To bound memory, each iteration samples only row `index` of every Bartlett factor.
        for index in range(min(copy_count - 1, dimension)):
            raise_if_cancelled()
            normals = np.zeros((row_count, dimension))
            normals[:, index] = np.sqrt(rng.chisquare(float(copy_count - 1 - index), row_count))
            normals[:, index + 1 :] = rng.standard_normal((row_count, dimension - index - 1))
            normals *= root_weights
            gram += compute_gram(to_errors(normals))
        return first_errors * np.sqrt(copy_count), gram


def sample_bartlett_factor(df: int, dimension: int, rng: np.random.Generator) -> Matrix:
    """Return an upper trapezoidal T with `dimension` columns, where T'T is standard Wishart.

    That is the distribution of the Gram matrix of `df` standard normal rows.
    """
    row_count = min(df, dimension)
    factor = np.triu(rng.standard_normal((row_count, dimension)), 1)
    diagonal = np.arange(row_count)
    factor[diagonal, diagonal] = np.sqrt(rng.chisquare(float(df) - diagonal))
    return factor
