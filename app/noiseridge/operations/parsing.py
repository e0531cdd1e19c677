"""Parsing of JSON text into a request model, with a JSON Pointer for each validation error.

msgspec splits the text along the model's fields and leaves numeric arrays as raw text, so that
millions of numbers never become Python objects at once. The published pydantic model then
validates the result.
"""

import codecs
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, get_args, get_origin

import msgspec
import numpy as np
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from noiseridge.core.costs import FLOAT_BYTES, raise_if_cancelled
from noiseridge.limits import check_decoding_limit, get_limits
from noiseridge.operations.schemas.noise import KIND_NAMES
from noiseridge.refusals import (
    MAX_QUOTED_LENGTH,
    InvalidFieldsError,
    InvalidInputError,
    LimitExceededError,
    Refusal,
    quote_text,
)

type JsonPath = Sequence[str | int]

_MAX_OPTION_BYTES = 8 * 10**6
# These fields hold data, whose size grows with the features or the rows.
_LARGE_FIELDS = ("feature_names", "records")
_MAX_LARGE_FIELD_BYTES = 48 * 10**6
# Once decoded and validated, a byte of short records takes about 12 bytes, or 1.5 array elements.
_ELEMENTS_PER_LARGE_FIELD_BYTE = 1.5
_MAX_OBJECT_COUNT = 10**6
_MAX_FIELD_COUNT = 1000
_MAX_ERROR_COUNT = 5
# The segments that pydantic inserts into an error's location to name a member of a union.
_UNION_MEMBER_PATTERN = re.compile(r"<\w+>|str|float|bool|list\[.*\]")


@dataclass(frozen=True)
class _ObjectLayout:
    """The fields of a JSON object.

    `fields` maps each name to the layout of its nested objects, or to None if it has none.
    `struct_type` is the msgspec type that splits a well-formed object at all depths in one scan.
    """

    fields: Mapping[str, _ObjectLayout | None]
    array_fields: set[str]
    struct_type: Any


def parse_request[Request: BaseModel](model: type[Request], text: bytes | bytearray) -> Request:
    """Return the JSON `text`, which may start with a byte order mark, validated as `model`."""
    _check_object_count(text)
    # "0," decodes to 8 bytes, and an array is copied once. Counting is too slow to do always.
    if FLOAT_BYTES * len(text) > get_limits().memory_bytes:
        check_decoding_limit(1.5 * text.count(b","))
    body = memoryview(text)
    if text.startswith(codecs.BOM_UTF8):
        body = body[len(codecs.BOM_UTF8) :]
    layout = _build_layout((model,))
    try:
        try:
            document = msgspec.json.decode(body, type=layout.struct_type)
        except msgspec.ValidationError:
            # A field is unknown or has the wrong type. Decode one level at a time instead, so that
            # pydantic can report which field it is.
            document = msgspec.json.decode(body, type=msgspec.Raw)
        return validate_request(model, _decode_value(document, layout, ()))
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        cause = f" ({error})" if isinstance(error, msgspec.DecodeError) else ""
        message = f"This is not valid UTF-8 JSON{cause}. Note that JSON has no NaN or Infinity."
        raise InvalidInputError("invalid_json", message) from None


def validate_request[Request: BaseModel](model: type[Request], fields: object) -> Request:
    """Return `fields` validated as `model`, or raise InvalidFieldsError with the first errors."""
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        # A validator's exception refers to this frame, so a local variable that held the error's
        # details would form a cycle, which would keep `fields` alive.
        raise _translate_validation_error(model, error) from None


def _translate_validation_error(
    model: type[BaseModel], error: ValidationError
) -> InvalidFieldsError:
    details = sorted(error.errors(include_url=False, include_input=False), key=_get_error_priority)
    errors = [_translate_error(model, detail) for detail in details[:_MAX_ERROR_COUNT]]
    return InvalidFieldsError(errors)


def _get_error_priority(detail: ErrorDetails) -> tuple[bool, bool]:
    """Return a sort key that puts root causes first.

    An unknown format version can explain any other error, and a misspelled field can explain a
    missing one.
    """
    return detail["loc"][-1:] != ("version",), detail["type"] != "extra_forbidden"


def _check_object_count(text: bytes | bytearray) -> None:
    """Limit the object count, since an empty object is 3 bytes as text and over 100 in memory."""
    offset = -1
    for _ in range(_MAX_OBJECT_COUNT + 1):
        offset = text.find(b"{", offset + 1)
        if offset < 0:
            return
    message = (
        f"The body contains over {_MAX_OBJECT_COUNT:,} objects. Split it into several requests."
    )
    raise LimitExceededError("too_many_objects", message)


@cache
def _build_layout(models: tuple[type[BaseModel], ...]) -> _ObjectLayout:
    """Return the layout of an object that may have the fields of any of `models`."""
    fields: dict[str, _ObjectLayout | None] = {}
    field_types: dict[str, Any] = {}
    array_fields = set()
    for model in models:
        for attribute_name, field in model.model_fields.items():
            name = field.alias or attribute_name
            types = list(_iter_nested_types(field.annotation))
            nested_models = tuple(filter(_is_model_class, types))
            fields[name], field_types[name] = None, msgspec.Raw
            if nested_models:
                fields[name] = nested_layout = _build_layout(nested_models)
                nested_type = nested_layout.struct_type
                if any(get_origin(annotation) is list for annotation in types):
                    nested_type = list[nested_type]  # type: ignore[valid-type]
                field_types[name] = nested_type | None
            if np.ndarray in types:
                array_fields.add(name)
    struct_fields = [(name, field_type, msgspec.UNSET) for name, field_type in field_types.items()]
    struct_type = msgspec.defstruct("Fields", struct_fields, forbid_unknown_fields=True, gc=False)
    return _ObjectLayout(fields, array_fields, struct_type)


