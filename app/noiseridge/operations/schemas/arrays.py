"""Pydantic types for JSON arrays, which are decoded from raw text into numpy in chunks.

Chunks limit the number of live Python floats, and let other threads run in between.
"""

import re
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import starmap
from typing import Annotated, Any, get_args, get_origin

import msgspec
import numpy as np
from pydantic import PlainSerializer, PlainValidator, WithJsonSchema
from pydantic_core import PydanticCustomError

from noiseridge.core.costs import raise_if_cancelled
from noiseridge.limits import check_sparse_feature_limit
from noiseridge.source import MIN_INEXACT_INTEGER

_CHUNK_BYTE_COUNT = 2**17
_COMMA = re.compile(rb",")
_CLOSING_BRACKET = re.compile(rb"\]")
_ROW_SEPARATOR = re.compile(rb"(?<=\])\s*,")


def _make_error(message: str, *indices: int) -> PydanticCustomError:
    """Return an error about the element at `indices`, or about the whole array without them."""
    return PydanticCustomError("invalid_array", message, {"indices": indices})


def _to_json_text(value: object) -> memoryview:
    return memoryview(value if isinstance(value, msgspec.Raw) else msgspec.json.encode(value))


def _iter_chunks(
    text: memoryview, list_type: Any, expected: str, find_chunk_end: Callable[[int], int]
) -> Iterator[tuple[int, list[Any]]]:
    """Yield the index of each chunk's first element, and the chunk decoded as `list_type`.

    `find_chunk_end` maps a byte offset to that of a later comma between elements, or of the final
    bracket. `expected` describes a valid scalar, for the error message.
    """
    if text[0] != ord("["):
        raise _make_error("This must be a list.")
    start, first_index = 1, 0
    while start < len(text):
        raise_if_cancelled()
        end = find_chunk_end(start + _CHUNK_BYTE_COUNT)
        try:
            elements = msgspec.json.decode(b"".join((b"[", text[start:end], b"]")), type=list_type)
        except msgspec.DecodeError:
            index, *nested_indices = _find_invalid_element(text[start:], list_type)
            message = f"This must be {expected}."
            if get_origin(get_args(list_type)[0]) is list and not nested_indices:
                message = "Each row must be a list of numbers."
            raise _make_error(message, first_index + index, *nested_indices) from None
        yield first_index, elements
        start, first_index = end + 1, first_index + len(elements)


def _find_invalid_element(text: memoryview, list_type: Any) -> list[int]:
    """Return the indices, outermost first, of the first element that does not match `list_type`.

    `text` is the remainder of a JSON list, starting at an element. Unlike a chunk, it cannot end
    within that element. Decoding stops there, with a path such as `$[3][1]` in its message.
    """
    try:
        msgspec.json.decode(b"[" + text, type=list_type)
    except msgspec.ValidationError as error:
        return [int(index) for index in re.findall(r"\[(\d+)\]", str(error))]
    raise AssertionError("A chunk of a valid list was invalid.")


def _decode_vector(value: object, list_type: Any, expected: str, dtype: type) -> np.ndarray:
    text = _to_json_text(value)

    def find_chunk_end(offset: int) -> int:
        comma = _COMMA.search(text, offset)
        return comma.start() if comma else len(text) - 1

    chunks = _iter_chunks(text, list_type, expected, find_chunk_end)
    return np.concatenate([np.fromiter(chunk, dtype, len(chunk)) for _, chunk in chunks])


def _decode_numbers(value: object) -> np.ndarray:
    return _decode_vector(value, list[float], "a finite number", float)


def _decode_booleans(value: object) -> np.ndarray:
    return _decode_vector(value, list[bool], "true or false", bool)


def _decode_matrix(value: object, list_type: Any = list[list[float]]) -> np.ndarray:
    text = _to_json_text(value)

    def find_chunk_end(offset: int) -> int:
        bracket = _CLOSING_BRACKET.search(text, offset)
        separator = bracket and _ROW_SEPARATOR.match(text, bracket.end())
        end = separator.end() - 1 if separator else len(text) - 1
        if end - offset > _CHUNK_BYTE_COUNT:
            # A row is never split, so check the width of a very long one before decoding it.
            check_sparse_feature_limit(bytes(text[offset:end]).count(b",") - 2)
        return end

    buffer, column_count = bytearray(), 0
    for first_index, rows in _iter_chunks(text, list_type, "a finite number", find_chunk_end):
        if rows and not column_count:
            column_count = len(rows[0])
        if not column_count:
            raise _make_error("The matrix must have at least one row and one column.")
        try:
            buffer += b"".join(starmap(struct.Struct(f"{column_count}d").pack, rows))
        except struct.error:
            _validate_row_lengths(rows, column_count, first_index)
            buffer += np.array(rows, float).tobytes()  # This is slower, but converts null to NaN.
    return np.frombuffer(buffer).reshape(-1, column_count)


