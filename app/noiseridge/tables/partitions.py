"""The partitions of an input, and how to read each one consistently."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from noiseridge.core.data.dataset import (
    Block,
    compute_block_row_count,
    compute_coded_block_row_count,
)
from noiseridge.core.data.reduction import Reduction, merge_reductions, reduce_block
from noiseridge.core.numerics.parallel import map_in_parallel, split_range
from noiseridge.limits import get_limits
from noiseridge.refusals import InvalidInputError, Refusal, format_names
from noiseridge.source import Columns
from noiseridge.tables.columns.encoding import BlockEncoder
from noiseridge.tables.columns.roles import ColumnRoles
from noiseridge.tables.formats import TableInput, open_table
from noiseridge.tables.formats.svmlight import SparseRows
from noiseridge.tables.formats.table import Table
from noiseridge.tables.read_options import ReadOptions
from noiseridge.tables.reader import ScanResult, TableReader


@dataclass(frozen=True)
class InputPartition:
    """A unit of input that is read independently: a file, a Parquet row group or a data frame.

    `message_prefix`, such as "sales.csv: ", identifies the file in error messages. `row_arrays` has
    the weights, groups or holdout mask that a Python caller gave for a svmlight file, by option.
    """

    content: TableInput
    message_prefix: str = ""
    row_group: int | None = None
    row_arrays: Mapping[str, np.ndarray] = field(default_factory=dict)


@dataclass(frozen=True)
class ReadPlan:
    """The column roles and types of the first partition, to be applied to every partition.

    It holds only names and options, so its methods can be pickled and run on a cluster.

    Attributes:
        feature_columns: The names of the feature columns, in order.
        text_columns: The names of the columns to parse as labels.
        columns_to_reduce: The encoding, if the scan is also to reduce the rows to a summary.
    """

    read_options: ReadOptions
    feature_columns: list[str]
    text_columns: set[str]
    columns_to_reduce: Columns | None

    @classmethod
    def from_roles(
        cls, roles: ColumnRoles, read_options: ReadOptions, needs_reduction: bool
    ) -> ReadPlan:
        """Return the plan that reproduces `roles`, which are those of the first partition."""
        feature_columns = roles.get_names(roles.features)
        # Category levels and imputed values are unknown until all rows have been scanned.
        can_encode_during_scan = not (
            roles.text or read_options.is_imputing or read_options.replicates
        )
        columns_to_reduce = None
        # The scan precedes the request's memory estimate, so its summary must be small.
        fits_in_memory = 500 * len(feature_columns) ** 2 < get_limits().memory_bytes
        if needs_reduction and can_encode_during_scan and fits_in_memory:
            columns_to_reduce = Columns(feature_columns, roles.get_names(roles.targets))
        read_options = replace(
            read_options, categorical=roles.get_names(roles.declared_categorical)
        )
        return cls(
            read_options, feature_columns, set(roles.get_names(roles.text)), columns_to_reduce
        )

    def open_reader(self, partition: InputPartition) -> TableReader:
        """Return a reader of `partition` that has the features in the order of the plan."""
        with prefix_errors(partition):
            table = open_dense_table(partition, self.read_options)
            self._check_same_columns(TableReader(table, self.read_options, self.text_columns).roles)
            read_options = replace(self.read_options, features=self.feature_columns)
            return TableReader(table, read_options, self.text_columns)

    def scan_partition(self, partition: InputPartition) -> ScanResult:
        """Return the result of one pass over `partition`."""
        reader = self.open_reader(partition)
        with prefix_errors(partition):
            return reader.scan_table(self.columns_to_reduce, use_cache=False)

    def reduce_partition(self, columns: Columns, partition: InputPartition) -> Reduction:
        """Return the summary of the rows of `partition`, encoded as `columns` describes."""
        one_hot_slices = columns.get_one_hot_slices()
        loaders = iter_block_loaders([self.open_reader(partition)], columns)
        return merge_reductions(
            map_in_parallel(lambda load: reduce_block(one_hot_slices, None, load()), loaders)
        )

    def _check_same_columns(self, roles: ColumnRoles) -> None:
        """Raise an error if `roles` has a feature or a categorical column that the plan lacks."""
        if names := sorted(set(roles.get_names(roles.features)) - set(self.feature_columns)):
            raise InvalidInputError(
                "columns_differ",
                f"This file has {format_names(names)}, which the first file lacks. "
                "Use `features` or `exclude` to select the same columns in every file.",
                options=("features", "exclude"),
                columns=names,
            )
        categorical = set(roles.get_names(roles.declared_categorical))
        if names := sorted(categorical - set(self.read_options.categorical)):
            raise InvalidInputError(
                "columns_differ",
                f"This file stores {format_names(names)} as categories, and the first file does "
                "not. List them in `categorical`.",
                options=("categorical",),
                columns=names,
            )


def iter_block_loaders(
    readers: Iterable[TableReader], columns: Columns
) -> Iterator[Callable[[], Block]]:
    """Yield, in row order, functions that each return one encoded block of the `readers`."""
    min_row_count = 0
    # The limit depends on the encoded width, because indicators need far more memory than labels.
    max_row_count = compute_block_row_count(len(columns.features) + len(columns.targets))
    if columns.has_many_levels:
        # Parsed blocks are joined, since the summary of a block has a row for each level.
        min_row_count = compute_coded_block_row_count(len(columns.inputs) + len(columns.targets))
        max_row_count = min_row_count
    elif not columns.categories:
        max_row_count *= 2  # Encoding does not widen these blocks, so split only oversized ones.
    loaders: list[Callable[[], Block]] = []
    row_count = training_row_offset = 0
    encoder = BlockEncoder(columns, is_coded=columns.has_many_levels)

    def load_joined_block(loaders: list[Callable[[], Block]]) -> Block:
        return Block.from_chunks([load_block() for load_block in loaders])

    for reader in readers:
        for block in reader.iter_parsed_blocks():
            for rows in split_range(len(block.values), max_row_count):
                loaders.append(partial(encoder.encode_block, block, rows, training_row_offset))
                training_row_offset += int(np.count_nonzero(block.is_training[rows]))
                row_count += rows.stop - rows.start
                if row_count >= min_row_count:
                    yield partial(load_joined_block, loaders)
                    loaders, row_count = [], 0
    if loaders:
        yield partial(load_joined_block, loaders)


@contextmanager
def prefix_errors(partition: InputPartition) -> Iterator[None]:
    """Prefix the message of any `Refusal` in the block with the file name of `partition`."""
    try:
        yield
    except Refusal as error:
        error.message = partition.message_prefix + error.message
        raise


def open_dense_table(partition: InputPartition, read_options: ReadOptions) -> Table:
    """Return the table of `partition`, which is one of several and so must not be svmlight."""
    table = open_table(partition.content, read_options, partition.row_group)
    if isinstance(table, SparseRows):
        message = "A svmlight file cannot be read together with other files. Concatenate them."
        raise InvalidInputError("columns_differ", message)
    return table
