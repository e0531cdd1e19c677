"""A Dataset is a re-iterable source of row blocks, backed by arrays or by a file."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from noiseridge.core.data.matrix import DenseMatrix, FeatureMatrix
from noiseridge.core.numerics.arrays import Indices, Mask, Matrix, Vector
from noiseridge.core.numerics.linalg import BLOCK_ELEMENT_COUNT
from noiseridge.core.numerics.parallel import map_in_parallel, split_range

_CODED_BLOCK_ELEMENT_COUNT = 2**21  # 16 MiB of float64.
_LARGE_BLOCK_ELEMENT_COUNT = 2**23  # 64 MiB of float64.


@dataclass(frozen=True)
class Rows:
    """The features `x` (n, p), targets `y` (n, target_count), `weights` (n,) and `groups` (n,).

    `groups` holds each row's index into the sorted group labels. `indices` holds its index among
    the training rows, if they come from a SampledDataset.
    """

    x: FeatureMatrix
    y: Matrix
    weights: Vector | None = None
    groups: Indices | None = None
    indices: Indices | None = None

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, index: slice | Mask | Indices) -> Rows:
        fields = (None if field is None else field[index] for field in vars(self).values())
        return Rows(*fields)  # type: ignore[arg-type]

    def get_weights(self) -> Vector:
        """Return `weights`, or ones if there are none."""
        return np.ones(len(self)) if self.weights is None else self.weights

    def get_indices(self) -> Indices:
        assert self.indices is not None
        return self.indices

    @property
    def target(self) -> Vector:
        """The first target has shape (n,), and is the only one in a single-target fit."""
        return self.y[:, 0]

    def to_dense(self) -> Rows:
        """Return these rows with every feature stored densely."""
        return replace(self, x=DenseMatrix(self.x.to_dense()))

    @staticmethod
    def from_chunks(chunks: Sequence[Rows]) -> Rows:
        """Return the concatenation of one or more `chunks`."""
        if len(chunks) == 1:
            return chunks[0]
        xs, *others = zip(*(vars(chunk).values() for chunk in chunks), strict=True)
        fields = (None if parts[0] is None else np.concatenate(parts) for parts in others)
        return Rows(xs[0].append_rows(xs[1:]), *fields)  # type: ignore[arg-type]


@dataclass(frozen=True)
class Block:
    """Consecutive rows of the source, split into training rows and held-out rows.

    `training_mask` marks the source rows that are in `training`. `training_offset` is the number
    of training rows in all previous blocks.
    """

    training: Rows
    held_out: Rows
    training_mask: Mask
    training_offset: int = 0

    @staticmethod
    def from_masks(
        rows: Rows, training_mask: Mask, holdout_mask: Mask, training_offset: int = 0
    ) -> Block:
        """Return the block of `rows`, which is not copied if every row is a training row."""
        training = rows if training_mask.all() else rows[training_mask]
        held_out = rows[holdout_mask] if holdout_mask.any() else rows[:0]
        return Block(training, held_out, training_mask, training_offset)

    @staticmethod
    def from_chunks(blocks: Sequence[Block]) -> Block:
        """Return the concatenation of one or more consecutive `blocks`."""
        return Block(
            training=Rows.from_chunks([block.training for block in blocks]),
            held_out=Rows.from_chunks([block.held_out for block in blocks]),
            training_mask=np.concatenate([block.training_mask for block in blocks]),
            training_offset=blocks[0].training_offset,
        )

    def get_row_folds(self, fold_indices: Indices) -> Indices:
        """Return the fold of each training row, given that of each group or row of the dataset."""
        if self.training.groups is not None:
            return fold_indices[self.training.groups]
        return fold_indices[self.training_offset : self.training_offset + len(self.training)]


type BlockLoader = Callable[[], Block]


def compute_split_masks(
    usable: Mask, weights: Vector | None, holdout: Mask | None
) -> tuple[Mask, Mask]:
    """Return the training mask and the holdout mask.

    A row that is not `usable`, or has weight 0, is in neither.
    """
    if weights is not None:
        usable = usable & (weights > 0)
    holdout_mask = np.zeros(len(usable), bool) if holdout is None else usable & holdout
    return usable & ~holdout_mask, holdout_mask


def compute_block_row_count(column_count: int) -> int:
    """Return the maximum number of rows in a block that has `column_count` columns."""
    typical_count = BLOCK_ELEMENT_COUNT // (column_count + 2)
    # A block should cost more to reduce than its summary costs to merge, memory permitting.
    amortizing_count = min(16 * column_count, _LARGE_BLOCK_ELEMENT_COUNT // column_count)
    # A block must be tall for its summary to be smaller than the block itself.
    min_count = 4 * column_count
    return max(typical_count, amortizing_count, min_count)


def compute_coded_block_row_count(column_count: int) -> int:
    """Return the typical number of rows in a coded block that stores `column_count` columns."""
    return _CODED_BLOCK_ELEMENT_COUNT // column_count + 1


@dataclass(frozen=True)
class Dataset:
    """A source of blocks. `iter_loaders` yields one function per block, to run on any thread.

    `row_count` and `group_count` count the training rows and their groups, if any. Each of
    `one_hot_slices` selects features that sum to 1 in every training row. A row stores about
    `stored_column_count` elements for its features. If that is far below `feature_count`, only a
    chunk of a block may be made dense. `is_sparse` says that the input was a sparse matrix.
    """

    row_count: int
    feature_count: int
    stored_column_count: int
    target_count: int
    iter_loaders: Callable[[], Iterable[BlockLoader]]
    group_count: int = 0
    one_hot_slices: Sequence[slice] = ()
    is_sparse: bool = False

    @staticmethod
    def from_arrays(rows: Rows, holdout: Mask | None = None) -> Dataset:
        """Return a dataset of the in-memory `rows`, where `holdout` marks the held-out rows."""
        usable = np.ones(len(rows), bool)
        training_mask, holdout_mask = compute_split_masks(usable, rows.weights, holdout)
        feature_count, target_count = rows.x.shape[1], rows.y.shape[1]

        def load_block(row_slice: slice, training_offset: int) -> Block:
            chunk = rows if row_slice == slice(0, len(rows)) else rows[row_slice]
            return Block.from_masks(
                chunk, training_mask[row_slice], holdout_mask[row_slice], training_offset
            )

        def iter_loaders() -> Iterator[BlockLoader]:
            block_row_count = compute_block_row_count(feature_count + target_count - 1)
            training_offset = 0
            for row_slice in split_range(len(rows), block_row_count):
                yield partial(load_block, row_slice, training_offset)
                training_offset += int(np.count_nonzero(training_mask[row_slice]))

        group_count = 0
        if rows.groups is not None:
            group_count = int(rows.groups[training_mask].max(initial=-1)) + 1
        return Dataset(
            row_count=int(training_mask.sum()),
            feature_count=feature_count,
            stored_column_count=math.ceil(rows.x.size / max(len(rows), 1)),
            target_count=target_count,
            iter_loaders=iter_loaders,
            group_count=group_count,
            is_sparse=not isinstance(rows.x, DenseMatrix),
        )

    def transform_blocks(self, transform: Callable[[Block], Block]) -> Dataset:
        """Return a dataset with these same counts that applies `transform` on loading."""

        def load_transformed(load_block: BlockLoader) -> Block:
            return transform(load_block())

        return replace(
            self,
            iter_loaders=lambda: (partial(load_transformed, load) for load in self.iter_loaders()),
        )

    def transform_rows(self, transform: Callable[[Rows], Rows], feature_count: int) -> Dataset:
        """Return a dataset of `feature_count` features that applies `transform` on loading."""
        transformed = self.transform_blocks(
            lambda block: replace(
                block, training=transform(block.training), held_out=transform(block.held_out)
            )
        )
        return replace(transformed, feature_count=feature_count, one_hot_slices=())

    def filter_rows(self, select: Callable[[Rows], Mask]) -> Dataset:
        """Return a dataset of the rows that `select` marks, for a reduction without folds.

        Its row counts and offsets remain those of this dataset.
        """
        filtered = self.transform_rows(lambda rows: rows[select(rows)], self.feature_count)
        return replace(filtered, one_hot_slices=self.one_hot_slices)

    def map_blocks[Result](self, function: Callable[[Block], Result]) -> Iterator[Result]:
        """Yield `function(block)` for each block in order. Blocks are processed in parallel."""
        return map_in_parallel(lambda load_block: function(load_block()), self.iter_loaders())

    def collect_rows[Scalar: np.generic](
        self, function: Callable[[Rows], NDArray[Scalar]]
    ) -> NDArray[Scalar]:
        """Return the concatenation of `function` of each block's training rows."""
        return np.concatenate(list(self.map_blocks(lambda block: function(block.training))))

    def map_rows[Result](
        self, function: Callable[[Rows], Result], max_row_count: int
    ) -> Iterator[Result]:
        """Yield `function(chunk)` for each chunk of at most `max_row_count` training rows."""

        def map_chunks(block: Block) -> list[Result]:
            row_slices = split_range(len(block.training), max_row_count)
            chunks = [block.training[row_slice] for row_slice in row_slices]
            return list(map_in_parallel(function, chunks))

        for results in self.map_blocks(map_chunks):
            yield from results

    def iter_chunks(self, row_count: int) -> Iterator[Rows]:
        """Yield the training rows, `row_count` at a time, regardless of block boundaries."""
        buffered: list[Rows] = []
        for rows in self.map_blocks(lambda block: block.training):
            while len(rows):
                missing_count = row_count - sum(map(len, buffered))
                buffered.append(rows[:missing_count])
                if len(rows) >= missing_count:
                    yield Rows.from_chunks(buffered)
                    buffered = []
                rows = rows[missing_count:]
        if buffered:
            yield Rows.from_chunks(buffered)

    def load_all_rows(self) -> Block:
        """Return all rows as one block, for an iterative fit."""
        return Block.from_chunks(list(self.map_blocks(lambda block: block)))
