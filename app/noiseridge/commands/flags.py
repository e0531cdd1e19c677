"""Derive a command's flags from the fields of its request model, and convert between the two."""

import json
import shlex
from argparse import (
    ArgumentParser,
    ArgumentTypeError,
    BooleanOptionalAction,
    Namespace,
    _ArgumentGroup,
)
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, TypeAliasType, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from noiseridge.operations.schemas.base import to_option_name
from noiseridge.operations.schemas.upload import ColumnOptions, FileOptions
from noiseridge.refusals import Refusal

# These objects have a flag for each of their fields. Any other object is one flag that takes JSON.
_FLATTENED_OPTIONS = ("cv", "simulation")
_FLAG_ALIASES = {"cv.method": ["--method", "--cv"], "simulation.enabled": ["--simulation"]}


def add_option_flags(parser: ArgumentParser, fields: Mapping[str, FieldInfo]) -> None:
    """Add a flag for each of `fields`. Its `dest` is the option's dotted name, as in "cv.folds"."""
    titles = dict.fromkeys(ColumnOptions.model_fields, "columns")
    titles |= dict.fromkeys(FileOptions.model_fields, "file parsing")
    groups = {
        title: parser.add_argument_group(title)
        for title in ("operation", *_FLATTENED_OPTIONS, "columns", "file parsing")
    }
    for name, field in fields.items():
        if name in _FLATTENED_OPTIONS:
            for nested_name, nested_field in _get_object_fields(field).items():
                _add_flag(groups[name], f"{name}.{nested_name}", nested_field)
        else:
            _add_flag(groups[titles.get(name, "operation")], name, field)


def _add_flag(group: _ArgumentGroup, option: str, field: FieldInfo) -> None:
    types = list(_iter_types(field.annotation))
    description = field.description or ""
    settings: dict[str, Any] = {"nargs": "+" if list in types else None}
    if option == "holdout":
        settings = {"nargs": 2, "metavar": ("COLUMN", "VALUE")}
    elif object_fields := _get_object_fields(field):
        settings = {"type": _parse_json, "metavar": "JSON"}
        description += f" Its fields are {', '.join(object_fields)}."
    elif choices := [choice for choice in types if isinstance(choice, str)]:
        settings["choices"] = choices
    elif bool in types:
        settings = {"action": BooleanOptionalAction}
    elif str in types:
        settings["metavar"] = "TEXT"
    else:
        settings |= {"type": int if int in types else float, "metavar": "NUMBER"}
    if isinstance(field.default, str | int | float):
        description += f" (default: {field.default})"
    group.add_argument(
        *_get_flag_names(option), dest=option, help=description.replace("%", "%%"), **settings
    )


def _iter_types(annotation: Any) -> Iterator[Any]:
    """Yield the classes and the literal values in `annotation`, with its aliases expanded."""
    if isinstance(annotation, TypeAliasType):
        annotation = annotation.__value__
    origin, arguments = get_origin(annotation), get_args(annotation)
    yield origin or annotation
    for argument in arguments[:1] if origin is Annotated else arguments:
        yield from _iter_types(argument)


def _get_object_fields(field: FieldInfo) -> dict[str, FieldInfo]:
    """Return the fields of every model that `field` accepts, by their names in JSON."""
    return {
        nested_field.alias or name: nested_field
        for model in _iter_types(field.annotation)
        if isinstance(model, type) and issubclass(model, BaseModel)
        for name, nested_field in model.model_fields.items()
    }


def _get_flag_names(option: str) -> list[str]:
    return _FLAG_ALIASES.get(option, [f"--{option.rpartition('.')[2].replace('_', '-')}"])


def _parse_json(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ArgumentTypeError(f"{text!r} is not valid JSON: {error}") from None


def extract_request_fields(arguments: Namespace, model: type[BaseModel]) -> dict[str, Any]:
    """Return the fields of `model` whose flags were given."""
    fields: dict[str, Any] = {}
    for option, value in vars(arguments).items():
        name, _, nested_name = option.partition(".")
        if value is not None and name in model.model_fields:
            fields[name] = fields.get(name, {}) | {nested_name: value} if nested_name else value
    if "holdout" in fields:
        fields["holdout"] = dict(zip(("column", "value"), fields["holdout"], strict=True))
    return fields


def format_flags(options: Mapping[str, Any]) -> str:
    """Return the flags that set `options`, none of which is false, quoted for bash or zsh."""
    words = []
    for option, value in options.items():
        values = value if isinstance(value, list) else [] if value is True else [value]
        words.append(_get_flag_names(option)[0])
        words += (
            _quote_word(item if isinstance(item, str) else json.dumps(item)) for item in values
        )
    return " ".join(words)


def _quote_word(word: str) -> str:
    """Return `word` quoted for a shell, with any control characters escaped."""
    if word.startswith(
        "-"
    ):  # It would be parsed as a flag. A column's name is stripped on reading.
        word = f" {word}"
    if word.isprintable():
        return shlex.quote(word)
    return "$'" + "".join(f"\\x{byte:02x}" for byte in word.encode()) + "'"


def format_flag_hint(refusal: Refusal, arguments: Namespace) -> str:
    """Return a line with the flags of this command that can fix `refusal`, if there are any."""
    if refusal.suggested_options:
        return f"\nTo proceed, add: {format_flags(refusal.suggested_options)}"
    names = refusal.options or [to_option_name(refusal.pointer or "")]
    # A field of a JSON flag, such as "noise.sigma", is set by that flag.
    options = (name if name in arguments else name.partition(".")[0] for name in names)
    flags = dict.fromkeys(_get_flag_names(name)[0] for name in options if name in arguments)
    return f"\nRelated flags: {', '.join(flags)}." if flags else ""
