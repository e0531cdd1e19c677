"""Convert files or a data frame to a `Source`, the input of every fitting operation.

The input is a list of partitions (files, or row groups of Parquet files) whose rows are
concatenated. It may be larger than memory, so `read_source` works in passes:

1. Scan. Parse every partition and merge the column statistics. The type of each column, numeric
   or text, is guessed from its first cells; if the statistics contradict a guess, scan again.
2. Validate. Reject invalid cells, with an error that names the file, the line and the column.
   If options can avoid the error, steps 1 and 2 repeat with them, to report the later errors too.
3. Derive the encoding from the statistics: the category levels and the column means. With
   `missing: "fill"`, one more pass samples rows to fit the imputer.
4. Return a `Dataset` that reads and encodes the rows on demand, one block at a time.

Most operations need only a `Reduction`, a summary of the rows whose size does not grow with the
row count. If the encoding does not depend on the statistics, step 1 computes that too, and the
input is read once.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from noiseridge.core.data.dataset import Dataset, Rows
from noiseridge.core.data.reduction import Reduction, merge_reductions
from noiseridge.core.data.split_matrix import SplitMatrix
from noiseridge.refusals import InvalidInputError, Refusal
from noiseridge.source import Columns, Source
from noiseridge.tables.columns import notes
from noiseridge.tables.columns.encoding import derive_encoding
from noiseridge.tables.columns.group_order import sort_groups
from noiseridge.tables.columns.inference import (
    find_boolean_columns,
    find_units,
)
from noiseridge.tables.columns.statistics import IMPUTED
from noiseridge.tables.columns.validation import ColumnValidator
from noiseridge.tables.formats import open_table
from noiseridge.tables.formats.svmlight import SparseRows
from noiseridge.tables.imputation import compute_sample_fraction, impute_dataset, sample_partition
from noiseridge.tables.partitions import (
    InputPartition,
    iter_block_loaders,
    prefix_errors,
)
from noiseridge.tables.read_options import ReadOptions
from noiseridge.tables.reader import TableReader
from noiseridge.tables.scan import InputScan, PartitionMapper, scan_input
from noiseridge.tables.suggestions import complete_rejection
lazy from noiseridge.tables.formats.parquet import count_row_groups

__all__ = ["InputPartition", "PartitionMapper", "list_partitions", "read_source"]


def list_partitions(paths: Sequence[Path], by_row_group: bool) -> list[InputPartition]:
    """Return a partition for each path or, with `by_row_group`, for each Parquet row group."""
    return [
        InputPartition(path, f"{path}: ", row_group)
        for path in paths
        for row_group in range(count_row_groups(path) if by_row_group else 0) or [None]
    ]


def read_source(
    partitions: Sequence[InputPartition],
    read_options: ReadOptions,
    needs_reduction: bool,
    mapper: PartitionMapper | None = None,
    check_source: Callable[[Source], None] = lambda _: None,
) -> Source:
    """Return the validated rows of `partitions`, with the columns that `read_options` names.

    `needs_reduction` says that the caller will reduce all rows to one summary; see
    `_compute_reduction` for when the result includes it. `mapper` distributes the work on the
    partitions. Without it, they are read in this process, one after another. `check_source` can
    reject the rows by their shape before an imputer is fitted.
    """
    if not isinstance(partitions[0].content, Path):
        # In memory, strings are exact and nulls are explicit: "NA" is a label like any other.
        read_options = replace(read_options, verbatim_labels=True)
    try:
        result = _scan_and_validate(partitions, read_options, needs_reduction, mapper)
    except Refusal as error:
        error.__traceback__ = None  # Its frames hold the parsed rows.
        complete_rejection(
            error,
            lambda options: _scan_and_validate(
                partitions, replace(read_options, **options), False, mapper
            ),
        )
        raise
    if isinstance(result, Source):
        return result
    scan, columns = result
    roles, statistics = scan.first_reader.roles, scan.statistics
    build_dataset = partial(_build_dataset, scan)
    dataset = build_dataset(columns)
    if read_options.missing == "fill" and columns.fills and not read_options.replicates:
        check_source(Source(columns, dataset, 0))
        fraction = compute_sample_fraction(columns, statistics)
        sample_rows = partial(sample_partition, scan.open_reader, columns, fraction)
        samples = (mapper or map)(sample_rows, partitions)
        columns, dataset = impute_dataset(columns, build_dataset, samples, statistics, read_options)
        needs_reduction &= fraction < 1  # Otherwise `dataset` is in memory.
    return Source(
        columns=columns,
        dataset=dataset,
        held_out_row_count=statistics.held_out_row_count,
        dropped_row_count=statistics.dropped_row_count,
        imputed_columns=list(statistics.get_occurrences(IMPUTED)),
        reduction=_compute_reduction(scan, columns, mapper) if needs_reduction else None,
        notes=[
            *notes.make_parsing_notes(roles, read_options, statistics),
            *notes.iter_type_notes(roles, scan.first_reader.table, statistics, columns),
        ],
    )


def _scan_and_validate(
    partitions: Sequence[InputPartition],
    read_options: ReadOptions,
    needs_reduction: bool,
    mapper: PartitionMapper | None,
) -> tuple[InputScan, Columns] | Source:
    """Return the scan of valid `partitions` and their encoding, or a svmlight file's source."""
    first_partition = partitions[0]
    with prefix_errors(first_partition):
        table = open_table(first_partition.content, read_options, first_partition.row_group)
        if isinstance(table, SparseRows):
            return _build_sparse_source(table, read_options, len(partitions))
        first_reader = TableReader(table, read_options)

    scan = scan_input(first_reader, partitions, needs_reduction, mapper)
    roles, statistics = scan.first_reader.roles, scan.statistics

    # This check is first, or a "Total" label in a numeric column would be reported as a bad cell.
    scan.reject_total_rows()
    validator = ColumnValidator(roles, read_options, statistics, scan.locate_row)
    validator.check_cells()
    validator.check_rows()

    group_order = sort_groups(statistics.groups, scan.first_reader.read_declared_group_order())
    separators = {result.decimal for result in scan.results}
    return scan, replace(
        derive_encoding(roles, read_options, statistics),
        groups=group_order.labels,
        has_chronological_groups=group_order.is_chronological,
        boolean_columns=[
            name for name in find_boolean_columns(roles, statistics) if name in roles.feature_names
        ],
        units=find_units(roles, statistics),
        # If the files differ, the comma is recorded, since it makes `predict` reject "1.500".
        decimal="," if "," in separators else "." if "." in separators else None,
    )


