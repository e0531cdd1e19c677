"""The reader for CSV and other delimited text."""

import io
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import chain, islice, repeat, zip_longest
from pathlib import Path

import polars as pl

from noiseridge.core.costs import raise_if_cancelled
from noiseridge.limits import get_limits
from noiseridge.refusals import InvalidInputError
from noiseridge.tables.formats.delimited_layout import (
    CsvError,
    Record,
    detect_layout,
    iter_records,
    normalize_escaped_quotes,
)
from noiseridge.tables.formats.table import POLARS_READ_ERRORS, SAMPLE_ROW_COUNT, BlockLoader, Table
from noiseridge.tables.formats.text import TextFile
from noiseridge.tables.header import get_row_width
from noiseridge.tables.read_options import ReadOptions

# The default chunk size. It is reduced so that the memory limit holds `_CHUNKS_PER_MEMORY_LIMIT`
# chunks, and increased in proportion for a file with more than `_COLUMNS_PER_CHUNK` columns.
_CHUNK_BYTES = 2**23
_CHUNKS_PER_MEMORY_LIMIT = 200
_COLUMNS_PER_CHUNK = 2048
# This line is appended to a chunk. It becomes a record of its own unless a quote is left open.
_SENTINEL = "\0end"
_DOS_END_OF_FILE = "\x1a"

type _Schema = dict[str, pl.DataType]


