"""The elements of a chunk of rows on which a noise acts.

A multiplicative noise leaves zeros unchanged. Coded rows then have one element for each column of
their table, and their copies cost no more than that.
"""

from collections.abc import Iterator

import numpy as np

from noiseridge.core.costs import raise_if_cancelled
from noiseridge.core.data.matrix import DenseMatrix, FeatureMatrix
from noiseridge.core.noise.base import Moments, Noise
from noiseridge.core.numerics.arrays import Indices, Matrix, Vector
from noiseridge.core.numerics.linalg import compute_gram
from noiseridge.core.numerics.parallel import split_range

# Smaller batches would spend most of their time passing the GIL between threads.
_BATCH_ELEMENT_COUNT = 2**17


def preserves_zeros(noise: Noise, x: FeatureMatrix, center: Vector) -> bool:
    """Return whether `x` omits zeros that are still zero in `x` + `center` under `noise`."""
    changes_zeros = (center != 0) | noise.compute_variance().constant.diagonal.any()
    return not (x.is_dense.all() or changes_zeros[~x.is_dense].any())


class NoisyElements:
    """The `regressors` of some rows, and `z`, which adds the center and receives the noise.

    Both have shape (row_count, row_length), to which `feature_indices` broadcasts. The `values` of
    a method have that shape too, after any leading axes for the copies.
    """

    def __init__(self, x: FeatureMatrix, center: Vector, noise: Noise) -> None:
        self._is_dense = not preserves_zeros(noise, x, center)
        if self._is_dense:
            self.feature_indices: Indices = np.arange(len(center))[None]
            self.regressors: Matrix = np.ascontiguousarray(x.to_dense())
            self.z = self.regressors + center
            x = DenseMatrix(self.regressors)
        else:
            indices, values = x.to_padded()
            self.feature_indices, self.regressors = indices.T, values.T
            self.z = x.shift_columns(-center).to_padded()[1].T
            # To the noise, all elements are the features of one long row.
            noise = noise.select_features(self.feature_indices.ravel())
        self._matrix, self._noise = x, noise

    def compute_moments(self) -> Moments:
        """Return the moments of the errors, which broadcast to the shape of `z`."""
        moments = self._noise.propagate_moments(self._noise_rows, None)
        return Moments(*(moment.reshape(-1, self.z.shape[1]) for moment in moments))

    def iter_errors(self, copy_count: int, rng: np.random.Generator) -> Iterator[Matrix]:
        """Yield the errors of `copy_count` copies in batches."""
        sampler = self._noise.make_sampler(self._noise_rows)
        for batch in split_range(copy_count, _BATCH_ELEMENT_COUNT // max(self.z.size, 1)):
            raise_if_cancelled()
            yield sampler(batch.stop - batch.start, rng).reshape(-1, *self.z.shape)

    def to_matrix(self, values: Matrix) -> FeatureMatrix:
        """Return the matrix of `values`, with the rows of each copy below those of the last."""
        stacked = values.reshape(-1, self.z.shape[1])
        indices = np.tile(self.feature_indices, (len(stacked) // len(self.z), 1))
        return self._matrix.from_padded(indices.T, stacked.T)

    def multiply(self, values: Matrix, coefficients: Vector) -> Matrix:
        """Return the product of each row of `values` with the `coefficients` of its features."""
        return (self.to_matrix(values) @ coefficients).reshape(values.shape[:-1])

    def compute_gram(self, values: Matrix) -> Matrix:
        """Return the Gram matrix of `values`, whose rows may start with the intercept's entry."""
        stacked = values.reshape(-1, values.shape[-1])
        if self._is_dense:
            return compute_gram(stacked)
        intercepts, elements = np.hsplit(stacked, [-self.z.shape[1]])
        matrix = self.to_matrix(elements)
        gram = matrix.compute_gram(np.ones(len(stacked)))[1:, 1:]
        cross = intercepts.T @ matrix
        return np.block([[intercepts.T @ intercepts, cross], [cross.T, gram]])

    def sum_rows(self, values: Matrix) -> Vector:
        """Return each feature's sum of one copy of `values`, which are as in `compute_gram`."""
        intercepts, elements = np.hsplit(values, [-self.z.shape[1]])
        return np.hstack([intercepts.sum(axis=0), np.ones(len(values)) @ self.to_matrix(elements)])

    @property
    def _noise_rows(self) -> Matrix:
        return self.z.reshape(-1, self._noise.feature_count)
