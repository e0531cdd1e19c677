"""The coordinates of rows along the components of a RegularizationPath.

For the SVD X = U diag(d) V', a row's coordinates are its row of U = X V / d. Leave-one-out
cross-validation requires the columns of U to be orthonormal over all rows.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from noiseridge.core.data.dataset import Dataset, Rows
from noiseridge.core.data.factor import undo_reflection
from noiseridge.core.linear.path import RegularizationPath
from noiseridge.core.numerics import lapack
from noiseridge.core.numerics.arrays import Matrix, Vector
from noiseridge.core.numerics.linalg import compute_column_norms, sum_tuples

# The leave-one-out error grows as the squared condition number, so up to this, six digits remain.
_MAX_CONDITION_NUMBER = 1e5
# A component with a smaller Cholesky pivot is all rounding error, and rescaling it would not help.
_MIN_PIVOT = 0.01
_MAX_CHUNK_ROW_COUNT = 1024


@dataclass(frozen=True)
class Components:
    """An orthonormal basis for the fitted values of `path`.

    Attributes:
        projections: U'y, with shape (rank, target_count).
        condition_numbers: The factor by which each component amplifies rounding error.
        orthonormalizer: The matrix that maps [1, X V / d] to orthonormal columns, or None if
            X V / d is orthonormal to sufficient precision.
        row_coordinates: The coordinates of all rows, with shape (rank, row_count), or None if
            each pass computes them.
    """

    path: RegularizationPath
    projections: Matrix
    condition_numbers: Vector
    orthonormalizer: Matrix | None = None
    row_coordinates: Matrix | None = None

    @staticmethod
    def from_path(path: RegularizationPath, dataset: Dataset) -> Components:
        """Return the components, reorthonormalized over `dataset` if they are ill-conditioned."""
        if path.design.summary.is_reflected and not path.residual_df:
            return Components._from_left_vectors(path, dataset)
        magnitudes = np.abs(path.spectrum.directions.T * compute_column_norms(path.design.matrix))
        condition_numbers = magnitudes.max(axis=1, initial=0)
        components = Components(path, path.spectrum.projections, condition_numbers)
        if (condition_numbers <= _MAX_CONDITION_NUMBER).all():
            return components
        return components._make_orthonormal(dataset)

    @staticmethod
    def _from_left_vectors(path: RegularizationPath, dataset: Dataset) -> Components:
        """Return the components of wide data, without any product with its features."""
        design, spectrum = path.design, path.spectrum
        (rows,) = dataset.iter_chunks(design.row_count)
        root_weights = np.sqrt(design.normalize_weights(rows))
        # With an intercept, the design omits the first row of the factor, which has the means.
        data_vectors = spectrum.left_vectors[: len(design.matrix) - path.ridge_row_count]
        reflected = np.pad(data_vectors, ((design.intercept_count, 0), (0, 0)))
        coordinates = undo_reflection(reflected, root_weights).T / root_weights
        condition_numbers = np.ones(spectrum.rank)
        return Components(path, spectrum.projections, condition_numbers, None, coordinates)

    def map_rows[Result](
        self, dataset: Dataset, function: Callable[[Rows, Matrix], Result]
    ) -> Iterator[Result]:
        """Yield `function(rows, coordinates)` for each chunk of the training rows.

        The coordinates have shape (rank, row_count).
        """
        if (coordinates := self.row_coordinates) is not None:
            return (function(rows, coordinates) for rows in dataset.iter_chunks(dataset.row_count))
        design = self.path.design
        project_rows = design.make_row_projector(self.path.spectrum.directions)

        def map_chunk(rows: Rows) -> Result:
            u = self._apply_orthonormalizer(project_rows(rows).T, intercept_value=1)
            return function(rows, u)

        # Every pass has the same chunks, so that a row has the same rounding error in each.
        return dataset.map_rows(map_chunk, min(design.chunk_row_count, _MAX_CHUNK_ROW_COUNT))

    def project_ridge_rows(self) -> Matrix:
        """Return the coordinates of the augmented rows that represent a fixed ridge penalty."""
        left_vectors = self.path.spectrum.left_vectors
        u = left_vectors[len(left_vectors) - self.path.ridge_row_count :].T
        return self._apply_orthonormalizer(u, intercept_value=0)

    def _apply_orthonormalizer(self, u: Matrix, intercept_value: float) -> Matrix:
        if self.orthonormalizer is None:
            return u
        coordinates: Matrix = self.orthonormalizer.T @ self._insert_intercept(u, intercept_value)
        return coordinates

    def _insert_intercept(self, u: Matrix, intercept_value: float) -> Matrix:
        """Return `u` with a first row of `intercept_value`, if the design has an intercept."""
        intercept_rows = np.full((self.path.design.intercept_count, u.shape[1]), intercept_value)
        return np.vstack([intercept_rows, u])

    def _make_orthonormal(self, dataset: Dataset) -> Components:
        """Return the components after Cholesky QR, or unchanged if that fails.

        Each component is modified only by those before it. One with a small singular value keeps
        its rounding error, but as a backward error, which has little effect on a penalized fit.
        """
        design = self.path.design

        def compute_cross_products(rows: Rows, coordinates: Matrix) -> tuple[Matrix, Matrix]:
            u = self._insert_intercept(coordinates, intercept_value=1)
            weighted_u = u * design.normalize_weights(rows)
            return weighted_u @ u.T, weighted_u @ design.center_targets(rows)

        ridge_u = self._insert_intercept(self.project_ridge_rows(), intercept_value=0)
        gram, target_products = sum_tuples(self.map_rows(dataset, compute_cross_products))
        upper = lapack.factorize_cholesky(gram + ridge_u @ ridge_u.T)
        if upper is None or np.diag(upper).min() < _MIN_PIVOT:
            return self
        orthonormalizer = lapack.invert_upper(upper)[:, design.intercept_count :]
        projections = orthonormalizer.T @ target_products
        return replace(self, projections=projections, orthonormalizer=orthonormalizer)
