"""The range of each feature within which a prediction is not an extrapolation."""

from dataclasses import dataclass

import numpy as np

from noiseridge.core.numerics.arrays import CsrMatrix, Indices, Mask, Matrix, Vector

# A value is atypical if it is more than this many standard deviations from the training mean.
MAX_STANDARD_DEVIATIONS = 10
# This covers the rounding of a mean or a variance, and of a constant that is stored as float32.
_RELATIVE_TOLERANCE = 1e-7
_MAX_FLOAT = np.finfo(float).max


@dataclass(frozen=True)
class TypicalRange:
    """The finite `lower` and `upper` bounds of each feature, with shape (feature_count,)."""

    lower: Vector
    upper: Vector

    @staticmethod
    @np.errstate(all="ignore")
    def from_statistics(
        means: Vector, standard_deviations: Vector, for_sparse_rows: bool
    ) -> TypicalRange:
        """Return the range of the values that dense or sparse rows store.

        A feature that is rarely nonzero has a small standard deviation, by which its own training
        values would be atypical. So 0 and 1 are typical of a binary feature, and a sparse entry is
        compared with E[x²] / E[x], which estimates the size of the nonzero values.
        """
        mean_squares = standard_deviations**2 + means**2
        scales = standard_deviations
        if for_sparse_rows:
            scales = np.where(means == 0, np.inf, np.fmax(scales, mean_squares / np.abs(means)))
        margins = MAX_STANDARD_DEVIATIONS * scales + _RELATIVE_TOLERANCE * np.abs(means)
        is_binary = np.abs(mean_squares - means) <= _RELATIVE_TOLERANCE * means
        return TypicalRange(
            np.clip(means - margins, -_MAX_FLOAT, np.where(is_binary, 0, _MAX_FLOAT)),
            np.clip(means + margins, np.where(is_binary, 1, -_MAX_FLOAT), _MAX_FLOAT),
        )

    def select_features(self, features: Mask) -> TypicalRange:
        return TypicalRange(self.lower[features], self.upper[features])

    def find_atypical_cells(self, x: Matrix | CsrMatrix) -> tuple[Indices, Indices, Vector]:
        """Return the rows, features and values of the cells of `x` that are out of range or NaN.

        `x` is dense or CSR, and the cells are in the order of its rows.
        """
        if not isinstance(x, np.ndarray):
            is_typical = (x.data >= self.lower[x.indices]) & (x.data <= self.upper[x.indices])
            entries = np.flatnonzero(~is_typical)
            rows = np.searchsorted(x.indptr, entries, side="right") - 1
            return rows, x.indices[entries], x.data[entries]
        is_typical = x >= self.lower
        is_typical &= x <= self.upper
        cells = np.empty(0, int) if is_typical.all() else np.flatnonzero(~is_typical)
        rows, features = np.unravel_index(cells, x.shape) if len(cells) else (cells, cells)
        return rows, features, x[rows, features]