def _build_dataset(scan: InputScan, columns: Columns) -> Dataset:
    """Return a dataset that reads the rows, encoded as `columns` describes, when it is iterated."""
    return Dataset(
        row_count=scan.statistics.training_row_count,
        feature_count=len(columns.features),
        stored_column_count=len(columns.inputs if columns.has_many_levels else columns.features),
        # Without a target, as in an SVD, the encoder supplies one column of zeros.
        target_count=max(len(columns.targets), 1),
        iter_loaders=lambda: iter_block_loaders(map(scan.open_reader, scan.partitions), columns),
        group_count=len(columns.groups),
        one_hot_slices=columns.get_one_hot_slices(),
    )


def _compute_reduction(
    scan: InputScan,
    columns: Columns,
    mapper: PartitionMapper | None,
) -> Reduction | None:
    """Return the summary of all rows, if the scan computed it or `mapper` can distribute the work.

    A `mapper` reduces each partition where it is read, so that no row travels to this process.
    Otherwise return None, and `Source.ensure_reduction` computes it later from the dataset.
    """
    if scan.plan.columns_to_reduce:
        return merge_reductions(result.reduction for result in scan.results if result.reduction)
    if mapper:
        return merge_reductions(
            mapper(partial(scan.plan.reduce_partition, columns), scan.partitions)
        )
    return None


def _build_sparse_source(
    rows: SparseRows, read_options: ReadOptions, partition_count: int
) -> Source:
    """Return the source for a svmlight file, which is already in memory and needs no scan.

    A feature is named after its index in the file, so the first is x0 or x1.
    """
    selects_columns = bool(replace(read_options, targets=()).get_column_names())
    if partition_count > 1 or selects_columns:
        message = "A svmlight file must be the only input, and has no named columns to select."
        raise InvalidInputError("unknown_column", message)
    first_index = rows.resolve_first_index(read_options.first_index)
    names = [f"x{index}" for index in range(first_index, rows.x.shape[1])]
    dataset = Dataset.from_arrays(
        Rows(SplitMatrix.from_csr(rows.x[:, first_index:]), rows.y[:, None])
    )
    is_assumed = read_options.first_index is None and not rows.has_index_zero
    columns = Columns(
        names, read_options.targets[:1], first_index=first_index, first_index_assumed=is_assumed
    )
    return Source(columns, dataset, held_out_row_count=0)
