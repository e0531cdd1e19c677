"""`missing: "fill"`: an imputer from a bounded sample of the rows, and the imputed dataset."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import compress

import numpy as np

from noiseridge.core.data.dataset import Block, Dataset, Rows
from noiseridge.core.data.reduction import MAX_MAGNITUDE
from noiseridge.core.errors import ColumnOutOfRangeError
from noiseridge.core.imputation.estimation import fit_imputer, get_sample_size, impute_out_of_fold
from noiseridge.core.imputation.missingness import find_informative_missingness
from noiseridge.core.numerics.arrays import Matrix
from noiseridge.source import Columns
from noiseridge.tables.columns.encoding import BlockEncoder
from noiseridge.tables.columns.statistics import IMPUTED, ColumnStatistics
from noiseridge.tables.formats.table import get_max_resident_value_count
from noiseridge.tables.partitions import InputPartition
from noiseridge.tables.read_options import ReadOptions
from noiseridge.tables.reader import TableReader

# Its multiples are spread evenly modulo 1, and align with no period in the rows.
_GOLDEN_RATIO = (1 + 5**0.5) / 2


def compute_sample_fraction(columns: Columns, statistics: ColumnStatistics) -> float:
    """Return the fraction of the training rows that the imputer is fitted to. It may exceed 1."""
    sample_size = get_sample_size(len(columns.inputs) - len(columns.categories))
    return sample_size / statistics.training_row_count


def sample_partition(
    open_reader: Callable[[InputPartition], TableReader],
    columns: Columns,
    fraction: float,
    partition: InputPartition,
) -> list[Rows]:
    """Return a `fraction` of the training rows, selected by index whatever the block boundaries.

    Their `x.numbers` are the numeric inputs, with NaN for a missing value.
    """
    encoder = BlockEncoder(replace(columns, fills=None), is_coded=True)
    samples, offset = [], 0
    for block in open_reader(partition).iter_parsed_blocks():
        rows = encoder.encode_block(block, slice(None), offset).training
        indices = offset + np.arange(len(rows))
        samples.append(rows[indices * _GOLDEN_RATIO % 1 < fraction])
        offset += len(indices)
    return samples


def impute_dataset(
    columns: Columns,
    build_dataset: Callable[[Columns], Dataset],
    samples: Iterable[list[Rows]],
    statistics: ColumnStatistics,
    read_options: ReadOptions,
) -> tuple[Columns, Dataset]:
    """Return `columns` with the imputer of the `samples` of all partitions, and their dataset."""
    totals = statistics.imputation_totals
    assert columns.fills is not None
    names, means = list(columns.fills), np.array(list(columns.fills.values()))
    minimums, maximums = totals.minimums[: len(names)], totals.maximums[: len(names)]
    if np.abs([minimums, maximums]).max() > MAX_MAGNITUDE**2:
        return columns, build_dataset(columns)  # The fit rejects such a column by name.
    sample = Rows.from_chunks([rows for partition in samples for rows in partition])
    x, weights = (
        sample.x.numbers,
        np.ones(len(sample)) if sample.weights is None else sample.weights,
    )
    imputer = fit_imputer(x, weights, means, minimums, maximums)
    fills = dict(zip(names, imputer.means.tolist(), strict=True))
    columns = replace(columns, fills=fills, imputer=imputer)
    is_whole = len(sample) == statistics.training_row_count
    if not (statistics.get_occurrences(IMPUTED) and (is_whole or read_options.is_training_model)):
        return columns, build_dataset(columns)

    filled = impute_out_of_fold(imputer, x, weights) if is_whole else imputer.fill_missing(x)
    if read_options.is_training_model:
        rows = replace(sample, x=replace(sample.x, numbers=filled))  # type: ignore[type-var]
        has_classes = bool(columns.labels) or (read_options.has_classes and not (rows.y % 1).any())
        with suppress(ColumnOutOfRangeError):  # The fit rejects that column by name.
            is_flagged = find_informative_missingness(rows, np.isnan(x), has_classes)
            columns = replace(columns, flagged_columns=list(compress(names, is_flagged)))
    dataset = build_dataset(columns)
    value_count = dataset.stored_column_count * statistics.row_count
    if not is_whole and value_count > get_max_resident_value_count():
        return columns, dataset
    # Training makes several passes, and imputing would cost more than each of them.
    blocks = list(dataset.map_blocks(copy))
    if is_whole:
        _overwrite_numbers(blocks, filled, columns)
    return columns, replace(dataset, iter_loaders=lambda: [partial(copy, b) for b in blocks])


def _overwrite_numbers(blocks: list[Block], numbers: Matrix, columns: Columns) -> None:
    """Set the numeric inputs of the training rows of `blocks` to `numbers`."""
    is_number = columns.find_numeric_features()
    is_number[columns.input_feature_count :] = False
    for block in blocks:
        x, offset = block.training.x, block.training_offset
        stored = x.numbers.copy()  # It may be a view of the caller's array.
        stored[:, is_number[x.is_dense]] = numbers[offset : offset + len(stored)]
        x.numbers = stored
