"""A bounded sample of a dataset's rows, which costs no pass of its own over a large file."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from noiseridge.core.data.dataset import Block, Dataset, Rows
from noiseridge.core.numerics.arrays import Indices, Mask, Matrix
from noiseridge.core.numerics.linalg import BLOCK_ELEMENT_COUNT

SAMPLE_ROW_COUNT = 10_000
# Many targets get a smaller sample, since sorting their residuals would cost more than the fits.
# The highest coverage of a prediction interval, 0.999, needs 1,999 rows.
_MIN_SAMPLE_ROW_COUNT = 2100


@dataclass(frozen=True)
class SampledDataset(Dataset):
    """A dataset whose training rows have `indices`, and whose blocks are sampled as they load."""

    _blocks: dict[int, tuple[Rows, Matrix]] = field(default_factory=dict)

    @staticmethod
    def from_dataset(dataset: Dataset) -> SampledDataset:
        """Return `dataset` with sampling, or unchanged if it has that already."""
        if isinstance(dataset, SampledDataset):
            return dataset
        # The loaders refer to this copy, since a reference to their own dataset would be a cycle.
        recorder = SampledDataset(**vars(dataset))
        recording = dataset.transform_blocks(recorder._record_block)
        return replace(recorder, iter_loaders=recording.iter_loaders)

    def is_sampled(self, indices: Indices) -> Mask:
        """Return whether each of the training rows at `indices` is in the sample."""
        # Fibonacci hashing spreads the sample evenly, and aliases no period of the rows. Sparse
        # rows are in memory, and a sample of them would miss most values of a rare feature.
        size = min(
            SAMPLE_ROW_COUNT, max(BLOCK_ELEMENT_COUNT // self.target_count, _MIN_SAMPLE_ROW_COUNT)
        )
        fraction = 1 if self.is_sparse else size / self.row_count
        return indices.astype(np.uint32) * np.uint32(0x9E3779B9) < fraction * 2**32

    def load_sample(self, select: Callable[[Rows], Rows] = lambda rows: rows) -> Rows:
        """Return what `select` keeps of the sampled rows, after any complete pass."""
        return Rows.from_chunks([select(rows) for _, (rows, _) in sorted(self._blocks.items())])

    @property
    def ranges(self) -> Matrix:
        """Each feature's extremes over all rows, after such a pass, with shape (2, p)."""
        extremes = np.vstack([ranges for _, ranges in self._blocks.values()])
        return np.array([extremes.min(axis=0), extremes.max(axis=0)])

    def _record_block(self, block: Block) -> Block:
        rows, offset = block.training, block.training_offset
        indices = np.arange(offset, offset + len(rows))
        rows = replace(rows, indices=indices)
        if len(rows) and offset not in self._blocks:
            is_sampled = self.is_sampled(indices)
            sample = rows if is_sampled.all() else rows[np.flatnonzero(is_sampled)]
            self._blocks[offset] = sample, np.array(rows.x.compute_ranges())
        return replace(block, training=rows)
