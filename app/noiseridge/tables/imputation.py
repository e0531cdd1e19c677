"""Fit the imputer of `missing: "fill"` to a bounded sample of the training rows."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from noiseridge.core.data.dataset import Rows
from noiseridge.core.data.matrix import DenseMatrix
from noiseridge.core.imputation.estimation import fit_imputer, get_sample_size
from noiseridge.source import Columns
from noiseridge.tables.columns.encoding import BlockEncoder
from noiseridge.tables.columns.statistics import ColumnStatistics
from noiseridge.tables.partitions import InputPartition
from noiseridge.tables.reader import TableReader

# Its multiples are spread evenly modulo 1, and align with no period in the rows.
_GOLDEN_RATIO = (1 + 5**0.5) / 2
# The square of a much larger value overflows.
_MAX_SQUARABLE_VALUE = 1e150


@dataclass(frozen=True)
class RowSampler:
    """Selects a `fraction` of the training rows by their index, whatever the block boundaries."""

    open_reader: Callable[[InputPartition], TableReader]
    columns: Columns
    fraction: float

    @classmethod
    def from_statistics(
        cls,
        open_reader: Callable[[InputPartition], TableReader],
        columns: Columns,
        statistics: ColumnStatistics,
    ) -> RowSampler:
        sample_size = get_sample_size(len(columns.inputs) - len(columns.categories))
        fraction = sample_size / statistics.training_row_count
        return cls(open_reader, replace(columns, fills=None), fraction)

    def sample_partition(self, partition: InputPartition) -> list[Rows]:
        """Return the sampled rows, with only their numeric features, and NaN where missing."""
        reader = self.open_reader(partition)
        encoder = BlockEncoder(self.columns, is_coded=True)
        samples, offset = [], 0
        for block in reader.iter_parsed_blocks():
            rows = encoder.encode_block(block, slice(None), offset).training
            indices = offset + np.arange(len(rows))
            rows = rows[indices * _GOLDEN_RATIO % 1 < self.fraction]
            samples.append(replace(rows, x=DenseMatrix(rows.x.numbers)))
            offset += len(indices)
        return samples


def add_imputer(
    columns: Columns, samples: Iterable[list[Rows]], statistics: ColumnStatistics
) -> Columns:
    """Return `columns` with the imputer and the means that the `samples` of all partitions give."""
    totals = statistics.imputation_totals
    assert totals is not None and columns.fills is not None
    numeric = slice(len(columns.fills))
    if np.abs([totals.minimums[numeric], totals.maximums[numeric]]).max() > _MAX_SQUARABLE_VALUE:
        return columns  # The fit rejects such a column by name.
    sample = Rows.from_chunks([rows for partition in samples for rows in partition])
    imputer = fit_imputer(
        sample.x.numbers,
        np.ones(len(sample)) if sample.weights is None else sample.weights,
        np.array(list(columns.fills.values())),
        totals.minimums[numeric],
        totals.maximums[numeric],
    )
    fills = dict(zip(columns.fills, imputer.means.tolist(), strict=True))
    return replace(columns, fills=fills, imputer=imputer)
