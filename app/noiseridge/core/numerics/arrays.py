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