def _validate_row_lengths(rows: list[Any], column_count: int, first_index: int) -> None:
    for index, row in enumerate(rows, first_index):
        if len(row) != column_count:
            message = f"This row has length {len(row):,}, but the first has {column_count:,}."
            raise _make_error(message, index) from None


def _decode_outcomes(value: object) -> np.ndarray:
    """Return numbers, booleans or text labels, according to the type of the first element.

    Integers that float64 would round are returned as Python integers, since they may be labels.
    """
    text = _to_json_text(value)
    if re.match(rb"\[\s*[tf]", text):
        return _decode_booleans(value)
    if not re.match(rb'\[\s*"', text):
        numbers = _decode_numbers(value)
        if np.abs(numbers).max(initial=0) >= MIN_INEXACT_INTEGER:
            with suppress(msgspec.DecodeError):  # Unless all are integers, they are not labels.
                return np.array(msgspec.json.decode(text, type=list[int]), object)
        return numbers
    try:
        labels = msgspec.json.decode(text, type=list[str])
    except msgspec.DecodeError:
        raise _make_error("This must be all text labels, all booleans or all numbers.") from None
    # Equal labels share one object. A fixed-width dtype would pad every label to the longest.
    interned: dict[str, str] = {}
    return np.array([interned.setdefault(label, label) for label in labels], object)


def _decode_outcomes_or_matrix(value: object) -> np.ndarray:
    is_nested = re.match(rb"\[\s*\[", _to_json_text(value))
    return _decode_matrix(value) if is_nested else _decode_outcomes(value)


def _make_validator(decode: Callable[[object], np.ndarray]) -> PlainValidator:
    """Return a validator that decodes JSON and passes numpy arrays, as in responses, unchanged."""
    return PlainValidator(lambda value: value if isinstance(value, np.ndarray) else decode(value))


def _make_schema(element_schema: dict[str, Any]) -> WithJsonSchema:
    return WithJsonSchema({"type": "array", "items": element_schema})


_NUMBER = {"type": "number"}
_NUMBER_OR_NULL = {"type": ["number", "null"]}
_NUMBER_ROW = {"type": "array", "items": _NUMBER}
_OUTCOME = {"type": ["number", "boolean", "string"]}

_TO_LIST = PlainSerializer(np.ndarray.tolist, return_type=Any, when_used="json")

# These are not `type` aliases, because the request parser inspects them with `get_args`.
Numbers = Annotated[np.ndarray, _make_validator(_decode_numbers), _TO_LIST, _make_schema(_NUMBER)]
NumberRows = Annotated[
    np.ndarray, _make_validator(_decode_matrix), _TO_LIST, _make_schema(_NUMBER_ROW)
]
Booleans = Annotated[
    np.ndarray, _make_validator(_decode_booleans), _TO_LIST, _make_schema({"type": "boolean"})
]
Integers = Annotated[
    np.ndarray, _make_validator(_decode_numbers), _TO_LIST, _make_schema({"type": "integer"})
]
Outcomes = Annotated[
    np.ndarray, _make_validator(_decode_outcomes), _TO_LIST, _make_schema(_OUTCOME)
]
GroupLabels = Annotated[
    np.ndarray,
    _make_validator(_decode_outcomes),
    _TO_LIST,
    _make_schema({"type": ["number", "string"]}),
]
OutcomesOrRows = Annotated[
    np.ndarray,
    _make_validator(_decode_outcomes_or_matrix),
    _TO_LIST,
    _make_schema({"anyOf": [_OUTCOME, _NUMBER_ROW]}),
]
# NaN is serialized as null.
NumbersOrNulls = Annotated[
    np.ndarray, _make_validator(_decode_numbers), _TO_LIST, _make_schema(_NUMBER_OR_NULL)
]
NumberRowsOrNulls = Annotated[
    np.ndarray,
    _make_validator(partial(_decode_matrix, list_type=list[list[float | None]])),
    _TO_LIST,
    _make_schema({"type": "array", "items": _NUMBER_OR_NULL}),
]