class DelimitedTable(Table):
    """A delimited text file, read in chunks.

    polars parses each chunk. The slower csv module parses a chunk that polars rejects or may have
    misread, and provides the line numbers for errors.
    """

    line_unit = "line"

    def __init__(self, path: Path, read_options: ReadOptions) -> None:
        self._file = TextFile(path, read_options.text_encoding)
        self.is_encoding_guessed = self._file.is_encoding_guessed
        self._read_options = read_options
        lines = self._file.read_head(SAMPLE_ROW_COUNT + (read_options.header_row or 0))
        layout = detect_layout(lines, read_options)
        header, rows = layout.header, [record.cells for record in layout.body]
        if not header.cells:
            raise _make_empty_file_error(read_options.header_row)
        self._separator = layout.separator
        self.defaults_to_decimal_point = self._separator == ","
        self.header_line = header.first_line or None
        self._skipped_line_count = header.last_line

        # The header's width excludes trailing empty cells, and is the minimum length of a row.
        self._header_width = width = get_row_width(header.cells)
        self._may_have_row_names = width > 1 and set(map(get_row_width, rows)) == {width + 1}
        self.names = list(header.cells)
        if rows and get_row_width(rows[0]) <= width:
            # A separator at the end of every row adds an unnamed, empty column.
            self.names += [""] * (len(rows[0]) - len(header.cells))
        complete_rows = [row for row in rows if len(row) >= width]
        columns = chain(zip_longest(*complete_rows, fillvalue=""), repeat(()))
        self.samples = list(islice(columns, len(self.names)))

        # In a frame, each column is named by its index.
        self._text_schema: _Schema = dict.fromkeys(map(str, range(len(self.names))), pl.String())
        self._chunk_bytes = _choose_chunk_bytes(len(self.names))
        sample_length = sum(map(len, lines[self._skipped_line_count :]))
        self.estimated_row_count = len(rows) * path.stat().st_size // max(sample_length, 1)

    def iter_blocks(
        self, columns: Sequence[int], numbers: Collection[int] = (), decimal: str | None = None
    ) -> Iterator[BlockLoader]:
        numeric_schema = self._text_schema | dict.fromkeys(map(str, numbers), pl.Float64())

        def load_block(chunk: bytes, chunk_index: int) -> pl.DataFrame:
            # polars parses "1.234" with a decimal point even if `decimal_comma` is set.
            can_parse_numbers = numbers and (decimal == "." or b"." not in chunk)
            schemas = [numeric_schema] if can_parse_numbers else []
            frame = self._parse_chunk(chunk, chunk_index, schemas, decimal_comma=decimal == ",")
            return frame if len(columns) == frame.width else frame[:, list(columns)]

        chunks = enumerate(self._iter_chunks())
        return (partial(load_block, chunk, chunk_index) for chunk_index, chunk in chunks)

    def get_line_number(self, row_index: int) -> int:
        for chunk_index, chunk in enumerate(self._iter_chunks()):
            raise_if_cancelled()
            row_count = len(self._parse_chunk(chunk, chunk_index))
            if row_index < row_count:
                records = self._iter_validated_records(chunk, chunk_index)
                record = next(islice(records, row_index, None))
                return self._to_file_line(chunk_index, record.first_line)
            row_index -= row_count
        raise IndexError(row_index)

    def _iter_chunks(self) -> Iterator[bytes]:
        """Yield the text after the header in chunks, with standard CSV quoting.

        In prediction, a row of empty cells is a row, so those at the end of the file are cut off.
        """
        for index, chunk in enumerate(self._iter_raw_chunks()):
            if self._read_options.is_prediction:
                filled_rows = _strip_empty_rows(chunk, self._separator)
                if len(filled_rows) < len(chunk) and index >= self._last_filled_chunk_index:
                    chunk = filled_rows
            if b"\\" in chunk and b'\\"' in chunk:  # The search for one byte is faster.
                chunk = normalize_escaped_quotes(chunk.decode(), self._separator).encode()
            yield chunk

    def _iter_raw_chunks(self) -> Iterator[bytes]:
        return self._file.iter_chunks(self._skipped_line_count, self._chunk_bytes)

    @cached_property
    def _last_filled_chunk_index(self) -> int:
        chunks = enumerate(self._iter_raw_chunks())
        filled = (index for index, chunk in chunks if _strip_empty_rows(chunk, self._separator))
        return max(filled, default=0)

    def _to_file_line(self, chunk_index: int, chunk_line: int) -> int:
        """Return the file's line number for a line of a chunk. This rereads the earlier chunks."""
        earlier_chunks = islice(self._iter_chunks(), chunk_index)
        line_offset = sum(chunk.count(b"\n") for chunk in earlier_chunks)
        return self._skipped_line_count + line_offset + chunk_line

    def _parse_chunk(
        self,
        chunk: bytes,
        chunk_index: int,
        schemas: Sequence[_Schema] = (),
        *,
        decimal_comma: bool = False,
    ) -> pl.DataFrame:
        """Return `chunk` parsed with the first of `schemas` that fits, or else as strings."""
        # Matching missing-value markers slows polars, and the common ones contain this letter.
        # In a chunk of text they are kept, since a passthrough column may hold "NA".
        may_have_markers = schemas and (b"N" in chunk or b"n" in chunk)
        for schema in (*schemas, self._text_schema):
            with suppress(*POLARS_READ_ERRORS):
                frame = pl.read_csv(
                    chunk,
                    has_header=False,
                    separator=self._separator,
                    schema=schema,
                    null_values=self._read_options.get_missing_markers()
                    if may_have_markers
                    else None,
                    decimal_comma=decimal_comma and self._separator != ",",
                )
                if self._is_parsed_correctly(frame, chunk):
                    return frame
                break
        records = self._iter_validated_records(chunk, chunk_index)
        rows = [record.cells + [""] * (len(self.names) - len(record.cells)) for record in records]
        return pl.DataFrame(rows, schema=self._text_schema, orient="row")

    def _is_parsed_correctly(self, frame: pl.DataFrame, chunk: bytes) -> bool:
        """Return whether `frame` is certainly a correct parse of `chunk`.

        polars pads a short row, keeps a blank row, ignores a quote that follows a space, and joins
        the lines between two stray quotes, all without an error.
        """
        if b'"' in chunk:
            line_count = chunk.count(b"\n") + (0 if chunk.endswith(b"\n") else 1)
            if frame.height != line_count or f'{self._separator} "'.encode() in chunk:
                return False
        # Only a row whose last cell is empty can be short or blank.
        last_column = frame.to_series(-1)
        if last_column.dtype != pl.String and not last_column.has_nulls():
            return True
        suspect_rows = frame.filter(_is_blank(last_column))
        if suspect_rows.is_empty():
            return True
        separator_count = re.sub(rb'"[^"]*"', b"", chunk).count(self._separator.encode())
        if separator_count != (frame.width - 1) * frame.height:
            return False
        return not suspect_rows.select(pl.all_horizontal(_is_blank(pl.all())).any()).item()

    def _iter_validated_records(self, chunk: bytes, chunk_index: int) -> Iterator[Record]:
        """Yield the data rows of `chunk`. Raise for a wrong row length or an unclosed quote."""
        text = chunk.decode().removeprefix("\ufeff").rstrip(_DOS_END_OF_FILE)
        lines = [*io.StringIO(text, newline=None), _SENTINEL]
        chunk_line = 1
        with suppress(CsvError):
            for record in iter_records(lines, self._separator):
                if record.cells == [_SENTINEL]:
                    return
                cells = record.cells or [""]
                if cells[-1].endswith(_SENTINEL):
                    break
                if record.last_line > record.first_line:
                    # A quoted line break is accepted only if the record's quoting is valid.
                    record_lines = lines[record.first_line - 1 : record.last_line]
                    list(iter_records(record_lines, self._separator, strict=True))
                has_valid_length = self._header_width <= len(cells) <= len(self.names)
                if get_row_width(cells):
                    if not has_valid_length:
                        line = self._to_file_line(chunk_index, chunk_line)
                        raise self._make_row_length_error(len(cells), line)
                    yield record
                elif self._read_options.is_prediction and (
                    has_valid_length or (self._separator == " " and record.cells)
                ):
                    yield record  # This is a row of empty cells, as opposed to an empty line.
                chunk_line = record.last_line + 1
        line = self._to_file_line(chunk_index, chunk_line)
        message = f"A quote on line {line} is never closed. Close it or remove it."
        raise InvalidInputError("unclosed_quote", message, line=line)

    def _make_row_length_error(self, cell_count: int, line: int) -> InvalidInputError:
        options = []
        if cell_count < self._header_width:
            hint = "Complete the row, or remove it."
        elif self._may_have_row_names:
            hint = "If the rows start with row names, as R writes them, name that column too."
        elif self._header_width == 1 and self._separator == ",":
            hint = 'If the comma is a decimal separator, set `decimal` to ",". Else quote the cell.'
            options = ["decimal"]
        else:
            hint = "Quote any cell that contains the separator."
        unit = "cell" if self._header_width == 1 else "cells"
        message = (
            f"The header has {self._header_width:,} {unit}, but the row on line {line} has "
            f"{cell_count:,}. {hint}"
        )
        return InvalidInputError("wrong_row_length", message, line=line, options=options)


