"""Column scales for features that are not standardized, such as sparse ones.

A ridge penalty shrinks a feature of small magnitude more than one of large magnitude. If their
magnitudes differ by orders, no single lambda suits both.
"""

import numpy as np

from noiseridge.core.data.matrix import FeatureMatrix
from noiseridge.core.numerics.arrays import Vector

# Up to this ratio, magnitudes may be deliberate feature weights, as in word counts or TF-IDF.
_MAX_MAGNITUDE_RATIO = 1e3
# A column within this factor of the median magnitude keeps the scale 1.
_MAX_TYPICAL_RATIO = 10
# A column with fewer nonzeros may have a small magnitude by chance.
_MIN_NONZERO_COUNT = 5


def compute_equalizing_scales(x: FeatureMatrix) -> Vector | None:
    """Return the divisors that bring atypical columns of `x` to the median magnitude.

    A column's magnitude is the root mean square of its nonzeros. The result has shape
    (feature_count,), and is None if the magnitudes are already similar.
    """
    ones = np.ones(x.shape[0])
    nonzero_counts = ones @ x.map_elements(lambda values: 1.0 * (values != 0))
    magnitudes = np.sqrt(ones @ x.map_elements(np.square) / np.maximum(nonzero_counts, 1))
    reliable = magnitudes[nonzero_counts >= _MIN_NONZERO_COUNT]
    if not len(reliable) or reliable.max() <= _MAX_MAGNITUDE_RATIO * reliable.min():
        return None
    ratios = magnitudes / np.median(reliable)
    is_typical = (ratios >= 1 / _MAX_TYPICAL_RATIO) & (ratios <= _MAX_TYPICAL_RATIO)
    scales: Vector = np.where(is_typical | (ratios == 0), 1, ratios)
    return scales
