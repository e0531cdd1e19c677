"""Array type aliases, and functions that accept both dense and sparse matrices."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from scipy import sparse

Vector = NDArray[np.floating[Any]]
Matrix = NDArray[np.floating[Any]]
Mask = NDArray[np.bool_]
Indices = NDArray[np.integer[Any]]
# A dataclass evaluates its annotations, which would import scipy, but not these aliases.
type CsrMatrix = sparse.csr_array
type CscMatrix = sparse.csc_array


def is_sparse(x: Any) -> bool:
    """Return whether `x` is a scipy sparse matrix. This package uses only the CSR format."""
    return not isinstance(x, np.ndarray) and bool(sparse.issparse(x))  # That may import scipy.