def _iter_nested_types(annotation: Any) -> Iterator[Any]:
    """Yield `annotation` and its type arguments, recursively. A `type` alias is not expanded."""
    yield annotation
    for argument in get_args(annotation):
        yield from _iter_nested_types(argument)


def _is_model_class(annotation: Any) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, BaseModel)


def _decode_value(value: Any, layout: _ObjectLayout | None, path: JsonPath) -> Any:
    """Return `value` as dicts, lists and scalars, except that numeric arrays stay `msgspec.Raw`."""
    raise_if_cancelled()
    if isinstance(value, msgspec.Raw):
        value = _decode_one_level(value, layout, path)
    if isinstance(value, msgspec.Struct):
        value = msgspec.structs.asdict(value)
    if layout and isinstance(value, list):
        return [_decode_value(item, layout, [*path, index]) for index, item in enumerate(value)]
    if not (layout and isinstance(value, dict)):
        return value
    fields: dict[str, Any] = {}
    for name, item in list(value.items())[:_MAX_FIELD_COUNT]:
        if name not in layout.fields:
            fields[name] = None  # pydantic needs only the name to report an unknown field.
        elif item is msgspec.UNSET:
            continue
        elif name in layout.array_fields and memoryview(item)[0] == ord("["):
            fields[name] = item
        else:
            fields[name] = _decode_value(item, layout.fields[name], [*path, name])
    return fields


def _decode_one_level(raw: msgspec.Raw, layout: _ObjectLayout | None, path: JsonPath) -> Any:
    """Return one level of an object or a list of objects, or all of a value with no `layout`."""
    text = memoryview(raw)
    if layout and text[0] == ord("{"):
        return msgspec.json.decode(raw, type=dict[str, msgspec.Raw])
    if layout and text[0] == ord("["):
        if not re.match(rb"\[\s*\{", text):
            return []  # The items are not objects, so validation fails without decoding them.
        return msgspec.json.decode(raw, type=list[msgspec.Raw])
    is_large_field = bool(path) and path[-1] in _LARGE_FIELDS
    max_bytes = _MAX_LARGE_FIELD_BYTES if is_large_field else _MAX_OPTION_BYTES
    if len(raw) > max_bytes:
        message = f"This field exceeds the limit of {max_bytes // 10**6} MB."
        raise LimitExceededError("option_too_large", message, _format_pointer(path))
    if is_large_field:
        check_decoding_limit(_ELEMENTS_PER_LARGE_FIELD_BYTE * len(raw))
    try:
        return msgspec.json.decode(raw)
    except msgspec.ValidationError:
        pointer = _format_pointer(path)
        message = f"At {pointer}: A number is out of range."
        raise InvalidInputError("invalid_request", message, pointer) from None


def _translate_error(model: type[BaseModel], detail: ErrorDetails) -> InvalidInputError:
    """Return the refusal for one of pydantic's validation errors in `model`."""
    path, layout, parent_layout = _locate_error(detail["loc"], _build_layout((model,)))
    if detail["type"] == "extra_forbidden" and parent_layout:
        known_fields = ", ".join(name for name in parent_layout.fields if name != path[-1])
        message = (
            f"At {_format_pointer(path[:-1]) or 'the top level'}: {quote_text(path[-1])} is not a "
            f"field. The fields are {known_fields}."
        )
        return InvalidInputError("unknown_field", message, _format_pointer(path))

    # An array validator gives the indices of the invalid element in the error's context.
    context = detail.get("ctx", {})
    pointer = _format_pointer([*path, *context.get("indices", ())])
    cause = detail["msg"].removeprefix("Value error, ").rstrip(".")
    if detail["type"].startswith("union_tag"):
        allows_sequence = layout is not None and "steps" in layout.fields
        kinds = [kind for kind in KIND_NAMES if allows_sequence or kind != "sequence"]
        expected_kinds = context.get("expected_tags", ", ".join(kinds)).replace("'", "")
        pointer = f"{pointer}/kind"
        cause = f"This must be one of {expected_kinds}"
    elif detail["type"].startswith("model_") and layout:
        cause = f"This must be an object. Its fields are {', '.join(layout.fields)}"
    validator_error = context.get("error")
    field_names = validator_error.options if isinstance(validator_error, Refusal) else ()
    # A validator names the fields of its own model, which is at `path` in the request.
    options = [".".join(map(str, [*path, name])) for name in field_names]
    message = f"At {pointer or 'the top level'}: {cause}."
    return InvalidInputError("invalid_request", message, pointer, options=options)


def _locate_error(
    pydantic_location: JsonPath, root_layout: _ObjectLayout
) -> tuple[JsonPath, _ObjectLayout | None, _ObjectLayout | None]:
    """Return the path of an invalid field, its layout, and that of the object that contains it.

    The path omits the names of union members that pydantic adds.
    """
    path: list[str | int] = []
    layout: _ObjectLayout | None = root_layout
    parent_layout = None
    for segment in pydantic_location:
        is_noise_kind = layout is not None and "kind" in layout.fields and segment in KIND_NAMES
        if is_noise_kind or _UNION_MEMBER_PATTERN.fullmatch(str(segment)):
            continue
        path.append(segment)
        if isinstance(segment, str):
            parent_layout = layout
            layout = layout.fields.get(segment) if layout else None
    return path, layout, parent_layout


def _format_pointer(path: JsonPath) -> str:
    """Return `path` as a JSON Pointer, with each segment truncated and made printable."""
    pointer = ""
    for segment in path:
        text = "".join(filter(str.isprintable, str(segment)[:MAX_QUOTED_LENGTH]))
        pointer += "/" + text.replace("~", "~0").replace("/", "~1")
    return pointer
