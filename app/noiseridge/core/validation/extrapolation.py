"""The validation rows that are extrapolations for their fit, and when a selection ignores them.

One mistyped value can have a larger error than all other rows together. The minimum of the total
is then at full shrinkage, which is useless for every other row.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from noiseridge.core.data.design import Design
from noiseridge.core.data.matrix import FeatureMatrix
from noiseridge.core.data.scaling import ScaledFeatures
from noiseridge.core.data.summary import Summary
from noiseridge.core.data.typical_range import TypicalRange
from noiseridge.core.numerics.arrays import Mask, Vector
from noiseridge.core.numerics.linalg import compute_column_norms

# More extrapolations than this fraction of the rows are part of the distribution, as in a trend.
_MAX_IGNORED_ROW_FRACTION = 0.1
# Heavy tails recur in new rows, so they may cost the other rows this ratio of their lowest error.
_MAX_TOLERATED_ERROR_RATIO = 1.05


@dataclass(frozen=True)
class Extrapolations:
    """The number of validation rows outside their fit's `TypicalRange`, and their features."""

    row_count: int = 0
    feature_indices: frozenset[int] = frozenset()

    @staticmethod
    def from_parts(parts: Iterable[Extrapolations]) -> Extrapolations:
        """Return the total of `parts`, which describe different rows."""
        parts = list(parts)
        return Extrapolations(
            sum(part.row_count for part in parts),
            frozenset().union(*(part.feature_indices for part in parts)),
        )

    def can_be_ignored(self, total_row_count: int) -> bool:
        """Return whether there are some extrapolations, and few among `total_row_count` rows."""
        return 0 < self.row_count <= _MAX_IGNORED_ROW_FRACTION * total_row_count


def find_extrapolations(training: ScaledFeatures, x: FeatureMatrix) -> tuple[Mask, Extrapolations]:
    """Return the mask and the total of the rows of `x` that are distant from the `training` rows.

    A feature without a coefficient causes no extrapolation.
    """
    means = training.means * training.scales + training.centers
    standard_deviations = np.sqrt(training.variances) * training.scales
    dense_range = TypicalRange.from_statistics(means, standard_deviations, is_sparse=False)
    rows, columns = np.nonzero(dense_range.select_features(x.is_dense).is_distant(x.numbers))
    features = np.flatnonzero(x.is_dense)[columns]
    if not x.is_dense.all():
        sparse_range = TypicalRange.from_statistics(means, standard_deviations, is_sparse=True)
        entries = x.to_sparse().tocoo()
        is_distant = sparse_range.select_features(entries.col).is_distant(entries.data)
        rows = np.r_[rows, entries.row[is_distant]]
        features = np.r_[features, entries.col[is_distant]]
    is_active = training.active[features]
    row_mask = np.zeros(x.shape[0], bool)
    row_mask[rows[is_active]] = True
    return row_mask, Extrapolations(int(row_mask.sum()), frozenset(features[is_active].tolist()))


def has_dominant_deviation(training: Design, validation: Summary) -> bool:
    """Return whether `validation` has a larger sum of squares than `training` in some feature.

    Only then is it worth reading its rows. Indicators are exempt, since a rare level can have most
    of its rows in one fold.
    """
    features, weight = validation.feature_slice, validation.total_weight
    means = validation.means[features]
    variances = compute_column_norms(validation.centered_factor[:, features]) ** 2 / weight
    deviations = variances + (means - training.summary.means[features]) ** 2
    training_sums = training.summary.total_weight * training.variances * training.scales**2
    is_indicator = np.isclose(variances + means**2, means, atol=0)
    return bool((training.active & ~is_indicator & (weight * deviations > training_sums)).any())


def is_selection_distorted(selected_errors: Vector, attainable_errors: Vector) -> Mask:
    """Return, for each target, whether the extrapolations must not take part in the selection.

    Both arguments are errors of the other rows: `selected_errors` at the level that all rows
    select, and `attainable_errors` at the level that those rows select.
    """
    return selected_errors > _MAX_TOLERATED_ERROR_RATIO * attainable_errors
