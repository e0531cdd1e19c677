"""K-fold cross-validation of rows whose weights count observations, trials or units of exposure.

Each row is replaced by one part for each fold, as if its single observations had been assigned to
folds at random. A fit to all parts equals the fit to the rows, at the same lambda.
"""

from dataclasses import dataclass, replace

import numpy as np

from noiseridge.core.data.dataset import Block, Dataset, Rows
from noiseridge.core.numerics.arrays import Indices, Matrix, Vector
from noiseridge.core.validation.folds import FoldAssignment


@dataclass(frozen=True)
class CountSplit:
    """The parts of the training rows, in row order.

    Each part has the features of the row at `row_indices`, its own `y` and `weights`, and its
    fold in `assignment`.
    """

    row_indices: Indices
    y: Matrix
    weights: Vector
    assignment: FoldAssignment

    def split_rows(self, rows: Rows) -> Rows:
        """Return the parts of `rows`, which are all the training rows."""
        return Rows(rows.x[self.row_indices], self.y, self.weights, indices=self.row_indices)

    def split_dataset(self, dataset: Dataset) -> Dataset:
        """Return a dataset of the parts, which splits each block of `dataset` on loading."""

        def split_block(block: Block) -> Block:
            offset = block.training_offset
            start, stop = np.searchsorted(self.row_indices, [offset, offset + len(block.training)])
            indices = self.row_indices[start:stop]
            # Each part is a group of its own, by which its fold is looked up.
            x, groups = block.training.x[indices - offset], np.arange(start, stop)
            parts = Rows(x, self.y[start:stop], self.weights[start:stop], groups, indices)
            return replace(block, training=parts, training_offset=int(start))

        return replace(dataset.transform_blocks(split_block), row_count=len(self.y))


def load_targets(dataset: Dataset) -> tuple[Matrix, Vector]:
    """Return the targets and the weights of the training rows, which must have weights."""
    # A view would keep its block's features in memory.
    columns = dataset.collect_rows(lambda rows: np.column_stack([rows.y, rows.get_weights()]))
    return columns[:, :-1], columns[:, -1]


def is_proportion_or_rate(y: Matrix, family_name: str) -> bool:
    """Return whether `y` is a mean over trials or exposure, and not each observation's outcome."""
    return family_name != "gaussian" and bool((y % 1).any())


def split_counts(
    y: Matrix, counts: Vector, family_name: str, row_folds: Indices, fold_count: int, seed: int
) -> CountSplit:
    """Return the parts of the rows that have the targets `y` and the weights `counts`.

    The first observation of each row goes to its entry of `row_folds`, so that counts of 1 give
    those folds. A proportion or a rate must be the only target.
    """
    rng = np.random.default_rng(seed)

    def draw_parts(totals: Vector) -> Matrix:
        # A fractional or a huge total is drawn as a whole number of equal shares.
        draw_counts = np.clip(np.round(totals), 1, 1 / np.finfo(float).eps).astype(np.int64)
        parts = rng.multinomial(draw_counts - 1, np.full(fold_count, 1 / fold_count))
        parts[np.arange(len(parts)), row_folds] += 1
        scaled_parts: Matrix = parts * (totals / draw_counts)[:, None]
        return scaled_parts

    events = None
    if not is_proportion_or_rate(y, family_name):
        weights = draw_parts(counts)
    elif family_name == "binomial":
        events = draw_parts(counts * y[:, 0])
        weights = events + draw_parts(counts * (1 - y[:, 0]))
    else:
        events = draw_parts(counts * y[:, 0])
        weights = np.outer(counts, np.full(fold_count, 1 / fold_count))
    parts = row_indices, folds = np.nonzero(weights)
    part_y = y[row_indices] if events is None else (events[parts] / weights[parts])[:, None]
    _, nonempty_folds = np.unique(folds, return_inverse=True)
    assignment = FoldAssignment(nonempty_folds.astype(np.int16), forward=False)
    return CountSplit(row_indices, part_y, weights[parts], assignment)
