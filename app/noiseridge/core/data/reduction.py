"""The single pass that reduces a Dataset to a summary of each fold and of the held-out rows."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from noiseridge.core.costs import raise_if_cancelled
from noiseridge.core.data.dataset import Block, Dataset
from noiseridge.core.data.summary import (
    Summary,
    SummaryAccumulator,
    merge_summaries,
    summarize_rows,
)
from noiseridge.core.errors import ColumnOutOfRangeError
from noiseridge.core.numerics.arrays import Indices, Mask, Vector
from noiseridge.core.numerics.linalg import compute_column_norms
from noiseridge.core.numerics.rounding import ARITHMETIC_ROUNDING

# Fourth powers of the data must stay within the range of float64.
MAX_MAGNITUDE = 1e60
_MIN_MAGNITUDE = 1 / MAX_MAGNITUDE


@dataclass(frozen=True)
class Reduction:
    """The summaries of the nonempty folds, by fold index, and of the held-out rows.

    Without cross-validation, all training rows are in fold 0.
    """

    folds: Mapping[int, Summary]
    held_out: Summary | None = None

    @cached_property
    def training(self) -> Summary:
        """The training summary covers the rows of all folds."""
        return merge_summaries(list(self.folds.values()))


def reduce_dataset(dataset: Dataset, fold_indices: Indices | None = None) -> Reduction:
    """Return the reduction of `dataset`.

    `fold_indices` has the fold of each group or, if there are no groups, of each training row.
    """
    return merge_reductions(
        dataset.map_blocks(partial(reduce_block, dataset.one_hot_slices, fold_indices))
    )


def reduce_block(
    one_hot_slices: Sequence[slice], fold_indices: Indices | None, block: Block
) -> Reduction:
    """Return the reduction of `block`. `fold_indices` covers the whole dataset."""
    rows = block.training
    held_out = summarize_rows(block.held_out) if len(block.held_out) else None
    if len(rows) == 0:
        return Reduction({}, held_out)
    if fold_indices is None:
        return Reduction({0: summarize_rows(rows, one_hot_slices)}, held_out)
    row_folds = block.get_row_folds(fold_indices)
    order = np.argsort(row_folds, kind="stable")
    folds, fold_starts = np.unique(row_folds[order], return_index=True)
    summaries = {
        fold: summarize_rows(rows[row_indices], one_hot_slices)
        for fold, row_indices in zip(folds.tolist(), np.split(order, fold_starts[1:]), strict=False)
    }
    return Reduction(summaries, held_out)


def merge_reductions(reductions: Iterable[Reduction]) -> Reduction:
    """Return the reduction of all rows in `reductions`, merged in order and in bounded memory."""
    accumulators: dict[int, SummaryAccumulator] = defaultdict(SummaryAccumulator)
    held_out = SummaryAccumulator()
    for reduction in reductions:
        raise_if_cancelled()
        for fold, summary in reduction.folds.items():
            accumulators[fold].add_summary(summary)
        held_out.add_summary(reduction.held_out)
    folds = {
        fold: merged
        for fold in sorted(accumulators)
        if (merged := accumulators[fold].get_summary()) is not None
    }
    return Reduction(folds, held_out.get_summary())


def check_range(summary: Summary) -> None:
    """Raise ColumnOutOfRangeError if a column of `summary` is too large or too small."""
    columns = summary.factor[:, 1:]
    with np.errstate(all="ignore"):
        magnitudes = np.hypot(summary.shift, compute_column_norms(columns) / summary.factor[0, 0])
    # A norm cannot identify an all-zero column, because it can underflow.
    check_magnitudes(magnitudes, is_nonzero=(summary.shift != 0) | columns.any(axis=0))


def check_magnitudes(magnitudes: Vector, is_nonzero: Mask) -> None:
    """Raise ColumnOutOfRangeError if a nonzero column's magnitude is outside [1e-60, 1e60]."""
    is_too_small = is_nonzero & (magnitudes < _MIN_MAGNITUDE)
    is_invalid = is_too_small | ~(magnitudes <= MAX_MAGNITUDE)  # The negation includes NaN.
    if is_invalid.any():
        column_index = int(np.argmax(is_invalid))
        raise ColumnOutOfRangeError(column_index, too_small=bool(is_too_small[column_index]))


def is_invalid_weight(weights: Vector) -> Mask:
    """Return a mask of the weights that are neither 0 nor within [1e-60, 1e60]."""
    is_invalid: Mask = (weights != 0) & ((weights < _MIN_MAGNITUDE) | (weights > MAX_MAGNITUDE))
    return is_invalid


def insert_reference_level(summary: Summary, indicator_slice: slice) -> Summary:
    """Return `summary` with the indicator of a reference level inserted before `indicator_slice`.

    The new feature is 1 minus the sum of the indicators in `indicator_slice`.
    """
    shift = 1 - summary.shift[indicator_slice].sum()
    indicators = summary.factor[:, 1:][:, indicator_slice]
    column = -indicators.sum(axis=1)
    if np.linalg.norm(column[1:]) <= ARITHMETIC_ROUNDING * np.linalg.norm(indicators):
        # The variation is rounding error: either all rows or no rows have the reference level.
        shift = np.round(shift + column[0] / summary.factor[0, 0])
        column = 0 * column
    return replace(
        summary,
        shift=np.insert(summary.shift, indicator_slice.start, shift),
        factor=np.insert(summary.factor, indicator_slice.start + 1, column, axis=1),
    )


def drop_feature(summary: Summary, feature_index: int) -> Summary:
    """Return `summary` without the feature at `feature_index`."""
    shift = np.delete(summary.shift, feature_index)
    factor = np.delete(summary.factor, feature_index + 1, axis=1)
    return replace(summary, shift=shift, factor=factor)
