"""Leave-one-out refits of the rows that dominate the scale of a feature.

The leave-one-out formula keeps the scaling of all rows. A dominant row inflates its feature's
scale, and with it the penalty, so the formula would hide the error that a new such row causes.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from noiseridge.core.costs import raise_if_cancelled
from noiseridge.core.data.dataset import Dataset, Rows
from noiseridge.core.data.design import Design
from noiseridge.core.data.reduction import reduce_dataset
from noiseridge.core.data.summary import Summary, merge_summaries, summarize_rows
from noiseridge.core.linear.path import RegularizationPath
from noiseridge.core.numerics.arrays import Mask
from noiseridge.core.numerics.rounding import TIE_TOLERANCE
from noiseridge.core.validation.refits import FoldFit

# Rows share refits if one for each would exceed this many multiplications, about a second. They
# share at least 5, and at most 1,000, whose fixed overhead takes as long.
_MAX_REFIT_MULTIPLICATIONS = 3e9


@dataclass(frozen=True)
class DominantRowRefitter:
    """The detection and the refits of the rows that hold over half of a feature's sum of squares.

    `design` has the scaling of all rows of `dataset`. `build_path` takes the summary of a refit's
    training rows, and a multiplier of its penalty.
    """

    design: Design
    dataset: Dataset
    build_path: Callable[[Summary, float], RegularizationPath]

    def find_dominant_rows(self, rows: Rows) -> Mask:
        """Return the mask of the dominant rows among `rows`."""
        if not len(rows):
            return np.zeros(0, bool)
        design, weights = self.design, self.design.normalize_weights(rows)[:, None]
        is_scaled, centers = design.active & design.is_centered, design.centers
        sums = np.where(is_scaled, design.row_count * design.variances * design.scales**2, np.inf)
        max_squares = np.square(rows.x.compute_ranges() - centers).max(axis=0)
        candidates = weights.max() * max_squares / sums > 0.5 + TIE_TOLERANCE
        if not candidates.any():
            return np.zeros(len(rows), bool)
        x = rows.x.select_features(candidates).to_dense()
        fractions = weights * (x - centers[candidates]) ** 2 / sums[candidates]
        fractions -= TIE_TOLERANCE
        # Without its only 1 or its only 0, an indicator is constant and has no scale.
        is_indicator = np.isin(x, (0, 1)) & (np.abs(centers[candidates] - 0.5) < 0.5)
        max_fractions = 1 - weights / design.row_count - 2 * TIE_TOLERANCE
        is_only_row = is_indicator & (fractions > max_fractions)
        return np.any((fractions > 0.5) & ~is_only_row, axis=1)

    def refit_rows(self, dominant: Rows, is_scored: Mask) -> list[tuple[FoldFit, Rows]]:
        """Return fits, each with the rows that it omits: those of `dominant` that are scored.

        `dominant` has all dominant rows of the dataset.
        """
        design, matrix = self.design, self.design.matrix
        others = self.dataset.filter_rows(lambda rows: ~self.find_dominant_rows(rows))
        other_summaries = list(reduce_dataset(others).folds.values())
        affordable_count = _MAX_REFIT_MULTIPLICATIONS / (matrix.size * min(matrix.shape) + 1)
        batches = np.cumsum(is_scored) % int(np.clip(affordable_count, 5, 1000))
        refits = []
        for batch in np.unique(batches[is_scored]):
            raise_if_cancelled()
            is_omitted = is_scored & (batches == batch)
            omitted, kept = dominant[is_omitted], dominant[~is_omitted]
            kept_summaries = [summarize_rows(kept)] if len(kept) else []
            summary = merge_summaries([*other_summaries, *kept_summaries])
            # As in the leave-one-out formula, alpha and not lambda is that of all rows.
            path = self.build_path(summary, design.summary.total_weight / summary.total_weight)
            refits.append((FoldFit.from_rows(path, omitted), omitted))
        return refits
