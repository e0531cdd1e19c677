"""Column scales for features that are not standardized, such as sparse ones.

A ridge penalty shrinks a feature of small magnitude more than one of large magnitude. If their
magnitudes differ by orders, no single lambda suits both.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from noiseridge.core.data.dataset import Rows
from noiseridge.core.numerics.arrays import Vector, compute_squares, is_sparse

# Up to this ratio, magnitudes may be deliberate feature weights, as in word counts or TF-IDF.
_MAX_MAGNITUDE_RATIO = 1e3
# A column within this factor of the median magnitude keeps the scale 1.
_MAX_TYPICAL_RATIO = 10
# A column with fewer nonzeros may have a small magnitude by chance.
_MIN_NONZERO_COUNT = 5


def compute_equalizing_scales(x: Any) -> Vector | None:
    """Return the divisors that bring atypical columns of `x` to the median magnitude.

    A column's magnitude is the root mean square of its nonzeros. The result has shape
    (feature_count,), and is None if the magnitudes are already similar.
    """
    nonzero_counts = _count_nonzeros(x)
    magnitudes = np.sqrt(compute_squares(x).sum(axis=0) / np.maximum(nonzero_counts, 1))
    reliable = magnitudes[nonzero_counts >= _MIN_NONZERO_COUNT]
    if not len(reliable) or reliable.max() <= _MAX_MAGNITUDE_RATIO * reliable.min():
        return None
    ratios = magnitudes / np.median(reliable)
    is_typical = (ratios >= 1 / _MAX_TYPICAL_RATIO) & (ratios <= _MAX_TYPICAL_RATIO)
    scales: Vector = np.where(is_typical | (ratios == 0), 1, ratios)
    return scales


def divide_columns(rows: Rows, scales: Vector) -> Rows:
    """Return the dense or CSR `rows` with each feature divided by its entry of `scales`."""
    if not is_sparse(rows.x):
        return replace(rows, x=rows.x / scales)
    x = rows.x.copy()
    x.data = x.data / scales[x.indices]
    return replace(rows, x=x)


def _count_nonzeros(x: Any) -> Any:
    """Return the number of nonzeros in each column of the dense or CSR matrix `x`."""
    if is_sparse(x):
        # scipy's comparison operators would sort the indices of `x` in place.
        return np.bincount(x.indices[x.data != 0], minlength=x.shape[1])
    return np.count_nonzero(x, axis=0)
