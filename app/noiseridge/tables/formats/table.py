"""The interface of every format: named columns of numbers or text, read in blocks of rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Literal

import polars as pl
lazy import pyarrow as pa

from noiseridge.core.costs import FLOAT_BYTES, ComputationCancelledError
from noiseridge.core.errors import ComputationError
from noiseridge.limits import get_limits
from noiseridge.refusals import InvalidInputError, Refusal
from noiseridge.temporary_files import TemporaryFile

# The number of leading rows from which the header and the column types are inferred.
SAMPLE_ROW_COUNT = 100
# The size of one read, in a file that is streamed.
CHUNK_BYTES = 2**22
# A table of up to this size, and up to an eighth of the memory limit, may be in memory at once.
_MAX_RESIDENT_BYTES = 200e6
# The exceptions that polars raises for input that it cannot parse.
POLARS_READ_ERRORS = (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError)

ARROW_FILE_SIGNATURE = b"ARROW1"

# These are not about the file's bytes. A command's handler of SIGTERM raises SystemExit.
_PROPAGATED_ERRORS = (
    *(Refusal, ComputationError, ComputationCancelledError),
    *(MemoryError, KeyboardInterrupt, SystemExit, GeneratorExit),
)

# This is not a `type` alias, since pydantic would give that a schema of its own in OpenAPI.
ColumnKind = Literal["number", "text", "date", "other"]
# A column's type if the format stores types, and otherwise its first cells.
type ColumnSample = tuple[str, ...] | ColumnKind
# A function that parses one block of rows. It can be called on any thread.
type BlockLoader = Callable[[], pl.DataFrame]


class Table(ABC):
    """An open table. `names` and `samples` have one entry for each column."""

    names: list[str]
    samples: Sequence[ColumnSample]
    estimated_row_count: int
    # The header's line number, from 1, or None if the names are not on a line of the file.
    header_line: int | None = None
    # The word for a line number in messages: "line" or "row".
    line_unit = "row"
    # The sheet that is read, and the names of all sheets. Only a workbook has them.
    sheet: str | None = None
    sheets: Sequence[str] = ()
    # The names of the columns that the file's metadata marks as its index, and as categorical.
    index_columns: Collection[str] = ()
    categorical_columns: Collection[str] = ()
    # Maps the name of each list field to the indices of the columns that it was expanded into.
    list_columns: Mapping[str, range] = {}
    # Whether "1.234" has a decimal point when no other value determines the decimal separator.
    defaults_to_decimal_point = True
    # Whether the file is text that was assumed to be Windows-1252.
    is_encoding_guessed = False
    # This reference keeps the temporary file from being deleted while the table is in use.
    decompressed_file: TemporaryFile | None = None

    @abstractmethod
    def iter_blocks(
        self, columns: Sequence[int], numbers: Collection[int] = (), decimal: str | None = None
    ) -> Iterator[BlockLoader]:
        """Yield a loader for each block of rows, restricted to the ascending indices `columns`.

        The columns with indices in `numbers` may be returned as floats in place of text. `decimal`
        is their decimal separator, or None if it is unknown.
        """

    def read_ordered_categories(self, column: int) -> pl.Series | None:
        """Return the categories of `column` in order, or None unless it is an ordered category.

        The result is empty if the format has lost the order.
        """
        return None

    def has_values(self, column: int) -> bool:
        """Return whether `column` has a type, or a value among its first cells."""
        return bool("".join(self.samples[column]).strip())

    def get_line_number(self, row_index: int) -> int:
        """Return the line number, from 1, of the data row `row_index`, for use in a message."""
        return row_index + 1


def get_max_resident_value_count() -> float:
    """Return the size up to which a table may be loaded at once, and kept between passes."""
    return min(_MAX_RESIDENT_BYTES, get_limits().memory_bytes / 8) / FLOAT_BYTES


@contextmanager
def translate_decoder_errors(format_name: str) -> Iterator[None]:
    """Convert a decoder's exception into an InvalidInputError that mentions `format_name`.

    Decoders raise many exception types on a corrupt file. Rust panics are among them, and those
    derive from BaseException.
    """
    try:
        yield
    except _PROPAGATED_ERRORS:
        raise
    except pa.ArrowNotImplementedError as error:
        message = (
            f"The file is {format_name} with an unsupported type or encoding, such as polars' "
            "Int128. Save it with standard numeric and string types."
        )
        raise InvalidInputError("unsupported_format", message) from error
    except BaseException as error:
        message = (
            f"The file has the signature of {format_name}, but cannot be decoded. "
            "It may be truncated or corrupt: save it again."
        )
        raise InvalidInputError("damaged_file", message) from error
