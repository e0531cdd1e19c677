"""Encoding of a response as JSON or as a NumPy archive."""

import io
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import orjson
from pydantic import BaseModel

from noiseridge.core.costs import FLOAT_BYTES, raise_if_cancelled
from noiseridge.core.numerics.parallel import split_range
from noiseridge.limits import check_response_limit

# orjson holds the GIL, so a larger array is encoded in chunks of this many elements.
_CHUNK_ELEMENT_COUNT = 2**18


@dataclass(frozen=True)
class ResponseFormat:
    """An output format. `encode` yields the bytes of an operation's result in chunks."""

    name: str
    media_type: str
    description: str
    encode: Callable[[Any], Iterator[bytes]]

    @property
    def is_text(self) -> bool:
        return self.media_type.startswith("text/")

    @property
    def content_type(self) -> str:
        return f"{self.media_type}; charset=utf-8" if self.is_text else self.media_type


def encode_json(response: BaseModel) -> Iterator[bytes]:
    """Yield `response` as a JSON object, with its large arrays last and in chunks."""
    fields = response.model_dump()
    large_arrays = {
        name: value
        for name, value in fields.items()
        if isinstance(value, np.ndarray) and value.size > _CHUNK_ELEMENT_COUNT
    }
    other_fields = {name: value for name, value in fields.items() if name not in large_arrays}
    yield dump_json(other_fields).removesuffix(b"}")
    for name, array in large_arrays.items():
        chunks = split_range(len(array), _CHUNK_ELEMENT_COUNT * len(array) // array.size)
        yield f',"{name}":'.encode()
        yield from join_json_arrays(dump_json(array[chunk]) for chunk in chunks)
    yield b"}"


def join_json_arrays(encoded_arrays: Iterable[bytes]) -> Iterator[bytes]:
    """Yield one JSON array with the items of all `encoded_arrays`, which must not be empty."""
    yield b"["
    for index, encoded_array in enumerate(encoded_arrays):
        raise_if_cancelled()
        if index > 0:
            yield b","
        yield encoded_array[1:-1]
    yield b"]"


def dump_json(value: object) -> bytes:
    """Return `value`, which may contain NumPy arrays, as JSON."""
    return orjson.dumps(value, default=np.ascontiguousarray, option=orjson.OPT_SERIALIZE_NUMPY)


def encode_npz(response: BaseModel) -> Iterator[bytes]:
    """Yield an archive with an array for each non-null field. Nested fields get dotted names."""
    archive = io.BytesIO()
    np.savez(archive, allow_pickle=False, **dict(_flatten_fields("", response.model_dump())))
    yield archive.getvalue()


def _flatten_fields(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Yield the dotted name and value of each leaf. A list of objects gives a list per key."""
    is_list = isinstance(value, list) and len(value) > 0
    first = value[0] if is_list else value
    if isinstance(first, dict):
        for key in first:
            child = [item[key] for item in value] if is_list else value[key]
            yield from _flatten_fields(f"{name}.{key}".lstrip("."), child)
    elif first is not None:
        if is_list and isinstance(first, str):
            _check_string_array_size(len(value), value)
        elif is_list and isinstance(first, list):
            value = _pad_string_lists(value)
        yield name, value


def _pad_string_lists(rows: list[list[str]]) -> np.ndarray:
    """Return `rows`, such as the `options` of each note, as a matrix padded with empty strings."""
    width = max(map(len, rows))
    _check_string_array_size(len(rows) * width, chain.from_iterable(rows))
    return np.array([row + [""] * (width - len(row)) for row in rows], dtype=str)


def _check_string_array_size(string_count: int, strings: Iterable[str]) -> None:
    """Apply the response limit to an array in which NumPy pads every string to the longest."""
    byte_count = string_count * max(map(len, strings), default=0) * np.dtype("U1").itemsize
    check_response_limit(byte_count / FLOAT_BYTES, "Use shorter names.")


JSON = ResponseFormat("json", "application/json", "JSON", encode_json)
NPZ = ResponseFormat("npz", "application/octet-stream", "an archive for `numpy.load`", encode_npz)
