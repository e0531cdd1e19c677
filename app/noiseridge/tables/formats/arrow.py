"""Readers for Arrow IPC files, including Feather, and for Arrow tables in memory."""

import re
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from noiseridge.core.costs import FLOAT_BYTES, raise_if_cancelled
from noiseridge.limits import check_decompression_limit
from noiseridge.tables.formats.columnar import ColumnarTable
from noiseridge.tables.formats.table import (
    ARROW_FILE_SIGNATURE,
    CHUNK_BYTES,
    translate_decoder_errors,
)
from noiseridge.tables.read_options import ReadOptions

# A compressed buffer is aligned to 8 bytes. It holds its decompressed size as an int64, followed by
# an LZ4 or a Zstandard frame, which starts with one of these signatures.
_FRAME_SIGNATURES = (re.compile(rb"\x04\x22\x4d\x18"), re.compile(rb"\x28\xb5\x2f\xfd"))
_SIZE_PREFIX_BYTES = 8
# A larger size prefix means that the signature occurred by coincidence, inside the data.
_MAX_PLAUSIBLE_BYTES = 2**48
_BUFFERS_PER_FIELD = 2


class ArrowTable(ColumnarTable):
    """An IPC file, which has a footer that indexes its record batches, or an IPC stream."""

    format_name = "an Arrow file"

    def __init__(self, path: Path, read_options: ReadOptions) -> None:
        self._path = path
        with translate_decoder_errors(self.format_name), pa.OSFile(str(path)) as file:
            self._has_footer = file.read_at(len(ARROW_FILE_SIGNATURE), 0) == ARROW_FILE_SIGNATURE
            buffer_sizes = list(_iter_decompressed_sizes(path))
            max_buffer_bytes = max(buffer_sizes, default=0)
            total_bytes = max(file.size(), sum(buffer_sizes))
            check_decompression_limit(total_bytes, max_buffer_bytes)

            reader = self._open_reader(file, [])
            batch_bytes: float = min(
                max_buffer_bytes * _BUFFERS_PER_FIELD * len(reader.schema), total_bytes
            )
            if self._has_footer:  # A stream does not store its batch count.
                batch_bytes = max(batch_bytes, total_bytes / max(reader.num_record_batches, 1))
            check_decompression_limit(total_bytes, batch_bytes)

            self.initialize_columns(reader.schema, read_options)
            self.estimated_row_count = total_bytes // (FLOAT_BYTES * max(len(self.names), 1))

    def iter_batches(self, field_indices: list[int]) -> Iterator[pa.RecordBatch]:
        with pa.OSFile(str(self._path)) as file:
            reader = self._open_reader(file, field_indices)
            if self._has_footer:
                yield from map(reader.get_batch, range(reader.num_record_batches))
            else:
                yield from reader

    def _open_reader(self, file: pa.NativeFile, field_indices: list[int]) -> pa.RecordBatchReader:
        """Return a reader of the fields `field_indices`, or of all fields if the list is empty."""
        file.seek(0)
        open_reader = pa.ipc.open_file if self._has_footer else pa.ipc.open_stream
        return open_reader(file, options=pa.ipc.IpcReadOptions(included_fields=field_indices))


class MemoryTable(ColumnarTable):
    """A data frame that was passed to a Python function."""

    format_name = "a data frame"

    def __init__(self, table: pa.Table, read_options: ReadOptions) -> None:
        self._table = table
        self.estimated_row_count = len(table)
        self.initialize_columns(table.schema, read_options)

    def iter_batches(self, field_indices: list[int]) -> Iterator[pa.RecordBatch]:
        yield from self._table.select(field_indices).to_batches()


def _iter_decompressed_sizes(path: Path) -> Iterator[int]:
    """Yield the decompressed size in bytes of each compressed buffer, without decompressing it."""
    with path.open("rb") as file:
        previous_tail = bytes(_SIZE_PREFIX_BYTES)
        while chunk := file.read(CHUNK_BYTES):
            raise_if_cancelled()
            matches = (match for pattern in _FRAME_SIGNATURES for match in pattern.finditer(chunk))
            for offset in map(re.Match.start, matches):
                prefix = chunk[offset - _SIZE_PREFIX_BYTES : offset] if offset else previous_tail
                size = int.from_bytes(prefix, "little")
                if offset % _SIZE_PREFIX_BYTES == 0 and size < _MAX_PLAUSIBLE_BYTES:
                    yield size
            previous_tail = chunk[-_SIZE_PREFIX_BYTES:]
