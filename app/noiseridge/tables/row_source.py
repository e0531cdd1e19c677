"""The interface of the decoders of new rows: tables, records and matrices."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import polars as pl

from noiseridge.core.numerics.arrays import Indices
from noiseridge.refusals import InvalidInputError, Note, quote_text
from noiseridge.tables.fork_safety import claim_polars_pool

# The codes of a label that is none of the model's levels, and of a missing label.
UNSEEN_CODE, MISSING_CODE = -1, -2


class DecodedRows(NamedTuple):
    """Consecutive rows, before any rule of the model is applied.

    Attributes:
        numbers: The model's numeric inputs, with NaN for a missing value. Without `codes`, all its
            features, as a dense or a CSR matrix.
        codes: The index of each label among the levels, with shape (row_count, category_count).
    """

    numbers: Any
    codes: Indices | None = None


class RowPosition(NamedTuple):
    """The position of a row in the input: `text` for a message, and the fields of a `Refusal`.

    `message_prefix` names the row's file, or is empty.
    """

    text: str
    line: int | None = None
    pointer: str | None = None
    message_prefix: str = ""


@dataclass
class RowError(Exception):
    """An error in the row with index `row` of a block, whose position only its source knows."""

    row: int
    code: str
    reason: str
    column: str | None = None
    options: Sequence[str] = ()


class RowSource(ABC):
    """The new rows of one request."""

    @abstractmethod
    def iter_blocks(self) -> Iterator[DecodedRows]:
        """Yield all rows in order."""

    @abstractmethod
    def iter_text_frames(self, names: Sequence[str]) -> Iterator[pl.DataFrame]:
        """Return nonempty frames that hold the passthrough columns `names` of all rows, as text."""

    def locate_row(self, row: int) -> RowPosition:
        """Return the position of the row with index `row`."""
        return RowPosition(f"row {row + 1:,}", row + 1)

    def finish_reading(self) -> list[Note]:
        """Return the notes, or raise an error that needs all rows, once every chunk is loaded."""
        return []

    @contextmanager
    def locate_errors(self, first_row: int) -> Iterator[None]:
        """Convert a `RowError` about the rows from index `first_row` on to a refusal."""
        try:
            yield
        except RowError as error:
            text, line, pointer, _ = self.locate_row(first_row + error.row)
            name = error.column
            location = text.capitalize() if name is None else f"Column {quote_text(name)}, {text}"
            raise InvalidInputError(
                error.code,
                f"{location}: {error.reason}",
                pointer,
                name,
                line,
                options=error.options,
            ) from None


def format_cells(columns: Iterable[pl.Series]) -> pl.DataFrame:
    """Return `columns` as text, with "7" for the float 7.0, and null for an empty cell."""
    claim_polars_pool()
    texts = []
    for index, cells in enumerate(columns):
        if cells.dtype.is_float():
            cells = cells.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
        texts.append(cells.cast(pl.String).replace("", None).alias(str(index)))
    return pl.DataFrame(texts)
