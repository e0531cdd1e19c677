"""Read the selected columns of one table, block by block and in parallel."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cache

from noiseridge.core.data.reduction import (
    Reduction,
    merge_reductions,
    reduce_block,
)
from noiseridge.core.numerics.parallel import map_in_parallel
from noiseridge.source import Columns, DecimalSeparator
from noiseridge.tables.columns.cells import BlockParser, ParsedBlock
from noiseridge.tables.columns.decimal_separator import (
    detect_separator_in_sample,
    detect_separator_in_table,
)
from noiseridge.tables.columns.encoding import BlockEncoder
from noiseridge.tables.columns.inference import should_stop_scan
from noiseridge.tables.columns.labels import parse_labels
from noiseridge.tables.columns.roles import resolve_roles
from noiseridge.tables.columns.statistics import ColumnStatistics
from noiseridge.tables.formats.table import BlockLoader, Table, get_max_resident_value_count
from noiseridge.tables.read_options import ReadOptions


@dataclass(frozen=True)
class ScanResult:
    """The result of one pass over a table.

    Attributes:
        is_complete: False if the pass stopped early, because of `should_stop_scan`.
        reduction: The summary of the rows, if the pass was asked for one.
        decimal: The decimal separator, or None if no cell needed one.
    """

    statistics: ColumnStatistics
    is_complete: bool
    reduction: Reduction | None
    decimal: DecimalSeparator | None


class TableReader:
    """A table together with the roles and types of its columns.

    `text_columns` names the columns to parse as labels; if it is None, the first cells decide.
    In prediction, `model_levels` has the model's category levels for each feature column.
    """

    def __init__(
        self,
        table: Table,
        read_options: ReadOptions,
        text_columns: Collection[str] | None = None,
        model_levels: Sequence[Collection[str]] = (),
    ) -> None:
        roles = resolve_roles(table, read_options, text_columns)
        separator = read_options.decimal or detect_separator_in_sample(table, roles.numeric)
        # The closure must not refer to `self`: in a cycle, the rows would outlive the request.
        get_separator = cache(lambda: separator or detect_separator_in_table(table, roles.numeric))
        self.table, self.roles, self.read_options = table, roles, read_options
        self._known_separator = separator
        levels_by_column = dict(zip(roles.features, model_levels, strict=False))
        self._parser = BlockParser(roles, read_options, get_separator, levels_by_column)
        self._get_separator = get_separator
        self._cached_blocks: list[ParsedBlock] = []

    def read_declared_group_order(self) -> list[str] | None:
        """Return the levels of the groups column, as `Table.read_ordered_categories` does."""
        column = self.roles.groups
        if column is None or (cells := self.table.read_ordered_categories(column)) is None:
            return None
        is_verbatim = column in self.roles.verbatim
        labels = parse_labels(
            cells, self.read_options, self._get_separator, is_verbatim=is_verbatim
        )
        return [level for level in labels.levels if level is not None]

    def map_blocks[T](self, function: Callable[[ParsedBlock, ColumnStatistics], T]) -> Iterator[T]:
        """Parse the nonempty blocks in parallel, and yield `function` of each, in row order."""

        def parse_and_apply(load_block: BlockLoader) -> list[T]:
            frame = load_block()
            return [function(*self._parser.parse_block(frame))] if len(frame) else []

        table, roles = self.table, self.roles
        loaders = table.iter_blocks(roles.used, roles.numeric, self._known_separator)
        return (
            result for results in map_in_parallel(parse_and_apply, loaders) for result in results
        )

    def iter_parsed_blocks(self) -> Iterator[ParsedBlock]:
        """Yield the parsed blocks, from the cache if `scan_table` filled it."""
        if self._cached_blocks:
            return iter(self._cached_blocks)
        return self.map_blocks(lambda block, _: block)

    def scan_table(self, columns: Columns | None, *, use_cache: bool) -> ScanResult:
        """Parse every block, and return the merged statistics.

        If `columns` is given, the same pass also encodes the rows and reduces them to a summary.
        With `use_cache`, the parsed blocks are kept for `iter_parsed_blocks` if they fit.
        """
        encoder = BlockEncoder(columns) if columns else None
        max_cached_row_count = (
            get_max_resident_value_count() / len(self.roles.used) if use_cache else 0
        )
        cached_blocks: list[ParsedBlock] = []
        statistics, is_complete = ColumnStatistics.create_empty(len(self.roles.numeric)), True

        def add_reduction(
            block: ParsedBlock, block_statistics: ColumnStatistics
        ) -> tuple[ParsedBlock, ColumnStatistics, Reduction | None]:
            reduction = None
            if encoder and not should_stop_scan(self.roles, block_statistics):
                reduction = reduce_block((), None, encoder.encode_block(block, slice(None), 0))
            return block, block_statistics, reduction

        def iter_reductions() -> Iterator[Reduction]:
            nonlocal is_complete
            for block, block_statistics, reduction in self.map_blocks(add_reduction):
                if should_stop_scan(self.roles, statistics):
                    is_complete = False
                    return
                statistics.append_rows(block_statistics)
                cached_blocks.append(block)
                if max(statistics.row_count, self.table.estimated_row_count) > max_cached_row_count:
                    cached_blocks.clear()
                if reduction:
                    yield reduction

        # Merging consumes the generator, so it drives the pass even if there is no encoder.
        reduction = merge_reductions(iter_reductions())
        self._cached_blocks = cached_blocks
        separator: DecimalSeparator | None = None
        if self._known_separator or self._get_separator.cache_info().currsize:
            separator = "," if self._get_separator() == "," else "."
        return ScanResult(statistics, is_complete, reduction if encoder else None, separator)
