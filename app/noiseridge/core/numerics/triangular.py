"""Parallel Cholesky factorization and triangular inversion.

The tiles depend only on the matrix size, so the results do not depend on the thread count.
"""

from functools import partial

import numpy as np

from noiseridge.core.numerics import lapack
from noiseridge.core.numerics.arrays import Matrix, Vector
from noiseridge.core.numerics.parallel import map_in_parallel, split_range

_TILE_SIZE = 256
_MAX_SERIAL_SIZE = 4 * _TILE_SIZE


def factorize_cholesky(symmetric: Matrix, diagonal: Vector | float = 0.0) -> Matrix | None:
    """Return upper R with R'R = `symmetric` + diag(`diagonal`).

    Return None if that sum is not positive definite.
    """
    size = len(symmetric)
    if size <= _MAX_SERIAL_SIZE:
        return lapack.factorize_cholesky(symmetric, diagonal)
    diagonal = np.broadcast_to(diagonal, size)
    upper = np.zeros(symmetric.shape)

    def compute_schur_complement(rows: slice, columns: slice) -> Matrix:
        finished_rows = upper[: rows.start]
        tile: Matrix = (
            symmetric[rows, columns] - finished_rows[:, rows].T @ finished_rows[:, columns]
        )
        return tile

    def fill_tile(diagonal_tile: Matrix, rows: slice, columns: slice) -> None:
        complement = compute_schur_complement(rows, columns)
        upper[rows, columns] = lapack.solve_upper(diagonal_tile, complement, transposed=True)

    tiles = split_range(size, _TILE_SIZE)
    for index, rows in enumerate(tiles):
        complement = compute_schur_complement(rows, rows)
        diagonal_tile = lapack.factorize_cholesky(complement, diagonal[rows])
        if diagonal_tile is None:
            return None
        upper[rows, rows] = diagonal_tile
        list(map_in_parallel(partial(fill_tile, diagonal_tile, rows), tiles[index + 1 :]))
    return upper


def invert_upper(upper: Matrix) -> Matrix:
    """Return the inverse of the upper triangular matrix `upper`."""
    upper = np.ascontiguousarray(upper, float)
    inverse = np.zeros(upper.shape)

    def fill_columns(columns: slice) -> None:
        identity_columns = np.eye(columns.stop, columns.stop - columns.start, -columns.start)
        inverse[: columns.stop, columns] = lapack.solve_upper(upper, identity_columns)

    # The last columns are the most expensive, so they are scheduled first.
    list(map_in_parallel(fill_columns, reversed(split_range(len(upper), _TILE_SIZE))))
    return inverse
