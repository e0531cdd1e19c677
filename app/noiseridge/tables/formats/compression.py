"""Decompression of gzip and zip files, subject to the decompression limit."""

import gzip
from contextlib import ExitStack
from pathlib import Path
from typing import IO
from zipfile import ZIP_BZIP2, ZIP_DEFLATED, ZIP_LZMA, ZIP_STORED, ZIP_ZSTANDARD, ZipFile

from noiseridge.limits import check_decompression_limit, reserve_disk_space
from noiseridge.refusals import InvalidInputError, format_names
from noiseridge.tables.formats.table import CHUNK_BYTES, translate_decoder_errors
from noiseridge.temporary_files import TemporaryFile

ZIP_SIGNATURE = b"PK\x03\x04"
_GZIP_SIGNATURE = b"\x1f\x8b"
_SUPPORTED_ZIP_METHODS = (ZIP_STORED, ZIP_DEFLATED, ZIP_BZIP2, ZIP_LZMA, ZIP_ZSTANDARD)
# Windows Explorer chooses Deflate64 for large files. The numbers are those of the zip format.
_ZIP_METHOD_NAMES = {9: "Deflate64", 95: "XZ", 98: "PPMd"}
# After this much output, the compression ratio so far is used to extrapolate the total size.
_MIN_EXTRAPOLATION_BYTES = 2**27
# The extrapolated size is divided by this, since the rest of the file may compress less well.
_EXTRAPOLATION_MARGIN = 2


def decompress_file(path: Path) -> TemporaryFile | None:
    """Return a temporary file with the decompressed content, or None if `path` is not compressed.

    An xlsx workbook is a zip archive, but it gives None, since its reader opens the archive.
    """
    with ExitStack() as stack:
        compressed_file = stack.enter_context(path.open("rb"))
        prefix = compressed_file.peek(len(ZIP_SIGNATURE))
        compressed_bytes = path.stat().st_size
        stream: gzip.GzipFile | IO[bytes]
        if prefix.startswith(_GZIP_SIGNATURE):
            format_name = "a gzip file"
            stream = stack.enter_context(gzip.GzipFile(fileobj=compressed_file))
        elif prefix.startswith(ZIP_SIGNATURE):
            format_name = "a zip archive or an xlsx workbook"
            with translate_decoder_errors(format_name):
                archive = stack.enter_context(ZipFile(compressed_file))
                _check_compression_methods(archive)
                if "xl/workbook.xml" in archive.namelist():
                    return None
                stream = stack.enter_context(_open_single_entry(archive))
        else:
            return None
        output = TemporaryFile()
        while True:
            with translate_decoder_errors(format_name):
                chunk = stream.read(CHUNK_BYTES)
            if not chunk:
                output.file.flush()
                return output
            output_bytes = output.file.tell() + len(chunk)
            check_decompression_limit(output_bytes)
            if output_bytes > _MIN_EXTRAPOLATION_BYTES:
                extrapolated_bytes = output_bytes * compressed_bytes / compressed_file.tell()
                check_decompression_limit(extrapolated_bytes / _EXTRAPOLATION_MARGIN)
            reserve_disk_space(len(chunk))
            output.file.write(chunk)


def _check_compression_methods(archive: ZipFile) -> None:
    """Reject `archive` if an entry has a password, or a method that zipfile lacks."""
    for entry in archive.infolist():
        is_encrypted = entry.flag_bits & 1
        if is_encrypted or entry.compress_type not in _SUPPORTED_ZIP_METHODS:
            method = _ZIP_METHOD_NAMES.get(entry.compress_type, f"method {entry.compress_type}")
            cause = "a password" if is_encrypted else method
            message = (
                f"The zip archive was written with {cause}, which is not supported. "
                "Extract the table, and send it as it is or compressed with gzip."
            )
            raise InvalidInputError("unsupported_format", message)


def _open_single_entry(archive: ZipFile) -> IO[bytes]:
    """Return a stream of the only file in `archive`, ignoring directories and hidden files."""
    entries = [
        entry
        for entry in archive.infolist()
        if not entry.is_dir() and not Path(entry.filename).name.startswith(".")
    ]
    if len(entries) != 1:
        names = [entry.filename for entry in entries]
        if "content.xml" in names or "xl/workbook.bin" in names:
            message = "The file is an ods or xlsb workbook. Save it as xlsx."
        else:
            message = (
                f"The file is a zip archive of {len(names):,} files: {format_names(names)}. "
                "Send only the table."
            )
        raise InvalidInputError("unsupported_format", message)
    check_decompression_limit(entries[0].file_size)
    return archive.open(entries[0])
