"""One reader for each file format. The format is detected from the content, not the file name."""

import re
from pathlib import Path

lazy import pyarrow as pa

from noiseridge.refusals import InvalidInputError
from noiseridge.tables.fork_safety import claim_polars_pool
from noiseridge.tables.formats.compression import ZIP_SIGNATURE, decompress_file
from noiseridge.tables.formats.delimited import DelimitedTable
from noiseridge.tables.formats.svmlight import SparseRows, detect_label_style, read_svmlight
from noiseridge.tables.formats.table import ARROW_FILE_SIGNATURE, Table
from noiseridge.tables.read_options import ReadOptions
lazy from noiseridge.tables.formats.arrow import ArrowTable, MemoryTable
lazy from noiseridge.tables.formats.parquet import ParquetTable
lazy from noiseridge.tables.formats.workbook import WorkbookTable

# The path of a file, or the columns of a data frame.
type TableInput = Path | pa.Table

_PREFIX_BYTES = 2**16
_ARROW_STREAM_SIGNATURE = b"\xff\xff\xff\xff"
_EXPORT_HINT = "Export the table as CSV or Parquet"
# Each key is a pattern for the first bytes of a file. Its value completes "The file is ...".
_UNSUPPORTED_FORMATS = {
    rb"\xd0\xcf\x11\xe0": "an old or password-protected Excel workbook. Save it as a plain xlsx",
    rb"\x1f\x8b": "compressed twice. Decompress it",
    rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a|.{257}ustar[\0 ]": (
        "compressed or archived in a format other than gzip or zip. Extract the table"
    ),
    rb'(\xef\xbb\xbf)?\s*(\[\s*\[|(\[\s*)?\{\s*")': f"JSON. {_EXPORT_HINT}",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|table|head|meta|body|div)\b": f"HTML. {_EXPORT_HINT}",
    rb"(\xef\xbb\xbf)?<\?xml": f"XML. {_EXPORT_HINT}",
    rb"<stata_dta>|[\x69-\x73][\x01\x02]\x01\0": f"Stata data. {_EXPORT_HINT}",
    rb"\$FL[23]": f"SPSS data. {_EXPORT_HINT}",
    rb"\0{12}\xc2\xea\x81\x60|HEADER RECORD\*": f"SAS data. {_EXPORT_HINT}",
    rb"RD[XA][23]\n|X\n\0\0": f"R data. {_EXPORT_HINT}",
    rb"\x93NUMPY|\x80[\x02-\x05]": f"a numpy array or a pickle. {_EXPORT_HINT}",
    rb"\x89HDF|MATLAB \d": f"HDF5 or MATLAB data. {_EXPORT_HINT}",
    rb"SQLite format 3\0": f"an SQLite database. {_EXPORT_HINT}",
    rb"%PDF": f"a PDF. {_EXPORT_HINT}",
}


def open_table(
    content: TableInput, read_options: ReadOptions, row_group: int | None = None
) -> Table | SparseRows:
    """Return a reader for `content`, or the parsed rows if it is an svmlight file.

    `row_group` restricts a Parquet file to the row group with that index.
    """
    claim_polars_pool()
    if not isinstance(content, Path):
        return MemoryTable(content, read_options)
    decompressed_file = decompress_file(content)
    path = decompressed_file.path if decompressed_file else content
    table = _open_file(path, read_options, row_group)
    if isinstance(table, Table):
        table.decompressed_file = decompressed_file
    return table


def _open_file(path: Path, read_options: ReadOptions, row_group: int | None) -> Table | SparseRows:
    """Detect the format of the uncompressed file at `path`, and return it as `open_table` does."""
    with path.open("rb") as file:
        prefix = file.read(_PREFIX_BYTES)
    for signature, description in _UNSUPPORTED_FORMATS.items():
        if re.match(signature, prefix, re.DOTALL):
            message = f"The file is {description}, and send that."
            raise InvalidInputError("unsupported_format", message)
    if prefix.startswith(ZIP_SIGNATURE):
        return WorkbookTable(path, read_options)
    if read_options.sheet is not None:
        message = "The file is not a workbook, so it has no sheets. Remove `sheet`."
        raise InvalidInputError("unknown_sheet", message, "/sheet", options=("sheet",))
    # A CSV header can also start with "PAR1", but it continues with a printable character.
    if prefix.startswith(b"PAR1") and not prefix[4:5].decode("latin-1").isprintable():
        return ParquetTable(path, read_options, row_group)
    if prefix.startswith((ARROW_FILE_SIGNATURE + b"\0", _ARROW_STREAM_SIGNATURE)):
        return ArrowTable(path, read_options)
    if label_style := detect_label_style(prefix, read_options):
        return read_svmlight(path, label_style, read_options.text_encoding)
    return DelimitedTable(path, read_options)
