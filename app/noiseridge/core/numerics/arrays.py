"""Array type aliases, and functions that accept both dense and sparse matrices."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Vector = NDArray[np.floating[Any]]
Matrix = NDArray[np.floating[Any]]
Mask = NDArray[np.bool_]
Indices = NDArray[np.integer[Any]]


def is_sparse(x: Any) -> bool:
    """Return whether `x` is a scipy sparse matrix. This package uses only the CSR format."""
    return bool(sparse.issparse(x))


def compute_squares(x: Any) -> Any:
    """Return the elementwise square of the dense or CSR matrix `x`."""
    if is_sparse(x):
        # scipy's `power` would sort the indices of `x` in place.
        return sparse.csr_array((x.data**2, x.indices, x.indptr), x.shape)
    return x**2
