"""The base class for Parquet, Arrow and data frames, whose typed columns are read in batches."""

import json
import re
from abc import abstractmethod
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import partial

import numpy as np
import polars as pl
import pyarrow as pa
lazy from pyarrow import compute as pc

from noiseridge.core.data.dataset import compute_block_row_count
from noiseridge.core.numerics.parallel import split_range
from noiseridge.limits import check_decompression_limit, check_shape_limit
from noiseridge.refusals import InvalidInputError, quote_text
from noiseridge.tables.formats.table import BlockLoader, ColumnKind, Table, translate_decoder_errors
from noiseridge.tables.header import casefold_name
from noiseridge.tables.read_options import ReadOptions

_MAX_TEXT_BYTES_PER_FRAME = 2**25
_PERIOD_TYPE = re.compile(r"period\[\d*([A-Za-z]+)")
# The common types that polars imports without a cast.
_PLAIN_TYPES = frozenset(
    map(pa.type_for_alias, ["f8", "f4", "i8", "i4", "i2", "i1", "u1", "bool", "str", "large_str"])
)


class ColumnarTable(Table):
    """A table with an Arrow schema, of which only the requested fields are decoded.

    A field is an entry of the schema, and is usually one column. A field "v" that holds lists of
    numbers is expanded into the columns "v[0]", "v[1]" and so on.
    """

    # The format's name in messages, with its article.
    format_name: str

    @abstractmethod
    def iter_batches(self, field_indices: list[int]) -> Iterator[pa.RecordBatch]:
        """Yield record batches that hold the fields with the ascending `field_indices`."""

    def initialize_columns(self, schema: pa.Schema, read_options: ReadOptions) -> None:
        """Set the column attributes from `schema`, expanding the list fields in `read_options`."""
        self.schema = schema
        self._read_options = read_options
        self.names = []
        self.list_columns = {}
        self.field_index_by_column: list[int] = []
        kinds: list[ColumnKind] = []
        fields = list(zip(schema.names, schema.types, strict=True))
        for field_index, (name, data_type) in enumerate(fields):
            if length := self._find_list_length(field_index, name, data_type, read_options):
                check_shape_limit(0, len(self.names) + length)
                self.list_columns[name] = range(len(self.names), len(self.names) + length)
                self.names += [f"{name}[{index}]" for index in range(length)]
                kinds += ["number"] * length
                self.field_index_by_column += [field_index] * length
            else:
                self.names.append(name)
                kinds.append(_classify_type(data_type))
                self.field_index_by_column.append(field_index)
        self.samples = kinds
        self.categorical_columns = {
            name for name, data_type in fields if pa.types.is_dictionary(data_type)
        }
        self._ordered_columns = {
            name for name, data_type in fields if getattr(data_type, "ordered", False)
        }
        self._period_units: dict[int, str] = {}
        # Only pandas' metadata identifies an index, a period, or a category of integers. It is
        # optional, so it is ignored if it is absent or malformed.
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            metadata = json.loads((schema.metadata or {})[b"pandas"])
            self.index_columns = [
                name for name in metadata["index_columns"] if isinstance(name, str)
            ]
            for column in metadata["columns"]:
                if column["pandas_type"] == "categorical":
                    self.categorical_columns.add(column["field_name"])
                    if column["metadata"]["ordered"]:
                        self._ordered_columns.add(column["field_name"])
                elif period := _PERIOD_TYPE.match(column["numpy_type"]):
                    index = self.names.index(column["field_name"])
                    self._period_units[index], kinds[index] = period[1], "date"

    def iter_blocks(
        self, columns: Sequence[int], numbers: Collection[int] = (), decimal: str | None = None
    ) -> Iterator[BlockLoader]:
        with translate_decoder_errors(self.format_name):
            for frame in self.iter_frames(columns):
                for rows in split_range(len(frame), compute_block_row_count(frame.width)):
                    yield partial(frame.slice, rows.start, rows.stop - rows.start)

    def read_ordered_categories(self, column: int) -> pl.Series | None:
        if self.names[column] not in self._ordered_columns:
            return None
        with translate_decoder_errors(self.format_name):
            batches = self.iter_batches([self.field_index_by_column[column]])
            for batch in filter(len, batches):
                if pa.types.is_dictionary(batch.column(0).type):
                    return _to_series(batch.column(0).dictionary)
                break
        # Parquet stores an ordered category of numbers as plain numbers.
        return pl.Series(dtype=pl.String) if self.samples[column] == "number" else None

    def iter_frames(self, columns: Sequence[int]) -> Iterator[pl.DataFrame]:
        """Yield frames of the `columns`, checking the decompression limit after each batch.

        A batch is sliced so that the dictionary-encoded text of one frame has a bounded size.
        """
        field_indices = sorted({self.field_index_by_column[column] for column in columns})
        decompressed_bytes = 0
        row_offset = 0
        for batch in filter(len, self.iter_batches(field_indices)):
            batch.validate(full=True)
            max_row_bytes, text_bytes = _measure_dictionary_text(batch)
            decompressed_bytes += batch.get_total_buffer_size() + text_bytes
            check_decompression_limit(decompressed_bytes)
            is_plain = not (self.list_columns or self._period_units)
            if is_plain and _PLAIN_TYPES.issuperset(batch.schema.types):
                # One call for the whole batch avoids the overhead of polars for each column.
                frame = pl.DataFrame(batch.rename_columns(list(map(str, columns))))
            else:
                arrays = dict(zip(field_indices, batch.columns, strict=True))
                frame = self._build_frame(arrays, columns, row_offset)
            yield from frame.iter_slices(1 + _MAX_TEXT_BYTES_PER_FRAME // max(max_row_bytes, 1))
            row_offset += len(batch)

    def _build_frame(
        self, arrays: dict[int, pa.Array], columns: Sequence[int], row_offset: int
    ) -> pl.DataFrame:
        """Return the `columns` of a batch that starts at `row_offset`, given `arrays` by field."""
        expanded_lists: dict[str, np.ndarray] = {}
        series = []
        for column in columns:
            field_index = self.field_index_by_column[column]
            name = self.schema.field(field_index).name
            if name in self.list_columns:
                if name not in expanded_lists:
                    expanded_lists[name] = self._expand_lists(name, arrays[field_index], row_offset)
                cells = pl.Series(expanded_lists[name][column - self.list_columns[name].start])
            elif column in self._period_units:
                cells = _format_periods(arrays[field_index], self._period_units[column])
            else:
                cells = _to_series(arrays[field_index])
            series.append(cells.alias(str(column)))
        return pl.DataFrame(series)

    def _find_list_length(
        self, field_index: int, name: str, data_type: pa.DataType, read_options: ReadOptions
    ) -> int:
        """Return the number of columns to expand a field into, or 0 if it is to stay one column.

        That is the length of the first non-null list. If all are null, it is the number of
        elements that `read_options` names.
        """
        if pa.types.is_null(data_type):
            return _count_requested_elements(name, read_options)
        if not _is_selected_list(name, data_type, read_options):
            return 0
        for batch in self.iter_batches([field_index]):
            if len(lists := batch.column(0).drop_null()):
                return len(lists[0])
        return _count_requested_elements(name, read_options) or 1

    def _expand_lists(self, name: str, lists: pa.Array, row_offset: int) -> np.ndarray:
        """Return the elements of `lists`, with shape (list length, rows). A null list gives NaN."""
        expected_length = len(self.list_columns[name])
        if lists.null_count == len(lists):
            return np.full((expected_length, len(lists)), np.nan)
        is_valid = lists.is_valid().to_numpy(zero_copy_only=False)
        lengths = lists.value_lengths().fill_null(expected_length).to_numpy()
        if (lengths != expected_length).any():
            row_index = int(np.argmax(lengths != expected_length))
            line = self.get_line_number(row_offset + row_index)
            suggestion = self._read_options.suggest_columns([name])
            message = (
                f"Column {quote_text(name)}, row {line}: the list has length "
                f"{lengths[row_index]:,}, but the first has length {expected_length:,}. Give all "
                f"lists the same length{', or add the column to `exclude`' if suggestion else ''}."
            )
            raise InvalidInputError(
                "not_a_feature",
                message,
                column=name,
                line=line,
                options=list(suggestion or ()),
                suggested_options=suggestion,
            )
        elements = np.full((expected_length, len(lists)), np.nan)
        values = _to_series(lists.flatten()).cast(pl.Float64).to_numpy()
        elements[:, is_valid] = values.reshape(-1, expected_length).T
        return elements


def _classify_type(data_type: pa.DataType) -> ColumnKind:
    """Return the kind of column that an Arrow type gives. Booleans and nulls count as numbers."""
    types = pa.types
    if types.is_floating(data_type) or types.is_integer(data_type) or types.is_decimal(data_type):
        return "number"
    if types.is_dictionary(data_type):
        return _classify_type(data_type.value_type)
    if data_type in (pa.string(), pa.large_string(), pa.string_view()):
        return "text"
    if data_type in (pa.bool_(), pa.null()):
        return "number"
    return "date" if types.is_temporal(data_type) and not types.is_interval(data_type) else "other"


def _is_selected_list(name: str, data_type: pa.DataType, read_options: ReadOptions) -> bool:
    """Return whether the field holds lists of numbers, and `read_options` uses it or an element."""
    is_list = isinstance(data_type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
    if not is_list or _classify_type(data_type.value_type) != "number":
        return False
    key = casefold_name(name)
    if read_options.features is None:
        return key not in map(casefold_name, read_options.exclude)
    requested_names = map(casefold_name, [*read_options.features, *read_options.targets])
    return any(key in (requested, requested.rpartition("[")[0]) for requested in requested_names)


def _count_requested_elements(name: str, read_options: ReadOptions) -> int:
    """Return how many of the features are elements of the list field `name`, such as "v[0]"."""
    prefix = f"{casefold_name(name)}["
    return sum(feature.casefold().startswith(prefix) for feature in read_options.features or ())


def _to_series(array: pa.Array) -> pl.Series:
    """Return `array` as numbers, booleans or text, casting the types that polars cannot import."""
    data_type = array.type
    if pa.types.is_dictionary(data_type):
        return _to_series(array.dictionary).gather(pl.Series(array.indices))
    if pa.types.is_decimal(data_type):
        return pl.Series(array.cast(pa.string())).cast(pl.Float64)
    if data_type in (pa.float16(), pa.null()):
        return pl.Series(array.cast(pa.float64()))
    if _classify_type(data_type) != "date":
        return pl.Series(array)
    if getattr(data_type, "tz", None):
        with suppress(pa.ArrowInvalid):
            return pl.Series(array.cast(pa.string()))
        # The zone is unknown on this system, but the values are stored in UTC.
        array = array.cast(pa.timestamp(data_type.unit, "+00:00"))
    return pl.Series(array.cast(pa.string()))


def _format_periods(array: pa.Array, unit: str) -> pl.Series:
    """Return the text of pandas periods, which are stored as the number of `unit`s since 1970.

    Years, quarters, months and days are spelled as in pandas. Others keep that number.
    """
    ordinals = pl.Series(getattr(array, "storage", array))
    if unit == "Q":
        return (ordinals // 4 + 1970).cast(pl.String) + "Q" + (ordinals % 4 + 1).cast(pl.String)
    if unit not in ("Y", "M", "D"):
        return ordinals.cast(pl.String)
    dates = ordinals.fill_null(0).to_numpy().astype(f"datetime64[{unit}]")
    return pl.Series(dates.astype(str)).set(ordinals.is_null(), None)


def _measure_dictionary_text(batch: pa.RecordBatch) -> tuple[int, int]:
    """Return the decoded bytes of dictionary-encoded text: a bound for one row, and the total.

    A dictionary stores each string once, so the batch's buffer size does not reflect these.
    """
    max_row_bytes = total_bytes = 0
    for index, data_type in enumerate(batch.schema.types):
        if pa.types.is_dictionary(data_type) and _classify_type(data_type) == "text":
            column = batch.column(index)
            sizes = pc.binary_length(column.dictionary.cast(pa.large_string()))
            max_row_bytes += pc.max(sizes).as_py() or 0
            total_bytes += pc.sum(sizes.take(column.indices)).as_py() or 0
    return max_row_bytes, total_bytes
