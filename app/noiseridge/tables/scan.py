"""Scan all partitions until the type of every column is settled, and locate a row in its file."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import Any

from noiseridge.refusals import InvalidInputError
from noiseridge.tables.columns import totals
from noiseridge.tables.columns.inference import find_mistyped_columns
from noiseridge.tables.columns.statistics import ColumnStatistics, merge_statistics
from noiseridge.tables.formats.table import Table
from noiseridge.tables.partitions import InputPartition, ReadPlan, open_dense_table
from noiseridge.tables.reader import ScanResult, TableReader
from noiseridge.tables.row_source import RowPosition

# A replacement for the built-in `map` that may run on a cluster. It must preserve the order.
type PartitionMapper = Callable[
    [Callable[[InputPartition], Any], Sequence[InputPartition]], Iterable[Any]
]


@dataclass(frozen=True)
class InputScan:
    """The last scan of `partitions`, in which every column was parsed as its final type.

    Attributes:
        first_reader: The reader of the first partition, which defines the column roles: which
            columns are features, targets, weights, groups and the holdout marker.
        plan: The same roles, in the form in which they are applied to every partition.
        open_reader: Returns the reader of a partition, for a later pass.
        results: The result of each partition.
        statistics: The merged statistics of all `results`.
    """

    partitions: Sequence[InputPartition]
    first_reader: TableReader
    plan: ReadPlan
    open_reader: Callable[[InputPartition], TableReader]
    results: list[ScanResult]
    statistics: ColumnStatistics

    def locate_row(self, row: int) -> RowPosition:
        """Return the file and the line of `row`, an index into the rows of all partitions."""
        for partition, statistics, _ in self._iter_files():
            if row < statistics.row_count:
                table = self._open_file(partition)
                line = table.get_line_number(row)
                return RowPosition(
                    f"{table.line_unit} {line}", line, message_prefix=partition.message_prefix
                )
            row -= statistics.row_count
        raise IndexError(row)

    def reject_total_rows(self) -> None:
        """Raise an error if a file has a row that holds the sums or means of its other rows."""
        row_offset = 0
        for partition, statistics, is_complete in self._iter_files():
            if is_complete and (
                total := totals.find_total_row(statistics, partial(self._open_file, partition))
            ):
                row, reason = total
                text, line, _, prefix = self.locate_row(row_offset + row)
                message = (
                    f"{prefix}{text.capitalize()}: {reason}, so it is not an observation. "
                    "Remove the row."
                )
                raise InvalidInputError("total_row", message, line=line)
            row_offset += statistics.row_count

    def _iter_files(self) -> Iterator[tuple[InputPartition, ColumnStatistics, bool]]:
        """Yield each file's first partition, its statistics, and whether it was fully scanned."""
        pairs = zip(self.partitions, self.results, strict=True)
        for _, file_pairs in groupby(pairs, lambda pair: pair[0].message_prefix):
            partitions, scans = zip(*file_pairs, strict=True)
            statistics = merge_statistics([scan.statistics for scan in scans])
            yield partitions[0], statistics, all(scan.is_complete for scan in scans)

    def _open_file(self, partition: InputPartition) -> Table:
        """Return the table of the whole file that contains `partition`."""
        if partition is self.partitions[0] and partition.row_group is None:
            return self.first_reader.table
        return open_dense_table(replace(partition, row_group=None), self.first_reader.read_options)


def scan_input(
    first_reader: TableReader,
    partitions: Sequence[InputPartition],
    needs_reduction: bool = False,
    mapper: PartitionMapper | None = None,
) -> InputScan:
    """Scan all `partitions`, repeating until the statistics agree with every column's type.

    The loop terminates because a column that changes from numeric to text never changes back.
    """
    final_text_columns: set[str] = set()
    while True:
        plan = ReadPlan.from_roles(first_reader.roles, first_reader.read_options, needs_reduction)
        open_reader: Callable[[InputPartition], TableReader] = plan.open_reader
        if len(partitions) == 1 and mapper is None:
            # One reader serves every pass, and can therefore cache its parsed blocks.
            open_reader = partial(lambda reader, _: reader, first_reader)
            results = [first_reader.scan_table(plan.columns_to_reduce, use_cache=True)]
        else:
            results = list((mapper or map)(plan.scan_partition, partitions))
        statistics = merge_statistics([result.statistics for result in results])

        mistyped = find_mistyped_columns(first_reader.roles, statistics) - final_text_columns
        if not mistyped:
            return InputScan(partitions, first_reader, plan, open_reader, results, statistics)
        final_text_columns |= mistyped - plan.text_columns
        first_reader = TableReader(
            first_reader.table, first_reader.read_options, plan.text_columns ^ mistyped
        )
