"""The reader for Parquet files."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import accumulate
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from noiseridge.core.costs import FLOAT_BYTES
from noiseridge.core.data.dataset import compute_block_row_count
from noiseridge.limits import check_decompression_limit
from noiseridge.tables.formats.columnar import ColumnarTable
from noiseridge.tables.formats.table import (
    POLARS_READ_ERRORS,
    get_max_resident_value_count,
    translate_decoder_errors,
)
from noiseridge.tables.read_options import ReadOptions

# polars reads 200 columns of these types 1.4 times as fast, and 3,000 columns 2.6 times, but loads
# all rows at once. pyarrow streams, and supports more types.
_PRIMITIVE_TYPES = {pa.float64(), pa.float32(), pa.int64(), pa.int32(), pa.bool_()}
_TEXT_TYPES = {pa.string(), pa.large_string()}

# This encoding omits the prefix that a string shares with the previous one. The metadata therefore
# does not bound the decoded size, and batches are kept short.
_PREFIX_ENCODING = "DELTA_BYTE_ARRAY"
_PREFIX_ENCODING_BATCH_ROW_COUNT = 256

_TOTAL_BUFFER_BYTES = 2**24
_MIN_COLUMN_BUFFER_BYTES = 4096


class ParquetTable(ColumnarTable):
    """A Parquet file, or only its row group with the index `row_group`.

    Parquet stores a nested field as several leaf columns, so leaf and field indices can differ.
    """

    format_name = "a Parquet file"

    def __init__(self, path: Path, read_options: ReadOptions, row_group: int | None) -> None:
        self._path = path
        with translate_decoder_errors(self.format_name):
            self._metadata = metadata = pq.read_metadata(path)
            all_row_groups = range(metadata.num_row_groups)
            self._row_groups = all_row_groups if row_group is None else [row_group]
            self.estimated_row_count = sum(
                metadata.row_group(index).num_rows for index in self._row_groups
            )
            # `metadata.schema` would create a reference cycle between the two objects.
            self.schema = pq.ParquetSchema(metadata).to_arrow_schema()
            self.initialize_columns(
                self.schema.with_metadata(metadata.metadata or {}), read_options
            )

    def iter_frames(self, columns: Sequence[int]) -> Iterator[pl.DataFrame]:
        total_bytes = FLOAT_BYTES * self.estimated_row_count * len(columns)
        check_decompression_limit(total_bytes)
        field_indices = [self.field_index_by_column[column] for column in columns]
        if self._can_use_polars(field_indices, total_bytes):
            projection = field_indices if len(field_indices) < len(self.schema) else None
            with suppress(*POLARS_READ_ERRORS), self._path.open("rb") as file:
                return iter([pl.read_parquet(file, columns=projection)])
        return super().iter_frames(columns)

    def iter_batches(self, field_indices: list[int]) -> Iterator[pa.RecordBatch]:
        leaf_indices = [self._leaf_offsets[index] for index in field_indices]
        for row_group in self._row_groups:
            chunks = self._read_chunk_metadata(row_group, leaf_indices)
            row_count = max(self._metadata.row_group(row_group).num_rows, 1)
            group_bytes = sum(
                max(chunk.total_uncompressed_size, FLOAT_BYTES * chunk.num_values)
                for chunk in chunks.values()
            )
            values_per_row = max(group_bytes // row_count // FLOAT_BYTES, 1)
            batch_row_count = compute_block_row_count(values_per_row)
            batch_bytes = group_bytes * min(1, batch_row_count / row_count)
            # pyarrow keeps a page of each column, and a buffer of 1 MiB to decompress it.
            page_bytes = sum(
                min(chunk.total_uncompressed_size + chunk.total_compressed_size, 2**21)
                for chunk in chunks.values()
            )
            check_decompression_limit(group_bytes, batch_bytes + page_bytes)

            text_encodings = {
                leaf_index: chunk.encodings
                for leaf_index, chunk in chunks.items()
                if chunk.physical_type == "BYTE_ARRAY"
            }
            if any(_PREFIX_ENCODING in encodings for encodings in text_encodings.values()):
                batch_row_count = _PREFIX_ENCODING_BATCH_ROW_COUNT
            # A dictionary holds a repeated string once, but pyarrow cannot build one from a delta
            # encoding.
            dictionary_leaves = [
                leaf_index
                for leaf_index, encodings in text_encodings.items()
                if "DELTA" not in "".join(encodings)
            ]
            with self._open_file(len(leaf_indices), dictionary_leaves) as file:
                yield from file.reader.iter_batches(
                    batch_row_count, [row_group], column_indices=leaf_indices
                )

    def _can_use_polars(self, field_indices: list[int], total_bytes: int) -> bool:
        """Return whether polars can read the fields, of size `total_bytes`, in one call."""
        types = self.schema.types
        return (
            len(self._row_groups) == self._metadata.num_row_groups
            and not self._period_units
            and total_bytes <= FLOAT_BYTES * get_max_resident_value_count()
            and {types[index] for index in field_indices} <= _PRIMITIVE_TYPES
            # polars inspects the type of every column, including those that are not requested.
            and set(types) <= _PRIMITIVE_TYPES | _TEXT_TYPES
        )

    def _read_chunk_metadata(
        self, row_group: int, leaf_indices: list[int]
    ) -> dict[int, pq.ColumnChunkMetaData]:
        """Return the metadata of the column chunks in `row_group`, by leaf index."""
        # Direct access to corrupt metadata aborts the process, whereas pyarrow's reader raises an
        # exception. So an empty read validates the metadata first.
        with self._open_file(len(leaf_indices), []) as file:
            next(file.reader.iter_batches(0, [row_group], column_indices=leaf_indices), None)
        group_metadata = self._metadata.row_group(row_group)
        return {index: group_metadata.column(index) for index in leaf_indices}

    def _open_file(self, column_count: int, dictionary_leaves: list[int]) -> pq.ParquetFile:
        """Return a streaming reader that decodes `dictionary_leaves` as dictionary arrays."""
        return pq.ParquetFile(
            self._path,
            metadata=self._metadata,
            buffer_size=max(_TOTAL_BUFFER_BYTES // column_count, _MIN_COLUMN_BUFFER_BYTES),
            read_dictionary=dictionary_leaves,
            pre_buffer=False,
        )

    @cached_property
    def _leaf_offsets(self) -> list[int]:
        """The index of each field's first leaf column."""
        return list(accumulate(map(_count_leaves, self.schema.types), initial=0))


def count_row_groups(path: Path) -> int:
    """Return the number of row groups in `path`, or 0 if it is not a readable Parquet file."""
    try:
        return int(pq.read_metadata(path).num_row_groups)
    except pa.ArrowException, OSError:
        return 0


def _count_leaves(data_type: pa.DataType) -> int:
    """Return the number of Parquet leaf columns that store a field of `data_type`."""
    storage_type = getattr(data_type, "storage_type", data_type)
    child_types = (storage_type.field(index).type for index in range(storage_type.num_fields))
    return sum(map(_count_leaves, child_types)) or 1