def _choose_chunk_bytes(column_count: int) -> int:
    """Return the chunk size for a file of `column_count` columns, under the memory limit."""
    default_bytes = int(min(_CHUNK_BYTES, get_limits().memory_bytes / _CHUNKS_PER_MEMORY_LIMIT))
    return max(default_bytes, _CHUNK_BYTES // _COLUMNS_PER_CHUNK * column_count, 1)


def _strip_empty_rows(chunk: bytes, separator: str) -> bytes:
    """Return `chunk` without the lines at its end that have only empty cells."""
    filled_length = len(chunk.rstrip(f'{separator}" \t\r\n{_DOS_END_OF_FILE}'.encode()))
    end = filled_length and (chunk.find(b"\n", filled_length) + 1 or len(chunk))
    if chunk.count(b'"', end) % 2:  # The last filled cell is quoted, and ends on a later line.
        end = chunk.find(b"\n", chunk.index(b'"', end)) + 1 or len(chunk)
    return chunk if chunk.count(b'"', end) % 2 else chunk[:end]


def _is_blank[Values: (pl.Series, pl.Expr)](values: Values) -> Values:
    """Return a mask of the `values` that are null, empty or only whitespace."""
    return values.cast(pl.String).fill_null("").str.strip_chars() == ""


def _make_empty_file_error(header_row: int | None) -> InvalidInputError:
    location = f" from line {header_row} on" if header_row else ""
    message = f"The file is empty{location}. It needs a header and rows."
    return InvalidInputError("empty_file", message)
